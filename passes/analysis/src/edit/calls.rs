//! Sending a call of any form to another callee.

use clipo_ir::{FunctionEditor, Symbol};
use cranelift_codegen::ir::{FuncRef, Function, Inst, InstructionData, Opcode, ValueList};

/// A reference to `callee` with the signature of `call`.
pub fn import_callee(editor: &mut FunctionEditor<'_>, call: Inst, callee: Symbol) -> FuncRef {
    let signature = editor.func().dfg.call_signature(call).expect("a call has a signature");
    editor.import_function_as(callee, signature, editor.symbols().is_exact(callee), false)
}

/// Makes `call` a direct call of `func_ref`. Its form, results, handlers and stack map stay.
pub fn call_directly(func: &mut Function, call: Inst, func_ref: FuncRef) {
    let dfg = &mut func.stencil.dfg;
    let args = dfg.inst_variable_args(call).to_vec();
    let args = ValueList::from_slice(&args, &mut dfg.value_lists);
    let old = dfg.insts[call];
    dfg.insts[call] = match old.exception_table() {
        Some(exception) => {
            InstructionData::TryCall { opcode: Opcode::TryCall, args, func_ref, exception }
        }
        None if old.opcode().is_return() => {
            InstructionData::Call { opcode: Opcode::ReturnCall, args, func_ref }
        }
        None => InstructionData::Call { opcode: Opcode::Call, args, func_ref },
    };
}
