//! The globals graph: all that data and unknown code can reach, as every SCC sees it.
//!
//! It is closed twice: first without the plain data, which holds only numbers, and then with it. The
//! second step finds next to nothing to do, and is all that a new read or write of such data costs.

use std::sync::Arc;

use clipo_dsgraph::{Flags, Graph, Label};
use clipo_ir::{Effect, Symbol, Symbols};
use clipo_local_dsa::InitialGlobals;
use clipo_manager::{Context, ModuleAnalysis, Scc, SccResults};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap};

use crate::closure::{Callees, Closed, Closure};
use crate::limits::{Limit, Rounds};
use crate::scc::{Exports, SccGraph};
use crate::summary::{LooseEnds, escaped_functions};

/// The graph of every SCC.
pub(crate) struct SccGraphs(pub(crate) SccResults<SccGraph>);

/// The part of them that the globals graph is made from, which most edits leave as it was.
struct AllExports(Vec<Arc<Exports>>);

/// The plain data of every SCC.
struct AllPlainData(Vec<Arc<Graph>>);

/// The globals graph without the plain data, in a state from which closing can go on.
#[derive(Clone)]
struct Bulk {
    closure: Closure,
    exports: Arc<AllExports>,
    /// Where each function's SCC is among the exports.
    position_of: Arc<SecondaryMap<Symbol, usize>>,
    bases: Vec<u32>,
    entry_points: EntitySet<Symbol>,
    rounds: Rounds,
}

/// The graph in which every SCC's shared nodes meet. It is also the caller of the entry points.
#[derive(Debug)]
pub struct GlobalsGraph {
    /// The graph. Nothing in it is incomplete.
    pub closed: Closed,
    /// For each SCC, the numbers of the first nodes of its contribution and of its plain data.
    pub(crate) bases: PrimaryMap<Scc, [u32; 2]>,
    /// The functions that unknown code may call.
    pub entry_points: EntitySet<Symbol>,
    /// There is code outside the module other than the modelled part of the C library.
    pub has_unknown_code: bool,
}

impl ModuleAnalysis for SccGraphs {
    const NAME: &'static str = "bu-dsa.sweep";

    fn compute(cx: &Context<'_>) -> Self {
        Self(cx.sccs())
    }
}

impl ModuleAnalysis for AllExports {
    const NAME: &'static str = "bu-dsa.exports";

    fn compute(cx: &Context<'_>) -> Self {
        Self(cx.analysis::<SccGraphs>().0.iter().map(|(_, scc)| scc.exports.clone()).collect())
    }

    fn same_as(&self, old: &Self) -> bool {
        are_same(&self.0, &old.0)
    }
}

impl ModuleAnalysis for AllPlainData {
    const NAME: &'static str = "bu-dsa.plain-data";

    fn compute(cx: &Context<'_>) -> Self {
        Self(cx.analysis::<SccGraphs>().0.iter().map(|(_, scc)| scc.plain.clone()).collect())
    }

    fn same_as(&self, old: &Self) -> bool {
        are_same(&self.0, &old.0)
    }
}

fn are_same<T: PartialEq>(new: &[Arc<T>], old: &[Arc<T>]) -> bool {
    new.len() == old.len() && new.iter().zip(old).all(|(a, b)| Arc::ptr_eq(a, b) || a == b)
}

/// Whether the only outside code is the C library, which calls `main`.
fn is_whole_program(symbols: &Symbols) -> bool {
    let is_open = |symbol| !symbols.is_import(symbol) && symbols.is_visible_outside(symbol);
    let keeps = |symbol: Symbol| {
        let mut effects = symbols[symbol].model.iter().flat_map(|model| model.effects());
        effects.any(|effect| matches!(effect, Effect::Keeps(_)))
    };
    symbols.iter().all(|symbol| {
        !keeps(symbol) && (!is_open(symbol) || symbols.link_name(symbol) == Some("main"))
    })
}

impl ModuleAnalysis for Bulk {
    const NAME: &'static str = "bu-dsa.bulk";

    fn compute(cx: &Context<'_>) -> Self {
        let symbols = cx.symbols();
        let exports = cx.analysis::<AllExports>();
        let mut closure = Closure::new(cx.analysis::<InitialGlobals>().0.clone());
        closure.calls_unknown = !is_whole_program(symbols);
        let mut position_of = SecondaryMap::new();
        let mut bases = Vec::new();
        let mut escaped: Vec<_> =
            symbols.functions().filter(|&f| symbols.is_visible_outside(f)).collect();
        for (position, exports) in exports.0.iter().enumerate() {
            let Exports { summary, contribution } = &**exports;
            summary.interfaces.iter().for_each(|&(member, _)| position_of[member] = position);
            let LooseEnds { joins, calls } = &contribution.loose_ends;
            bases.push(closure.append(&contribution.graph, joins, calls));
            closure.calls_unknown |= contribution.calls_unknown;
            escaped.extend(&contribution.escaped_functions);
        }
        let mut bulk = Self {
            closure,
            exports,
            position_of: Arc::new(position_of),
            bases,
            entry_points: EntitySet::new(),
            rounds: Rounds::default(),
        };
        bulk.close(symbols, escaped);
        bulk
    }
}

impl Bulk {
    /// Lets unknown code call the `escaped` functions, and those that it then gets hold of.
    fn close(&mut self, symbols: &Symbols, mut escaped: Vec<Symbol>) {
        let Self { closure, exports, position_of, entry_points, rounds, .. } = self;
        let summary_of = |function| &exports.0[position_of[function]].summary;
        let callees = Callees { symbols, summary_of: &summary_of };
        loop {
            for function in escaped {
                if entry_points.insert(function) && symbols.signature(function).is_some() {
                    closure.call_from_outside(callees, function);
                    closure.calls_unknown |= !symbols.is_visible_outside(function);
                }
            }
            // Unknown code can read the streams and hand the library its own memory.
            let has_unknown_code = closure.calls_unknown;
            if has_unknown_code {
                closure.graph.label(Label::Library, Flags::ESCAPED);
            }
            closure.close(callees, None);
            escaped =
                escaped_functions(&closure.graph).filter(|&f| !entry_points.contains(f)).collect();
            if escaped.is_empty() && has_unknown_code == closure.calls_unknown {
                return;
            }
            if rounds.run_out(closure.size()) {
                // A later round could find only functions that are here already, or in a summary.
                closure.reach(Limit::EntryPoints);
                let graphs = exports.0.iter().map(|exports| &exports.summary.graph);
                let held = graphs.chain([&closure.graph]).flat_map(Graph::functions);
                escaped.extend(held.map(|&(_, function)| function));
            }
        }
    }
}

impl ModuleAnalysis for GlobalsGraph {
    const NAME: &'static str = "bu-dsa.globals";

    fn compute(cx: &Context<'_>) -> Self {
        let mut bulk = Bulk::clone(&cx.analysis());
        let plain = cx.analysis::<AllPlainData>();
        let parts = bulk.bases.iter().zip(&plain.0);
        let bases =
            parts.map(|(&base, plain)| [base, bulk.closure.append(plain, &[], &[])]).collect();
        bulk.close(cx.symbols(), Vec::new());
        let Bulk { closure, entry_points, .. } = bulk;
        Self {
            has_unknown_code: closure.calls_unknown,
            closed: closure.finish(),
            bases,
            entry_points,
        }
    }
}
