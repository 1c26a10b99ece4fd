//! Who can see the memory that a value points to.

use clipo_analysis::{Visibility, installs_handlers};
use clipo_bu_dsa::Graphs;
use clipo_dsgraph::Flags;
use clipo_ir::{Symbol, Symbols};

use crate::program::Program;
use crate::target::Target;

/// A handler gets at most a signal's number, its details and its context.
const MAX_HANDLER_PARAMS: usize = 3;
/// Each access is compared with each handler. With more, they are taken to touch all that they can.
const MAX_HANDLERS: usize = 16;

/// The functions that the module may install as signal handlers.
pub(crate) fn possible_handlers(symbols: &Symbols, graphs: &Graphs) -> Vec<Symbol> {
    let may_handle = |&function: &Symbol| {
        graphs.globals.entry_points.contains(function)
            && !symbols.is_main(function)
            && symbols.signature(function).is_some_and(|it| it.params.len() <= MAX_HANDLER_PARAMS)
    };
    match installs_handlers(symbols) {
        true => symbols.functions().filter(may_handle).collect(),
        false => Vec::new(),
    }
}

impl Program {
    /// Whether another thread or a handler may touch `target` while the program is running.
    pub(crate) fn is_concurrent(&self, target: &Target<'_>) -> bool {
        target.flags.intersects(Flags::EXPOSED)
            || self.is_reentered && target.flags.contains(Flags::SHARED)
    }

    pub(crate) fn visibility(&self, target: &Target<'_>) -> Visibility {
        // A value that is only ever a number could be any constant address.
        if !target.flags.contains(Flags::OBJECT) || target.is_unknown() {
            Visibility::Unknown
        } else if !self.is_concurrent(target) || !target.flags.contains(Flags::WRITABLE) {
            Visibility::Private
        } else if self.handler_may_touch(target) {
            Visibility::Unknown
        } else {
            Visibility::Shared
        }
    }

    fn handler_may_touch(&self, target: &Target<'_>) -> bool {
        let touches = |&handler: &Symbol| {
            self.scope(handler).is_none_or(|scope| !scope.shared_effects_on(target).is_empty())
        };
        self.handlers.len() > MAX_HANDLERS || self.handlers.iter().any(touches)
    }
}
