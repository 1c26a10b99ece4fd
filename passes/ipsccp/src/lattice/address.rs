//! Addresses of symbols: places in one data object, and small sets of functions.

use clipo_analysis::{IntRange, Interval, KnownBits, low_bits};
use clipo_ir::Symbol;

/// An address in an exactly defined data object, or just past its end. It is never null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DataAddress {
    pub(crate) symbol: Symbol,
    /// The size of the object.
    pub(crate) size: u64,
    /// The offset is one of `first`, `first + step`, ... `last`.
    pub(crate) first: u64,
    pub(crate) last: u64,
    step_log2: u8,
    pub(crate) is_inferred: bool,
}

impl DataAddress {
    /// `symbol` plus one of `offsets`, if all of those stay within its `size`.
    pub(crate) fn new(symbol: Symbol, size: u64, offsets: &IntRange) -> Option<Self> {
        let (least, most) = offsets.unsigned_bounds();
        let step_log2 = (offsets.bits.zeros | offsets.bits.ones).trailing_ones().min(32);
        let below = low_bits(step_log2);
        let residue = offsets.bits.ones;
        let first = least.checked_add(residue.wrapping_sub(least) & below)?;
        let last = most.checked_sub(most.wrapping_sub(residue) & below)?;
        let step_log2 = step_log2 as u8;
        let is_inferred = offsets.is_inferred;
        let address = Self { symbol, size, first, last, step_log2, is_inferred };
        (first <= last && last <= size).then_some(address)
    }

    pub(crate) fn step(&self) -> u64 {
        1 << self.step_log2
    }

    /// The offsets, as numbers of `width` bits.
    pub(crate) fn offsets(&self, width: u32) -> IntRange {
        let below = self.step() - 1;
        let bits = KnownBits { zeros: !self.first & below, ones: self.first & below };
        IntRange::new(Interval::between(self.first, self.last), bits, width)
            .inferred_if(self.is_inferred)
    }

    /// The same object at other offsets.
    pub(crate) fn with_offsets(&self, offsets: &IntRange) -> Option<Self> {
        Self::new(self.symbol, self.size, offsets)
    }

    /// The first and last places of an access of `size` bytes, `offset` further on, if it is in bounds.
    pub(crate) fn reach(&self, offset: i64, size: u32) -> Option<(u64, u64)> {
        let first = self.first.checked_add_signed(offset)?;
        let last = self.last.checked_add_signed(offset)?;
        (last.checked_add(size.into())? <= self.size).then_some((first, last))
    }
}

/// How many symbols a [`Targets`] can hold.
const MAX_TARGETS: usize = 6;

/// The start of one of a few functions or imports, or perhaps null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Targets {
    /// Sorted, with the last member repeated to the end.
    members: [Symbol; MAX_TARGETS],
    count: u8,
    pub(crate) has_null: bool,
    /// It says only what a call would reach, and nothing of the bits: the linker binds some member,
    /// which may thus be null or equal to another, or some bytes may have been cleared.
    pub(crate) is_inexact: bool,
}

impl Targets {
    pub(crate) fn one(symbol: Symbol, is_inexact: bool) -> Self {
        Self { members: [symbol; MAX_TARGETS], count: 1, has_null: false, is_inexact }
    }

    pub(crate) fn members(&self) -> &[Symbol] {
        &self.members[..self.count.into()]
    }

    /// The symbol, if there is no other possibility.
    pub(crate) fn only(&self) -> Option<Symbol> {
        (self.count == 1 && !self.has_null).then_some(self.members[0])
    }

    /// The union, if it is small enough.
    pub(crate) fn join(&self, other: &Self) -> Option<Self> {
        let mut union = *self;
        for &symbol in other.members() {
            if let Err(at) = union.members().binary_search(&symbol) {
                let count = union.members().len();
                if count == MAX_TARGETS {
                    return None;
                }
                union.members.copy_within(at..count, at + 1);
                union.members[at] = symbol;
                let last = union.members[count];
                union.members[count..].fill(last);
                union.count += 1;
            }
        }
        union.has_null |= other.has_null;
        union.is_inexact |= other.is_inexact;
        Some(union)
    }
}
