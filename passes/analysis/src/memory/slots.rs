//! Stack slots: how large they really are, who else knows them, and which are unused.

use clipo_ir::{Body, FunctionEditor, Symbols, Target};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::{
    DebugTag, Function, InstructionData, Opcode, StackSlot, StackSlotData,
};

use super::{Place, Places, PointerUse, Role};
use crate::operands::find_insts;

/// The `align_shift` of a vector, and of a frame.
pub const VECTOR_SHIFT: u8 = 4;

/// The bytes that `slot` really has. Cranelift starts each slot at a word, and front ends rely on it.
pub fn slot_size(func: &Function, slot: StackSlot, target: &Target) -> u64 {
    let word = target.pointer_type().bytes();
    u64::from(func.sized_stack_slots[slot].size).next_multiple_of(word.into())
}

/// The most bytes that a slot of this size and alignment takes in a frame.
pub fn padded_size(size: u32, align_shift: u8) -> u64 {
    u64::from(size).next_multiple_of(8) + (1_u64 << align_shift).saturating_sub(8)
}

/// The slots that a collector or a debugger knows: those with a key, or in a stack map or debug tag.
pub fn observed_slots(body: &Body) -> EntitySet<StackSlot> {
    let func = body.func();
    let mut observed = EntitySet::new();
    let keyed = func.sized_stack_slots.iter().filter(|(_, data)| data.key.is_some());
    observed.extend(keyed.map(|(slot, _)| slot));
    let calls = find_insts(func, |data| data.opcode().is_call());
    let stack_maps = calls.filter_map(|call| func.dfg.user_stack_map_entries(call));
    observed.extend(stack_maps.flatten().map(|entry| entry.slot));
    if !func.debug_tags.is_empty() {
        for inst in body.insts() {
            observed.extend(func.debug_tags.get(inst).iter().filter_map(|tag| match tag {
                DebugTag::StackSlot(slot) => Some(*slot),
                DebugTag::User(_) => None,
            }));
        }
    }
    observed
}

/// The observed slots, and those whose address has a use that `counts`. Making it is none.
pub fn slots_used(
    symbols: &Symbols,
    body: &Body,
    counts: impl Fn(Role) -> bool,
) -> EntitySet<StackSlot> {
    if body.func().sized_stack_slots.is_empty() {
        return EntitySet::new();
    }
    let mut used = observed_slots(body);
    let root_of =
        |inst| Some(Place { root: body.func().dfg.insts[inst].stack_slot()?, offset: None });
    Places::walk(symbols, body, root_of, |PointerUse { place, role, .. }| {
        if !matches!(role, Role::Makes) && counts(role) {
            used.insert(place.root);
        }
    });
    used
}

/// The slots of whole vectors that state no alignment, and that Cranelift happens to align as vectors.
/// A front end may get that alignment by rounding up the sizes of all its slots.
pub fn slots_aligned_by_place(func: &Function, target: &Target) -> EntitySet<StackSlot> {
    let word = u64::from(target.pointer_type().bytes());
    let mut aligned = EntitySet::new();
    let mut end = 0_u64;
    for (slot, data) in &func.sized_stack_slots {
        let start = end.next_multiple_of(word.max(1 << data.align_shift));
        end = start + u64::from(data.size);
        if data.align_shift == 0 && end > start && (start | end).is_multiple_of(1 << VECTOR_SHIFT) {
            aligned.insert(slot);
        }
    }
    aligned
}

/// Makes those slots state their alignment. A pass must, before it changes the size of any slot.
pub fn state_alignments(editor: &mut FunctionEditor<'_>) {
    for slot in slots_aligned_by_place(editor.func(), editor.symbols().target()).iter() {
        editor.func_mut().sized_stack_slots[slot].align_shift = VECTOR_SHIFT;
    }
}

/// Gives each slot the padding that it has only while its neighbour is aligned as a vector too.
pub fn pad_slots(editor: &mut FunctionEditor<'_>) {
    let lacks_padding = |slot: &StackSlotData| {
        slot.align_shift >= VECTOR_SHIFT && (1..=8).contains(&(slot.size % 16))
    };
    if editor.func().sized_stack_slots.values().any(lacks_padding) {
        state_alignments(editor);
        let slots = editor.func_mut().sized_stack_slots.values_mut();
        slots
            .filter(|slot| lacks_padding(slot))
            .for_each(|slot| slot.size = (slot.size | 15).saturating_add(1));
    }
}

/// Deletes the empty slots that no instruction names, and numbers the others afresh.
pub fn drop_unused_slots(editor: &mut FunctionEditor<'_>) {
    let func = editor.func();
    // Cranelift has no way to change the slots that a stack map names.
    if func.sized_stack_slots.values().all(|slot| slot.size > 0)
        || !observed_slots(editor.body()).is_empty()
    {
        return;
    }
    let uses: Vec<_> = find_insts(func, |data| data.opcode() == Opcode::StackAddr).collect();
    let mut is_used = EntitySet::new();
    is_used.extend(uses.iter().filter_map(|&inst| func.dfg.insts[inst].stack_slot()));
    let mut kept = PrimaryMap::new();
    let mut renamed = SecondaryMap::<StackSlot, Option<StackSlot>>::new();
    for (slot, data) in &func.sized_stack_slots {
        if data.size > 0 || is_used.contains(slot) {
            renamed[slot] = Some(kept.push(data.clone()));
        }
    }
    if kept.len() == func.sized_stack_slots.len() {
        return;
    }
    let func = editor.func_mut();
    func.sized_stack_slots = kept;
    for inst in uses {
        if let InstructionData::StackAddr { stack_slot, .. } = &mut func.dfg.insts[inst] {
            *stack_slot = renamed[*stack_slot].expect("a slot in use is kept");
        }
    }
}
