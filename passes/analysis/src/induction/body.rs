//! The blocks and edges of one loop.

use std::sync::Arc;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, Inst};
use smallvec::SmallVec;

use crate::control::{Cfg, Edge, Loop};

/// One natural loop of a snapshot of the control flow.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoopBody {
    /// The snapshot.
    pub cfg: Arc<Cfg>,
    /// The block that each iteration starts in.
    pub header: Block,
    /// Its blocks, without those of inner loops, in reverse postorder.
    pub blocks: Vec<Block>,
    /// The edges into the header from outside.
    pub entries: SmallVec<[Edge; 2]>,
    /// Those from inside.
    pub back_edges: SmallVec<[Edge; 2]>,
    /// No cycle lies inside it, reducible or not.
    pub is_innermost: bool,
    /// The position in [`all`](Self::all) of the loop that it lies in.
    pub parent: Option<usize>,
    id: Loop,
}

impl LoopBody {
    /// All the loops of `cfg`, inner ones first.
    pub fn all(cfg: &Arc<Cfg>) -> Vec<Self> {
        if !cfg.has_cycle() {
            return Vec::new();
        }
        let loops = cfg.loops();
        let describe = |id| {
            let header = loops.header(id);
            let edges = cfg.preds(header).iter().copied();
            let (back_edges, entries) = edges.partition(|edge| loops.contains(id, edge.from));
            let parent = loops.parent(id).map(Loop::index);
            let cfg = cfg.clone();
            let blocks = Vec::new();
            Self { cfg, header, blocks, entries, back_edges, is_innermost: true, parent, id }
        };
        let mut bodies: Vec<_> = loops.iter().map(describe).collect();
        for &block in cfg.order() {
            let Some(id) = loops.innermost(block) else { continue };
            bodies[id.index()].blocks.push(block);
            let surrounding = if block == loops.header(id) { loops.parent(id) } else { Some(id) };
            if let Some(surrounding) = surrounding.filter(|_| cfg.starts_cycle(block)) {
                bodies[surrounding.index()].is_innermost = false;
            }
        }
        bodies
    }

    /// Whether `block` is in this loop or an inner one.
    pub fn contains(&self, block: Block) -> bool {
        self.cfg.loops().contains(self.id, block)
    }

    /// Whether `block` is in a loop that this one is not in.
    pub fn is_in_another(&self, block: Block) -> bool {
        let loops = self.cfg.loops();
        loops.innermost(block).is_some_and(|other| !loops.contains(other, self.header))
    }

    /// Whether every iteration that goes round again passes `block`.
    pub fn is_on_every_iteration(&self, block: Block) -> bool {
        self.back_edges.iter().all(|edge| self.cfg.dominators().dominates(block, edge.from))
    }

    /// The instructions of [`blocks`](Self::blocks), each with its block.
    pub fn insts<'a>(&'a self, func: &'a Function) -> impl Iterator<Item = (Block, Inst)> + 'a {
        let insts = |&block| func.layout.block_insts(block).map(move |inst| (block, inst));
        self.blocks.iter().flat_map(insts)
    }
}
