//! Division by a constant, as a multiplication by its reciprocal (Granlund and Montgomery, "Division by
//! Invariant Integers using Multiplication", 1994).

use clipo_analysis::low_bits;
use cranelift_codegen::ir::Opcode::{self, Band, Bxor, Iadd, Imul, Isub, Sshr, Umulhi, Ushr};

use super::{Expr, Graph, Node};

impl Graph {
    /// `opcode a, divisor`, where `divisor` is neither 0 nor -1. No vector holds a product of 128 bits.
    pub(in crate::vector) fn divide(
        &mut self,
        opcode: Opcode,
        a: Node,
        divisor: Node,
    ) -> Option<Node> {
        let is_signed = matches!(opcode, Opcode::Sdiv | Opcode::Srem);
        let signed_divisor = self[divisor].range.signed_bounds().0;
        let unsigned_divisor = self.constant_of(divisor)?;
        let magnitude =
            if is_signed { signed_divisor.unsigned_abs() as u64 } else { unsigned_divisor };
        let is_plain = !is_signed || self[a].range.is_non_negative();
        let wants_rest = matches!(opcode, Opcode::Urem | Opcode::Srem);
        if wants_rest && is_plain && magnitude.is_power_of_two() {
            return Some(self.with_constant(Band, a, magnitude - 1));
        }
        let mut quotient = match is_plain {
            true => self.quotient(a, self[a].range.unsigned_bounds().1, magnitude)?,
            false => self.signed_quotient(a, magnitude)?,
        };
        if wants_rest {
            let product = self.with_constant(Imul, quotient, magnitude);
            quotient = self.binary(Isub, a, product);
        } else if is_signed && signed_divisor < 0 {
            let zero = self.constant(0, self[a].ty);
            quotient = self.binary(Isub, zero, quotient);
        }
        Some(quotient)
    }

    /// `opcode a, number`.
    pub(in crate::vector) fn with_constant(
        &mut self,
        opcode: Opcode,
        a: Node,
        number: u64,
    ) -> Node {
        let ty = self[a].ty;
        match opcode {
            Opcode::Ishl | Ushr | Sshr if number == 0 => a,
            Imul if number.is_power_of_two() && number.ilog2() < ty.bits() => {
                self.with_constant(Opcode::Ishl, a, number.ilog2().into())
            }
            _ => {
                let b = self.constant(number as i64, ty);
                let is_shift = matches!(opcode, Opcode::Ishl | Ushr | Sshr);
                if is_shift { self.shift(opcode, a, b) } else { self.binary(opcode, a, b) }
            }
        }
    }

    /// Rounded toward zero.
    fn signed_quotient(&mut self, a: Node, divisor: u64) -> Option<Node> {
        let sign = self.with_constant(Sshr, a, u64::from(self.bits(a)) - 1);
        if divisor.is_power_of_two() {
            // A negative dividend is raised by the divisor less one.
            let bias = self.with_constant(Band, sign, divisor - 1);
            let raised = self.binary(Iadd, a, bias);
            return Some(self.with_constant(Sshr, raised, divisor.ilog2().into()));
        }
        let with_sign = |this: &mut Self, node| {
            let flipped = this.binary(Bxor, node, sign);
            this.binary(Isub, flipped, sign)
        };
        let (low, high) = self[a].range.signed_bounds();
        let magnitude = with_sign(self, a);
        let quotient =
            self.quotient(magnitude, low.unsigned_abs().max(high.unsigned_abs()) as u64, divisor)?;
        Some(with_sign(self, quotient))
    }

    /// `a / divisor` as unsigned numbers, where `a` is at most `most`.
    fn quotient(&mut self, a: Node, most: u64, divisor: u64) -> Option<Node> {
        if divisor.is_power_of_two() {
            return Some(self.with_constant(Ushr, a, divisor.ilog2().into()));
        }
        let wide = self.bits(a);
        let holds =
            |&bits: &u32| bits >= self[a].floor.min(32) && most.max(divisor) <= low_bits(bits);
        let bits = [8, 16, 32].into_iter().filter(|&bits| bits <= wide).find(holds)?;
        let a = self.truncate(a, bits);
        let ty = self[a].ty;
        let reciprocal = |shift: u32| (1_u128 << (bits + shift)).div_ceil(divisor.into());
        // Rounding the reciprocal up does no harm while the error of the whole product is less than one.
        let is_exact = |&shift: &u32| {
            let one = 1 << (bits + shift);
            (reciprocal(shift) * u128::from(divisor) - one) * u128::from(most) < one
        };
        // Up to this shift the reciprocal fits a lane. With one more it has an extra bit, and is exact.
        let most_shift = divisor.ilog2();
        let shift = (0..=most_shift).find(is_exact);
        let factor = self.constant(reciprocal(shift.unwrap_or(most_shift + 1)) as i64, ty);
        let mut high = self.add(Expr::Binary(Umulhi, a, factor), ty);
        if shift.is_none() {
            // The extra bit adds `a`. This is half of that sum, with no carry out of the lane.
            let rest = self.binary(Isub, a, high);
            let half = self.with_constant(Ushr, rest, 1);
            high = self.binary(Iadd, half, high);
        }
        let quotient = self.with_constant(Ushr, high, shift.unwrap_or(most_shift).into());
        Some(self.resize(quotient, wide, false))
    }
}
