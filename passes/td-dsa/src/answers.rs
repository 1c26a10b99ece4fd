//! The vocabulary of questions about memory, and of their answers.

use std::fmt;
use std::ops::BitOr;
use std::sync::Arc;

use clipo_analysis::Access;
use clipo_dsgraph::Flags;
use clipo_ir::Symbol;
use cranelift_codegen::ir::Value;

/// Some bytes, as one function addresses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// A value of the function.
    pub address: Value,
    /// Added to the address.
    pub offset: i64,
    /// The number of bytes, or [`Location::TO_THE_END`].
    pub size: u32,
}

impl Location {
    /// A size that takes in the rest of the object.
    pub const TO_THE_END: u32 = u32::MAX;

    /// The `size` bytes at `address`.
    pub fn new(address: Value, size: u32) -> Self {
        Self { address, offset: 0, size }
    }
}

impl From<Access> for Location {
    fn from(access: Access) -> Self {
        Self { address: access.address, offset: access.offset, size: access.size }
    }
}

/// Whether two locations overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    /// They never do.
    No,
    /// They may.
    May,
    /// They start at the same byte.
    Must,
}

/// What a call may do to some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModRef {
    /// It may write or free it.
    pub modifies: bool,
    /// It may read it.
    pub reads: bool,
}

impl ModRef {
    pub(crate) fn of(effects: Flags) -> Self {
        Self { modifies: effects.contains(Flags::MODIFIED), reads: effects.contains(Flags::READ) }
    }

    /// It leaves the memory alone.
    pub const NONE: Self = Self { modifies: false, reads: false };
    /// It may do anything.
    pub const BOTH: Self = Self { modifies: true, reads: true };
}

impl BitOr for ModRef {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { modifies: self.modifies || other.modifies, reads: self.reads || other.reads }
    }
}

/// The functions that a value may hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callees {
    /// Functions and imports that the module names, in order. Values of one node share the list.
    pub known: Arc<[Symbol]>,
    /// There are no others. Otherwise it may hold outside code, or any function that has escaped.
    pub is_complete: bool,
}

impl fmt::Display for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::No => "no",
            Self::May => "may",
            Self::Must => "must",
        })
    }
}

impl fmt::Display for ModRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.modifies, self.reads) {
            (false, false) => "none",
            (false, true) => "ref",
            (true, false) => "mod",
            (true, true) => "modref",
        })
    }
}
