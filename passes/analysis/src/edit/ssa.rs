//! SSA form for a variable that is assigned in several blocks.
//!
//! Definitions can meet only in the iterated dominance frontier of their blocks (Cytron et al.). A
//! block there gets a parameter only once a use needs it, and a use finds its definition by binary
//! search in the dominator tree's preorder, so a variable costs nothing for the blocks it lives through.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityList, ListPool, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Value};
use rustc_hash::FxHashSet;

use crate::control::{Cfg, Dominators};

/// How many blocks a frontier may hold on average. Only loops nested hundreds deep exceed it.
const MAX_MEAN_FRONTIER: usize = 64;

/// What is known of one block for the variable at hand.
#[derive(Clone, Copy, Default)]
struct Point {
    /// The variable's value at the end of the block, if the block assigns it.
    assigned: PackedOption<Value>,
    is_join: bool,
    param: PackedOption<Value>,
}

/// Puts variables into SSA form, one after another, while the edges stay as they are.
pub struct SsaBuilder<'a> {
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    frontiers: SecondaryMap<Block, EntityList<Block>>,
    pool: ListPool<Block>,
    points: SecondaryMap<Block, Point>,
    /// The blocks that assign the variable or join its values.
    marked: Vec<Block>,
    /// From each of these positions in the preorder on, the nearest marked dominator.
    spans: Vec<(u32, Option<Block>)>,
    /// The joins that have a parameter, in the order made.
    joins: Vec<Block>,
}

impl<'a> SsaBuilder<'a> {
    /// A builder for the function whose graph is `cfg`.
    pub fn new(cfg: &'a Cfg) -> Self {
        Self::within(cfg, usize::MAX).expect("there is no limit")
    }

    /// `None` if the function's shape would make the work quadratic.
    pub fn if_cheap(cfg: &'a Cfg) -> Option<Self> {
        Self::within(cfg, MAX_MEAN_FRONTIER * cfg.order().len())
    }

    fn within(cfg: &'a Cfg, mut budget: usize) -> Option<Self> {
        let dominators = cfg.dominators();
        let mut frontiers = SecondaryMap::<Block, EntityList<Block>>::new();
        let mut pool = ListPool::new();
        for &join in cfg.order().iter().filter(|&&block| cfg.preds(block).len() > 1) {
            for edge in cfg.preds(join) {
                let mut runner = edge.from;
                while Some(runner) != dominators.parent(join)
                    && frontiers[runner].as_slice(&pool).last() != Some(&join)
                {
                    budget = budget.checked_sub(1)?;
                    frontiers[runner].push(join, &mut pool);
                    runner = dominators.parent(runner)?;
                }
            }
        }
        let (points, marked, spans, joins) = Default::default();
        Some(Self { cfg, dominators, frontiers, pool, points, marked, spans, joins })
    }

    /// Starts on a variable that has these values at the ends of these blocks.
    pub fn start(&mut self, assignments: impl IntoIterator<Item = (Block, Value)>) {
        self.marked.drain(..).for_each(|block| self.points[block] = Point::default());
        for (block, value) in assignments.into_iter().filter(|&(block, _)| self.cfg.reaches(block))
        {
            if self.points[block].assigned.is_none() {
                self.marked.push(block);
            }
            self.points[block].assigned = value.into();
        }
        let mut next = 0;
        while let Some(&block) = self.marked.get(next) {
            next += 1;
            for &join in self.frontiers[block].as_slice(&self.pool) {
                let point = &mut self.points[join];
                if !std::mem::replace(&mut point.is_join, true) && point.assigned.is_none() {
                    self.marked.push(join);
                }
            }
        }
        self.index_marked();
    }

    fn index_marked(&mut self) {
        let subtree = |block| self.dominators.subtree(block);
        self.marked.sort_unstable_by_key(|&block| subtree(block).start);
        self.spans.clear();
        self.spans.push((0, None));
        let mut open = Vec::new();
        for block in self.marked.iter().copied().map(Some).chain([None]) {
            let start = block.map_or(u32::MAX, |block| subtree(block).start);
            while let Some(closed) = open.pop_if(|outer| subtree(*outer).end <= start) {
                self.spans.push((subtree(closed).end, open.last().copied()));
            }
            self.spans.push((start, block));
            open.extend(block);
        }
    }

    /// The variable's value at the start of `block`. It is `initial` where nothing has assigned it.
    pub fn value_before(&mut self, func: &mut Function, block: Block, initial: Value) -> Value {
        match self.dominators.parent(block) {
            _ if self.points[block].is_join => self.param(func, block, initial),
            Some(parent) => self.value_after(func, parent, initial),
            None => initial,
        }
    }

    /// The joins that would get a parameter for uses at the starts of `users`, unless one `is_full`.
    pub fn joins_for(
        &self,
        users: impl IntoIterator<Item = Block>,
        is_full: impl Fn(Block) -> bool,
    ) -> Option<Vec<Block>> {
        let after =
            |block| self.source_after(block).filter(|&it| self.points[it].assigned.is_none());
        let before = |block: Block| match self.points[block].is_join {
            true => Some(block),
            false => after(self.dominators.parent(block)?),
        };
        let mut pending: Vec<_> = users.into_iter().filter_map(before).collect();
        let mut joins = FxHashSet::default();
        while let Some(join) = pending.pop() {
            if is_full(join) {
                return None;
            } else if joins.insert(join) {
                pending.extend(self.cfg.preds(join).iter().filter_map(|edge| after(edge.from)));
            }
        }
        Some(joins.into_iter().collect())
    }

    /// The block that gives the variable its value at the end of `block`.
    fn source_after(&self, block: Block) -> Option<Block> {
        let position = self.dominators.subtree(block).start;
        self.spans[self.spans.partition_point(|&(start, _)| start <= position) - 1].1
    }

    fn value_after(&mut self, func: &mut Function, block: Block, initial: Value) -> Value {
        let Some(source) = self.source_after(block) else { return initial };
        self.points[source].assigned.expand().unwrap_or_else(|| self.param(func, source, initial))
    }

    fn param(&mut self, func: &mut Function, join: Block, like: Value) -> Value {
        self.points[join].param.expand().unwrap_or_else(|| {
            let ty = func.dfg.value_type(like);
            let param = func.dfg.append_block_param(join, ty);
            self.points[join].param = param.into();
            self.joins.push(join);
            param
        })
    }

    /// Gives the variable's new parameters their arguments, and returns them.
    pub fn finish(&mut self, func: &mut Function, initial: Value) -> Vec<Value> {
        let mut params = Vec::new();
        while let Some(join) = self.joins.pop() {
            params.extend(self.points[join].param.expand());
            for edge in self.cfg.preds(join) {
                let arg = self.value_after(func, edge.from, initial);
                edge.push_arg(func, arg);
                debug_assert_eq!(edge.each_arg(func).count(), func.dfg.num_block_params(join));
            }
        }
        params
    }
}
