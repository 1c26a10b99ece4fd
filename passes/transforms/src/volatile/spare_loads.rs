//! `spare-loads`: the accesses that Cranelift's own optimizer would delete go now.
//!
//! ```text
//! v1 = load.i64 v0+8             v1 = load.i64 v0+8
//! v2 = load.i64 v0+8        =>   v2 -> v1
//! ```
//!
//! After other rewrites nothing could tell them from those that a device may count, and they would stay.

use clipo_analysis::{Changes, Features};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};

use super::keep_volatile::keep_apart;
use super::redundant::Redundant;

/// The pass `spare-loads`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SpareLoads;

impl FunctionPass for SpareLoads {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        if !cx.module().symbols().target().is_optimized() {
            return None;
        }
        Some(Box::new(spare))
    }

    fn needs(&self) -> Features {
        Features::ACCESS
    }

    fn changes(&self) -> Changes {
        Changes::VALUES | Changes::FRAME
    }
}

fn spare(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    // Rewritten code may have lost the fences that kept its accesses apart.
    keep_apart(editor, notes);
    let function = editor.symbol();
    let Redundant { loads, stores } = Redundant::find(editor.body());
    for (load, value) in loads {
        let describe = || format!("replaced a load by {value}, as Cranelift would");
        if notes.rewrite("loads spared", function, Some(load), describe) {
            editor.replace_inst_with(load, &[value]);
        }
    }
    for store in stores {
        let describe = || "deleted a store, as Cranelift would".to_owned();
        if notes.rewrite("stores spared", function, Some(store), describe) {
            editor.remove_inst(store);
        }
    }
}
