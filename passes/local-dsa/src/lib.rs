//! The local phase of Data Structure Analysis: one graph for each function, from its body alone.
//!
//! A [`LocalGraph`] maps values to places. Its [`Shape`] is what later phases build on, and names no
//! value or instruction, so an edit that leaves the shape alone costs them nothing.
//!
//! Only [`LocalDsa`] is part of what `clipo` promises; the rest serves the other phases.

mod ancestry;
mod builder;
mod choices;
mod demand;
mod format;
mod globals;
mod graph;
mod indexed;
mod library;
mod written;

use std::sync::Arc;

use clipo_dsgraph::{Flags, Graph, Picture};
use clipo_ir::{Item, Module, Symbol};
use clipo_manager::{
    Context, FunctionAnalysis, FunctionResults, Hooks, ModuleAnalysis, ReportRequest, Upkeep,
};

use builder::Builder;

#[doc(hidden)]
pub use {
    ancestry::{Ancestry, check_private_nodes},
    demand::contexts,
    globals::{InitialGlobals, literal_words},
    graph::{CallSite, DirectCall, LocalGraph, Shape, SharedShape, signatures_agree},
    indexed::IndexedCell,
    library::{Argument, ModelledCall, says_what_is_returned},
};

/// The local DS graph of every function.
///
/// With the option `no-fields` every node is folded. With `indirect-calls` a direct call of a
/// defined function is treated as a call through its address.
#[derive(Clone, Debug)]
pub struct LocalDsa {
    graphs: Arc<FunctionResults<LocalGraph>>,
    ancestry: Ancestry,
}

impl LocalDsa {
    /// The graph that stands for `function`.
    #[doc(hidden)]
    pub fn graph(&self, function: Symbol) -> Option<&Arc<LocalGraph>> {
        self.graphs.get(self.ancestry.symbol(function)?)
    }

    /// How many nodes the graph of `function` has.
    pub fn node_count(&self, function: Symbol) -> Option<usize> {
        Some(self.graph(function)?.shape().graph.capacity())
    }
}

impl ModuleAnalysis for LocalDsa {
    const NAME: &'static str = "local-dsa";

    fn compute(cx: &Context<'_>) -> Self {
        Self { graphs: Arc::new(cx.functions()), ancestry: Ancestry::default() }
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let shapes = || self.graphs.iter().map(|(_, local)| local.shape());
        let total = |count: fn(&Shape) -> usize| shapes().map(count).sum::<usize>() as u64;
        vec![
            ("nodes", total(|shape| shape.graph.capacity())),
            ("folded nodes", total(|shape| folded_nodes(&shape.graph))),
            ("call sites", total(|shape| shape.sites.len())),
        ]
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        let shown = self.graphs.iter().filter(|&(function, _)| request.includes(function));
        let pictures = shown.map(|(function, local)| {
            let graph = local.shape().with_incomplete_marks();
            Picture::new(function, &graph, local.cells(), |_| Vec::new(), module.symbols())
        });
        Picture::render(pictures, request.format)
    }
}

impl FunctionAnalysis for LocalGraph {
    const NAME: &'static str = "local-dsa.graph";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        Builder::build(function, cx.body(function), cx.symbols(), &cx.options(LocalDsa::NAME))
    }
}

impl FunctionAnalysis for SharedShape {
    const NAME: &'static str = "local-dsa.shape";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        Self(cx.function::<LocalGraph>(function).shape.clone())
    }

    fn same_as(&self, old: &Self) -> bool {
        self.0 == old.0
    }
}

impl Hooks for LocalDsa {
    fn delete_value(&mut self, item: Item) {
        self.ancestry.delete(item);
    }

    fn copy_value(&mut self, from: Item, to: Item) {
        self.ancestry.copy(from, to);
    }

    fn check(&self, _fresh: &Self, module: &Module) -> Result<(), String> {
        module.bodies().try_for_each(|(function, _)| {
            let Some(local) = self.graph(function) else { return Ok(()) };
            let cell_of = |value| local.cell(self.ancestry.value(function, value));
            check_private_nodes(module, function, &local.shape().with_incomplete_marks(), cell_of)
        })
    }
}

/// How many nodes of memory, as opposed to numbers, have lost their fields.
#[doc(hidden)]
pub fn folded_nodes(graph: &Graph) -> usize {
    let is_folded =
        |flags: Flags| flags.contains(Flags::FOLDED) && flags.intersects(Flags::ACCESSED);
    graph.nodes().filter(|&node| is_folded(graph.flags(node))).count()
}
