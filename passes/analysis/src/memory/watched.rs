//! What the front end's own code shows of accesses that a device or another thread may watch.
//! Rewrites blur this, so it is recorded before the first.
//!
//! Cranelift runs a load even if nothing uses its result, and that is how a loop reads a device to
//! clear its status. Such a load loses `notrap`, and then no pass deletes it.

use std::cell::LazyCell;

use clipo_ir::{Body, Module, Symbol, Symbols};
use cranelift_codegen::ir::{Inst, StackSlot, Value};
use rustc_hash::FxHashMap;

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
        let dead = LazyCell::new(|| DeadCode::find(func, &cfg));
        let is_read = |role| !matches!(role, Role::Accesses(access) if !access.reads());
        let read_slots = LazyCell::new(|| slots_used(symbols, body, is_read));
        let is_idle = |inst| !func.dfg.inst_results(inst).iter().any(|&it| dead.is_live(it));
        let mut wrappers = FxHashMap::default();
        for &block in cfg.order().iter().filter(|&&block| cfg.may_repeat(block)) {
            for inst in func.layout.block_insts(block) {
                this.callees.extend(body.direct_callee(inst));
                let store = store_to_slot(body, inst);
                let source = store.and_then(|(_, value)| func.dfg.value_def(value).inst());
                let source = source.unwrap_or(inst);
                // It is the dearer question, and so the last.
                let is_discarded =
                    || store.map_or_else(|| is_idle(inst), |(slot, _)| !read_slots.contains(slot));
                if let Some(callee) = body.direct_callee(source) {
                    let loads = (wrappers.entry(callee)).or_insert_with(|| {
                        reads_of(module, callee, MAX_WRAPPERS).unwrap_or_default()
                    });
                    if !loads.is_empty() && is_discarded() {
                        this.idle_loads.append(loads);
                    }
                } else if let Some(address) = device_address(symbols, body, source)
                    && may_be_repeated(func, &cfg, block, address)
                    && is_discarded()
                {
                    this.idle_loads.push((function, source));
                }
            }
        }
        this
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

/// The loads in and below `function` that may read a device, if it does nothing but read.
fn reads_of(module: &Module, function: Symbol, depth: u32) -> Option<Vec<(Symbol, Inst)>> {
    let body = module.body(function).filter(|body| body.insts().nth(MAX_WRAPPER_SIZE).is_none())?;
    let func = body.func();
    let mut loads = Vec::new();
    let mut calls = Vec::new();
    for inst in body.insts() {
        match body.direct_callee(inst) {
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
