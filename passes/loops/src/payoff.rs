//! Where a rewrite of a loop would cost more than it gains.

use clipo_analysis::{Frequencies, LoopBody, is_pure, size_of};
use clipo_ir::Body;
use cranelift_codegen::ir::{Function, Opcode};
use rustc_hash::FxHashMap;

use crate::survey::{Check, Surroundings, Survey};

/// A loop with more blocks of its own is taken for an interpreter or a state machine.
const MAX_BLOCKS: usize = 32;
/// So is any outer loop of a function with more blocks than this.
const MAX_FUNCTION_BLOCKS: usize = 1000;

/// The cycles that a load, a multiplication or an operation on floats takes at least.
const SLOW: u32 = 3;
const MANY_ITERATIONS: f32 = 32.0;

/// How many iterations a loop makes each time, on average, if a profile has counted them.
pub(crate) fn mean_iterations(code: &Body, body: &LoopBody) -> Option<f32> {
    let frequencies = code.counts().entries.map(|_| Frequencies::of(code))?;
    let entries: f32 = body.entries.iter().map(|&edge| frequencies.edge(edge)).sum();
    let is_measured = body.blocks.iter().any(|&block| frequencies.is_measured(block));
    is_measured.then(|| frequencies.block(body.header) / entries)
}

/// Whether a profile shows that a loop takes next to none of the time.
pub(crate) fn is_rare(code: &Body, body: &LoopBody) -> bool {
    code.counts().entries.is_some() && Frequencies::of(code).is_rare(code, body.header)
}

/// Whether a profile shows that a loop makes many iterations, which overrules the guesses below.
pub(crate) fn is_long(code: &Body, body: &LoopBody) -> bool {
    mean_iterations(code, body).is_some_and(|iterations| iterations >= MANY_ITERATIONS)
}

/// Whether a loop has so many blocks that it is taken for an interpreter.
pub(crate) fn is_large(body: &LoopBody) -> bool {
    body.blocks.len() > MAX_BLOCKS
}

/// Whether a loop is such a one, or lies in one of its arms. There every new value moves a spill onto
/// some hotter path, and an inner loop seldom makes more than a few iterations.
pub(crate) fn is_crowded(all: &[LoopBody], body: &LoopBody) -> bool {
    let mut around =
        std::iter::successors(body.parent, |&at| all[at].parent).take(3).map(|at| &all[at]);
    let is_vast = body.cfg.order().len() > MAX_FUNCTION_BLOCKS;
    is_large(body)
        || around
            .any(|outer| (is_vast || is_large(outer)) && !outer.is_on_every_iteration(body.header))
}

/// Whether anything hints that a loop takes enough of the time to be worth unrolling: its function
/// has no more than `small` instructions, or another loop repeats it.
pub(crate) fn seems_hot(code: &Body, body: &LoopBody, small: usize) -> bool {
    body.parent.is_some() || is_long(code, body) || code.insts().nth(small).is_none()
}

/// Whether a loop is left, in the ordinary course of things, for what it finds. Most searches are short.
pub(crate) fn is_search(cx: &Surroundings<'_>, survey: &Survey) -> bool {
    let func = cx.code.func();
    let body = survey.body();
    let checks = body.insts(func).filter_map(|(block, inst)| Check::of(func, body, block, inst));
    let mut exits =
        checks.filter(|check| !survey.decided.contains_key(&check.inst)).filter_map(|it| it.exit);
    exits.any(|exit| !cx.cold.contains(exit.to(func)))
}

/// Whether each iteration waits [`SLOW`] cycles or more for the last. A small loop like that gets no faster
/// with fewer instructions.
pub(crate) fn waits_for_last_iteration(func: &Function, survey: &Survey) -> bool {
    let carried = survey.carried(func);
    // For each value that depends on a carried one, how long after it it is ready.
    let mut delays: FxHashMap<_, _> = carried.iter().map(|&(_, param)| (param, 0)).collect();
    for (_, inst) in survey.body().insts(func) {
        let operands =
            func.dfg.inst_args(inst).iter().map(|&it| survey.evolution.resolve(func, it));
        let Some(delay) = operands.filter_map(|it| delays.get(&it).copied()).max() else {
            continue;
        };
        for &result in func.dfg.inst_results(inst) {
            let is_slow = !is_pure(func, inst)
                || func.dfg.insts[inst].opcode() == Opcode::Imul
                || func.dfg.value_type(result).is_float();
            delays.insert(result, delay + if is_slow { SLOW } else { size_of(func, inst) });
        }
    }
    let mut nexts =
        carried.iter().filter_map(|&(position, _)| survey.evolution.next_value(func, position));
    nexts.any(|next| delays.get(&next) >= Some(&SLOW))
}
