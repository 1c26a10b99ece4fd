//! `spare-loads`: the loads that Cranelift would spare go now.
//!
//! ```text
//! v1 = load.i64 v0+8             v1 = load.i64 v0+8
//! v2 = load.i64 v0+8        =>   v2 -> v1
//! ```
//!
//! After other rewrites they would look like the polling that `keep-volatile` guards, and so would stay.

use clipo_analysis::{Changes, SparedLoads};
use clipo_manager::{PassContext, Transform};

/// The pass `spare-loads`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SpareLoads;

impl Transform for SpareLoads {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|editor, notes| {
            if editor.body().spared_loads().is_empty() {
                return;
            }
            for (load, value) in SparedLoads::of(editor.body()).iter() {
                let describe = || format!("replaced a load by {value}, as Cranelift would");
                // In rewritten code, any other may have lost the fence that kept it.
                if editor.body().spared_loads().contains(load)
                    && notes.rewrite("loads spared", editor.symbol(), Some(load), describe)
                {
                    editor.replace_inst_with(load, &[value]);
                }
            }
        });
    }

    fn changes(&self) -> Changes {
        Changes::VALUES | Changes::FRAME
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}
