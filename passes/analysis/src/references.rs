//! The symbols that a function's instructions name, from one walk for all who ask.

use std::sync::Arc;

use clipo_ir::{Body, Derived, Symbol};

/// What the instructions of one body name, reachable or not, in their order and with repeats.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct References {
    /// What they call directly.
    pub callees: Vec<Symbol>,
    /// The functions and data whose addresses they take.
    pub addresses: Vec<Symbol>,
    /// Whether one calls through a value.
    pub calls_indirectly: bool,
    /// How many there are.
    pub inst_count: usize,
}

impl References {
    /// Those of `body` as it stands.
    pub fn of(body: &Body) -> Arc<Self> {
        body.derived()
    }
}

impl Derived for References {
    fn derive(body: &Body) -> Self {
        let mut this = Self::default();
        for inst in body.insts() {
            this.inst_count += 1;
            if let Some(callee) = body.direct_callee(inst) {
                this.callees.push(callee);
            } else if let Some((symbol, _)) = body.address_taken(inst) {
                this.addresses.push(symbol);
            } else {
                this.calls_indirectly |= body.call(inst).is_some();
            }
        }
        this
    }
}
