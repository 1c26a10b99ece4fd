//! What passes need to know of the machine.

use cranelift_codegen::ir::{Endianness, Type, types};
use target_lexicon::{PointerWidth, Triple};

/// The machine that a module is for. The default has 64-bit pointers and is little-endian.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    triple: Option<Triple>,
}

impl Target {
    /// The machine that `triple` names.
    pub fn new(triple: Triple) -> Self {
        Self { triple: Some(triple) }
    }

    /// The triple, if the module names one.
    pub fn triple(&self) -> Option<&Triple> {
        self.triple.as_ref()
    }

    /// The integer type of an address.
    pub fn pointer_type(&self) -> Type {
        match self.triple.as_ref().map(Triple::pointer_width) {
            Some(Ok(PointerWidth::U16)) => types::I16,
            Some(Ok(PointerWidth::U32)) => types::I32,
            _ => types::I64,
        }
    }

    /// The byte order of an access that states none.
    pub fn endianness(&self) -> Endianness {
        match self.triple.as_ref().map(Triple::endianness) {
            Some(Ok(target_lexicon::Endianness::Big)) => Endianness::Big,
            _ => Endianness::Little,
        }
    }
}
