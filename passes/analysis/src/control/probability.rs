//! Which way a branch is likely to go: by a profile if there is one, and else by the heuristics of Ball
//! and Larus ("Branch Prediction for Free", 1993), combined as independent evidence.

use clipo_ir::Body;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{Block, Function, InstructionData, Opcode, Value, types};

use super::{Cfg, destinations, terminator};
use crate::operands::{definition, int_constant};

// Each heuristic is a factor on the odds of an edge.
/// It leads to a trap, a handler or a block that is marked cold.
const COLD: f32 = 1.0 / 2048.0;
/// It leaves a loop.
const EXIT: f32 = 1.0 / 16.0;
/// It is the default of a table.
const DEFAULT: f32 = 1.0 / 4.0;
/// It is the only way to a call.
const CALL: f32 = 1.0 / 3.0;
/// It leads straight to a return.
const RETURN: f32 = 1.0 / 2.0;
/// It is taken if two numbers are equal, or if one is negative.
const EQUAL: f32 = 1.0 / 3.0;
/// It is taken if an address is null, or if a narrower number, such as a flag or a status, is not zero.
const SPECIAL: f32 = 1.0 / 2.0;

/// How many instructions of a block are searched for a call.
const MAX_SEARCHED: usize = 24;

/// Appends the probability of each edge of `block`, and says whether a profile gave them.
pub(super) fn estimate(
    body: &Body,
    cfg: &Cfg,
    cold: &EntitySet<Block>,
    block: Block,
    out: &mut Vec<f32>,
) -> bool {
    let func = body.func();
    let branch = terminator(func, block);
    let edges = destinations(func, branch);
    if edges.len() < 2 {
        out.extend(edges.iter().map(|_| 1.0));
        return false;
    }
    let first = out.len();
    let counts = body.counts().edges.get(&branch);
    let counts = counts.filter(|all| all.len() == edges.len() && all.iter().any(|&it| it > 0));
    let data = func.dfg.insts[branch];
    match (counts, data) {
        (_, InstructionData::Brif { arg, .. }) if let Some(constant) = int_constant(func, arg) => {
            out.extend(if constant != 0 { [1.0, 0.0] } else { [0.0, 1.0] });
        }
        // An edge that was never taken may yet be.
        (Some(counts), _) => out.extend(counts.iter().map(|&count| count as f32 + 1.0 / 16.0)),
        (None, _) => {
            let targets = edges.iter().map(|edge| edge.block(&func.dfg.value_lists));
            out.extend(targets.map(|target| odds_of_target(func, cfg, cold, block, target)));
            match data {
                InstructionData::Brif { arg, .. } => out[first] *= odds_of_truth(func, arg),
                InstructionData::BranchTable { .. } => out[first] *= DEFAULT,
                // The normal return of a `try_call` is its last edge.
                _ => out[first..].iter_mut().rev().skip(1).for_each(|odds| *odds *= COLD),
            }
        }
    }
    let total: f32 = out[first..].iter().sum();
    out[first..].iter_mut().for_each(|odds| *odds /= total);
    counts.is_some()
}

fn odds_of_target(
    func: &Function,
    cfg: &Cfg,
    cold: &EntitySet<Block>,
    from: Block,
    to: Block,
) -> f32 {
    let loops = cfg.loops();
    let opcode = |inst| func.dfg.insts[inst].opcode();
    let has_call = || func.layout.block_insts(to).take(MAX_SEARCHED).any(|it| opcode(it).is_call());
    if cold.contains(to) {
        COLD
    } else if loops.innermost(from).is_some_and(|id| !loops.contains(id, to)) {
        EXIT
    } else if cfg.preds(to).len() == 1 && has_call() {
        CALL
    } else if opcode(terminator(func, to)) == Opcode::Return {
        RETURN
    } else {
        1.0
    }
}

/// The odds that `value` is not zero.
fn odds_of_truth(func: &Function, value: Value) -> f32 {
    let nonzero = |value| match definition(func, value) {
        Some(InstructionData::Binary { opcode: Opcode::Band, .. }) => SPECIAL,
        _ if func.dfg.value_type(value) == types::I64 => 1.0 / SPECIAL,
        _ => SPECIAL,
    };
    let of_comparison = |cond, left, right| match (cond, int_constant(func, right)) {
        (IntCC::Equal, Some(0)) => Some(1.0 / nonzero(left)),
        (IntCC::Equal, _) | (IntCC::SignedLessThan | IntCC::SignedLessThanOrEqual, Some(0)) => {
            Some(EQUAL)
        }
        _ => None,
    };
    match definition(func, value) {
        Some(&InstructionData::IntCompare { cond, args: [left, right], .. }) => {
            let of_complement = || Some(1.0 / of_comparison(cond.complement(), left, right)?);
            of_comparison(cond, left, right).or_else(of_complement).unwrap_or(1.0)
        }
        Some(InstructionData::FloatCompare { cond, .. }) => match cond {
            FloatCC::Equal | FloatCC::Unordered => EQUAL,
            FloatCC::NotEqual | FloatCC::Ordered => 1.0 / EQUAL,
            _ => 1.0,
        },
        _ => nonzero(value),
    }
}
