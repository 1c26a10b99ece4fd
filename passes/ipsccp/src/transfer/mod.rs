//! Operations on facts: forward from operands to results, and backward from a branch's outcome.
//!
//! Constants go to the evaluator. Operands are never [`Fact::Unreached`], and a result is so only if
//! the operation cannot finish.

#[cfg(test)]
mod tests;

use clipo_analysis::{Detail, Evaluation, IntRange, Interval, KnownBits, Operation, is_word, mask};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, types};

use crate::lattice::Fact;

/// What is known of the results of `operation`. Absent operands are the constant 0.
pub(crate) fn forward(operation: Operation, operands: [&Fact; 3], pointer_width: u32) -> [Fact; 2] {
    let Operation { opcode, from, to, detail } = operation;
    let [x, y, z] = operands;
    let one = |fact| [fact, Fact::Any];
    let is_inferred = x.is_inferred() || y.is_inferred() || z.is_inferred();
    match (opcode, detail) {
        (Opcode::Select, _) => {
            return one(match x.truth() {
                Some(true) => *y,
                Some(false) => *z,
                None => y.join(z, pointer_width),
            });
        }
        // A guard is there for the paths that the processor takes against the branches.
        (Opcode::SelectSpectreGuard, _) if is_inferred => return one(Fact::Any),
        (Opcode::Icmp, Detail::IntCondition(condition)) if is_word(from) => {
            return one(boolean(compare(condition, x, y, from.bits())));
        }
        _ => {}
    }
    if let (Some(a), Some(b), Some(c)) = (x.as_constant(), y.as_constant(), z.as_constant()) {
        let is_inferred = is_inferred && !matches!(opcode, Opcode::Icmp | Opcode::Fcmp);
        let constant = |bits, ty| Fact::constant(bits, ty).inferred_if(is_inferred);
        let second = if opcode == Opcode::Isplit { to } else { types::I8 };
        return match operation.apply(&[a, b, c]) {
            Evaluation::Value(bits) => one(constant(bits, to)),
            Evaluation::Pair(low, high) => [constant(low, to), constant(high, second)],
            Evaluation::SomeNan => one(Fact::SomeNan),
            Evaluation::Traps => [Fact::Unreached; 2],
            _ => one(Fact::Any),
        };
    }
    if is_word(from) && is_word(to) {
        let [result, flag] = on_integers(operation, x, y);
        return [result.inferred_if(is_inferred), flag];
    }
    one(match opcode {
        _ if from.is_float() && operands.into_iter().any(Fact::is_nan) => with_nan(operation, x),
        Opcode::Icmp | Opcode::Fcmp | Opcode::VanyTrue | Opcode::VallTrue if to.is_int() => {
            boolean(None)
        }
        _ => Fact::Any,
    })
}

/// Whether `operation` is sure not to trap.
pub(crate) fn cannot_trap(operation: Operation, [x, y, z]: [&Fact; 3]) -> bool {
    if !operation.opcode.can_trap() {
        return true;
    }
    if let (Some(a), Some(b), Some(c)) = (x.as_constant(), y.as_constant(), z.as_constant()) {
        return matches!(operation.apply(&[a, b, c]), Evaluation::Value(_));
    }
    if !is_word(operation.from) {
        return false;
    }
    let [x, y] = [x, y].map(|fact| fact.to_int(operation.from.bits()));
    match operation.opcode {
        Opcode::Udiv | Opcode::Urem | Opcode::Srem => !y.contains(0),
        Opcode::Sdiv => !(y.contains(0) || x.contains(x.sign_bit()) && y.contains(y.mask())),
        opcode => IntRange::cannot_overflow(opcode, &x, &y),
    }
}

fn boolean(truth: Option<bool>) -> Fact {
    Fact::Int(truth.map_or(IntRange::BOOLEAN, |truth| IntRange::constant(truth.into(), 8)))
}

/// A float operation, of which at least one operand is a NaN.
fn with_nan(operation: Operation, first: &Fact) -> Fact {
    use Opcode::*;
    match operation.opcode {
        Fneg | Fabs | Fcopysign if first.is_nan() => Fact::SomeNan,
        Fadd | Fsub | Fmul | Fdiv | Fma | Fmin | Fmax | Sqrt | Ceil | Floor | Trunc | Nearest
        | Fpromote | Fdemote => Fact::SomeNan,
        // These ignore the bits of a NaN, so any will do.
        Fcmp | FcvtToUint | FcvtToSint | FcvtToUintSat | FcvtToSintSat => {
            match operation.apply(&[mask(operation.from.bits()), 0]) {
                Evaluation::Value(bits) => Fact::constant(bits, operation.to),
                Evaluation::Traps => Fact::Unreached,
                _ => Fact::Any,
            }
        }
        _ => Fact::Any,
    }
}

