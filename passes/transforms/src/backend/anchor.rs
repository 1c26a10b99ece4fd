//! `anchor`: loop-invariant code motion (LICM) for arithmetic, which is then made to stay out of the loop.
//!
//! ```text
//!     jump block1                 v3 = imul v0, v1
//!                                 brif 1, block2(v3), block2(0)
//! block1:                =>   block2(v9):
//!     v3 = imul v0, v1            jump block1
//!     ...                     block1: ...
//! ```
//!
//! Cranelift takes each pure instruction out of the function and puts it back at its first use, or before
//! the loop round that. It hoists from the coldest arm, and after a loop's first exit it even sinks what
//! was computed beforehand. Two branches on constants overrule it, and compile to nothing:
//!
//! - An *anchor* is an earlier use: an argument for a block parameter that nothing reads.
//! - A *side door* is a second way into a loop, which to Cranelift is then no loop.
//!
//! Cranelift folds them only after it has found the loops and removed needless parameters. `simplify`
//! undoes them, so this pass comes last.

use clipo_analysis::{
    Args, Cfg, Changes, Edge, Features, Loop, block_before, defining_block, destinations,
    for_each_resolved_operand, has_zero, is_pure, opaque_copies, split_edge,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, InstBuilder, Value, types};

use super::counters::test_stepped_counters;
use super::hoist::{hoist_invariants, is_made_at_each_use, loops_with_invariants};

/// Hoists invariant arithmetic out of loops, and keeps Cranelift from moving it in or out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Anchor;

impl FunctionPass for Anchor {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(|editor, notes| {
            hoist_invariants(editor, notes);
            test_stepped_counters(editor, notes);
            pin(editor, notes);
        }))
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW
    }
}

fn pin(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let anchored = used_in_loops(editor.func(), &cfg);
    // Cranelift would hoist what was not worth it.
    for id in loops_with_invariants(editor.func(), &cfg).iter() {
        hide_loop(editor, &cfg, id, notes);
    }
    // For a moment each parameter needs a register of its own, which a recursive frame would have to save.
    let at_once = editor.body().hazards().frame_limit.map_or(usize::MAX, |_| 1);
    for group in anchored.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(at_once)) {
        let describe = || format!("anchored {} values in {}", group.len(), group[0].0);
        if notes.rewrite("anchors", editor.symbol(), None, describe) {
            let func = editor.func_mut();
            let last = func.layout.block_insts(group[0].0).nth_back(1);
            let values: Vec<_> = group.iter().map(|&(_, value)| value).collect();
            opaque_copies(func, last.expect("the block defines the values"), &values);
        }
    }
}

/// The pure values that a warm block of a loop takes from outside it, with their blocks, sorted.
fn used_in_loops(func: &Function, cfg: &Cfg) -> Vec<(Block, Value)> {
    let mut seen = EntitySet::new();
    let mut found = Vec::new();
    let mut pending = Vec::new();
    for &block in cfg.order().iter().filter(|&&block| !func.is_effectively_cold(block)) {
        let Some(id) = cfg.loops().innermost(block) else { continue };
        for inst in func.layout.block_insts(block) {
            for_each_resolved_operand(func, inst, |value| {
                let is_outside = !cfg.loops().contains(id, defining_block(func, value));
                pending.extend(is_outside.then_some(value));
            });
        }
        while let Some(value) = pending.pop().map(|value| func.dfg.resolve_aliases(value)) {
            let maker = func.dfg.value_def(value).inst().filter(|&maker| is_pure(func, maker));
            match maker.filter(|_| seen.insert(value)) {
                Some(maker) if is_made_at_each_use(func, maker) => {
                    pending.extend(func.dfg.inst_args(maker))
                }
                Some(_) if has_zero(func.dfg.value_type(value)) => {
                    found.push((defining_block(func, value), value))
                }
                _ => {}
            }
        }
    }
    found.sort_unstable();
    found
}

/// Keeps Cranelift from seeing the loop `id`, if that has one entrance.
fn hide_loop(editor: &mut FunctionEditor<'_>, cfg: &Cfg, id: Loop, notes: &mut Notes) {
    let header = cfg.loops().header(id);
    let describe = || format!("kept Cranelift from hoisting out of the loop at {header}");
    if let Some(entrance) =
        cfg.only_entrance(header).filter(|edge| !edge.leaves_call(editor.func()))
        && notes.rewrite("side doors", editor.symbol(), None, describe)
    {
        open_side_door(editor, cfg, header, entrance);
    }
}

/// Sends the edges back to `header` through a new block, which the entrance seems to lead to as well.
fn open_side_door(editor: &mut FunctionEditor<'_>, cfg: &Cfg, header: Block, entrance: Edge) {
    let jump = if entrance.is_jump(editor.func()) {
        entrance.branch
    } else {
        split_edge(editor, entrance)
    };
    let door = block_before(editor, header);
    let func = editor.func_mut();
    for edge in cfg.preds(header).iter().filter(|&&edge| edge != entrance) {
        edge.redirect(func, door, &edge.args(func));
    }
    let args: Args = destinations(func, jump)[0].args(&func.dfg.value_lists).collect();
    let always = FuncCursor::new(func).at_inst(jump).ins().iconst(types::I8, 1);
    func.replace(jump).brif(always, header, &args, door, &args);
}
