//! The slots that inlined code brings. Those of calls that never run together share space.
//!
//! The largest slot of each call becomes one slot, and so do the second largest, and so on. That
//! keeps the slots of one call apart for pointer analysis, as a single arena would not.

use std::cmp::Reverse;
use std::ops::Range;

use clipo_analysis::{drop_facts_of_objects, find_insts, observed_slots, padded_size, set_of};
use clipo_ir::{Body, FunctionEditor};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, Block, Function, InstructionData, Opcode, Signature, StackSlot,
};

/// The sizes of some slots, with their padding.
#[derive(Clone, Default)]
pub(super) struct Frame {
    /// Largest first.
    sharable: Vec<u64>,
    /// The bytes of those that a collector or a debugger knows.
    observed: u64,
    /// The most bytes of arguments that a call passes on the stack, which Cranelift reserves on entry.
    outgoing: u64,
}

impl Frame {
    /// The slots that a copy of `blocks` needs, with those for structs that are passed by value.
    pub(super) fn of(body: &Body, blocks: &[Block]) -> Self {
        let func = body.func();
        let mut frame = Self::default();
        for param in &func.signature.params {
            if let ArgumentPurpose::StructArgument(size) = param.purpose {
                frame.sharable.push(padded_size(size, 4));
            }
        }
        if !func.sized_stack_slots.is_empty() {
            let insts = blocks.iter().flat_map(|&block| func.layout.block_insts(block));
            let used = set_of(insts.filter_map(|inst| func.dfg.insts[inst].stack_slot()));
            let observed = observed_slots(body);
            for (slot, data) in &func.sized_stack_slots {
                let size = padded_size(data.size, data.align_shift);
                if observed.contains(slot) {
                    frame.observed += size;
                } else if used.contains(slot) {
                    frame.sharable.push(size);
                }
            }
        }
        if has_bulky_calls(func) {
            let insts = blocks.iter().flat_map(|&block| func.layout.block_insts(block));
            let calls = insts.filter_map(|inst| body.call(inst));
            frame.outgoing = calls.map(|call| bulk_of(call.signature)).max().unwrap_or(0);
        }
        frame.sharable.sort_unstable_by_key(|&size| Reverse(size));
        frame
    }

    pub(super) fn size(&self) -> u64 {
        self.observed + self.outgoing + self.sharable.iter().sum::<u64>()
    }

    /// The slots that serve both.
    pub(super) fn shared_with(&self, other: &Self) -> Self {
        let size = |frame: &Self, index| frame.sharable.get(index).copied().unwrap_or(0);
        let count = self.sharable.len().max(other.sharable.len());
        Self {
            sharable: (0..count).map(|index| size(self, index).max(size(other, index))).collect(),
            observed: self.observed + other.observed,
            outgoing: self.outgoing.max(other.outgoing),
        }
    }
}

/// The bytes of the arguments of a call, unless they are so few that they count no more than spills.
fn bulk_of(signature: &Signature) -> u64 {
    const MOSTLY_IN_REGISTERS: u64 = 112;
    let size = |param: &AbiParam| match param.purpose {
        ArgumentPurpose::StructArgument(size) => size,
        _ => param.value_type.bytes().max(8),
    };
    let bytes = signature.params.iter().map(|param| u64::from(size(param))).sum();
    if bytes > MOSTLY_IN_REGISTERS { bytes } else { 0 }
}

pub(super) fn has_bulky_calls(func: &Function) -> bool {
    func.dfg.signatures.values().any(|signature| bulk_of(signature) > 0)
}

/// A slot may hold several objects in turn, and then what is promised of each does not hold of it.
pub(super) fn has_objects_in_frame(func: &Function) -> bool {
    let mut purposes = func.signature.params.iter().map(|param| param.purpose);
    func.sized_stack_slots.values().any(|slot| slot.size > 0)
        || purposes.any(|purpose| matches!(purpose, ArgumentPurpose::StructArgument(_)))
}

/// The slots that came with each inlined call of one caller, and the round in which they did.
#[derive(Default)]
pub(super) struct InlinedSlots(Vec<(usize, Range<usize>)>);

impl InlinedSlots {
    pub(super) fn add_call(&mut self, round: usize, slots: Range<usize>) {
        if !slots.is_empty() {
            self.0.push((round, slots));
        }
    }

    /// Merges the slots that `sroa` has left. Of two calls of one round, one has returned before the
    /// other starts, and its slots hold nothing by then.
    pub(super) fn share(&self, editor: &mut FunctionEditor<'_>) {
        if self.0.len() < 2 {
            return;
        }
        let observed = observed_slots(editor.body());
        let func = editor.func_mut();
        let mut host_of = SecondaryMap::<StackSlot, Option<StackSlot>>::new();
        for round in self.0.chunk_by(|a, b| a.0 == b.0) {
            let mut hosts = Vec::new();
            for (_, slots) in round {
                let data = &mut func.sized_stack_slots;
                let mut slots: Vec<_> = slots.clone().map(StackSlot::new).collect();
                slots.retain(|&slot| data[slot].size > 0 && !observed.contains(slot));
                slots.sort_by_key(|&slot| Reverse(data[slot].size));
                for (&slot, &host) in slots.iter().zip(&hosts) {
                    data[host].size = data[host].size.max(std::mem::take(&mut data[slot].size));
                    data[host].align_shift = data[host].align_shift.max(data[slot].align_shift);
                    host_of[slot] = Some(host);
                }
                hosts.extend(slots.into_iter().skip(hosts.len()));
            }
        }
        let addresses: Vec<_> =
            find_insts(func, |data| data.opcode() == Opcode::StackAddr).collect();
        for inst in addresses {
            if let InstructionData::StackAddr { stack_slot, .. } = &mut func.dfg.insts[inst] {
                *stack_slot = host_of[*stack_slot].unwrap_or(*stack_slot);
            }
        }
        if host_of.values().any(Option::is_some) {
            drop_facts_of_objects(editor);
        }
    }
}
