//! `simplify`: the clean-up of one function that the other rewrites rely on.
//!
//! ```text
//!     v2 = iadd v0, 8
//!     v3 = load.i64 v2               v3 = load.i64 v0+8
//!     jump block1(1)            =>   jump block2
//! block1(v4):
//!     brif v4, block2, block3
//! ```
//!
//! Cranelift would do much of the arithmetic itself. It is done here so that branches fold, jumps can
//! be threaded, addresses show their slots, and the inliner weighs what will really be compiled.

mod algebra;
mod bits;
mod blocks;
mod conditions;
mod gvn;
mod leave;
mod pairs;
mod params;
mod threading;

use clipo_analysis::{Cfg, Changes, DeadCode, Features, remove_unreachable_blocks};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, Options, PassContext};

pub use self::blocks::merge_blocks;
pub(crate) use self::pairs::halve_params;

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

impl FunctionPass for Simplify {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let this = *self;
        Some(Box::new(move |editor, notes| simplify(editor, this.rounds, notes)))
    }

    fn needs(&self) -> Features {
        Features::empty()
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

/// Simplifies one function, for up to `rounds` rounds while threading makes more to do. The
/// pass that calls it must declare the changes of [`Simplify`].
pub fn simplify(editor: &mut FunctionEditor<'_>, rounds: usize, notes: &mut Notes) {
    for round in 0..rounds {
        let mut cfg = Cfg::of(editor.body());
        let describe = || "deleted blocks that nothing reaches".into();
        if editor.func().layout.blocks().count() > cfg.order().len() {
            if !notes.rewrite("dead code sweeps", editor.symbol(), None, describe) {
                return;
            }
            remove_unreachable_blocks(editor, &cfg);
        }
        if round == 0 {
            pairs::split(editor, &cfg, notes);
        }
        params::remove_redundant(editor, &cfg, notes);
        if gvn::number(editor, &cfg, notes) {
            cfg = Cfg::of(editor.body());
            remove_unreachable_blocks(editor, &cfg);
        }
        let dead = DeadCode::find(editor.symbols(), editor.body(), &cfg);
        if !dead.is_empty() {
            if !notes
                .rewrite("dead code sweeps", editor.symbol(), None, || "deleted dead code".into())
            {
                return;
            }
            dead.remove(editor, &cfg);
        }
        let cfg = blocks::tidy(editor, cfg, notes);
        if !threading::thread_jumps(editor, &cfg, notes) {
            return;
        }
    }
    merge_blocks(editor, notes);
}
