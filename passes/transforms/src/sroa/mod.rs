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
use crate::shared::{
    Cfg, Dominators, Setjmp, SsaBuilder, pin_guarded_loads, remove_unreachable_blocks,
};
use crate::simplify::simplify;

/// Each round frees the slots whose addresses the one before held. Few are nested deeper.
const MAX_ROUNDS: usize = 4;

/// Promotes stack slots to SSA values, and deletes those that are unused.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Sroa;

impl Transform for Sroa {
    fn run(&self, cx: &mut PassContext<'_>) {
        let setjmp = Setjmp::in_module(cx.module());
        cx.edit_functions(|editor, notes| {
            pin_guarded_loads(editor);
            if editor.func().sized_stack_slots.is_empty() {
                return;
            }
            let (symbol, quirks) =
                (editor.symbol(), setjmp.quirks(editor.symbols(), editor.body()));
            if quirks.depends_on_frame() {
                return notes
                    .missed(symbol, None, || format!("the slots stay: the function {quirks}"));
            }
            if promote_slots(editor, notes).has_promoted {
                promote_and_simplify(editor, 1, notes);
            }
            if notes.wants_remarks() {
                for (slot, obstacle) in Usage::of(editor, &Cfg::new(editor.func())).obstacles() {
                    notes.missed(symbol, obstacle.inst, || {
                        format!("{slot} stays: {}", obstacle.reason)
                    });
                }
            }
        });
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// Promotes slots and simplifies the function in turn, since each makes work for the other. The
/// function must not depend on its frame.
pub(crate) fn promote_and_simplify(
    editor: &mut FunctionEditor<'_>,
    rounds: usize,
    notes: &mut Notes,
) {
    pin_guarded_loads(editor);
    for round in 0..MAX_ROUNDS {
        let progress = promote_slots(editor, notes);
        if progress.has_promoted || round == 0 {
            simplify(editor, rounds, notes);
        }
        if !progress.has_hope || !progress.has_promoted && round > 0 {
            break;
        }
    }
}

#[derive(Default)]
struct Progress {
    has_promoted: bool,
    /// Some slot stays for a reason that simplifying may remove.
    has_hope: bool,
}

fn promote_slots(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Progress {
    if editor.func().sized_stack_slots.is_empty() {
        return Progress::default();
    }
    let cfg = Cfg::new(editor.func());
    let usage = Usage::of(editor, &cfg);
    let has_hope = usage.obstacles().any(|(_, obstacle)| !obstacle.is_lasting);
    Progress { has_promoted: promote_free_slots(editor, &cfg, usage, notes), has_hope }
}

/// Says whether any of them was accessed.
fn promote_free_slots(
    editor: &mut FunctionEditor<'_>,
    cfg: &Cfg,
    mut usage: Usage,
    notes: &mut Notes,
) -> bool {
    let symbol = editor.symbol();
    let slots: Vec<_> =
        editor.func().sized_stack_slots.keys().filter(|&slot| usage.is_free(slot)).collect();
    if slots.is_empty() {
        return false;
    }
    let dominators = Dominators::new(cfg);
    let Some(ssa) = SsaBuilder::if_cheap(cfg, &dominators) else {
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
    remove_unreachable_blocks(editor, cfg);
    if usage.expand_transfers(editor, &chosen) {
        usage = Usage::of(editor, cfg);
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
