//! Answers in the words of their askers.

use std::sync::Arc;

use clipo_analysis::ModRef;
use clipo_dsgraph::Flags;
use clipo_ir::Symbol;

/// The functions that a value may hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callees {
    /// Functions and imports that the module names, in order. Values of one node share the list.
    pub known: Arc<[Symbol]>,
    /// There are no others. Otherwise it may hold outside code, or any function that has escaped.
    pub is_complete: bool,
}

/// What these flags of a node say that a call does to it.
pub(crate) fn modref_of(effects: Flags) -> ModRef {
    ModRef { modifies: effects.contains(Flags::MODIFIED), reads: effects.contains(Flags::READ) }
}
