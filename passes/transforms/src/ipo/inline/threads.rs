//! The functions whose activations may move to another thread, as a fiber's do.
//!
//! Cranelift computes a `tls_value` once for a whole function. Only a call gets the address anew.

use clipo_analysis::{ModuleConstraints, calls_back, has_model};
use clipo_ir::{Module, Symbol};
use clipo_manager::CallGraph;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::GlobalValueData;

/// Those that may reach unknown code or switch stacks. None matter if nothing is thread-local.
pub(super) fn migrating_functions(
    module: &Module,
    calls: &CallGraph,
    constraints: &ModuleConstraints,
) -> EntitySet<Symbol> {
    let symbols = module.symbols();
    let mut migrating = EntitySet::new();
    let mut globals = module.bodies().flat_map(|(_, body)| body.func().global_values.values());
    if !globals.any(|global| matches!(global, GlobalValueData::Symbol { tls: true, .. })) {
        return migrating;
    }
    // A declared model tells what happens to memory, and not on which thread.
    let is_library =
        |it| symbols[it].model.is_none() && has_model(symbols, it) && !calls_back(symbols, it);
    let sccs = calls.call_sccs();
    for members in sccs.iter().map(|scc| sccs.members(scc)) {
        let may_migrate = |&function: &Symbol| {
            let frame = module.body(function).map(|body| constraints.of_function(body));
            let leads_away =
                |&it| migrating.contains(it) || !symbols.is_exact(it) && !is_library(it);
            frame.is_some_and(|frame| frame.reads_frame || frame.calls_setjmp)
                || calls.calls_indirectly(function)
                || calls.callees(function).iter().any(leads_away)
        };
        if members.iter().any(may_migrate) {
            migrating.extend(members.iter().copied());
        }
    }
    migrating
}
