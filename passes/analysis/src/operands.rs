//! Small services on single instructions and values.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, SourceLoc, Value, ValueDef,
};
use smallvec::SmallVec;

/// Visits all that `inst` uses, the arguments of its edges included, with aliases resolved.
#[inline]
pub fn for_each_resolved_operand(func: &Function, inst: Inst, mut visit: impl FnMut(Value)) {
    // The test is inlined, and spares most operands a call.
    clipo_ir::for_each_operand(func, inst, |value| {
        visit(if func.dfg.value_is_alias(value) { func.dfg.resolve_aliases(value) } else { value })
    });
}

/// Replaces all that `inst` uses. `map` sees no aliases.
pub fn map_operands(func: &mut Function, inst: Inst, mut map: impl FnMut(Value) -> Value) {
    let dfg = &mut func.stencil.dfg;
    if !dfg.insts[inst].opcode().is_branch() {
        for index in 0..dfg.inst_args(inst).len() {
            dfg.inst_args_mut(inst)[index] = map(dfg.resolve_aliases(dfg.inst_args(inst)[index]));
        }
        return;
    }
    // Reading and writing may visit an exception table's operands in different orders, so one way does both.
    let mut operands = SmallVec::<[Value; 16]>::new();
    dfg.map_inst_values(inst, |value| {
        operands.push(value);
        value
    });
    operands.iter_mut().for_each(|value| *value = map(dfg.resolve_aliases(*value)));
    dfg.overwrite_inst_values(inst, operands.into_iter());
}

/// The instructions that `is_wanted` picks, in the order in which they were made. For rare ones this is
/// much faster than a walk of the layout. `is_wanted` also sees deleted ones, whose references may dangle.
pub fn find_insts(
    func: &Function,
    is_wanted: impl Fn(&InstructionData) -> bool,
) -> impl Iterator<Item = Inst> {
    let all = (0..func.dfg.num_insts() as u32).map(Inst::from_u32);
    all.filter(move |&inst| {
        is_wanted(&func.dfg.insts[inst]) && func.layout.inst_block(inst).is_some()
    })
}

/// The instruction whose first result is `value`.
#[inline]
pub fn definition(func: &Function, value: Value) -> Option<&InstructionData> {
    match func.dfg.value_def(value) {
        ValueDef::Result(inst, 0) => Some(&func.dfg.insts[inst]),
        _ => None,
    }
}

/// The value of an `iconst`, zero-extended.
#[inline]
pub fn constant_bits(func: &Function, value: Value) -> Option<u64> {
    match definition(func, value)? {
        InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } => Some(imm.bits() as u64),
        _ => None,
    }
}

/// The value of an `iconst`, sign-extended.
pub fn int_constant(func: &Function, value: Value) -> Option<i64> {
    match func.dfg.insts[func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } => {
            let unused = 64 - func.dfg.value_type(value).bits().min(64);
            Some(imm.bits() << unused >> unused)
        }
        _ => None,
    }
}

/// The block that defines `value`, which is in use.
pub fn defining_block(func: &Function, value: Value) -> Block {
    match func.dfg.value_def(value) {
        ValueDef::Param(block, _) => block,
        def => func.layout.inst_block(def.unwrap_inst()).expect("a value in use is defined"),
    }
}

/// The set of `members`, which Cranelift's type cannot be collected from.
pub fn set_of<K: EntityRef>(members: impl IntoIterator<Item = K>) -> EntitySet<K> {
    let mut set = EntitySet::new();
    set.extend(members);
    set
}

/// Gives `inst` a source location. The default one would become the base of all later ones, and void them.
pub fn copy_srcloc(srcloc: SourceLoc, func: &mut Function, inst: Inst) {
    if !srcloc.is_default() {
        func.set_srcloc(inst, srcloc);
    }
}

/// Roughly how many machine instructions `inst` becomes.
pub fn size_of(func: &Function, inst: Inst) -> u32 {
    match func.dfg.insts[inst] {
        InstructionData::BranchTable { table, .. } => {
            5 + func.dfg.jump_tables[table].as_slice().len() as u32
        }
        data => match data.opcode() {
            Opcode::Iconst | Opcode::StackAddr | Opcode::Ireduce | Opcode::Uextend => 0,
            Opcode::Jump | Opcode::Return => 0,
            opcode if opcode.is_call() => 2 + func.dfg.inst_args(inst).len() as u32,
            _ => 1,
        },
    }
}
