//! What an analysis may ask for. Each request is recorded as an input of its result.

use std::marker::PhantomData;
use std::ops::{Deref, Index};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

use clipo_ir::{Body, Module, Symbol, Symbols};
use cranelift_codegen::entity::{EntityRef, PrimaryMap};

use crate::cache::{Input, Revision, Scope, Session, Table, lock};
use crate::parallel::{is_small, map_bodies};
use crate::schedule::Schedule;
use crate::{CallGraph, Condensation, FunctionAnalysis, ModuleAnalysis, Options, Scc, SccAnalysis};

/// An analysis's view of the module and of other analyses.
pub struct Context<'a> {
    session: Session<'a>,
    inputs: Mutex<Vec<Input>>,
}

/// The results of a function analysis for every defined function.
#[derive(Debug)]
pub struct FunctionResults<A>(Vec<Option<Arc<A>>>);

/// The results of an SCC analysis for the whole module.
#[derive(Debug)]
pub struct SccResults<A> {
    call_graph: Arc<CallGraph>,
    results: Arc<PrimaryMap<Scc, Arc<A>>>,
}

/// An SCC analysis's view: a [`Context`], one SCC, and the results of those below it.
pub struct SccContext<'a, A> {
    context: Context<'a>,
    table: &'a Table,
    sccs: &'a Condensation,
    scc: Scc,
    finished: &'a [OnceLock<Arc<A>>],
}

/// The key of a function analysis's table, since one type may be analyses of several kinds.
struct PerFunction<A>(PhantomData<A>);

/// An entry of an SCC analysis, which is filed under the first of its members.
struct SccEntry<A> {
    members: Box<[Symbol]>,
    result: Arc<A>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(session: Session<'a>) -> Self {
        Self { session, inputs: Mutex::default() }
    }

    fn record(&self, input: Input) {
        lock(&self.inputs).push(input);
    }

    fn run<A>(self, compute: impl FnOnce(&Self) -> A) -> (A, Vec<Input>) {
        (compute(&self), self.take_inputs())
    }

    fn take_inputs(&self) -> Vec<Input> {
        std::mem::take(&mut lock(&self.inputs))
    }

    /// The whole module. The result then depends on every change.
    pub fn module(&self) -> &'a Module {
        self.record(Input::Module);
        self.session.module
    }

    /// Everything but the function bodies.
    pub fn symbols(&self) -> &'a Symbols {
        self.record(Input::Symbols);
        self.session.module.symbols()
    }

    /// The body of a defined function.
    ///
    /// # Panics
    /// If `function` is not one.
    pub fn body(&self, function: Symbol) -> &'a Body {
        self.record(Input::Body(function));
        self.session.module.body(function).expect("only a defined function has a body")
    }

    /// The options with which the pipeline last named `analysis`.
    pub fn options(&self, analysis: &str) -> Options {
        self.session.cache.options(analysis)
    }

    /// Whether the pipeline has named `analysis`, which is how a user turns it on.
    pub fn is_on(&self, analysis: &str) -> bool {
        self.session.cache.is_named_read.store(true, Ordering::Relaxed);
        self.session.cache.named.contains(&analysis)
    }

    /// The result of a module analysis.
    pub fn analysis<A: ModuleAnalysis>(&self) -> Arc<A> {
        let table = module_table::<A>(self.session);
        self.record(Input::Entry { table: table.index, slot: 0 });
        fetch_module::<A>(self.session, table).0
    }

    /// The result of a function analysis for one defined function.
    pub fn function<A: FunctionAnalysis>(&self, function: Symbol) -> Arc<A> {
        let table = function_table::<A>(self.session);
        self.record(Input::Entry { table: table.index, slot: function.index() });
        fetch_function::<A>(self.session, table, function).0
    }

    /// The results of a function analysis for all functions, computed in parallel.
    pub fn functions<A: FunctionAnalysis>(&self) -> FunctionResults<A> {
        let session = self.session;
        let table = function_table::<A>(session);
        self.record(Input::AllFunctions { table: table.index });
        let symbols = session.module.symbols();
        let fetch = |function, _| fetch_function::<A>(session, table, function).0;
        let mut results = vec![None; symbols.capacity()];
        for (function, result) in map_bodies(session.module, symbols.functions(), fetch) {
            results[function.index()] = Some(result);
        }
        FunctionResults(results)
    }

    /// The results of an SCC analysis, each computed as soon as those below it are.
    pub fn sccs<A: SccAnalysis>(&self) -> SccResults<A> {
        let session = self.session;
        let call_graph = self.analysis::<CallGraph>();
        let sccs = call_graph.reference_sccs();
        let table = scc_table::<A>(session);
        // A result can change while its summary keeps its date, so depend on every change.
        self.record(Input::Module);
        self.record(Input::Entry { table: table.index, slot: 0 });
        let finished: Vec<_> = sccs.iter().map(|_| OnceLock::new()).collect();
        let run = |index| {
            let scc = Scc::new(index);
            let members = sccs.members(scc);
            let compute = || {
                let context = Context::new(session);
                let cx = SccContext { context, table, sccs, scc, finished: &finished };
                let result = Arc::new(A::compute(&cx));
                (SccEntry { members: members.into(), result }, cx.take_inputs())
            };
            let fits = |entry: &SccEntry<A>| *entry.members == *members;
            let same = |new: &SccEntry<A>, old: &SccEntry<A>| {
                new.members == old.members && new.result.same_summary_as(&old.result)
            };
            let (entry, _) = session.fetch(table, members[0].index(), fits, compute, same);
            finished[index].get_or_init(|| entry.result.clone());
        };
        self.in_order(A::NAME, sccs.len(), |scc| sccs.below_indices(scc), run);
        let results = finished.into_iter().filter_map(OnceLock::into_inner).collect();
        SccResults { call_graph, results: Arc::new(results) }
    }

    /// Runs two pieces of work, in parallel unless the module is small.
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if is_small(self.session.module) { (a(), b()) } else { rayon::join(a, b) }
    }

    /// Runs the tasks `0..count` in parallel, each after those that it `waits_for`, and traces them.
    pub fn in_order<I: IntoIterator<Item = usize>>(
        &self,
        name: &'static str,
        count: usize,
        waits_for: impl Fn(usize) -> I,
        task: impl Fn(usize) + Sync,
    ) {
        let trace = Schedule::new(count, waits_for).run(name, !is_small(self.session.module), task);
        lock(&self.session.cache.schedules).push(trace);
    }
}

