//! Jump threading: an edge that settles the branch of a small block gets a copy of it with no branch.
//!
//! A block that starts a cycle is never copied, since that could give the loop a second entry.

use clipo_analysis::{
    Cfg, Duplicates, Edge, constant_bits, defining_block, definition, for_each_resolved_operand,
    terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, InstructionData, Opcode, Value, ValueDef};
use smallvec::SmallVec;

use super::algebra::evaluate;
use super::conditions::{Condition, Term};
use super::gvn::edge_for;

/// The most instructions that are copied to save a branch.
const MAX_COPIED: usize = 10;
/// How many branches before an edge are asked what they prove.
const MAX_LOOK_BACK: usize = 4;

/// How many copied blocks may have values that are live at the same place.
const MAX_LIVE_COPIES: usize = 8;

/// Threads what it can, and says whether that was anything.
pub(super) fn thread_jumps(editor: &mut FunctionEditor<'_>, cfg: &Cfg, notes: &mut Notes) -> bool {
    let joins = cfg.order().iter().filter(|&&block| cfg.preds(block).len() > 1);
    let mut plans: Vec<_> = joins.flat_map(|&block| plan(editor.func(), cfg, block)).collect();
    if plans.is_empty() || !Duplicates::are_cheap(cfg) {
        return false;
    }
    limit_merges(editor.func(), cfg, &mut plans);
    let mut duplicates = Duplicates::default();
    let mut changed = false;
    for group in plans.chunk_by(|a, b| (a.block, a.taken) == (b.block, b.taken)) {
        let Thread { block, taken, .. } = group[0];
        debug_assert!(!cfg.starts_cycle(block));
        let branch = editor.func().layout.last_inst(block);
        let describe = || format!("gave {} of the edges into {block} a copy of it", group.len());
        if notes.rewrite("jumps threaded", editor.symbol(), branch, describe) {
            let edges: SmallVec<[_; 4]> = group.iter().map(|thread| thread.edge).collect();
            duplicates.copy(editor, block, &edges, taken);
            changed = true;
        }
    }
    if changed {
        duplicates.finish(editor);
    }
    changed
}

/// Drops the plans that would leave too many copied values live at once. Each needs a parameter
/// wherever the copies meet, so along a chain their number would grow with the square of its length.
fn limit_merges(func: &Function, cfg: &Cfg, plans: &mut Vec<Thread>) {
    if plans.len() <= MAX_LIVE_COPIES {
        return;
    }
    // For each block, the rank of the last block that uses one of its values.
    let mut last_use = SecondaryMap::<Block, u32>::new();
    for &block in cfg.order() {
        for inst in func.layout.block_insts(block) {
            for_each_resolved_operand(func, inst, |it| {
                last_use[defining_block(func, it)] = cfg.rank(block)
            });
        }
    }
    let mut live = Vec::<Block>::new();
    plans.retain(|&Thread { block, .. }| {
        live.retain(|&other| other != block && last_use[other] > cfg.rank(block));
        let fits = live.len() < MAX_LIVE_COPIES;
        live.extend(fits.then_some(block));
        fits || last_use[block] <= cfg.rank(block)
    });
}

#[derive(Clone, Copy)]
struct Thread {
    block: Block,
    edge: Edge,
    /// The edge by which control then leaves the block.
    taken: Option<u32>,
}

fn plan(func: &Function, cfg: &Cfg, block: Block) -> Vec<Thread> {
    let branch = terminator(func, block);
    let (InstructionData::Brif { arg, .. } | InstructionData::BranchTable { arg, .. }) =
        func.dfg.insts[branch]
    else {
        return Vec::new();
    };
    if !Duplicates::can_copy(func, block, MAX_COPIED) || cfg.starts_cycle(block) {
        return Vec::new();
    }
    let is_brif = func.dfg.insts[branch].opcode() == Opcode::Brif;
    let thread = |&edge: &Edge| {
        let path = Path::new(func, cfg, block, edge);
        let bits = match is_brif {
            true => path.truth(arg, MAX_DEPTH).map(u64::from),
            false => path.constant(arg, MAX_DEPTH),
        };
        Some(Thread { block, edge, taken: Some(edge_for(func, branch, bits?)) })
    };
    let mut threads: Vec<_> = cfg.preds(block).iter().filter_map(thread).collect();
    threads.sort_by_key(|thread| thread.taken);
    threads
}

/// How many instructions deep a condition is evaluated.
const MAX_DEPTH: u32 = 4;

/// One way into a block, with what is known along it.
struct Path<'a> {
    func: &'a Function,
    block: Block,
    edge: Edge,
    known: SmallVec<[Condition; MAX_LOOK_BACK]>,
}

impl<'a> Path<'a> {
    fn new(func: &'a Function, cfg: &Cfg, block: Block, edge: Edge) -> Self {
        let only_edge_before = |edge: &Edge| match cfg.preds(edge.from) {
            &[only] => Some(only),
            _ => None,
        };
        let edges = std::iter::successors(Some(edge), only_edge_before).take(MAX_LOOK_BACK);
        let known = edges.filter_map(|edge| Condition::on_edge(func, edge)).collect();
        Self { func, block, edge, known }
    }

    /// The argument for `value` if it is a parameter of the block, or else itself.
    fn source(&self, value: Value) -> Value {
        match self.func.dfg.value_def(value) {
            ValueDef::Param(owner, position) if owner == self.block => {
                self.edge.arg(self.func, position).as_value().unwrap_or(value)
            }
            _ => self.func.dfg.resolve_aliases(value),
        }
    }

    fn constant(&self, value: Value, depth: u32) -> Option<u64> {
        let func = self.func;
        let value = self.source(value);
        let fixed =
            || self.known.iter().filter(|it| it.left == value).find_map(|it| it.fixed_value());
        constant_bits(func, value).or_else(fixed).or_else(|| {
            let inst = func.dfg.value_def(value).inst()?;
            let is_local = func.layout.inst_block(inst) == Some(self.block);
            let depth = depth.checked_sub(1).filter(|_| is_local)?;
            let ty = func.dfg.value_type(value);
            evaluate(func, definition(func, value)?, ty, |operand| self.constant(operand, depth))
        })
    }

    /// Whether `value` is other than zero.
    fn truth(&self, value: Value, depth: u32) -> Option<bool> {
        self.constant(value, depth).map(|bits| bits != 0).or_else(|| {
            let asked = Condition::of(self.func, self.source(value));
            // A comparison from before the block cannot name its parameters, as no cycle starts here.
            let right = match asked.right {
                Term::Value(right) => Term::of(self.func, self.source(right)),
                constant => constant,
            };
            let asked = Condition { left: self.source(asked.left), right, ..asked };
            self.known.iter().find_map(|known| known.decides(asked))
        })
    }
}
