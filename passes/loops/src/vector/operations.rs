//! The nodes that stand for one scalar instruction.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};

use super::graph::{Expr, Graph, Node, fits};
use crate::Obstacle;

pub(super) const NO_VECTOR_FORM: Obstacle = "one of its instructions has no vector form";

pub(super) fn unary(
    graph: &mut Graph,
    opcode: Opcode,
    a: Node,
    ty: Type,
) -> Result<Node, Obstacle> {
    use Opcode::*;
    Ok(match opcode {
        Uextend | Sextend | Ireduce => graph.resize(a, ty.bits(), opcode == Sextend),
        Ineg => {
            let zero = graph.constant(0, ty);
            graph.binary(Isub, zero, a)
        }
        Bnot if ty.is_int() => graph.with_constant(Bxor, a, u64::MAX),
        Iabs => graph.absolute(a),
        Bitcast if graph[a].ty == ty => a,
        FcvtFromSint | FcvtFromUint => {
            // From 32 bits, signed, is the one conversion that every target has.
            let is_signed = opcode == FcvtFromSint;
            let range = graph[a].range;
            let is_int = fits(&range, 32, true) && (is_signed || range.is_non_negative());
            let (opcode, from) = match is_int || !is_signed && graph.bits(a) < 32 {
                true => (FcvtFromSint, I32),
                false if graph.bits(a) <= ty.bits() => (opcode, ty.as_int()),
                false => return Err(NO_VECTOR_FORM),
            };
            let a = graph.resize(a, from.bits(), is_signed);
            graph.add(Expr::Unary(opcode, a), ty)
        }
        FcvtToSintSat | FcvtToUintSat => match (graph[a].ty, ty) {
            (F32, I32) | (F64, I64) => graph.add(Expr::Unary(opcode, a), ty),
            (F32, I64) => {
                let wide = graph.add(Expr::Unary(Fpromote, a), F64);
                graph.add(Expr::Unary(opcode, wide), ty)
            }
            (F64, I32) => double_to_int(graph, a, opcode == FcvtToSintSat),
            _ => return Err(NO_VECTOR_FORM),
        },
        Popcnt if ty == I8 => graph.add(Expr::Unary(opcode, a), ty),
        Bitcast | Bswap | Fneg | Fabs | Sqrt | Ceil | Floor | Trunc | Nearest | Fpromote
        | Fdemote => graph.add(Expr::Unary(opcode, a), ty),
        _ => return Err(NO_VECTOR_FORM),
    })
}

/// A saturating conversion of an `f64` to an `i32`, which CLIF has no vector instruction for.
fn double_to_int(graph: &mut Graph, mut a: Node, is_signed: bool) -> Node {
    let (least, most) = match is_signed {
        true => (i32::MIN.into(), i32::MAX.into()),
        false => (0.0, u32::MAX.into()),
    };
    // A whole number that is added to this one lands in its low bits, in two's complement.
    let pivot = (3_u64 << 51) as f64;
    let [zero, least, most, pivot] =
        [0.0, least, most, pivot].map(|it: f64| graph.constant(it.to_bits() as i64, F64));
    let is_number = graph.float_compare(FloatCC::Ordered, a, a);
    a = graph.select(is_number, a, zero);
    for (cond, limit) in [(FloatCC::LessThan, least), (FloatCC::GreaterThan, most)] {
        let is_beyond = graph.float_compare(cond, a, limit);
        a = graph.select(is_beyond, limit, a);
    }
    let whole = graph.add(Expr::Unary(Opcode::Trunc, a), F64);
    let sum = graph.binary(Opcode::Fadd, whole, pivot);
    let bits = graph.add(Expr::Unary(Opcode::Bitcast, sum), I64);
    graph.resize(bits, I32.bits(), false)
}

pub(super) fn binary(
    graph: &mut Graph,
    opcode: Opcode,
    [a, b]: [Node; 2],
    ty: Type,
) -> Result<Node, Obstacle> {
    use Opcode::*;
    let number = graph.constant_of(b);
    let masks = [a, b].map(|it| graph.mask_behind(it).filter(|_| ty.is_int()));
    let mask = match (opcode, masks) {
        (Band, [Some(a), Some(b)]) => Some(graph.both(a, b)),
        (Bor, [Some(a), Some(b)]) => Some(graph.either(a, b)),
        (Band, [Some(a), _]) if number == Some(1) => Some(a),
        (Bxor, [Some(a), _]) if number == Some(1) => Some(graph.not(a)),
        _ => None,
    };
    let bits = u64::from(ty.bits());
    Ok(match opcode {
        _ if let Some(mask) = mask => {
            let boolean = graph.boolean(mask);
            graph.resize(boolean, ty.bits(), false)
        }
        Imul if let Some(number) = number => graph.with_constant(Imul, a, number),
        // One that may trap has kept the loop from being vectorized.
        Udiv | Urem | Sdiv | Srem => graph.divide(opcode, a, b).ok_or(NO_VECTOR_FORM)?,
        Rotl | Rotr if let Some(number) = number => {
            let left = if opcode == Rotl { number % bits } else { (bits - number % bits) % bits };
            let high = graph.with_constant(Ishl, a, left);
            let low = graph.with_constant(Ushr, a, (bits - left) % bits);
            graph.binary(Bor, high, low)
        }
        Ishl | Ushr | Sshr | Rotl | Rotr => match graph[b].expr {
            Expr::Invariant(_) => graph.shift(opcode, a, b),
            Expr::Constant(number) => graph.with_constant(opcode, a, number % bits),
            _ => return Err("the amount of a shift varies"),
        },
        Iadd | Isub | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax if ty.is_int() => {
            graph.binary(opcode, a, b)
        }
        Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => graph.binary(opcode, a, b),
        Fcopysign => {
            let [a, b] = [a, b].map(|it| graph.add(Expr::Unary(Bitcast, it), ty.as_int()));
            let sign = 1 << (bits - 1);
            let [a, b] =
                [(a, !sign), (b, sign)].map(|(it, kept)| graph.with_constant(Band, it, kept));
            let both = graph.binary(Bor, a, b);
            graph.add(Expr::Unary(Bitcast, both), ty)
        }
        _ => return Err(NO_VECTOR_FORM),
    })
}