fn module_table<A: ModuleAnalysis>(session: Session<'_>) -> &Table {
    let refresh =
        |session: Session<'_>, _| fetch_module::<A>(session, module_table::<A>(session)).1;
    session.table::<A>(A::NAME, Scope::Module, refresh)
}

fn fetch_module<A: ModuleAnalysis>(session: Session<'_>, table: &Table) -> (Arc<A>, Revision) {
    let compute = || {
        let _span = tracing::debug_span!("analysis", name = A::NAME).entered();
        Context::new(session).run(A::compute)
    };
    session.fetch(table, 0, |_| true, compute, A::same_as)
}

fn function_table<A: FunctionAnalysis>(session: Session<'_>) -> &Table {
    session.table::<PerFunction<A>>(A::NAME, Scope::EachSymbol, |session, slot| {
        let function = Symbol::new(slot);
        match session.module.body(function) {
            Some(_) => fetch_function::<A>(session, function_table::<A>(session), function).1,
            None => Revision::MAX,
        }
    })
}

fn fetch_function<A: FunctionAnalysis>(
    session: Session<'_>,
    table: &Table,
    function: Symbol,
) -> (Arc<A>, Revision) {
    let compute = || Context::new(session).run(|cx| A::compute(cx, function));
    session.fetch(table, function.index(), |_| true, compute, A::same_as)
}

/// Only a bottom-up sweep verifies these entries, so a deep chain causes no recursion. One that it
/// has not reached counts as changed.
fn scc_table<A: SccAnalysis>(session: Session<'_>) -> &Table {
    session.table::<SccEntry<A>>(A::NAME, Scope::EachSymbol, |_, _| Revision::MAX)
}

impl<'a, A> SccContext<'a, A> {
    /// The functions of this SCC, in order.
    pub fn members(&self) -> &'a [Symbol] {
        self.sccs.members(self.scc)
    }

    /// The result for the SCC of a function outside this one that a member calls or takes the
    /// address of, directly or through others.
    ///
    /// # Panics
    /// It may, if `function` is any other.
    pub fn callee(&self, function: Symbol) -> &'a Arc<A> {
        let scc = self.sccs.scc_of(function).expect("only a defined function has an SCC");
        let slot = self.sccs.members(scc)[0].index();
        self.record(Input::Entry { table: self.table.index, slot });
        self.finished[scc.index()].get().expect("an SCC that this one reaches is finished")
    }
}

impl<'a, A> Deref for SccContext<'a, A> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

impl<A> FunctionResults<A> {
    /// The result for `function`, if it was a defined function.
    pub fn get(&self, function: Symbol) -> Option<&Arc<A>> {
        self.0.get(function.index())?.as_ref()
    }

    /// The functions with their results, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Symbol, &Arc<A>)> {
        (self.0.iter().enumerate())
            .filter_map(|(index, slot)| Some((Symbol::new(index), slot.as_ref()?)))
    }
}

impl<A> SccResults<A> {
    /// The SCCs that the results are for.
    pub fn condensation(&self) -> &Condensation {
        self.call_graph.reference_sccs()
    }

    /// The result for the SCC of `function`, if it was a defined function.
    pub fn of_function(&self, function: Symbol) -> Option<&Arc<A>> {
        Some(&self.results[self.condensation().scc_of(function)?])
    }

    /// The SCCs with their results, callees first.
    pub fn iter(&self) -> impl Iterator<Item = (Scc, &Arc<A>)> {
        self.results.iter()
    }
}

impl<A> Clone for SccResults<A> {
    fn clone(&self) -> Self {
        Self { call_graph: self.call_graph.clone(), results: self.results.clone() }
    }
}

impl<A> Index<Scc> for SccResults<A> {
    type Output = Arc<A>;

    fn index(&self, scc: Scc) -> &Arc<A> {
        &self.results[scc]
    }
}
