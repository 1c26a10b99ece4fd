//! Moves a small allocation into registers, where its function only loads from it, stores to it, tests
//! it for null and frees it.
//!
//! Inlining a constructor leaves such blocks behind. Their address goes into no memory, call or block
//! parameter, so they die with their frame and with their trip round a loop, and unlike `heap2stack`
//! this needs no pointer analysis. A block that only another one held is found in the next round.

use std::collections::BTreeMap;

use clipo_analysis::{Access, Base, LibraryCall, Pointer, int_constant};
use clipo_ir::{Body, FunctionEditor, Symbols};
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use crate::heap2stack::{Allocation, MAX_FRAME_GROWTH};
use crate::shared::{Setjmp, for_each_resolved_operand, has_foreign_regions};
use crate::sroa::promote_and_simplify;

/// How deep blocks may be nested in each other.
const MAX_ROUNDS: usize = 4;

/// The pass `unbox`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unbox;

impl Transform for Unbox {
    fn run(&self, cx: &mut PassContext<'_>) {
        let setjmp = Setjmp::in_module(cx.module());
        cx.edit_functions(|editor, notes| {
            let mut room = MAX_FRAME_GROWTH;
            for _ in 0..MAX_ROUNDS {
                if !move_to_slots(editor, notes, setjmp, &mut room) {
                    break;
                }
                promote_and_simplify(editor, 1, notes);
            }
        });
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// An allocation whose address goes nowhere, with the calls that free it.
struct Private {
    allocation: Allocation,
    frees: Vec<Inst>,
}

fn move_to_slots(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    setjmp: Setjmp,
    room: &mut u32,
) -> bool {
    let mut has_moved = false;
    for Private { allocation, frees } in private_blocks(editor.symbols(), editor.body(), setjmp) {
        let describe = || format!("took a block of {} bytes off the heap", allocation.size);
        if allocation.size <= *room
            && notes.rewrite("allocations moved", editor.symbol(), Some(allocation.call), describe)
        {
            *room -= allocation.size;
            allocation.promote(editor);
            frees.into_iter().for_each(|free| editor.remove_inst(free));
            has_moved = true;
        }
    }
    has_moved
}

fn private_blocks(symbols: &Symbols, body: &Body, setjmp: Setjmp) -> Vec<Private> {
    let mut blocks: BTreeMap<Base, Private> = (body.insts())
        .filter_map(|inst| Allocation::of(symbols, body, inst))
        .map(|allocation| {
            (Base::Value(allocation.address), Private { allocation, frees: Vec::new() })
        })
        .collect();
    if blocks.is_empty() {
        return Vec::new();
    }
    let quirks = setjmp.quirks(symbols, body);
    if quirks.has_hidden_edges() || quirks.reads_frame || has_foreign_regions(body.func()) {
        return Vec::new();
    }
    for inst in body.insts() {
        let mut positions = 0..;
        for_each_resolved_operand(body.func(), inst, |operand| {
            let (pointer, is_first) = (Pointer::of(body, operand), positions.next() == Some(0));
            let Some(block) = blocks.get_mut(&pointer.base) else { return };
            if pointer.offset == 0 && is_plain_free(symbols, body, inst, operand) {
                block.frees.push(inst);
            } else if !is_contained(body, inst, operand, is_first, block.allocation.size) {
                blocks.remove(&pointer.base);
            }
        });
    }
    blocks.into_values().collect()
}

fn is_plain_free(symbols: &Symbols, body: &Body, inst: Inst, operand: Value) -> bool {
    let dfg = &body.func().dfg;
    dfg.insts[inst].opcode() == Opcode::Call
        && !dfg.has_results(inst)
        && matches!(LibraryCall::of(symbols, body, inst),
            Some(LibraryCall::Free { address }) if dfg.resolve_aliases(address) == operand)
}

/// Whether this use of `operand`, an address in a block of `size` bytes, lets it go nowhere.
fn is_contained(body: &Body, inst: Inst, operand: Value, is_first: bool, size: u32) -> bool {
    let (func, pointer) = (body.func(), Pointer::of(body, operand));
    let is_operand = |value| func.dfg.resolve_aliases(value) == operand;
    if let Some(access) = Access::of(func, inst) {
        let last_start = i64::from(size) - i64::from(access.size);
        return !access.is_atomic
            && is_operand(access.address)
            && !access.stored.is_some_and(is_operand)
            && (0..=last_start).contains(&pointer.plus(access.offset).offset);
    }
    match func.dfg.insts[inst] {
        // The uses of the sum are judged in their turn.
        InstructionData::Binary { opcode: Opcode::Iadd | Opcode::Isub, .. } => {
            Pointer::of(body, func.dfg.first_result(inst)).base == pointer.base
        }
        InstructionData::IntCompare { args, .. } => {
            args.into_iter().any(|other| int_constant(func, other) == Some(0))
        }
        // The condition comes before the arguments of the edges.
        InstructionData::Brif { .. } | InstructionData::CondTrap { .. } => is_first,
        _ => false,
    }
}
