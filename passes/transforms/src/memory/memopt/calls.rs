//! Whether a call may stop, loop, synchronize or touch a device, of which pointer analysis says nothing.

use clipo_analysis::{Cfg, Effects, has_model, model_of_call};
use clipo_ir::{Assumption, Body, Callee, Effect, Module, Symbol, Symbols};
use clipo_manager::{CallGraph, map_bodies};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Inst;

/// The effects of every function, with those of its callees.
pub(super) struct CallEffects {
    functions: SecondaryMap<Symbol, Effects>,
    /// Those of a call that could reach any function of the module.
    any_function: Effects,
    /// The program is entered only by `main` and calls no unknown code, so it starts no thread.
    pub(super) starts_no_thread: bool,
}

/// What a loop or a recursion may do.
const CYCLE: Effects = Effects::STOPS.union(Effects::LOOPS);

fn only_if(condition: bool, effects: Effects) -> Effects {
    if condition { effects } else { Effects::empty() }
}

/// Whose effects a call has.
enum Target {
    Defined(Symbol),
    Import(Effects),
    AnyFunction,
}

impl Target {
    fn of(symbols: &Symbols, body: &Body, inst: Inst) -> Self {
        let Some(call) = body.call(inst) else { return Self::AnyFunction };
        match call.callee {
            // DSA's answer for unknown code already takes in other threads.
            Callee::Direct(callee) if symbols.is_import(callee) => {
                let Some(model) = model_of_call(symbols, body, inst) else {
                    return Self::Import(CYCLE);
                };
                if model.effects().iter().any(|effect| matches!(effect, Effect::Calls(_))) {
                    return Self::AnyFunction;
                }
                let may_loop =
                    !model.effects().is_empty() && !symbols.assumes(Assumption::NoHandlers);
                Self::Import(only_if(model.may_stop(), CYCLE) | only_if(may_loop, Effects::LOOPS))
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
        let any_function = own.iter().fold(CYCLE, |all, (_, (effects, _))| all | *effects);
        let mut functions = SecondaryMap::<Symbol, Effects>::new();
        for (function, (effects, calls_any)) in own {
            functions[function] = if calls_any { any_function } else { effects };
        }
        let sccs = calls.call_sccs();
        for scc in sccs.iter() {
            let below = sccs.below(scc).iter().map(|&below| &sccs.members(below)[0]);
            let reached = sccs.members(scc).iter().chain(below);
            let all =
                reached.fold(only_if(sccs.is_cyclic(scc), CYCLE), |all, &f| all | functions[f]);
            sccs.members(scc).iter().for_each(|&member| functions[member] = all);
        }
        let is_sealed = |symbol| match symbols.signature(symbol) {
            _ if symbols.is_import(symbol) => has_model(symbols, symbol),
            Some(_) => symbols.is_main(symbol) || !symbols.is_visible_outside(symbol),
            None => true,
        };
        let calls_indirectly = symbols.functions().any(|it| calls.calls_indirectly(it));
        let starts_no_thread = !calls_indirectly && symbols.iter().all(is_sealed);
        Self { functions, any_function, starts_no_thread }
    }

    pub(super) fn of(&self, symbols: &Symbols, body: &Body, call: Inst) -> Effects {
        match Target::of(symbols, body, call) {
            Target::Defined(callee) => self.functions[callee],
            Target::Import(effects) => effects,
            Target::AnyFunction => self.any_function,
        }
    }
}

/// A function's effects without its defined callees, and whether it may call any function at all.
fn own_effects(symbols: &Symbols, body: &Body) -> (Effects, bool) {
    let func = body.func();
    let mut own = only_if(Cfg::of(body).has_cycle(), CYCLE);
    let mut calls_any = false;
    for inst in body.insts() {
        if !func.dfg.insts[inst].opcode().is_call() {
            own |= Effects::with_visibility(symbols, body, inst);
            continue;
        }
        match Target::of(symbols, body, inst) {
            Target::Defined(_) => {}
            Target::Import(effects) => own |= effects,
            Target::AnyFunction => calls_any = true,
        }
    }
    (own, calls_any)
}
