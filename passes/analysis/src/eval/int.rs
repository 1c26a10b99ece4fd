//! Scalar integer arithmetic at every width.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

use super::{Detail, Evaluation, Operation};

/// The lowest `width` bits, for a width from 1 to 128.
pub fn mask(width: u32) -> u128 {
    u128::MAX >> (128 - width)
}

/// The lowest `width` bits as a signed number.
pub fn signed(bits: u128, width: u32) -> i128 {
    (bits as i128) << (128 - width) >> (128 - width)
}

pub(super) fn apply(operation: Operation, [x, y, z]: [u128; 3]) -> Evaluation {
    use Opcode::*;
    let width = operation.from.bits();
    let all = mask(width);
    let unused = 128 - width;
    let sx = signed(x, width);
    let sy = signed(y, width);
    let least = i128::MIN >> unused;
    let most = i128::MAX >> unused;
    let amount = (y % u128::from(width)) as u32;
    let rotate_left = |by: u32| x << by | x >> ((width - by) % width);
    // The two operands of `*_overflow` have no carry, so `z` is then 0.
    let carry = z != 0;
    let unsigned_pair = |(bits, wrapped): (u128, bool)| {
        Evaluation::Pair(bits & all, (wrapped || bits > all).into())
    };
    let signed_pair = |(number, wrapped): (i128, bool)| {
        Evaluation::Pair(
            number as u128 & all,
            (wrapped || !(least..=most).contains(&number)).into(),
        )
    };
    let signed_with_carry = |step: fn(i128, i128) -> (i128, bool)| {
        let (partial, first_wrap) = step(sx, sy);
        let (whole, second_wrap) = step(partial, carry.into());
        match (signed_pair((partial, first_wrap)), signed_pair((whole, first_wrap != second_wrap)))
        {
            // Implementations differ on whether a carry can undo an overflow.
            (Evaluation::Pair(_, 1), Evaluation::Pair(_, 0)) => Evaluation::Unknown,
            (_, outcome) => outcome,
        }
    };
    let bits = match operation.opcode {
        Iadd => x.wrapping_add(y),
        Isub => x.wrapping_sub(y),
        Imul => x.wrapping_mul(y),
        Ineg => x.wrapping_neg(),
        Iabs => sx.unsigned_abs(),
        Umulhi if width < 128 => (x * y) >> width,
        Smulhi if width < 128 => ((sx * sy) >> width) as u128,
        Umulhi => x.carrying_mul(y, 0).1,
        Smulhi => (x.carrying_mul(y, 0).1)
            .wrapping_sub(if sx < 0 { y } else { 0 })
            .wrapping_sub(if sy < 0 { x } else { 0 }),
        Udiv | Urem | Sdiv | Srem if y == 0 => return Evaluation::Traps,
        Sdiv if sx == least && sy == -1 => return Evaluation::Traps,
        Udiv => x / y,
        Urem => x % y,
        Sdiv => (sx / sy) as u128,
        Srem => sx.wrapping_rem(sy) as u128,
        Umin => x.min(y),
        Umax => x.max(y),
        Smin => sx.min(sy) as u128,
        Smax => sx.max(sy) as u128,
        AvgRound => (x | y) - ((x ^ y) >> 1),
        UaddSat => x.saturating_add(y).min(all),
        UsubSat => x.saturating_sub(y),
        SaddSat => sx.saturating_add(sy).clamp(least, most) as u128,
        SsubSat => sx.saturating_sub(sy).clamp(least, most) as u128,
        UaddOverflow | UaddOverflowCin => return unsigned_pair(x.carrying_add(y, carry)),
        UsubOverflow | UsubOverflowBin => return unsigned_pair(x.borrowing_sub(y, carry)),
        UmulOverflow => return unsigned_pair(x.overflowing_mul(y)),
        SaddOverflow | SaddOverflowCin => return signed_with_carry(i128::overflowing_add),
        SsubOverflow | SsubOverflowBin => return signed_with_carry(i128::overflowing_sub),
        SmulOverflow => return signed_pair(sx.overflowing_mul(sy)),
        UaddOverflowTrap => match x.checked_add(y).filter(|&sum| sum <= all) {
            Some(sum) => sum,
            None => return Evaluation::Traps,
        },
        Ishl => x << amount,
        Ushr => x >> amount,
        Sshr => (sx >> amount) as u128,
        Rotl => rotate_left(amount),
        Rotr => rotate_left((width - amount) % width),
        Bitrev => x.reverse_bits() >> unused,
        Bswap => x.swap_bytes() >> unused,
        Clz => (x.leading_zeros() - unused).into(),
        Cls => ((sx ^ sx >> 127).leading_zeros() - unused - 1).into(),
        Ctz => x.trailing_zeros().min(width).into(),
        Popcnt => x.count_ones().into(),
        Bmask => u128::from(x != 0).wrapping_neg(),
        Ireduce | Uextend => x,
        Sextend => sx as u128,
        Iconcat => x | y << width,
        Isplit => return Evaluation::Pair(x & mask(width / 2), x >> (width / 2)),
        Icmp => u128::from(match operation.detail {
            Detail::IntCondition(IntCC::Equal) => x == y,
            Detail::IntCondition(IntCC::NotEqual) => x != y,
            Detail::IntCondition(IntCC::SignedLessThan) => sx < sy,
            Detail::IntCondition(IntCC::SignedLessThanOrEqual) => sx <= sy,
            Detail::IntCondition(IntCC::SignedGreaterThan) => sx > sy,
            Detail::IntCondition(IntCC::SignedGreaterThanOrEqual) => sx >= sy,
            Detail::IntCondition(IntCC::UnsignedLessThan) => x < y,
            Detail::IntCondition(IntCC::UnsignedLessThanOrEqual) => x <= y,
            Detail::IntCondition(IntCC::UnsignedGreaterThan) => x > y,
            Detail::IntCondition(IntCC::UnsignedGreaterThanOrEqual) => x >= y,
            _ => return Evaluation::Unknown,
        }),
        _ => return Evaluation::Unknown,
    };
    Evaluation::Value(bits & mask(operation.to.bits()))
}
