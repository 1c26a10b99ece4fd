//! Deletes stores that nothing can see.
//!
//! A store is dead if, on every path from it, its bytes are overwritten before anything may read them.
//! Memory that outlives the frame is also read by whatever runs after a trap, an exception or a
//! `longjmp`, so for that nothing on the way may stop. This function's own handlers are paths like any other.
//!
//! A store just before a `free` or a return is how a secret is wiped, so the end of its object makes
//! a store dead only under `no-volatile`.

use clipo_analysis::{Base, Cfg, Effects, LibraryCall, ModRef, Visibility, edges_of};
use clipo_ir::{Assumption, Body, FunctionEditor, Symbols};
use clipo_manager::Notes;
use cranelift_codegen::ir::Block;
use smallvec::SmallVec;

use super::events::{Action, Event, Memory, PlainAccess};

/// How many events and edges the walk from one store may pass.
const MAX_STEPS: usize = 96;

/// Says whether it deleted any.
pub(super) fn delete_dead(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    memory: &mut Memory<'_>,
) -> bool {
    let cfg = Cfg::of(editor.body());
    let mut is_changed = false;
    for &block in cfg.order() {
        for index in 0..memory.events[block].len() {
            let event = memory.events[block][index];
            let Event { inst, action: Action::Store(store), .. } = event else { continue };
            let symbols = editor.symbols();
            let body = editor.body();
            let is_shared = memory.is_shared(&store);
            let walk = Walk { symbols, body, memory, store: &store, is_shared };
            let describe = || "deleted a store that nothing can see".to_owned();
            if !event.may_stop()
                && store.at.visibility != Visibility::Unknown
                && walk.is_dead(&cfg, block, index)
                && notes.rewrite("stores deleted", editor.symbol(), Some(inst), describe)
            {
                editor.remove_inst(inst);
                memory.events[block][index].retire(Action::Other);
                is_changed = true;
            }
        }
    }
    is_changed
}

/// What an event means for an earlier store.
enum Fate {
    Seen,
    Gone,
}

struct Walk<'a, 'v> {
    symbols: &'a Symbols,
    body: &'a Body,
    memory: &'a Memory<'v>,
    store: &'a PlainAccess,
    is_shared: bool,
}

impl Walk<'_, '_> {
    fn is_dead(&self, cfg: &Cfg, block: Block, index: usize) -> bool {
        let func = self.body.func();
        let dies_with_frame = self.cannot_be_a_wipe()
            && (!self.is_shared || matches!(self.store.at.object, Some(Base::Slot(_))));
        // Round a loop the address may change, and the loop may never end.
        let may_loop = !self.is_shared && self.store.at.object.is_some();
        let mut starts = SmallVec::<[(Block, usize); 16]>::from_slice(&[(block, index + 1)]);
        let mut next = 0;
        let mut steps = 0;
        'paths: while let Some(&(block, first)) = starts.get(next) {
            next += 1;
            for event in &self.memory.events[block][first..] {
                steps += 1;
                match self.fate(event) {
                    Some(Fate::Gone) => continue 'paths,
                    None if steps < MAX_STEPS => {}
                    _ => return false,
                }
            }
            if !dies_with_frame && edges_of(func, block).next().is_none() {
                return false;
            }
            for to in edges_of(func, block).map(|edge| edge.to(func)) {
                steps += 1;
                if steps >= MAX_STEPS || (cfg.rank(to) <= cfg.rank(block) && !may_loop) {
                    return false;
                } else if !starts.contains(&(to, 0)) {
                    starts.push((to, 0));
                }
            }
        }
        true
    }

    fn fate(&self, event: &Event) -> Option<Fate> {
        let memory = self.memory;
        let store = self.store;
        // Whatever runs after a trap or an unwind may read what outlives the frame.
        if self.is_shared && event.may_stop() {
            return Some(Fate::Seen);
        }
        let gives_others_time =
            store.at.visibility == Visibility::Shared && event.effects.contains(Effects::LOOPS);
        match &event.action {
            Action::Load(load) => {
                memory.aliasing.may_overlap(&store.at, &load.at).then_some(Fate::Seen)
            }
            Action::Store(later) => {
                let spare = i64::from(later.at.location.size) - i64::from(store.at.location.size);
                let distance = later.at.address.distance_to(store.at.address)?;
                (0..=spare).contains(&distance).then_some(Fate::Gone)
            }
            Action::Call if gives_others_time => Some(Fate::Seen),
            Action::Call => match memory.aliasing.modref(event.inst, store.at.location) {
                ModRef::NONE => None,
                _ if self.cannot_be_a_wipe() && self.frees_it(event) => Some(Fate::Gone),
                _ => Some(Fate::Seen),
            },
            Action::Known(_) | Action::Other => event.synchronizes().then_some(Fate::Seen),
        }
    }

    fn cannot_be_a_wipe(&self) -> bool {
        self.symbols.assumes(Assumption::NoVolatile)
    }

    fn frees_it(&self, call: &Event) -> bool {
        matches!(LibraryCall::of(self.symbols, self.body, call.inst), Some(LibraryCall::Free { address })
            if self.store.at.address.fixed_base() == Some(Base::Value(address)))
    }
}
