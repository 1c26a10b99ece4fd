//! Loads that a loop makes for nothing, as far as the program can tell.
//!
//! Cranelift runs a load even if nothing uses its result, and that is how a front end reads a device
//! to clear its status. Such a load loses `notrap` before any rewrite, and then none deletes it.

use clipo_ir::{Body, Callee, FunctionEditor, Symbol, Symbols, memflags_mut};
use cranelift_codegen::ir::{Inst, TrapCode, Value};

use super::alias::may_be_repeated;
use super::{Access, Base, Pointer};
use crate::control::Cfg;
use crate::edit::DeadCode;
use crate::effects::{Effects, is_removable};

/// What the loops of one function do to no visible end.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct IdleReads {
    /// The unused loads of unchanging addresses.
    pub loads: Vec<Inst>,
    /// The functions that they call for no result, of which some may be [`accessor_loads`].
    pub callees: Vec<Symbol>,
}

impl IdleReads {
    /// Those of `body`.
    pub fn of(symbols: &Symbols, body: &Body) -> Self {
        let (func, cfg) = (body.func(), Cfg::of(body));
        let mut this = Self::default();
        if !cfg.has_cycle() {
            return this;
        }
        let dead = DeadCode::find(func, &cfg);
        for &block in cfg.order().iter().filter(|&&block| cfg.may_repeat(block)) {
            let is_unchanging = |&value: &Value| may_be_repeated(func, &cfg, block, value);
            for inst in func.layout.block_insts(block) {
                if func.dfg.inst_results(inst).iter().any(|&result| dead.is_live(result)) {
                    continue;
                }
                match body.call(inst).map(|call| call.callee) {
                    Some(Callee::Direct(callee)) => this.callees.push(callee),
                    _ => this.loads.extend(
                        device_address(symbols, body, inst).filter(is_unchanging).map(|_| inst),
                    ),
                }
            }
        }
        this
    }
}

/// The loads of `body` that may read a device, if it does nothing but read.
pub fn accessor_loads(symbols: &Symbols, body: &Body) -> Vec<Inst> {
    let func = body.func();
    let only_reads =
        |inst| is_removable(func, inst) || Effects::of(func, inst) == Effects::BRANCHES;
    let loads = body.insts().filter(|&inst| device_address(symbols, body, inst).is_some());
    let is_straight = || !Cfg::of(body).has_cycle();
    if body.insts().all(only_reads) && is_straight() { loads.collect() } else { Vec::new() }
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
