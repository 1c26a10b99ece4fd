//! How much a frame may grow, so that a program which had enough stack still has.
//!
//! A frame in a cycle of calls may grow by a half, or by 32 bytes, spills included. Only Cranelift knows
//! those, so rewrites are held to an [estimate](Pressure), which may grow by less.

use clipo_analysis::{Hoisting, Pressure, calls_back, has_model, padded_size, set_of};
use clipo_ir::{Body, FunctionEditor, Module, Symbol, Target};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::settings::{Flags, ProbestackStrategy};

use crate::{CallGraph, Condensation, Notes};

/// What any estimate may grow by. Three words, aligned as saved registers and spills each are, are 32 bytes.
const SPARE_BYTES: u64 = 24;
/// And one that saves no register, and has no room to save them all.
const SPARE_BYTES_IF_BARE: u64 = 8;
/// What x86-64 takes to save all its preserved registers.
const ALL_SAVED_BYTES: u64 = 48;
/// A larger estimate may grow by this part of itself. The rest of the half is for the estimate's error.
const SPARE_PART: u64 = 3;
/// The slots that a function may gain if a call through a pointer may lead back to it.
const ROOM_IF_INDIRECT: u64 = 32;
/// And if only unknown code may, whose own frames then lie between any two of its own.
const ROOM_IF_REENTERED: u64 = 96;

/// How many bytes of slots each function of a module may gain.
#[derive(Debug)]
pub struct FrameLimits {
    recursive: EntitySet<Symbol>,
    reentered: EntitySet<Symbol>,
    /// The most bytes of slots in any frame.
    largest: u64,
}

impl FrameLimits {
    /// Those of `module` as it stands.
    pub fn new(module: &Module, calls: &CallGraph) -> Self {
        let symbols = module.symbols();
        let is_entry = |&f: &Symbol| symbols.is_visible_outside(f) && !symbols.is_main(f);
        let entries = symbols.functions().filter(is_entry).chain(calls.taken_addresses(symbols));
        let is_unknown = |&f: &Symbol| !symbols.is_exact(f) && !has_model(symbols, f);
        let calls_out =
            |f| calls_pointer(module, calls, f) || calls.callees(f).iter().any(is_unknown);
        Self {
            recursive: in_cycles(calls.call_sccs()),
            reentered: in_cycles_through(module, calls, &entries.collect::<Vec<_>>(), calls_out),
            largest: largest_frame(&symbols.target().flags()),
        }
    }

    /// How many bytes of slots the function of `editor` may gain.
    pub fn room(&self, editor: &FunctionEditor<'_>) -> u64 {
        let body = editor.body();
        let slots = editor.func().sized_stack_slots.values().filter(|slot| slot.size > 0);
        let size: u64 = slots.map(|slot| padded_size(slot.size, slot.align_shift)).sum();
        let below_guard = self.largest.saturating_sub(size);
        match (editor.symbol(), body.hazards().frame_limit) {
            (function, _) if self.recursive.contains(function) => 0,
            (_, Some(limit)) => {
                let frame =
                    Pressure::of(body, Hoisting::AsWritten).frame(editor.symbols().target());
                below_guard.min(ROOM_IF_INDIRECT).min(limit.saturating_sub(frame))
            }
            (function, _) if self.reentered.contains(function) => {
                below_guard.min(ROOM_IF_REENTERED)
            }
            _ => below_guard,
        }
    }
}

/// Runs `rewrite`, and undoes it if that takes a frame in a cycle of calls past its limit, or further
/// past it. Says whether it stays.
pub fn within_frame<'m>(
    editor: &mut FunctionEditor<'m>,
    notes: &mut Notes,
    hoisting: Hoisting,
    rewrite: impl FnOnce(&mut FunctionEditor<'m>, &mut Notes),
) -> bool {
    let Some(limit) = editor.body().hazards().frame_limit else {
        rewrite(editor, notes);
        return true;
    };
    let target = editor.symbols().target();
    let frame = |body: &Body| Pressure::of(body, hoisting).frame(target);
    let fits = |before: &Body, after: &Body| {
        after.revision() == before.revision() || {
            let frame_after = frame(after);
            frame_after <= limit || frame_after <= frame(before)
        }
    };
    let stays = editor.attempt_against(|editor| rewrite(editor, notes), fits);
    if !stays {
        let reason =
            || "that is undone: the frame is in a cycle of calls, and would grow".to_owned();
        notes.missed(editor.symbol(), None, reason);
    }
    stays
}

/// The limit for a function in a cycle of calls, whose `body` no pass has changed.
pub(crate) fn frame_limit(body: &Body, target: &Target) -> u64 {
    let pressure = Pressure::of(body, Hoisting::AsWritten);
    let frame = pressure.frame(target);
    match pressure.bare_frame(target) {
        // Once the allocator needs a preserved register for temporaries, it spreads them over all.
        Some(bare) if bare / 2 < ALL_SAVED_BYTES => bare + SPARE_BYTES_IF_BARE,
        _ => frame + SPARE_BYTES.max(frame / SPARE_PART),
    }
}

/// The functions in cycles of calls, direct or through pointers.
pub(crate) fn recursive_functions(module: &Module, calls: &CallGraph) -> EntitySet<Symbol> {
    let taken: Vec<_> = calls.taken_addresses(module.symbols()).collect();
    match taken.is_empty() {
        true => in_cycles(calls.call_sccs()),
        false => in_cycles_through(module, calls, &taken, |it| calls_pointer(module, calls, it)),
    }
}

fn calls_pointer(module: &Module, calls: &CallGraph, function: Symbol) -> bool {
    calls.calls_indirectly(function)
        || calls.callees(function).iter().any(|&it| calls_back(module.symbols(), it))
}

/// The functions that are in cycles if each one that `enters` may call any of `targets`.
fn in_cycles_through(
    module: &Module,
    calls: &CallGraph,
    targets: &[Symbol],
    enters: impl Fn(Symbol) -> bool,
) -> EntitySet<Symbol> {
    // One more node stands for the pointer or the unknown code that leads to them.
    let hub = Symbol::new(module.symbols().capacity());
    let successors = |node| {
        let named = if node == hub { targets } else { calls.callees(node) };
        named.iter().copied().chain((node != hub && enters(node)).then_some(hub))
    };
    let nodes = module.symbols().functions().chain([hub]);
    let mut found = in_cycles(&Condensation::new(nodes, successors));
    found.remove(hub);
    found
}

fn in_cycles(sccs: &Condensation) -> EntitySet<Symbol> {
    let cycles = sccs.iter().filter(|&scc| sccs.is_cyclic(scc));
    set_of(cycles.flat_map(|scc| sccs.members(scc)).copied())
}

/// A frame must not step over the guard page, of which half is left for spills, unless it has probes.
/// Those must be inline: the function that an outline probe calls may not be there.
fn largest_frame(flags: &Flags) -> u64 {
    match flags.enable_probestack() && flags.probestack_strategy() == ProbestackStrategy::Inline {
        true => u64::MAX,
        false => (1 << flags.probestack_size_log2().min(32)) / 2,
    }
}
