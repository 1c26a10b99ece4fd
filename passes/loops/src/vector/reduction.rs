//! Reductions: values to which each iteration adds a term, by an operation whose order does not matter.

use clipo_analysis::{Recurrence, low_bits};
use clipo_ir::Assumption;
use cranelift_codegen::ir::types::{F32, I32, I64X2};
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value};

use super::flatten::{Flattened, NEEDS_LAST};
use super::graph::{Expr, Graph, Node};
use super::kernel::{bitcast, lane_order, shuffle, vector_of};
use crate::Obstacle;
use crate::emitter::Emitter;
use crate::survey::{Surroundings, Survey};

/// How many nodes are followed from one carried value. Selects could make that exponential.
const MAX_STEPS: u32 = 64;

/// To combine the lanes at the end takes as long as scalars do for about this many iterations, and to
/// find the last match among them longer. `bench slowdowns` shows both.
const MIN_ITERATIONS: u32 = 32;
const MIN_ITERATIONS_FOR_LAST: u32 = 64;

/// Variables, each with the number of a reduction.
pub(super) type Copies = Vec<(Value, usize)>;

pub(super) struct Reduction {
    pub(super) param: Value,
    pub(super) ty: Type,
    pub(super) opcode: Opcode,
    /// What one iteration adds, which depends on nothing that is carried.
    pub(super) term: Node,
    /// What the parameter becomes if any term is not zero, where only some iterations set it.
    found: Option<Found>,
}

enum Found {
    Constant(u64),
    Invariant(Value),
    /// What a counter was on the last of them. The term is the number of that iteration, from 1.
    Counter(Recurrence),
}

struct Search<'g> {
    graph: &'g mut Graph,
    param: Value,
    opcode: Option<Opcode>,
    steps: u32,
}

impl Reduction {
    /// Those of the totals of `flat`, and the totals that only get what one of them does, with its number.
    pub(super) fn all(
        cx: &Surroundings<'_>,
        survey: &Survey,
        flat: &mut Flattened,
    ) -> Result<(Vec<Self>, Copies), Obstacle> {
        let (mut reductions, mut nexts, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for &(variable, next) in &flat.totals {
            match Self::of(&mut flat.graph, cx, survey, (variable, next)) {
                Ok(reduction) => {
                    reductions.push(reduction);
                    nexts.push(next);
                }
                Err(obstacle) => others.push((variable, next, obstacle)),
            }
        }
        // No term and no access may use a total, so a copy is of use only after the loop.
        let copy = |(variable, next, obstacle)| {
            Ok((variable, nexts.iter().position(|&it| it == next).ok_or(obstacle)?))
        };
        Ok((reductions, others.into_iter().map(copy).collect::<Result<_, Obstacle>>()?))
    }

    /// The reduction that takes `param` to `next`.
    fn of(
        graph: &mut Graph,
        cx: &Surroundings<'_>,
        survey: &Survey,
        (param, next): (Value, Node),
    ) -> Result<Self, Obstacle> {
        let ty = graph[next].ty;
        if let Some(flag) =
            Self::flag(graph, |it| survey.recurrence(cx.code.func(), it), param, next)
        {
            return Ok(flag);
        }
        let mut search = Search { graph, param, opcode: None, steps: MAX_STEPS };
        let found = search.term(next).flatten().zip(search.opcode);
        let (term, opcode) = found.ok_or(NEEDS_LAST)?;
        if matches!(opcode, Opcode::Fadd | Opcode::Fmul)
            && !cx.symbols.assumes(Assumption::ReassociateFloats)
        {
            return Err(
                "it sums or multiplies floats, whose order matters (promise reassociate-floats)",
            );
        }
        Ok(Self { param, ty, opcode, term, found: None })
    }

    /// `if (test) flag = invariant`, or `if (test) last = counter`.
    fn flag(
        graph: &mut Graph,
        recurrence: impl Fn(Value) -> Option<Recurrence>,
        param: Value,
        next: Node,
    ) -> Option<Self> {
        let Expr::Select(mask, a, b) = graph[next].expr else { return None };
        let (mask, found) = match [a, b].map(|it| graph[it].expr) {
            [found, Expr::Carried(kept)] if kept == param => (mask, found),
            [Expr::Carried(kept), found] if kept == param => (graph.not(mask), found),
            _ => return None,
        };
        let found = match found {
            _ if graph[mask].is_carried || !graph[next].ty.is_int() => return None,
            Expr::Constant(bits) => Found::Constant(bits),
            Expr::Invariant(value) => Found::Invariant(value),
            Expr::Ramp(counter) => Found::Counter(recurrence(counter)?),
            _ => return None,
        };
        let (opcode, term) = if let Found::Counter(_) = found {
            let [number, none] = [graph.add(Expr::Iteration, I32), graph.constant(0, I32)];
            (Opcode::Smax, graph.select(mask, number, none))
        } else {
            // Any lane that is not zero will do, so the mask itself is the term.
            (Opcode::Bor, mask)
        };
        Some(Self { param, ty: graph[term].ty, opcode, term, found: Some(found) })
    }

    /// The fewest iterations that are worth gathering.
    pub(super) fn min_iterations(&self) -> u32 {
        if matches!(self.found, Some(Found::Counter(_))) {
            MIN_ITERATIONS_FOR_LAST
        } else {
            MIN_ITERATIONS
        }
    }

    /// The most iterations that it can gather.
    pub(super) fn most_iterations(&self) -> u64 {
        if matches!(self.found, Some(Found::Counter(_))) { i32::MAX as u64 } else { u64::MAX }
    }

    /// The bits of the operand that changes nothing.
    pub(super) fn identity(&self) -> u64 {
        identity(self.opcode, self.ty)
    }

    /// The scalar value, from the parameter's first one and the `lanes` that have gathered the terms.
    pub(super) fn total(&self, emitter: &mut Emitter<'_, '_>, mut lanes: Value) -> Value {
        let high = shuffle(emitter, lanes, lanes, lane_order(8, |lane| 1 - lane));
        lanes = emitter.binary(self.opcode, lanes, high);
        for bits in [32, 16, 8].into_iter().filter(|&bits| bits >= self.ty.bits()) {
            let words = bitcast(emitter, lanes, I64X2);
            let amount = emitter.constant(I64X2.lane_type(), bits.into());
            let high = emitter.binary(Opcode::Ushr, words, amount);
            let high = bitcast(emitter, high, vector_of(self.ty));
            lanes = emitter.binary(self.opcode, lanes, high);
        }
        let gathered = emitter.cursor().ins().extractlane(lanes, 0);
        let first = emitter.invariant(self.param);
        let ty = emitter.func().dfg.value_type(first);
        let found = match &self.found {
            None => return emitter.binary(self.opcode, first, gathered),
            Some(Found::Constant(bits)) => emitter.constant(ty, *bits as i64),
            Some(Found::Invariant(whole)) => emitter.invariant(*whole),
            Some(Found::Counter(counter)) => {
                let number = emitter.resize(gathered, 64, false);
                let last = emitter.with_constant(Opcode::Iadd, number, -1);
                emitter.on_iteration(counter, last)
            }
        };
        let found = emitter.resize(found, ty.bits(), false);
        emitter.cursor().ins().select(gathered, found, first)
    }
}

fn is_associative(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iadd | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax | Fadd | Fmul | Fmin | Fmax
    )
}

