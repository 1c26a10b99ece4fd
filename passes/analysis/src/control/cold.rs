//! The blocks that seldom run.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function};

use super::{Cfg, edges_of, terminator};

/// The blocks that are marked cold, those that lead only to such blocks or to traps, as a call that
/// never returns does, and those that only such blocks or exceptions lead to. A loop that ends in a
/// trap is not cold, and neither is the entry.
pub fn cold_blocks(func: &Function, cfg: &Cfg) -> EntitySet<Block> {
    let mut cold = EntitySet::new();
    let mut doomed = EntitySet::new();
    for &block in cfg.order().iter().rev() {
        let opcode = func.dfg.insts[terminator(func, block)].opcode();
        let leads_to_doom = || edges_of(func, block).all(|edge| doomed.contains(edge.to(func)));
        if func.is_effectively_cold(block) || opcode.is_branch() && leads_to_doom() {
            doomed.insert(block);
        }
    }
    // Where all paths are doomed, as in a `main` that calls `exit`, that tells none from another.
    let is_telling = cfg.order().first().is_some_and(|&entry| !doomed.contains(entry));
    for &block in cfg.order().iter().skip(1) {
        let is_seldom_entered = cfg.preds(block).iter().all(|edge| {
            let is_exception = edge.leaves_call(func)
                && edge.index as usize + 1 < edges_of(func, edge.from).count();
            is_exception || cold.contains(edge.from) || cfg.rank(edge.from) >= cfg.rank(block)
        });
        if func.layout.is_cold(block) || is_seldom_entered || is_telling && doomed.contains(block) {
            cold.insert(block);
        }
    }
    cold
}
