//! Moves a call to a cold block, for the operands that a cheaper way does not get right.

use clipo_analysis::split_after;
use clipo_ir::FunctionEditor;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Value};

/// A call whose result is `value` if `is_right`. Both are computed before the call.
#[derive(Clone, Copy)]
pub(super) struct Fallback {
    pub(super) call: Inst,
    pub(super) value: Value,
    pub(super) is_right: Value,
    /// A rarer condition under which it is right too, which is tested only if the first fails.
    pub(super) is_also_right: Option<Value>,
}

/// `fallbacks` are in the order of their calls within each block.
pub(super) fn install(editor: &mut FunctionEditor<'_>, fallbacks: Vec<Fallback>) {
    // Splitting a block takes time for all that follows, so this goes from the end.
    for fallback in fallbacks.into_iter().rev() {
        fallback.install(editor);
    }
}

impl Fallback {
    pub(super) fn new(call: Inst, value: Value, is_right: Value) -> Self {
        Self { call, value, is_right, is_also_right: None }
    }

    /// Gives the block where the two paths meet. Its one parameter is the call's old result.
    pub(super) fn install(self, editor: &mut FunctionEditor<'_>) -> Block {
        let func = editor.func_mut();
        let before = func.layout.inst_block(self.call).expect("the call is in the layout");
        let join = split_after(func, self.call);
        let cold = func.dfg.make_block();
        func.layout.split_block(cold, self.call);
        func.layout.set_cold(cold);

        let result = func.dfg.first_result(self.call);
        let ty = func.dfg.value_type(result);
        let called = func.dfg.replace_result(result, ty);
        func.dfg.attach_block_param(join, result);
        let srcloc = func.srcloc(self.call);
        let mut cursor = FuncCursor::new(func).with_srcloc(srcloc).at_bottom(before);
        let mut last_test = self.is_right;
        if let Some(test) = self.is_also_right {
            let second = cursor.func.dfg.make_block();
            cursor.ins().brif(self.is_right, join, &[self.value.into()], second, &[]);
            cursor.func.layout.insert_block(second, cold);
            cursor.func.layout.set_cold(second);
            cursor.goto_bottom(second);
            last_test = test;
        }
        cursor.ins().brif(last_test, join, &[self.value.into()], cold, &[]);
        cursor.at_bottom(cold).ins().jump(join, &[called.into()]);
        editor.copy_value(result, called);
        join
    }
}
