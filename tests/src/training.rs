//! Profiles for generated programs: true ones, and ones that no run could give.

use clipo::ir::{Module, Name};
use clipo::profile::{Profile, instrument};
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;

use crate::exceptions;
use crate::machine::{Fallible, call_main, link};

/// Runs an instrumented copy of `module`, and gives its results and the words of its counters.
#[expect(unsafe_code, reason = "it reads the data of compiled code")]
pub(crate) fn train(module: &Module, outside: &str) -> Fallible<(Vec<DataValue>, Vec<u64>)> {
    let mut module = module.clone();
    let counters = module.edit().declare(Name::text("counters_of_the_training_run"));
    instrument(&mut module, counters);
    let mut linked = link(&module, outside)?;
    exceptions::lower(&mut linked, &["_setjmp"]);
    let mut jit = Jit::new(&linked)?;
    let results = call_main(&linked, &mut jit, || ())?;
    let size = linked.symbols().data(counters).ok_or("there are no counters")?.size;
    let address = jit.address(counters).ok_or("the counters have no address")?;
    // SAFETY: the object has this size and is aligned, and no code is running.
    let words = unsafe { std::slice::from_raw_parts(address.cast::<u64>(), size as usize / 8) };
    Ok((results, words.iter().copied().map(u64::from_le).collect()))
}

/// The profile in `words`, whose counts stay, or become `empty` or `random`, as `kind` says.
pub fn profile_of(kind: &str, mut words: Vec<u64>, seed: u64) -> Fallible<Profile> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut count = |old| match kind {
        "true" => old,
        "empty" => 0,
        _ => rng.u64(..).checked_shr(rng.u32(..96)).unwrap_or(0),
    };
    let mut addresses = Vec::new();
    let mut targets = Vec::new();
    let mut next = 3;
    while let Some(&[_, _, address, edges, calls]) = words.get(next..next + 5) {
        addresses.push(address);
        let first_call = next + 6 + edges as usize;
        let end = first_call + 9 * calls as usize;
        for (position, word) in words.iter_mut().enumerate().take(end).skip(next + 5) {
            match position.checked_sub(first_call).is_some_and(|it| it % 9 % 2 == 1) {
                true => targets.push(position),
                false => *word = count(*word),
            }
        }
        next = end;
    }
    for position in targets.into_iter().filter(|_| kind == "random") {
        words[position] = addresses[rng.usize(..addresses.len())];
    }
    let bytes: Vec<_> = words.into_iter().flat_map(u64::to_le_bytes).collect();
    Ok(Profile::from_counters(&bytes)?)
}
