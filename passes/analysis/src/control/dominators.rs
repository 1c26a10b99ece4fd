//! The dominator tree, by the Semi-NCA algorithm of Georgiadis and Tarjan.

use std::ops::Range;

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::Block;

use super::FlowGraph;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    parent: PackedOption<Block>,
    /// The position in a preorder of the tree, and the size of the subtree, which follows it there.
    position: u32,
    size: u32,
}

/// Which reachable blocks lie on every path to which.
#[derive(Debug)]
pub struct Dominators {
    nodes: SecondaryMap<Block, Node>,
    preorder: Vec<Block>,
}

impl Dominators {
    pub(super) fn new(cfg: &FlowGraph) -> Self {
        let mut nodes = SecondaryMap::<Block, Node>::new();
        nodes.resize(cfg.capacity());
        for (&(block, _), parent) in cfg.tree.iter().zip(immediate_dominators(cfg)).skip(1) {
            nodes[block].parent = cfg.tree[parent as usize].0.into();
        }
        for &block in cfg.order().iter().rev() {
            nodes[block].size += 1;
            if let Some(parent) = nodes[block].parent.expand() {
                nodes[parent].size += nodes[block].size;
            }
        }
        let mut preorder = cfg.order().to_vec();
        let mut next_free = vec![1; preorder.len()];
        for &block in cfg.order() {
            if let Some(parent) = nodes[block].parent.expand() {
                let free = &mut next_free[cfg.rank(parent) as usize];
                nodes[block].position = nodes[parent].position + *free;
                *free += nodes[block].size;
            }
            preorder[nodes[block].position as usize] = block;
        }
        let this = Self { nodes, preorder };
        debug_assert!(cfg.order().iter().all(|&block| {
            let passes = |up| cfg.preds(block).iter().all(|edge| this.dominates(up, edge.from));
            this.parent(block).is_none_or(passes)
        }));
        this
    }

    /// The immediate dominator, which the entry lacks.
    pub fn parent(&self, block: Block) -> Option<Block> {
        self.nodes[block].parent.expand()
    }

    /// Whether every path to the reachable block `b` goes through `a`. A block dominates itself.
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.nodes[b].position.wrapping_sub(self.nodes[a].position) < self.nodes[a].size
    }

    /// The positions in the preorder of the blocks that `block` dominates, itself first.
    pub fn subtree(&self, block: Block) -> Range<u32> {
        let Node { position, size, .. } = self.nodes[block];
        position..position + size
    }

    /// A preorder of the tree in which, as in reverse postorder, only back edges go backwards.
    pub fn preorder(&self) -> &[Block] {
        &self.preorder
    }
}

/// For each block of the search tree, the position there of its immediate dominator.
fn immediate_dominators(cfg: &FlowGraph) -> Vec<u32> {
    let mut found_at = vec![0_u32; cfg.capacity()];
    for (position, &(block, _)) in cfg.tree.iter().enumerate() {
        found_at[block.index()] = position as u32;
    }
    let mut dominator: Vec<u32> = cfg.tree.iter().map(|&(_, parent)| parent).collect();
    let mut ancestor = dominator.clone();
    let mut semi: Vec<u32> = (0..cfg.tree.len() as u32).collect();
    // The least semidominator on the compressed path from each block up to its `ancestor`.
    let mut least = semi.clone();
    let mut path = Vec::with_capacity(cfg.tree.len());
    for current in (1..cfg.tree.len()).rev() {
        for edge in cfg.preds(cfg.tree[current].0) {
            let pred = found_at[edge.from.index()] as usize;
            let mut top = pred;
            while top > current && ancestor[top] as usize > current {
                path.push(top);
                top = ancestor[top] as usize;
            }
            while let Some(below) = path.pop() {
                least[below] = least[below].min(least[top]);
                ancestor[below] = ancestor[top];
                top = below;
            }
            semi[current] = semi[current].min(least[pred]);
        }
        least[current] = semi[current];
    }
    for current in 1..cfg.tree.len() {
        while dominator[current] > semi[current] {
            dominator[current] = dominator[dominator[current] as usize];
        }
    }
    dominator
}
