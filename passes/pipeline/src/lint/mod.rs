//! What can be seen, without running a program, of a broken assumption or promise.
//!
//! Each check looks at one function, and reports only what is certain if the instruction runs.

mod bounds;
mod calls;
mod finding;
mod promises;

use clipo_analysis::Cfg;
use clipo_ir::{Body, Module, Symbol};
use clipo_manager::map_bodies;

pub use finding::{Finding, FindingKind};

/// The findings in `module`, in the order of its functions and their instructions.
pub fn lint(module: &Module) -> Vec<Finding> {
    let found = map_bodies(module, module.symbols().functions(), |function, body| {
        in_function(module, function, body)
    });
    found.into_iter().flat_map(|(_, findings)| findings).collect()
}

fn in_function(module: &Module, function: Symbol, body: &Body) -> Vec<Finding> {
    let symbols = module.symbols();
    let func = body.func();
    let cfg = Cfg::of(body);
    let polls = promises::polling_loads(symbols, body, &cfg);
    let mut findings = Vec::new();
    for block in func.layout.blocks().filter(|&block| cfg.reaches(block)) {
        for inst in func.layout.block_insts(block) {
            let checks = [
                (FindingKind::Access, bounds::check(symbols, body, inst)),
                (FindingKind::Call, calls::check_signature(symbols, body, inst)),
                (FindingKind::Model, calls::check_model(module, body, inst)),
                (FindingKind::Promise, promises::check(symbols, body, inst, &polls)),
            ];
            findings.extend(checks.into_iter().filter_map(|(kind, message)| {
                Some(Finding {
                    kind,
                    message: message?,
                    function: symbols.name(function).clone(),
                    place: body.place(Some(inst)),
                    location: Some(func.srcloc(inst)).filter(|it| !it.is_default()),
                    instruction: func.dfg.display_inst(inst).to_string(),
                })
            }));
        }
    }
    findings
}