fn identity(opcode: Opcode, ty: Type) -> u64 {
    let float =
        |number: f64| if ty == F32 { (number as f32).to_bits().into() } else { number.to_bits() };
    let ones = low_bits(ty.bits());
    match opcode {
        Opcode::Imul => 1,
        Opcode::Band | Opcode::Umin => ones,
        Opcode::Smin => ones >> 1,
        Opcode::Smax => ones ^ (ones >> 1),
        Opcode::Fadd => float(-0.0),
        Opcode::Fmul => float(1.0),
        Opcode::Fmin => float(f64::INFINITY),
        Opcode::Fmax => float(f64::NEG_INFINITY),
        _ => 0,
    }
}

impl Search<'_> {
    /// What `node` adds to the parameter, if it adds anything. `None` if it is no such sum.
    fn term(&mut self, node: Node) -> Option<Option<Node>> {
        use Opcode::*;
        self.steps = self.steps.checked_sub(1)?;
        let ty = self.graph[node].ty;
        let is_free = |graph: &Graph, node: Node| !graph[node].is_carried;
        let (opcode, rest, term) = match self.graph[node].expr {
            Expr::Carried(param) if param == self.param => return Some(None),
            Expr::Select(mask, a, b) if is_free(self.graph, mask) => {
                let terms = [self.term(a)?, self.term(b)?];
                // Their identities would quiet a NaN that no iteration has touched.
                if matches!(self.opcode?, Fmin | Fmax) && terms.contains(&None) {
                    return None;
                }
                let nothing = self.graph.constant(identity(self.opcode?, ty) as i64, ty);
                let [a, b] = terms.map(|term| term.unwrap_or(nothing));
                return Some(Some(self.graph.select(mask, a, b)));
            }
            Expr::Binary(Isub, rest, term) if is_free(self.graph, term) => {
                let zero = self.graph.constant(0, ty);
                (Iadd, rest, self.graph.binary(Isub, zero, term))
            }
            Expr::Binary(Fsub, rest, term) if is_free(self.graph, term) => {
                (Fadd, rest, self.graph.add(Expr::Unary(Fneg, term), ty))
            }
            Expr::Binary(opcode, ..) if !is_associative(opcode) => return None,
            Expr::Binary(opcode, rest, term) if is_free(self.graph, term) => (opcode, rest, term),
            Expr::Binary(opcode, term, rest) if is_free(self.graph, term) => (opcode, rest, term),
            _ => return None,
        };
        if *self.opcode.get_or_insert(opcode) != opcode {
            return None;
        }
        let earlier = self.term(rest)?;
        Some(Some(earlier.map_or(term, |earlier| self.graph.binary(opcode, earlier, term))))
    }
}
