//! Scalar floating-point arithmetic. `f16` and `f128` have only the operations on their sign.

use std::cmp::Ordering;

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Opcode, Type, types};

use super::{Detail, Evaluation, Operation, mask, signed};

/// Whether `bits` are a NaN of type `f32` or `f64`.
pub fn is_nan(bits: u128, ty: Type) -> bool {
    widen(bits, ty).is_some_and(f64::is_nan)
}

/// Every `f32` is an `f64`, and rounding an `f64` sum, product, quotient or root of two of them
/// to `f32` gives what rounding the exact one would. So one set of operations serves both types.
fn widen(bits: u128, ty: Type) -> Option<f64> {
    match ty {
        types::F32 => Some(f32::from_bits(bits as u32).into()),
        types::F64 => Some(f64::from_bits(bits as u64)),
        _ => None,
    }
}

/// The least normal number of `ty`. A host may have set its machine to take smaller operands for zero
/// and to flush smaller results, so nothing is said where that makes a difference.
fn least_normal(ty: Type) -> f64 {
    if ty == types::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
}

fn round_to(number: f64, ty: Type) -> Evaluation {
    let rounded = if ty == types::F32 { (number as f32).into() } else { number };
    match ty {
        // The least normal number itself may have been rounded up from below.
        _ if rounded != 0.0 && rounded.abs() <= least_normal(ty) => Evaluation::Unknown,
        types::F32 | types::F64 if number.is_nan() => Evaluation::SomeNan,
        types::F32 => Evaluation::Value((number as f32).to_bits().into()),
        types::F64 => Evaluation::Value(number.to_bits().into()),
        _ => Evaluation::Unknown,
    }
}

pub(super) fn apply(operation: Operation, operands @ [x, y, _]: [u128; 3]) -> Evaluation {
    let Operation { opcode, from, to, .. } = operation;
    let sign = 1 << (from.bits() - 1);
    match (opcode, to) {
        (Opcode::Fneg, _) => Evaluation::Value(x ^ sign),
        (Opcode::Fabs, _) => Evaluation::Value(x & !sign),
        (Opcode::Fcopysign, _) => Evaluation::Value(x & !sign | y & sign),
        // These would round twice by way of `f64`.
        (Opcode::FcvtFromUint, types::F32) => round_to((x as f32).into(), to),
        (Opcode::FcvtFromSint, types::F32) => round_to((signed(x, from.bits()) as f32).into(), to),
        (Opcode::FcvtFromUint, _) => round_to(x as f64, to),
        (Opcode::FcvtFromSint, _) => round_to(signed(x, from.bits()) as f64, to),
        _ => match operands.map(|bits| widen(bits, from)) {
            [Some(x), Some(y), Some(z)] => {
                let flush =
                    |it: f64| if it.abs() < least_normal(from) { 0_f64.copysign(it) } else { it };
                let exact = arithmetic(operation, x, y, z);
                let flushed = arithmetic(operation, flush(x), flush(y), flush(z));
                if exact == flushed { exact } else { Evaluation::Unknown }
            }
            _ => Evaluation::Unknown,
        },
    }
}

fn arithmetic(operation: Operation, x: f64, y: f64, z: f64) -> Evaluation {
    use Opcode::*;
    let number = match (operation.opcode, operation.detail) {
        (Fadd, _) => x + y,
        (Fsub, _) => x - y,
        (Fmul, _) => x * y,
        (Fdiv, _) => x / y,
        (Sqrt, _) => x.sqrt(),
        (Fma, _) if operation.to == types::F32 => (x as f32).mul_add(y as f32, z as f32).into(),
        (Fma, _) => x.mul_add(y, z),
        (Fmin | Fmax, _) if x.is_nan() || y.is_nan() => f64::NAN,
        (Fmin, _) => std::cmp::min_by(x, y, f64::total_cmp),
        (Fmax, _) => std::cmp::max_by(x, y, f64::total_cmp),
        (Ceil, _) => x.ceil(),
        (Floor, _) => x.floor(),
        (Trunc, _) => x.trunc(),
        (Nearest, _) => x.round_ties_even(),
        (Fpromote | Fdemote, _) => x,
        (FcvtToUint | FcvtToSint | FcvtToUintSat | FcvtToSintSat, _) => {
            return to_integer(operation, x.trunc());
        }
        (Fcmp, Detail::FloatCondition(condition)) => {
            return Evaluation::Value(holds(condition, x.partial_cmp(&y)).into());
        }
        _ => return Evaluation::Unknown,
    };
    round_to(number, operation.to)
}

fn to_integer(operation: Operation, whole: f64) -> Evaluation {
    let width = operation.to.bits();
    let half = (1_u128 << (width - 1)) as f64;
    let (bits, range) = match operation.opcode {
        Opcode::FcvtToUint | Opcode::FcvtToUintSat => {
            ((whole as u128).min(mask(width)), 0.0..2.0 * half)
        }
        _ => {
            let most = (mask(width) >> 1) as i128;
            ((whole as i128).clamp(!most, most) as u128 & mask(width), -half..half)
        }
    };
    match operation.opcode.can_trap() && !range.contains(&whole) {
        true => Evaluation::Traps,
        false => Evaluation::Value(bits),
    }
}

fn holds(condition: FloatCC, order: Option<Ordering>) -> bool {
    use FloatCC::*;
    let [less, equal, greater] =
        [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|case| order == Some(case));
    match condition {
        Ordered => order.is_some(),
        Unordered => order.is_none(),
        Equal => equal,
        NotEqual => !equal,
        OrderedNotEqual => less || greater,
        UnorderedOrEqual => !less && !greater,
        LessThan => less,
        LessThanOrEqual => less || equal,
        GreaterThan => greater,
        GreaterThanOrEqual => greater || equal,
        UnorderedOrLessThan => !greater && !equal,
        UnorderedOrLessThanOrEqual => !greater,
        UnorderedOrGreaterThan => !less && !equal,
        UnorderedOrGreaterThanOrEqual => !less,
    }
}
