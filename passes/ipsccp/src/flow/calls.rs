//! Steps for calls, entries and returns, which all go through the cells of a function's interface.

use clipo_analysis::{for_each_resolved_operand, model_of_call};
use clipo_ir::{Call, Callee, Effect, Position, Symbol};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Inst, InstructionData, Value};
use smallvec::SmallVec;

use super::lower::{Lowering, Route};
use super::{Action, IndirectCall, Slot};
use crate::cells::{Cell, Interface};

/// An indirect call with more candidates than this leaves them open to any arguments.
const MAX_CANDIDATES: usize = 128;

pub(super) type Slots = SmallVec<[Slot; 4]>;

impl Lowering<'_> {
    fn interface(&self, function: Symbol) -> Option<Interface> {
        self.surroundings?.layout.interface(function)
    }

    /// Waits for a caller, and takes its arguments.
    pub(super) fn enter(&mut self) {
        let Some(interface) = self.interface(self.function) else { return };
        let params = self.body.params();
        let slots = self.receive(interface.params(), params.len());
        for ((&param, slot), abi) in params.iter().zip(slots).zip(&self.func.signature.params) {
            // The callee gets the address of a copy.
            let is_copied = matches!(abi.purpose, ArgumentPurpose::StructArgument(_));
            self.flow.slot_of[param] = if is_copied { Slot::ANY } else { slot };
        }
        self.assume_nonnull_params();
        if let Some(limit) = self.body.stack_limit_symbol() {
            self.take(limit);
        }
    }

    /// A rewrite may pass anything for a parameter that is not used, so only the others keep their word.
    fn assume_nonnull_params(&mut self) {
        let is_nonnull = |&(index, param): &(u32, Value)| {
            self.symbols.attributes(self.function, Position::Param(index)).nonnull
                && self.func.dfg.value_type(param) == self.symbols.target().pointer_type()
        };
        let params = (0..).zip(self.body.params().iter().copied());
        let mut unmet: Vec<_> = params.filter(is_nonnull).map(|(_, param)| param).collect();
        let mut used = Vec::new();
        for inst in self.body.insts() {
            if unmet.is_empty() {
                break;
            }
            for_each_resolved_operand(self.func, inst, |value| {
                used.extend(unmet.extract_if(.., |param| *param == value));
            });
        }
        for param in used {
            let width = self.func.dfg.value_type(param).bits() as u8;
            let narrowed = self.new_slot();
            let action = Action::Assume { condition: IntCC::NotEqual, width };
            self.step(action, &[self.slot(param), Slot::ABSENT], Some(narrowed));
            self.flow.slot_of[param] = narrowed;
        }
    }

    /// Hands `results` to the callers.
    pub(super) fn leave(&mut self, results: &[Slot]) {
        if let Some(interface) = self.interface(self.function) {
            self.send(interface.results(), results);
        }
        self.step(Action::Stop, &[], None);
    }

    pub(super) fn slots(&self, values: &[Value]) -> Slots {
        values.iter().map(|&value| self.slot(value)).collect()
    }

    /// The steps of a call of any form, up to its return. Gives the slots of its results, or too few.
    pub(super) fn call(&mut self, inst: Inst) -> Slots {
        let Some(call) = self.body.call(inst) else { return Slots::new() };
        let callee = match call.callee {
            Callee::Direct(callee) => callee,
            Callee::Indirect(address) => return self.dispatch(address, call),
        };
        match self.route(inst, callee, call) {
            Route::Through(interface) => {
                self.send(interface.params(), &self.slots(call.args));
                return self.receive(interface.results(), call.signature.returns.len());
            }
            Route::Around(Some(interface)) => self.send(interface.params(), &[]),
            Route::Around(None) if self.symbols.data(callee).is_some() => self.take(callee),
            Route::Around(None) => {}
            Route::Away => drop(self.step(Action::Stop, &[], None)),
        }
        let result = |(index, abi): (u32, &AbiParam)| {
            let is_nonnull = self.symbols.attributes(callee, Position::Result(index)).nonnull
                && abi.value_type == self.symbols.target().pointer_type();
            if is_nonnull { Slot::NOT_NULL } else { Slot::ANY }
        };
        (0..).zip(&call.signature.returns).map(result).collect()
    }

    fn route(&mut self, inst: Inst, callee: Symbol, call: Call<'_>) -> Route {
        // A `try_call` has a signature of its own, so its route is not shared.
        let shared = match self.func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } => Some(func_ref.index()),
            _ => None,
        };
        if let Some(route) = shared.and_then(|index| self.routes[index]) {
            return route;
        }
        let model = || model_of_call(self.symbols, self.body, inst);
        let route = match self.interface(callee) {
            Some(interface)
                if !call.is_patchable && interface.serves(self.symbols, call.signature) =>
            {
                Route::Through(interface)
            }
            None if model().is_some_and(|model| model.has(&Effect::NoReturn)) => Route::Away,
            interface => Route::Around(interface),
        };
        if let Some(index) = shared {
            self.routes[index] = Some(route);
        }
        route
    }

    fn dispatch(&mut self, address: Value, call: Call<'_>) -> Slots {
        let dsa = self.surroundings.and_then(|all| all.dsa);
        let mut callees = dsa.map(|dsa| dsa.callees(self.function, address)).unwrap_or_default();
        if callees.known.len() > MAX_CANDIDATES {
            self.flow.unlisted_callees.push(std::mem::take(&mut callees).known);
        }
        let results: Slots = call.signature.returns.iter().map(|_| self.new_slot()).collect();
        self.step(Action::Dispatch(self.flow.sites.len() as u32), &[self.slot(address)], None);
        self.flow.sites.push(IndirectCall {
            signature: call.signature.clone(),
            args: self.slots(call.args).into_vec(),
            results: results.to_vec(),
            candidates: callees.known,
            is_complete: callees.is_complete,
        });
        results
    }

    /// Fills `cells` from `slots`, and those beyond with anything.
    fn send(&mut self, cells: impl Iterator<Item = Cell>, slots: &[Slot]) {
        for (index, cell) in cells.enumerate() {
            self.step(Action::Send(cell), &[slots.get(index).copied().unwrap_or(Slot::ANY)], None);
        }
    }

    /// Waits for all of `cells`, of which the first `count` hold values.
    fn receive(&mut self, cells: impl Iterator<Item = Cell>, count: usize) -> Slots {
        let slots: Slots = (0..count).map(|_| self.new_slot()).collect();
        for (index, cell) in cells.enumerate() {
            self.step(Action::Receive(cell), &[], slots.get(index).copied());
        }
        slots
    }
}
