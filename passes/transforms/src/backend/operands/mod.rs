//! `operands`: in loops, addresses and float constants get the forms that x86-64 takes in one instruction.
//!
//! ```text
//! v2 = iadd v0, 800                    v3 = load.f64 (iadd v0, v1)+800
//! v3 = load.f64 (iadd v2, v1)    =>    v4 = extractlane (vconst [1.5 0.0]), 0
//! v5 = fdiv 1.5, v3                    v5 = fdiv v4, v3
//! ```

mod float_constants;
mod offsets;

use clipo_analysis::{Cfg, Changes, Features};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};

/// The pass `operands`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Operands;

impl FunctionPass for Operands {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        cx.module().symbols().target().is_x86_64().then(|| Box::new(shape_operands) as _)
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::VALUES
    }
}

fn shape_operands(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let is_warm =
        |&block: &_| cfg.loops().innermost(block).is_some() && !editor.func().layout.is_cold(block);
    let blocks: Vec<_> = cfg.order().iter().copied().filter(is_warm).collect();
    offsets::fold(editor, &blocks, notes);
    float_constants::pool(editor, &blocks, notes);
}
