//! One iteration as a graph of scalar operations, with no branches.
//!
//! Narrow lanes make more iterations fit in a vector, but languages like C compute in `int`. So each constructor
//! works at the least width that gives the same result, as far as the ranges of its operands show.

mod division;
mod idioms;
mod masks;

use clipo_analysis::{IntRange, is_word, low_bits};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type, Value};
use rustc_hash::FxHashMap;

use crate::emitter::int_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node(u32);
entity_impl!(Node);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Expr {
    /// Its bits.
    Constant(u64),
    /// An invariant, truncated to the node's type.
    Invariant(Value),
    /// A recurrence with a constant step, truncated likewise.
    Ramp(Value),
    /// What the stream of this number reads.
    Load(usize),
    /// The number of the iteration, from 1.
    Iteration,
    /// A variable that may depend on its own earlier values.
    Carried(Value),
    /// One that does not, and so is what some node was on the iteration before.
    Previous(Value),
    Unary(Opcode, Node),
    Binary(Opcode, Node, Node),
    /// The amount is a constant or an invariant. That of a rotation is an invariant.
    Shift(Opcode, Node, Node),
    Fma(Node, Node, Node),
    Select(Node, Node, Node),

    // Masks. The type of one is that of the lanes which it is cheapest in.
    /// `eq`, `sgt` or `uge`.
    IntCompare(IntCC, Node, Node),
    /// `eq`, `lt`, `le` or `ord`.
    FloatCompare(FloatCC, Node, Node),
    /// An invariant is not zero.
    Uniform(Value),
    Not(Node),
    Both(Node, Node),
    Either(Node, Node),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Data {
    pub(super) expr: Expr,
    pub(super) ty: Type,
    /// What it may be, if it is an integer.
    pub(super) range: IntRange,
    /// The least width at which its low bits can be had without narrowing a vector.
    floor: u32,
    /// It depends on a carried value.
    pub(super) is_carried: bool,
}

pub(super) struct Graph {
    pub(super) nodes: PrimaryMap<Node, Data>,
    known: FxHashMap<(Expr, Type), Node>,
    truncations: FxHashMap<(Node, u32), Node>,
    /// The narrowest element in memory. To compute in less would gain no lanes.
    min_bits: u32,
}

impl std::ops::Index<Node> for Graph {
    type Output = Data;

    fn index(&self, node: Node) -> &Data {
        &self.nodes[node]
    }
}

impl Expr {
    pub(super) fn operands(self) -> impl Iterator<Item = Node> {
        use Expr::*;
        let operands = match self {
            Constant(_) | Invariant(_) | Ramp(_) | Load(_) | Iteration | Carried(_)
            | Previous(_) | Uniform(_) => [None; 3],
            Unary(_, a) | Not(a) | Shift(_, a, _) => [Some(a), None, None],
            Binary(_, a, b)
            | IntCompare(_, a, b)
            | FloatCompare(_, a, b)
            | Both(a, b)
            | Either(a, b) => [Some(a), Some(b), None],
            Fma(a, b, c) | Select(a, b, c) => [a, b, c].map(Some),
        };
        operands.into_iter().flatten()
    }
}

/// Whether the low bits of the result depend only on the low bits of the operands.
fn is_modular(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Iadd | Isub | Imul | Band | Bor | Bxor)
}

/// Whether all of `range` survives truncation to `bits` and this extension.
pub(super) fn fits(range: &IntRange, bits: u32, is_signed: bool) -> bool {
    let (low, high) = range.signed_bounds();
    match is_signed {
        true => -(1 << (bits - 1)) <= low && high < 1 << (bits - 1),
        false => range.unsigned_bounds().1 <= low_bits(bits),
    }
}

impl Graph {
    pub(super) fn new(min_bits: u32) -> Self {
        Self {
            nodes: PrimaryMap::new(),
            known: FxHashMap::default(),
            truncations: FxHashMap::default(),
            min_bits,
        }
    }

    pub(super) fn bits(&self, node: Node) -> u32 {
        self[node].ty.bits()
    }

    /// `roots` and all that they are computed from, with the `source` of each previous value.
    pub(super) fn nodes_under(
        &self,
        roots: impl IntoIterator<Item = Node>,
        source: impl Fn(Value) -> Option<Node>,
    ) -> EntitySet<Node> {
        let mut found = EntitySet::new();
        let mut pending: Vec<_> = roots.into_iter().collect();
        while let Some(node) = pending.pop() {
            match self[node].expr {
                _ if !found.insert(node) => {}
                Expr::Previous(variable) => pending.extend(source(variable)),
                expr => pending.extend(expr.operands()),
            }
        }
        found
    }

