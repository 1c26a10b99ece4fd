//! A snapshot of the reachable control flow.
//!
//! Unlike Cranelift's own graph it tells parallel edges apart, which editing block parameters needs,
//! and it is a few flat arrays, which makes it cheap to build again after an edit.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst};

use super::Edge;
use super::edges::destinations;

const UNREACHED: u32 = u32::MAX;
/// The rank of a block while the search is below it.
const OPEN: u32 = u32::MAX - 1;

/// The blocks that the entry reaches, and the edges between them.
pub(crate) struct Cfg {
    order: Vec<Block>,
    rank: SecondaryMap<Block, u32>,
    /// The blocks as the search found them, each with the position here of the one that led to it.
    pub(super) tree: Vec<(Block, u32)>,
    /// The edges, grouped by the number of the block that they enter, and where each group starts.
    edges: Vec<Edge>,
    starts: Vec<u32>,
    has_cycle: bool,
}

impl Cfg {
    pub(crate) fn new(func: &Function) -> Self {
        let count = func.dfg.num_blocks();
        let mut rank = SecondaryMap::with_default(UNREACHED);
        rank.resize(count);
        let (mut order, mut tree) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let mut found = Vec::<(Edge, Block)>::with_capacity(2 * count);
        let mut starts = vec![0_u32; count + 2];
        let visit = |from, position| {
            let branch = func.layout.last_inst(from).expect("a block ends in a terminator");
            (Edge { from, branch, index: 0 }, destinations(func, branch), position)
        };
        let (mut stack, mut has_cycle) = (Vec::with_capacity(count.min(64)), false);
        if let Some(entry) = func.layout.entry_block() {
            rank[entry] = OPEN;
            tree.push((entry, 0));
            stack.push(visit(entry, 0));
        }
        while let Some((edge, calls, position)) = stack.last_mut() {
            let Some(call) = calls.get(edge.index as usize) else {
                rank[edge.from] = 0;
                order.push(edge.from);
                stack.pop();
                continue;
            };
            let to = call.block(&func.dfg.value_lists);
            found.push((*edge, to));
            starts[to.index() + 2] += 1;
            edge.index += 1;
            has_cycle |= rank[to] == OPEN;
            if rank[to] == UNREACHED {
                rank[to] = OPEN;
                tree.push((to, *position));
                stack.push(visit(to, tree.len() as u32 - 1));
            }
        }
        order.reverse();
        for (position, &block) in order.iter().enumerate() {
            rank[block] = position as u32;
        }
        for index in 2..starts.len() {
            starts[index] += starts[index - 1];
        }
        let blank = Edge { from: Block::new(0), branch: Inst::new(0), index: 0 };
        let mut edges = vec![blank; found.len()];
        for (edge, to) in found {
            edges[starts[to.index() + 1] as usize] = edge;
            starts[to.index() + 1] += 1;
        }
        Self { order, rank, tree, edges, starts, has_cycle }
    }

    /// The reachable blocks in reverse postorder, where a block comes before all that it dominates.
    pub(crate) fn order(&self) -> &[Block] {
        &self.order
    }

    /// The position of a reachable block in that order.
    pub(crate) fn rank(&self, block: Block) -> u32 {
        self.rank[block]
    }

    /// Whether the entry reaches `block`. It does not reach one made since the snapshot.
    pub(crate) fn reaches(&self, block: Block) -> bool {
        self.rank[block] != UNREACHED
    }

    /// The edges from reachable blocks into `block`.
    pub(crate) fn preds(&self, block: Block) -> &[Edge] {
        match self.reaches(block) {
            true => {
                let [start, end] = [0, 1].map(|next| self.starts[block.index() + next] as usize);
                &self.edges[start..end]
            }
            false => &[],
        }
    }

    pub(crate) fn has_cycle(&self) -> bool {
        self.has_cycle
    }

    /// How many blocks the function had made, reached or not.
    pub(super) fn capacity(&self) -> usize {
        self.starts.len() - 2
    }

    /// Whether some edge goes back to `block`, so that it starts a cycle, reducible or not.
    pub(crate) fn starts_cycle(&self, block: Block) -> bool {
        self.preds(block).iter().any(|edge| self.rank(edge.from) >= self.rank(block))
    }
}
