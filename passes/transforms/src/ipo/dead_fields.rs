//! `dead-fields`: stores to a field that nothing reads, in any object of its kind, go.
//!
//! ```text
//! v1 = call %malloc(v0)         v1 = call %malloc(v0)
//! store v2, v1            =>    store v2, v1
//! store v3, v1+8                                          no load anywhere is at 8 in such a block
//! ```
//!
//! `ipsccp` leaves such fields behind, when it replaces all their loads with a constant.

use clipo_analysis::{Access, remove_dead_code};
use clipo_ir::Symbol;
use clipo_manager::{ModuleAnalysis, PassContext, Transform};
use clipo_td_dsa::TdDsa;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Inst;

/// The pass `dead-fields`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DeadFields;

impl Transform for DeadFields {
    fn run(&self, cx: &mut PassContext<'_>) {
        let classes = cx.analysis::<TdDsa>().object_classes(cx.module());
        let mut stores = SecondaryMap::<Symbol, Vec<Inst>>::new();
        for (function, store) in classes.unread_stores(cx.module()) {
            stores[function].push(store);
        }
        drop(classes);
        cx.edit_functions(|editor, notes| {
            let function = editor.symbol();
            let mut is_changed = false;
            for &store in &stores[function] {
                // Its address may be null, and then the trap is what it is there for.
                let cannot_trap =
                    Access::of(editor.func(), store).is_some_and(|it| it.flags.notrap());
                let describe = || "deleted a store to a field that nothing reads".to_owned();
                if cannot_trap && notes.rewrite("stores deleted", function, Some(store), describe) {
                    editor.remove_inst(store);
                    is_changed = true;
                }
            }
            if is_changed {
                remove_dead_code(editor);
            }
        });
    }

    fn may_use(&self, analysis: &str) -> bool {
        analysis == TdDsa::NAME
    }
}
