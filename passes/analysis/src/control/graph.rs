//! A snapshot of the reachable control flow.
//!
//! Unlike Cranelift's own graph it tells parallel edges apart, which editing block parameters needs,
//! and it is a few flat arrays, which makes it cheap to build again after an edit.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, Function};

use super::edges::{Edge, destinations, terminator};

const UNREACHED: u32 = u32::MAX;

/// The blocks that the entry reaches, and the edges between them.
#[derive(Debug)]
pub struct FlowGraph {
    order: Vec<Block>,
    /// By the number of the block.
    rank: Vec<u32>,
    /// The blocks as the search found them, each with the position here of the one that led to it.
    pub(super) tree: Vec<(Block, u32)>,
    /// The edges, grouped by the rank of the block that they enter, and where each group starts.
    edges: Vec<Edge>,
    starts: Vec<u32>,
    /// The blocks that some edge goes back to.
    cycle_starts: EntitySet<Block>,
    has_cycle: bool,
}

impl FlowGraph {
    pub(super) fn new(func: &Function) -> Self {
        let count = func.dfg.num_blocks();
        let mut rank = vec![UNREACHED; count];
        let mut order = Vec::with_capacity(count);
        let mut tree = Vec::with_capacity(count);
        let mut found = Vec::<(Edge, Block)>::with_capacity(2 * count);
        // For each open block: its position in `tree`, and its edges that are yet to be followed.
        let mut stack = Vec::with_capacity(count);
        let mut open = |from: Block, parent: u32, rank: &mut [u32]| {
            rank[from.index()] = 0;
            tree.push((from, parent));
            let branch = terminator(func, from);
            (tree.len() as u32 - 1, from, branch, destinations(func, branch).iter())
        };
        stack.extend(func.layout.entry_block().map(|entry| open(entry, 0, &mut rank)));
        while let Some((position, from, branch, rest)) = stack.last_mut() {
            // The first edge is followed last, which tends to put a loop's body before what follows it.
            let Some(call) = rest.next_back() else {
                order.push(*from);
                stack.pop();
                continue;
            };
            let to = call.block(&func.dfg.value_lists);
            found.push((Edge { from: *from, branch: *branch, index: rest.len() as u32 }, to));
            if rank[to.index()] == UNREACHED {
                let below = open(to, *position, &mut rank);
                stack.push(below);
            }
        }
        order.reverse();
        for (position, block) in order.iter().enumerate() {
            rank[block.index()] = position as u32;
        }
        let mut starts = vec![0_u32; order.len() + 2];
        let mut cycle_starts = EntitySet::new();
        for (edge, to) in &found {
            starts[rank[to.index()] as usize + 2] += 1;
            if rank[to.index()] <= rank[edge.from.index()] {
                cycle_starts.insert(*to);
            }
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut edges: Vec<_> = found.iter().map(|&(edge, _)| edge).collect();
        for (edge, to) in found.into_iter().rev() {
            let free = &mut starts[rank[to.index()] as usize + 1];
            edges[*free as usize] = edge;
            *free += 1;
        }
        Self { order, rank, tree, edges, starts, has_cycle: !cycle_starts.is_empty(), cycle_starts }
    }

    /// Whether `func` has exactly these edges, from the same branches.
    pub(super) fn matches(&self, func: &Function) -> bool {
        let layout = &func.layout;
        let mut edge_count = 0;
        let has_its_preds = |&block: &Block| {
            let Some(branch) = layout.last_inst(block) else { return false };
            edge_count += destinations(func, branch).len();
            self.preds(block).iter().all(|edge| {
                layout.last_inst(edge.from) == Some(edge.branch)
                    && (destinations(func, edge.branch).get(edge.index as usize))
                        .is_some_and(|call| call.block(&func.dfg.value_lists) == block)
            })
        };
        layout.entry_block() == self.order.first().copied()
            && self.order.iter().all(has_its_preds)
            && edge_count == self.edges.len()
    }

    /// The reachable blocks in reverse postorder, where a block comes before all that it dominates.
    pub fn order(&self) -> &[Block] {
        &self.order
    }

    /// The position of a reachable block in that order.
    pub fn rank(&self, block: Block) -> u32 {
        self.rank.get(block.index()).copied().unwrap_or(UNREACHED)
    }

    /// Whether the entry reaches `block`. It does not reach one made since the snapshot.
    pub fn reaches(&self, block: Block) -> bool {
        self.rank(block) != UNREACHED
    }

    /// The edges from reachable blocks into `block`.
    pub fn preds(&self, block: Block) -> &[Edge] {
        match self.rank(block) {
            UNREACHED => &[],
            rank => {
                let [start, end] = [0, 1].map(|next| self.starts[rank as usize + next] as usize);
                &self.edges[start..end]
            }
        }
    }

    /// Whether so many edges enter `block` that each parameter of it is expensive, as in a dispatch loop.
    pub fn is_wide(&self, block: Block) -> bool {
        self.preds(block).len() > 12
    }

    /// Whether any edge goes back.
    pub fn has_cycle(&self) -> bool {
        self.has_cycle
    }

    /// How many blocks the function had made, reached or not.
    pub(super) fn capacity(&self) -> usize {
        self.rank.len()
    }

    /// Whether some edge goes back to `block`, so that it starts a cycle, reducible or not.
    pub fn starts_cycle(&self, block: Block) -> bool {
        self.cycle_starts.contains(block)
    }
}
