//! What a language's runtime does round the code: it jumps back into frames, scans them, moves them
//! to other threads, and changes how floats round.
//!
//! No instruction shows any of that. Names and shapes in the front end's code do, so they are read
//! before the first pass. The answers become [`Hazards`] of each body, which the guard enforces.

mod collector;
mod fibers;
mod floats;
mod setjmp;
mod stack_mark;

use clipo_analysis::{hide_subnormals, operations_on_subnormals};
use clipo_ir::FunctionAttribute::LeaveAlone;
use clipo_ir::{Hazards, Symbol};
use cranelift_codegen::entity::SecondaryMap;

use self::collector::{Keeper, Roots};
pub use self::fibers::migrating_functions;
use crate::frames::{frame_limit, recursive_functions};
use crate::state::State;
use crate::{CallGraph, Context, map_bodies};

/// What must be done to a module before passes get it.
#[derive(Default)]
pub(crate) struct Precautions {
    left_alone: Vec<Symbol>,
    /// Only those that differ from what the body has.
    hazards: Vec<(Symbol, Hazards)>,
    roots: Option<Roots>,
}

/// What must be done to it after them.
pub(crate) struct Aftercare {
    keeper: Option<Keeper>,
    rewrites: bool,
}

impl Precautions {
    /// Takes those for analyses alone, or with `rewrites` for transforms too.
    pub(crate) fn take(state: &mut State, rewrites: bool) -> Aftercare {
        let this = Self::of(state, rewrites);
        if this.roots.is_some() {
            // The uses that keep roots alive let them escape.
            state.preserved.retain(|_| false);
        }
        let editor = &mut state.module.edit();
        for function in this.left_alone {
            editor.set_attribute(function, LeaveAlone);
        }
        for (function, hazards) in this.hazards {
            editor.set_hazards(function, hazards);
        }
        let keeper = this.roots.map(|roots| roots.protect(editor));
        state.synchronize();
        Aftercare { keeper, rewrites }
    }

    fn of(state: &State, rewrites: bool) -> Self {
        let module = &state.module;
        let mut found = SecondaryMap::new();
        module.bodies().for_each(|(function, body)| found[function] = body.hazards());
        let mut this = Self::default();
        let setjmps = setjmp::Search::new(module);
        for function in setjmps.callers() {
            found[function].calls_setjmp = true;
        }
        this.left_alone.extend(setjmps.own_setjmps());
        if rewrites {
            let calls = &*Context::new(state.session()).analysis::<CallGraph>();
            this.left_alone.extend(floats::bound_to_float_environment(module));
            this.roots = Roots::of(module, calls);
            for function in stack_mark::marking_functions(module) {
                found[function].marks_stack = true;
            }
            for function in fibers::seeing_each_thread(module, calls) {
                found[function].changes_threads = true;
            }
            // A limit from an earlier run stays, so that growth is not compounded.
            let recursive = recursive_functions(module, calls);
            let unlimited: Vec<_> =
                recursive.iter().filter(|&it| found[it].frame_limit.is_none()).collect();
            let target = module.symbols().target();
            for (function, limit) in map_bodies(module, unlimited, |_, it| frame_limit(it, target))
            {
                found[function].frame_limit = Some(limit);
            }
        }
        let changed = module.bodies().filter(|&(function, body)| body.hazards() != found[function]);
        this.hazards = changed.map(|(function, _)| (function, found[function])).collect();
        this
    }
}

impl Aftercare {
    /// Keeps Cranelift's own optimizer from undoing the precautions, now that it sees more.
    pub(crate) fn give(self, state: &mut State) {
        if !self.rewrites {
            return;
        }
        let module = &mut state.module;
        let rewritten = module.bodies().filter(|(_, body)| body.revision() > 0);
        let is_exposed = |_, body| !operations_on_subnormals(body).is_empty();
        let exposed = map_bodies(module, rewritten.map(|(function, _)| function), is_exposed);
        let mut editor = module.edit();
        for (function, _) in exposed.into_iter().filter(|&(_, is_exposed)| is_exposed) {
            editor.function(function).iter_mut().for_each(hide_subnormals);
        }
        if let Some(keeper) = self.keeper {
            editor.functions().iter_mut().for_each(|function| keeper.lower(function));
        }
        state.synchronize();
    }
}
