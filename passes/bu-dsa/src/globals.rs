//! The globals graph: all that data and unknown code can reach, as every SCC sees it.

use std::sync::Arc;

use clipo_dsgraph::{Flags, Graph, Label};
use clipo_ir::{Effect, Symbol, Symbols};
use clipo_local_dsa::InitialGlobals;
use clipo_manager::{Context, ModuleAnalysis, Scc, SccResults};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap};

use crate::closure::{Closed, Closure};
use crate::limits::{Limit, Rounds};
use crate::scc::{Exports, SccGraph};
use crate::summary::escaped_functions;

/// The graph of every SCC.
pub(crate) struct SccGraphs(pub(crate) SccResults<SccGraph>);

/// The part of them that the globals graph is made from, which most edits leave as it was.
struct AllExports(Vec<Arc<Exports>>);

/// The graph in which every SCC's shared nodes meet. It is also the caller of the entry points.
#[derive(Debug)]
pub struct GlobalsGraph {
    /// The graph. Nothing in it is incomplete.
    pub closed: Closed,
    /// The number of the first of each SCC's [shared](SccGraph::shared) nodes.
    pub bases: PrimaryMap<Scc, u32>,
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
        self.0.len() == old.0.len()
            && self.0.iter().zip(&old.0).all(|(a, b)| Arc::ptr_eq(a, b) || a == b)
    }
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

impl ModuleAnalysis for GlobalsGraph {
    const NAME: &'static str = "bu-dsa.globals";

    fn compute(cx: &Context<'_>) -> Self {
        let symbols = cx.symbols();
        let exports = cx.analysis::<AllExports>();
        let mut position_of = SecondaryMap::<Symbol, usize>::new();
        for (position, exports) in exports.0.iter().enumerate() {
            exports
                .summary
                .interfaces
                .iter()
                .for_each(|&(member, _)| position_of[member] = position);
        }
        let summary_of = |function| &exports.0[position_of[function]].summary;
        let mut closure =
            Closure::new(cx.analysis::<InitialGlobals>().0.clone(), symbols, &summary_of);
        closure.calls_unknown = !is_whole_program(symbols);

        let mut bases = PrimaryMap::new();
        let mut escaped: Vec<_> =
            symbols.functions().filter(|&f| symbols.is_visible_outside(f)).collect();
        for given in exports.0.iter().map(|exports| &exports.contribution) {
            bases.push(closure.append(
                &given.graph,
                &given.loose_ends.joins,
                &given.loose_ends.calls,
            ));
            closure.calls_unknown |= given.calls_unknown;
            escaped.extend(&given.escaped_functions);
        }
        let mut entry_points = EntitySet::new();
        let mut rounds = Rounds::default();
        loop {
            for function in escaped {
                if entry_points.insert(function) && symbols.signature(function).is_some() {
                    closure.call_from_outside(function);
                    closure.calls_unknown |= !symbols.is_visible_outside(function);
                }
            }
            // Unknown code can read the streams and hand the library its own memory.
            let has_unknown_code = closure.calls_unknown;
            if has_unknown_code {
                closure.graph.label(Label::Library, Flags::ESCAPED);
            }
            closure.close(None);
            escaped =
                escaped_functions(&closure.graph).filter(|&f| !entry_points.contains(f)).collect();
            if escaped.is_empty() && has_unknown_code == closure.calls_unknown {
                return Self { closed: closure.finish(), bases, entry_points, has_unknown_code };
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
