//! Tells the user what kept facts from flowing into functions.

use clipo_ir::{Module, Symbol};
use clipo_manager::Notes;
use clipo_trouts::{Site, Trouts, UseKind};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use crate::cells::{Cell, Layout};
use crate::flow::Action;
use crate::lattice::Fact;
use crate::solve::Solution;

/// Counts what linkage alone kept unknown, and remarks on each function with unknown arguments.
pub(crate) fn explain(module: &Module, trouts: &Trouts, solution: &Solution, notes: &mut Notes) {
    let symbols = module.symbols();
    let could_be_local = |&s: &Symbol| symbols.is_visible_outside(s) && !symbols[s].is_root;
    let is_only_called = |&function: &Symbol| {
        let users = trouts.users(function);
        users.references().is_empty() && !users.accesses().is_empty()
    };
    let is_only_loaded = |&data: &Symbol| {
        let users = trouts.users(data);
        users.is_written()
            && users.accesses().len() >= users.references().len().max(1)
            && users.accesses().iter().all(|access| access.kind == UseKind::Load)
    };
    let open: Vec<_> = symbols.functions().filter(could_be_local).filter(is_only_called).collect();
    let data = symbols.data_objects().map(|(symbol, _)| symbol);
    for (counter, count) in [
        ("functions open to outside callers", given_known_arguments(module, solution, &open)),
        ("data open to outside stores", data.filter(could_be_local).filter(is_only_loaded).count()),
    ] {
        if count > 0 {
            notes.count(counter, count as u64);
        }
    }
    if notes.wants_remarks() {
        for (function, body) in module.bodies() {
            if !body.params().is_empty()
                && solution.is_called(function)
                && let Some(reason) = why_open(module, trouts, solution, function)
            {
                let name = symbols.name(function);
                notes.missed(function, None, || {
                    format!("the arguments of {name} are unknown: {reason}")
                });
            }
        }
    }
}

/// How many of `functions` have a parameter of which the module's own calls all say something.
fn given_known_arguments(module: &Module, solution: &Solution, functions: &[Symbol]) -> usize {
    if functions.is_empty() {
        return 0;
    }
    let width = module.symbols().target().pointer_type().bits();
    let mut sent = SecondaryMap::<Cell, _>::with_default(Fact::Unreached);
    for flow in module.bodies().filter_map(|(function, _)| solution.flow(function)) {
        for step in flow.steps.values().filter(|step| step.is_live) {
            if let Action::Send(cell) = step.action {
                sent[cell] = sent[cell].join(flow.fact(step.operands[0]), width);
            }
        }
    }
    let is_known = |cell| !matches!(sent[cell], Fact::Unreached | Fact::Any);
    let interfaces = functions.iter().filter_map(|&function| solution.layout.interface(function));
    interfaces.filter(|interface| interface.params().any(is_known)).count()
}

/// Why not every call of `function` is known, if that is so.
fn why_open(
    module: &Module,
    trouts: &Trouts,
    solution: &Solution,
    function: Symbol,
) -> Option<String> {
    let users = trouts.users(function);
    if module.symbols().is_visible_outside(function) {
        return Some(users.escape()?.describe_with_remedy(module));
    }
    if solution.is_exposed[function.index()] && solution.cells[Layout::taken(function)].is_reached()
    {
        let escape = users.escape().and_then(|escape| escape.site);
        let site = escape.or(users.references().first().copied())?;
        return Some(format!("its address escapes at {}", site.describe(module)));
    }
    let call = users.accesses().iter().find(|call| call.kind == UseKind::IrregularCall)?;
    let place = Site::Inst(call.function, call.inst).describe(module);
    Some(format!("the call at {place} is patchable or has another signature"))
}
