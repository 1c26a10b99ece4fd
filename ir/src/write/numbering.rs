//! Gives values, blocks and slots new numbers where the reader would refuse their own.
//!
//! Passes never reuse a number, so a function may end up with higher ones than the reader takes, or
//! with more gaps than it will spend memory on.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, DebugTag, InstructionData, Value};

use super::printer::{Printer, close_ranks, keep};
use crate::Body;
use crate::limits::{
    BLOCK_BYTES, MAX_BLOCKS, MAX_DECLARATIONS, MAX_GAP_BYTES, MAX_VALUES, VALUE_BYTES,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Numbering {
    /// Entities keep their numbers, in each function whose highest are within the limits.
    Kept,
    /// Together the functions have too many gaps, so all are closed.
    Dense,
}

impl Numbering {
    pub(super) fn for_all<'m>(bodies: impl Iterator<Item = &'m Body>) -> Self {
        let gap_bytes = |body: &Body| {
            let func = body.func();
            // The reader allows a number for every four bytes of text, and a line has over eight.
            let warranted = 2 * body.insts().count();
            let gap = |count: usize| count.saturating_sub(warranted) as u64;
            gap(func.dfg.num_values()) * VALUE_BYTES
                + (gap(func.dfg.num_blocks()) + gap(func.sized_stack_slots.len())) * BLOCK_BYTES
        };
        if bodies.map(gap_bytes).sum::<u64>() > MAX_GAP_BYTES { Self::Dense } else { Self::Kept }
    }

    pub(super) fn apply(self, p: &mut Printer, body: &Body) {
        let func = p.func;
        let is_over = |count: usize, limit: u32| self == Self::Dense || count > limit as usize;
        if is_over(func.dfg.num_blocks(), MAX_BLOCKS) {
            for (index, block) in func.layout.blocks().enumerate() {
                p.blocks[block] = Block::new(index).into();
                if index == MAX_BLOCKS as usize {
                    tracing::warn!("{} has more blocks than Cranelift's reader takes", func.name);
                }
            }
        }
        if is_over(func.dfg.num_values(), MAX_VALUES) {
            p.keeps_aliases = false;
            let params = func.layout.blocks().flat_map(|block| func.dfg.block_params(block));
            let results = body.insts().flat_map(|inst| func.dfg.inst_results(inst));
            for (index, &value) in params.chain(results).enumerate() {
                p.values[value] = Value::new(index).into();
            }
        }
        if is_over(func.sized_stack_slots.len(), MAX_DECLARATIONS) {
            keep_used_slots(p, body);
        } else {
            func.sized_stack_slots.keys().for_each(|slot| keep(&mut p.slots, slot));
        }
    }
}

fn keep_used_slots(p: &mut Printer, body: &Body) {
    let func = p.func;
    // The reader fills a gap with empty slots. One with a size is part of the frame, used or not.
    for (slot, data) in &func.sized_stack_slots {
        if data.size > 0 || data.key.is_some() {
            keep(&mut p.slots, slot);
        }
    }
    for inst in body.insts() {
        if let InstructionData::StackAddr { stack_slot, .. } = func.dfg.insts[inst] {
            keep(&mut p.slots, stack_slot);
        }
        for entry in func.dfg.user_stack_map_entries(inst).unwrap_or_default() {
            keep(&mut p.slots, entry.slot);
        }
        for tag in func.debug_tags.get(inst) {
            if let &DebugTag::StackSlot(slot) = tag {
                keep(&mut p.slots, slot);
            }
        }
    }
    close_ranks(&mut p.slots);
}
