//! Arithmetic on bytes and halfwords that scalar code does in a wider type, and vectors in one instruction.

use clipo_analysis::low_bits;
use cranelift_codegen::ir::Opcode;

use super::{Expr, Graph, Node};

impl Graph {
    /// `min(a + b, 255)` or `max(a - b, 0)`, and the same for 16 bits.
    pub(super) fn saturation(&mut self, opcode: Opcode, exact: Node, limit: Node) -> Option<Node> {
        let Expr::Binary(inner, a, b) = self[exact].expr else { return None };
        let limit = self.constant_of(limit)?;
        let (saturating, bits) = match (opcode, inner) {
            (Opcode::Umin | Opcode::Smin, Opcode::Iadd) => (Opcode::UaddSat, limit.count_ones()),
            (Opcode::Smax, Opcode::Isub) if limit == 0 => (Opcode::UsubSat, self.bits(exact) / 2),
            _ => return None,
        };
        let is_whole_lane = inner == Opcode::Isub || limit == low_bits(bits);
        is_whole_lane.then(|| self.in_narrow_lanes(saturating, a, b, bits))?
    }

    /// Half of `sum`, if that is `a + b + 1`.
    pub(super) fn average(&mut self, sum: Node) -> Option<Node> {
        let Expr::Binary(Opcode::Iadd, both, one) = self[sum].expr else { return None };
        let Expr::Binary(Opcode::Iadd, a, b) = self[both].expr else { return None };
        let bits = self.bits(sum) / 2;
        (self.constant_of(one) == Some(1))
            .then(|| self.in_narrow_lanes(Opcode::AvgRound, a, b, bits))?
    }

    /// `opcode a, b` in unsigned lanes of `bits`, if both fit those and their own type has room for a carry.
    fn in_narrow_lanes(&mut self, opcode: Opcode, a: Node, b: Node, bits: u32) -> Option<Node> {
        let wide = self.bits(a);
        let fits =
            |node: Node| self[node].floor <= bits && super::fits(&self[node].range, bits, false);
        if !matches!(bits, 8 | 16) || bits >= wide || !fits(a) || !fits(b) {
            return None;
        }
        let [a, b] = [a, b].map(|it| self.truncate(it, bits));
        let narrow = self.add(Expr::Binary(opcode, a, b), self[a].ty);
        Some(self.resize(narrow, wide, false))
    }
}
