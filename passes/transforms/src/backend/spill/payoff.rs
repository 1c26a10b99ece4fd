//! Where `spill`, the most expensive pass, is likely to gain.
//!
//! Cranelift's allocator weighs a use by the depth of its loop. That serves well until a loop is short of
//! registers, or until its paths run at very different rates, as round a call or in a state machine.

use clipo_analysis::{
    Cfg, Frequencies, Loop, RegisterClass, Registers, constant_bits, defining_block, destinations,
    for_each_resolved_operand, terminator,
};
use clipo_ir::Body;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Value};

/// A function of so few instructions is cheap enough to be given the benefit of the doubt.
pub(super) const SMALL: usize = 200;
/// Up to this size, a call in a loop is reason enough. Such functions have two thirds of Lua's gain.
const MEDIUM: usize = 300;
/// A loop with a table of so many cases is taken to be a state machine.
const MIN_CASES: usize = 10;
/// The registers that a loop needs for the values that live within one iteration.
const TEMPORARIES: u32 = 3;

/// Whether the loops of `body` are busy, and of a kind that the allocator serves badly.
pub(super) fn loops_may_gain(body: &Body, cfg: &Cfg, registers: [Registers; 2]) -> bool {
    let func = body.func();
    let in_loops = || cfg.order().iter().copied().filter(|&block| cfg.may_repeat(block));
    // No estimate tells how long an interpreter or a lexer goes round.
    if in_loops().any(|block| destinations(func, terminator(func, block)).len() >= MIN_CASES) {
        return true;
    }
    let size_of = |block| func.layout.block_insts(block).count();
    let size: usize = cfg.order().iter().map(|&block| size_of(block)).sum();
    // Few float registers, if any, survive a call. So one in a loop of floats counts at any size.
    let gives_float =
        |inst| func.dfg.inst_results(inst).iter().any(|&it| func.dfg.value_type(it).is_float());
    let has_costly_call = |block| {
        let mut calls = func.layout.block_insts(block).filter(|&it| body.call(it).is_some());
        calls.any(|call| size <= MEDIUM || gives_float(call))
    };
    let is_busy = || {
        let frequencies = Frequencies::of(body);
        in_loops().map(|it| frequencies.block(it) * size_of(it) as f32).sum::<f32>() >= size as f32
    };
    (size <= SMALL || is_busy())
        && (in_loops().any(has_costly_call) || has_crowded_loop(body, cfg, registers))
}

/// Whether the parameters of some loop and the invariants that it uses take all the registers.
fn has_crowded_loop(body: &Body, cfg: &Cfg, registers: [Registers; 2]) -> bool {
    let (func, loops) = (body.func(), cfg.loops());
    let mut blocks: Vec<(Loop, Block)> =
        cfg.order().iter().filter_map(|&block| Some((loops.innermost(block)?, block))).collect();
    blocks.sort_unstable();
    let mut counted_in = SecondaryMap::<Value, Option<Loop>>::new();
    blocks.chunk_by(|a, b| a.0 == b.0).any(|own| {
        let id = own[0].0;
        let mut counts = [TEMPORARIES; 2];
        let mut count = |value| counts[RegisterClass::of(func.dfg.value_type(value)) as usize] += 1;
        func.dfg.block_params(loops.header(id)).iter().copied().for_each(&mut count);
        for inst in own.iter().flat_map(|&(_, block)| func.layout.block_insts(block)) {
            for_each_resolved_operand(func, inst, |value| {
                if counted_in[value].replace(id) != Some(id)
                    && !loops.contains(id, defining_block(func, value))
                    && constant_bits(func, value).is_none()
                {
                    count(value);
                }
            });
        }
        counts.into_iter().zip(registers).any(|(count, all)| count >= all.total.into())
    })
}
