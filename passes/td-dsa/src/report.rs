//! The top-down graphs, drawn. Queries need no links, so these are put together only on request.

use clipo_dsgraph::{Cell, Flags, Graph, Node, Picture};
use clipo_ir::{Module, Symbol};
use clipo_manager::ReportRequest;
use rustc_hash::FxHashMap;

use crate::program::{Program, Scope};
use crate::target::Target;

/// An SCC's bottom-up graph with its callers' facts, and the targets that went into each node.
struct Merged<'a> {
    graph: Graph,
    targets: FxHashMap<Node, Vec<Target<'a>>>,
}

impl<'a> Merged<'a> {
    fn new(scope: &Scope<'a>) -> Self {
        let original = &scope.graph().closed.graph;
        let mut graph = original.without(Flags::INCOMPLETE);
        let mut first_of = FxHashMap::default();
        let mut leaders = Vec::new();
        for node in original.nodes() {
            let target = scope.target(node.into());
            let origin = Cell { node, offset: -target.offset };
            let first = *first_of.entry(target.region).or_insert_with(|| {
                leaders.push((node, target));
                origin
            });
            graph.unify(first, origin);
            graph.mark(origin, target.flags - Flags::EFFECTS - Flags::INCOMPLETE);
            graph.add_stride(origin, target.offsets.stride);
        }
        graph.tidy();
        let mut targets = FxHashMap::<_, Vec<_>>::default();
        leaders
            .into_iter()
            .for_each(|(node, target)| targets.entry(graph.root(node)).or_default().push(target));
        Self { graph, targets }
    }

    fn symbols(&self, scope: &Scope<'_>, node: Node) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for target in &self.targets[&node] {
            let homes = target.homes.cells().unwrap_or_default();
            symbols.extend(
                homes.iter().flat_map(|home| scope.program.globals().symbols_of(home.node)),
            );
            symbols.extend(scope.functions(target));
        }
        symbols
    }
}

pub(crate) fn render(
    program: &Program,
    module: &Module,
    request: &ReportRequest,
) -> Option<String> {
    let mut cyclic = FxHashMap::default();
    let shown = module.symbols().functions().filter(|&function| request.includes(function));
    let pictures = shown.filter_map(|function| {
        let scope = program.scope(function)?;
        let merged = cyclic.remove(&scope.scc).unwrap_or_else(|| Merged::new(&scope));
        let cells =
            scope.local.cells().map(|(value, cell)| (value, cell.renumbered(scope.member.base)));
        let picture = Picture::new(
            function,
            &merged.graph,
            cells,
            |node| merged.symbols(&scope, node),
            module.symbols(),
        );
        if scope.graph().members.len() > 1 {
            cyclic.insert(scope.scc, merged);
        }
        Some(picture)
    });
    Picture::render(pictures, request.format)
}
