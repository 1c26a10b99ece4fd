//! Deletes instructions that have no effect and whose results nothing uses.

use clipo_ir::{FunctionEditor, for_each_operand};
use clipo_manager::Notes;
use cranelift_codegen::ir::{Function, Inst, InstructionData};

use crate::uses::Uses;

fn has_no_effect(func: &Function, inst: Inst) -> bool {
    let opcode = match func.dfg.insts[inst] {
        InstructionData::Load { flags, .. } => return func.dfg.mem_flags[flags].notrap(),
        ref data => data.opcode(),
    };
    let touches_memory = opcode.can_load() || opcode.can_store() || opcode.is_call();
    !touches_memory && !opcode.can_trap() && !opcode.other_side_effects()
}

pub(super) fn is_dead(func: &Function, inst: Inst, uses: &Uses) -> bool {
    let results = func.dfg.inst_results(inst);
    !results.is_empty()
        && results.iter().all(|&value| uses.counts[value] == 0)
        && has_no_effect(func, inst)
}

/// Deletes the dead instructions, and gives the counts of the uses that remain.
pub(super) fn remove_dead_code(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Uses {
    let mut uses = Uses::of(editor.body());
    let mut dead = std::mem::take(&mut uses.idle);
    dead.retain(|&inst| is_dead(editor.func(), inst, &uses));
    let describe = || "its unused instructions are deleted".to_owned();
    if dead.is_empty() || !notes.rewrite("functions swept", editor.symbol(), None, describe) {
        return uses;
    }
    let mut count = 0;
    while let Some(inst) = dead.pop() {
        let func = editor.func();
        // An instruction comes up once for each of its results.
        if func.layout.inst_block(inst).is_none() {
            continue;
        }
        for_each_operand(func, inst, |value| {
            uses.counts[func.dfg.resolve_aliases(value)] -= 1;
            dead.extend(func.dfg.value_def(value).inst().filter(|&def| is_dead(func, def, &uses)));
        });
        editor.remove_inst(inst);
        count += 1;
    }
    notes.count("instructions deleted", count);
    uses
}
