//! How often each block runs in one activation, after Wu and Larus ("Static Branch Frequency and
//! Program Profile Analysis", 1994).

use std::sync::Arc;

use clipo_ir::{Body, Derived};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

use super::{Cfg, Edge, Loop, cold_blocks, probability};

/// Loops that are nested deeper are taken to run once, which keeps the work linear.
const MAX_DEPTH: u32 = 12;
/// The most iterations that a loop is taken to run.
const MAX_ITERATIONS: f32 = 1e6;

/// A block is rare if it is estimated to run less often than this in one activation,
const RARE: f32 = 1.0 / 1024.0;
/// or if it is less than this share of a profile.
const RARE_SHARE: f32 = 1e-6;

#[derive(Clone, Copy, Debug, Default)]
struct BlockData {
    frequency: f32,
    /// Where the probabilities of its edges start.
    first_edge: u32,
    is_measured: bool,
}

/// The estimated frequency of each block and edge, where the entry's is 1.
#[derive(Debug)]
pub struct Frequencies {
    blocks: SecondaryMap<Block, BlockData>,
    probabilities: Vec<f32>,
}

impl Derived for Frequencies {
    fn derive(body: &Body) -> Self {
        let cfg = Cfg::of(body);
        let cold = cold_blocks(body.func(), &cfg);
        let mut this = Self { blocks: SecondaryMap::new(), probabilities: Vec::new() };
        this.blocks.resize(body.func().dfg.num_blocks());
        for &block in cfg.order() {
            this.blocks[block].first_edge = this.probabilities.len() as u32;
            this.blocks[block].is_measured =
                probability::estimate(body, &cfg, &cold, block, &mut this.probabilities);
        }
        // Inner loops first: one iteration of each tells how likely the next is.
        let mut iterations = SecondaryMap::with_default(1.0);
        let members = blocks_of_loops(&cfg);
        for id in cfg.loops().iter().filter(|&id| !members[id].is_empty()) {
            this.propagate(&cfg, &members[id], &iterations);
            let header = cfg.loops().header(id);
            let back = cfg.preds(header).iter().filter(|edge| cfg.loops().contains(id, edge.from));
            let again: f32 = back.map(|&edge| this.edge(edge)).sum();
            iterations[header] = 1.0 / (1.0 - again).max(1.0 / MAX_ITERATIONS);
        }
        this.propagate(&cfg, cfg.order(), &iterations);
        this
    }
}

/// The blocks of each loop that is not too deep, in order.
fn blocks_of_loops(cfg: &Cfg) -> SecondaryMap<Loop, Vec<Block>> {
    let loops = cfg.loops();
    let mut counted = SecondaryMap::<Loop, Option<Loop>>::new();
    for id in loops.iter().rev() {
        let is_too_deep = loops.depth(loops.header(id)) > MAX_DEPTH;
        counted[id] = loops.parent(id).filter(|_| is_too_deep).map_or(Some(id), |up| counted[up]);
    }
    let mut members = SecondaryMap::<Loop, Vec<Block>>::new();
    for &block in cfg.order() {
        let innermost = loops.innermost(block).and_then(|id| counted[id]);
        std::iter::successors(innermost, |&id| loops.parent(id))
            .for_each(|id| members[id].push(block));
    }
    members
}

impl Frequencies {
    /// Those of `body` as it stands.
    pub fn of(body: &Body) -> Arc<Self> {
        body.derived()
    }

    /// How often `block` runs. One that is newer than this estimate never does.
    pub fn block(&self, block: Block) -> f32 {
        self.blocks[block].frequency
    }

    /// Whether `block` of `body` runs too seldom for faster code to be worth more code.
    pub fn is_rare(&self, body: &Body, block: Block) -> bool {
        match body.counts().entries {
            Some(entries) => entries * self.block(block) < RARE_SHARE,
            None => self.block(block) < RARE || body.func().layout.is_cold(block),
        }
    }

    /// How often `edge` is taken.
    pub fn edge(&self, edge: Edge) -> f32 {
        self.block(edge.from) * self.probability(edge)
    }

    /// In which share of the runs of its block `edge` is taken.
    pub fn probability(&self, edge: Edge) -> f32 {
        self.probabilities[(self.blocks[edge.from].first_edge + edge.index) as usize]
    }

    /// Whether a profile has counted the edges that leave `block`.
    pub fn is_measured(&self, block: Block) -> bool {
        self.blocks[block].is_measured
    }

    /// Lets the first of `blocks` run once, and the others as their forward edges say.
    fn propagate(&mut self, cfg: &Cfg, blocks: &[Block], iterations: &SecondaryMap<Block, f32>) {
        for (position, &block) in blocks.iter().enumerate() {
            let forward =
                cfg.preds(block).iter().filter(|edge| cfg.rank(edge.from) < cfg.rank(block));
            let entered =
                if position == 0 { 1.0 } else { forward.map(|&edge| self.edge(edge)).sum() };
            // The bounds keep ratios finite.
            self.blocks[block].frequency = (entered * iterations[block]).clamp(1e-15, 1e15);
        }
    }
}
