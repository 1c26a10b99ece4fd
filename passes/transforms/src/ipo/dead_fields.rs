//! `dead-fields`: stores to a field that nothing reads, in any object of its kind, go.
//!
//! ```text
//! v1 = call %malloc(v0)         v1 = call %malloc(v0)
//! store v2, v1            =>    store v2, v1
//! store v3, v1+8                                          no load anywhere is at 8 in such a block
//! ```
//!
//! `ipsccp` leaves such fields behind, when it replaces all their loads with a constant.

use std::cell::LazyCell;

use clipo_analysis::{Access, is_collector, remove_dead_code};
use clipo_ir::Symbol;
use clipo_manager::{PassContext, Transform};
use clipo_td_dsa::TdDsa;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Inst;

use super::roots::{may_be_scanned, may_clear_root, may_store_root};

/// The pass `dead-fields`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DeadFields;

impl Transform for DeadFields {
    fn run(&self, cx: &mut PassContext<'_>) {
        let dsa = cx.analysis::<TdDsa>();
        let classes = dsa.object_classes(cx.module());
        let mut stores = SecondaryMap::<Symbol, Vec<Inst>>::new();
        for (function, store) in classes.unread_stores(cx.module()) {
            stores[function].push(store);
        }
        drop(classes);
        let symbols = cx.module().symbols();
        let is_scanned = may_be_scanned(cx.module());
        let has_collector = symbols.iter().any(|symbol| is_collector(symbols, symbol));
        // Data is scanned, and so are the objects of a collector. Those of `malloc` are not.
        for (function, body) in cx.module().bodies().filter(|_| is_scanned) {
            let view = LazyCell::new(|| dsa.function(symbols, function, body));
            stores[function].retain(|&store| {
                let is_in_data = |access: Access| view.may_be_in_data(access.address);
                !may_store_root(symbols, function, body, store)
                    && !may_clear_root(symbols, body, store)
                    || !has_collector && !Access::of(body.func(), store).is_some_and(is_in_data)
            });
        }
        drop(dsa);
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
}
