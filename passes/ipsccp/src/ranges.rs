//! What the solver finds of one function's integers, for other passes to ask.

use clipo_analysis::{IntRange, is_word};
use clipo_ir::{Body, Symbol, Symbols};
use cranelift_codegen::ir::{Function, Value};

use crate::flow::Flow;
use crate::solve::Solver;

/// The range and known bits of each integer of one function, whatever its arguments.
#[derive(Debug)]
pub struct Ranges(Flow);

impl Ranges {
    /// Solves `body` alone, as `sccp` does. The result may be kept while it is edited.
    pub fn of(symbols: &Symbols, function: Symbol, body: &Body) -> Self {
        Self(Solver::alone(Flow::of(symbols, function, body, None), symbols))
    }

    /// What `value`, an integer of at most 64 bits, may be where it is defined.
    pub fn get(&self, func: &Function, value: Value) -> IntRange {
        let ty = func.dfg.value_type(value);
        debug_assert!(is_word(ty));
        self.0.fact(self.0.slot_of[func.dfg.resolve_aliases(value)]).to_int(ty.bits())
    }
}
