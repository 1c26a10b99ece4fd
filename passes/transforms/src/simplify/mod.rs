//! `simplify`: the clean-up of one function that the other rewrites rely on.
//!
//! Cranelift would do much of the arithmetic itself. It is done here so that branches fold, jumps can
//! be threaded, addresses show their slots, and the inliner weighs what will really be compiled.

mod algebra;
mod blocks;
mod conditions;
mod params;
mod threading;
mod values;

use clipo_ir::FunctionEditor;
use clipo_manager::{Notes, PassContext, Transform};

use crate::shared::{Cfg, DeadCode, Dominators, Quirks};

/// Each round takes linear time, and few functions gain from more.
const MAX_ROUNDS: usize = 4;

/// Folds and shares values, threads jumps, merges blocks, and deletes dead code.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Simplify;

impl Transform for Simplify {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|editor, notes| {
            simplify(editor, Quirks::of(editor.symbols(), editor.body()), notes);
        });
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// Simplifies one function.
pub(crate) fn simplify(editor: &mut FunctionEditor<'_>, quirks: Quirks, notes: &mut Notes) {
    if quirks.has_hidden_edges() {
        return;
    }
    let symbol = editor.symbol();
    for round in 0..MAX_ROUNDS {
        let mut cfg = Cfg::new(editor.func());
        params::remove_redundant(editor, &cfg, notes);
        let mut dominators = Dominators::new(&cfg);
        if values::number(editor, &cfg, &dominators, notes) {
            cfg = Cfg::new(editor.func());
            dominators = Dominators::new(&cfg);
        }
        if let Some(dead) = DeadCode::find(editor.func(), &cfg) {
            if !notes.rewrite("dead code sweeps", symbol, None, || "deleted dead code".into()) {
                return;
            }
            dead.remove(editor, &cfg);
        }
        let cfg = blocks::tidy(editor, cfg, &dominators, notes);
        if round + 1 == MAX_ROUNDS || !threading::thread_jumps(editor, &cfg, notes) {
            break;
        }
    }
}

/// Leave for a batch of small edits, which is asked once, when the first is found.
struct Leave<'a> {
    notes: &'a mut Notes,
    counter: &'static str,
    remark: &'static str,
    answer: Option<bool>,
}

impl<'a> Leave<'a> {
    fn new(notes: &'a mut Notes, counter: &'static str, remark: &'static str) -> Self {
        Self { notes, counter, remark, answer: None }
    }

    fn is_given(&mut self, editor: &FunctionEditor<'_>) -> bool {
        let describe = || self.remark.into();
        *(self.answer).get_or_insert_with(|| {
            self.notes.rewrite(self.counter, editor.symbol(), None, describe)
        })
    }
}
