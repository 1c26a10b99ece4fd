//! Each block as the list of its instructions that matter to memory.

use clipo_analysis::{Access, Aliasing, Effects, Footprint};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Type, Value};

use super::calls::CallEffects;

/// A load or store that is not atomic.
#[derive(Clone, Copy)]
pub(super) struct PlainAccess {
    /// Its location stays as it was before the pass, since pointer analysis knows only those values.
    pub(super) at: Footprint,
    /// What is loaded or stored.
    pub(super) value: Value,
    /// The type in memory.
    pub(super) ty: Type,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Load(PlainAccess),
    /// A load that was deleted. It still tells what the memory holds.
    Known(PlainAccess),
    Store(PlainAccess),
    Call,
    /// Its effects say all.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) inst: Inst,
    pub(super) action: Action,
    pub(super) effects: Effects,
}

/// The events of one function, and what is known of its addresses.
pub(super) struct Memory<'a> {
    pub(super) events: SecondaryMap<Block, Vec<Event>>,
    pub(super) aliasing: Aliasing<'a>,
    pub(super) starts_no_thread: bool,
}

impl<'a> Memory<'a> {
    pub(super) fn new(
        symbols: &Symbols,
        body: &Body,
        calls: &CallEffects,
        aliasing: Aliasing<'a>,
    ) -> Self {
        let layout = &body.func().layout;
        let mut events = SecondaryMap::with_capacity(body.func().dfg.num_blocks());
        for block in layout.blocks() {
            let event = |inst| Event::of(symbols, body, calls, inst);
            events[block] = layout.block_insts(block).filter_map(event).collect();
        }
        Self { events, aliasing, starts_no_thread: calls.starts_no_thread }
    }

    /// Whether something other than this activation and its calls could look at these bytes.
    pub(super) fn is_shared(&self, access: &PlainAccess) -> bool {
        self.aliasing.outlives_frame(access.at.location.address)
    }
}

impl Event {
    fn of(symbols: &Symbols, body: &Body, calls: &CallEffects, inst: Inst) -> Option<Self> {
        let func = body.func();
        if func.dfg.insts[inst].opcode().is_call() {
            return Some(Self {
                inst,
                action: Action::Call,
                effects: calls.of(symbols, body, inst),
            });
        }
        let mut effects = Effects::of(func, inst);
        let action = match Access::of(func, inst) {
            Some(access)
                if !effects.contains(Effects::SYNCHRONIZES) && !access.ty.is_dynamic_vector() =>
            {
                let at = Footprint::of(symbols, body, access);
                let plain =
                    PlainAccess { at, value: access.loaded.or(access.stored)?, ty: access.ty };
                if access.writes() { Action::Store(plain) } else { Action::Load(plain) }
            }
            Some(_) => {
                effects |= Effects::STOPS | Effects::SYNCHRONIZES;
                Action::Other
            }
            None if effects.contains(Effects::STOPS) => Action::Other,
            None => return None,
        };
        Some(Self { inst, action, effects })
    }

    pub(super) fn may_stop(&self) -> bool {
        self.effects.contains(Effects::STOPS)
    }

    pub(super) fn synchronizes(&self) -> bool {
        self.effects.contains(Effects::SYNCHRONIZES)
    }

    /// Makes it the record of an instruction that is gone.
    pub(super) fn retire(&mut self, action: Action) {
        self.action = action;
        self.effects = Effects::empty();
    }
}
