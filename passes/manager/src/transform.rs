//! The trait that rewrites implement, and what they are given.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use clipo_analysis::{AliasSource, Changes, ModuleConstraints};
use clipo_ir::{Body, Editor, FunctionEditor, Module, Symbol};
use cranelift_codegen::entity::EntityRef;
use smallvec::SmallVec;

use crate::cache::lock;
use crate::guard::Guard;
use crate::parallel::{is_small, map_large_first, weight_of};
use crate::schedule::Schedule;
use crate::state::State;
use crate::visibility::classify_accesses;
use crate::{Condensation, ModuleAnalysis, Notes, Scc};

/// For [`Transform::may_use`]: whatever analysis is behind [`PassContext::aliasing`].
pub const ALIASING: &str = "aliasing";

/// A rewrite of the module that keeps what the program does.
pub trait Transform: Send + Sync {
    /// Rewrites the module.
    fn run(&self, cx: &mut PassContext<'_>);

    /// What it changes inside functions. [`PassContext::edit_functions`] and
    /// [`PassContext::edit_bottom_up`] then apply the rules for such changes.
    fn changes(&self) -> Changes {
        Changes::empty()
    }

    /// Whether [`run`](Self::run) may ask for this analysis. A result that no later pass may ask
    /// for is freed. A wrong `false` costs only time.
    fn may_use(&self, _analysis: &str) -> bool {
        true
    }
}

/// The analysis that answers alias queries, with its type erased.
#[derive(Clone, Copy)]
pub(crate) struct ErasedAliasSource {
    pub(crate) name: &'static str,
    pub(crate) hold: fn(&mut State) -> Arc<dyn AliasSource>,
}

impl Default for ErasedAliasSource {
    fn default() -> Self {
        Self { name: "", hold: |_| Arc::new(()) }
    }
}

/// A transform's access to the module and its analyses.
pub struct PassContext<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) notes: Notes,
    pub(crate) name: &'static str,
    pub(crate) changes: Changes,
    pub(crate) aliasing: ErasedAliasSource,
}

/// The bodies that a bottom-up transform is done with.
#[derive(Debug)]
pub struct Finished<'m>(Vec<OnceLock<&'m Body>>);

impl<'m> Finished<'m> {
    /// The body of a function in an SCC below the one being edited, and `None` for its own members.
    /// For any other function the answer depends on timing, so do not ask.
    pub fn body(&self, function: Symbol) -> Option<&'m Body> {
        self.0.get(function.index())?.get().copied()
    }
}

