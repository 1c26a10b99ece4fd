//! Loops that need not be loops: closed forms, and whole unrolling.
//!
//! ```text
//! block1(v1, v2):                              v4 = select (icmp ult 0, v0), v0, 0
//!     brif (icmp ult v1, v0), block2, block3   jump block1(v4, iadd v3, (imul v4, 3))
//! block2:                                =>  block1(v1, v2):
//!     jump block1(iadd v1, 1), (iadd v2, 3))   jump block3
//! ```
//!
//! Either way the original blocks stay, and run once: for the iteration that leaves. So what follows the loop
//! finds its values where they were.

use clipo_analysis::{
    Bound, Condition, Duplicates, Edge, Recurrence, definition, replace_with_jump,
};
use clipo_ir::FunctionEditor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, Value};

use crate::budget::Cost;
use crate::copy::{edges_between, peel};
use crate::emitter::Emitter;
use crate::survey::{Step, Survey};

/// A loop is unrolled whole if it has at most this many iterations, and they come to at most this size.
const MAX_ITERATIONS: u64 = 16;
const MAX_UNROLLED_SIZE: u64 = 64;

/// An exit that every iteration may take, and that is taken on a known one.
#[derive(Clone, Debug)]
pub(crate) struct Limit {
    exit: Edge,
    bound: Bound,
}

impl Limit {
    /// The first that a loop has, with no load or extension that a guard would have to vouch for.
    fn of(func: &Function, survey: &Survey) -> Option<Self> {
        let requirements = survey.steps.iter().map_while(|step| match step {
            Step::Require(inst, _) => Some(survey.decided[inst]),
            Step::Load(_) => None,
        });
        requirements.filter(|check| survey.body().is_on_every_iteration(check.block)).find_map(
            |check| {
                let mut extensions = Vec::new();
                match &check.conditions(func, &survey.evolution, &mut extensions)?[..] {
                    [Condition::Bound(bound)] if bound.is_exact && extensions.is_empty() => {
                        Some(Self { exit: check.exit?, bound: bound.clone() })
                    }
                    _ => None,
                }
            },
        )
    }
}

/// A loop that only counts and sums.
pub(crate) struct ClosedForm {
    /// For each parameter that is no recurrence, the recurrence that each iteration adds to it.
    sums: Vec<(Value, Recurrence)>,
}

impl ClosedForm {
    pub(crate) fn of(func: &Function, survey: &Survey) -> Option<Self> {
        let has_no_effect =
            survey.streams.iter().all(|it| !it.access.writes() && !it.may_trap && !it.is_counted());
        if !has_no_effect || survey.may_stop_early || survey.may_poll {
            return None;
        }
        let sum = |(position, param)| {
            let next = survey.evolution.next_value(func, position)?;
            let &InstructionData::Binary { opcode: Opcode::Iadd, args } = definition(func, next)?
            else {
                return None;
            };
            let [x, y] = args.map(|arg| survey.evolution.resolve(func, arg));
            let term = [(x, y), (y, x)].into_iter().find(|pair| pair.0 == param)?.1;
            Some((param, survey.evolution.recurrence(func, term)?))
        };
        Some(Self { sums: survey.carried(func).into_iter().map(sum).collect::<Option<_>>()? })
    }

    /// The extensions that must not wrap.
    pub(crate) fn extensions(&self) -> impl Iterator<Item = Value> {
        self.sums.iter().flat_map(|(_, term)| term.extensions.iter().copied())
    }

    /// Each parameter that is no recurrence, with what it is after `iterations`.
    pub(crate) fn sums_after(
        &self,
        emitter: &mut Emitter<'_, '_>,
        iterations: Value,
    ) -> Vec<(Value, Value)> {
        // `n * (n - 1) / 2`, with the even factor halved first so that no bit is lost.
        let half = emitter.with_constant(Opcode::Ushr, iterations, 1);
        let previous = emitter.with_constant(Opcode::Iadd, iterations, -1);
        let odd = emitter.with_constant(Opcode::Bor, previous, 1);
        let triangle = emitter.binary(Opcode::Imul, half, odd);
        let sum = |&(param, ref term): &(Value, Recurrence)| {
            let first = emitter.invariant(param);
            let starts = emitter.distance(&term.start, iterations);
            let steps = emitter.distance(&term.step, triangle);
            let total = emitter.binary(Opcode::Iadd, starts, steps);
            (param, emitter.binary(Opcode::Iadd, first, total))
        };
        self.sums.iter().map(sum).collect()
    }
}

/// A rewrite after which a loop's back edges are never taken.
pub(crate) enum Removal {
    ClosedForm(ClosedForm, Limit),
    /// With the number of iterations that go round.
    Unroll(u64, Limit),
}

impl Removal {
    pub(crate) fn by_closed_form(func: &Function, survey: &Survey) -> Option<Self> {
        let form =
            ClosedForm::of(func, survey).filter(|form| form.extensions().next().is_none())?;
        let limit = Limit::of(func, survey).filter(|_| survey.steps.len() == 1)?;
        Some(Self::ClosedForm(form, limit))
    }

    pub(crate) fn by_unrolling(func: &Function, survey: &Survey) -> Option<Self> {
        let limit =
            Limit::of(func, survey).filter(|limit| limit.bound.first_iteration.is_none())?;
        let iterations =
            limit.bound.constant_iterations().filter(|&iterations| iterations <= MAX_ITERATIONS)?;
        let size = u64::from(survey.work_size(func)) + survey.steps.len() as u64 - 1;
        (iterations * size <= MAX_UNROLLED_SIZE && !survey.may_poll)
            .then_some(Self::Unroll(iterations, limit))
    }

    pub(crate) fn cost(&self, func: &Function, survey: &Survey) -> Cost {
        let &Self::Unroll(iterations, _) = self else { return Cost::default() };
        // Cranelift computes a total only where it is used, and so keeps all of its terms until then.
        let terms = match survey.carried(func).is_empty() {
            true => 0,
            false => survey.streams.iter().filter(|it| it.access.reads()).count(),
        };
        let iterations = iterations as u32;
        Cost {
            growth: iterations.saturating_sub(1) * survey.work_size(func),
            live: iterations * terms as u32,
        }
    }

    pub(crate) fn apply(
        &self,
        editor: &mut FunctionEditor<'_>,
        duplicates: &mut Duplicates,
        survey: &Survey,
        entry: Edge,
    ) {
        let body = survey.body();
        let limit = match self {
            Self::ClosedForm(form, limit) => {
                let emitter = &mut Emitter::before(editor, &survey.evolution, entry);
                let mut iterations = emitter.iterations(&limit.bound);
                if let Some(first_iteration) = &limit.bound.first_iteration {
                    let passes = emitter.comparison(first_iteration);
                    let none = emitter.constant(I64, 0);
                    iterations = emitter.cursor().ins().select(passes, iterations, none);
                }
                let sums = form.sums_after(emitter, iterations);
                let params = emitter.params_after(iterations, &sums);
                emitter.jump(body.header, &params);
                limit
            }
            Self::Unroll(iterations, limit) => {
                let mut entries = vec![entry];
                for _ in 0..*iterations {
                    let copies = peel(editor, duplicates, body, &entries);
                    entries = edges_between(editor.func(), &copies, body.header);
                }
                limit
            }
        };
        replace_with_jump(editor.func_mut(), limit.exit);
    }
}
