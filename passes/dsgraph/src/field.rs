//! Fields: byte ranges of a node, and the types with which they are accessed.

use cranelift_codegen::ir::{Type, types};

use crate::Cell;

/// The size, or the end, of a range that takes in the rest of its objects.
pub const TO_THE_END: i32 = i32::MAX;

/// A set of scalar types. All vectors count as `i8x16`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessTypes(u16);

const TYPES: [Type; 10] = [
    types::I8,
    types::I16,
    types::I32,
    types::I64,
    types::I128,
    types::F16,
    types::F32,
    types::F64,
    types::F128,
    types::I8X16,
];

impl AccessTypes {
    /// No type, as for bytes that are only copied.
    pub const NONE: Self = Self(0);

    /// The set of one type.
    pub fn of(ty: Type) -> Self {
        Self(1 << TYPES.iter().position(|&known| known == ty).unwrap_or(TYPES.len() - 1))
    }

    /// The types in the set.
    pub fn iter(self) -> impl Iterator<Item = Type> {
        (0..TYPES.len()).filter(move |bit| self.0 >> bit & 1 == 1).map(|bit| TYPES[bit])
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The bytes `start..end` of a node. A field longer than an address is an array of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The first byte.
    pub start: i32,
    /// One past the last byte, or [`TO_THE_END`].
    pub end: i32,
    /// What is stored there.
    pub link: Cell,
    /// The types of the loads and stores that go there.
    pub types: AccessTypes,
}

impl Field {
    /// The number of bytes, or [`TO_THE_END`].
    pub fn size(&self) -> i32 {
        if self.end == TO_THE_END { TO_THE_END } else { self.end - self.start }
    }
}
