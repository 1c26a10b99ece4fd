//! Integer operations on sets. Each result holds every outcome that does not trap.

use cranelift_codegen::ir::Opcode;

use super::range::{IntRange, Interval, KnownBits, low_bits};
use crate::eval::signed;

impl IntRange {
    /// The results of `opcode` at width `to`. A unary one ignores `y`.
    pub fn apply(opcode: Opcode, x: &Self, y: &Self, to: u32) -> Self {
        use Opcode::*;
        let unsigned = |pick: fn(u64, u64) -> u64| {
            let (a, b) = x.unsigned_bounds();
            let (c, d) = y.unsigned_bounds();
            IntRange::within(Interval::between(pick(a, c), pick(b, d)), to)
        };
        let signed = |pick: fn(i128, i128) -> i128| {
            let (a, b) = x.signed_bounds();
            let (c, d) = y.signed_bounds();
            IntRange::within(Interval::wrapping(pick(a, c), pick(b, d)), to)
        };
        match opcode {
            Iadd | UaddOverflowTrap | UaddOverflow | SaddOverflow => add(x, y, 0),
            Isub | UsubOverflow | SsubOverflow => subtract(x, y),
            Imul | UmulOverflow | SmulOverflow => multiply(x, y),
            Ineg => subtract(&IntRange::constant(0, to), x),
            Bnot => complement(x),
            Band => and(x, y),
            Bor => complement(&and(&complement(x), &complement(y))),
            Bxor => {
                let a = x.bits;
                let b = y.bits;
                let zeros = a.zeros & b.zeros | a.ones & b.ones;
                let ones = a.zeros & b.ones | a.ones & b.zeros;
                IntRange::new(Interval::FULL, KnownBits { zeros, ones }, to)
            }
            Ishl | Ushr | Sshr => shift(opcode, x, y),
            Udiv | Urem | Sdiv | Srem => divide(opcode, x, y),
            Umin => unsigned(u64::min),
            Umax => unsigned(u64::max),
            Smin => signed(i128::min),
            Smax => signed(i128::max),
            Iabs => {
                let (low, high) = x.signed_bounds();
                IntRange::within(Interval::wrapping(low.max(-high).max(0), high.max(-low)), to)
            }
            Clz | Cls | Ctz | Popcnt => IntRange::within(Interval::between(0, to.into()), to),
            Bmask if !x.contains(0) => IntRange::constant(u64::MAX, to),
            Bmask => IntRange::within(Interval::wrapping(-1, 0), to),
            Ireduce | Bitcast => IntRange::new(x.interval, x.bits, to),
            Uextend => {
                let (low, high) = x.unsigned_bounds();
                let bits = KnownBits { zeros: x.bits.zeros | !x.mask(), ..x.bits };
                IntRange::new(Interval::between(low, high), bits, to)
            }
            Sextend => {
                let (low, high) = x.signed_bounds();
                IntRange::new(Interval::wrapping(low, high), shifted_with_sign(x, 0), to)
            }
            _ => IntRange::full(to),
        }
    }

    /// Whether the exact result of an `*_overflow` operation is sure to fit.
    pub fn cannot_overflow(opcode: Opcode, x: &IntRange, y: &IntRange) -> bool {
        let (a, b) = x.signed_bounds();
        let (c, d) = y.signed_bounds();
        let fits = |number: i128| signed(number as u128, x.width()) == number;
        let (least, most) = x.unsigned_bounds();
        let (_, other) = y.unsigned_bounds();
        match opcode {
            Opcode::UaddOverflow | Opcode::UaddOverflowTrap => most <= x.mask() - other,
            Opcode::UsubOverflow => least >= other,
            Opcode::UmulOverflow => most.checked_mul(other).is_some_and(|all| all <= x.mask()),
            Opcode::SaddOverflow => fits(a + c) && fits(b + d),
            Opcode::SsubOverflow => fits(a - d) && fits(b - c),
            Opcode::SmulOverflow => [a * c, a * d, b * c, b * d].into_iter().all(fits),
            _ => false,
        }
    }
}

fn complement(x: &IntRange) -> IntRange {
    let low = !x.interval.low.wrapping_add(x.interval.span);
    let bits = KnownBits { zeros: x.bits.ones, ones: x.bits.zeros };
    IntRange::new(Interval { low, ..x.interval }, bits, x.width())
}

fn add(x: &IntRange, y: &IntRange, carry: u64) -> IntRange {
    let sum = |a: u64, b: u64| a.wrapping_add(b).wrapping_add(carry);
    let low = sum(x.interval.low, y.interval.low);
    let interval = Interval { low, span: x.interval.span.saturating_add(y.interval.span) };
    // Where both addends are known, and the least and the greatest sum agree, so do the carries.
    let least = sum(x.bits.ones, y.bits.ones);
    let most = sum(!x.bits.zeros, !y.bits.zeros);
    let known = (x.bits.zeros | x.bits.ones) & (y.bits.zeros | y.bits.ones) & !(least ^ most);
    IntRange::new(interval, KnownBits { zeros: !least & known, ones: least & known }, x.width())
}

