//! Analyses of the SCCs of the call graph, each computed as soon as those below it are.

use std::ops::{Deref, Index};
use std::sync::{Arc, OnceLock};

use clipo_ir::Symbol;
use cranelift_codegen::entity::{EntityRef, PrimaryMap};

use crate::cache::{Input, Revision, Scope, Session, Table};
use crate::{CallGraph, Condensation, Context, Scc};

/// A fact about a group of functions that call or take the address of each other, computed bottom-up.
pub trait SccAnalysis: Send + Sync + Sized + 'static {
    /// Its name in statistics.
    const NAME: &'static str;

    /// Computes the result for the functions of `cx`.
    fn compute(cx: &SccContext<'_, Self>) -> Self;

    /// Whether callers would get the same results from `self` as they did from `old`.
    fn same_summary_as(&self, _old: &Self) -> bool {
        false
    }
}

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

/// An entry of an SCC analysis, which is filed under the first of its members.
struct SccEntry<A> {
    members: Box<[Symbol]>,
    result: Arc<A>,
}

impl Context<'_> {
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