impl PassContext<'_> {
    /// The module as it stands.
    pub fn module(&self) -> &Module {
        &self.state.module
    }

    /// A result that is true of the module as it stands. After editing, ask again.
    pub fn analysis<A: ModuleAnalysis>(&mut self) -> Arc<A> {
        if A::NAME == self.aliasing.name {
            self.classified_aliasing();
        }
        self.state.hold()
    }

    /// The registry's pointer analysis, from which [`Aliasing::of`](clipo_analysis::Aliasing::of) makes the
    /// answers for each function. It also gives each access its [class](clipo_ir::Visibility).
    ///
    /// If a condition of the pipeline has skipped that analysis, and no earlier result is at hand, the
    /// source knows nothing.
    pub fn aliasing(&mut self) -> Arc<dyn AliasSource> {
        let name = self.aliasing.name;
        if self.state.skipped.contains(&name) && !self.state.preserved.holds(name) {
            return Arc::new(());
        }
        self.classified_aliasing()
    }

    fn classified_aliasing(&mut self) -> Arc<dyn AliasSource> {
        let source = (self.aliasing.hold)(self.state);
        if !std::mem::replace(&mut self.state.is_classified, true) {
            classify_accesses(&mut self.state.module, &*source);
        }
        source
    }

    /// Whether the pipeline named `analysis` before this pass, which is how a user turns it on.
    pub fn is_on(&self, analysis: &str) -> bool {
        self.state.cache.named.contains(&analysis)
    }

    /// The pass's counters and remarks.
    pub fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }

    /// An editor for the whole module, with the notes.
    pub fn edit(&mut self) -> (Editor<'_>, &mut Notes) {
        (self.state.module.edit(), &mut self.notes)
    }

    pub(crate) fn guard(&mut self) -> Guard {
        Guard { changes: self.changes, constraints: self.constraints() }
    }

    /// What the module's functions forbid.
    pub fn constraints(&mut self) -> Arc<ModuleConstraints> {
        let State { module, constraints, .. } = &mut *self.state;
        constraints.get_or_insert_with(|| Arc::new(ModuleConstraints::of(module))).clone()
    }

    /// Runs `rewrite`, in parallel, on every function that allows the pass's [changes](Transform::changes).
    pub fn edit_functions(&mut self, rewrite: impl Fn(&mut FunctionEditor<'_>, &mut Notes) + Sync) {
        let guard = self.guard();
        let State { module, panicked_in, .. } = &mut *self.state;
        let run = |mut editor: FunctionEditor<'_>| {
            let mut notes = self.notes.fork();
            blame(editor.symbol(), self.name, panicked_in, || {
                guard.apply(&mut editor, &mut notes, &rewrite)
            });
            notes
        };
        let mut editor = module.edit();
        let all_notes: Vec<_> = match self.notes.is_bisecting() {
            true => editor.functions().into_iter().map(run).collect(),
            false => map_large_first(editor.functions(), |it| weight_of(it.body()), run),
        };
        all_notes.into_iter().for_each(|notes| self.notes.absorb(notes));
    }

    /// Runs `rewrite` on the members of each SCC, in parallel, as soon as those below it are finished.
    /// A member that forbids the pass's changes is left out, and counts as finished.
    pub fn edit_bottom_up(
        &mut self,
        sccs: &Condensation,
        rewrite: impl for<'m> Fn(Scc, &mut [FunctionEditor<'m>], &Finished<'m>, &mut Notes) + Sync,
    ) {
        let guard = self.guard();
        let State { module, cache, panicked_in, .. } = &mut *self.state;
        let is_parallel = !is_small(module);
        let finished =
            Finished((0..module.symbols().capacity()).map(|_| OnceLock::new()).collect());
        let tasks: Vec<_> =
            sccs.iter().map(|_| Mutex::new((Vec::new(), self.notes.fork()))).collect();
        let mut editor = module.edit();
        let (functions, others) = editor.functions_and_others();
        for (function, body) in others {
            finished.0[function.index()].get_or_init(|| body);
        }
        for function in functions {
            if let Some(scc) = sccs.scc_of(function.symbol()) {
                lock(&tasks[scc.index()]).0.push(function);
            }
        }
        let run = |index: usize| {
            let scc = Scc::new(index);
            let (editors, notes) = &mut *lock(&tasks[index]);
            let refused: Vec<_> = editors.extract_if(.., |it| !guard.admits(it, notes)).collect();
            editors.iter_mut().for_each(|it| guard.prepare(it));
            let before: SmallVec<[_; 4]> = editors.iter().map(|it| it.body().revision()).collect();
            blame(sccs.members(scc)[0], self.name, panicked_in, || {
                rewrite(scc, editors, &finished, notes)
            });
            editors.iter_mut().zip(before).for_each(|(it, before)| guard.release(it, before));
            for editor in editors.drain(..).chain(refused) {
                finished.0[editor.symbol().index()].get_or_init(|| editor.finish());
            }
        };
        if self.notes.is_bisecting() {
            (0..sccs.len()).for_each(run);
        } else {
            let weight = |scc: usize| lock(&tasks[scc]).0.iter().map(|f| weight_of(f.body())).sum();
            let schedule = Schedule::new(sccs.len(), |scc| sccs.below_indices(scc));
            let trace = schedule.heaviest_first(weight).run(self.name, is_parallel, run);
            lock(&cache.schedules).push(trace);
        }
        for (_, notes) in tasks.into_iter().filter_map(|task| task.into_inner().ok()) {
            self.notes.absorb(notes);
        }
    }
}

/// Runs `work`, and notes `function` and `pass` as the place if it panics.
pub(crate) fn blame(
    function: Symbol,
    pass: &'static str,
    panicked_in: &Mutex<Option<(Symbol, &'static str)>>,
    work: impl FnOnce(),
) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
        lock(panicked_in).get_or_insert((function, pass));
        resume_unwind(panic);
    }
}
