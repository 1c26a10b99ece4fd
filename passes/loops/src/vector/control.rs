//! Which paths an iteration can take through a loop's blocks.

use clipo_analysis::{LoopBody, edges_of};
use cranelift_codegen::ir::{Block, Function};

/// Whether an iteration can go from `from` along an edge to `goal`, and pass none of `avoided`.
fn reaches(func: &Function, body: &LoopBody, from: Block, avoided: &[Block], goal: Block) -> bool {
    let mut reached = vec![from];
    // The blocks are in reverse postorder, so each has been reached before it is looked at.
    for &block in body.blocks.iter().filter(|block| !avoided.contains(block)) {
        if reached.contains(&block) {
            let targets = edges_of(func, block).map(|edge| edge.to(func));
            if targets.inspect(|&to| reached.push(to)).any(|to| to == goal) {
                return true;
            }
        }
    }
    false
}

/// Whether one iteration can run `first`, and then or with it `second`.
pub(super) fn may_follow(func: &Function, body: &LoopBody, first: Block, second: Block) -> bool {
    first == second || second != body.header && reaches(func, body, first, &[], second)
}

/// Whether every iteration runs one of `blocks`.
pub(super) fn cover_all_paths(func: &Function, body: &LoopBody, blocks: &[Block]) -> bool {
    blocks.iter().any(|&block| body.is_on_every_iteration(block))
        || !reaches(func, body, body.header, blocks, body.header)
}
