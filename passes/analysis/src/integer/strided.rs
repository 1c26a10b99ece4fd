//! Sets of integers of the form `first + k * stride`: what an index may be.

/// The integers `first + k * stride`, up to `first + span`, or for any `k` if there is no span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StridedInterval {
    /// The least member, or with no span any member.
    pub first: i64,
    /// The distance between members. It is 0 for a constant.
    pub stride: u64,
    /// The distance from the least member to the greatest.
    pub span: Option<u64>,
}

/// Offsets and spans stay below this, so that sums of them do not wrap.
const LIMIT: u64 = 1 << 56;

/// The greatest common divisor, where every number divides 0.
pub fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

impl Default for StridedInterval {
    fn default() -> Self {
        Self::ANY
    }
}

impl StridedInterval {
    /// Every integer.
    pub const ANY: Self = Self::multiples(1);
    /// Only 0.
    pub const ZERO: Self = Self::constant(0);

    /// One integer.
    pub const fn constant(value: i64) -> Self {
        Self { first: value, stride: 0, span: Some(0) }
    }

    /// All the multiples of `stride`.
    pub const fn multiples(stride: u64) -> Self {
        Self { first: 0, stride, span: if stride == 0 { Some(0) } else { None } }
    }

    /// The multiples of `stride` from 0 to `last`.
    pub fn up_to(last: u64, stride: u64) -> Self {
        match last.checked_div(stride).unwrap_or(0) * stride {
            0 => Self::ZERO,
            span => Self { first: 0, stride, span: (span < LIMIT).then_some(span) },
        }
    }

    /// The only member, if there is just one.
    pub fn as_constant(self) -> Option<i64> {
        (self.stride == 0).then_some(self.first)
    }

    /// The greatest member, if all are from 0 up.
    pub fn unsigned_max(self) -> Option<u64> {
        Some(u64::try_from(self.first).ok()? + self.span?)
    }

    /// A number that divides every member.
    pub fn divisor(self) -> u64 {
        gcd(self.stride, self.first.unsigned_abs())
    }

    /// Every sum of a member of each.
    pub fn plus(self, other: Self) -> Self {
        let span = self.span.zip(other.span).map(|(a, b)| a + b).filter(|&span| span < LIMIT);
        let sum = Self {
            first: self.first.wrapping_add(other.first),
            stride: gcd(self.stride, other.stride),
            span,
        };
        let is_small = |interval: Self| interval.first.unsigned_abs() < LIMIT;
        if is_small(self) && is_small(other) { sum } else { sum.wrapped() }
    }

    /// Every member times `factor`.
    pub fn times(self, factor: i64) -> Self {
        let first = self.first.wrapping_mul(factor);
        if self.stride == 0 || factor == 0 {
            return Self::constant(first);
        }
        let scaled = |amount: u64| amount.checked_mul(factor.unsigned_abs()).filter(|&n| n < LIMIT);
        let (Some(stride), Some(_)) = (scaled(self.stride), scaled(self.first.unsigned_abs()))
        else {
            let zeros = self.stride.trailing_zeros() + factor.trailing_zeros();
            return Self { first, stride: 1 << zeros.min(32), span: None }.wrapped();
        };
        let span = self.span.and_then(scaled);
        Self {
            first: if factor < 0 { first - span.unwrap_or(0) as i64 } else { first },
            stride,
            span,
        }
    }

    /// A set with the members of both.
    pub fn union(self, other: Self) -> Self {
        let first = self.first.min(other.first);
        let stride = gcd(gcd(self.stride, other.stride), self.first.abs_diff(other.first));
        let reach = |interval: Self| interval.span?.checked_add(interval.first.abs_diff(first));
        let span =
            reach(self).zip(reach(other)).map(|(a, b)| a.max(b)).filter(|&span| span < LIMIT);
        let union = Self { first, stride, span };
        if stride < LIMIT { union } else { union.wrapped() }
    }

    /// What is left if the members may have wrapped round: the power of two in the stride.
    pub fn wrapped(self) -> Self {
        if self.stride == 0 {
            return self;
        }
        let stride = 1_u64 << self.stride.trailing_zeros().min(32);
        Self { first: self.first & (stride as i64 - 1), stride, span: None }
    }

    /// The values of the low `bits` bits of the members, read as signed or unsigned.
    pub fn extended(self, bits: u32, is_signed: bool) -> Self {
        if bits >= 64 {
            return self;
        }
        let unused = 64 - bits;
        let count = 1_i64 << bits;
        let least = if is_signed { -count / 2 } else { 0 };
        match self.span {
            Some(0) if is_signed => Self::constant(self.first << unused >> unused),
            Some(0) => Self::constant(self.first & (count - 1)),
            Some(span) if self.first >= least && self.first < least + count - span as i64 => self,
            _ => {
                let wrapped = self.wrapped();
                let stride = wrapped.stride.min(count as u64 / 2);
                let first = least + (wrapped.first & (stride as i64 - 1));
                Self::up_to(count as u64 - 1, stride).plus(Self::constant(first))
            }
        }
    }

    /// Whether some member is above `low` and below `high`.
    pub fn meets(self, low: i64, high: i64) -> bool {
        let first = i128::from(self.first);
        let low = i128::from(low) + 1;
        let from = if self.span.is_some() { low.max(first) } else { low };
        let next = match self.stride {
            0 if first < low => return false,
            0 => first,
            stride => from + (first - from).rem_euclid(stride.into()),
        };
        next < high.into() && self.span.is_none_or(|span| next <= first + i128::from(span))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(interval: StridedInterval, value: i64) -> bool {
        interval.meets(value - 1, value + 1)
    }

    #[test]
    fn each_operation_keeps_its_true_results() {
        let sets: Vec<_> =
            [(0, 0, 0), (-7, 0, 0), (-6, 12, 24), (100, 20, 200), (3, 1, 4), (250, 3, 9)]
                .map(|(first, stride, span)| {
                    StridedInterval::up_to(span, stride).plus(StridedInterval::constant(first))
                })
                .into_iter()
                .chain([StridedInterval::multiples(12).plus(StridedInterval::constant(5))])
                .collect();
        let members = |interval| (-400..400).filter(move |&value| has(interval, value));
        for &a in &sets {
            for x in members(a) {
                assert!(has(a.extended(8, true), (x as i8).into()), "{a:?} {x}");
                assert!(has(a.extended(8, false), (x as u8).into()), "{a:?} {x}");
                assert!([-3, 0, 8].iter().all(|&factor| has(a.times(factor), x * factor)));
                for &b in &sets {
                    assert!(has(a.union(b), x) && has(b.union(a), x));
                    assert!(members(b).all(|y| has(a.plus(b), x + y)));
                }
            }
        }
    }

    #[test]
    fn gaps_and_bounds_are_seen() {
        assert!(!StridedInterval::multiples(16).plus(StridedInterval::constant(8)).meets(-8, 8));
        assert!(StridedInterval::multiples(16).plus(StridedInterval::constant(7)).meets(-8, 8));
        assert!(!StridedInterval::up_to(24, 8).meets(24, 100));
        assert_eq!(StridedInterval::multiples(12).extended(32, false).stride, 4);
    }
}
