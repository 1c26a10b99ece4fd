//! `globalopt`: stores to bytes of data that nothing reads go, and what nothing writes becomes `readonly`.
//!
//! ```text
//! ;! data %limit size=8        ;! data %limit size=8 readonly
//! store v0, %statistics   =>
//! v1 = load.i64 %limit         v1 = load.i64 %limit
//! ```
//!
//! Both need all the users of an object. `trouts` has them unless its address escapes; with DSA on,
//! an object whose address goes round inside the module can become `readonly` too.

use std::ops::Range;

use clipo_analysis::{Access, remove_dead_code};
use clipo_ir::{Body, DataObject, Module, Symbol};
use clipo_manager::{PassContext, Transform};
use clipo_td_dsa::TdDsa;
use clipo_trouts::{Site, Trouts, Use, UseKind, Users};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Inst;
use rustc_hash::FxHashSet;

use super::roots::{may_be_scanned, may_store_root};

/// How many pairs of an entry point and an object DSA is asked about.
const MAX_QUERIES: usize = 1 << 16;

/// The pass `globalopt`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GlobalOpt;

impl Transform for GlobalOpt {
    fn run(&self, cx: &mut PassContext<'_>) {
        delete_unread_stores(cx);
        for data in never_written(cx) {
            let (mut editor, notes) = cx.edit();
            let describe = || "made readonly, since nothing writes it".to_owned();
            if notes.rewrite("made readonly", data, None, describe) {
                editor.make_readonly(data);
            }
        }
    }
}

fn delete_unread_stores(cx: &mut PassContext<'_>) {
    let mut stores = SecondaryMap::<Symbol, Vec<(Inst, Symbol)>>::new();
    let trouts = cx.analysis::<Trouts>();
    let is_scanned = may_be_scanned(cx.module());
    for (symbol, data) in cx.module().symbols().data_objects() {
        let mut unread = unread_stores(cx.module(), data, trouts.users(symbol));
        if is_scanned {
            spare_roots(cx.module(), &mut unread);
        }
        for store in unread {
            stores[store.function].push((store.inst, symbol));
        }
    }
    drop(trouts);
    cx.edit_functions(|editor, notes| {
        let function = editor.symbol();
        let symbols = editor.symbols();
        let mut is_changed = false;
        for &(store, data) in &stores[function] {
            let describe = || format!("deleted a store to unread bytes of {}", symbols.name(data));
            if notes.rewrite("stores deleted", function, Some(store), describe) {
                editor.remove_inst(store);
                is_changed = true;
            }
        }
        if is_changed {
            remove_dead_code(editor);
        }
    });
}

/// Takes out of `stores` those that may set a root, and those that may clear it again.
fn spare_roots(module: &Module, stores: &mut Vec<&Use>) {
    let sets_root = |store: &&&Use| {
        let body = module.body(store.function);
        body.is_some_and(|body| may_store_root(module.symbols(), store.function, body, store.inst))
    };
    let roots: FxHashSet<_> = stores.iter().filter(sets_root).map(|store| store.offset).collect();
    stores.retain(|store| {
        roots.is_empty()
            || store.offset.is_some() && !roots.contains(&None) && !roots.contains(&store.offset)
    });
}

/// The bytes of an access that is known to be inside `data`.
fn bytes(access: &Use, data: &DataObject) -> Option<Range<u64>> {
    let start = u64::try_from(access.offset?).ok()?;
    Some(start..start + u64::from(access.size)).filter(|range| range.end <= data.size)
}

fn unread_stores<'a>(module: &Module, data: &DataObject, users: &'a Users) -> Vec<&'a Use> {
    if data.readonly || users.escape().is_some() {
        return Vec::new();
    }
    let reads = users.accesses().iter().filter(|access| access.kind.reads());
    let Some(mut read) = reads.map(|read| bytes(read, data)).collect::<Option<Vec<_>>>() else {
        return Vec::new();
    };
    // The reads are in order of start. With each end raised to the highest so far, one search is enough.
    for index in 1..read.len() {
        read[index].end = read[index].end.max(read[index - 1].end);
    }
    let cannot_trap = |store: &Use| {
        let access = module.body(store.function).and_then(|f| Access::of(f.func(), store.inst));
        access.is_some_and(|access| access.flags.notrap())
    };
    let is_unread = |store: &&Use| match bytes(store, data) {
        Some(written) => {
            let earlier = &read[..read.partition_point(|range| range.start < written.end)];
            earlier.last().is_none_or(|range| range.end <= written.start)
        }
        // At an unknown offset the store may miss the object, and its trap would then be lost.
        None => read.is_empty() && cannot_trap(store),
    };
    // An atomic store stays, since it also orders other accesses.
    let stores = users.accesses().iter().filter(|access| access.kind == UseKind::Store);
    stores.filter(is_unread).collect()
}

fn never_written(cx: &mut PassContext<'_>) -> Vec<Symbol> {
    let trouts = cx.analysis::<Trouts>();
    let symbols = cx.module().symbols();
    // A machine may do an atomic load of more than a word by compare-and-swap, which writes.
    let word = symbols.target().pointer_type().bytes();
    let writes = |a: &&Use| a.kind.writes() || (a.kind == UseKind::AtomicLoad && a.size > word);
    let first_write = |data| trouts.users(data).accesses().iter().find(writes);
    let has_wide_atomic = |(function, body): (Symbol, &Body)| {
        let accesses = trouts.unattributed(function).iter();
        accesses
            .filter_map(|&inst| Access::of(body.func(), inst))
            .any(|a| a.is_atomic && a.size > word)
    };
    let writable = symbols.data_objects().filter(|(_, data)| !data.readonly && !data.tls);
    let writable: Vec<_> = writable.map(|(symbol, _)| symbol).collect();
    let (mut unwritten, escaping): (Vec<_>, Vec<_>) = (writable.iter())
        .filter(|&&data| !symbols.is_visible_outside(data) && first_write(data).is_none())
        .partition(|&&data| !trouts.users(data).is_written());
    if !escaping.is_empty() && TdDsa::is_on(cx) && !cx.module().bodies().any(has_wide_atomic) {
        let dsa = cx.analysis::<TdDsa>();
        let functions = cx.module().symbols().functions();
        let entries: Vec<_> = functions.filter(|&f| dsa.symbol_escapes(f)).collect();
        let asked = escaping.into_iter().take(MAX_QUERIES / entries.len().max(1));
        unwritten.extend(asked.filter(|&data| {
            !dsa.symbol_escapes(data)
                && entries.iter().all(|&entry| !dsa.modref_data(entry, data).modifies)
        }));
        unwritten.sort_unstable();
    }
    let (editor, notes) = cx.edit();
    for data in writable.into_iter().filter(|data| unwritten.binary_search(data).is_err()) {
        notes.missed(data, None, || {
            let write = first_write(data).map(|write| Site::Inst(write.function, write.inst));
            let write =
                write.map(|site| format!("it is written at {}", site.describe(editor.module())));
            let escape = || Some(trouts.users(data).escape()?.describe(editor.module()));
            format!("not readonly: {}", write.or_else(escape).unwrap_or_default())
        });
    }
    unwritten
}
