//! Blocks that only jump are bypassed, and a block joins its only predecessor.

use std::sync::Arc;

use clipo_analysis::{Args, Cfg, Edge, edges_of, remove_unreachable_blocks, replace_with_jump};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::ir::{Block, BlockArg, Function, Opcode, ValueDef};
use smallvec::SmallVec;

use super::leave::Leave;

/// Tidies a function in which every block is reached, and gives its new graph.
pub(super) fn tidy(
    editor: &mut FunctionEditor<'_>,
    mut cfg: Arc<Cfg>,
    notes: &mut Notes,
) -> Arc<Cfg> {
    let mut leave = leave(notes);
    if bypass_all(editor, &cfg, &mut leave) {
        cfg = Cfg::of(editor.body());
        remove_unreachable_blocks(editor, &cfg);
    }
    if merge_all(editor, &cfg, &mut leave) {
        cfg = Cfg::of(editor.body());
    }
    cfg
}

/// Only merges blocks, and deletes those that a rewrite has cut off.
pub fn merge_blocks(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    remove_unreachable_blocks(editor, &cfg);
    merge_all(editor, &cfg, &mut leave(notes));
}

fn leave(notes: &mut Notes) -> Leave<'_> {
    Leave::new(notes, "block sweeps", "merged and bypassed blocks")
}

/// The edge of the jump that ends `block`.
fn final_jump(func: &Function, from: Block) -> Option<Edge> {
    let branch = func.layout.last_inst(from)?;
    (func.dfg.insts[branch].opcode() == Opcode::Jump).then_some(Edge { from, branch, index: 0 })
}

fn bypass_all(editor: &mut FunctionEditor<'_>, cfg: &Cfg, leave: &mut Leave<'_>) -> bool {
    let mut changed = false;
    // In postorder, a chain of such blocks is bypassed from its end, with one step for each edge.
    for &block in cfg.order().iter().skip(1).rev() {
        let func = editor.func();
        let Some(jump) = final_jump(func, block) else { continue };
        let target = jump.to(func);
        let is_hint = func.layout.is_cold(block) && !func.layout.is_cold(target);
        let params_are_local =
            func.dfg.num_block_params(block) == 0 || cfg.dominators().subtree(block).len() == 1;
        if func.layout.first_inst(block) != Some(jump.branch)
            || target == block
            || is_hint
            || !params_are_local
        {
            continue;
        }
        let onward = jump.args(func);
        for &edge in cfg.preds(block) {
            // Each entry of a table would get moves of its own.
            let is_wanted = match editor.func().dfg.insts[edge.branch].opcode() {
                Opcode::Jump | Opcode::Brif => true,
                opcode => opcode == Opcode::BrTable && onward.is_empty(),
            };
            if is_wanted && leave.is_given(editor) {
                let args = substitute(editor.func(), &onward, block, &edge.args(editor.func()));
                edge.redirect(editor.func_mut(), target, &args);
                changed = true;
            }
        }
    }
    for &block in cfg.order() {
        let func = editor.func();
        let mut edges = edges_of(func, block);
        let Some(first) = edges.next().filter(|edge| !edge.leaves_call(func)) else { continue };
        let is_same =
            |edge: Edge| edge.to(func) == first.to(func) && edge.args(func) == first.args(func);
        if final_jump(func, block).is_none() && edges.all(is_same) && leave.is_given(editor) {
            replace_with_jump(editor.func_mut(), first);
            changed = true;
        }
    }
    changed
}

/// `args`, with `values` for the parameters of `block`.
fn substitute(func: &Function, args: &[BlockArg], block: Block, values: &[BlockArg]) -> Args {
    let source = |&arg: &BlockArg| match arg.as_value().map(|value| func.dfg.value_def(value)) {
        Some(ValueDef::Param(owner, position)) if owner == block => values[position],
        _ => arg,
    };
    args.iter().map(source).collect()
}

fn merge_all(editor: &mut FunctionEditor<'_>, cfg: &Cfg, leave: &mut Leave<'_>) -> bool {
    let mut changed = false;
    for &block in cfg.order() {
        while editor.func().layout.is_block_inserted(block)
            && let Some(jump) = final_jump(editor.func(), block)
            && cfg.preds(jump.to(editor.func())).len() == 1
            && leave.is_given(editor)
        {
            merge(editor, jump);
            changed = true;
        }
    }
    changed
}

/// Puts the destination of `jump` in its place.
fn merge(editor: &mut FunctionEditor<'_>, jump: Edge) {
    let func = editor.func_mut();
    let next = jump.to(func);
    let args = jump.args(func);
    let params = SmallVec::<[_; 8]>::from_slice(func.dfg.block_params(next));
    func.dfg.detach_block_params(next);
    for (&param, arg) in params.iter().zip(args) {
        func.dfg.change_to_alias(param, arg.as_value().expect("a jump passes only values"));
    }
    func.layout.remove_inst(jump.branch);
    while let Some(inst) = func.layout.first_inst(next) {
        func.layout.remove_inst(inst);
        func.layout.append_inst(inst, jump.from);
    }
    if func.layout.is_cold(next) && func.layout.entry_block() != Some(jump.from) {
        func.layout.set_cold(jump.from);
    }
    func.layout.remove_block(next);
    params.into_iter().for_each(|param| editor.delete_value(param));
}
