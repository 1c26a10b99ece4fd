//! The bottom-up phase of Data Structure Analysis, and the resolved call graph.
//!
//! Each SCC gets one graph, into which the *summary* of a callee is cloned at every call. A summary
//! is what the parameters and results reach, up to the first node that data can reach. Such *shared*
//! nodes go instead to the one globals graph, and stay behind only as a label. So summaries are
//! small, and a class of globals that cannot be told apart costs one label.
//!
//! An indirect call is resolved in the first graph where nothing more can be learnt of its target:
//! its own, a caller's, or the globals graph. The SCCs are those of calls and taken addresses
//! together, so a target's summary is always ready and no new edge can join two of them. Cycles
//! through data are closed in the globals graph.
//!
//! Only [`BuDsa`] is part of what `clipo` promises; the rest serves the top-down phase.

mod closure;
mod globals;
mod incomplete;
mod limits;
mod scc;
mod summary;

use std::sync::Arc;

use clipo_dsgraph::{CallId, Cell, Embedding, Flags, Graph, Node, Picture};
use clipo_ir::{Callee, Item, Module, Symbol};
use clipo_local_dsa::{Ancestry, LocalGraph, check_private_nodes, folded_nodes};
use clipo_manager::{
    Context, FunctionResults, Hooks, ModuleAnalysis, ReportRequest, Scc, SccResults, Upkeep,
};
use cranelift_codegen::ir::Inst;

#[doc(hidden)]
pub use {
    closure::{Closed, Instance, Resolution},
    globals::GlobalsGraph,
    limits::Limit,
    scc::{Member, SccGraph},
};

/// The DS graph of every function with its callees' effects, and the callees of every call.
///
/// The option `budget=N` bounds the nodes that a parameter or result may reach in a summary. What is
/// larger goes to the globals graph, where all callers share it.
#[derive(Clone, Debug)]
pub struct BuDsa {
    graphs: Arc<Graphs>,
    ancestry: Ancestry,
}

/// All that the bottom-up phase builds.
#[doc(hidden)]
#[derive(Debug)]
pub struct Graphs {
    /// Where each function's values point, once renumbered into its SCC's graph.
    pub locals: FunctionResults<LocalGraph>,
    /// The graph of each SCC.
    pub sccs: SccResults<SccGraph>,
    /// The globals graph.
    pub globals: Arc<GlobalsGraph>,
}

impl Graphs {
    /// The graph of each SCC, then the globals graph.
    pub fn closed(&self) -> impl Iterator<Item = &Closed> {
        self.sccs.iter().map(|(_, scc)| &scc.closed).chain([&self.globals.closed])
    }

    /// Each shared node of an SCC's graph, with the cell of its origin in the globals graph.
    pub fn homes(&self, scc: Scc) -> impl Iterator<Item = (Node, Cell)> {
        let globals = &self.globals.closed.graph;
        let parts = self.sccs[scc].shared.iter().zip(self.globals.bases[scc]);
        parts.flat_map(move |(nodes, base)| {
            let home = move |number| globals.resolve(Node::from_u32(number).into());
            nodes.iter().copied().zip((base..).map(home))
        })
    }

    /// The graph of an entry point, with the globals graph merged back in.
    fn with_globals_if_entry(&self, function: Symbol) -> Option<Graph> {
        let scc = self
            .sccs
            .condensation()
            .scc_of(function)
            .filter(|_| self.globals.entry_points.contains(function))?;
        let mut graph = self.sccs[scc].closed.graph.clone();
        let mut embedding = Embedding::default();
        for (node, home) in self.homes(scc) {
            embedding.bind(&mut graph, home, Some(node.into()));
        }
        embedding.finish(&mut graph, &self.globals.closed.graph, Flags::empty());
        graph.tidy();
        Some(graph)
    }

    /// Each bound that was reached, in words, with the function whose graph it was in.
    pub fn limits(&self) -> Vec<(Symbol, String)> {
        let own = self.sccs.iter().map(|(_, scc)| (Some(scc.members[0].function), &scc.closed));
        let globals = (self.globals.entry_points.iter().next(), &self.globals.closed);
        let limits = own.chain([globals]).flat_map(|(function, closed)| {
            closed.limits.iter().filter_map(move |limit| Some((function?, limit.to_string())))
        });
        limits.collect()
    }

