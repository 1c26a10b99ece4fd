//! A faster way through the trips that a guard vouches for.
//!
//! ```text
//!     jump block1(0)                            n = the trips on which every check passes
//! block1(v1):                                   if n is small or arrays overlap: jump block1(0)
//!     brif (icmp slt v1, v0), block2, ..   =>   do k <= n trips: in vectors, unrolled, or by a call
//! block2:                                       jump block1(k)
//!     trapz (icmp ult v1, v2), user1        block1(v1):
//!     ...                                       (as before)
//! ```
//!
//! The loop itself is never changed. It does the trips that are left over, and so the one that fails a
//! check: a trap comes on the same trip as before, and finds the same memory.

mod guard;
mod idiom;
mod scalar;
mod stage;

use clipo_analysis::{Duplicates, Edge, defining_block, edges_of, is_pure};
use clipo_ir::FunctionEditor;
use cranelift_codegen::ir::{Block, Function, InstBuilder, Opcode, Value};

use self::guard::Guard;
use self::idiom::Idiom;
pub(crate) use self::idiom::Library;
use self::scalar::ScalarLoop;
pub(crate) use self::stage::Stage;
use crate::Obstacle;
use crate::emitter::{Emitter, args};
use crate::payoff::{is_long, is_search, seems_hot};
use crate::removal::ClosedForm;
use crate::survey::{Check, Surroundings, Survey};
use crate::vector::VectorLoop;

/// How many instructions are computed again to learn how the last fast trip ended.
const MAX_RECOMPUTED: u32 = 4;
/// The instructions of a function that is little more than its loop. Vectors gain more from unrolling.
const SMALL_FOR_VECTORS: usize = 150;
const SMALL_FOR_SCALARS: usize = 60;

enum Method {
    ClosedForm(ClosedForm),
    Idiom(Idiom),
    Vectors(VectorLoop),
    Scalars(ScalarLoop),
}

pub(crate) struct FastPath {
    guard: Guard,
    method: Method,
    /// The test that ends each trip, if the fast path may do the last trip and then make it.
    bottom: Option<Check>,
}

/// What a method has done.
pub(crate) struct Progress {
    /// How many trips, as an `i64`.
    pub(crate) trips: Value,
    /// Each parameter of the header that is no recurrence, with its value for the next trip.
    pub(crate) carried: Vec<(Value, Value)>,
}

impl FastPath {
    pub(crate) fn by_closed_form(func: &Function, survey: &Survey) -> Option<Self> {
        let form = ClosedForm::of(func, survey)?;
        let guard = Guard::of(survey, None, form.extensions()).ok()?.for_at_least(4).ok()?;
        Some(Self { guard, method: Method::ClosedForm(form), bottom: None })
    }

    pub(crate) fn by_idiom(
        cx: &Surroundings<'_>,
        survey: &Survey,
        library: Library,
    ) -> Option<Self> {
        let (idiom, overlap) = Idiom::of(cx, survey, library)?;
        let (guard, bottom) = guard_and_bottom(cx.code.func(), survey).ok()?;
        let guard = guard.testing(overlap).ok()?.for_at_least(idiom.min_trips()).ok()?;
        // Vectors do a short constant length better.
        let is_short = guard.constant_trips().is_some_and(|trips| trips < 8 * idiom.min_trips());
        (!is_short).then_some(Self { guard, method: Method::Idiom(idiom), bottom })
    }

    pub(crate) fn by_vectors(
        cx: &Surroundings<'_>,
        survey: &Survey,
        unrolls: bool,
    ) -> Result<Self, Obstacle> {
        let (guard, bottom) = guard_and_bottom(cx.code.func(), survey)?;
        let unrolls = unrolls && is_worth_unrolling(cx, survey, &guard, SMALL_FOR_VECTORS);
        let (vectors, overlaps) =
            VectorLoop::of(cx, survey, if unrolls { guard.most_trips() } else { 0 })?;
        let guard = guard.testing(overlaps)?;
        let min_trips = vectors.min_trips(guard.cost());
        Ok(Self { guard: guard.for_at_least(min_trips)?, method: Method::Vectors(vectors), bottom })
    }

    pub(crate) fn by_scalars(
        cx: &Surroundings<'_>,
        survey: &Survey,
        unrolls: bool,
    ) -> Option<Self> {
        let (guard, bottom) = guard_and_bottom(cx.code.func(), survey).ok()?;
        let unrolls = unrolls && is_worth_unrolling(cx, survey, &guard, SMALL_FOR_SCALARS);
        let scalars = ScalarLoop::of(cx, survey, unrolls).filter(|_| {
            guard.may_be_long() && !is_search(cx, survey) || is_long(cx.code, survey.body())
        })?;
        let min_trips = scalars.min_trips(guard.cost());
        Some(Self {
            guard: guard.for_at_least(min_trips).ok()?,
            method: Method::Scalars(scalars),
            bottom,
        })
    }

