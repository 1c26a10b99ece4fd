//! Sets of integers of up to 64 bits: an interval together with known bits.
//!
//! The interval lies on the circle of the type's values, so `-3..=5` and "not zero" are intervals,
//! and neither signedness is preferred. A number is in the set if it fits both halves. Each half is
//! tightened by the other when a set is made.

use std::fmt;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Type, types};

/// The numbers `low`, `low + 1`, ... `low + span`, wrapping at the type's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// The first number.
    pub low: u64,
    /// How many follow it.
    pub span: u64,
}

/// The bits that are the same in every member of a set. Those above the width are in neither mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KnownBits {
    /// Those that are clear.
    pub zeros: u64,
    /// Those that are set.
    pub ones: u64,
}

/// A set of integers of one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntRange {
    /// An interval that holds every member.
    pub interval: Interval,
    /// The bits that every member has.
    pub bits: KnownBits,
    width: u8,
    /// A comparison taught us this, so the value may still carry an address, and must not be
    /// replaced by its number.
    pub is_inferred: bool,
}

/// Whether `ty` is a scalar integer of at most 64 bits, which an [`IntRange`] can describe.
pub fn is_word(ty: Type) -> bool {
    matches!(ty, types::I8 | types::I16 | types::I32 | types::I64)
}

/// The lowest `count` bits.
pub fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

impl Interval {
    /// Every number.
    pub const FULL: Self = Self { low: 0, span: u64::MAX };

    /// From `low` up to `high`, which is not less.
    pub fn between(low: u64, high: u64) -> Self {
        Self { low, span: high - low }
    }

    /// What the mathematical integers `low..=high` wrap to.
    pub fn wrapping(low: i128, high: i128) -> Self {
        Self { low: low as u64, span: u64::try_from(high.abs_diff(low)).unwrap_or(u64::MAX) }
    }

    fn at_width(self, mask: u64) -> Self {
        match self.span < mask {
            true => Self { low: self.low & mask, ..self },
            false => Self { low: 0, span: mask },
        }
    }

    /// The least interval that starts where `self` does and holds `other` too.
    fn stretched_over(self, other: Self, mask: u64) -> Self {
        let end = (other.low.wrapping_sub(self.low) & mask).saturating_add(other.span);
        Self { span: self.span.max(end).min(mask), ..self }
    }

    /// An interval that holds all the common members, if there are any.
    fn meet(self, other: Self, mask: u64) -> Option<Self> {
        let start = other.low.wrapping_sub(self.low) & mask;
        let end = start.wrapping_add(other.span) & mask;
        let (from, to) = match (start <= self.span, end < start) {
            (false, false) => return None,
            (true, false) => (start, end),
            (false, true) => (0, end),
            // The common members are in two pieces.
            (true, true) => return Some(if other.span < self.span { other } else { self }),
        };
        Some(Self { low: self.low.wrapping_add(from) & mask, span: to.min(self.span) - from })
    }
}

impl IntRange {
    /// The outcomes of a comparison.
    pub const BOOLEAN: Self = Self {
        interval: Interval { low: 0, span: 1 },
        bits: KnownBits { zeros: 0xfe, ones: 0 },
        width: 8,
        is_inferred: false,
    };

    /// Every number of `width` bits.
    pub fn full(width: u32) -> Self {
        let interval = Interval { low: 0, span: low_bits(width) };
        Self { interval, bits: KnownBits::default(), width: width as u8, is_inferred: false }
    }

    /// The lowest `width` bits of `number`.
    pub fn constant(number: u64, width: u32) -> Self {
        let low = number & low_bits(width);
        let zeros = !number & low_bits(width);
        let bits = KnownBits { zeros, ones: low };
        Self { interval: Interval { low, span: 0 }, bits, width: width as u8, is_inferred: false }
    }

    /// Every number but zero.
    pub fn nonzero(width: u32) -> Self {
        Self { interval: Interval::between(1, low_bits(width)), ..Self::full(width) }
    }

