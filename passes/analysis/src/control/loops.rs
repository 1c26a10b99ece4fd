//! Natural loops. A cycle with several entries is not one.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::Block;

use super::{Dominators, FlowGraph};

/// A loop. It has a lower number than those that it is inside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

#[derive(Debug)]
struct LoopData {
    header: Block,
    parent: Option<Loop>,
    depth: u32,
    /// The position in a preorder of the forest, and the size of the subtree, which follows it there.
    position: u32,
    size: u32,
}

/// The forest of a function's loops.
#[derive(Debug, Default)]
pub struct Loops {
    loops: PrimaryMap<Loop, LoopData>,
    innermost: SecondaryMap<Block, PackedOption<Loop>>,
}

impl Loops {
    pub(super) fn new(cfg: &FlowGraph, dominators: &Dominators) -> Self {
        let mut this = Self::default();
        // A union-find forest that leads to the outermost loop found so far.
        let mut outer = PrimaryMap::<Loop, Loop>::new();
        let mut stack = Vec::new();
        let sources = |block| cfg.preds(block).iter().map(|edge| edge.from);
        for &header in cfg.order().iter().rev() {
            stack.extend(sources(header).filter(|&latch| dominators.dominates(header, latch)));
            if stack.is_empty() {
                continue;
            }
            let new =
                this.loops.push(LoopData { header, parent: None, depth: 1, position: 0, size: 1 });
            outer.push(new);
            this.innermost[header] = new.into();
            while let Some(block) = stack.pop() {
                let Some(mut inner) = this.innermost(block) else {
                    this.innermost[block] = new.into();
                    stack.extend(sources(block));
                    continue;
                };
                while outer[inner] != inner {
                    outer[inner] = outer[outer[inner]];
                    inner = outer[inner];
                }
                if inner != new {
                    outer[inner] = new;
                    this.loops[inner].parent = Some(new);
                    this.loops[new].size += this.loops[inner].size;
                    stack.extend(sources(this.header(inner)));
                }
            }
        }
        this.number();
        this
    }

    fn number(&mut self) {
        let mut next_root = 0;
        let mut next_child = SecondaryMap::<Loop, u32>::new();
        for id in self.loops.keys().rev() {
            let parent = self.parent(id);
            self.loops[id].depth += parent.map_or(0, |parent| self.loops[parent].depth);
            let next = parent.map_or(&mut next_root, |parent| &mut next_child[parent]);
            self.loops[id].position = *next;
            *next += self.loops[id].size;
            next_child[id] = self.loops[id].position + 1;
        }
    }

    /// The loops, inner ones first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Loop> + use<> {
        self.loops.keys()
    }

    /// The smallest loop that `block` is in.
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost[block].expand()
    }

    /// The block by which the loop is entered.
    pub fn header(&self, id: Loop) -> Block {
        self.loops[id].header
    }

    /// The smallest loop round this one.
    pub fn parent(&self, id: Loop) -> Option<Loop> {
        self.loops[id].parent
    }

    /// How many loops `block` is in.
    pub fn depth(&self, block: Block) -> u32 {
        self.innermost(block).map_or(0, |id| self.loops[id].depth)
    }

    /// Whether `block` is in the loop `id` or in one inside it.
    pub fn contains(&self, id: Loop, block: Block) -> bool {
        let outer = &self.loops[id];
        (self.innermost(block)).is_some_and(|inner| {
            self.loops[inner].position.wrapping_sub(outer.position) < outer.size
        })
    }
}
