//! Completes the stand-ins of old instructions, now that every value has a type.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    ArgumentPurpose, Function, GlobalValue, GlobalValueData, Inst, InstBuilder, InstructionData,
    Type, Value, types,
};

/// How many loads and additions one global value may stand for, since each use repeats them.
const MAX_STEPS: usize = 64;

/// What a stand-in lacks.
#[derive(Clone, Copy)]
pub(in crate::read) enum Mend {
    /// `op x, x` stands for `op_imm x, bits`.
    Immediate { bits: i64, is_signed: bool, is_first: bool },
    /// `op x, y` stands for `op_not x, y`.
    Invert,
    /// `op x, y` stands for the form with a carry or a borrow.
    Carry(Value),
    /// `symbol_value` stands for `global_value`.
    GlobalValue,
}

/// Completes `inst`. What it adds comes before it, with its source location.
pub(in crate::read) fn mend(
    func: &mut Function,
    inst: Inst,
    mend: Mend,
    pointer_type: Type,
) -> Result<(), String> {
    let srcloc = func.srcloc(inst);
    let cursor = &mut FuncCursor::new(func).with_srcloc(srcloc).at_inst(inst);
    let data = cursor.func.dfg.insts[inst];
    if let InstructionData::UnaryGlobalValue { global_value, .. } = data {
        return expand_global(cursor, inst, global_value, pointer_type);
    }
    let &[x, y] = cursor.func.dfg.inst_args(inst) else { return Err("malformed operands".into()) };
    let ty = cursor.func.dfg.value_type(x);
    let operands = match mend {
        Mend::Immediate { .. } | Mend::Carry(_) if !ty.lane_type().is_int() => {
            return Err(format!("this instruction takes integers, not {ty}"));
        }
        Mend::Immediate { bits, is_signed, is_first } => {
            let constant = constant(cursor, ty.lane_type(), bits, is_signed);
            if is_first { [constant, x] } else { [x, constant] }
        }
        Mend::Carry(carry) => {
            let dfg = &cursor.func.dfg;
            if !dfg.value_is_valid_for_parser(carry) || dfg.value_type(carry) != types::I8 {
                return Err(format!("the carry {carry} must be a value of type i8"));
            }
            let carry = if ty == types::I8 { carry } else { cursor.ins().uextend(ty, carry) };
            [x, cursor.ins().iadd(y, carry)]
        }
        Mend::Invert | Mend::GlobalValue => [x, cursor.ins().bnot(y)],
    };
    cursor.func.dfg.inst_args_mut(inst).copy_from_slice(&operands);
    Ok(())
}

fn constant(cursor: &mut FuncCursor, ty: Type, bits: i64, is_signed: bool) -> Value {
    if ty != types::I128 {
        return cursor.ins().iconst(ty, (bits as u64 & u64::MAX >> (64 - ty.bits())) as i64);
    }
    let low = cursor.ins().iconst(types::I64, bits);
    if is_signed { cursor.ins().sextend(ty, low) } else { cursor.ins().uextend(ty, low) }
}

fn expand_global(
    cursor: &mut FuncCursor,
    inst: Inst,
    global: GlobalValue,
    pointer_type: Type,
) -> Result<(), String> {
    let globals = &cursor.func.global_values;
    let base_of = |&global: &GlobalValue| match *globals.get(global)? {
        GlobalValueData::Load { base, .. } | GlobalValueData::IAddImm { base, .. } => Some(base),
        _ => None,
    };
    let mut steps: Vec<_> = std::iter::successors(Some(global), base_of).take(MAX_STEPS).collect();
    let root = steps.pop().expect("the chain starts with `global`");
    let result = cursor.func.dfg.first_result(inst);
    let result_type = cursor.func.dfg.value_type(result);
    let address_type = if steps.is_empty() { result_type } else { pointer_type };

    let mut value = match globals.get(root) {
        Some(GlobalValueData::VMContext) => (cursor.func.special_param(ArgumentPurpose::VMContext))
            .ok_or("the function has no `vmctx` parameter")?,
        Some(GlobalValueData::Symbol { tls: true, .. }) => {
            cursor.ins().tls_value(address_type, root)
        }
        Some(GlobalValueData::Symbol { .. }) => cursor.ins().symbol_value(address_type, root),
        Some(GlobalValueData::DynScaleTargetConst { .. }) => {
            return Err("`global_value` of a dynamic scale cannot be upgraded".into());
        }
        Some(_) => return Err(format!("{global} is a cycle, or over {MAX_STEPS} steps deep")),
        None => return Err(format!("undefined global value {root}")),
    };
    for step in steps.into_iter().rev() {
        value = match cursor.func.global_values[step] {
            GlobalValueData::Load { offset, global_type, flags, .. } => {
                let flags = cursor.func.dfg.mem_flags[flags];
                cursor.ins().load(global_type, flags, value, offset)
            }
            GlobalValueData::IAddImm { offset, global_type, .. } if global_type.is_int() => {
                let offset = constant(cursor, global_type, offset.bits(), true);
                cursor.ins().iadd(value, offset)
            }
            _ => return Err(format!("{step} does not have an integer type")),
        };
    }

    let func = &mut *cursor.func;
    if func.dfg.value_type(value) != result_type {
        return Err(format!("{global} has type {}, not {result_type}", func.dfg.value_type(value)));
    }
    // The result keeps its number: it takes over the last step, or is another name for `vmctx`.
    if let Some(last) = func.dfg.value_def(value).inst() {
        func.dfg.insts[inst] = func.dfg.insts[last];
        func.layout.remove_inst(last);
    } else {
        func.layout.remove_inst(inst);
        func.dfg.clear_results(inst);
        func.dfg.change_to_alias(result, value);
    }
    Ok(())
}

/// Each with the result of its stand-in.
pub(in crate::read) type Mends = Vec<(Value, Mend)>;
