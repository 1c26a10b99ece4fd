//! What calls and instructions do besides reading and writing, of which DSA says nothing.

use clipo_analysis::{int_constant, model_of_call};
use clipo_ir::{Body, Callee, Effect, Module, Symbol, Symbols};
use clipo_manager::{CallGraph, map_bodies};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};

use crate::shared::Cfg;

/// What may happen during an instruction or a call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Behaviour {
    /// It may trap, unwind, run for ever, or have an effect that is not on memory.
    pub(super) may_stop: bool,
    /// It may order accesses with another thread or stack, whose writes then show.
    pub(super) synchronizes: bool,
}

impl Behaviour {
    fn add(&mut self, other: Self) {
        self.may_stop |= other.may_stop;
        self.synchronizes |= other.synchronizes;
    }

    /// That of an instruction which is not a call.
    pub(super) fn of_inst(func: &Function, inst: Inst) -> Self {
        let (may_stop, synchronizes) = match func.dfg.insts[inst] {
            InstructionData::Load { flags, .. } | InstructionData::Store { flags, .. } => {
                (!func.dfg.mem_flags[flags].notrap(), false)
            }
            InstructionData::Binary {
                opcode: Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem,
                args: [_, divisor],
            } => (matches!(int_constant(func, divisor), None | Some(0 | -1)), false),
            data => {
                let opcode = data.opcode();
                let is_fence =
                    opcode.can_load() || opcode.can_store() || opcode.other_side_effects();
                (is_fence || opcode.can_trap(), is_fence)
            }
        };
        Self { may_stop, synchronizes }
    }
}

/// The behaviour of every function, with that of its callees.
pub(super) struct Behaviours {
    functions: SecondaryMap<Symbol, Behaviour>,
    /// That of a call that could reach any function of the module.
    any_function: Behaviour,
}

/// Whose behaviour a call has.
enum Target {
    Defined(Symbol),
    Library { may_stop: bool },
    AnyFunction,
}

impl Target {
    fn of(symbols: &Symbols, body: &Body, inst: Inst) -> Self {
        let Some(call) = body.call(inst) else { return Self::AnyFunction };
        match call.callee {
            // DSA's answer for unknown code already takes in other threads.
            Callee::Direct(callee) if symbols.is_import(callee) => {
                let Some(model) = model_of_call(symbols, body, inst) else {
                    return Self::Library { may_stop: true };
                };
                if model.effects().iter().any(|effect| matches!(effect, Effect::Calls(_))) {
                    return Self::AnyFunction;
                }
                let stops = |effect: &Effect| {
                    use Effect::{Keeps, NoReturn, ReturnsTwice, Unwinds};
                    matches!(effect, Keeps(_) | NoReturn | ReturnsTwice | Unwinds)
                };
                Self::Library { may_stop: model.effects().iter().any(stops) }
            }
            Callee::Direct(callee)
                if symbols.is_exact(callee)
                    && !call.is_patchable
                    && symbols.signature(callee) == Some(call.signature) =>
            {
                Self::Defined(callee)
            }
            _ => Self::AnyFunction,
        }
    }
}

impl Behaviours {
    pub(super) fn new(module: &Module, calls: &CallGraph) -> Self {
        let symbols = module.symbols();
        let own = map_bodies(module, symbols.functions(), |_, body| own_behaviour(symbols, body));
        let synchronizes = own.iter().any(|(_, (behaviour, _))| behaviour.synchronizes);
        let any_function = Behaviour { may_stop: true, synchronizes };
        let mut functions = SecondaryMap::<Symbol, Behaviour>::new();
        for (function, (behaviour, calls_any)) in own {
            functions[function] = if calls_any { any_function } else { behaviour };
        }
        let sccs = calls.call_sccs();
        for scc in sccs.iter() {
            let mut all = Behaviour { may_stop: sccs.is_cyclic(scc), synchronizes: false };
            let below = sccs.below(scc).iter().map(|&below| &sccs.members(below)[0]);
            sccs.members(scc).iter().chain(below).for_each(|&f| all.add(functions[f]));
            sccs.members(scc).iter().for_each(|&member| functions[member] = all);
        }
        Self { functions, any_function }
    }

    pub(super) fn of_call(&self, symbols: &Symbols, body: &Body, call: Inst) -> Behaviour {
        match Target::of(symbols, body, call) {
            Target::Defined(callee) => self.functions[callee],
            Target::Library { may_stop } => Behaviour { may_stop, synchronizes: false },
            Target::AnyFunction => self.any_function,
        }
    }
}

/// A function's behaviour without its defined callees, and whether it may call any function at all.
fn own_behaviour(symbols: &Symbols, body: &Body) -> (Behaviour, bool) {
    let func = body.func();
    let (mut own, mut calls_any) = (Behaviour::default(), false);
    for inst in body.insts() {
        if !func.dfg.insts[inst].opcode().is_call() {
            own.add(Behaviour::of_inst(func, inst));
            continue;
        }
        match Target::of(symbols, body, inst) {
            Target::Defined(_) => {}
            Target::Library { may_stop } => own.may_stop |= may_stop,
            Target::AnyFunction => calls_any = true,
        }
    }
    own.may_stop = own.may_stop || calls_any || Cfg::new(func).has_cycle();
    (own, calls_any)
}
