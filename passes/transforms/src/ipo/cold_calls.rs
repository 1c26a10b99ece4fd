//! `cold-calls`: a block that calls a `cold` function is cold, for later passes and for Cranelift.
//!
//! ```text
//! block2:                      block2 cold:
//!     call %panic(v1)    =>        call %panic(v1)
//! ```

use clipo_ir::{FunctionAttribute, FunctionEditor};
use clipo_manager::{Notes, PassContext, Transform};

/// The pass `cold-calls`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ColdCalls;

impl Transform for ColdCalls {
    fn run(&self, cx: &mut PassContext<'_>) {
        let symbols = cx.module().symbols();
        if symbols.iter().any(|symbol| symbols.has_attribute(symbol, FunctionAttribute::Cold)) {
            cx.edit_functions(mark);
        }
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

fn mark(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let symbols = editor.symbols();
    let cold_callee = |inst| {
        let callee = editor.body().direct_callee(inst)?;
        symbols.has_attribute(callee, FunctionAttribute::Cold).then_some((inst, callee))
    };
    for (call, callee) in editor.body().insts().filter_map(cold_callee).collect::<Vec<_>>() {
        let layout = &editor.func().layout;
        let block = layout.inst_block(call).expect("the call is in the layout");
        let describe = || format!("the block is cold, as {} is", symbols.name(callee));
        // Cranelift refuses a cold entry.
        if layout.entry_block() != Some(block)
            && !layout.is_cold(block)
            && notes.rewrite("blocks marked", editor.symbol(), Some(call), describe)
        {
            editor.func_mut().layout.set_cold(block);
        }
    }
}
