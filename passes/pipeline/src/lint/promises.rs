//! Code that makes sense only if a promise of its module is false.

use clipo_analysis::{
    Access, Cfg, Effects, Loop, defining_block, edges_of, int_constant, terminator,
};
use clipo_ir::{Assumption, Body, Symbols};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};

use super::calls::callee;

/// The functions by which a program has the C library run its code at any time.
const INSTALLERS: [&str; 6] =
    ["signal", "bsd_signal", "sigaction", "sigset", "fopencookie", "funopen"];
/// How many instructions of a loop's test are looked at.
const MAX_STEPS: usize = 16;
/// No host maps the first page.
const MIN_ADDRESS: i64 = 4096;

pub(super) fn check(
    symbols: &Symbols,
    body: &Body,
    inst: Inst,
    polls: &EntitySet<Inst>,
) -> Option<String> {
    let name = callee(symbols, body, inst).and_then(|callee| symbols.link_name(callee));
    let (promise, seen) = if polls.contains(inst) {
        (Assumption::NoVolatile, "this loop ends only if something else changes what this reads")
    } else if name.is_some_and(|name| INSTALLERS.contains(&name)) {
        (Assumption::NoHandlers, "this installs a handler")
    } else if indexes_constant_address(body.func(), inst) {
        (Assumption::NoConstantAddresses, "this address is a constant and an index")
    } else {
        return None;
    };
    symbols.assumes(promise).then(|| format!("{seen}, but the module promises `{promise}`"))
}

/// Whether `inst` is an access at `constant + (index << shift)` or `constant + index * size`.
fn indexes_constant_address(func: &Function, inst: Inst) -> bool {
    let definition = |value| Some(func.dfg.insts[func.dfg.value_def(value).inst()?]);
    let Some(InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] }) =
        Access::of(func, inst).and_then(|access| definition(access.address))
    else {
        return false;
    };
    [(a, b), (b, a)].into_iter().any(|(base, index)| {
        int_constant(func, base).is_some_and(|address| address >= MIN_ADDRESS)
            && definition(index)
                .is_some_and(|it| matches!(it.opcode(), Opcode::Imul | Opcode::Ishl))
    })
}

/// The loads that decide whether a loop ends, in each loop that writes nothing and tests only what
/// does not change from one iteration to the next.
pub(super) fn polling_loads(symbols: &Symbols, body: &Body, cfg: &Cfg) -> EntitySet<Inst> {
    let mut polls = EntitySet::new();
    if !symbols.assumes(Assumption::NoVolatile) {
        return polls;
    }
    let func = body.func();
    let loops = cfg.loops();
    let mut loads = Vec::new();
    let mut is_busy = EntitySet::<Loop>::new();
    for &block in cfg.order() {
        let Some(inner) = loops.innermost(block) else { continue };
        let writes =
            |inst| Effects::of(func, inst).intersects(Effects::WRITES | Effects::SYNCHRONIZES);
        let leaves = edges_of(func, block).any(|edge| !loops.contains(inner, edge.to(func)));
        let test = func.dfg.inst_args(terminator(func, block)).first().filter(|_| leaves);
        if func.layout.block_insts(block).any(writes)
            || test.is_some_and(|&test| !is_steady(func, cfg, inner, test, &mut loads))
        {
            is_busy.insert(inner);
        }
        // Only a loop with no other inside it is looked at whole.
        is_busy.extend(loops.parent(inner));
    }
    polls.extend(loads.into_iter().filter(|&(inner, _)| !is_busy.contains(inner)).map(|it| it.1));
    polls
}

/// Whether `value` is the same on each iteration unless memory changes. Adds the loads that it comes from.
fn is_steady(
    func: &Function,
    cfg: &Cfg,
    inner: Loop,
    value: Value,
    loads: &mut Vec<(Loop, Inst)>,
) -> bool {
    let mut pending = vec![value];
    for _ in 0..MAX_STEPS {
        let Some(value) = pending.pop() else { return true };
        let value = func.dfg.resolve_aliases(value);
        if cfg.loops().contains(inner, defining_block(func, value)) {
            let Some(inst) = func.dfg.value_def(value).inst() else { return false };
            loads.extend(Access::of(func, inst).map(|_| (inner, inst)));
            pending.extend(func.dfg.inst_args(inst));
        }
    }
    false
}