    /// What was found of indirect calls. One call may be resolved in several callers.
    pub fn resolutions(&self) -> impl Iterator<Item = &Resolution> {
        self.closed().flat_map(|closed| &closed.resolutions)
    }
}

impl BuDsa {
    /// The graphs, as they were computed.
    #[doc(hidden)]
    pub fn graphs(&self) -> &Arc<Graphs> {
        &self.graphs
    }

    /// All that the instruction `call` of `function` may call, in order, or `None` if that is not known.
    /// It searches the whole module: the top-down phase has the fast query.
    pub fn callees(&self, module: &Module, function: Symbol, call: Inst) -> Option<Vec<Symbol>> {
        if let Callee::Direct(callee) = module.body(function)?.call(call)?.callee {
            return Some(vec![callee]);
        }
        let function = self.ancestry.symbol(function)?;
        let site = CallId { function, index: self.graphs.locals.get(function)?.site(call)? };
        let mut callees = Vec::new();
        for found in self
            .graphs
            .resolutions()
            .filter(|found| !found.is_callback && found.sites.contains(&site))
        {
            if found.is_open {
                return None;
            }
            callees.extend(
                found.callees.iter().filter(|&&callee| self.ancestry.symbol(callee).is_some()),
            );
        }
        callees.sort_unstable();
        callees.dedup();
        Some(callees)
    }
}

impl ModuleAnalysis for BuDsa {
    const NAME: &'static str = scc::PASS;

    fn compute(cx: &Context<'_>) -> Self {
        let locals = cx.functions();
        let sccs = cx.analysis::<globals::SccGraphs>().0.clone();
        let graphs = Graphs { locals, sccs, globals: cx.analysis() };
        Self { graphs: Arc::new(graphs), ancestry: Ancestry::default() }
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }

    fn limits_reached(&self) -> Vec<(Symbol, String)> {
        self.graphs.limits()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let graphs = &self.graphs;
        let total = |count: fn(&Closed) -> usize| graphs.closed().map(count).sum::<usize>();
        let indirect: usize =
            graphs.resolutions().map(|found| found.sites.len() * found.callees.len()).sum();
        let counters = [
            ("largest SCC", graphs.sccs.condensation().largest()),
            ("graphs inlined", total(|closed| closed.instances.len())),
            (
                "nodes cloned",
                total(|closed| closed.instances.iter().map(|clone| clone.images.len()).sum()),
            ),
            ("call edges", total(|closed| closed.direct_calls) + indirect),
            ("nodes", total(|closed| closed.graph.nodes().count())),
            ("folded nodes", total(|closed| folded_nodes(&closed.graph))),
            ("limits reached", total(|closed| closed.limits.len())),
            ("nodes in the globals graph", graphs.globals.closed.graph.nodes().count()),
        ];
        counters.map(|(name, count)| (name, count as u64)).to_vec()
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        let shown = self.graphs.locals.iter().filter(|&(function, _)| request.includes(function));
        let pictures = shown.filter_map(|(function, local)| {
            let scc = self.graphs.sccs.of_function(function)?;
            let base = scc.member(function).base;
            let cells = local.cells().map(|(value, cell)| (value, cell.renumbered(base)));
            let merged = self.graphs.with_globals_if_entry(function);
            let graph = merged.as_ref().unwrap_or(&scc.closed.graph);
            Some(Picture::new(function, graph, cells, |_| Vec::new(), module.symbols()))
        });
        Picture::render(pictures, request.format)
    }
}

impl Hooks for BuDsa {
    fn delete_value(&mut self, item: Item) {
        self.ancestry.delete(item);
    }

    fn copy_value(&mut self, from: Item, to: Item) {
        self.ancestry.copy(from, to);
    }

    fn check(&self, _fresh: &Self, module: &Module) -> Result<(), String> {
        module.bodies().try_for_each(|(function, _)| {
            let Some(original) = self.ancestry.symbol(function) else { return Ok(()) };
            let local = self.graphs.locals.get(original);
            let scc = self.graphs.sccs.of_function(original);
            let Some((local, scc)) = local.zip(scc) else { return Ok(()) };
            let base = scc.member(original).base;
            let cell_of =
                |value| Some(local.cell(self.ancestry.value(function, value))?.renumbered(base));
            check_private_nodes(module, function, &scc.closed.graph, cell_of)
        })
    }
}
