//! The accesses of a loop, with how their addresses move.

use clipo_analysis::{Access, Footprint, Linear, Recurrence, Visibility};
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
    /// As a load, it is safe before the loop, once the checks that come before it have passed.
    pub(crate) may_run_early: bool,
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

    /// Whether a device may count its accesses, so that none may be added, dropped or merged.
    pub(crate) fn is_counted(&self) -> bool {
        self.footprint.visibility == Visibility::Unknown
    }

    /// Its address operand on the first iteration, which must be known.
    pub(crate) fn first_operand(&self) -> Linear {
        &self.address.as_ref().expect("its address is a recurrence").start + -self.access.offset
    }

    /// How many bytes lead from here to `other`, if that is one constant on all iterations.
    pub(crate) fn distance_to(&self, other: &Self) -> Option<i64> {
        let (own, other) = self.address.as_ref().zip(other.address.as_ref())?;
        let is_parallel = own.step == other.step && own.start.terms().eq(other.start.terms());
        is_parallel.then(|| other.start.offset().wrapping_sub(own.start.offset()))
    }

    /// Whether both take their bytes for the same kind of number.
    pub(crate) fn is_alike(&self, other: &Self) -> bool {
        self.access.ty == other.access.ty
            && self.access.flags.explicit_endianness() == other.access.flags.explicit_endianness()
    }

    pub(crate) fn is_same_element(&self, other: &Self) -> bool {
        self.is_alike(other) && self.distance_to(other) == Some(0)
    }

    /// Whether one instruction could have the flags and the class of both.
    pub(crate) fn has_same_flags(&self, other: &Self) -> bool {
        let flags = |it: &Self| {
            (it.access.flags.alias_region(), it.access.flags.trap_code(), it.footprint.visibility)
        };
        flags(self) == flags(other)
    }
}
