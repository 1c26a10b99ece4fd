//! Instruction selection: each node of a graph becomes as many vectors as its lanes need.
//!
//! The narrowest type sets the number of lanes, so a wider one takes several *parts*. Lanes are in the
//! order of memory for most of the accesses: in a loop that runs downward, the last iteration comes first.

mod memory;
mod shuffles;

use clipo_analysis::{IntRange, Linear, low_bits};
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::types::{F32X4, F64X2, I16X8, I32X4};
use cranelift_codegen::ir::{Function, Opcode, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::costs::Machine;
use super::flatten::Flattened;
use super::graph::{Expr, Graph, Node, fits};
use super::kernel::{
    Amount, Carried, First, Kernel, Op, Register, VECTOR_BYTES, lane_order, vector_of,
};
use super::reduction::Reduction;
use super::schedule::schedule;
use crate::Obstacle;
use crate::dependence::Overlap;
use crate::emitter::int_type;
use crate::stream::Stream;
use crate::survey::{Surroundings, Survey};

type Parts = SmallVec<[Register; 4]>;

struct Selector<'a> {
    func: &'a Function,
    survey: &'a Survey,
    flat: &'a Flattened,
    graph: &'a Graph,
    streams: &'a [Stream],
    machine: Machine,
    runs_downward: bool,
    kernel: Kernel,
    parts: SecondaryMap<Node, Parts>,
    known: FxHashMap<(Op, Type), Register>,
}

/// The kernel, and the tests that the order of its accesses needs.
pub(super) fn kernel(
    cx: &Surroundings<'_>,
    flat: &Flattened,
    survey: &Survey,
    reductions: &[Reduction],
    machine: Machine,
) -> Result<(Kernel, Vec<Overlap>), Obstacle> {
    let (graph, streams) = (&flat.graph, &flat.accesses.streams[..]);
    let mut effects = flat.accesses.effects.clone();
    let must_happen = |it: &Stream| it.access.writes() || it.may_trap || it.is_counted();
    let kept = effects.iter().filter(|it| must_happen(&streams[it.stream]));
    let roots = kept.flat_map(|it| [it.node].into_iter().chain(it.mask));
    let results = reductions.iter().map(|it| it.term).chain(flat.delayed.iter().map(|it| it.1));
    let live = flat.nodes_under(roots.chain(results));
    effects.retain(|effect| live.contains(effect.node));
    let live: Vec<_> = live.iter().map(|node| graph[node]).collect();
    if live.iter().any(|data| data.is_carried) {
        return Err("it uses a running total on each iteration");
    }
    let narrowest =
        live.iter().map(|data| data.ty.bytes()).min().ok_or("it has nothing to do in vectors")?;
    let lanes = VECTOR_BYTES / narrowest;
    let (groups, overlaps) = schedule(cx, flat, &effects, lanes)?;
    let falling =
        effects.iter().filter(|it| streams[it.stream].step().is_some_and(|step| step < 0));
    let mut this = Selector {
        func: cx.code.func(),
        survey,
        flat,
        graph,
        streams,
        machine,
        runs_downward: 2 * falling.count() > effects.len(),
        kernel: Kernel { lanes, ops: PrimaryMap::new(), carried: Vec::new(), delayed: Vec::new() },
        parts: SecondaryMap::new(),
        known: FxHashMap::default(),
    };
    let identity = |it: &Reduction| First::Lanes(pack(it.ty, |_| it.identity()), None);
    let accumulators: Vec<_> =
        reductions.iter().map(|it| this.carry(it.ty, identity(it))).collect();
    groups.iter().try_for_each(|group| this.access(group))?;
    for (index, (reduction, accumulator)) in reductions.iter().zip(accumulators).enumerate() {
        let term = this.gather(reduction);
        this.kernel.carried[index].next = this.binary(reduction.opcode, accumulator, term);
    }
    // The loop goes on with each of these, whether or not an iteration uses it.
    flat.delayed.iter().for_each(|&(variable, _)| _ = this.last_round(variable));
    Ok((this.kernel, overlaps))
}

/// The vector of lanes of type `lane`, each with the bits that `bits` gives for its number.
fn pack(lane: Type, bits: impl Fn(u32) -> u64) -> u128 {
    let placed = |index| u128::from(bits(index) & low_bits(lane.bits())) << (index * lane.bits());
    (0..VECTOR_BYTES / lane.bytes()).map(placed).sum()
}

