//! The accesses that may run many times at one address, which is how a front end says `volatile`.

use std::cell::LazyCell;

use clipo_ir::{Body, Target};
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstructionData, Opcode, Value, ValueDef,
};

use super::{Access, AffineAddress, SparedLoads};
use crate::control::{Cfg, Loop};
use crate::operands::{defining_block, int_constant};

/// How many instructions of an address are looked through for something that changes.
const MAX_ADDRESS_STEPS: u32 = 16;
/// How many instructions after a load are searched for a comparison of its result.
const MAX_STEPS_TO_TEST: usize = 6;

/// Those of one function.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RepeatedAccesses {
    /// Those that do run.
    pub repeated: Vec<Inst>,
    /// The loads that Cranelift would spare.
    pub spared: Vec<Inst>,
}

impl RepeatedAccesses {
    /// Those of `body`, which `is_run_in_loop` if a loop or a recursion may call it.
    pub fn of(body: &Body, target: &Target, is_run_in_loop: bool) -> Self {
        let func = body.func();
        let cfg = Cfg::of(body);
        let spared = LazyCell::new(|| target.is_optimized().then(|| SparedLoads::of(body)));
        let mut this = Self::default();
        for &block in cfg.order().iter().filter(|&&it| is_run_in_loop || cfg.may_repeat(it)) {
            for inst in func.layout.block_insts(block) {
                let Some(Access { address, .. }) = Access::of(func, inst) else { continue };
                if spared.as_ref().is_some_and(|spared| spared.contains(inst)) {
                    this.spared.push(inst);
                } else if !cfg.may_repeat(block) || may_be_repeated(func, &cfg, block, address) {
                    this.repeated.push(inst);
                }
            }
        }
        this
    }
}

/// Whether the result of `load`, from `address`, is soon compared with that of another load from there.
pub(super) fn tests_for_change(body: &Body, load: Inst, address: AffineAddress) -> bool {
    let func = body.func();
    let source = |value| func.dfg.value_def(value).inst();
    let is_twin = |other: Inst| {
        let access = Access::of(func, other).filter(|_| other != load);
        access.is_some_and(|it| AffineAddress::of(body, it.address, it.offset) == address)
    };
    let later = std::iter::successors(func.layout.next_inst(load), |&it| func.layout.next_inst(it));
    later.take(MAX_STEPS_TO_TEST).any(|inst| match func.dfg.insts[inst] {
        InstructionData::IntCompare { args: [a, b], .. }
        | InstructionData::Binary { opcode: Opcode::Isub | Opcode::Bxor, args: [a, b] } => {
            let mut orders = [(a, b), (b, a)].into_iter();
            orders
                .any(|(own, other)| source(own) == Some(load) && source(other).is_some_and(is_twin))
        }
        _ => false,
    })
}

/// Whether `block` may run again with the same `address`.
pub(super) fn may_be_repeated(func: &Function, cfg: &Cfg, block: Block, address: Value) -> bool {
    let mut steps = MAX_ADDRESS_STEPS;
    cfg.may_repeat(block)
        && (cfg.loops().innermost(block))
            .is_none_or(|id| may_be_unchanging(func, cfg, id, address, &mut steps))
}

/// Whether `value` may be the same on every trip of a loop. A load of such an address may be too.
fn may_be_unchanging(func: &Function, cfg: &Cfg, id: Loop, value: Value, steps: &mut u32) -> bool {
    let loops = cfg.loops();
    let value = func.dfg.resolve_aliases(value);
    match func.dfg.value_def(value) {
        ValueDef::Param(block, position) if block == loops.header(id) => {
            // Cranelift sees through parameters that only pass round what came from outside.
            let Some(left) = steps.checked_sub(1) else { return true };
            *steps = left;
            let mut back_edges =
                cfg.preds(block).iter().filter(|edge| loops.contains(id, edge.from));
            back_edges.all(|edge| {
                let arg = edge.arg(func, position);
                let is_passed_on = |other| match func.dfg.value_def(other) {
                    ValueDef::Param(home, _) if home == block => true,
                    _ => !loops.contains(id, defining_block(func, other)),
                };
                is_copy_of(func, cfg, arg, value, steps)
                    || arg.as_value().is_some_and(|other| {
                        is_passed_on(other) && may_be_unchanging(func, cfg, id, other, steps)
                    })
            })
        }
        ValueDef::Result(inst, _)
            if func.layout.inst_block(inst).is_some_and(|home| loops.contains(id, home)) =>
        {
            let Some(left) = steps.checked_sub(1) else { return true };
            *steps = left;
            if let InstructionData::Binary { opcode, args: [_, right] } = func.dfg.insts[inst]
                && let (Opcode::Urem | Opcode::Srem, Some(1))
                | (Opcode::Band | Opcode::Imul, Some(0)) = (opcode, int_constant(func, right))
            {
                return true;
            }
            let mut operands = func.dfg.inst_args(inst).iter();
            operands.all(|&operand| may_be_unchanging(func, cfg, id, operand, steps))
        }
        // Cranelift sees through a parameter that gets only one value.
        ValueDef::Param(block, position) if loops.contains(id, block) => {
            let Some(left) = steps.checked_sub(1) else { return false };
            *steps = left;
            let first = cfg.preds(block)[0].arg(func, position).as_value();
            first.is_some_and(|first| {
                is_copy_of(func, cfg, value.into(), func.dfg.resolve_aliases(first), steps)
                    && may_be_unchanging(func, cfg, id, first, steps)
            })
        }
        _ => true,
    }
}

/// Whether `arg` is `original`, or a parameter that gets nothing else.
fn is_copy_of(func: &Function, cfg: &Cfg, arg: BlockArg, original: Value, steps: &mut u32) -> bool {
    let Some(value) = arg.as_value().map(|value| func.dfg.resolve_aliases(value)) else {
        return false;
    };
    match func.dfg.value_def(value) {
        _ if value == original => true,
        ValueDef::Param(block, position) if *steps > 0 && !cfg.preds(block).is_empty() => {
            *steps -= 1;
            let mut args = cfg.preds(block).iter().map(|edge| edge.arg(func, position));
            args.all(|arg| arg == value.into() || is_copy_of(func, cfg, arg, original, steps))
        }
        _ => false,
    }
}
