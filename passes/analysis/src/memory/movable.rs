//! Loads that Cranelift may move to wherever their address is known.
//!
//! Such a load may owe its safety to how the address is computed: by a call that checks it, say, or a
//! `select`. Rewrites replace those with simpler values, so the flag must go before they start.

use clipo_ir::{FunctionEditor, MemFlag, memflags_mut};
use cranelift_codegen::compat::is_volatile;
use cranelift_codegen::ir::{
    Function, Inst, InstructionData, MemFlags, MemFlagsData, Opcode, Value, ValueDef,
};

use crate::operands::{constant_bits, find_insts};

/// How many loads and additions an address is followed through.
const MAX_STEPS: usize = 16;

/// `flags` without `readonly`, `can_move` and the alias region.
pub fn plain_flags(flags: MemFlagsData) -> MemFlagsData {
    let mut plain = MemFlagsData::new().with_trap_code(flags.trap_code());
    if flags.aligned() {
        plain = MemFlag::Aligned.added_to(plain);
    }
    if is_volatile(flags) {
        plain = MemFlag::Volatile.added_to(plain);
    }
    flags.explicit_endianness().map_or(plain, |order| plain.with_endianness(order))
}

/// Clears `can_move` on each load that could not as well run on entry to the function.
pub fn pin_guarded_loads(editor: &mut FunctionEditor<'_>) {
    let func = editor.func();
    let known_flags = (0..).map_while(MemFlags::with_number);
    let mut known_flags = known_flags.take_while(|&flags| func.dfg.mem_flags.is_valid(flags));
    if !known_flags.any(|flags| func.dfg.mem_flags[flags].can_move()) {
        return;
    }
    let is_guarded =
        |&inst: &Inst| movable_address(func, inst).is_some_and(|it| !is_known_on_entry(func, it));
    let loads = find_insts(func, |data| matches!(data, InstructionData::Load { .. }));
    for load in loads.filter(is_guarded).collect::<Vec<_>>() {
        let dfg = &mut editor.func_mut().stencil.dfg;
        if let Some(flags) = memflags_mut(&mut dfg.insts[load]) {
            let old = dfg.mem_flags[*flags];
            let new = plain_flags(old).with_alias_region(old.alias_region());
            *flags = dfg.mem_flags.insert_unchecked(if old.readonly() {
                MemFlag::Readonly.added_to(new)
            } else {
                new
            });
        }
    }
}

/// The address of `inst`, if it is a `can_move` load.
fn movable_address(func: &Function, inst: Inst) -> Option<Value> {
    match func.dfg.insts[inst] {
        InstructionData::Load { arg, flags, .. } if func.dfg.mem_flags[flags].can_move() => {
            Some(arg)
        }
        _ => None,
    }
}

fn is_known_on_entry(func: &Function, mut address: Value) -> bool {
    for _ in 0..MAX_STEPS {
        let inst = match func.dfg.value_def(address) {
            ValueDef::Param(block, _) => return Some(block) == func.layout.entry_block(),
            def => def.unwrap_inst(),
        };
        let earlier = match func.dfg.insts[inst] {
            InstructionData::UnaryGlobalValue { .. } | InstructionData::UnaryImm { .. } => {
                return true;
            }
            InstructionData::Binary { opcode: Opcode::Iadd, args: [base, distance] } => {
                constant_bits(func, distance).map(|_| base)
            }
            InstructionData::Load { flags, .. } if func.dfg.mem_flags[flags].readonly() => {
                movable_address(func, inst)
            }
            _ => None,
        };
        let Some(earlier) = earlier else { break };
        address = earlier;
    }
    false
}