    /// The numbers that fit both halves, or `None` if it is plain that none does.
    pub fn try_new(interval: Interval, bits: KnownBits, width: u32) -> Option<Self> {
        let mask = low_bits(width);
        let mut zeros = bits.zeros & mask;
        let mut ones = bits.ones & mask;
        let mut interval = interval.at_width(mask);
        if zeros & ones != 0 {
            return None;
        }
        if zeros | ones != 0 {
            interval = interval.meet(Interval::between(ones, !zeros & mask), mask)?;
            // Both ends move inward to numbers that end in the known bits.
            let tail = low_bits((zeros | ones).trailing_ones());
            let skipped = ones.wrapping_sub(interval.low) & tail;
            let span = interval.span.checked_sub(skipped)? & !tail;
            interval = Interval { low: interval.low.wrapping_add(skipped) & mask, span };
        }
        let high = interval.low.wrapping_add(interval.span) & mask;
        if high >= interval.low {
            let prefix = !low_bits(64 - (interval.low ^ high).leading_zeros()) & mask;
            zeros |= !high & prefix;
            ones |= high & prefix;
        }
        if zeros | ones == mask {
            interval = Interval { low: ones, span: 0 };
        }
        let bits = KnownBits { zeros, ones };
        (zeros & ones == 0).then_some(Self { interval, bits, ..Self::full(width) })
    }

    /// As [`try_new`](Self::try_new), where an empty set is of no interest.
    pub fn new(interval: Interval, bits: KnownBits, width: u32) -> Self {
        Self::try_new(interval, bits, width).unwrap_or(Self::full(width))
    }

    /// The numbers of an interval.
    pub fn within(interval: Interval, width: u32) -> Self {
        Self::new(interval, KnownBits::default(), width)
    }

    /// The number of bits.
    pub fn width(&self) -> u32 {
        self.width.into()
    }

    /// All the bits of the width.
    pub fn mask(&self) -> u64 {
        low_bits(self.width())
    }

    /// The highest of them.
    pub fn sign_bit(&self) -> u64 {
        1 << (self.width - 1)
    }

    /// The same set, which is marked as inferred if `is_inferred` says so.
    pub fn inferred_if(self, is_inferred: bool) -> Self {
        Self { is_inferred: self.is_inferred || is_inferred, ..self }
    }

    /// Whether every number is a member.
    pub fn is_full(&self) -> bool {
        self.bits == KnownBits::default() && self.interval.span == self.mask()
    }

    /// The only member, if there is just one.
    pub fn as_constant(&self) -> Option<u64> {
        (self.interval.span == 0).then_some(self.interval.low)
    }

    /// Whether `number` is a member.
    pub fn contains(&self, number: u64) -> bool {
        number.wrapping_sub(self.interval.low) & self.mask() <= self.interval.span
            && number & self.bits.zeros == 0
            && !number & self.bits.ones == 0
    }

    /// The bounds of the members, after each has had the bit `flip` inverted.
    fn bounds(&self, flip: u64) -> (u64, u64) {
        let KnownBits { zeros, ones } = self.bits;
        let swapped = (zeros | ones) & flip;
        let least = ones ^ swapped;
        let most = !(zeros ^ swapped) & self.mask();
        let low = self.interval.low ^ flip;
        match low.checked_add(self.interval.span).filter(|&high| high <= self.mask()) {
            Some(high) if low <= most && least <= high => (low.max(least), high.min(most)),
            _ => (least, most),
        }
    }

    /// The least and the greatest member, as unsigned numbers.
    pub fn unsigned_bounds(&self) -> (u64, u64) {
        self.bounds(0)
    }

    /// The same as signed numbers.
    pub fn signed_bounds(&self) -> (i128, i128) {
        let (low, high) = self.bounds(self.sign_bit());
        let bias = i128::from(self.sign_bit());
        (i128::from(low) - bias, i128::from(high) - bias)
    }

    /// Whether no member has its sign bit set.
    pub fn is_non_negative(&self) -> bool {
        self.signed_bounds().0 >= 0
    }

