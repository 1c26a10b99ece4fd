//! The integers that each parameter may be, where all the calls of its function are direct.
//!
//! An index that callers give as 0 or 1 then reads two elements of a table, and not all its record.

use clipo_analysis::{Arithmetic, StridedInterval};
use clipo_ir::{Callee, Module, Symbol};
use clipo_local_dsa::signatures_agree;
use cranelift_codegen::entity::SecondaryMap;

use crate::program::Program;

/// An entry is empty where nothing is known.
pub(super) fn parameter_intervals(
    module: &Module,
    program: &Program,
) -> SecondaryMap<Symbol, Vec<StridedInterval>> {
    let symbols = module.symbols();
    let mut intervals = SecondaryMap::<Symbol, Vec<StridedInterval>>::new();
    let mut unknown: Vec<_> = program.graphs.globals.entry_points.iter().collect();
    unknown.extend(program.address_taken().iter());
    for (function, body) in module.bodies() {
        let arithmetic = Arithmetic::of(symbols, function, body);
        for call in body.insts().filter_map(|inst| body.call(inst)) {
            let Callee::Direct(callee) = call.callee else { continue };
            if !symbols.signature(callee).is_some_and(|own| signatures_agree(own, call.signature)) {
                unknown.push(callee);
                continue;
            }
            let dfg = &body.func().dfg;
            let given = call.args.iter().map(|&arg| arithmetic.interval(dfg.resolve_aliases(arg)));
            match &mut intervals[callee] {
                all if all.is_empty() => all.extend(given),
                all => all.iter_mut().zip(given).for_each(|(all, one)| *all = all.union(one)),
            }
        }
    }
    unknown.into_iter().for_each(|function| intervals[function].clear());
    intervals
}
