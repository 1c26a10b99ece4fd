//! `sroa`: stack slots are split into fields, and the fields become SSA values.
//!
//! A slot qualifies if its address is used only to load, store, copy and fill at constant offsets
//! inside it. Its copies and fills first become loads and stores, and then all of those go.

mod promote;
mod usage;

use clipo_ir::FunctionEditor;
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::{InstructionData, StackSlot};

use self::usage::Usage;
use crate::shared::{Cfg, Dominators, Quirks, SsaBuilder, remove_unreachable_blocks};
use crate::simplify::simplify;

/// Each round frees the slots whose addresses the one before held. Few are nested deeper.
const MAX_ROUNDS: usize = 4;

/// Promotes stack slots to SSA values, and deletes those that are unused.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Sroa;

impl Transform for Sroa {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|editor, notes| {
            let quirks = Quirks::of(editor.symbols(), editor.body());
            promote_and_simplify(editor, quirks, Reasons::Give, notes);
        });
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// Whether to remark on the slots that stay.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reasons {
    Give,
    Withhold,
}

/// Promotes slots and simplifies the function in turn, since each makes work for the other.
pub(crate) fn promote_and_simplify(
    editor: &mut FunctionEditor<'_>,
    quirks: Quirks,
    reasons: Reasons,
    notes: &mut Notes,
) {
    let symbol = editor.symbol();
    if quirks.has_hidden_edges() || quirks.reads_frame {
        if reasons == Reasons::Give && !editor.func().sized_stack_slots.is_empty() {
            notes.missed(symbol, None, || format!("the slots stay: the function {quirks}"));
        }
        return simplify(editor, quirks, notes);
    }
    for round in 0..MAX_ROUNDS {
        if !promote_slots(editor, notes) && round > 0 {
            break;
        }
        simplify(editor, quirks, notes);
    }
    if reasons == Reasons::Give && notes.wants_remarks() {
        let usage = Usage::of(editor, &Cfg::new(editor.func()));
        for (slot, obstacle) in usage.obstacles() {
            notes.missed(symbol, obstacle.inst, || format!("{slot} stays: {}", obstacle.reason));
        }
    }
}

/// One round. It says whether any slot was promoted.
fn promote_slots(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> bool {
    if editor.func().sized_stack_slots.is_empty() {
        return false;
    }
    let (cfg, symbol) = (Cfg::new(editor.func()), editor.symbol());
    let mut usage = Usage::of(editor, &cfg);
    let slots: Vec<_> =
        editor.func().sized_stack_slots.keys().filter(|&slot| usage.is_free(slot)).collect();
    if slots.is_empty() {
        return false;
    }
    let dominators = Dominators::new(&cfg);
    let Some(ssa) = SsaBuilder::if_cheap(&cfg, &dominators) else {
        notes.missed(symbol, None, || "the slots stay: the loops are nested too deeply".into());
        return false;
    };
    let mut chosen = SecondaryMap::<StackSlot, bool>::new();
    let can_renumber = !usage.is_any_observed();
    for &slot in &slots {
        let is_gone = !can_renumber && editor.func().sized_stack_slots[slot].size == 0;
        let describe = || format!("replaced {slot} with values");
        chosen[slot] = !is_gone && notes.rewrite("slots promoted", symbol, None, describe);
    }
    if !chosen.values().any(|&is_chosen| is_chosen) {
        return false;
    }
    remove_unreachable_blocks(editor, &cfg);
    if usage.expand_transfers(editor, &chosen) {
        usage = Usage::of(editor, &cfg);
    }
    let had_accesses = promote::promote(editor, &usage, &chosen, ssa);
    usage.address_insts(&chosen).for_each(|inst| editor.remove_inst(inst));
    match can_renumber {
        true => delete_slots(editor, &usage, &chosen),
        // Cranelift has no way to change the slots that a stack map names.
        false => (slots.iter().filter(|&&slot| chosen[slot]))
            .for_each(|&slot| editor.func_mut().sized_stack_slots[slot].size = 0),
    }
    had_accesses
}

/// Deletes the `chosen` slots, and numbers the others afresh.
fn delete_slots(
    editor: &mut FunctionEditor<'_>,
    usage: &Usage,
    chosen: &SecondaryMap<StackSlot, bool>,
) {
    let func = editor.func_mut();
    let mut kept = PrimaryMap::new();
    let mut renamed = SecondaryMap::<StackSlot, Option<StackSlot>>::new();
    for (slot, data) in func.sized_stack_slots.iter().filter(|&(slot, _)| !chosen[slot]) {
        renamed[slot] = Some(kept.push(data.clone()));
    }
    func.sized_stack_slots = kept;
    for &(inst, slot) in usage.addresses() {
        if let (InstructionData::StackAddr { stack_slot, .. }, Some(new)) =
            (&mut func.dfg.insts[inst], renamed[slot])
        {
            *stack_slot = new;
        }
    }
}