    /// The node for `expr`, as it stands.
    pub(super) fn add(&mut self, expr: Expr, ty: Type) -> Node {
        let bits = ty.bits();
        let apply = |opcode, a: Node, b: Node| match is_word(self[a].ty) && is_word(ty) {
            true => IntRange::apply(opcode, &self[a].range, &self[b].range, bits),
            false => IntRange::full(bits),
        };
        let range = match expr {
            Expr::Constant(number) => IntRange::constant(number, bits),
            Expr::Unary(opcode, a) => apply(opcode, a, a),
            Expr::Binary(opcode, a, b) => apply(opcode, a, b),
            Expr::Shift(opcode, a, b) if self.constant_of(b).is_some() => apply(opcode, a, b),
            Expr::Select(_, a, b) => self[a].range.join(&self[b].range),
            _ => IntRange::full(bits),
        };
        self.add_within(expr, ty, range)
    }

    /// The same, where more is known of its values.
    pub(super) fn add_within(&mut self, expr: Expr, ty: Type, range: IntRange) -> Node {
        let highest = expr.operands().map(|it| self[it].floor).max().unwrap_or(self.min_bits);
        let floor = match expr {
            Expr::Constant(_) | Expr::Invariant(_) | Expr::Ramp(_) | Expr::Uniform(_) => {
                self.min_bits
            }
            Expr::Unary(Opcode::Uextend | Opcode::Sextend, _) | Expr::Select(..) => highest,
            // x86-64 cannot multiply bytes.
            Expr::Binary(Opcode::Imul, ..) => highest.max(16),
            Expr::Binary(opcode, ..) if is_modular(opcode) => highest,
            Expr::Shift(Opcode::Ishl, _, by) if self.constant_of(by).is_some() => highest,
            _ => ty.bits(),
        };
        let is_carried =
            matches!(expr, Expr::Carried(_)) || expr.operands().any(|it| self[it].is_carried);
        let data = Data { expr, ty, range, floor: floor.min(ty.bits()), is_carried };
        *self.known.entry((expr, ty)).or_insert_with(|| self.nodes.push(data))
    }

    pub(super) fn constant(&mut self, number: i64, ty: Type) -> Node {
        self.add(Expr::Constant(number as u64 & low_bits(ty.bits())), ty)
    }

    pub(super) fn constant_of(&self, node: Node) -> Option<u64> {
        if let Expr::Constant(number) = self[node].expr { Some(number) } else { None }
    }

    /// The least width, below their own, that `nodes` can be had in and that holds all of `ranges`, with
    /// whether they are then signed.
    fn narrower(&self, nodes: &[Node], ranges: &[IntRange]) -> Option<(u32, bool)> {
        let floor = nodes.iter().map(|&node| self[node].floor).max()?;
        let widths =
            [8, 16, 32].into_iter().filter(|&bits| floor <= bits && bits < ranges[0].width());
        let mut choices = widths.flat_map(|bits| [(bits, false), (bits, true)]);
        choices.find(|&(bits, is_signed)| ranges.iter().all(|range| fits(range, bits, is_signed)))
    }

    pub(super) fn resize(&mut self, node: Node, bits: u32, is_signed: bool) -> Node {
        let own = self.bits(node);
        if bits <= own {
            return self.truncate(node, bits);
        }
        let ty = int_type(bits);
        let is_signed = is_signed && !self[node].range.is_non_negative();
        match self[node].expr {
            Expr::Constant(_) if is_signed => {
                self.constant(self[node].range.signed_bounds().0 as i64, ty)
            }
            Expr::Constant(number) => self.constant(number as i64, ty),
            Expr::Unary(Opcode::Uextend, narrow) => self.resize(narrow, bits, false),
            Expr::Unary(Opcode::Sextend, narrow) if is_signed => self.resize(narrow, bits, true),
            Expr::Unary(Opcode::Ireduce, wide) if fits(&self[wide].range, own, is_signed) => {
                self.resize(wide, bits, is_signed)
            }
            // Two instructions in place do what packing and unpacking would.
            Expr::Unary(Opcode::Ireduce, wide) if self.bits(wide) <= bits => {
                let wide_ty = self[wide].ty;
                let spare = self.constant((wide_ty.bits() - own).into(), wide_ty);
                let mask = self.constant(low_bits(own) as i64, wide_ty);
                let extended = match is_signed {
                    true => {
                        let high = self.add(Expr::Shift(Opcode::Ishl, wide, spare), wide_ty);
                        self.add(Expr::Shift(Opcode::Sshr, high, spare), wide_ty)
                    }
                    false => self.add(Expr::Binary(Opcode::Band, wide, mask), wide_ty),
                };
                self.resize(extended, bits, is_signed)
            }
            _ => self.add(
                Expr::Unary(if is_signed { Opcode::Sextend } else { Opcode::Uextend }, node),
                ty,
            ),
        }
    }