    /// A set that holds both.
    pub fn join(&self, other: &Self) -> Self {
        let mask = self.mask();
        let upward = self.interval.stretched_over(other.interval, mask);
        let downward = other.interval.stretched_over(self.interval, mask);
        let interval = if downward.span < upward.span { downward } else { upward };
        let zeros = self.bits.zeros & other.bits.zeros;
        let ones = self.bits.ones & other.bits.ones;
        let bits = KnownBits { zeros, ones };
        let is_inferred = self.is_inferred || other.is_inferred;
        match (interval, bits) == (self.interval, self.bits) {
            true => self.inferred_if(is_inferred),
            false => Self::new(interval, bits, self.width()).inferred_if(is_inferred),
        }
    }

    /// A set that holds the common members, if there may be any. It is not marked as inferred.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        let zeros = self.bits.zeros | other.bits.zeros;
        let ones = self.bits.ones | other.bits.ones;
        let interval = self.interval.meet(other.interval, self.mask())?;
        Self::try_new(interval, KnownBits { zeros, ones }, self.width())
    }

    /// `self` has grown from `old`. Each end that moved goes on to the next limit of a signed or
    /// unsigned number, and the bits from the lowest that was lost upward are forgotten.
    pub fn widened(&self, old: &Self) -> Self {
        let mask = self.mask();
        let half = self.mask() >> 1;
        let Interval { mut low, mut span } = self.interval;
        if low.wrapping_add(span) & mask != old.interval.low.wrapping_add(old.interval.span) & mask
        {
            span = span.saturating_add(!low.wrapping_add(span) & half);
        }
        if low != old.interval.low {
            (low, span) = (low & !half, span.saturating_add(low & half));
        }
        let lost = old.bits.zeros & !self.bits.zeros | old.bits.ones & !self.bits.ones;
        let kept = low_bits(lost.trailing_zeros());
        let bits = KnownBits { zeros: self.bits.zeros & kept, ones: self.bits.ones & kept };
        Self::new(Interval { low, span }, bits, self.width()).inferred_if(self.is_inferred)
    }

    /// The members for which `condition` can hold against some member of `other`.
    pub fn assuming(&self, condition: IntCC, other: &Self) -> Option<Self> {
        use IntCC::*;
        let mask = self.mask();
        let flip = if condition == condition.unsigned() { 0 } else { self.sign_bit() };
        let (least, most) = other.bounds(flip);
        let (low, high) = match condition {
            Equal => return self.meet(other),
            NotEqual => {
                let Some(number) = other.as_constant() else { return Some(*self) };
                let rest = Interval { low: number.wrapping_add(1) & mask, span: mask - 1 };
                return Self::try_new(self.interval.meet(rest, mask)?, self.bits, self.width());
            }
            UnsignedLessThan | SignedLessThan => (0, most.checked_sub(1)?),
            UnsignedLessThanOrEqual | SignedLessThanOrEqual => (0, most),
            UnsignedGreaterThan | SignedGreaterThan if least == mask => return None,
            UnsignedGreaterThan | SignedGreaterThan => (least + 1, mask),
            UnsignedGreaterThanOrEqual | SignedGreaterThanOrEqual => (least, mask),
        };
        let allowed = Interval { low: low ^ flip, span: high - low };
        Self::try_new(self.interval.meet(allowed, mask)?, self.bits, self.width())
    }
}

impl fmt::Display for IntRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Interval { low, span } = self.interval;
        let signed_low = crate::eval::signed(low.into(), self.width());
        let signed_high = signed_low + i128::from(span);
        let after = low.wrapping_add(span).wrapping_add(1) & self.mask();
        match self.mask() - span {
            _ if span == 0 => return write!(f, "{signed_low}"),
            0 => write!(f, "any")?,
            1 => write!(f, "not {}", Self::constant(after, self.width()))?,
            _ if signed_high < self.sign_bit().into() => write!(f, "{signed_low}..={signed_high}")?,
            _ => write!(f, "{low}..={}", u128::from(low) + u128::from(span))?,
        }
        let implied = Self::within(self.interval, self.width()).bits;
        let shown = (self.bits.zeros | self.bits.ones) & !(implied.zeros | implied.ones);
        match shown {
            0 => Ok(()),
            _ => write!(f, " with bits {shown:#x} equal to {:#x}", self.bits.ones & shown),
        }
    }
}
