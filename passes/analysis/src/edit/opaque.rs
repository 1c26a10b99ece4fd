//! Constants of any type, and copies that Cranelift's optimizer cannot see through.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::immediates::{Ieee16, Ieee32, Ieee64};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Type, Value, types};

use crate::control::{Args, split_after};
use crate::integer::is_word;

/// Whether every back end can make a [`zero`] of `ty`.
pub fn has_zero(ty: Type) -> bool {
    is_word(ty) || matches!(ty, types::F32 | types::F64) || ty.is_vector() && ty.bits() == 128
}

/// A value of `ty` with no bit set.
pub fn zero(cursor: &mut FuncCursor<'_>, ty: Type) -> Value {
    let mut bytes = || cursor.func.dfg.constants.insert(vec![0; ty.bytes() as usize].into());
    match ty {
        types::F16 => cursor.ins().f16const(Ieee16::with_bits(0)),
        types::F32 => cursor.ins().f32const(Ieee32::with_bits(0)),
        types::F64 => cursor.ins().f64const(Ieee64::with_bits(0)),
        types::F128 => {
            let bytes = bytes();
            cursor.ins().f128const(bytes)
        }
        _ if ty.is_vector() => {
            let bytes = bytes();
            cursor.ins().vconst(ty, bytes)
        }
        types::I128 => {
            let word = cursor.ins().iconst(types::I64, 0);
            cursor.ins().uextend(ty, word)
        }
        _ => cursor.ins().iconst(ty, 0),
    }
}

/// Moves what follows `after` to a new block, whose parameters are copies of `values`.
///
/// The branch that passes them has a constant condition and a second edge. Cranelift folds it only
/// after it has removed needless parameters, so `values` are computed by then, and the copies stay.
pub fn opaque_copies(func: &mut Function, after: Inst, values: &[Value]) -> Block {
    let block = func.layout.inst_block(after).expect("it is in the layout");
    let rest = split_after(func, after);
    let mut cursor = FuncCursor::new(func).at_bottom(block);
    let mut taken = Args::new();
    let mut other = Args::new();
    for &value in values {
        let ty = cursor.func.dfg.value_type(value);
        cursor.func.dfg.append_block_param(rest, ty);
        taken.push(value.into());
        other.push(zero(&mut cursor, ty).into());
    }
    let always = cursor.ins().iconst(types::I8, 1);
    cursor.ins().brif(always, rest, &taken, rest, &other);
    rest
}