    /// The low `bits` of `node`. A reduction is always narrowed throughout, so that it stays one.
    fn truncate(&mut self, node: Node, bits: u32) -> Node {
        let Data { expr, range, floor, is_carried, .. } = self[node];
        if bits == self.bits(node) {
            return node;
        } else if let Some(&known) = self.truncations.get(&(node, bits)) {
            return known;
        }
        let ty = int_type(bits);
        let narrow = match expr {
            Expr::Constant(number) => self.constant(number as i64, ty),
            Expr::Invariant(_) | Expr::Ramp(_) if bits >= self.min_bits => {
                self.add_within(expr, ty, IntRange::apply(Opcode::Ireduce, &range, &range, bits))
            }
            Expr::Unary(opcode @ (Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce), inner) => {
                self.resize(inner, bits, opcode == Opcode::Sextend)
            }
            _ if bits < floor && !is_carried => {
                let least = self.truncate(node, floor);
                self.add(Expr::Unary(Opcode::Ireduce, least), ty)
            }
            Expr::Binary(opcode, a, b) if is_modular(opcode) => {
                let [a, b] = [a, b].map(|it| self.truncate(it, bits));
                self.add(Expr::Binary(opcode, a, b), ty)
            }
            Expr::Shift(Opcode::Ishl, a, by)
                if self.constant_of(by).is_some_and(|by| by < bits.into()) =>
            {
                let [a, by] = [a, by].map(|it| self.truncate(it, bits));
                self.add(Expr::Shift(Opcode::Ishl, a, by), ty)
            }
            Expr::Select(mask, a, b) => {
                let [a, b] = [a, b].map(|it| self.truncate(it, bits));
                self.select(mask, a, b)
            }
            _ => self.add(Expr::Unary(Opcode::Ireduce, node), ty),
        };
        self.truncations.insert((node, bits), narrow);
        narrow
    }

    /// `wide`, computed at the least width that holds it.
    fn narrowed(&mut self, wide: Node) -> Node {
        let Some((bits, is_signed)) = self.narrower(&[wide], &[self[wide].range]) else {
            return wide;
        };
        let narrow = self.truncate(wide, bits);
        self.resize(narrow, self.bits(wide), is_signed)
    }

    /// Both operands at the least width that holds them, with whether they are signed there.
    fn narrow_pair(&mut self, a: Node, b: Node) -> Option<(Node, Node, bool)> {
        let (bits, is_signed) = self.narrower(&[a, b], &[self[a].range, self[b].range])?;
        Some((self.truncate(a, bits), self.truncate(b, bits), is_signed))
    }

    pub(super) fn binary(&mut self, opcode: Opcode, a: Node, b: Node) -> Node {
        use Opcode::{Smax, Smin, Umax, Umin};
        let ty = self[a].ty;
        if let Some(node) = self.saturation(opcode, a, b).or_else(|| self.saturation(opcode, b, a))
        {
            return node;
        } else if matches!(opcode, Smin | Smax | Umin | Umax)
            && let Some((a, b, is_signed)) = self.narrow_pair(a, b)
        {
            // Zero extension makes both orders the unsigned one. Sign extension keeps each as it is.
            let opcode = match opcode {
                Smin if !is_signed => Umin,
                Smax if !is_signed => Umax,
                same => same,
            };
            let narrow = self.binary(opcode, a, b);
            return self.resize(narrow, ty.bits(), is_signed);
        }
        let are_positive =
            ty.bits() > 8 && [a, b].iter().all(|&it| self[it].range.is_non_negative());
        let opcode = match opcode {
            Umin if are_positive => Smin,
            Umax if are_positive => Smax,
            same => same,
        };
        let node = self.add(Expr::Binary(opcode, a, b), ty);
        if is_modular(opcode) { self.narrowed(node) } else { node }
    }

    pub(super) fn shift(&mut self, opcode: Opcode, a: Node, by: Node) -> Node {
        let ty = self[a].ty;
        let Some(amount) = self.constant_of(by).map(|by| (by % u64::from(ty.bits())) as i64) else {
            return self.add(Expr::Shift(opcode, a, by), ty);
        };
        let is_logical =
            opcode == Opcode::Ushr || opcode == Opcode::Sshr && self[a].range.is_non_negative();
        if is_logical
            && amount == 1
            && let Some(node) = self.average(a)
        {
            return node;
        } else if opcode != Opcode::Ishl
            && let Some((bits, is_signed)) = self.narrower(&[a], &[self[a].range])
            && amount < bits.into()
            && (opcode == Opcode::Sshr || !is_signed)
        {
            let narrow = self.truncate(a, bits);
            let shifted =
                self.shift(if is_signed { Opcode::Sshr } else { Opcode::Ushr }, narrow, by);
            return self.resize(shifted, ty.bits(), is_signed);
        }
        let by = self.constant(amount, ty);
        let node = self.add(Expr::Shift(opcode, a, by), ty);
        self.narrowed(node)
    }

    pub(super) fn absolute(&mut self, a: Node) -> Node {
        let ty = self[a].ty;
        match self.narrower(&[a], &[self[a].range]) {
            Some((_, false)) => a,
            // The absolute value of the least number is right, if it is read as unsigned.
            Some((bits, true)) => {
                let narrow = self.truncate(a, bits);
                let narrow = self.add(Expr::Unary(Opcode::Iabs, narrow), int_type(bits));
                self.resize(narrow, ty.bits(), false)
            }
            None => self.add(Expr::Unary(Opcode::Iabs, a), ty),
        }
    }
}
