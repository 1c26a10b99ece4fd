//! What must hold before a nest, in terms of the ranges that its integers and addresses cover.

use clipo_analysis::{Atom, Comparison, Linear, low_bits};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{InstBuilder, Opcode, Value};

use super::evolution::NestRecurrence;
use super::trace::Place;
use crate::Obstacle;
use crate::emitter::Emitter;

/// Counts and steps are below this, so that no range of an integer wraps in 64 bits.
pub(super) const MAX_FACTOR: i64 = 1 << 30;
/// With fewer iterations of an inner loop, the processor overlaps those of the outer one by itself.
pub(super) const MIN_INNER_ITERATIONS: i64 = 8;
/// The guard takes some five instructions for each.
const MAX_TESTS: usize = 48;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Holds(Comparison),
    /// The first, as a signed number, is a multiple of the second, which is positive.
    Multiple(Linear, Linear),
    /// An invariant is not zero or, with `false`, is zero.
    Invariant(Value, bool),
}

/// Tests that must all pass.
pub(super) type Proof = Vec<Test>;

/// The least and the greatest that an integer of 64 bits is.
pub(super) struct Span {
    pub(super) low: Linear,
    pub(super) high: Linear,
}

pub(super) struct Conditions {
    /// The number of the outer loop's last iteration, and for each inner loop how often its test passes.
    pub(super) last: Linear,
    pub(super) passes: Vec<Linear>,
    /// Of each of these lists, one proof must pass.
    required: Vec<Vec<Proof>>,
}

/// The name of a count that only the guard will know: that of an inner loop or, with none, of the outer.
/// No function has a value of this number.
pub(super) fn name_of_count(inner: Option<usize>) -> Value {
    Value::from_u32(u32::MAX - 1 - inner.map_or(0, |number| number as u32 + 1))
}

pub(super) fn unknown_count(inner: Option<usize>) -> Linear {
    Linear::atom(Atom::Value(name_of_count(inner)), 64)
}

pub(super) fn constant(number: i64) -> Linear {
    Linear::constant(number, 64)
}

pub(super) fn holds(cond: IntCC, left: &Linear, right: &Linear) -> Test {
    Test::Holds(Comparison { cond, left: left.clone(), right: right.clone() })
}

/// How far `step` leads, and whether downward. For one that is no constant that is a guess.
pub(super) fn magnitude(step: &Linear) -> (Linear, bool) {
    let falls = step.terms().next().map_or(step.offset(), |(_, factor)| factor) < 0;
    (if falls { -step } else { step.clone() }, falls)
}

impl Test {
    /// Its outcome, if that is known now.
    fn verdict(&self) -> Option<bool> {
        match self {
            Self::Holds(Comparison { cond, left, right }) => {
                let order = match *cond == cond.unsigned() {
                    true => left.as_unsigned()?.cmp(&right.as_unsigned()?),
                    false => left.as_signed()?.cmp(&right.as_signed()?),
                };
                Some(match cond.unsigned() {
                    IntCC::Equal => order.is_eq(),
                    IntCC::NotEqual => order.is_ne(),
                    IntCC::UnsignedLessThan => order.is_lt(),
                    IntCC::UnsignedLessThanOrEqual => order.is_le(),
                    IntCC::UnsignedGreaterThan => order.is_gt(),
                    _ => order.is_ge(),
                })
            }
            Self::Multiple(number, divisor) => {
                let is_one_step = [&constant(0), divisor, &-divisor].contains(&number);
                let rest = || number.as_signed()?.checked_rem(divisor.as_signed()?);
                is_one_step.then_some(true).or_else(|| Some(rest()? == 0))
            }
            Self::Invariant(..) => None,
        }
    }

    /// 1 if it passes, and else 0.
    fn emit(&self, emitter: &mut Emitter<'_, '_>) -> Value {
        let (cond, tested) = match self {
            Self::Holds(comparison) => return emitter.comparison(comparison),
            Self::Multiple(number, divisor) => {
                let [number, divisor] = [number, divisor].map(|it| emitter.linear(it));
                // Another test fails if the divisor is out of this range, in which it cannot trap.
                let divisor = emitter.with_constant(Opcode::Band, divisor, MAX_FACTOR - 1);
                let divisor = emitter.with_constant(Opcode::Umax, divisor, 1);
                (IntCC::Equal, emitter.binary(Opcode::Srem, number, divisor))
            }
            &Self::Invariant(value, wanted) => {
                let value = emitter.invariant(value);
                let cond = if wanted { IntCC::NotEqual } else { IntCC::Equal };
                (cond, emitter.cursor().ins().bmask(I64, value))
            }
        };
        let zero = emitter.constant(I64, 0);
        emitter.cursor().ins().icmp(cond, tested, zero)
    }
}

impl Conditions {
    pub(super) fn new(last: Linear, passes: Vec<Linear>) -> Self {
        Self { last, passes, required: Vec::new() }
    }

