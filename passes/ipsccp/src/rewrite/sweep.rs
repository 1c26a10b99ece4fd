//! Deletes instructions that have no effect and whose results nothing uses.

use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Value};

use crate::for_each_operand;

/// How often each value is used, counting an alias as what it stands for.
type UseCounts = SecondaryMap<Value, u32>;

/// What a sweep leaves.
pub(super) struct Remains {
    pub(super) uses: UseCounts,
    pub(super) calls: Vec<Inst>,
}

fn has_no_effect(func: &Function, inst: Inst) -> bool {
    let opcode = match func.dfg.insts[inst] {
        InstructionData::Load { flags, .. } => return func.dfg.mem_flags[flags].notrap(),
        ref data => data.opcode(),
    };
    let touches_memory = opcode.can_load() || opcode.can_store() || opcode.is_call();
    !touches_memory && !opcode.can_trap() && !opcode.other_side_effects()
}

fn is_dead(func: &Function, inst: Inst, uses: &UseCounts) -> bool {
    let results = func.dfg.inst_results(inst);
    !results.is_empty()
        && results.iter().all(|&value| uses[value] == 0)
        && has_no_effect(func, inst)
}

/// Deletes the dead instructions.
pub(super) fn remove_dead_code(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Remains {
    let func = editor.func();
    let mut uses = UseCounts::new();
    uses.resize(func.dfg.num_values());
    let mut dead: Vec<_> = editor.body().insts().collect();
    let mut calls = Vec::new();
    for &inst in &dead {
        calls.extend(func.dfg.insts[inst].opcode().is_call().then_some(inst));
        for_each_operand(func, inst, |value| uses[value] += 1);
    }
    dead.retain(|&inst| is_dead(func, inst, &uses));
    let describe = || "its unused instructions are deleted".to_owned();
    if dead.is_empty() || !notes.rewrite("functions swept", editor.symbol(), None, describe) {
        return Remains { uses, calls };
    }
    let mut count = 0;
    while let Some(inst) = dead.pop() {
        let func = editor.func();
        for_each_operand(func, inst, |value| {
            uses[value] -= 1;
            dead.extend(func.dfg.value_def(value).inst().filter(|&def| is_dead(func, def, &uses)));
        });
        editor.remove_inst(inst);
        count += 1;
    }
    notes.count("instructions deleted", count);
    Remains { uses, calls }
}
