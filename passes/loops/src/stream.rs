//! The accesses of a loop, with how their addresses move.

use clipo_analysis::{Access, Footprint, Recurrence};
use clipo_ir::TypeTag;
use cranelift_codegen::ir::{Block, Inst};

use crate::sandbox::Sandboxed;

/// A load or a store that stays in the loop.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub(crate) block: Block,
    pub(crate) inst: Inst,
    pub(crate) access: Access,
    pub(crate) footprint: Footprint,
    /// Where its first byte is, if that is a recurrence.
    pub(crate) address: Option<Recurrence>,
    /// The same in the form that new code must keep, if there is one.
    pub(crate) sandboxed: Option<Sandboxed>,
    pub(crate) may_trap: bool,
    pub(crate) tag: Option<TypeTag>,
}

impl Stream {
    /// How many bytes it moves on each iteration, if that is a constant.
    pub(crate) fn step(&self) -> Option<i64> {
        self.address.as_ref()?.step.as_signed()
    }

    /// Whether each iteration takes the element next to the last one, upward or downward.
    pub(crate) fn is_consecutive(&self) -> bool {
        !self.access.ty.is_dynamic_vector()
            && self.step().is_some_and(|step| step.unsigned_abs() == u64::from(self.access.size))
    }
}