    /// The fewest trips for which it is taken.
    pub(crate) fn min_trips(&self) -> u64 {
        self.guard.min_trips
    }

    pub(crate) fn counter(&self) -> &'static str {
        match &self.method {
            Method::ClosedForm(_) => "guarded closed forms",
            Method::Idiom(_) => "idioms",
            Method::Vectors(_) => "loops vectorized",
            Method::Scalars(_) => "loops versioned",
        }
    }

    pub(crate) fn describe(&self, survey: &Survey) -> String {
        let done = match &self.method {
            Method::ClosedForm(_) => "skipped the loop's trips by their closed form".into(),
            Method::Idiom(idiom) => format!("made the loop a call of {}", idiom.name()),
            Method::Vectors(vectors) => vectors.describe(),
            Method::Scalars(scalars) => scalars.describe(),
        };
        let count = |number: usize, noun: &str| match number {
            0 => format!("no {noun}"),
            1 => format!("1 {noun}"),
            _ => format!("{number} {noun}s"),
        };
        let checks = count(survey.decided.len() - 1, "check");
        format!(
            "{done}, with {checks} hoisted and {}",
            count(self.guard.overlap_tests(), "overlap test")
        )
    }

    pub(crate) fn emit(
        &self,
        editor: &mut FunctionEditor<'_>,
        duplicates: &mut Duplicates,
        survey: &Survey,
        entry: Edge,
        mean_trips: Option<f32>,
    ) {
        // The loop keeps only the last few trips, so its counts no longer hold.
        for check in survey.decided.values().filter(|_| mean_trips.is_some()) {
            editor.counts_mut().edges.remove(&check.inst);
        }
        let firsts = editor.func().dfg.block_params(entry.from).to_vec();
        let emitter = &mut Emitter::before(editor, &survey.evolution, entry);
        emitter.mean_trips = mean_trips;
        let (resume, resumed) = emitter.new_block(&firsts);
        let trips = self.guard.emit(emitter, resume, &firsts);

        let home = emitter.block;
        let start = emitter.new_block(&[]).0;
        emitter.home = Some(home);
        emitter.block = start;
        let progress = match &self.method {
            Method::ClosedForm(form) => {
                Progress { trips, carried: form.sums_after(emitter, trips) }
            }
            Method::Idiom(idiom) => idiom.emit(emitter, trips),
            Method::Vectors(vectors) => vectors.emit(emitter, trips),
            Method::Scalars(scalars) => scalars.emit(emitter, duplicates, survey, trips),
        };
        let params = params_after(emitter, progress.trips, &progress.carried);
        match self.bottom {
            None => emitter.jump(resume, &params),
            Some(check) => {
                let last = emitter.with_constant(Opcode::Iadd, progress.trips, -1);
                let value = &mut |emitter: &mut Emitter<'_, '_>, value| {
                    on_last_trip(emitter, survey, value, last, &params)
                };
                let (tested, stays_if_set) = check.tested.expect("a branch tests a value");
                let tested = value(emitter, tested);
                let exit = check.exit.expect("a branch has edges");
                let mut ways = [
                    (resume, args(&params)),
                    (leave(emitter, duplicates, survey, exit, value), args(&[])),
                ];
                ways.rotate_left(usize::from(!stays_if_set));
                emitter.cursor().ins().brif(tested, ways[0].0, &ways[0].1, ways[1].0, &ways[1].1);
            }
        }
        emitter.block = home;
        emitter.jump(start, &[]);
        let layout = &mut emitter.editor.func_mut().layout;
        layout.remove_block(resume);
        layout.insert_block(resume, survey.body().header);
        emitter.block = resume;
        emitter.jump(survey.body().header, &resumed);
    }
}

fn is_worth_unrolling(cx: &Surroundings<'_>, survey: &Survey, guard: &Guard, small: usize) -> bool {
    guard.constant_trips().is_some() || seems_hot(cx.code, survey.body(), small)
}

fn guard_and_bottom(func: &Function, survey: &Survey) -> Result<(Guard, Option<Check>), Obstacle> {
    let bottom = bottom_test(func, survey);
    Ok((Guard::of(survey, bottom.map(|check| check.inst), [])?, bottom))
}

/// The branch that either goes round again or leaves, if all that it needs can be had after a fast trip.
fn bottom_test(func: &Function, survey: &Survey) -> Option<Check> {
    let [back_edge] = survey.body().back_edges[..] else { return None };
    let check = *survey.decided.get(&back_edge.branch)?;
    let exit = check.exit?;
    let needed = exit.each_arg(func).filter_map(|arg| arg.as_value()).chain([check.tested?.0]);
    let mut needed = needed.chain(live_at(func, survey, exit));
    needed.all(|value| is_known_afterwards(func, survey, value, MAX_RECOMPUTED)).then_some(check)
}

