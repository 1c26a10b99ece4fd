//! `unswitch`: a branch that goes the same way on every iteration is taken once, before two copies of the loop.
//!
//! ```text
//!     jump block1                             brif v0, block1, block4
//! block1:                                 block1:  A; jump block3
//!     brif v0, block2, block5       =>    block3:  C; brif v1, block1, block9
//! block2:  A; jump block3                 block4:  B; jump block6
//! block5:  B; jump block3                 block6:  C; brif v1, block4, block9
//! block3:  C; brif v1, block1, block9
//! ```
//!
//! An invariant branch that leaves the loop is a check, which `loops` tests without a copy.

use clipo_analysis::{
    Args, Cfg, Changes, Duplicates, Edge, Evolution, Features, LoopBody, cold_blocks, edges_of,
    replace_with_jump, terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use clipo_transforms::simplify;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Value};
use rustc_hash::FxHashSet;

use crate::budget::{Budget, Cost};
use crate::copy::{add_preheader, copyable_size, edges_between, peel};
use crate::emitter::Emitter;
use crate::payoff::{is_crowded, is_rare};
use crate::survey::is_too_large;

/// The largest loop that is copied. In a larger one a predictable branch costs next to nothing.
const MAX_SIZE: u32 = 32;
/// How many branches of one loop are taken out. Each doubles the loop.
const ROUNDS: u32 = 2;

/// The pass `unswitch`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unswitch;

impl FunctionPass for Unswitch {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(|editor, notes| {
            let mut budget = Budget::default();
            _ = (0..ROUNDS).all(|_| unswitch_all(editor, notes, &mut budget));
        }))
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

/// An invariant branch.
struct Switch {
    evolution: Evolution,
    /// The position of its block in the loop.
    position: usize,
    tested: Value,
}

impl Switch {
    fn find(func: &Function, body: &LoopBody) -> Option<Self> {
        let has_branches = body.is_innermost && body.blocks.len() > 1 && !is_too_large(func, body);
        has_branches.then(|| copyable_size(func, body))?.filter(|&size| size <= MAX_SIZE)?;
        let evolution = Evolution::new(func, body, &FxHashSet::default());
        let (position, tested) =
            body.blocks.iter().enumerate().find_map(|(position, &block)| {
                let InstructionData::Brif { arg, .. } = func.dfg.insts[terminator(func, block)]
                else {
                    return None;
                };
                let stays = edges_of(func, block).all(|edge| body.contains(edge.to(func)));
                let is_worthwhile = stays && body.is_on_every_iteration(block);
                (is_worthwhile && evolution.is_invariant(func, arg)).then_some((position, arg))
            })?;
        Some(Self { evolution, position, tested })
    }

    fn apply(&self, editor: &mut FunctionEditor<'_>, duplicates: &mut Duplicates, entry: Edge) {
        let body = self.evolution.body();
        let args: Args = entry.args(editor.func());
        let mut emitter = Emitter::before(editor, &self.evolution, entry);
        let tested = emitter.invariant(self.tested);
        let branch = emitter.cursor().ins().brif(tested, body.header, &args, body.header, &args);
        let copies = peel(editor, duplicates, body, &[Edge { branch, index: 1, ..entry }]);

        let func = editor.func_mut();
        for back_edge in edges_between(func, &copies, body.header) {
            back_edge.redirect(func, copies[0], &back_edge.args(func));
        }
        for (index, blocks) in [(0, &body.blocks), (1, &copies)] {
            let from = blocks[self.position];
            replace_with_jump(func, Edge { from, branch: terminator(func, from), index });
        }
    }
}

fn unswitch_all(editor: &mut FunctionEditor<'_>, notes: &mut Notes, budget: &mut Budget) -> bool {
    let cfg = Cfg::of(editor.body());
    let func = editor.func();
    let bodies = LoopBody::all(&cfg);
    let mut switches: Vec<_> = bodies
        .iter()
        .filter(|body| !is_crowded(&bodies, body) && !is_rare(editor.body(), body))
        .filter_map(|body| Switch::find(func, body))
        .collect();
    if switches.is_empty() || !Duplicates::are_cheap(&cfg) {
        return false;
    }
    let cold = cold_blocks(func, &cfg);
    // A copy may later want a fast path too, and `loops` takes the grown function for its measure.
    budget.refuse(editor.body(), &mut switches, |switch| {
        let body = switch.evolution.body();
        (body.header, Cost { growth: 4 * body.insts(func).count() as u32, live: 0 })
    });
    switches.retain(|switch| {
        let block = switch.evolution.body().blocks[switch.position];
        let describe = || "made a copy of the loop for each outcome of this branch".into();
        !cold.contains(block)
            && notes.rewrite(
                "loops unswitched",
                editor.symbol(),
                Some(terminator(func, block)),
                describe,
            )
    });
    if switches.is_empty() {
        return false;
    }
    let entries: Vec<_> =
        switches.iter().map(|it| add_preheader(editor.func_mut(), it.evolution.body())).collect();
    let mut duplicates = Duplicates::default();
    for (switch, entry) in switches.iter().zip(entries) {
        switch.apply(editor, &mut duplicates, entry);
    }
    duplicates.finish(editor);
    simplify(editor, 1, notes);
    true
}
