//! `slow-paths`: a cold call goes on in a cold copy of what follows, and so does not rejoin the fast path.
//!
//! ```text
//!     brif v1, block2(v2), block1           brif v1, block2(v2), block1
//! block1 cold:                          block1 cold:
//!     jump block2(call %slow())    =>       jump block5(call %slow())
//! block2(v3):                           block2(v3):      brif v3, block4, block3
//!     brif v3, block4, block3           block5(v6) cold: brif v6, block4, block3
//! ```
//!
//! The fast path then knows all that its checks found and its loads gave, and its values outlive no call.
//! The two paths meet again at a loop's header, at a call that is not cold, and after the last slow path.

use clipo_analysis::{Cfg, Changes, Duplicates, Edge, Features, cold_blocks, edges_of, terminator};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Opcode};

use crate::scalar::simplify;

/// Fewer slow paths cost the fast one too little to be worth a copy.
const MIN_SLOW_PATHS: usize = 4;
/// How many instructions may be copied for each slow path.
const MAX_COPIED_FOR_EACH: usize = 40;
/// And in all. Each value that is live in the copy needs a parameter at each of its joins.
const MAX_COPIED: usize = 2000;

/// The pass `slow-paths`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SlowPaths;

impl FunctionPass for SlowPaths {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(separate_paths))
    }

    fn needs(&self) -> Features {
        Features::BRANCH | Features::CALL
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

/// Whether `block` is marked cold, makes a call, and goes on.
fn is_slow_path(func: &Function, block: Block) -> bool {
    func.layout.is_cold(block)
        && edges_of(func, block).next().is_some()
        && func.layout.block_insts(block).any(|inst| func.dfg.insts[inst].opcode().is_call())
}

/// A copy of a `br_table` would share its table, so its edges could not lead to other copies.
fn can_copy(func: &Function, block: Block) -> bool {
    func.dfg.insts[terminator(func, block)].opcode() != Opcode::BrTable
        && Duplicates::can_copy(func, block, MAX_COPIED)
}

fn separate_paths(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let func = editor.func();
    if func.layout.blocks().filter(|&it| is_slow_path(func, it)).count() < MIN_SLOW_PATHS {
        return;
    }
    let cfg = Cfg::of(editor.body());
    let plan = Plan::of(func, &cfg);
    let describe = || format!("kept {} slow paths apart from the fast one", plan.rejoining);
    if plan.is_worth_it()
        && Duplicates::are_cheap(&cfg)
        && notes.rewrite("functions with slow paths apart", editor.symbol(), None, describe)
    {
        plan.apply(editor, &cfg);
        simplify(editor, 2, notes);
    }
}

#[derive(Default)]
struct Plan {
    /// The blocks of the fast path that get a copy, each after those that lead to it.
    copied: Vec<Block>,
    /// The cold blocks that may run after a slow call.
    slow: EntitySet<Block>,
    /// How many edges lead from those to copies.
    rejoining: usize,
    size: usize,
}

impl Plan {
    fn of(func: &Function, cfg: &Cfg) -> Self {
        let cold = cold_blocks(func, cfg);
        let mut leads_to_slow_path = EntitySet::new();
        for &block in cfg.order().iter().rev().filter(|&&block| !cfg.starts_cycle(block)) {
            let goes_on = edges_of(func, block).any(|it| leads_to_slow_path.contains(it.to(func)));
            let is_passed = || cold.contains(block) || can_copy(func, block);
            if is_slow_path(func, block) || goes_on && is_passed() {
                leads_to_slow_path.insert(block);
            }
        }
        let mut plan = Self::default();
        let mut is_copied = EntitySet::new();
        for &block in cfg.order().iter().filter(|&&block| !cfg.starts_cycle(block)) {
            let sources = || cfg.preds(block).iter().map(|edge| edge.from);
            let rejoining = sources().filter(|&from| plan.slow.contains(from)).count();
            let follows_call = rejoining > 0 || sources().any(|from| is_copied.contains(from));
            if cold.contains(block) {
                if follows_call || is_slow_path(func, block) {
                    plan.slow.insert(block);
                }
            } else if follows_call && leads_to_slow_path.contains(block) && plan.size < MAX_COPIED {
                is_copied.insert(block);
                plan.copied.push(block);
                plan.rejoining += rejoining;
                plan.size += func.layout.block_insts(block).count();
            }
        }
        plan
    }

    fn is_worth_it(&self) -> bool {
        // The last slow path rejoins as before.
        self.rejoining + 1 >= MIN_SLOW_PATHS && self.size <= MAX_COPIED_FOR_EACH * self.rejoining
    }

    fn apply(&self, editor: &mut FunctionEditor<'_>, cfg: &Cfg) {
        let mut duplicates = Duplicates::default();
        let mut copies = SecondaryMap::<Block, Option<Block>>::new();
        for &block in &self.copied {
            let slow_edge = |&edge: &Edge| match copies[edge.from] {
                Some(from) => Some(Edge { from, branch: terminator(editor.func(), from), ..edge }),
                None => self.slow.contains(edge.from).then_some(edge),
            };
            let edges: Vec<_> = cfg.preds(block).iter().filter_map(slow_edge).collect();
            let copy = duplicates.copy(editor, block, &edges, None);
            editor.func_mut().layout.set_cold(copy);
            copies[block] = Some(copy);
        }
        duplicates.finish(editor);
    }
}