/// The position of the header's parameter that `value` becomes.
fn successor(func: &Function, survey: &Survey, value: Value) -> Option<usize> {
    let value = survey.evolution.resolve(func, value);
    let mut positions = 0..func.dfg.num_block_params(survey.body().header);
    positions.find(|&position| survey.evolution.next_value(func, position) == Some(value))
}

fn is_known_afterwards(func: &Function, survey: &Survey, value: Value, depth: u32) -> bool {
    let maker = func.dfg.value_def(survey.evolution.resolve(func, value)).inst();
    let can_recompute = |inst| {
        let mut operands = func.dfg.inst_args(inst).iter();
        is_pure(func, inst) && operands.all(|&it| is_known_afterwards(func, survey, it, depth - 1))
    };
    survey.is_predictable(func, value)
        || successor(func, survey, value).is_some()
        || depth > 0 && maker.is_some_and(can_recompute)
}

/// What `value` was on trip `last`, which gave the header `params`.
fn on_last_trip(
    emitter: &mut Emitter<'_, '_>,
    survey: &Survey,
    value: Value,
    last: Value,
    params: &[Value],
) -> Value {
    let func = emitter.func();
    if survey.evolution.is_invariant(func, value) {
        return emitter.invariant(value);
    } else if let Some(position) = successor(func, survey, value) {
        return params[position];
    } else if let Some(recurrence) = survey.recurrence(func, value) {
        return emitter.on_trip(&recurrence, last);
    }
    let definition = func.dfg.value_def(survey.evolution.resolve(func, value));
    let operands = func.dfg.inst_args(definition.unwrap_inst()).to_vec();
    let operands: Vec<_> =
        operands.into_iter().map(|it| on_last_trip(emitter, survey, it, last, params)).collect();
    let copy = emitter.copy(definition.unwrap_inst(), &operands);
    emitter.func().dfg.inst_results(copy)[definition.num()]
}

/// The values of the loop that may be used after it is left by `exit`.
fn live_at<'a>(
    func: &'a Function,
    survey: &'a Survey,
    exit: Edge,
) -> impl Iterator<Item = Value> + 'a {
    let dominators = survey.body().cfg.dominators();
    let is_defined =
        move |&value: &Value| dominators.dominates(defining_block(func, value), exit.from);
    survey.live_out.iter().copied().filter(is_defined)
}

/// A block that goes where `exit` does, for code that stands for a trip whose values `value` gives.
fn leave(
    emitter: &mut Emitter<'_, '_>,
    duplicates: &mut Duplicates,
    survey: &Survey,
    exit: Edge,
    value: &mut dyn FnMut(&mut Emitter<'_, '_>, Value) -> Value,
) -> Block {
    debug_assert!(edges_of(emitter.func(), exit.from).any(|edge| edge == exit));
    let current = emitter.block;
    let first = emitter.new_block(&[]).0;
    emitter.block = first;
    let passed = exit.args(emitter.func()).into_iter().filter_map(|arg| arg.as_value());
    let passed: Vec<_> = passed.map(|arg| value(emitter, arg)).collect();
    let live: Vec<_> = live_at(emitter.func(), survey, exit).collect();
    let versions: Vec<_> = live.iter().map(|&it| value(emitter, it)).collect();
    // As parameters the versions are new values, even where one is an invariant that is being repaired.
    let (landing, params) = emitter.new_block(&live);
    emitter.jump(landing, &versions);
    emitter.block = landing;
    let target = exit.to(emitter.func());
    emitter.jump(target, &passed);
    for (original, version) in live.into_iter().zip(params) {
        duplicates.add_version(emitter.editor, original, version);
    }
    let layout = &mut emitter.editor.func_mut().layout;
    if layout.is_cold(target) {
        layout.set_cold(first);
        layout.set_cold(landing);
    }
    emitter.block = current;
    first
}

/// The parameters of the header after `trips`, given those that are no recurrences.
pub(crate) fn params_after(
    emitter: &mut Emitter<'_, '_>,
    trips: Value,
    carried: &[(Value, Value)],
) -> Vec<Value> {
    let evolution = emitter.evolution;
    let params = emitter.func().dfg.block_params(evolution.body().header).to_vec();
    let value = |param| match carried.iter().find(|pair| pair.0 == param) {
        Some(&(_, value)) => value,
        None if evolution.is_invariant(emitter.func(), param) => emitter.invariant(param),
        None => {
            let counter = evolution.recurrence(emitter.func(), param).expect("it is not carried");
            emitter.on_trip(&counter, trips)
        }
    };
    params.into_iter().map(value).collect()
}