fn subtract(x: &IntRange, y: &IntRange) -> IntRange {
    add(x, &complement(y), 1)
}

fn and(x: &IntRange, y: &IntRange) -> IntRange {
    let most = x.unsigned_bounds().1.min(y.unsigned_bounds().1);
    let bits = KnownBits { zeros: x.bits.zeros | y.bits.zeros, ones: x.bits.ones & y.bits.ones };
    IntRange::new(Interval::between(0, most), bits, x.width())
}

/// The interval round the values of `function` at the corners of two signed ranges.
fn corners(x: &IntRange, y: &IntRange, function: impl Fn(i128, i128) -> i128) -> Interval {
    let (a, b) = x.signed_bounds();
    let (c, d) = y.signed_bounds();
    let [p, q, r, s] = [function(a, c), function(a, d), function(b, c), function(b, d)];
    Interval::wrapping(p.min(q).min(r).min(s), p.max(q).max(r).max(s))
}

fn multiply(x: &IntRange, y: &IntRange) -> IntRange {
    let known = |int: &IntRange| (int.bits.zeros | int.bits.ones).trailing_ones();
    let even = |int: &IntRange| int.bits.zeros.trailing_ones();
    // The unknown bits of each factor move up by the trailing zeros of the other.
    let settled = low_bits((known(x) + even(y)).min(known(y) + even(x)));
    let product = x.bits.ones.wrapping_mul(y.bits.ones);
    let bits = KnownBits { zeros: !product & settled, ones: product & settled };
    let (a, b) = x.unsigned_bounds();
    let (c, d) = y.unsigned_bounds();
    let interval = match b.checked_mul(d).filter(|&most| most <= x.mask()) {
        Some(most) => Interval::between(a * c, most),
        None => corners(x, y, |p, q| p * q),
    };
    IntRange::new(interval, bits, x.width())
}

fn shifted_with_sign(x: &IntRange, amount: u32) -> KnownBits {
    let shifted = |bits: u64| (signed(bits.into(), x.width()) >> amount) as u64;
    KnownBits { zeros: shifted(x.bits.zeros), ones: shifted(x.bits.ones) }
}

fn shift(opcode: Opcode, x: &IntRange, amounts: &IntRange) -> IntRange {
    let width = x.width();
    let (fewest, most) = match amounts.unsigned_bounds() {
        (_, most) if most >= width.into() => {
            let used = u64::from(width - 1);
            ((amounts.bits.ones & used) as u32, (!amounts.bits.zeros & used) as u32)
        }
        (fewest, most) => (fewest as u32, most as u32),
    };
    let KnownBits { zeros, ones } = x.bits;
    let (interval, bits) = match opcode {
        Opcode::Ishl => {
            let factors = IntRange::within(Interval::between(1 << fewest, 1 << most), width);
            let bits = match fewest == most {
                true => KnownBits { zeros: !(!zeros << most), ones: ones << most },
                false => KnownBits { zeros: low_bits(zeros.trailing_ones() + fewest), ones: 0 },
            };
            (multiply(x, &factors).interval, bits)
        }
        Opcode::Ushr => {
            let (low, high) = x.unsigned_bounds();
            let bits = KnownBits { zeros: zeros >> most, ones: ones >> most };
            (Interval::between(low >> most, high >> fewest), bits)
        }
        _ => {
            let (low, high) = x.signed_bounds();
            let low = (low >> fewest).min(low >> most);
            let high = (high >> fewest).max(high >> most);
            (Interval::wrapping(low, high), shifted_with_sign(x, most))
        }
    };
    let are_bits_known = fewest == most || opcode == Opcode::Ishl;
    IntRange::new(interval, if are_bits_known { bits } else { KnownBits::default() }, width)
}

fn divide(opcode: Opcode, x: &IntRange, y: &IntRange) -> IntRange {
    let (a, b) = x.unsigned_bounds();
    let (c, d) = y.unsigned_bounds();
    let (low, high) = x.signed_bounds();
    let (least, most) = y.signed_bounds();
    let interval = match opcode {
        Opcode::Udiv => Interval::between(a / d.max(1), b / c.max(1)),
        Opcode::Urem if b < c => return *x,
        Opcode::Urem if c == d && d.is_power_of_two() => {
            return and(x, &IntRange::constant(d - 1, x.width()));
        }
        Opcode::Urem => Interval::between(0, b.min(d.saturating_sub(1))),
        Opcode::Sdiv if least >= 0 => corners(x, y, |p, q| p / q.max(1)),
        Opcode::Sdiv if most < 0 => corners(x, y, |p, q| p / q),
        Opcode::Sdiv => Interval::wrapping(low.min(-high), high.max(-low)),
        _ => {
            let limit = (most.max(-least) - 1).max(0);
            Interval::wrapping(low.clamp(-limit, 0), high.clamp(0, limit))
        }
    };
    IntRange::within(interval, x.width())
}
