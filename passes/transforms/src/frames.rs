//! How much a frame may grow, so that a program which had enough stack still has.

use clipo_analysis::{calls_back, has_model, padded_size, set_of};
use clipo_ir::{FunctionEditor, Module, Symbol};
use clipo_manager::{CallGraph, Condensation};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::settings::{Flags, ProbestackStrategy};

/// What a function may gain if a call through a pointer may lead back to it: no more than a few spills.
const ROOM_IF_INDIRECT: u64 = 32;
/// And if only unknown code may, whose own frames then lie between any two of its own.
const ROOM_IF_REENTERED: u64 = 96;

/// Which functions of a module may be on the stack many times.
pub(crate) struct FrameLimits {
    recursive: EntitySet<Symbol>,
    indirect: EntitySet<Symbol>,
    reentered: EntitySet<Symbol>,
    /// The most bytes of slots in any frame.
    largest: u64,
}

impl FrameLimits {
    pub(crate) fn new(module: &Module, calls: &CallGraph) -> Self {
        let symbols = module.symbols();
        let relocs = symbols.data_objects().flat_map(|(_, data)| data.relocs());
        let in_code = symbols.functions().flat_map(|function| calls.references(function));
        let taken: Vec<_> = relocs.map(|reloc| reloc.target).chain(in_code.copied()).collect();
        let is_entry = |&f: &Symbol| symbols.is_visible_outside(f) && !symbols.is_main(f);
        let entries: Vec<_> = symbols.functions().filter(is_entry).chain(taken.clone()).collect();
        let is_unknown = |&f: &Symbol| !symbols.is_exact(f) && !has_model(symbols, f);
        let calls_pointer = |f| {
            calls.calls_indirectly(f) || calls.callees(f).iter().any(|&it| calls_back(symbols, it))
        };
        let calls_out = |f| calls_pointer(f) || calls.callees(f).iter().any(is_unknown);

        // One more node stands for the pointer or the unknown code that leads to `targets`.
        let hub = Symbol::new(symbols.capacity());
        let cyclic = |targets: &[Symbol], enters_hub: &dyn Fn(Symbol) -> bool| {
            let successors = |node| {
                let is_hub = node == hub;
                let named = if is_hub { targets } else { calls.callees(node) };
                let named = named.iter().chain(calls.references(node)).copied();
                named.chain((!is_hub && enters_hub(node)).then_some(hub))
            };
            in_cycles(&Condensation::new(symbols.functions().chain([hub]), successors))
        };
        Self {
            recursive: in_cycles(calls.call_sccs()),
            indirect: cyclic(&taken, &calls_pointer),
            reentered: cyclic(&entries, &calls_out),
            largest: largest_frame(&symbols.target().flags()),
        }
    }

    /// How many bytes of slots the function of `editor` may gain.
    pub(crate) fn room(&self, editor: &FunctionEditor<'_>) -> u64 {
        let slots = editor.func().sized_stack_slots.values().filter(|slot| slot.size > 0);
        let size: u64 = slots.map(|slot| padded_size(slot.size, slot.align_shift)).sum();
        let below_guard = self.largest.saturating_sub(size);
        match editor.symbol() {
            function if self.recursive.contains(function) => 0,
            function if self.indirect.contains(function) => below_guard.min(ROOM_IF_INDIRECT),
            function if self.reentered.contains(function) => below_guard.min(ROOM_IF_REENTERED),
            _ => below_guard,
        }
    }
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
