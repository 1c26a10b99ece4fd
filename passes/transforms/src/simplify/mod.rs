//! `simplify`: the clean-up of one function that the other rewrites rely on.
//!
//! Cranelift would do much of the arithmetic itself. It is done here so that branches fold, jumps can
//! be threaded, addresses show their slots, and the inliner weighs what will really be compiled.

mod algebra;
mod bits;
mod blocks;
mod conditions;
mod params;
mod threading;
mod values;

use clipo_ir::FunctionEditor;
use clipo_manager::{Notes, Options, PassContext, Transform};

pub(crate) use self::blocks::merge_blocks;
use crate::shared::{
    Cfg, DeadCode, Dominators, Quirks, pin_guarded_loads, remove_unreachable_blocks,
};

/// Each round takes linear time, and few functions gain from more.
const ROUNDS: u64 = 4;

/// Folds and shares values, threads jumps, merges blocks, and deletes dead code.
#[derive(Clone, Copy, Debug)]
pub struct Simplify {
    rounds: usize,
}

impl Simplify {
    /// A simplifier with the option `rounds=N` of a pipeline.
    pub fn new(options: &Options) -> Self {
        Self { rounds: options.number("rounds").unwrap_or(ROUNDS).clamp(1, 64) as usize }
    }
}

impl Transform for Simplify {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|editor, notes| {
            if !Quirks::of(editor.symbols(), editor.body()).has_hidden_edges() {
                pin_guarded_loads(editor);
                simplify(editor, self.rounds, notes);
            }
        });
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// Simplifies one function, for up to `rounds` rounds while threading makes more to do.
pub(crate) fn simplify(editor: &mut FunctionEditor<'_>, rounds: usize, notes: &mut Notes) {
    for _ in 0..rounds {
        let mut cfg = Cfg::new(editor.func());
        let describe = || "deleted blocks that nothing reaches".into();
        if editor.func().layout.blocks().count() > cfg.order().len() {
            if !notes.rewrite("dead code sweeps", editor.symbol(), None, describe) {
                return;
            }
            remove_unreachable_blocks(editor, &cfg);
        }
        params::remove_redundant(editor, &cfg, notes);
        let mut dominators = Dominators::new(&cfg);
        if values::number(editor, &cfg, &dominators, notes) {
            cfg = Cfg::new(editor.func());
            dominators = Dominators::new(&cfg);
            remove_unreachable_blocks(editor, &cfg);
        }
        if let Some(dead) = DeadCode::find(editor.func(), &cfg) {
            if !notes
                .rewrite("dead code sweeps", editor.symbol(), None, || "deleted dead code".into())
            {
                return;
            }
            dead.remove(editor, &cfg);
        }
        let cfg = blocks::tidy(editor, cfg, &dominators, notes);
        if !threading::thread_jumps(editor, &cfg, notes) {
            return;
        }
    }
    merge_blocks(editor, notes);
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
