//! Rewrites a function by what the solver found. Each change is correct by itself, so bisection may
//! stop at any of them.

mod control;
mod results;
mod values;

use clipo_analysis::{Cfg, DeadCode, may_drop};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::ir::{Inst, Opcode};

pub(crate) use control::make_unreachable;
pub(crate) use results::Demand;

use crate::flow::Flow;
use crate::solve::{Solution, World};

struct Rewriter<'a, 'm> {
    editor: &'a mut FunctionEditor<'m>,
    notes: &'a mut Notes,
    flow: &'a Flow,
    world: World<'a>,
    solution: Option<&'a Solution>,
    /// The flow's counts of uses are out of date.
    has_changed_uses: bool,
}

/// Applies `flow` to its function. `demand` learns which results of calls are still used.
pub(crate) fn apply(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    flow: &Flow,
    module: Option<(&Solution, &Demand)>,
) {
    let symbols = editor.symbols();
    let solution = module.map(|(solution, _)| solution);
    let world = solution.map_or(World { symbols, shared: None }, |all| all.world(symbols));
    let is_outermost = module.is_some_and(|(_, demand)| demand.is_outermost(editor.symbol()));
    let mut rewriter = Rewriter { editor, notes, flow, world, solution, has_changed_uses: false };
    rewriter.rewrite_values(is_outermost);
    if !flow.pins_blocks {
        rewriter.rewrite_control();
    }
    let has_changed_uses = rewriter.has_changed_uses;
    let is_dead = |&inst: &Inst| may_drop(symbols, editor.body(), inst);
    let needs_sweep = has_changed_uses || flow.uses.unused.iter().any(is_dead);
    let swept = needs_sweep.then(|| sweep(editor, notes)).flatten();
    if let Some((_, demand)) = module {
        demand.add_calls(editor.body(), &flow.uses.calls, |value| match &swept {
            Some(dead) => dead.is_live(value),
            None => flow.uses.counts[value] > 0,
        });
    }
}

/// Deletes dead code. Unless bisection forbids that, it tells what is still used.
fn sweep(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Option<DeadCode> {
    let cfg = Cfg::of(editor.body());
    let dead = DeadCode::find(editor.symbols(), editor.body(), &cfg);
    if !dead.is_empty() {
        let describe = || "its unused instructions are deleted".to_owned();
        notes.rewrite("functions swept", editor.symbol(), None, describe).then_some(())?;
        notes.count("instructions deleted", dead.inst_count() as u64);
        dead.remove(editor, &cfg);
    }
    Some(dead)
}

impl Rewriter<'_, '_> {
    /// Asks the bisection gate for one rewrite at `inst`.
    fn may(
        &mut self,
        counter: &'static str,
        inst: Inst,
        describe: impl FnOnce() -> String,
    ) -> bool {
        self.has_changed_uses = true;
        self.notes.rewrite(counter, self.editor.symbol(), Some(inst), describe)
    }

    fn opcode(&self, inst: Inst) -> Opcode {
        self.editor.func().dfg.insts[inst].opcode()
    }

    fn is_present(&self, inst: Inst) -> bool {
        self.editor.func().layout.inst_block(inst).is_some()
    }
}
