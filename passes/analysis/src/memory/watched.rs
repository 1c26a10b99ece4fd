//! What the front end's own code shows of accesses that a device or another thread may watch.
//! Rewrites blur this, so it is recorded before the first.
//!
//! Cranelift runs a load even if nothing uses its result, and that is how a loop reads a device to
//! clear its status. Such a load loses `notrap`, and then no pass deletes it.

use clipo_ir::{Body, Callee, FunctionEditor, Module, Symbol, Symbols, memflags_mut};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, StackSlot, TrapCode, Value};

use super::alias::may_be_repeated;
use super::slots::slots_used;
use super::{Access, Base, Pointer, Role};
use crate::control::Cfg;
use crate::edit::DeadCode;
use crate::effects::{Effects, is_removable};

/// Through how many wrappers a read is followed.
const MAX_WRAPPERS: u32 = 4;
/// A function of more instructions is no wrapper of a read.
const MAX_WRAPPER_SIZE: usize = 32;

/// What the loops of one function do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Repeats {
    /// The loads of unchanging addresses whose results go nowhere, with the functions that have them.
    pub idle_loads: Vec<(Symbol, Inst)>,
    /// The functions that the loops call.
    pub callees: Vec<Symbol>,
}

impl Repeats {
    /// Those of `function`, whose code is `body`.
    pub fn of(module: &Module, function: Symbol, body: &Body) -> Self {
        let (symbols, func, cfg) = (module.symbols(), body.func(), Cfg::of(body));
        let mut this = Self::default();
        if !cfg.has_cycle() {
            return this;
        }
        let dead = DeadCode::find(func, &cfg);
        let is_read = |role| !matches!(role, Role::Accesses(access) if !access.reads());
        let read_slots = slots_used(symbols, body, is_read);
        let mut called_for_nothing = EntitySet::new();
        for &block in cfg.order().iter().filter(|&&block| cfg.may_repeat(block)) {
            for inst in func.layout.block_insts(block) {
                let is_idle = !func.dfg.inst_results(inst).iter().any(|&it| dead.is_live(it));
                this.callees.extend(direct_callee(body, inst));
                let Some(idle) = is_idle.then(|| discarded_by(body, inst, &read_slots)) else {
                    continue;
                };
                if let Some(callee) = direct_callee(body, idle) {
                    called_for_nothing.insert(callee);
                } else if device_address(symbols, body, idle)
                    .is_some_and(|address| may_be_repeated(func, &cfg, block, address))
                {
                    this.idle_loads.push((function, idle));
                }
            }
        }
        let wrapped = called_for_nothing.iter().filter_map(|it| reads_of(module, it, MAX_WRAPPERS));
        this.idle_loads.extend(wrapped.flatten());
        this
    }
}

fn direct_callee(body: &Body, inst: Inst) -> Option<Symbol> {
    match body.call(inst)?.callee {
        Callee::Direct(callee) => Some(callee),
        Callee::Indirect(_) => None,
    }
}

/// The slot that `inst` stores to, with the value.
fn store_to_slot(body: &Body, inst: Inst) -> Option<(StackSlot, Value)> {
    let access = Access::of(body.func(), inst)?;
    let stored = access.stored?;
    match Pointer::of(body, access.address).base {
        Base::Slot(slot) => Some((slot, stored)),
        _ => None,
    }
}

/// The instruction whose result `inst` stores where nothing reads it, or else `inst` itself.
fn discarded_by(body: &Body, inst: Inst, read_slots: &EntitySet<StackSlot>) -> Inst {
    let store = store_to_slot(body, inst).filter(|&(slot, _)| !read_slots.contains(slot));
    store.and_then(|(_, value)| body.func().dfg.value_def(value).inst()).unwrap_or(inst)
}

/// The loads in and below `function` that may read a device, if it does nothing but read.
fn reads_of(module: &Module, function: Symbol, depth: u32) -> Option<Vec<(Symbol, Inst)>> {
    let body = module.body(function).filter(|body| body.insts().nth(MAX_WRAPPER_SIZE).is_none())?;
    let func = body.func();
    let mut loads = Vec::new();
    let mut calls = Vec::new();
    for inst in body.insts() {
        match direct_callee(body, inst) {
            Some(callee) => calls.push(callee),
            None if device_address(module.symbols(), body, inst).is_some() => {
                loads.push((function, inst))
            }
            None if is_removable(func, inst) || Effects::of(func, inst) == Effects::BRANCHES => {}
            None => _ = store_to_slot(body, inst)?,
        }
    }
    match calls[..] {
        [] => {}
        [callee] => loads.extend(reads_of(module, callee, depth.checked_sub(1)?)?),
        _ => return None,
    }
    Some(loads)
}

/// The address of `inst`, if it is a load that could be deleted, and not of the module's own memory.
fn device_address(symbols: &Symbols, body: &Body, inst: Inst) -> Option<Value> {
    let func = body.func();
    let access = Access::of(func, inst).filter(|_| is_removable(func, inst))?;
    let is_foreign = match Pointer::of(body, access.address).base {
        Base::Slot(_) => false,
        Base::Symbol(symbol) => symbols.is_import(symbol),
        Base::Value(_) => true,
    };
    (is_foreign && !access.flags.readonly() && !access.flags.can_move()).then_some(access.address)
}

/// Makes `load` one that may trap.
pub fn pin_load(editor: &mut FunctionEditor<'_>, load: Inst) {
    let dfg = &mut editor.func_mut().stencil.dfg;
    if let Some(flags) = memflags_mut(&mut dfg.insts[load]) {
        let trapping = dfg.mem_flags[*flags].with_trap_code(Some(TrapCode::HEAP_OUT_OF_BOUNDS));
        *flags = dfg.mem_flags.insert_unchecked(trapping);
    }
}
