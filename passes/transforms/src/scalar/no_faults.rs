//! `no-faults`: under the promise of that name, every load and store becomes `notrap`.
//!
//! ```text
//! v1 = load.i64 v0   =>   v1 = load.i64 notrap v0
//! ```
//!
//! So no other pass need know of the promise, and Cranelift gains from it too.

use clipo_analysis::{Features, find_insts};
use clipo_ir::{Assumption, FunctionEditor, memflags_mut};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::InstructionData;

/// The pass `no-faults`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NoFaults;

impl FunctionPass for NoFaults {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        cx.module().symbols().assumes(Assumption::NoFaults).then(|| Box::new(mark_accesses) as _)
    }

    fn needs(&self) -> Features {
        Features::ACCESS
    }
}

fn mark_accesses(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let func = editor.func();
    let is_plain =
        |data: &_| matches!(data, InstructionData::Load { .. } | InstructionData::Store { .. });
    let may_trap = |&inst: &_| {
        func.dfg.insts[inst].memflags().is_some_and(|it| !func.dfg.mem_flags[it].notrap())
    };
    let accesses: Vec<_> = find_insts(func, is_plain).filter(may_trap).collect();
    let describe = || format!("marked {} accesses as `notrap`", accesses.len());
    if accesses.is_empty()
        || !notes.rewrite("functions without faults", editor.symbol(), None, describe)
    {
        return;
    }
    let dfg = &mut editor.func_mut().stencil.dfg;
    for &access in &accesses {
        if let Some(flags) = memflags_mut(&mut dfg.insts[access]) {
            *flags = dfg.mem_flags.insert_unchecked(dfg.mem_flags[*flags].with_notrap());
        }
    }
}
