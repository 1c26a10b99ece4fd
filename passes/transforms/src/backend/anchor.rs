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
//! Cranelift takes each pure instruction out of the function and puts it back at its first use. It
//! hoists from there out of a loop only until it has visited one of the loop's exits, so in the rest
//! of the loop it even sinks what the program computed beforehand. An *anchor* is an earlier use that
//! costs nothing: an argument for a block parameter that nothing reads. The branch that passes it has a
//! constant condition, which keeps the parameter until Cranelift has placed the instructions.
//!
//! `simplify` undoes anchors, so this pass comes last.

use clipo_analysis::{
    Args, Cfg, Changes, Loop, constant_bits, defining_block, for_each_resolved_operand, is_pure,
    split_after,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types,
};

/// In a loop of more blocks, a value that is hoisted would be spilled, and used on few trips.
const MAX_LOOP_BLOCKS: u32 = 48;

/// Hoists invariant arithmetic out of loops, and keeps Cranelift from sinking it back.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Anchor;

impl Transform for Anchor {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(anchor_invariants);
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

fn anchor_invariants(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    if !cfg.has_cycle() {
        return;
    }
    let dominators = cfg.dominators();
    let loops = cfg.loops();
    let is_warm = |block: &Block| !editor.func().is_effectively_cold(*block);
    let in_loops = cfg.order().iter().copied().filter(is_warm);
    let in_loops: Vec<_> =
        in_loops.filter_map(|block| Some((block, loops.innermost(block)?))).collect();
    let mut sizes = SecondaryMap::<Loop, u32>::new();
    in_loops.iter().for_each(|&(_, id)| sizes[id] += 1);
    let mut seen = EntitySet::new();
    let mut anchored = Vec::new();
    for (block, id) in in_loops {
        let before_loop = dominators.parent(loops.header(id)).expect("the entry starts no loop");
        // A block that every trip passes dominates those that go round again.
        let is_on_each_trip = sizes[id] <= MAX_LOOP_BLOCKS
            && (cfg.preds(loops.header(id)).iter()).all(|edge| {
                !loops.contains(id, edge.from) || dominators.dominates(block, edge.from)
            });
        let is_outside = |func: &Function, value| !loops.contains(id, defining_block(func, value));
        let mut next = editor.func().layout.first_inst(block);
        while let Some(inst) = next {
            let func = editor.func();
            next = func.layout.next_inst(inst);
            if is_on_each_trip
                && is_pure(func, inst)
                && func.dfg.inst_args(inst).iter().all(|&arg| is_outside(func, arg))
                && notes.rewrite("instructions hoisted", editor.symbol(), Some(inst), || {
                    "hoisted it".into()
                })
            {
                // Its operands are defined outside the loop and dominate a block of it, so they
                // dominate the header too.
                let layout = &mut editor.func_mut().layout;
                layout.remove_inst(inst);
                layout.insert_inst(
                    inst,
                    layout.last_inst(before_loop).expect("a block has a terminator"),
                );
                continue;
            }
            let mut pending = Vec::new();
            for_each_resolved_operand(func, inst, |value| {
                pending.extend(is_outside(func, value).then_some(value))
            });
            while let Some(value) = pending.pop().map(|value| func.dfg.resolve_aliases(value)) {
                let maker = func.dfg.value_def(value).inst().filter(|&maker| is_pure(func, maker));
                match maker.filter(|_| seen.insert(value)) {
                    Some(maker) if is_made_at_each_use(func, maker) => {
                        pending.extend(func.dfg.inst_args(maker))
                    }
                    Some(_) => anchored.push((defining_block(func, value), value)),
                    None => {}
                }
            }
        }
    }
    anchored.retain(|&(_, value)| {
        matches!(
            editor.func().dfg.value_type(value),
            types::I8 | types::I16 | types::I32 | types::I64 | types::F64
        )
    });
    anchored.sort_unstable();
    for group in anchored.chunk_by(|a, b| a.0 == b.0) {
        let describe = || format!("anchored {} values in {}", group.len(), group[0].0);
        if notes.rewrite("anchors", editor.symbol(), None, describe) {
            drop_anchor(editor.func_mut(), group[0].0, group.iter().map(|&(_, value)| value));
        }
    }
}

/// Whether Cranelift computes the result again wherever it is used, or folds it into the user.
fn is_made_at_each_use(func: &Function, inst: Inst) -> bool {
    use Opcode::{Band, Bnot, Bor, Bxor, Iadd, Ireduce, Isub};
    match func.dfg.insts[inst] {
        InstructionData::Binary { opcode: Iadd | Isub | Band | Bor | Bxor, args } => {
            args.iter().any(|&arg| constant_bits(func, arg).is_some())
        }
        InstructionData::Unary { opcode, .. } => matches!(opcode, Ireduce | Bnot),
        InstructionData::IntCompare { .. } | InstructionData::FloatCompare { .. } => true,
        _ => func.dfg.inst_args(inst).is_empty(),
    }
}

/// Makes `block` use `values`, which it defines, just before its terminator.
fn drop_anchor(func: &mut Function, block: Block, values: impl Iterator<Item = Value>) {
    let last = func.layout.block_insts(block).nth_back(1).expect("the block defines the values");
    let rest = split_after(func, last);
    let mut cursor = FuncCursor::new(func).at_bottom(block);
    let mut taken = Args::new();
    let mut other = Args::new();
    for value in values {
        let ty = cursor.func.dfg.value_type(value);
        cursor.func.dfg.append_block_param(rest, ty);
        taken.push(value.into());
        other.push(
            if ty.is_int() { cursor.ins().iconst(ty, 0) } else { cursor.ins().f64const(0.0) }
                .into(),
        );
    }
    let always = cursor.ins().iconst(types::I8, 1);
    cursor.ins().brif(always, rest, &taken, rest, &other);
}
