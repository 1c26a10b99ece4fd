//! Each block as the list of its instructions that matter to memory, and the questions asked of them.

use clipo_analysis::{Access, Base};
use clipo_ir::{Body, Symbols};
use clipo_td_dsa::{Alias, FunctionView, Location};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, MemFlagsData, Type, Value};

use super::address::Address;
use super::behaviour::{Behaviour, Behaviours};

/// A plain load or store.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// As it was before the pass, since DSA knows only those values.
    pub(super) location: Location,
    pub(super) address: Address,
    /// The slot or data object that it is known to stay inside.
    pub(super) object: Option<Base>,
    /// What is loaded or stored.
    pub(super) value: Value,
    /// The type in memory.
    pub(super) ty: Type,
    pub(super) flags: MemFlagsData,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Load(Transfer),
    /// A load that was deleted. It still tells what the memory holds.
    Known(Transfer),
    Store(Transfer),
    Call,
    /// Its behaviour says all.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) inst: Inst,
    pub(super) action: Action,
    pub(super) behaviour: Behaviour,
}

impl Transfer {
    /// Takes the address apart again, if a load that it was computed from has since been replaced.
    pub(super) fn refresh(&mut self, symbols: &Symbols, body: &Body) {
        if self.address.values().any(|value| body.func().dfg.value_is_alias(value)) {
            self.address = Address::of(body, self.location.address, self.location.offset);
            self.object = self.address.object(symbols, body.func(), self.location.size);
        }
    }
}

/// The events of one function, and what DSA knows of it.
pub(super) struct Memory<'a> {
    pub(super) events: SecondaryMap<Block, Vec<Event>>,
    pub(super) view: FunctionView<'a>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(
        symbols: &Symbols,
        body: &Body,
        behaviours: &Behaviours,
        view: FunctionView<'a>,
    ) -> Self {
        let layout = &body.func().layout;
        let mut events = SecondaryMap::with_capacity(body.func().dfg.num_blocks());
        for block in layout.blocks() {
            let event = |inst| Event::of(symbols, body, behaviours, inst);
            events[block] = layout.block_insts(block).filter_map(event).collect();
        }
        Self { events, view }
    }

    /// Whether something other than this activation and its calls could look at these bytes.
    pub(super) fn is_shared(&self, transfer: &Transfer) -> bool {
        let address = transfer.location.address;
        self.view.outlives_frame(address) || self.view.escapes(address)
    }

    /// Whether two accesses may share a byte, provided that no value of one's address is defined again
    /// between them.
    pub(super) fn may_overlap(&self, a: &Transfer, b: &Transfer) -> bool {
        if let Some(distance) = a.address.distance_to(b.address) {
            return (1 - i64::from(b.location.size)..i64::from(a.location.size))
                .contains(&distance);
        }
        let regions = a.flags.alias_region().zip(b.flags.alias_region());
        a.object.zip(b.object).is_none_or(|(a, b)| a == b)
            && regions.is_none_or(|(a, b)| a == b)
            && self.view.alias(a.location, b.location) != Alias::No
    }
}

impl Event {
    fn of(symbols: &Symbols, body: &Body, behaviours: &Behaviours, inst: Inst) -> Option<Self> {
        let func = body.func();
        if func.dfg.insts[inst].opcode().is_call() {
            let behaviour = behaviours.of_call(symbols, body, inst);
            return Some(Self { inst, action: Action::Call, behaviour });
        }
        let mut behaviour = Behaviour::of_inst(func, inst);
        let action = match Access::of(func, inst) {
            Some(access) if !access.is_atomic && !access.ty.is_dynamic_vector() => {
                let address = Address::of(body, access.address, access.offset);
                let transfer = Transfer {
                    location: access.into(),
                    address,
                    object: address.object(symbols, func, access.size),
                    value: access.loaded.or(access.stored)?,
                    ty: access.ty,
                    flags: access.flags,
                };
                if access.writes() { Action::Store(transfer) } else { Action::Load(transfer) }
            }
            Some(_) => {
                behaviour = Behaviour { may_stop: true, synchronizes: true };
                Action::Other
            }
            None if behaviour.may_stop => Action::Other,
            None => return None,
        };
        Some(Self { inst, action, behaviour })
    }

    /// Makes it the record of an instruction that is gone.
    pub(super) fn retire(&mut self, action: Action) {
        (self.action, self.behaviour) = (action, Behaviour::default());
    }
}
