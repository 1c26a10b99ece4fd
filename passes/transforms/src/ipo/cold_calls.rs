//! `cold-calls`: a block that calls a `cold` function is cold, for later passes and for Cranelift.
//!
//! ```text
//! block2:                      block2 cold:
//!     call %panic(v1)    =>        call %panic(v1)
//! ```

use clipo_analysis::Features;
use clipo_ir::{FunctionAttribute, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};

/// The pass `cold-calls`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ColdCalls;

impl FunctionPass for ColdCalls {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let symbols = cx.module().symbols();
        symbols.iter().find(|&symbol| symbols.has_attribute(symbol, FunctionAttribute::Cold))?;
        Some(Box::new(mark))
    }

    fn needs(&self) -> Features {
        Features::CALL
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
