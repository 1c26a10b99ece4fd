//! Leaving a loop straight from its fast path, with the values that the code after it expects.

use clipo_analysis::{Duplicates, Edge, defining_block, edges_of, is_pure};
use cranelift_codegen::ir::{Block, Function, Value};

use crate::emitter::Emitter;
use crate::survey::{Check, Survey};

/// How many instructions are computed again to learn how the last fast iteration ended.
const MAX_RECOMPUTED: u32 = 4;

/// The branch that either goes round again or leaves, if all that it needs can be had after a fast iteration.
pub(super) fn bottom_test(func: &Function, survey: &Survey) -> Option<Check> {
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

/// What `value` was on iteration `last`, which gave the header `params`.
pub(super) fn on_last_iteration(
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
        return emitter.on_iteration(&recurrence, last);
    }
    let definition = func.dfg.value_def(survey.evolution.resolve(func, value));
    let operands = func.dfg.inst_args(definition.unwrap_inst()).to_vec();
    let operands: Vec<_> = operands
        .into_iter()
        .map(|it| on_last_iteration(emitter, survey, it, last, params))
        .collect();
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

/// A block that goes where `exit` does, for code that stands for an iteration whose values `value` gives.
pub(super) fn leave(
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
