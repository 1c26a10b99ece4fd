//! An unaligned vector of floats is loaded as integers, where a comparison may take it.
//!
//! ```text
//! v1 = load.f32x4 v0            v3 = load.i32x4 v0
//! v2 = fcmp lt v9, v1     =>    v1 = bitcast.f32x4 v3
//!                               v2 = fcmp lt v9, v1
//! ```
//!
//! Without AVX, an operand in memory must be aligned to 16 bytes. Cranelift before 0.138 forgets that for
//! `cmpps` and `cmppd`, and for no other instruction. It folds no load through a `bitcast`, which is free.
//! The vectorizer makes such pairs, and so can any rewrite that brings a load next to its user.

use clipo_analysis::{copy_srcloc, find_insts};
use clipo_ir::FunctionEditor;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{F32X4, F64X2};
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, MemFlagsData, Opcode};

/// It does not ask the bisection gate, since it is part of every rewrite that came before.
pub(crate) fn hide_unaligned_loads(editor: &mut FunctionEditor<'_>) {
    let target = editor.symbols().target();
    let func = editor.func();
    let is_floats = |value| matches!(func.dfg.value_type(value), F32X4 | F64X2);
    let compares_vectors = |data: &InstructionData| matches!(*data, InstructionData::FloatCompare { args: [left, _], .. } if is_floats(left));
    if editor.body().revision() == 0
        || find_insts(func, compares_vectors).next().is_none()
        || target.sole_triple().is_some() && (!target.is_x86_64() || target.has_feature("has_avx"))
    {
        return;
    }
    // Cranelift's own folding may lead any of the loads to a comparison.
    let is_unaligned = |data: &InstructionData| {
        matches!(*data, InstructionData::Load { opcode: Opcode::Load, flags, .. }
            if !func.dfg.mem_flags[flags].aligned())
    };
    let gives_floats = |&load: &Inst| is_floats(func.dfg.first_result(load));
    for load in find_insts(func, is_unaligned).filter(gives_floats).collect::<Vec<_>>() {
        let func = editor.func_mut();
        let floats = func.dfg.first_result(load);
        let ty = func.dfg.value_type(floats);
        let integers = func.dfg.replace_result(floats, ty.as_int());
        let mut cursor = FuncCursor::new(func).after_inst(load);
        cursor.ins().with_result(floats).bitcast(ty, MemFlagsData::new(), integers);
        let cast = func.dfg.value_def(floats).unwrap_inst();
        copy_srcloc(func.srcloc(load), func, cast);
    }
}
