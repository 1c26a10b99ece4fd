//! Preheaders, and copies of a whole innermost loop.

use clipo_analysis::{Args, Duplicates, Edge, LoopBody, edges_of, size_of, terminator};
use clipo_ir::FunctionEditor;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, InstBuilder, Opcode};

/// Roughly the machine instructions of a loop, unless it has one that is not worth copying or cannot
/// be: a call, a `br_table` or a debugger's mark.
pub(crate) fn copyable_size(func: &Function, body: &LoopBody) -> Option<u32> {
    let size = |(block, inst)| {
        let is_copyable = inst != terminator(func, block)
            || func.dfg.insts[inst].opcode() != Opcode::BrTable
                && Duplicates::can_copy(func, block, usize::MAX);
        is_copyable.then(|| size_of(func, inst))
    };
    body.insts(func).map(size).sum()
}

/// Sends all the entries of a loop through one new block, with the header's parameters, and gives its
/// jump. Do so for all loops before copying any: the exit of one may be the entry of another.
pub(crate) fn add_preheader(func: &mut Function, body: &LoopBody) -> Edge {
    let preheader = func.dfg.make_block();
    func.layout.insert_block(preheader, body.header);
    let mut args = Args::new();
    for param in func.dfg.block_params(body.header).to_vec() {
        let ty = func.dfg.value_type(param);
        args.push(func.dfg.append_block_param(preheader, ty).into());
    }
    for entry in &body.entries {
        entry.redirect(func, preheader, &entry.args(func));
    }
    let branch = FuncCursor::new(func).at_bottom(preheader).ins().jump(body.header, &args);
    Edge { from: preheader, branch, index: 0 }
}

/// Sends `entries` through a copy of one iteration, which then goes on to the original header. Gives the
/// copy of each of the body's blocks.
pub(crate) fn peel(
    editor: &mut FunctionEditor<'_>,
    duplicates: &mut Duplicates,
    body: &LoopBody,
    entries: &[Edge],
) -> Vec<Block> {
    let mut copies = Vec::new();
    for &block in &body.blocks {
        let edges = match copies.is_empty() {
            true => entries.to_vec(),
            false => edges_between(editor.func(), &copies, block),
        };
        duplicates.copy(editor, block, &edges, None);
        copies.push(edges[0].to(editor.func()));
    }
    copies
}

/// The edges from any of `blocks` to `target`.
pub(crate) fn edges_between(func: &Function, blocks: &[Block], target: Block) -> Vec<Edge> {
    let edges = blocks.iter().flat_map(|&block| edges_of(func, block));
    edges.filter(|edge| edge.to(func) == target).collect()
}