    /// Requires one of `proofs`. `None` if all are sure to fail.
    pub(super) fn require_any(&mut self, mut proofs: Vec<Proof>) -> Option<()> {
        proofs.retain(|proof| proof.iter().all(|test| test.verdict() != Some(false)));
        proofs.iter_mut().for_each(|proof| proof.retain(|test| test.verdict().is_none()));
        if proofs.is_empty() {
            return None;
        } else if !proofs.iter().any(Vec::is_empty) && !self.required.contains(&proofs) {
            self.required.push(proofs);
        }
        Some(())
    }

    pub(super) fn require(&mut self, test: Test) -> Option<()> {
        self.require_any(vec![vec![test]])
    }

    /// What `recurrence` covers in one outer iteration, the first, for an instruction at `place`.
    pub(super) fn first_span(&mut self, recurrence: &NestRecurrence, place: Place) -> Option<Span> {
        let start = &recurrence.outer.start;
        let span = Span { low: start.clone(), high: start.clone() };
        let Some(number) = place.inner else { return Some(span) };
        let last = &self.passes[number] + -i64::from(place.follows_test);
        self.swept(span, &recurrence.inner_step, &last)
    }

    /// What it covers from the outer iteration `first` on.
    pub(super) fn span_from(
        &mut self,
        first: i64,
        recurrence: &NestRecurrence,
        place: Place,
    ) -> Option<Span> {
        let Span { low, high } = self.first_span(recurrence, place)?;
        let skipped = &recurrence.outer.step * first;
        let span = Span { low: &low + &skipped, high: &high + &skipped };
        self.swept(span, &recurrence.outer.step, &(&self.last + -first))
    }

    /// All that `span` covers while it takes `count` steps.
    fn swept(&mut self, Span { low, high }: Span, step: &Linear, count: &Linear) -> Option<Span> {
        let (stride, falls) = magnitude(step);
        self.require(holds(IntCC::UnsignedLessThan, &stride, &constant(MAX_FACTOR)))?;
        let distance = &stride * count;
        Some(match falls {
            true => Span { low: &low - &distance, high },
            false => Span { low, high: &high + &distance },
        })
    }

    /// Requires that `wide` always fits an integer of `bits`.
    pub(super) fn require_fit(
        &mut self,
        wide: &NestRecurrence,
        place: Place,
        bits: u32,
        is_signed: bool,
    ) -> Option<()> {
        let Span { low, high } = self.span_from(0, wide, place)?;
        let most = (low_bits(bits) >> u32::from(is_signed)) as i64;
        let least = if is_signed { !most } else { 0 };
        // Its start is an extension, and so fits.
        let ends = [
            (IntCC::SignedGreaterThanOrEqual, low, least),
            (IntCC::SignedLessThanOrEqual, high, most),
        ];
        let mut ends = ends.into_iter().filter(|(_, end, _)| *end != wide.outer.start);
        ends.try_for_each(|(cond, end, limit)| self.require(holds(cond, &end, &constant(limit))))
    }

    /// Requires that `icmp cond, moving, limit` always holds, where `cond` is an ordering.
    pub(super) fn require_always(
        &mut self,
        cond: IntCC,
        moving: &NestRecurrence,
        limit: &Linear,
        place: Place,
    ) -> Option<()> {
        let is_signed = cond != cond.unsigned();
        let wide = moving.widened(is_signed);
        let Span { low, high } = self.span_from(0, &wide, place)?;
        // What does not wrap is in order with the limit if its end on that side is.
        match (limit.bits(), is_signed) {
            (64, true) => self.require(holds(IntCC::SignedLessThanOrEqual, &low, &high))?,
            (64, false) => self.require(holds(IntCC::UnsignedLessThanOrEqual, &low, &high))?,
            (bits, _) => self.require_fit(&wide, place, bits, is_signed)?,
        }
        let end = match cond.unsigned() {
            IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual => high,
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual => low,
            _ => return None,
        };
        self.require(holds(cond, &end, &limit.extended(is_signed, 64)))
    }

    /// How many tests the guard makes, if that is few enough.
    pub(super) fn test_count(&self) -> Result<u32, Obstacle> {
        let count = self.required.iter().flatten().map(Vec::len).sum::<usize>();
        (count <= MAX_TESTS)
            .then_some(count as u32)
            .ok_or("too many of its arrays may overlap (mark their parameters noalias)")
    }

    /// Gives 1 if the conditions fail, and else 0. No test traps, whatever another gives.
    pub(super) fn emit(&self, emitter: &mut Emitter<'_, '_>) -> Option<Value> {
        fn join<T>(
            emitter: &mut Emitter<'_, '_>,
            opcode: Opcode,
            parts: &[T],
            emit: impl Fn(&mut Emitter<'_, '_>, &T) -> Option<Value>,
        ) -> Option<Value> {
            let values: Vec<_> = parts.iter().filter_map(|part| emit(emitter, part)).collect();
            values.into_iter().reduce(|a, b| emitter.binary(opcode, a, b))
        }
        let passes = join(emitter, Opcode::Band, &self.required, |emitter, proofs| {
            join(emitter, Opcode::Bor, proofs, |emitter, proof| {
                join(emitter, Opcode::Band, proof, |emitter, test| Some(test.emit(emitter)))
            })
        })?;
        let one = emitter.constant(I8, 1);
        Some(emitter.binary(Opcode::Bxor, passes, one))
    }
}
