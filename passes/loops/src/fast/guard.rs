//! The code before a fast path, which counts the iterations that it may do.

use clipo_analysis::{Bound, Comparison, Condition, Linear};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Opcode, Value};

use crate::Obstacle;
use crate::dependence::{Extent, MAX_OVERLAP_TESTS, MAX_STEP_BITS, Overlap};
use crate::emitter::Emitter;
use crate::survey::{Step, Survey, UNCOUNTED};

/// The most bounds that are computed before one loop.
const MAX_BOUNDS: usize = 8;

enum Test {
    Load(Inst),
    Invariant(Value, bool),
    FirstIteration(Comparison),
    /// With a constant stride it limits the count. Any other is tested against the count.
    Bound(Bound),
}

/// On the iterations that it counts every decided check passes, no extension wraps, and no overlap occurs.
pub(super) struct Guard {
    tests: Vec<Test>,
    overlaps: Vec<Overlap>,
    /// With fewer iterations, the loop does them all.
    pub(super) min_iterations: u64,
    /// With more, the loop does the rest.
    cap: u64,
}

impl Guard {
    /// The iteration that fails `bottom`, its very last check, counts too.
    pub(super) fn of(
        survey: &Survey,
        bottom: Option<Inst>,
        more_extensions: impl IntoIterator<Item = Value>,
    ) -> Result<Self, Obstacle> {
        let mut this = Self {
            tests: Vec::new(),
            overlaps: survey.overlaps.clone(),
            min_iterations: 1,
            cap: u64::MAX,
        };
        for step in &survey.steps {
            match step {
                &Step::Load(load) => this.tests.push(Test::Load(load)),
                &Step::Require(_, Condition::Invariant(value, wanted)) => {
                    this.tests.push(Test::Invariant(value, wanted));
                }
                Step::Require(check, Condition::Bound(bound)) => {
                    let is_known = |test: &Comparison| {
                        this.tests
                            .iter()
                            .any(|it| matches!(it, Test::FirstIteration(same) if same == test))
                    };
                    let first_iteration =
                        bound.first_iteration.clone().filter(|test| !is_known(test));
                    this.tests.extend(first_iteration.map(Test::FirstIteration));
                    this.add(if Some(*check) == bottom { bound.one_more() } else { bound.clone() });
                }
            }
        }
        if this.bounds().all(|bound| bound.most_iterations().is_none()) {
            return Err(UNCOUNTED);
        }
        for extension in survey.extensions.iter().copied().chain(more_extensions) {
            this.add(survey.evolution.wrap_bound(extension).clone());
        }
        if this.bounds().count() > MAX_BOUNDS { Err("it has too many checks") } else { Ok(this) }
    }

    /// Keeps only the tighter of two bounds, where that is known.
    fn add(&mut self, new: Bound) {
        if !self.bounds().any(|bound| bound.is_within(&new)) {
            self.tests.retain(|test| !matches!(test, Test::Bound(old) if new.is_within(old)));
            self.tests.push(Test::Bound(new));
        }
    }

    fn bounds(&self) -> impl Iterator<Item = &Bound> {
        self.tests
            .iter()
            .filter_map(|test| if let Test::Bound(bound) = test { Some(bound) } else { None })
    }

    pub(super) fn testing(
        mut self,
        overlaps: impl IntoIterator<Item = Overlap>,
    ) -> Result<Self, Obstacle> {
        overlaps.into_iter().for_each(|overlap| overlap.add_to(&mut self.overlaps));
        let is_cheap = self.overlaps.len() <= MAX_OVERLAP_TESTS;
        if is_cheap {
            Ok(self)
        } else {
            Err("too many of its arrays may overlap (mark their parameters noalias)")
        }
    }

    pub(super) fn for_at_least(self, min_iterations: u64) -> Result<Self, Obstacle> {
        if self.most_iterations() < min_iterations {
            Err("it has too few iterations")
        } else {
            Ok(Self { min_iterations, ..self })
        }
    }

    pub(super) fn for_at_most(self, cap: u64) -> Self {
        Self { cap: if cap < self.most_iterations() { cap } else { self.cap }, ..self }
    }

    pub(super) fn most_iterations(&self) -> u64 {
        self.bounds().filter_map(Bound::most_iterations).fold(self.cap, u64::min)
    }

    pub(super) fn constant_iterations(&self) -> Option<u64> {
        self.bounds()
            .all(|bound| bound.constant_iterations().is_some())
            .then(|| self.most_iterations())
    }

