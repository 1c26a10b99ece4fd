//! `unbox`: a small allocation moves into registers, if its function only loads from it, stores to it,
//! tests it for null and frees it.
//!
//! ```text
//! v1 = call %malloc(8)
//! store v0, v1           =>   v2 -> v0
//! v2 = load.i64 v1
//! call %free(v1)
//! ```
//!
//! Inlining a constructor leaves such blocks behind. Their address goes into no memory, call or block
//! parameter, so they die with their frame and with their iteration of a loop, and unlike `heap2stack`
//! this needs no pointer analysis. A block that only another one held is found in the next round.

use clipo_analysis::{
    Access, BodySummary, Changes, Features, Place, Places, PointerUse, Role, drop_unused_slots,
    find_insts,
};
use clipo_ir::{Body, FunctionEditor, Symbols};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::{Inst, types};

use super::allocation::{Allocation, MAX_FRAME_GROWTH, allocators};
use super::sroa::{is_plain_access, mixes_well, promote_and_simplify};

/// How deep blocks may be nested in each other.
const MAX_ROUNDS: usize = 4;

/// The pass `unbox`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unbox;

impl FunctionPass for Unbox {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let allocators = allocators(cx.module().symbols());
        allocators.iter().next()?;
        Some(Box::new(move |editor, notes| {
            if !BodySummary::of(editor.body()).calls_any(&allocators) {
                return;
            }
            let mut room = MAX_FRAME_GROWTH;
            for _ in 0..MAX_ROUNDS {
                let blocks = private_blocks(editor.symbols(), editor.body());
                if !unbox(editor, blocks, notes, &mut room) {
                    break;
                }
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::CALL
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::FRAME | Changes::VALUES | Changes::ACCESSES
    }
}

/// An allocation whose address goes nowhere, with the calls that free it.
struct Private {
    allocation: Allocation,
    frees: Vec<Inst>,
}

/// Moves `blocks` to slots and promotes those, and says whether any has gone.
fn unbox(
    editor: &mut FunctionEditor<'_>,
    mut blocks: Vec<Private>,
    notes: &mut Notes,
    room: &mut u64,
) -> bool {
    let function = editor.symbol();
    blocks.retain(|Private { allocation, .. }| {
        let describe = || format!("took a block of {} bytes off the heap", allocation.size);
        let is_chosen = allocation.frame_size() <= *room
            && notes.rewrite("allocations moved", function, Some(allocation.call), describe);
        *room -= if is_chosen { allocation.frame_size() } else { 0 };
        is_chosen
    });
    if blocks.is_empty() {
        return false;
    }
    let promote = |editor: &mut FunctionEditor<'_>| {
        for Private { allocation, frees } in blocks {
            allocation.promote(editor);
            frees.into_iter().for_each(|free| editor.remove_inst(free));
        }
        promote_and_simplify(editor, 1, notes);
    };
    // No slot may stay behind, since the frame may have no room for one.
    let first_new = editor.func().sized_stack_slots.len();
    let is_promoted =
        |body: &Body| body.func().sized_stack_slots.values().skip(first_new).all(|it| it.size == 0);
    let has_gone = editor.attempt(promote, is_promoted);
    match has_gone {
        true => drop_unused_slots(editor),
        false => notes.missed(function, None, || "that is undone: a slot would stay".into()),
    }
    has_gone
}

fn private_blocks(symbols: &Symbols, body: &Body) -> Vec<Private> {
    let calls = find_insts(body.func(), |data| data.opcode().is_call());
    let allocations: Vec<_> =
        calls.filter_map(|call| Allocation::of(symbols, body, call)).collect();
    if allocations.is_empty() {
        return Vec::new();
    }
    let root_of = |inst| {
        let root = allocations.binary_search_by_key(&inst, |it| it.call).ok()?;
        Some(Place { root, offset: Some(0) })
    };
    // The frees of each block, until it is found to go somewhere.
    let mut frees = vec![Some(Vec::new()); allocations.len()];
    let mut shapes = vec![Vec::new(); allocations.len()];
    Places::walk(symbols, body, root_of, |PointerUse { inst, place, role, .. }| {
        let allocation = &allocations[place.root];
        match (role, place.offset, &mut frees[place.root]) {
            (Role::Makes | Role::TestsForNull, Some(_), _) => {}
            (Role::Accesses(access), Some(offset), _)
                if is_promotable(symbols, &access, offset, allocation.size) =>
            {
                shapes[place.root].push((i64::from(offset) + access.offset, access.ty));
            }
            (Role::Passes, _, Some(frees)) if allocation.is_freed_by(symbols, body, inst) => {
                frees.push(inst);
            }
            (.., frees) => *frees = None,
        }
    });
    let native = symbols.target().endianness();
    let blocks = allocations.into_iter().zip(frees).zip(shapes);
    blocks
        .filter_map(|((allocation, frees), mut shapes)| {
            shapes.extend(allocation.zeroed_words().map(|offset| (offset.into(), types::I64)));
            mixes_well(shapes, native).then_some(Private { allocation, frees: frees? })
        })
        .collect()
}

/// Whether `sroa` can replace an access at `offset` in a block of `size` bytes.
fn is_promotable(symbols: &Symbols, access: &Access, offset: i32, size: u32) -> bool {
    let last_start = i64::from(size) - i64::from(access.size);
    is_plain_access(access, symbols.target())
        && (0..=last_start).contains(&(i64::from(offset) + access.offset))
}
