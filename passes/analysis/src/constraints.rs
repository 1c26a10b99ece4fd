//! What a function forbids, and what a pass changes. The manager keeps the two apart.

use clipo_ir::{Body, Module, Symbol};

use crate::models::returns_twice;
use crate::summary::{BodySummary, Features};

bitflags::bitflags! {
    /// What a transform may change. Each kind has a rule, which the manager applies for it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Changes: u8 {
        /// It adds, copies or merges blocks, or moves code between them. It does not get a function
        /// that calls `setjmp` or takes the address of a handler, where edges are hidden.
        const CONTROL_FLOW = 1;
        /// It moves values between memory and registers, or code between frames. It gets neither
        /// those functions nor one that reads its own frame.
        const FRAME = 1 << 1;
        /// It replaces values by simpler ones, or computes them earlier. A load first loses
        /// `can_move` if the way in which its address is computed may be what makes it safe.
        const VALUES = 1 << 2;
        /// It makes loads or stores. The tags of `alias-regions` then go, since Cranelift's untagged
        /// loads do not see tagged stores.
        const ACCESSES = 1 << 3;
    }
}

/// What a function does that hides values or control from the visible flow.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FrameConstraints {
    /// It may call `setjmp` or a function like it, so control may come back to that call from any later one.
    pub calls_setjmp: bool,
    /// It reads its frame or stack pointer or its return address, or marks or switches stacks.
    pub reads_frame: bool,
    /// It takes the address of a handler, so that block, its `try_call` and the handler must stay.
    pub takes_block_address: bool,
    /// It may move to another thread between two of its `tls_value`s.
    pub changes_threads: bool,
}

/// What must be known of a whole module to find the constraints of one function.
#[derive(Debug)]
pub struct ModuleConstraints {
    /// `setjmp` and functions like it.
    returning_twice: Vec<Symbol>,
    /// The address of one is taken, so any indirect call may be one.
    is_address_taken: bool,
}

impl ModuleConstraints {
    /// Those of `module`. Rewrites leave them true.
    pub fn of(module: &Module) -> Self {
        let symbols = module.symbols();
        let returning_twice: Vec<_> =
            symbols.iter().filter(|&symbol| returns_twice(symbols, symbol)).collect();
        let is_setjmp = |symbol| returning_twice.contains(&symbol);
        let takes_address = |(_, body): (Symbol, &Body)| {
            body.declared_symbols().any(is_setjmp)
                && BodySummary::of(body).addresses.iter().copied().any(is_setjmp)
        };
        let mut relocs = symbols.data_objects().flat_map(|(_, data)| data.relocs());
        let is_address_taken = !returning_twice.is_empty()
            && (relocs.any(|reloc| is_setjmp(reloc.target)) || module.bodies().any(takes_address));
        Self { returning_twice, is_address_taken }
    }

    /// The constraints of one function.
    pub fn of_function(&self, body: &Body) -> FrameConstraints {
        let (summary, hazards) = (BodySummary::of(body), body.hazards());
        let has = |feature| summary.features.contains(feature);
        FrameConstraints {
            calls_setjmp: hazards.calls_setjmp
                || self.returning_twice.iter().any(|it| summary.callees.contains(it))
                || self.is_address_taken && has(Features::INDIRECT_CALL),
            reads_frame: hazards.marks_stack || has(Features::FRAME_READ),
            changes_threads: hazards.changes_threads,
            takes_block_address: has(Features::HANDLER_ADDRESS),
        }
    }

    /// Why `body` must not undergo `changes`, for a remark.
    pub fn obstacle(&self, body: &Body, changes: Changes) -> Option<&'static str> {
        if !changes.intersects(Changes::CONTROL_FLOW | Changes::FRAME) {
            return None;
        }
        match self.of_function(body) {
            FrameConstraints { calls_setjmp: true, .. } => {
                Some("it calls a function that returns twice")
            }
            FrameConstraints { takes_block_address: true, .. } => {
                Some("it takes the address of a handler")
            }
            FrameConstraints { changes_threads: true, .. } => {
                Some("it has thread-local data, and each call may be on another thread")
            }
            FrameConstraints { reads_frame: true, .. } if changes.contains(Changes::FRAME) => {
                Some("it reads its own frame")
            }
            _ => None,
        }
    }
}