    /// A count that fits 16 bits is most often a small one, unless it is a constant.
    pub(super) fn may_be_long(&self) -> bool {
        // The first bound is the loop's own. The others are checks and extensions, which seldom end it.
        let constant = self
            .constant_iterations()
            .or(self.bounds().next().and_then(Bound::constant_iterations));
        let most = self.most_iterations();
        most > 1 << 17 || constant == Some(most) && most >= 32
    }

    pub(super) fn overlap_tests(&self) -> usize {
        self.overlaps.len()
    }

    /// Roughly the machine instructions that it takes to get into a fast path and out again, once the
    /// count is known to be large enough.
    pub(super) fn cost(&self) -> u32 {
        let cost = |test: &Test| match test {
            Test::Load(_) => 1,
            Test::Invariant(..) | Test::FirstIteration(_) => 2,
            Test::Bound(bound) if bound.constant_iterations().is_some() => 0,
            Test::Bound(bound) => {
                if bound.most_iterations().is_some() {
                    3
                } else {
                    6
                }
            }
        };
        self.tests.iter().map(cost).chain(self.overlaps.iter().map(Overlap::cost)).sum::<u32>()
    }

    /// Roughly the instructions that it adds to its function, with those that lead back to the loop.
    pub(super) fn size(&self) -> u32 {
        const REST: u32 = 16;
        2 * self.cost() + REST
    }

    /// Gives the count, which is at least `min_iterations`, or goes to `slow` with `args`.
    pub(super) fn emit(&self, emitter: &mut Emitter<'_, '_>, slow: Block, args: &[Value]) -> Value {
        let mut writer = Writer { emitter, slow, args };
        let mut iterations = None;
        let mut is_enough = false;
        let mut tests = self.tests.iter().peekable();
        while let Some(test) = tests.next() {
            match test {
                &Test::Load(load) => {
                    let loaded = writer.emitter.func().dfg.first_result(load);
                    writer.emitter.invariant(loaded);
                }
                &Test::Invariant(value, wanted) => writer.require_invariant(value, wanted),
                Test::FirstIteration(test) => match tests.peek() {
                    Some(Test::Bound(bound))
                        if iterations.is_none()
                            && let Some(both) = self.with_enough_iterations(test, bound) =>
                    {
                        writer.require(&both);
                        is_enough = true;
                    }
                    _ => writer.require(test),
                },
                Test::Bound(bound) if bound.most_iterations().is_some() => {
                    let allowed = writer.emitter.iterations(bound);
                    let is_constant =
                        bound.constant_iterations().is_some_and(|it| it >= self.min_iterations);
                    // Each is tested alone, so that a short loop soon learns that it is one.
                    if !std::mem::take(&mut is_enough) && !is_constant {
                        writer.require_constant(
                            IntCC::UnsignedGreaterThanOrEqual,
                            allowed,
                            self.min_iterations,
                        );
                    }
                    let least =
                        |iterations| writer.emitter.binary(Opcode::Umin, iterations, allowed);
                    iterations = Some(iterations.map_or(allowed, least));
                }
                Test::Bound(_) => {}
            }
        }
        let mut iterations = iterations.expect("one stride is a constant");
        if self.cap != u64::MAX {
            iterations = writer.emitter.with_constant(Opcode::Umin, iterations, self.cap as i64);
        }
        let strided: Vec<_> =
            self.bounds().filter(|bound| bound.most_iterations().is_none()).collect();
        let has_lengths =
            self.overlaps.iter().any(|it| !matches!(it, Overlap::Near { iterations: Some(_), .. }));
        // The products of the count with strides and steps must not wrap.
        let bits = if strided.is_empty() { 62 - MAX_STEP_BITS } else { 32 };
        if (has_lengths || !strided.is_empty()) && self.most_iterations() >> bits != 0 {
            writer.require_fits(iterations, bits);
        }
        strided.into_iter().for_each(|bound| writer.require_room(bound, iterations));
        self.overlaps
            .iter()
            .for_each(|overlap| writer.forbid(overlap, iterations, self.min_iterations));
        iterations
    }

