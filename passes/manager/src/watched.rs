//! Before the first rewrite, records which accesses a loop may repeat for a device or another thread.

use clipo_analysis::{Repeats, set_of};
use clipo_ir::{Assumption, Module, Symbol};
use cranelift_codegen::entity::EntitySet;

use crate::{CallGraph, map_bodies};

/// Pins the loads that loops make for nothing, and marks the functions that loops may run.
pub(crate) fn mark_repeats(module: &mut Module, calls: &CallGraph) {
    let symbols = module.symbols();
    if symbols.assumes(Assumption::NoVolatile) {
        return;
    }
    let scan = |function, body| Repeats::of(module, function, body);
    let found = map_bodies(module, symbols.functions(), scan);
    let callees = found.iter().flat_map(|(_, repeats)| repeats.callees.iter().copied());
    let repeated = run_in_loops(module, calls, callees.collect());
    let mut editor = module.edit();
    for &(function, load) in found.iter().flat_map(|(_, repeats)| &repeats.idle_loads) {
        editor.pin_load(function, load);
    }
    for function in repeated.iter() {
        editor.function(function).iter_mut().for_each(|editor| editor.mark_run_in_loop());
    }
}

/// All that `callees` lead to, or a recursion, or a pointer.
fn run_in_loops(module: &Module, calls: &CallGraph, mut pending: Vec<Symbol>) -> EntitySet<Symbol> {
    let (symbols, sccs) = (module.symbols(), calls.call_sccs());
    let cycles = sccs.iter().filter(|&scc| sccs.is_cyclic(scc));
    pending.extend(cycles.flat_map(|scc| sccs.members(scc)));
    pending.extend(symbols.functions().flat_map(|function| calls.references(function)));
    pending.extend(symbols.data_objects().flat_map(|(_, data)| data.relocs()).map(|it| it.target));
    let mut found = set_of(pending.iter().copied());
    while let Some(function) = pending.pop() {
        pending.extend(calls.callees(function).iter().filter(|&&callee| found.insert(callee)));
    }
    found
}
