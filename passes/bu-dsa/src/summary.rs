//! What an SCC tells its callers and the globals graph, and how its graph is divided between them.

use clipo_analysis::set_of;
use clipo_dsgraph::{
    Cell, Extent, Extraction, Flags, Graph, IndirectCall, Interface, Join, Label, Node,
};
use clipo_ir::Symbol;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use crate::incomplete::{IncompleteNodes, MAX_ROUNDS};

/// Calls and sums that wait for more to be known.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct LooseEnds {
    pub(crate) joins: Vec<Join>,
    pub(crate) calls: Vec<IndirectCall>,
}

/// What a caller clones.
#[derive(Debug, PartialEq)]
pub(crate) struct Summary {
    pub(crate) graph: Graph,
    /// Each member's parameters and results, in order.
    pub(crate) interfaces: Vec<(Symbol, Interface)>,
    pub(crate) loose_ends: LooseEnds,
}

/// What the globals graph takes in.
#[derive(Debug, PartialEq)]
pub(crate) struct Contribution {
    pub(crate) graph: Graph,
    pub(crate) loose_ends: LooseEnds,
    pub(crate) escaped_functions: Vec<Symbol>,
    pub(crate) calls_unknown: bool,
}

impl LooseEnds {
    fn cells(&self) -> impl Iterator<Item = Cell> {
        let joined = self.joins.iter().flat_map(|join| [join.from, join.to, join.rival]);
        joined.chain(self.calls.iter().flat_map(|call| call.operands.cells().chain([call.target])))
    }

    fn len(&self) -> usize {
        self.joins.len() + self.calls.len()
    }

    pub(crate) fn map(&self, mut map: impl FnMut(Cell) -> Cell) -> Self {
        Self {
            joins: self.joins.iter().map(|join| join.map(&mut map)).collect(),
            calls: self.calls.iter().map(|call| call.map(&mut map)).collect(),
        }
    }

    fn share(&self, graph: &mut Graph) {
        self.cells().for_each(|cell| graph.mark(cell, Flags::SHARED));
    }

    /// Moves to `global`, and shares, those that wait for nothing that a caller could tell.
    pub(crate) fn move_settled(
        &mut self,
        global: &mut Self,
        graph: &mut Graph,
        open: &IncompleteNodes,
    ) {
        for round in 0.. {
            if round == MAX_ROUNDS {
                self.share(graph);
            }
            let is_settled = |cell: Cell| {
                graph.flags(cell.node).contains(Flags::SHARED) || !open.contains(graph, cell)
            };
            let more = Self {
                joins: self
                    .joins
                    .extract_if(.., |join| is_settled(join.from) && is_settled(join.rival))
                    .collect(),
                calls: self.calls.extract_if(.., |call| is_settled(call.target)).collect(),
            };
            if more.len() == 0 {
                return;
            }
            more.share(graph);
            global.joins.extend(more.joins);
            global.calls.extend(more.calls);
        }
    }
}

/// How many fields, functions or sites take up as much of a budget as a node does.
const ITEMS_PER_NODE: usize = 4;

/// Shares each parameter or result that reaches more than `budget` nodes, or their worth in fields and
/// functions, and the loose ends if they do. Says whether it shared anything.
pub(crate) fn enforce_budget(
    graph: &mut Graph,
    interfaces: &[(Symbol, Interface)],
    loose_ends: &LooseEnds,
    budget: usize,
) -> bool {
    graph.sort_functions();
    let max_items = budget.saturating_mul(ITEMS_PER_NODE);
    let mut last_seen_by = SecondaryMap::<Node, u32>::new();
    let mut walks = 0;
    let mut is_over = |graph: &Graph, start: &mut dyn Iterator<Item = Cell>| {
        let mut nodes = 0;
        let mut items = 0;
        walks += 1;
        graph.walk(start, |node| {
            let flags = graph.flags(node);
            let is_new = std::mem::replace(&mut last_seen_by[node], walks) != walks;
            nodes += usize::from(is_new);
            if !is_new || flags.contains(Flags::SHARED) {
                return false;
            }
            items += graph.fields(node).len();
            if flags.contains(Flags::CODE) {
                items += graph.functions_of(node).len();
            }
            nodes <= budget && items <= max_items
        });
        nodes > budget || items > max_items
    };
    let mut has_shared = false;
    for cell in interfaces.iter().flat_map(|(_, interface)| interface.cells()) {
        if is_over(graph, &mut [cell].into_iter()) {
            graph.mark(cell, Flags::SHARED);
            has_shared = true;
        }
    }
    let sites: usize = loose_ends.calls.iter().map(|call| call.sites.len()).sum();
    if loose_ends.len() > budget || sites > max_items || is_over(graph, &mut loose_ends.cells()) {
        loose_ends.share(graph);
        has_shared = true;
    }
    has_shared
}

