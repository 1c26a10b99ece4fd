//! A program that changes the rounding of floats, or reads their flags, relies on calls to keep its
//! arithmetic in place. So no pass gets a function that has any.

use clipo_analysis::uses_float_environment;
use clipo_ir::{Body, FunctionAttribute, Module, Symbol};

/// The functions that must be left alone for that reason, and are not yet.
pub(super) fn bound_to_float_environment(module: &Module) -> Vec<Symbol> {
    let symbols = module.symbols();
    if !symbols.iter().any(|symbol| uses_float_environment(symbols, symbol)) {
        return Vec::new();
    }
    let has_floats = |body: &Body| {
        let dfg = &body.func().dfg;
        dfg.values().any(|value| dfg.value_type(value).lane_type().is_float())
    };
    let is_free = |function| !symbols.has_attribute(function, FunctionAttribute::LeaveAlone);
    let bound = module.bodies().filter(|&(function, body)| is_free(function) && has_floats(body));
    bound.map(|(function, _)| function).collect()
}
