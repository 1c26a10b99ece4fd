//! What an analysis may ask for. Each request is recorded as an input of its result.

use std::marker::PhantomData;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use clipo_ir::{Body, Module, Symbol, Symbols};
use cranelift_codegen::entity::EntityRef;

use crate::cache::{Input, Revision, Scope, Session, Table, lock};
use crate::parallel::{is_small, map_bodies};
use crate::schedule::Schedule;
use crate::{FunctionAnalysis, ModuleAnalysis, Options};

/// An analysis's view of the module and of other analyses.
pub struct Context<'a> {
    pub(crate) session: Session<'a>,
    inputs: Mutex<Vec<Input>>,
}

/// The results of a function analysis for every defined function.
#[derive(Debug)]
pub struct FunctionResults<A>(Vec<Option<Arc<A>>>);

/// The key of a function analysis's table, since one type may be analyses of several kinds.
struct PerFunction<A>(PhantomData<A>);

impl<'a> Context<'a> {
    pub(crate) fn new(session: Session<'a>) -> Self {
        Self { session, inputs: Mutex::default() }
    }

    pub(crate) fn record(&self, input: Input) {
        lock(&self.inputs).push(input);
    }

    fn run<A>(self, compute: impl FnOnce(&Self) -> A) -> (A, Vec<Input>) {
        (compute(&self), self.take_inputs())
    }

    pub(crate) fn take_inputs(&self) -> Vec<Input> {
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

    /// Whether `A` is being computed again after an edit. Its asker then seldom wants all of it, so it may
    /// put work off. Its answers must not depend on this.
    pub fn is_recomputing<A: ModuleAnalysis>(&self) -> bool {
        module_table::<A>(self.session).has_entry(0)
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

    /// Runs two pieces of work, in parallel unless the module is small.
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if is_small(self.session.module) { (a(), b()) } else { clipo_ir::parallel::join(a, b) }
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
