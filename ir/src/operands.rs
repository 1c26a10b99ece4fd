//! A fast walk over the operands of an instruction.

use cranelift_codegen::ir::{BlockCall, Function, Inst, InstructionData, Value};

/// Visits what Cranelift's `inst_values` yields, in its order but with less work: the operands of
/// `inst`, and then the arguments of its edges. They may be aliases.
#[inline]
pub fn for_each_operand(func: &Function, inst: Inst, mut visit: impl FnMut(Value)) {
    let dfg = &func.dfg;
    let (operands, edges): (&[Value], &[BlockCall]) = match &dfg.insts[inst] {
        InstructionData::UnaryImm { .. } | InstructionData::StackAddr { .. } => return,
        InstructionData::Unary { arg, .. } | InstructionData::Load { arg, .. } => {
            (std::slice::from_ref(arg), &[])
        }
        InstructionData::Binary { args, .. }
        | InstructionData::IntCompare { args, .. }
        | InstructionData::Store { args, .. } => (args, &[]),
        InstructionData::Jump { destination, .. } => (&[], std::slice::from_ref(destination)),
        InstructionData::Brif { arg, blocks, .. } => (std::slice::from_ref(arg), blocks),
        data if data.opcode().is_branch() => return dfg.inst_values(inst).for_each(visit),
        _ => (dfg.inst_args(inst), &[]),
    };
    operands.iter().copied().for_each(&mut visit);
    for edge in edges {
        edge.args(&dfg.value_lists).filter_map(|arg| arg.as_value()).for_each(&mut visit);
    }
}
