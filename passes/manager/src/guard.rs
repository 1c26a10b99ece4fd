//! The rules that hold for every rewrite of a function, so that no pass has to remember them.

use clipo_analysis::{
    Changes, ModuleConstraints, drop_all_regions, drop_own_regions, has_blind_load, pad_slots,
    pin_guarded_loads,
};
use clipo_ir::{Body, FunctionEditor};

use crate::Notes;

/// The most blocks that Cranelift's reader takes in one function.
pub const MAX_BLOCKS: usize = 100_000;
/// No pass takes a function with fewer instructions past that.
const MANY_INSTS: usize = MAX_BLOCKS / 6;

/// What one pass has declared, and what the module's functions forbid.
pub(crate) struct Guard {
    pub(crate) changes: Changes,
    pub(crate) constraints: ModuleConstraints,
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

    /// Tidies up after the pass, which got the function at the revision `before`.
    pub(crate) fn release(&self, editor: &mut FunctionEditor<'_>, before: u64) {
        if editor.body().revision() == before {
            return;
        }
        if self.changes.contains(Changes::ACCESSES) {
            drop_own_regions(editor);
        }
        if self.changes.contains(Changes::FRAME) {
            pad_slots(editor);
        }
        if has_blind_load(editor.body()) {
            drop_all_regions(editor);
        }
    }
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
