//! One answer from bisection for many small edits.

use clipo_ir::FunctionEditor;
use clipo_manager::Notes;

/// Leave for a batch of small edits, which is asked once, when the first is found.
pub(super) struct Leave<'a> {
    notes: &'a mut Notes,
    counter: &'static str,
    remark: &'static str,
    answer: Option<bool>,
}

impl<'a> Leave<'a> {
    pub(super) fn new(notes: &'a mut Notes, counter: &'static str, remark: &'static str) -> Self {
        Self { notes, counter, remark, answer: None }
    }

    pub(super) fn is_given(&mut self, editor: &FunctionEditor<'_>) -> bool {
        let describe = || self.remark.into();
        *(self.answer).get_or_insert_with(|| {
            self.notes.rewrite(self.counter, editor.symbol(), None, describe)
        })
    }
}
