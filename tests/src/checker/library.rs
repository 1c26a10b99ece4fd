//! What a probed program calls: the probe, and wrappers that tell the tracer what the C library does.
//!
//! The wrappers share nothing with the models that the analyses use. What other imports do to memory
//! goes unseen.

#![expect(unsafe_code, reason = "compiled code calls these, and they call the C library")]

use std::cell::RefCell;

use clipo::ir::Symbol;
use clipo_driver::Jit;

use super::probes::{AddressTable, PROBE};
use super::tracer::{Actor, Tracer};
use super::{Claim, SiteId, Touch};

thread_local! {
    static TRACER: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

pub(super) fn while_tracing<T>(tracer: Tracer, run: impl FnOnce() -> T) -> (Tracer, T) {
    TRACER.set(Some(tracer));
    let result = run();
    (TRACER.take().expect("it was just set"), result)
}

fn tracer<T>(tell: impl FnOnce(&mut Tracer) -> T) -> T {
    TRACER
        .with_borrow_mut(|tracer| tell(tracer.as_mut().expect("a program runs only while traced")))
}

pub(super) fn return_to_host() {
    tracer(Tracer::return_to_host);
}

/// The address of each symbol of a compiled module.
pub(super) fn read_table(jit: &Jit<'_>, table: &AddressTable) -> Vec<(u64, Symbol)> {
    let start = jit.address(table.data).expect("the table is defined");
    // SAFETY: the data object is aligned, has a word for each symbol, and lives as long as `jit`.
    let addresses = unsafe { std::slice::from_raw_parts(start.cast::<u64>(), table.symbols.len()) };
    addresses.iter().copied().zip(table.symbols.iter().copied()).collect()
}

extern "C" fn probe(site: u64, depth: usize, operand: u64) -> usize {
    tracer(|tracer| tracer.probe(SiteId::from_u32(site as u32), depth, operand))
}

fn reads(address: u64, size: u64) {
    tracer(|tracer| tracer.touch(Actor::Library, address, size, Touch::Read));
}

fn writes(address: u64, size: u64, mark: fn(SiteId) -> Claim) {
    if size > 0 {
        tracer(|tracer| {
            tracer.touch(Actor::Library, address, size, Touch::Write);
            tracer.mark(address, mark);
        });
    }
}

fn copies(to: u64, from: u64, size: u64) {
    reads(from, size);
    writes(to, size, Claim::OnlyStoresWrite);
}

/// Reads the first byte at each address: all that a function which may stop early is sure to read.
fn peeks(addresses: &[u64]) {
    addresses.iter().for_each(|&address| reads(address, 1));
}

/// Wraps functions whose arguments and result are each an integer. The block runs after the real one.
macro_rules! wrappers {
    ($($name:ident($($arg:ident),*) $(-> $result:ident)? $effects:block)*) => {
        /// The functions that take the place of imports.
        pub(super) fn imports() -> Vec<(&'static str, *const u8)> {
            vec![(PROBE, probe as *const u8), $({
                unsafe extern "C" {
                    fn $name($($arg: u64),*) -> u64;
                }
                extern "C" fn wrapper($($arg: u64),*) -> u64 {
                    // SAFETY: the program under test answers for its own arguments.
                    let result = unsafe { $name($($arg),*) };
                    $(let $result = result;)?
                    $effects
                    result
                }
                (stringify!($name), wrapper as *const u8)
            }),*]
        }
    };
}

wrappers! {
    malloc(size) -> object {
        tracer(|tracer| {
            tracer.allocate(object, size);
            tracer.mark(object, Claim::BornInitialized);
        });
    }
    calloc(count, size) -> object {
        tracer(|tracer| {
            tracer.allocate(object, count * size);
            tracer.mark(object, Claim::NeverZeroed);
        });
    }
    realloc(old, size) -> object {
        tracer(|tracer| {
            tracer.free(old, &[Touch::Read, Touch::Write]);
            tracer.allocate(object, size);
        });
    }
    free(object) { tracer(|tracer| tracer.free(object, &[Touch::Write])); }
    memcpy(to, from, size) { copies(to, from, size); }
    memmove(to, from, size) { copies(to, from, size); }
    memset(to, byte, size) {
        writes(to, size, if byte as u8 == 0 { Claim::NeverZeroed } else { Claim::OnlyStoresWrite });
    }
    memcmp(a, b, size) { peeks(&[a, b][..2 * usize::from(size > 0)]); }
    strlen(text) -> length { reads(text, length + 1); }
    strcmp(a, b) { peeks(&[a, b]); }
    strchr(text, _byte) { peeks(&[text]); }
    strcpy(to, from) { copies(to, from, 1); }
    strtoull(text, _end, _base) { peeks(&[text]); }
    qsort(base, count, size, _compare) { copies(base, base, count * size); }
}
