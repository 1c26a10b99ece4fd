//! For how many iterations a test of a recurrence holds.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Function, Value};

use super::{Linear, Recurrence};
use crate::integer::{IntRange, Interval, low_bits};

/// A comparison of two invariants.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of an `icmp`")]
pub struct Comparison {
    pub cond: IntCC,
    pub left: Linear,
    pub right: Linear,
}

/// If `first_iteration` holds, a test holds on each iteration `k`, from 0, with `k * stride <= room`.
///
/// That is in unsigned numbers which do not wrap, so it may understate the iterations and never overstates.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bound {
    /// The test on the first iteration, unless that is known to hold.
    pub first_iteration: Option<Comparison>,
    /// How far the tested value may move.
    pub room: Linear,
    /// How far it moves on each iteration.
    pub stride: Linear,
    /// What `room` is at most.
    pub most: u64,
    /// The test fails on the very next iteration.
    pub is_exact: bool,
}

/// One part of what keeps a loop going, which can be decided before the loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// An invariant is not zero or, with `false`, is zero.
    Invariant(Value, bool),
    /// A recurrence stays within a bound.
    Bound(Bound),
}

impl Comparison {
    /// Whether it is true of all members of the ranges that `range` gives.
    fn always_holds(&self, range: impl Fn(&Linear) -> IntRange) -> bool {
        let left = range(&self.left);
        // `x < x + c`, unless that wraps.
        let gap = (&self.right - &self.left).as_unsigned().filter(|&gap| gap > 0);
        let is_below = gap.is_some_and(|gap| left.unsigned_bounds().1 <= left.mask() - gap);
        is_below && self.cond == IntCC::UnsignedLessThan
            || left.assuming(self.cond.complement(), &range(&self.right)).is_none()
    }
}

impl Bound {
    /// That of `icmp cond, moving, limit`. A step that is no constant is taken to lead upward.
    pub fn of(func: &Function, cond: IntCC, moving: &Recurrence, limit: &Linear) -> Option<Self> {
        use IntCC::*;
        let Recurrence { start, step, .. } = moving;
        let bits = start.bits();
        let is_signed = cond != cond.unsigned();
        let rises = step.as_signed().is_none_or(|step| step > 0);
        let stride = if rises { step.clone() } else { -step };
        let bounds = |range: IntRange| match is_signed {
            true => range.signed_bounds(),
            false => (range.unsigned_bounds().0.into(), range.unsigned_bounds().1.into()),
        };
        let (least, greatest) = bounds(IntRange::full(bits));
        let end = Linear::constant(if rises { greatest } else { least } as i64, bits);
        // A value that moves away from its limit passes the test until it wraps.
        let (goal, is_strict) = match if rises { cond } else { cond.swap_args() }.unsigned() {
            NotEqual | UnsignedLessThan => (limit, true),
            UnsignedLessThanOrEqual => (limit, false),
            Equal => return None,
            _ => (&end, false),
        };
        let [from, to] = if rises { [start, goal] } else { [goal, start] };
        let room = &(to - from) + -i64::from(is_strict);
        let (lowest, highest) = (bounds(from.range(func)).0, bounds(to.range(func)).1);
        let most = match cond {
            NotEqual => low_bits(bits) - 1,
            _ => (highest - lowest - i128::from(is_strict)).max(0) as u64,
        };
        let is_exact = stride.as_unsigned().is_some_and(|stride| match cond {
            NotEqual => stride == 1 || (&room + 1).as_unsigned().is_some_and(|d| d % stride == 0),
            // The step that passes the limit must not wrap round to the other side of it.
            _ => {
                let spare = if rises { greatest - highest } else { lowest - least };
                i128::from(stride) <= spare + i128::from(is_strict)
            }
        });
        let first_iteration = Comparison { cond, left: start.clone(), right: limit.clone() };
        Some(Self {
            first_iteration: Some(first_iteration)
                .filter(|it| !it.always_holds(|side| side.range(func))),
            most: most.min(room.range(func).unsigned_bounds().1),
            room,
            stride,
            is_exact,
        })
    }

    /// That of an ordering of two recurrences that move toward each other. Neither wraps while they are
    /// apart, so it is as if one stood still and the other made both steps.
    pub fn until_they_meet(
        func: &Function,
        cond: IntCC,
        left: &Recurrence,
        right: &Recurrence,
    ) -> Option<Self> {
        let [ours, theirs] = [left, right].map(|it| it.step.as_signed());
        let closing = ours?.checked_sub(theirs?)?;
        let step = Linear::constant(closing, left.step.bits());
        let direction = match cond.unsigned() {
            IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual => 1,
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual => -1,
            _ => return None,
        };
        if [ours?, theirs?].map(i64::signum) != [direction, -direction] || step.offset() != closing
        {
            return None;
        }
        let bound = Self::of(func, cond, &Recurrence { step, ..left.clone() }, &right.start)?;
        Some(Self { is_exact: false, ..bound })
    }

    /// The iterations on which `moving` has not wrapped, as a signed or an unsigned number.
    pub fn without_wrapping(func: &Function, moving: &Recurrence, is_signed: bool) -> Self {
        let bits = moving.start.bits();
        let greatest = Linear::constant((low_bits(bits) >> u32::from(is_signed)) as i64, bits);
        let cond =
            if is_signed { IntCC::SignedLessThanOrEqual } else { IntCC::UnsignedLessThanOrEqual };
        let bound = Self::of(func, cond, moving, &greatest).expect("it is an ordering");
        Self { first_iteration: None, is_exact: false, ..bound }
    }

    /// The same with one iteration more: the iterations that start, if the test comes at the end of each.
    /// Should `room` wrap, it only understates them.
    pub fn one_more(&self) -> Self {
        let mask = low_bits(self.room.bits());
        let most = self.most.saturating_add(self.stride.as_unsigned().unwrap_or(mask));
        Self {
            room: &self.room + &self.stride,
            most: most.min(mask),
            is_exact: false,
            ..self.clone()
        }
    }

    /// The most iterations that it can allow, if its stride is a constant.
    pub fn most_iterations(&self) -> Option<u64> {
        Some((self.most / self.stride.as_unsigned()?).saturating_add(1))
    }

    /// The iterations that it allows once the first has passed, if they are a constant.
    pub fn constant_iterations(&self) -> Option<u64> {
        Some((self.room.as_unsigned()? / self.stride.as_unsigned()?).saturating_add(1))
    }

    /// Whether `other` allows every iteration that this one does, provided that both first iterations pass.
    pub fn is_within(&self, other: &Self) -> bool {
        let by_number = self.most_iterations().zip(other.constant_iterations());
        let by_room = || {
            let surplus = (&other.room - &self.room).as_unsigned();
            surplus.is_some_and(|surplus| surplus <= low_bits(self.room.bits()) - self.most)
        };
        by_number.is_some_and(|(ours, theirs)| ours <= theirs)
            || self.stride == other.stride && by_room()
    }

    /// Whether the test of `other` holds on every iteration that this bound allows.
    pub fn implies(&self, func: &Function, other: &Self) -> bool {
        // What differs from our room by a constant has a range that our first iteration vouches for.
        let range = |side: &Linear| {
            let is_comparable = side.bits() == self.room.bits() && side.as_unsigned().is_none();
            match is_comparable.then(|| (side - &self.room).as_unsigned()).flatten() {
                Some(low) => IntRange::within(Interval { low, span: self.most }, side.bits()),
                None => side.range(func),
            }
        };
        self.is_within(other)
            && (other.first_iteration == self.first_iteration
                || other.first_iteration.as_ref().is_none_or(|test| test.always_holds(range)))
    }
}
