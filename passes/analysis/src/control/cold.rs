//! The blocks that seldom run.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, BlockCall, Function};

use super::{Cfg, Edge, destinations, terminator};

/// The blocks that are marked cold, those that lead only to such blocks or to traps, as a call that
/// never returns does, and those that only such blocks or exceptions lead to. A loop that ends in a
/// trap is not cold, and neither is the entry.
pub fn cold_blocks(func: &Function, cfg: &Cfg) -> EntitySet<Block> {
    let mut cold = EntitySet::new();
    if !cfg
        .order()
        .iter()
        .any(|&block| func.is_effectively_cold(block) || has_handlers(func, block))
    {
        return cold;
    }
    let mut doomed = vec![false; func.dfg.num_blocks()];
    for &block in cfg.order().iter().rev() {
        let edges = destinations(func, terminator(func, block));
        let is_doomed = |edge: &BlockCall| doomed[edge.block(&func.dfg.value_lists).index()];
        doomed[block.index()] =
            func.is_effectively_cold(block) || !edges.is_empty() && edges.iter().all(is_doomed);
    }
    // Where all paths are doomed, as in a `main` that calls `exit`, that tells none from another.
    let is_telling = cfg.order().first().is_some_and(|entry| !doomed[entry.index()]);
    for &block in cfg.order().iter().skip(1) {
        let is_seldom_taken = |edge: &Edge| {
            cold.contains(edge.from)
                || cfg.rank(edge.from) >= cfg.rank(block)
                || edge.leaves_call(func)
                    && edge.index as usize + 1 < destinations(func, edge.branch).len()
        };
        if func.layout.is_cold(block)
            || is_telling && doomed[block.index()]
            || cfg.preds(block).iter().all(is_seldom_taken)
        {
            cold.insert(block);
        }
    }
    cold
}

fn has_handlers(func: &Function, block: Block) -> bool {
    !func.dfg.exception_tables.is_empty()
        && func.dfg.insts[terminator(func, block)].exception_table().is_some()
}
