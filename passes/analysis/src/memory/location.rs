//! The vocabulary of questions about memory, and of their answers.

use std::fmt;
use std::ops::BitOr;

use cranelift_codegen::ir::Value;

use super::Access;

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
