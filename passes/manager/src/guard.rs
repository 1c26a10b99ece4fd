//! The rules that hold for every rewrite of a function, so that no pass has to remember them.

use clipo_analysis::{
    Changes, IdleReads, ModuleConstraints, accessor_loads, drop_all_regions, drop_own_regions,
    has_foreign_regions, is_fence, pin_guarded_loads, relies_on_fences, set_of,
};
use clipo_ir::{Assumption, Body, FunctionEditor, Module, Symbol};
use cranelift_codegen::ir::Inst;

use crate::{Notes, map_bodies};

/// The most blocks that Cranelift's reader takes in one function.
pub const MAX_BLOCKS: usize = 100_000;
/// No pass takes a function with fewer instructions past that.
const MANY_INSTS: usize = MAX_BLOCKS / 6;

/// What one pass has declared, and what the module's functions forbid.
pub(crate) struct Guard {
    pub(crate) changes: Changes,
    pub(crate) constraints: ModuleConstraints,
}

/// What a function was like when a pass got it.
pub(crate) struct Before {
    revision: u64,
    /// They matter only among the front end's alias regions.
    fences: Vec<Inst>,
}

impl Before {
    pub(crate) fn of(body: &Body) -> Self {
        let mut fences = Vec::new();
        if has_foreign_regions(body.func()) {
            fences.extend(body.insts().filter(|&inst| is_fence(body.func(), inst)));
        }
        Self { revision: body.revision(), fences }
    }
}

impl Guard {
    /// Prepares a function for the pass, or says that the pass may not have it.
    pub(crate) fn admits(&self, editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> bool {
        if let Some(obstacle) = self.constraints.obstacle(editor.body(), self.changes) {
            notes.missed(editor.symbol(), None, || {
                format!("the function is left alone: {obstacle}")
            });
            return false;
        }
        if self.changes.contains(Changes::VALUES) {
            pin_guarded_loads(editor);
        }
        true
    }

    /// Tidies up after the pass.
    pub(crate) fn release(&self, editor: &mut FunctionEditor<'_>, before: Before) {
        if editor.body().revision() == before.revision {
            return;
        }
        if self.changes.contains(Changes::ACCESSES) {
            drop_own_regions(editor);
        }
        let func = editor.func();
        let is_gone =
            |&inst: &Inst| func.layout.inst_block(inst).is_none() || !is_fence(func, inst);
        if before.fences.iter().any(is_gone) && relies_on_fences(editor.body()) {
            drop_all_regions(editor);
        }
    }
}

/// The loads that loops make for nothing, which may read a device, each with its function.
pub(crate) fn idle_loads(module: &Module) -> Vec<(Symbol, Inst)> {
    let symbols = module.symbols();
    if symbols.assumes(Assumption::NoVolatile) {
        return Vec::new();
    }
    let found = map_bodies(module, symbols.functions(), |_, body| IdleReads::of(symbols, body));
    let callees = set_of(found.iter().flat_map(|(_, idle)| idle.callees.iter().copied()));
    let in_callees = map_bodies(module, callees.iter(), |_, body| accessor_loads(symbols, body));
    let all = found.into_iter().map(|(function, idle)| (function, idle.loads)).chain(in_callees);
    all.flat_map(|(function, loads)| loads.into_iter().map(move |load| (function, load))).collect()
}

/// Runs `rewrite`, and undoes it if the function could be written as text and no longer can.
///
/// [`edit_functions`](crate::PassContext::edit_functions) does so by itself. A bottom-up pass must,
/// before it tells callers anything of the outcome.
pub fn within_limits<'m>(
    editor: &mut FunctionEditor<'m>,
    notes: &mut Notes,
    rewrite: impl FnOnce(&mut FunctionEditor<'m>, &mut Notes),
) {
    let fits = |body: &Body| body.func().layout.blocks().nth(MAX_BLOCKS).is_none();
    if editor.func().dfg.num_insts() < MANY_INSTS || !fits(editor.body()) {
        rewrite(editor, notes);
    } else if !editor.attempt(|editor| rewrite(editor, notes), fits) {
        let reason = || format!("all of this is undone: it would have over {MAX_BLOCKS} blocks");
        notes.missed(editor.symbol(), None, reason);
    }
}
