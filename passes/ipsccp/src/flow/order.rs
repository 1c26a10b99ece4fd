//! An order of blocks in which what holds on an edge can be handed down to all that it dominates.
//!
//! Blocks form a tree whose ancestors are dominators. It is the dominator tree of a reducible
//! function. In another, loop headers hang from the entry, which forgets facts but invents none.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockCall, Function};

/// A reachable block's place in the tree.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) block: Block,
    pub(super) depth: u32,
}

/// The reachable blocks, parents first, and sources of edges before their targets except round loops.
pub(super) struct Order {
    pub(super) visits: Vec<Visit>,
    /// Whether every path to the block takes one and the same edge from its parent.
    pub(super) has_one_way_in: SecondaryMap<Block, bool>,
}

/// A block, named by its position in reverse postorder.
#[derive(Clone, Copy, Default)]
struct Node {
    parent: usize,
    /// A far ancestor, chosen so that any ancestor is a logarithmic number of hops away.
    shortcut: usize,
    depth: u32,
    ways_in: u32,
}

/// The edges out of `block`.
pub(crate) fn edges(func: &Function, block: Block) -> &[BlockCall] {
    let dfg = &func.dfg;
    let terminator = func.layout.last_inst(block).map(|inst| &dfg.insts[inst]);
    terminator.map_or(&[], |data| data.branch_destination(&dfg.jump_tables, &dfg.exception_tables))
}

/// The blocks that a path from the entry reaches. The first edge of a branch leads to earlier ones,
/// which tends to put the body of a loop before what follows it.
pub(crate) fn reverse_postorder(func: &Function) -> Vec<Block> {
    let mut is_seen = vec![false; func.dfg.num_blocks()];
    let mut order = Vec::with_capacity(is_seen.len());
    let mut path = Vec::from_iter(func.layout.entry_block().map(|b| (b, edges(func, b).iter())));
    while let Some((block, rest)) = path.last_mut() {
        match rest.next_back().map(|edge| edge.block(&func.dfg.value_lists)) {
            Some(next) if std::mem::replace(&mut is_seen[next.index()], true) => {}
            Some(next) => path.push((next, edges(func, next).iter())),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

impl Order {
    pub(super) fn of(func: &Function) -> Self {
        let blocks = reverse_postorder(func);
        let mut position = vec![0; func.dfg.num_blocks()];
        for (index, block) in blocks.iter().enumerate() {
            position[block.index()] = index;
        }
        let mut links = Vec::with_capacity(2 * blocks.len());
        for (from, &block) in blocks.iter().enumerate() {
            let targets = edges(func, block).iter().map(|edge| edge.block(&func.dfg.value_lists));
            links.extend(targets.map(|to| (from, position[to.index()])));
        }
        let mut tree = Tree::grow(vec![Node::default(); blocks.len()], &links);
        let back_links = || links.iter().filter(|(from, to)| to <= from);
        if back_links().any(|&(from, to)| tree.common_ancestor(from, to) != to) {
            let mut nodes = vec![Node::default(); blocks.len()];
            back_links().for_each(|&(_, header)| nodes[header].ways_in = 2);
            tree = Tree::grow(nodes, &links);
        }

        // A subtree takes consecutive places, and siblings keep their order.
        let mut sizes = vec![1; blocks.len()];
        for (index, node) in tree.0.iter().enumerate().skip(1).rev() {
            sizes[node.parent] += sizes[index];
        }
        let mut next_place = vec![0; blocks.len()];
        let mut visits = Vec::from_iter(blocks.iter().map(|&block| Visit { block, depth: 0 }));
        let mut has_one_way_in = SecondaryMap::new();
        has_one_way_in.resize(func.dfg.num_blocks());
        for (index, (node, &block)) in tree.0.iter().zip(&blocks).enumerate() {
            let place = next_place[node.parent];
            next_place[node.parent] += sizes[index];
            next_place[index] = place + 1;
            visits[place] = Visit { block, depth: node.depth };
            has_one_way_in[block] = node.ways_in == 1;
        }
        Self { visits, has_one_way_in }
    }
}

struct Tree(Vec<Node>);

impl Tree {
    /// Hangs each node from the nearest common ancestor of its earlier predecessors. `links` are sorted.
    fn grow(nodes: Vec<Node>, links: &[(usize, usize)]) -> Self {
        let mut tree = Self(nodes);
        let mut links = links.iter().peekable();
        for from in 0..tree.0.len() {
            if from != 0 {
                tree.attach(from);
            }
            while let Some(&(_, to)) = links.next_if(|link| link.0 == from) {
                if to > from {
                    let Node { parent, ways_in, .. } = tree.0[to];
                    tree.0[to].parent =
                        if ways_in == 0 { from } else { tree.common_ancestor(parent, from) };
                    tree.0[to].ways_in += 1;
                }
            }
        }
        tree
    }

    fn attach(&mut self, index: usize) {
        let parent = self.0[self.0[index].parent];
        let far = self.0[parent.shortcut];
        let are_even = parent.depth - far.depth == far.depth - self.0[far.shortcut].depth;
        let node = &mut self.0[index];
        node.shortcut = if are_even { far.shortcut } else { node.parent };
        node.depth = parent.depth + 1;
    }

    fn common_ancestor(&self, mut a: usize, mut b: usize) -> usize {
        let nodes = &self.0;
        if nodes[a].depth < nodes[b].depth {
            (a, b) = (b, a);
        }
        while nodes[a].depth > nodes[b].depth {
            let Node { parent, shortcut, .. } = nodes[a];
            a = if nodes[shortcut].depth >= nodes[b].depth { shortcut } else { parent };
        }
        while a != b {
            (a, b) = match nodes[a].shortcut == nodes[b].shortcut {
                true => (nodes[a].parent, nodes[b].parent),
                false => (nodes[a].shortcut, nodes[b].shortcut),
            };
        }
        a
    }
}
