//! How many forwarded values are in registers at each event.
//!
//! A forwarded value stays in a register until its load. With too many at once, Cranelift spills them:
//! it stores and loads again what was in memory already.

use clipo_analysis::{RegisterClass, Registers};
use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Type};

/// The scratch registers that are left to the function's own addresses and temporaries.
const RESERVED: u8 = 4;
/// The limit on a target whose registers are unknown. It is x86-64's for integers.
const FEWEST: u8 = 5;
/// A value may always pass this many events. Few such values can overlap.
const NEAR: usize = 4;

pub(super) struct Carried {
    /// Both have an entry for each [`RegisterClass`].
    counts: SecondaryMap<Inst, [u8; 2]>,
    limits: [u8; 2],
}

impl Carried {
    pub(super) fn new(editor: &FunctionEditor<'_>) -> Self {
        let (target, convention) = (editor.symbols().target(), editor.func().signature.call_conv);
        // A preserved register costs a save and a restore, which is more than the load.
        let limit = |class| match Registers::of(target, convention, class) {
            Some(all) => (all.total - all.preserved).saturating_sub(RESERVED).max(FEWEST),
            None => FEWEST,
        };
        let limits = [RegisterClass::Int, RegisterClass::Float].map(limit);
        Self { counts: SecondaryMap::new(), limits }
    }

    /// Whether one more value of `ty` can pass these events.
    pub(super) fn has_room(&self, ty: Type, events: &[Inst]) -> bool {
        let class = RegisterClass::of(ty) as usize;
        events.len() <= NEAR || events.iter().all(|&it| self.counts[it][class] < self.limits[class])
    }

    pub(super) fn add(&mut self, ty: Type, events: &[Inst]) {
        for &event in events {
            let count = &mut self.counts[event][RegisterClass::of(ty) as usize];
            *count = count.saturating_add(1);
        }
    }
}
