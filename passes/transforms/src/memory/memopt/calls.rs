//! Whether a call may stop or synchronize, of which pointer analysis says nothing.

use clipo_analysis::{Cfg, Effects, model_of_call};
use clipo_ir::{Body, Callee, Effect, Module, Symbol, Symbols};
use clipo_manager::{CallGraph, map_bodies};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Inst;

/// The effects of every function, with those of its callees.
pub(super) struct CallEffects {
    functions: SecondaryMap<Symbol, Effects>,
    /// Those of a call that could reach any function of the module.
    any_function: Effects,
}

fn stops_if(may_stop: bool) -> Effects {
    if may_stop { Effects::STOPS } else { Effects::empty() }
}

/// Whose effects a call has.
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
                Self::Library { may_stop: model.may_stop() }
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

impl CallEffects {
    pub(super) fn new(module: &Module, calls: &CallGraph) -> Self {
        let symbols = module.symbols();
        let own = map_bodies(module, symbols.functions(), |_, body| own_effects(symbols, body));
        let any_function = own.iter().fold(Effects::STOPS, |all, (_, (effects, _))| all | *effects);
        let mut functions = SecondaryMap::<Symbol, Effects>::new();
        for (function, (effects, calls_any)) in own {
            functions[function] = if calls_any { any_function } else { effects };
        }
        let sccs = calls.call_sccs();
        for scc in sccs.iter() {
            let below = sccs.below(scc).iter().map(|&below| &sccs.members(below)[0]);
            let reached = sccs.members(scc).iter().chain(below);
            let all = reached.fold(stops_if(sccs.is_cyclic(scc)), |all, &f| all | functions[f]);
            sccs.members(scc).iter().for_each(|&member| functions[member] = all);
        }
        Self { functions, any_function }
    }

    pub(super) fn of(&self, symbols: &Symbols, body: &Body, call: Inst) -> Effects {
        match Target::of(symbols, body, call) {
            Target::Defined(callee) => self.functions[callee],
            Target::Library { may_stop } => stops_if(may_stop),
            Target::AnyFunction => self.any_function,
        }
    }
}

/// A function's effects without its defined callees, and whether it may call any function at all.
fn own_effects(symbols: &Symbols, body: &Body) -> (Effects, bool) {
    let func = body.func();
    let mut own = stops_if(Cfg::of(body).has_cycle());
    let mut calls_any = false;
    for inst in body.insts() {
        if !func.dfg.insts[inst].opcode().is_call() {
            own |= Effects::of(func, inst);
            continue;
        }
        match Target::of(symbols, body, inst) {
            Target::Defined(_) => {}
            Target::Library { may_stop } => own |= stops_if(may_stop),
            Target::AnyFunction => calls_any = true,
        }
    }
    (own, calls_any)
}
