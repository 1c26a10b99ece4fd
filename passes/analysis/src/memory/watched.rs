//! The loads that a loop makes for nothing but their effect on a device.
//!
//! Cranelift runs a load even if nothing uses its result, and that is how a loop reads a device to
//! clear its status. Rewrites blur this, so before the first such a load loses `notrap`, and then no
//! pass deletes it.

use std::cell::LazyCell;

use clipo_ir::{Body, Module, Symbol, Symbols};
use cranelift_codegen::ir::{Inst, Signature, Value};

use super::repeated::may_be_repeated;
use super::slots::slots_used;
use super::{Access, Base, Pointer, Role};
use crate::control::Cfg;
use crate::edit::DeadCode;
use crate::effects::{Effects, is_removable};

/// Through how many wrappers the reads of one call are followed.
const MAX_WRAPPERS: u32 = 8;
/// A function of more instructions is no wrapper of a read.
const MAX_WRAPPER_SIZE: usize = 32;

/// What the loops of one function do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Repeats {
    /// The loads of unchanging addresses whose results go nowhere.
    pub idle_loads: Vec<Inst>,
    /// The functions that the loops call.
    pub callees: Vec<Symbol>,
    /// Those of them whose results go nowhere.
    pub idle_callees: Vec<Symbol>,
    /// The signatures of their indirect calls whose results go nowhere.
    pub idle_signatures: Vec<Signature>,
}

impl Repeats {
    /// Those of `function`, whose code is `body`.
    pub fn of(symbols: &Symbols, function: Symbol, body: &Body) -> Self {
        let func = body.func();
        let cfg = Cfg::of(body);
        let mut this = Self::default();
        let is_recursive = body.declared_symbols().any(|it| it == function);
        let dead = LazyCell::new(|| DeadCode::find(func, &cfg));
        let is_read = |role| !matches!(role, Role::Accesses(access) if !access.reads());
        let read_slots = LazyCell::new(|| slots_used(symbols, body, is_read));
        for &block in cfg.order().iter().filter(|&&block| is_recursive || cfg.may_repeat(block)) {
            for inst in func.layout.block_insts(block) {
                this.callees.extend(body.direct_callee(inst));
                let store = store_to_variable(body, inst);
                let source = store.and_then(|(_, value)| func.dfg.value_def(value).inst());
                let source = source.unwrap_or(inst);
                // It is the dearer question, and so the last.
                let is_discarded = || match store {
                    Some((Base::Slot(slot), _)) => !read_slots.contains(slot),
                    // Only `globalopt` will know whether anything reads it.
                    Some(_) => true,
                    None => is_idle(body, &dead, inst),
                };
                if let Some(callee) = body.direct_callee(source) {
                    this.idle_callees.extend(is_discarded().then_some(callee));
                } else if let Some(call) = body.call(source) {
                    if !call.signature.returns.is_empty() && is_discarded() {
                        this.idle_signatures.push(call.signature.clone());
                    }
                } else if let Some(address) = device_address(symbols, body, source)
                    && (!cfg.may_repeat(block) || may_be_repeated(func, &cfg, block, address))
                    && is_discarded()
                {
                    this.idle_loads.push(source);
                }
            }
        }
        this
    }
}

fn is_idle(body: &Body, dead: &DeadCode, inst: Inst) -> bool {
    !body.func().dfg.inst_results(inst).iter().any(|&result| dead.is_live(result))
}

/// The slot or the data that `inst` stores to, with the value.
fn store_to_variable(body: &Body, inst: Inst) -> Option<(Base, Value)> {
    let access = Access::of(body.func(), inst)?;
    let stored = access.stored?;
    let base = Pointer::of(body, access.address).base;
    (!matches!(base, Base::Value(_))).then_some((base, stored))
}

/// The loads in and below a small `function` that may read a device, and serve no more than its results.
pub fn loads_for_result(module: &Module, function: Symbol) -> Vec<(Symbol, Inst)> {
    let mut loads = Vec::new();
    let mut pending = vec![function];
    for _ in 0..MAX_WRAPPERS {
        let Some(function) = pending.pop() else { break };
        let is_small = |body: &&Body| body.insts().nth(MAX_WRAPPER_SIZE).is_none();
        let Some(body) = module.body(function).filter(is_small) else { continue };
        let dead = DeadCode::ignoring_results(body.func(), &Cfg::of(body));
        let only_reads = only_reads(body);
        for inst in body.insts().filter(|&inst| only_reads || is_idle(body, &dead, inst)) {
            pending.extend(body.direct_callee(inst));
            loads.extend(device_address(module.symbols(), body, inst).map(|_| (function, inst)));
        }
    }
    loads
}

/// Whether `body` has no effect but for one call, though its values may pass through slots.
fn only_reads(body: &Body) -> bool {
    let func = body.func();
    let has_effect = |&inst: &Inst| {
        !is_removable(func, inst)
            && Effects::of(func, inst) != Effects::BRANCHES
            && !matches!(store_to_variable(body, inst), Some((Base::Slot(_), _)))
    };
    let mut effects = body.insts().filter(has_effect);
    effects.next().is_none_or(|it| body.direct_callee(it).is_some()) && effects.next().is_none()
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
