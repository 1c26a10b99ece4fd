//! What an iteration costs in scalars, with each arm weighed by how often it runs.

use clipo_analysis::{Frequencies, edges_of, int_constant, size_of};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode};
use rustc_hash::FxHashMap;

use super::costs::cost_of_slow;
use crate::survey::{Surroundings, Survey};

/// How many instructions could have run while a mispredicted branch is undone.
const MISPREDICTION: f32 = 32.0;
/// The share of a branch's runs that is taken to be mispredicted, at most, if no profile says more.
const GUESSED_MISSES: f32 = 0.1;
/// The instructions that count an iteration and go round.
const OVERHEAD: u32 = 3;

pub(super) struct ScalarCost {
    pub(super) expected: f32,
    /// That of the cheapest path, with its overhead, unless a profile shows what is expected. The
    /// other arms may never run, and in vectors they always would.
    pub(super) least: Option<u32>,
}

impl ScalarCost {
    pub(super) fn of(cx: &Surroundings<'_>, survey: &Survey) -> Self {
        let func = cx.code.func();
        let body = survey.body();
        let mut costs = FxHashMap::<Block, u32>::default();
        let mut branches = Vec::new();
        for inst in survey.work(func) {
            let block = func.layout.inst_block(inst).expect("it is in the loop");
            *costs.entry(block).or_default() += scalar_cost(func, inst);
            branches.extend((func.dfg.insts[inst].opcode() == Opcode::Brif).then_some(block));
        }
        if branches.is_empty() {
            return Self { expected: costs.values().sum::<u32>() as f32, least: None };
        }
        let frequencies = Frequencies::of(cx.code);
        let cost = |block| costs.get(&block).copied().unwrap_or(0);
        let mut expected = 0.0;
        let mut cheapest = FxHashMap::from_iter([(body.header, 0)]);
        let mut least = u32::MAX;
        for &block in &body.blocks {
            let share = frequencies.block(block) / frequencies.block(body.header);
            expected += share * cost(block) as f32;
            let after = cheapest[&block] + cost(block);
            let mut misses: f32 = if frequencies.is_measured(block) { 0.5 } else { GUESSED_MISSES };
            for edge in edges_of(func, block) {
                misses = misses.min(frequencies.probability(edge));
                let best = match edge.to(func) {
                    to if to == body.header => &mut least,
                    to => cheapest.entry(to).or_insert(after),
                };
                *best = after.min(*best);
            }
            if branches.contains(&block) {
                expected += share * misses * MISPREDICTION;
            }
        }
        let is_measured = branches.iter().all(|&block| frequencies.is_measured(block));
        Self { expected, least: (!is_measured).then_some(least + OVERHEAD) }
    }
}

/// Roughly how many plain instructions could run in the time of `inst`.
pub(crate) fn scalar_cost(func: &Function, inst: Inst) -> u32 {
    use Opcode::*;
    match (func.dfg.insts[inst].opcode(), func.dfg.inst_args(inst)) {
        (opcode @ (Fdiv | Sqrt), &[x, ..]) => cost_of_slow(opcode, func.dfg.value_type(x).bits()),
        (Udiv | Urem, &[_, y]) if int_constant(func, y).is_some_and(|it| it.count_ones() == 1) => 1,
        // By a constant, these are a multiplication and some shifts.
        (Udiv, _) => 3,
        (Sdiv | Urem, _) => 5,
        (Srem, _) => 7,
        (FcvtToSintSat | FcvtToUintSat | Fcopysign, _) => 4,
        _ => size_of(func, inst),
    }
}
