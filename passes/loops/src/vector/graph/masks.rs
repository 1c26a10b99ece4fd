//! Comparisons, masks and selects.

use clipo_analysis::{IntRange, low_bits};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Value, types};

use super::{Expr, Graph, Node};
use crate::emitter::int_type;

impl Graph {
    pub(in crate::vector) fn select(&mut self, mask: Node, a: Node, b: Node) -> Node {
        let ty = self[a].ty;
        match self[mask].expr {
            _ if a == b => return a,
            Expr::Not(opposite) => return self.select(opposite, b, a),
            _ if !ty.is_int() => return self.add(Expr::Select(mask, a, b), ty),
            Expr::IntCompare(cond, x, y) if cond != IntCC::Equal => {
                let [max, min] = match cond {
                    IntCC::SignedGreaterThan => [Opcode::Smax, Opcode::Smin],
                    _ => [Opcode::Umax, Opcode::Umin],
                };
                let negates = |minus: Node, plus| {
                    matches!(self[minus].expr, Expr::Binary(Opcode::Isub, zero, same)
                        if same == plus && self.constant_of(zero) == Some(0))
                };
                let is_sign_test = cond == IntCC::SignedGreaterThan;
                if [a, b] == [x, y] || [a, b] == [y, x] {
                    return self.binary(if a == x { max } else { min }, x, y);
                } else if is_sign_test && self.constant_of(x) == Some(0) && y == b && negates(a, b)
                {
                    return self.absolute(b);
                } else if is_sign_test && self.constant_of(y) == Some(0) && x == a && negates(b, a)
                {
                    return self.absolute(a);
                }
            }
            _ => {}
        }
        // Two selects that fall back on the same value are one.
        for (nested, fallback) in [(a, b), (b, a)] {
            if let Expr::Select(inner, x, y) = self[nested].expr
                && [x, y].contains(&fallback)
            {
                let outer = if nested == a { mask } else { self.not(mask) };
                let (inner, chosen) = if y == fallback { (inner, x) } else { (self.not(inner), y) };
                let both = self.both(outer, inner);
                return self.select(both, chosen, fallback);
            }
        }
        // An operand that is added only under the mask costs one `band`, where a select costs three.
        for (changed, plain) in [(a, b), (b, a)] {
            if let Expr::Binary(
                opcode @ (Opcode::Iadd | Opcode::Isub | Opcode::Bor | Opcode::Bxor),
                x,
                y,
            ) = self[changed].expr
                && x == plain
            {
                let zero = self.constant(0, ty);
                let amount = if changed == a {
                    self.select(mask, y, zero)
                } else {
                    self.select(mask, zero, y)
                };
                let range = self[a].range.join(&self[b].range);
                let node = self.add_within(Expr::Binary(opcode, x, amount), ty, range);
                return self.narrowed(node);
            }
        }
        let node = self.add(Expr::Select(mask, a, b), ty);
        self.narrowed(node)
    }

    pub(in crate::vector) fn int_compare(&mut self, cond: IntCC, a: Node, b: Node) -> Node {
        use IntCC::*;
        if let Some((a, b, is_signed)) = self.narrow_pair(a, b) {
            return self.int_compare(if is_signed { cond } else { cond.unsigned() }, a, b);
        }
        let ty = self[a].ty;
        let are_positive = [a, b].iter().all(|&it| self[it].range.is_non_negative());
        match cond {
            Equal
                if self.constant_of(b) == Some(0)
                    && let Some(mask) = self.mask_behind(a) =>
            {
                self.not(mask)
            }
            UnsignedGreaterThanOrEqual if are_positive => {
                self.int_compare(SignedGreaterThanOrEqual, a, b)
            }
            Equal | SignedGreaterThan | UnsignedGreaterThanOrEqual => {
                self.add(Expr::IntCompare(cond, a, b), ty)
            }
            SignedLessThan | UnsignedLessThanOrEqual => self.int_compare(cond.swap_args(), b, a),
            _ => {
                let opposite = self.int_compare(cond.complement(), a, b);
                self.not(opposite)
            }
        }
    }

    pub(in crate::vector) fn float_compare(&mut self, cond: FloatCC, a: Node, b: Node) -> Node {
        use FloatCC::*;
        match cond {
            Equal | LessThan | LessThanOrEqual | Ordered => {
                self.add(Expr::FloatCompare(cond, a, b), self[a].ty.as_int())
            }
            GreaterThan | GreaterThanOrEqual => self.float_compare(cond.swap_args(), b, a),
            OrderedNotEqual => {
                let [below, above] =
                    [LessThan, GreaterThan].map(|cond| self.float_compare(cond, a, b));
                self.either(below, above)
            }
            _ => {
                let opposite = self.float_compare(cond.complement(), a, b);
                self.not(opposite)
            }
        }
    }

