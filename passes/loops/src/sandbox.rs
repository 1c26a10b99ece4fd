//! Addresses of the form `base + uextend(index)`, which keep that form if their access may trap.
//!
//! WebAssembly's memory needs no bounds check, because such an address cannot leave its reservation,
//! not even on a mispredicted path. A cursor of 64 bits has the same values, but only branches limit it.

use clipo_analysis::{Access, Evolution, Linear, Recurrence, definition, int_constant};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Value};

/// How many additions of constants are followed back from an access.
const MAX_OFFSETS: usize = 4;

/// Such an address, in a loop that moves its index.
#[derive(Clone, Debug)]
pub(crate) struct Sandboxed {
    /// With all constant offsets.
    pub(crate) base: Linear,
    pub(crate) index: Recurrence,
}

impl Sandboxed {
    /// That of `access`, whose first byte is at `address`.
    pub(crate) fn of(
        func: &Function,
        evolution: &Evolution,
        access: &Access,
        address: &Recurrence,
    ) -> Option<Self> {
        let extension =
            extensions_of(func, access).find(|&it| !evolution.is_invariant(func, it))?;
        let narrow = func.dfg.inst_args(func.dfg.value_def(extension).unwrap_inst())[0];
        let [index, wide] = [narrow, extension].map(|it| evolution.recurrence(func, it));
        let wide = wide.filter(|wide| wide.step == address.step)?;
        Some(Self { base: &address.start - &wide.start, index: index? })
    }
}

/// The results of all the `uextend`s that must stay.
pub(crate) fn sandboxing_extensions(func: &Function) -> EntitySet<Value> {
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let mut found = EntitySet::new();
    for access in insts.filter_map(|inst| Access::of(func, inst)) {
        found.extend(extensions_of(func, &access));
    }
    found
}

/// Those of one access.
fn extensions_of<'a>(func: &'a Function, access: &Access) -> impl Iterator<Item = Value> + use<'a> {
    let terms = |value| match definition(func, value) {
        Some(&InstructionData::Binary { opcode: Opcode::Iadd, args }) => {
            Some(args.map(|arg| func.dfg.resolve_aliases(arg)))
        }
        _ => None,
    };
    let outermost = (!access.flags.notrap()).then(|| terms(access.address)).flatten();
    let sums = std::iter::successors(outermost, move |&[x, y]| {
        int_constant(func, y).and_then(|_| terms(x))
    });
    sums.take(MAX_OFFSETS)
        .flatten()
        .filter(|&term| definition(func, term).is_some_and(|data| data.opcode() == Opcode::Uextend))
}
