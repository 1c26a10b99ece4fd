//! The functions whose activations may move to another thread, as a fiber's do.
//!
//! Cranelift's optimizer computes a `tls_value` once for a whole function, so that only a call gets the
//! address anew. Without that optimizer, each `tls_value` does.

use clipo_analysis::{ModuleConstraints, calls_back, find_insts, has_model};
use clipo_ir::{Body, Module, Symbol};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{GlobalValueData, Opcode};

use crate::CallGraph;

/// The functions that may reach unknown code or switch stacks. None matter if nothing is thread-local.
pub fn migrating_functions(module: &Module, calls: &CallGraph) -> EntitySet<Symbol> {
    let mut globals = module.bodies().flat_map(|(_, body)| body.func().global_values.values());
    match globals.any(|global| matches!(global, GlobalValueData::Symbol { tls: true, .. })) {
        true => reaching_runtime(module, calls),
        false => EntitySet::new(),
    }
}

/// Those among them whose own `tls_value`s may differ.
pub(super) fn seeing_each_thread(module: &Module, calls: &CallGraph) -> Vec<Symbol> {
    if module.symbols().target().is_optimized() {
        return Vec::new();
    }
    let has_tls_value =
        |body: &Body| find_insts(body.func(), |it| it.opcode() == Opcode::TlsValue).count() > 0;
    let migrating = migrating_functions(module, calls);
    migrating.iter().filter(|&it| module.body(it).is_some_and(has_tls_value)).collect()
}

/// The defined functions during which a scheduler or a collector may run.
pub(super) fn reaching_runtime(module: &Module, calls: &CallGraph) -> EntitySet<Symbol> {
    let constraints = ModuleConstraints::of(module);
    let mut reaching = EntitySet::new();
    let sccs = calls.call_sccs();
    for members in sccs.iter().map(|scc| sccs.members(scc)) {
        let reaches = |&function: &Symbol| {
            let frame = module.body(function).map(|body| constraints.of_function(body));
            let leads_away = |&it| reaching.contains(it) || is_runtime(module, it);
            frame.is_some_and(|frame| frame.reads_frame || frame.calls_setjmp)
                || calls.calls_indirectly(function)
                || calls.callees(function).iter().any(leads_away)
        };
        if members.iter().any(reaches) {
            reaching.extend(members.iter().copied());
        }
    }
    reaching
}

/// Whether `callee` may itself be a scheduler or a collector. A declared model tells only what happens
/// to memory, so it does not rule that out.
pub(super) fn is_runtime(module: &Module, callee: Symbol) -> bool {
    let symbols = module.symbols();
    let is_library = || has_model(symbols, callee) && !calls_back(symbols, callee);
    symbols[callee].model.is_some() || !symbols.is_exact(callee) && !is_library()
}
