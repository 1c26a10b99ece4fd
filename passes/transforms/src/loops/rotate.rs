//! `rotate`: a loop that tests at its top gets a copy of that test before it, and so tests at its bottom.
//!
//! ```text
//!     jump block1(v0)                    brif v0, block2(v0), block3
//! block1(v1):
//!     brif v1, block2, block3   =>
//! block2:                            block2(v1):
//!     ...; jump block1(v2)               ...; brif v2, block2(v2), block3
//! ```
//!
//! That saves a jump on each iteration, and makes the body the header, whose loads then surely run.

use clipo_analysis::{Cfg, Changes, Duplicates, Edge, Features, Loop, edges_of};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::{Function, Opcode, types};
use smallvec::SmallVec;

use crate::scalar::merge_blocks;

/// The most instructions that are copied.
const MAX_HEADER: usize = 12;
/// Only one latch can fall through to the test, so with many a jump is seldom saved.
const MAX_LATCHES: usize = 7;
/// Each copied value may need a parameter in every loop round it.
const MAX_DEPTH: u32 = 32;

/// Moves the test of a loop from its top to its bottom.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Rotate;

impl FunctionPass for Rotate {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(|editor, notes| {
            if rotate_loops(editor, notes) {
                merge_blocks(editor, notes);
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

fn rotate_loops(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> bool {
    let cfg = Cfg::of(editor.body());
    if !cfg.has_cycle() || editor.body().counts().never_ran() {
        return false;
    }
    let loops = cfg.loops();
    let chosen: Vec<_> = loops.iter().filter(|&id| tests_at_top(editor.func(), &cfg, id)).collect();
    if chosen.is_empty() || !Duplicates::are_cheap(&cfg) {
        return false;
    }
    let mut duplicates = Duplicates::default();
    let mut changed = false;
    for id in chosen {
        let header = loops.header(id);
        let test = editor.func().layout.last_inst(header);
        if notes.rewrite("loops rotated", editor.symbol(), test, || "rotated a loop".into()) {
            let is_entry = |edge: &Edge| !loops.contains(id, edge.from);
            let entries: SmallVec<[_; 4]> =
                cfg.preds(header).iter().copied().filter(is_entry).collect();
            duplicates.copy(editor, header, &entries, None);
            changed = true;
        }
    }
    if changed {
        duplicates.finish(editor);
    }
    changed
}

/// Whether a small header may leave the loop, and no block that goes back to it may.
fn tests_at_top(func: &Function, cfg: &Cfg, id: Loop) -> bool {
    let loops = cfg.loops();
    let header = loops.header(id);
    let ends_in = |block, opcode| {
        func.layout.last_inst(block).is_some_and(|it| func.dfg.insts[it].opcode() == opcode)
    };
    let leaves = |block| {
        ends_in(block, Opcode::Brif)
            && edges_of(func, block).any(|edge| !loops.contains(id, edge.to(func)))
    };
    let mut latches = cfg.preds(header).iter().filter(|edge| loops.contains(id, edge.from));
    // A header that leads straight to other headers would merge their loops with this one.
    let enters_loop = || edges_of(func, header).any(|edge| cfg.starts_cycle(edge.to(func)));
    leaves(header)
        && latches.clone().count() <= MAX_LATCHES
        && loops.depth(header) <= MAX_DEPTH
        && !enters_loop()
        // A pair of registers is tied to particular ones, and the copies would cost more than the jump.
        && func.dfg.block_param_types(header).all(|ty| ty != types::I128)
        && Duplicates::can_copy(func, header, MAX_HEADER)
        && !latches.any(|edge| leaves(edge.from))
}