    /// 1 under `mask` and 0 elsewhere, as a comparison gives it.
    pub(in crate::vector) fn boolean(&mut self, mask: Node) -> Node {
        let [one, zero] = [1, 0].map(|number| self.constant(number, self[mask].ty));
        let wide = self.select(mask, one, zero);
        self.resize(wide, types::I8.bits(), false)
    }

    /// The lanes in which `node` is not zero.
    pub(in crate::vector) fn is_set(&mut self, node: Node) -> Node {
        let zero = self.constant(0, self[node].ty);
        self.mask_behind(node).unwrap_or_else(|| self.int_compare(IntCC::NotEqual, node, zero))
    }

    /// The mask that `node` was made from, if it is a boolean.
    pub(in crate::vector) fn mask_behind(&mut self, node: Node) -> Option<Node> {
        match self[node].expr {
            Expr::Unary(Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce, inner) => {
                self.mask_behind(inner)
            }
            Expr::Select(mask, a, b) => match [a, b].map(|it| self.constant_of(it)) {
                [Some(1), Some(0)] => Some(mask),
                [Some(0), Some(1)] => Some(self.not(mask)),
                _ => None,
            },
            _ => None,
        }
    }

    pub(in crate::vector) fn uniform(&mut self, value: Value) -> Node {
        self.add(Expr::Uniform(value), int_type(self.min_bits))
    }

    pub(in crate::vector) fn not(&mut self, mask: Node) -> Node {
        match self[mask].expr {
            Expr::Not(opposite) => opposite,
            _ => self.add(Expr::Not(mask), self[mask].ty),
        }
    }

    pub(in crate::vector) fn either(&mut self, a: Node, b: Node) -> Node {
        let [a, b] = [a, b].map(|mask| self.not(mask));
        let neither = self.both(a, b);
        self.not(neither)
    }

    pub(in crate::vector) fn both(&mut self, a: Node, b: Node) -> Node {
        let ty = int_type(self.bits(a).max(self.bits(b)));
        if let Some(((x, is_signed, first), (y, is_also_signed, second))) =
            self.interval(a).zip(self.interval(b))
            && (x, is_signed) == (y, is_also_signed)
            && let [low, high] = [first[0].max(second[0]), first[1].min(second[1])]
            && low <= high
        {
            // `low <= x <= high` is one unsigned comparison.
            let [low, span] = [low, high - low].map(|number| self.constant(number as i64, ty));
            let offset = self.add(Expr::Binary(Opcode::Isub, x, low), ty);
            return self.add(Expr::IntCompare(IntCC::UnsignedGreaterThanOrEqual, span, offset), ty);
        }
        match (self[a].expr, self[b].expr) {
            (Expr::Not(a), Expr::Not(b)) => {
                let either = self.add(Expr::Either(a, b), ty);
                self.not(either)
            }
            _ => self.add(Expr::Both(a, b), ty),
        }
    }

    /// What `mask` compares with a constant, whether as signed, and the least and greatest that pass.
    fn interval(&self, mask: Node) -> Option<(Node, bool, [i128; 2])> {
        let (expr, holds) = match self[mask].expr {
            Expr::Not(opposite) => (self[opposite].expr, false),
            expr => (expr, true),
        };
        let Expr::IntCompare(cond, a, b) = expr else { return None };
        let cond = if holds { cond } else { cond.complement() };
        let (cond, x, limit) = match self.constant_of(a) {
            Some(_) => (cond.swap_args(), b, a),
            None => (cond, a, b),
        };
        let is_signed = cond != cond.unsigned();
        let number = i128::from(self.constant_of(limit)?);
        let (number, (least, greatest)) = match is_signed {
            true => {
                (self[limit].range.signed_bounds().0, IntRange::full(self.bits(x)).signed_bounds())
            }
            false => (number, (0, low_bits(self.bits(x)).into())),
        };
        let interval = match cond.unsigned() {
            IntCC::UnsignedLessThan => [least, number - 1],
            IntCC::UnsignedLessThanOrEqual => [least, number],
            IntCC::UnsignedGreaterThan => [number + 1, greatest],
            IntCC::UnsignedGreaterThanOrEqual => [number, greatest],
            _ => return None,
        };
        Some((x, is_signed, interval))
    }
}