impl Selector<'_> {
    fn add(&mut self, op: Op, ty: Type) -> Register {
        let ops = &mut self.kernel.ops;
        *self.known.entry((op.clone(), ty)).or_insert_with(|| ops.push((op, ty)))
    }

    fn ty(&self, register: Register) -> Type {
        self.kernel.ops[register].1
    }

    fn constant(&mut self, lane: Type, bits: u64) -> Register {
        self.add(Op::Constant(pack(lane, |_| bits)), vector_of(lane))
    }

    fn binary(&mut self, opcode: Opcode, a: Register, b: Register) -> Register {
        self.add(Op::Binary(opcode, a, b), self.ty(a))
    }

    fn shift(&mut self, opcode: Opcode, a: Register, by: u32) -> Register {
        self.add(Op::Shift(opcode, a, Amount::Constant(by)), self.ty(a))
    }

    fn cast(&mut self, a: Register, ty: Type) -> Register {
        if self.ty(a) == ty { a } else { self.add(Op::Bitcast(a), ty) }
    }

    fn part_count(&self, lane: Type) -> usize {
        (self.kernel.lanes * lane.bytes() / VECTOR_BYTES) as usize
    }

    /// A new carried vector, whose next value is yet to be set.
    fn carry(&mut self, lane: Type, first: First) -> Register {
        let ty = vector_of(lane);
        let register = self.add(Op::Carried(self.kernel.carried.len()), ty);
        self.kernel.carried.push(Carried { ty, first, next: register });
        register
    }

    /// The parts of a delayed variable's next value, and the one of the round before that had the last.
    fn last_round(&mut self, variable: Value) -> (Parts, Register) {
        let parts = self.parts(self.flat.source_of(variable).expect("it is delayed"));
        let ty = self.ty(parts[0]);
        let known = self.kernel.delayed.iter().find(|it| it.0 == variable).map(|it| it.1);
        let index = known.unwrap_or_else(|| {
            let (part, lane) =
                if self.runs_downward { (0, 0) } else { (parts.len() - 1, ty.lane_count() - 1) };
            let index = self.kernel.carried.len();
            self.carry(ty.lane_type(), First::Variable(variable));
            self.kernel.carried[index].next = parts[part];
            self.kernel.delayed.push((variable, index, lane as u8));
            index
        });
        (parts, self.add(Op::Carried(index), ty))
    }

    /// Each lane gets what its neighbour has for the iteration before.
    fn previous(&mut self, variable: Value) -> Parts {
        let (mut parts, earlier) = self.last_round(variable);
        let first = if self.runs_downward { 1 } else { self.ty(earlier).lane_count() - 1 };
        parts.insert(if self.runs_downward { parts.len() } else { 0 }, earlier);
        parts.windows(2).map(|two| self.splice(two[0], two[1], first)).collect()
    }

    /// The high halves of the unsigned products.
    fn high_product(&mut self, a: Register, b: Register) -> Register {
        let ty = self.ty(a);
        let bits = ty.lane_bits();
        let wide = vector_of(int_type(2 * bits));
        let halves = [Opcode::UwidenLow, Opcode::UwidenHigh]
            .map(|it| self.add(Op::WideProduct(it, a, b), wide));
        if ty == I32X4 {
            let [low, high] = halves.map(|it| self.cast(it, ty));
            return self.permute(&[(low, 1), (low, 3), (high, 1), (high, 3)]);
        }
        // As signed numbers they pass a saturating pack unchanged.
        let halves = halves.map(|it| self.shift(Opcode::Sshr, it, bits));
        self.narrow(Opcode::Snarrow, &halves)[0]
    }

    /// The terms of all lanes in one vector.
    fn gather(&mut self, reduction: &Reduction) -> Register {
        let fold = |this: &mut Self, mut parts: Parts| {
            while parts.len() > 1 {
                parts = parts
                    .chunks(2)
                    .map(|two| this.binary(reduction.opcode, two[0], two[1]))
                    .collect();
            }
            parts[0]
        };
        // A sum does not care which lane a term is in, and each widening leaves room for the carries.
        if let (Opcode::Iadd, Expr::Unary(opcode @ (Opcode::Uextend | Opcode::Sextend), narrow)) =
            (reduction.opcode, self.graph[reduction.term].expr)
        {
            let mut parts = self.parts(narrow);
            while self.ty(parts[0]).lane_type() != reduction.ty {
                let wider = self.widen(&parts, opcode == Opcode::Sextend);
                parts = smallvec![fold(self, wider)];
            }
            return parts[0];
        }
        let factors = match (reduction.opcode, self.graph[reduction.term].expr) {
            (Opcode::Iadd, Expr::Binary(Opcode::Imul, a, b)) => {
                self.halfword(a).zip(self.halfword(b))
            }
            _ => None,
        };
        let parts = match factors {
            Some((a, b)) => {
                let operands = [a, b].map(|it| self.parts(it));
                self.each(operands, |this, [a, b]| this.add(Op::DotProduct(a, b), I32X4))
            }
            None => self.parts(reduction.term),
        };
        fold(self, parts)
    }

    /// The `i16` that `node`, an `i32`, is the sign extension of.
    fn halfword(&self, node: Node) -> Option<Node> {
        let Expr::Unary(Opcode::Sextend, narrow) = self.graph[node].expr else { return None };
        ([narrow, node].map(|it| self.graph.bits(it)) == [16, 32]).then_some(narrow)
    }

    fn parts(&mut self, node: Node) -> Parts {
        if self.parts[node].is_empty() {
            self.parts[node] = self.choose(node);
        }
        self.parts[node].clone()
    }

    /// One instruction for each part of `operands`, which have as many as each other.
    fn each<const N: usize>(
        &mut self,
        operands: [Parts; N],
        mut make: impl FnMut(&mut Self, [Register; N]) -> Register,
    ) -> Parts {
        (0..operands[0].len())
            .map(|part| make(self, operands.each_ref().map(|parts| parts[part])))
            .collect()
    }

    fn choose(&mut self, node: Node) -> Parts {
        let lane = self.graph[node].ty;
        let ty = vector_of(lane);
        let everywhere = |this: &mut Self, op| smallvec![this.add(op, ty); this.part_count(lane)];
        match self.graph[node].expr {
            Expr::Load(_) | Expr::Carried(_) => {
                unreachable!("loads come first, and totals are not used")
            }
            Expr::Constant(bits) => everywhere(self, Op::Constant(pack(lane, |_| bits))),
            Expr::Invariant(value) => everywhere(self, Op::Splat(value)),
            Expr::Uniform(value) => everywhere(self, Op::Uniform(value)),
            Expr::Ramp(value) => {
                let counter =
                    self.survey.recurrence(self.func, value).expect("a ramp is a recurrence");
                self.ramp(&counter.start, counter.step.offset() as u64, lane)
            }
            Expr::Iteration => self.ramp(&Linear::constant(1, lane.bits()), 1, lane),
            Expr::Previous(variable) => self.previous(variable),
            Expr::Binary(Opcode::Umulhi, a, b) => {
                let operands = [a, b].map(|it| self.parts(it));
                self.each(operands, |this, [a, b]| this.high_product(a, b))
            }
            Expr::Shift(opcode @ (Opcode::Rotl | Opcode::Rotr), a, by) => {
                let Expr::Invariant(by) = self.graph[by].expr else {
                    unreachable!("it is no constant")
                };
                let mut amounts = [Amount::Invariant(by), Amount::Negated(by)];
                amounts.rotate_left(usize::from(opcode == Opcode::Rotr));
                let operands = [self.parts(a)];
                self.each(operands, |this, [a]| {
                    let high = this.add(Op::Shift(Opcode::Ishl, a, amounts[0]), ty);
                    let low = this.add(Op::Shift(Opcode::Ushr, a, amounts[1]), ty);
                    this.binary(Opcode::Bor, high, low)
                })
            }
            Expr::Unary(opcode, a) => self.unary(opcode, a, lane),
            Expr::Binary(Opcode::Imul, a, b) if lane.bits() == 8 && self.machine.is_x86() => {
                let operands =
                    [a, b].map(|it| self.parts(it)).map(|parts| self.widen(&parts, false));
                let products = self.each(operands, |this, [a, b]| this.binary(Opcode::Imul, a, b));
                self.truncate(products, lane, &IntRange::full(16))
            }
            Expr::Binary(opcode, a, b) => {
                let operands = [a, b].map(|it| self.parts(it));
                self.each(operands, |this, [a, b]| this.binary(opcode, a, b))
            }
            Expr::Shift(opcode, a, by) => {
                let amount = match self.graph[by].expr {
                    Expr::Constant(amount) => Amount::Constant(amount as u32),
                    Expr::Invariant(amount) => Amount::Invariant(amount),
                    _ => unreachable!("the amount does not vary"),
                };
                let operands = [self.parts(a)];
                self.each(operands, |this, [a]| this.add(Op::Shift(opcode, a, amount), ty))
            }
            Expr::Fma(a, b, c) => {
                let operands = [a, b, c].map(|it| self.parts(it));
                self.each(operands, |this, all| this.add(Op::Ternary(Opcode::Fma, all), ty))
            }
            Expr::Select(mask, a, b) => self.select(mask, a, b),
            Expr::IntCompare(cond, a, b) => {
                let operands = [a, b].map(|it| self.parts(it));
                self.each(operands, |this, [a, b]| this.add(Op::IntCompare(cond, a, b), ty))
            }
            Expr::FloatCompare(cond, a, b) => {
                let operands = [a, b].map(|it| self.parts(it));
                self.each(operands, |this, [a, b]| this.add(Op::FloatCompare(cond, a, b), ty))
            }
            Expr::Not(mask) => {
                let operands = [self.parts(mask)];
                self.each(operands, |this, [mask]| this.add(Op::Unary(Opcode::Bnot, mask), ty))
            }
            expr @ (Expr::Both(a, b) | Expr::Either(a, b)) => {
                let opcode =
                    if matches!(expr, Expr::Both(..)) { Opcode::Band } else { Opcode::Bor };
                let operands = [a, b].map(|it| self.mask(it, lane));
                self.each(operands, |this, [a, b]| this.binary(opcode, a, b))
            }
        }
    }

    /// A counter's values, as one carried vector and its sums with constants.
    fn ramp(&mut self, start: &Linear, step: u64, lane: Type) -> Parts {
        let lanes = u64::from(self.kernel.lanes);
        let (first_iteration, iterations_per_lane) =
            if self.runs_downward { (lanes - 1, u64::MAX) } else { (0, 1) };
        let rise = |count: u64| count.wrapping_mul(iterations_per_lane).wrapping_mul(step);
        let offset =
            |index: u32| first_iteration.wrapping_mul(step).wrapping_add(rise(index.into()));
        let first =
            self.carry(lane, First::Lanes(pack(lane, offset), Some(start.truncated(lane.bits()))));
        let plus = |this: &mut Self, amount| {
            let amount = this.constant(lane, amount);
            this.binary(Opcode::Iadd, first, amount)
        };
        let next = plus(self, lanes.wrapping_mul(step));
        self.kernel.carried.last_mut().expect("it was just added").next = next;
        let per_part = u64::from(vector_of(lane).lane_count());
        let others =
            (1..self.part_count(lane) as u64).map(|part| plus(self, rise(part * per_part)));
        [first].into_iter().chain(others).collect()
    }

    fn select(&mut self, mask: Node, a: Node, b: Node) -> Parts {
        let lane = self.graph[a].ty;
        let ty = vector_of(lane);
        let is_zero = [a, b].map(|it| lane.is_int() && self.graph.constant_of(it) == Some(0));
        let operands = [self.mask(mask, lane.as_int()), self.parts(a), self.parts(b)];
        self.each(operands, |this, [mask, a, b]| match is_zero {
            [_, true] => this.binary(Opcode::Band, mask, a),
            [true, _] => {
                let opposite = this.add(Op::Unary(Opcode::Bnot, mask), ty);
                this.binary(Opcode::Band, opposite, b)
            }
            _ => {
                let mask = this.cast(mask, ty);
                this.add(Op::Ternary(Opcode::Bitselect, [mask, a, b]), ty)
            }
        })
    }

    /// A mask in lanes of this type.
    fn mask(&mut self, mask: Node, lane: Type) -> Parts {
        if let Expr::Uniform(value) = self.graph[mask].expr {
            return smallvec![self.add(Op::Uniform(value), vector_of(lane)); self.part_count(lane)];
        }
        let mut parts = self.parts(mask);
        while self.ty(parts[0]).lane_bits() != lane.bits() {
            parts = match self.ty(parts[0]).lane_bits() {
                64 if lane.bits() < 64 => self.even_lanes(&parts),
                wide if wide > lane.bits() => self.narrow(Opcode::Snarrow, &parts),
                _ => self.widen(&parts, true),
            };
        }
        parts
    }

    fn unary(&mut self, opcode: Opcode, a: Node, lane: Type) -> Parts {
        let ty = vector_of(lane);
        let mut parts = self.parts(a);
        let high_half = lane_order(8, |_| 1);
        match opcode {
            Opcode::Uextend | Opcode::Sextend => {
                while self.ty(parts[0]) != ty {
                    parts = self.widen(&parts, opcode == Opcode::Sextend);
                }
                parts
            }
            Opcode::Ireduce => self.truncate(parts, lane, &self.graph[a].range),
            Opcode::Bswap => self.each([parts], |this, [a]| this.swap_bytes(a)),
            Opcode::Bitcast => self.each([parts], |this, [a]| this.cast(a, ty)),
            // x86-64 converts the low half of a vector in one instruction, and the high half in five.
            Opcode::Fpromote | Opcode::FcvtFromSint if self.graph.bits(a) < lane.bits() => {
                let mut halves = Parts::new();
                for part in parts {
                    halves.extend([
                        part,
                        self.add(Op::Shuffle(part, part, high_half), self.ty(part)),
                    ]);
                }
                self.each([halves], |this, [half]| match opcode {
                    Opcode::Fpromote => this.add(Op::Unary(Opcode::FvpromoteLow, half), F64X2),
                    _ => {
                        let wide = this.add(Op::Unary(Opcode::SwidenLow, half), ty.as_int());
                        this.add(Op::Unary(opcode, wide), ty)
                    }
                })
            }
            Opcode::Fdemote => {
                let halves =
                    self.each([parts], |this, [a]| this.add(Op::Unary(Opcode::Fvdemote, a), F32X4));
                let low_halves = lane_order(8, |lane| 2 * lane);
                halves
                    .chunks(2)
                    .map(|two| self.add(Op::Shuffle(two[0], two[1], low_halves), ty))
                    .collect()
            }
            _ => self.each([parts], |this, [a]| this.add(Op::Unary(opcode, a), ty)),
        }
    }

    fn widen(&mut self, parts: &[Register], is_signed: bool) -> Parts {
        let ty = vector_of(int_type(2 * self.ty(parts[0]).lane_bits()));
        let opcodes = match is_signed {
            true => [Opcode::SwidenLow, Opcode::SwidenHigh],
            false => [Opcode::UwidenLow, Opcode::UwidenHigh],
        };
        parts
            .iter()
            .flat_map(|&part| opcodes.map(|opcode| self.add(Op::Unary(opcode, part), ty)))
            .collect()
    }

    /// Lanes of half the width, by an instruction that saturates.
    fn narrow(&mut self, opcode: Opcode, parts: &[Register]) -> Parts {
        let ty = vector_of(int_type(self.ty(parts[0]).lane_bits() / 2));
        parts.chunks(2).map(|two| self.add(Op::Binary(opcode, two[0], two[1]), ty)).collect()
    }

    /// The low half of each lane.
    fn even_lanes(&mut self, parts: &[Register]) -> Parts {
        let lane = int_type(self.ty(parts[0]).lane_bits() / 2);
        let ty = vector_of(lane);
        let order = lane_order(lane.bytes(), |lane| 2 * lane);
        let pair = |two: &[Register]| {
            let [a, b] = [two[0], two[1]].map(|part| self.cast(part, ty));
            self.add(Op::Shuffle(a, b, order), ty)
        };
        parts.chunks(2).map(pair).collect()
    }

    /// The low bits of lanes whose values are in `range`.
    fn truncate(&mut self, mut parts: Parts, lane: Type, range: &IntRange) -> Parts {
        // Below 32 bits, x86-64 can only pack with saturation. So the lanes are first made to fit.
        let shuffles_down_to =
            if self.machine.is_x86() { lane.bits().max(32) } else { lane.bits() };
        while self.ty(parts[0]).lane_bits() > shuffles_down_to {
            parts = self.even_lanes(&parts);
        }
        let wide = self.ty(parts[0]);
        if wide.lane_type() == lane {
            return parts;
        }
        let is_signed = lane.bits() == 16 || !fits(range, 8, false) && fits(range, 8, true);
        if !fits(range, lane.bits(), is_signed) {
            parts = self.each([parts], |this, [part]| match is_signed {
                true => {
                    let high = this.shift(Opcode::Ishl, part, 16);
                    this.shift(Opcode::Sshr, high, 16)
                }
                false => {
                    let low = this.constant(wide.lane_type(), 0xff);
                    this.binary(Opcode::Band, part, low)
                }
            });
        }
        if wide == I32X4 {
            parts = self.narrow(Opcode::Snarrow, &parts);
        }
        match vector_of(lane) {
            I16X8 => parts,
            _ => self.narrow(if is_signed { Opcode::Snarrow } else { Opcode::Unarrow }, &parts),
        }
    }
}
