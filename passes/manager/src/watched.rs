//! Before the first rewrite, records which accesses a loop may repeat for a device or another thread.

use clipo_analysis::{RepeatedAccesses, Repeats, loads_for_result, set_of};
use clipo_ir::{Assumption, Module, Symbol};
use cranelift_codegen::entity::EntitySet;
use rustc_hash::FxHashSet;

use crate::{CallGraph, map_bodies};

/// Pins the loads that loops make for nothing, and marks the accesses that they may repeat.
pub(crate) fn mark_repeats(module: &mut Module, calls: &CallGraph) {
    let symbols = module.symbols();
    if symbols.assumes(Assumption::NoVolatile) {
        return;
    }
    let scan = |function, body| Repeats::of(symbols, function, body);
    let found = map_bodies(module, symbols.functions(), scan);
    let all = || found.iter().map(|(_, repeats)| repeats);
    let in_code = symbols.functions().flat_map(|function| calls.references(function)).copied();
    let in_data = symbols.data_objects().flat_map(|(_, data)| data.relocs()).map(|it| it.target);
    let taken = set_of(in_code.chain(in_data));

    let idle_signatures: FxHashSet<_> = all().flat_map(|it| &it.idle_signatures).collect();
    let fits = |&it: &Symbol| symbols.signature(it).is_some_and(|it| idle_signatures.contains(it));
    let by_name = all().flat_map(|it| &it.idle_callees).copied();
    let idle_callees = set_of(by_name.chain(taken.iter().filter(fits)));
    let wrapped = idle_callees.iter().flat_map(|callee| loads_for_result(module, callee));
    let own =
        found.iter().flat_map(|(function, it)| it.idle_loads.iter().map(|&it| (*function, it)));
    let idle_loads: Vec<_> = own.chain(wrapped).collect();

    let callees = all().flat_map(|it| &it.callees).copied();
    let in_loops = with_callees_and_cycles(calls, callees.chain(taken.iter()).collect());
    let find =
        |function, body| RepeatedAccesses::of(body, symbols.target(), in_loops.contains(function));
    let repeated = map_bodies(module, symbols.functions(), find);

    let mut editor = module.edit();
    for (function, load) in idle_loads {
        editor.pin_load(function, load);
    }
    for (function, accesses) in repeated {
        editor.mark_repeats(function, &accesses.repeated, &accesses.spared);
    }
}

/// All that the `pending` functions lead to, or a recursion.
fn with_callees_and_cycles(calls: &CallGraph, mut pending: Vec<Symbol>) -> EntitySet<Symbol> {
    let sccs = calls.call_sccs();
    let cycles = sccs.iter().filter(|&scc| sccs.is_cyclic(scc));
    pending.extend(cycles.flat_map(|scc| sccs.members(scc)));
    let mut found = set_of(pending.iter().copied());
    while let Some(function) = pending.pop() {
        pending.extend(calls.callees(function).iter().filter(|&&callee| found.insert(callee)));
    }
    found
}
