//! Which slots to leave in memory, so that no block with many edges gets many parameters.
//!
//! Where each arm of a dispatch loop changes one of many fields, every edge would pass them all. That is
//! quadratic, and since they do not fit in registers it is slower too.

use std::cmp::Reverse;

use clipo_analysis::{Cfg, SsaBuilder};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, StackSlot};

use super::usage::{SlotAccess, Usage};

/// How many parameters a wide block may have.
const MAX_PARAMS: usize = 14;
/// A handler of more calls gets none. What it takes is in memory during each call anyway, and the
/// allocator's time is quadratic in their number.
const MAX_HANDLED_CALLS: usize = 256;

/// Those of the slots that are free which would crowd a wide block. The most accessed get the room.
pub(super) fn crowding_slots(
    func: &Function,
    cfg: &Cfg,
    usage: &Usage,
    ssa: &mut SsaBuilder<'_>,
) -> Vec<StackSlot> {
    let is_wide = |block| cfg.is_wide(block);
    if !cfg.order().iter().any(|&block| is_wide(block)) {
        return Vec::new();
    }
    let mut accesses: Vec<_> =
        usage.accesses.iter().copied().filter(|it| usage.is_free(it.slot)).collect();
    accesses.sort_by_key(|access| (access.slot, access.offset));
    let mut slots: Vec<_> = accesses.chunk_by(|a, b| a.slot == b.slot).collect();
    slots.sort_by_key(|accesses| Reverse(accesses.len()));
    let mut added = SecondaryMap::<Block, usize>::new();
    let mut crowding = Vec::new();
    for accesses in slots {
        let mut taken = Vec::new();
        let fits = accesses.chunk_by(|a, b| a.offset == b.offset).all(|field| {
            let is_full = |join| {
                let calls = cfg.preds(join);
                is_wide(join) && func.dfg.num_block_params(join) + added[join] >= MAX_PARAMS
                    || calls.len() > MAX_HANDLED_CALLS && calls[0].leaves_call(func)
            };
            let joins = joins_of(func, field, ssa, is_full);
            for &join in joins.iter().flatten() {
                added[join] += 1;
                taken.push(join);
            }
            joins.is_some()
        });
        if !fits {
            taken.into_iter().for_each(|join| added[join] -= 1);
            crowding.push(accesses[0].slot);
        }
    }
    crowding
}

/// The blocks that would get a parameter for the field that has these accesses, which are in order.
fn joins_of(
    func: &Function,
    field: &[SlotAccess],
    ssa: &mut SsaBuilder<'_>,
    is_full: impl Fn(Block) -> bool,
) -> Option<Vec<Block>> {
    let is_store = |access: &&SlotAccess| func.dfg.insts[access.inst].opcode().can_store();
    ssa.start(field.iter().filter(is_store).map(|it| (it.block, func.dfg.inst_args(it.inst)[0])));
    let firsts = field.chunk_by(|a, b| a.block == b.block).map(|accesses| &accesses[0]);
    ssa.joins_for(firsts.filter(|it| !is_store(it)).map(|it| it.block), is_full)
}