    /// One comparison that shows both `test` and that `bound` allows enough iterations. For `i < n` from 0 it
    /// is `min_iterations - 1 < n`.
    fn with_enough_iterations(&self, test: &Comparison, bound: &Bound) -> Option<Comparison> {
        let bits = test.left.bits();
        let is_plain = test.cond.unsigned() == IntCC::UnsignedLessThan
            && bound.stride == Linear::constant(1, bits)
            && bits > 8;
        let is_small = |number: &i64| (0..1024).contains(number);
        let first = test.left.as_signed().filter(|first| is_plain && is_small(first))?;
        let surplus = (&test.right - &(&bound.room + 1)).as_signed().filter(is_small)?;
        let least = Some(self.min_iterations as i64).filter(is_small)? + surplus - 1;
        Some(Comparison { left: Linear::constant(first.max(least), bits), ..test.clone() })
    }
}

struct Writer<'w, 'e, 'm> {
    emitter: &'w mut Emitter<'e, 'm>,
    slow: Block,
    args: &'w [Value],
}

impl Writer<'_, '_, '_> {
    fn require_values(&mut self, cond: IntCC, left: Value, right: Value) {
        let fails = self.emitter.cursor().ins().icmp(cond.complement(), left, right);
        self.emitter.leave_if(fails, self.slow, self.args);
    }

    fn require_constant(&mut self, cond: IntCC, left: Value, right: u64) {
        let right = self.emitter.constant(I64, right as i64);
        self.require_values(cond, left, right);
    }

    fn require(&mut self, test: &Comparison) {
        let [left, right] = [&test.left, &test.right].map(|side| self.emitter.linear(side));
        self.require_values(test.cond, left, right);
    }

    fn require_invariant(&mut self, value: Value, wanted: bool) {
        let mut fails = self.emitter.invariant(value);
        if wanted {
            let is_set = self.emitter.cursor().ins().bmask(I64, fails);
            let zero = self.emitter.constant(I64, 0);
            fails = self.emitter.cursor().ins().icmp(IntCC::Equal, is_set, zero);
        }
        self.emitter.leave_if(fails, self.slow, self.args);
    }

    fn require_fits(&mut self, value: Value, bits: u32) {
        let excess = self.emitter.with_constant(Opcode::Ushr, value, bits.into());
        self.emitter.leave_if(excess, self.slow, self.args);
    }

    /// `(iterations - 1) * stride <= room`.
    fn require_room(&mut self, bound: &Bound, iterations: Value) {
        let [stride, room] =
            [&bound.stride, &bound.room].map(|part| self.emitter.linear(&part.extended(false, 64)));
        if bound.stride.bits() > 32 {
            self.require_fits(stride, 32);
        }
        let last = self.emitter.with_constant(Opcode::Iadd, iterations, -1);
        let distance = self.emitter.binary(Opcode::Imul, last, stride);
        self.require_values(IntCC::UnsignedLessThanOrEqual, distance, room);
    }

    /// Differences of addresses are compared as unsigned numbers, so one that is negative counts as far.
    fn forbid(&mut self, overlap: &Overlap, iterations: Value, at_least: u64) {
        let enough = IntCC::UnsignedGreaterThanOrEqual;
        match overlap {
            Overlap::Near { distance, from, stride, iterations: most } => {
                let count = match most.map(u64::from) {
                    None => iterations,
                    Some(most) if most <= at_least => self.emitter.constant(I64, most as i64),
                    Some(most) => self.emitter.with_constant(Opcode::Umin, iterations, most as i64),
                };
                let window = self.emitter.with_constant(Opcode::Imul, count, *stride);
                let window = self.emitter.with_constant(Opcode::Iadd, window, -from);
                let gap = self.emitter.linear(&(distance + -from));
                self.require_values(enough, gap, window);
            }
            Overlap::Anywhere(a, b) => {
                let [a, b] = [a, b].map(|extent| self.start_and_length(extent, iterations));
                for ((from, length), (to, _)) in [(a, b), (b, a)] {
                    let gap = self.emitter.binary(Opcode::Isub, to, from);
                    self.require_values(enough, gap, length);
                }
            }
        }
    }

    fn start_and_length(&mut self, extent: &Extent, iterations: Value) -> (Value, Value) {
        let constant = |number| Linear::constant(number, 64);
        let fall = extent.step.min(0);
        let start = match fall {
            0 => self.emitter.linear(&extent.start),
            _ => self.emitter.advanced(&(&extent.start + -fall), &constant(fall), iterations),
        };
        let stride = extent.step.abs();
        (
            start,
            self.emitter.advanced(&constant(extent.size - stride), &constant(stride), iterations),
        )
    }
}
