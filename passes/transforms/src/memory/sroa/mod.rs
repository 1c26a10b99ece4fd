//! `sroa`: stack slots are split into fields, and the fields become SSA values.
//!
//! ```text
//! v2 = stack_addr.i64 ss0
//! store v0, v2              =>   v3 -> v1
//! store v1, v2+8
//! v3 = load.i64 v2+8
//! ```
//!
//! A slot qualifies if its address is used only to load, store, copy and fill at constant offsets
//! inside it. Its copies and fills first become loads and stores, and then all of those go.

mod crowding;
mod promote;
mod usage;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clipo_analysis::{
    Cfg, Changes, Features, SsaBuilder, drop_unused_slots, remove_unreachable_blocks, set_of,
    state_alignments,
};
use clipo_ir::{Body, Derived, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::StackSlot;

use self::usage::Usage;
pub(super) use self::usage::{is_plain_access, mixes_well};
use crate::scalar::simplify;

/// Each round frees the slots whose addresses the one before held. Few are nested deeper.
const MAX_ROUNDS: usize = 4;

/// `inline` takes no callee of more instructions, unless it is told to.
const LARGEST_CALLEE: usize = 600;

/// Promotes stack slots to SSA values, and deletes those that are unused.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Sroa;

impl FunctionPass for Sroa {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(|editor, notes| {
            if promote_slots(editor, notes).has_promoted {
                // Now, as that is an edit too, after which the function would not count as tidy.
                drop_unused_slots(editor);
                promote_and_simplify(editor, 1, notes);
            }
            if notes.wants_remarks() {
                for (slot, obstacle) in Usage::of(editor).obstacles() {
                    notes.missed(editor.symbol(), obstacle.inst, || {
                        format!("{slot} stays: {}", obstacle.reason)
                    });
                }
            }
            drop_unused_slots(editor);
        }))
    }

    fn needs(&self) -> Features {
        Features::SLOT
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::FRAME | Changes::VALUES | Changes::ACCESSES
    }
}

/// Promotes slots and simplifies the function in turn, since each makes work for the other. A slot
/// that goes is left empty, so that the others keep their numbers until [`drop_unused_slots`].
pub(crate) fn promote_and_simplify(
    editor: &mut FunctionEditor<'_>,
    rounds: usize,
    notes: &mut Notes,
) {
    if editor.body().derived::<IsTidy>().0.load(Relaxed) {
        return;
    }
    for round in 0..MAX_ROUNDS {
        let progress = promote_slots(editor, notes);
        if progress.has_promoted || round == 0 {
            simplify(editor, rounds, notes);
        }
        if !progress.has_hope || !progress.has_promoted && round > 0 {
            break;
        }
    }
    editor.body().derived::<IsTidy>().0.store(true, Relaxed);
}

/// Whether no edit has followed the last [`promote_and_simplify`].
struct IsTidy(AtomicBool);

impl Derived for IsTidy {
    fn derive(_: &Body) -> Self {
        Self(false.into())
    }
}

/// Promotes once, and simplifies only if that has left something to simplify.
pub(crate) fn promote_quickly(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    // Cranelift cleans up too. It is done here only so that a caller weighs the true size.
    let may_be_inlined = editor.func().dfg.num_insts() <= LARGEST_CALLEE;
    if promote_slots(editor, notes).has_promoted && may_be_inlined {
        simplify(editor, 1, notes);
    }
}

#[derive(Default)]
struct Progress {
    has_promoted: bool,
    /// Some slot stays for a reason that simplifying may remove.
    has_hope: bool,
}

fn promote_slots(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Progress {
    if editor.func().sized_stack_slots.values().all(|slot| slot.size == 0) {
        return Progress::default();
    }
    let cfg = Cfg::of(editor.body());
    let usage = Usage::of(editor);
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
    let left = editor.func().sized_stack_slots.iter().filter(|(_, data)| data.size > 0);
    let mut slots: Vec<_> = left.map(|(slot, _)| slot).filter(|&it| usage.is_free(it)).collect();
    // A store past the end of a slot lands in the next. Were that gone, it would hit the return address.
    let keeps_room = usage.has_stray();
    if keeps_room {
        let named = set_of(usage.named_slots());
        slots.retain(|&slot| named.contains(slot));
    }
    if slots.is_empty() {
        return false;
    }
    let Some(mut ssa) = SsaBuilder::if_cheap(cfg) else {
        notes.missed(symbol, None, || "the slots stay: the loops are nested too deeply".into());
        return false;
    };
    let crowding = set_of(crowding::crowding_slots(editor.func(), cfg, &usage, &mut ssa));
    for slot in crowding.iter() {
        notes.missed(symbol, None, || {
            format!("{slot} stays: too many edges would pass too many values")
        });
    }
    let mut chosen = SecondaryMap::<StackSlot, bool>::new();
    for &slot in slots.iter().filter(|&&slot| !crowding.contains(slot)) {
        let describe = || format!("replaced {slot} with values");
        chosen[slot] = notes.rewrite("slots promoted", symbol, None, describe);
    }
    if !chosen.values().any(|&is_chosen| is_chosen) {
        return false;
    }
    remove_unreachable_blocks(editor, cfg);
    if usage.expand_transfers(editor, &chosen) {
        usage = Usage::of(editor);
    }
    let had_accesses = promote::promote(editor, &usage, &chosen, ssa);
    usage.address_insts(&chosen).for_each(|inst| editor.remove_inst(inst));
    state_alignments(editor);
    for slot in slots.into_iter().filter(|&slot| chosen[slot] && !keeps_room) {
        let data = &mut editor.func_mut().sized_stack_slots[slot];
        data.size = 0;
        data.align_shift = 0;
    }
    had_accesses
}