/// Gives a label to each shared node that a summary will stop at and that has none.
pub(crate) fn label_boundary(
    graph: &mut Graph,
    interfaces: &[(Symbol, Interface)],
    loose_ends: &LooseEnds,
) {
    let mut seen = EntitySet::with_capacity(graph.capacity());
    graph.labels().iter().for_each(|(cell, _)| _ = seen.insert(graph.root(cell.node)));
    let mut boundary = Vec::new();
    let roots =
        interfaces.iter().flat_map(|(_, interface)| interface.cells()).chain(loose_ends.cells());
    graph.walk(roots, |node| {
        let is_new = seen.insert(node);
        let is_shared = graph.flags(node).contains(Flags::SHARED);
        boundary.extend((is_new && is_shared).then_some(node));
        is_new && !is_shared
    });
    for (number, node) in boundary.into_iter().enumerate() {
        graph.add_label(node.into(), Label::Exported(interfaces[0].0, number as u32));
    }
}

impl Summary {
    /// The summary of a tidy graph, and the original of each of its nodes.
    pub(crate) fn extract(
        graph: &Graph,
        interfaces: &[(Symbol, Interface)],
        loose_ends: &LooseEnds,
    ) -> (Self, Vec<Node>) {
        let mut kept = Extraction::new(graph);
        let interfaces = (interfaces.iter())
            .map(|(function, interface)| (*function, interface.map(|cell| kept.keep(cell))))
            .collect();
        let loose_ends = loose_ends.map(|cell| kept.keep(cell));
        let (graph, originals) = kept.finish(Extent::UpToShared);
        // Only by its label can a caller find a shared node again.
        let is_found =
            |node| !graph.flags(node).contains(Flags::SHARED) || !graph.labels_of(node).is_empty();
        debug_assert!(graph.nodes().all(is_found));
        (Self { graph, interfaces, loose_ends }, originals)
    }

    pub(crate) fn interface(&self, member: Symbol) -> &Interface {
        &self.interfaces[self.interfaces.partition_point(|&(function, _)| function < member)].1
    }
}

/// The data objects of a tidy graph that hold only numbers and that nothing else leads to, with those
/// numbers. Gives the original of each node too.
pub(crate) fn extract_plain_data(graph: &Graph, loose_ends: &LooseEnds) -> (Graph, Vec<Node>) {
    let shared = graph.nodes().filter(|&node| graph.flags(node).contains(Flags::SHARED));
    let links = shared.flat_map(|node| graph.fields(node)).map(|field| field.link);
    let mut references = SecondaryMap::<Node, u32>::new();
    links.chain(loose_ends.cells()).for_each(|cell| references[graph.root(cell.node)] += 1);
    let is_number = |node: Node| {
        let like_address = Flags::OBJECT | Flags::EXPOSED | Flags::LITERAL | Flags::DISPLACED;
        references[node] == 1
            && !graph.flags(node).intersects(like_address)
            && graph.fields(node).is_empty()
            && graph.labels_of(node).is_empty()
    };
    let mut kept = Extraction::new(graph);
    for labels in graph.labels().chunk_by(|a, b| a.0.node == b.0.node) {
        if let [(Cell { node, .. }, Label::Data(_))] = *labels
            && references[node] == 0
            && !graph.flags(node).intersects(Flags::EXPOSED | Flags::CODE)
            && graph.fields(node).iter().all(|field| is_number(field.link.node))
        {
            kept.keep(node.into());
        }
    }
    kept.finish(Extent::Whole)
}

impl Contribution {
    /// The shared part of a tidy graph but for the `plain` nodes, and the original of each of its nodes.
    pub(crate) fn extract(
        graph: &Graph,
        loose_ends: &LooseEnds,
        plain: &[Node],
        calls_unknown: bool,
    ) -> (Self, Vec<Node>) {
        let mut kept = Extraction::new(graph);
        let loose_ends = loose_ends.map(|cell| kept.keep(cell));
        let shared = graph.nodes().filter(|&node| graph.flags(node).contains(Flags::SHARED));
        let plain = set_of(plain.iter().copied());
        shared.filter(|&node| !plain.contains(node)).for_each(|node| _ = kept.keep(node.into()));
        let (shared, originals) = kept.finish(Extent::Whole);
        let escaped_functions = escaped_functions(graph).collect();
        (Self { graph: shared, loose_ends, escaped_functions, calls_unknown }, originals)
    }
}

pub(crate) fn escaped_functions(graph: &Graph) -> impl Iterator<Item = Symbol> {
    let escaped =
        graph.functions().iter().filter(|&&(node, _)| graph.flags(node).contains(Flags::ESCAPED));
    escaped.map(|&(_, function)| function)
}