fn on_integers(operation: Operation, x: &Fact, y: &Fact) -> [Fact; 2] {
    use Opcode::*;
    let opcode = operation.opcode;
    let width = operation.from.bits();
    let result = match (opcode, x, y) {
        (Iadd | Isub | Bxor, Fact::Any, _) | (Iadd | Isub | Bxor, _, Fact::Any) => Fact::Any,
        (Iadd | Isub, Fact::Data(address), Fact::Int(distance))
        | (Iadd, Fact::Int(distance), Fact::Data(address)) => {
            let offsets = IntRange::apply(opcode, &address.offsets(width), distance, width);
            address.with_offsets(&offsets).map_or(Fact::Any, Fact::Data)
        }
        (Isub, Fact::Data(a), Fact::Data(b)) if a.symbol == b.symbol => {
            IntRange::apply(Isub, &a.offsets(width), &b.offsets(width), width).into()
        }
        (Udiv | Urem | Sdiv | Srem, ..) if y.truth() == Some(false) => Fact::Unreached,
        _ => {
            let x = x.to_int(width);
            let y = y.to_int(width);
            let result = IntRange::apply(opcode, &x, &y, operation.to.bits()).into();
            return match opcode {
                UaddOverflow | SaddOverflow | UsubOverflow | SsubOverflow | UmulOverflow
                | SmulOverflow => {
                    [result, boolean(IntRange::cannot_overflow(opcode, &x, &y).then_some(false))]
                }
                _ => [result, Fact::Any],
            };
        }
    };
    [result, Fact::Any]
}

/// Whether `x condition y` holds, if that is settled.
fn compare(condition: IntCC, x: &Fact, y: &Fact, width: u32) -> Option<bool> {
    let is_equality = matches!(condition, IntCC::Equal | IntCC::NotEqual);
    let are_equal = |equal: bool| Some(equal == (condition == IntCC::Equal));
    let (x, y) = match (x, y) {
        (Fact::Any, Fact::Any) => return None,
        (Fact::Any, _) | (_, Fact::Any) if is_equality => return None,
        (Fact::Data(a), Fact::Data(b)) if a.symbol == b.symbol => {
            // An object does not wrap, but it may straddle the sign bit.
            if condition != condition.unsigned() {
                return None;
            }
            (a.offsets(width), b.offsets(width))
        }
        // The end of one object may be the start of another.
        (Fact::Data(a), Fact::Data(b)) if is_equality && a.last < a.size && b.last < b.size => {
            return are_equal(false);
        }
        (Fact::Targets(a), Fact::Targets(b)) if is_equality && !a.is_inexact && !b.is_inexact => {
            let may_meet = a.has_null && b.has_null
                || a.members().iter().any(|member| b.members().contains(member));
            let must_meet = a.only().is_some() && a == b;
            return if may_meet == must_meet { are_equal(must_meet) } else { None };
        }
        _ => (x.to_int(width), y.to_int(width)),
    };
    let can_hold = |condition| x.assuming(condition, &y).is_some();
    if can_hold(condition) {
        (!can_hold(condition.complement())).then_some(true)
    } else {
        Some(false)
    }
}

/// `narrower`, which a comparison has shown of a value that was known to be `wider`.
fn learned(wider: IntRange, narrower: Option<IntRange>) -> Fact {
    narrower.map_or(Fact::Unreached, |int| {
        let is_news = (int.interval, int.bits) != (wider.interval, wider.bits);
        int.inferred_if(is_news || wider.is_inferred).into()
    })
}

/// What `x` may be, given that `x condition y` holds for integers of `width` bits.
pub(crate) fn assume(condition: IntCC, x: &Fact, y: &Fact, width: u32) -> Fact {
    match *x {
        Fact::Targets(mut targets) => {
            targets.has_null &= condition != IntCC::NotEqual || y.truth() != Some(false);
            Fact::Targets(targets)
        }
        Fact::Data(_) => *x,
        _ => {
            let x = x.to_int(width);
            learned(x, x.assuming(condition, &y.to_int(width)))
        }
    }
}

/// Whether [`backward`] learns anything from `opcode`.
pub(crate) fn is_reversible(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Uextend | Sextend | Iadd | Isub | Band)
}

/// What the first operand `x` may be, given that `operation` on it and `y` gave `result`.
pub(crate) fn backward(operation: Operation, x: &Fact, y: &Fact, result: &Fact) -> Fact {
    let (Fact::Int(_) | Fact::Any, Fact::Int(result)) = (x, result) else { return *x };
    let width = operation.from.bits();
    let x = x.to_int(width);
    let y = y.to_int(width);
    let allowed = match operation.opcode {
        Opcode::Uextend | Opcode::Sextend => IntRange::new(result.interval, result.bits, width),
        Opcode::Iadd => IntRange::apply(Opcode::Isub, result, &y, width),
        Opcode::Isub => IntRange::apply(Opcode::Iadd, result, &y, width),
        Opcode::Band => {
            let bits = KnownBits { zeros: result.bits.zeros & y.bits.ones, ..result.bits };
            IntRange::new(Interval::between(result.unsigned_bounds().0, x.mask()), bits, width)
        }
        _ => x,
    };
    learned(x, x.meet(&allowed))
}
