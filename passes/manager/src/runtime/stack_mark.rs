//! Finds the functions that mark a place on the stack, as the bottom that a collector scans up to.
//!
//! ```text
//! v0 = stack_addr.i64 ss0       nothing reads ss0: only its address is wanted
//! call %gc_init(v0)
//! call %run()                   inlined, it would have slots and spills above the mark
//! ```

use clipo_analysis::{
    Access, Base, Place, Places, Pointer, PointerUse, Role, constant_bits, is_unknown_call,
};
use clipo_ir::{Body, Module, Symbol, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Opcode, StackSlot, Value};
use rustc_hash::FxHashMap;

use crate::map_bodies;

/// A mark is a dummy variable, or a record of two addresses such as Boehm's `GC_stack_base`.
const MAX_SIZE: u32 = 16;

/// What becomes of the address of one small slot.
#[derive(Clone, Default)]
struct Fate {
    /// It holds a value that the program needs.
    is_variable: bool,
    /// It is recorded, compared, or given to unknown code.
    is_noted: bool,
    /// The defined functions that get it, each with the position of the argument.
    receivers: Vec<(Symbol, usize)>,
}

pub(super) fn marking_functions(module: &Module) -> Vec<Symbol> {
    let symbols = module.symbols();
    let found = map_bodies(module, symbols.functions(), |it, body| dummies(symbols, it, body));
    let mut known = FxHashMap::default();
    let mut notes = |&(callee, position): &(Symbol, usize)| {
        let only_notes = |body: &Body| {
            body.params().get(position).is_some_and(|&it| only_notes(symbols, body, it))
        };
        *known
            .entry((callee, position))
            .or_insert_with(|| module.body(callee).is_some_and(only_notes))
    };
    let mut is_mark = |fate: &Fate| fate.is_noted || fate.receivers.iter().any(&mut notes);
    let marking = found.into_iter().filter(|(_, fates)| fates.iter().any(&mut is_mark));
    marking.map(|(function, _)| function).collect()
}

/// The small slots whose contents the function does not use.
fn dummies(symbols: &Symbols, function: Symbol, body: &Body) -> Vec<Fate> {
    let func = body.func();
    let is_small = |&slot: &StackSlot| func.sized_stack_slots[slot].size <= MAX_SIZE;
    if !func.sized_stack_slots.keys().any(|slot| is_small(&slot)) {
        return Vec::new();
    }
    let root_of = |inst| {
        Some(Place { root: func.dfg.insts[inst].stack_slot().filter(is_small)?, offset: None })
    };
    let mut fates = SecondaryMap::<StackSlot, Fate>::new();
    Places::walk(symbols, body, root_of, |PointerUse { inst, place, role, .. }| {
        let fate = &mut fates[place.root];
        let is_own = |value| Pointer::of(body, value).base == Base::Slot(place.root);
        match role {
            // `main` may take the address of its `argc`.
            Role::Accesses(Access { stored: Some(value), .. }) => {
                let is_filler = constant_bits(func, value) == Some(0) || is_own(value);
                fate.is_variable |= !is_filler && !symbols.is_main(function);
            }
            Role::Accesses(_) | Role::Transfers(_) => fate.is_variable = true,
            _ if notes_address(symbols, body, inst) => fate.is_noted = true,
            Role::Passes => {
                let args = body.call(inst).map_or(&[][..], |call| call.args);
                let position = args.iter().position(|&arg| is_own(arg));
                fate.receivers.extend(body.direct_callee(inst).zip(position));
            }
            _ => {}
        }
    });
    fates.values().filter(|fate| !fate.is_variable).cloned().collect()
}

/// Whether `inst` uses an address, which it does not access, as one would a mark.
fn notes_address(symbols: &Symbols, body: &Body, inst: Inst) -> bool {
    match (Access::of(body.func(), inst), body.func().dfg.insts[inst].opcode()) {
        (Some(store), _) => !matches!(Pointer::of(body, store.address).base, Base::Slot(_)),
        (_, Opcode::Isub) => body
            .func()
            .dfg
            .inst_args(inst)
            .iter()
            .all(|&it| constant_bits(body.func(), it).is_none()),
        // A function pointer is far more likely to get a result that its caller ignores.
        _ => {
            (body.direct_callee(inst).is_some() || body.called_address(inst).is_some())
                && is_unknown_call(symbols, body, inst)
        }
    }
}

/// Whether `body` notes the address in `param`, and never accesses it.
fn only_notes(symbols: &Symbols, body: &Body, param: Value) -> bool {
    let dfg = &body.func().dfg;
    let is_param = |value| Pointer::of(body, value).base == Base::Value(param);
    let mut is_noted = false;
    for inst in body.insts().filter(|&it| dfg.inst_args(it).iter().any(|&arg| is_param(arg))) {
        match Access::of(body.func(), inst) {
            Some(access) if is_param(access.address) => return false,
            // A simple front end keeps each parameter in a slot, where it cannot be followed.
            Some(_) => is_noted = true,
            None => is_noted |= notes_address(symbols, body, inst),
        }
    }
    is_noted
}
