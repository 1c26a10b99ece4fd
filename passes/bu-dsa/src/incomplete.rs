//! Which nodes of a graph are incomplete.

use clipo_dsgraph::{Cell, Flags, Graph, IndirectCall, Join, Node};
use cranelift_codegen::entity::EntitySet;

/// How far a chain of calls and sums that wait for each other is followed before all are taken to wait.
pub(crate) const MAX_ROUNDS: usize = 12;

/// The nodes of which a caller or the globals graph may know more. It is void once the graph changes.
/// The default has none, as in the globals graph.
#[derive(Default)]
pub(crate) struct IncompleteNodes {
    reached: EntitySet<Node>,
    shared_is_open: bool,
}

impl IncompleteNodes {
    /// Starts from `roots` and the shared nodes. A call or a sum that waits for an open node opens all
    /// that it may change; one that waits only for its own outcome does not.
    pub(crate) fn new(
        graph: &Graph,
        mut calls: Vec<&IndirectCall>,
        joins: &[Join],
        roots: impl Iterator<Item = Cell>,
    ) -> Self {
        let mut open =
            Self { reached: EntitySet::with_capacity(graph.capacity()), shared_is_open: true };
        open.spread(graph, roots);
        let mut joins = joins.to_vec();
        for round in 0..=MAX_ROUNDS {
            let before = calls.len() + joins.len();
            calls.retain(|call| {
                let waits = round == MAX_ROUNDS || open.contains(graph, call.target);
                if waits {
                    open.spread(graph, call.operands.cells().chain([call.target]));
                }
                !waits
            });
            joins.retain(|join| {
                let waits = round == MAX_ROUNDS || open.may_fire(graph, *join);
                if waits {
                    open.spread(graph, [join.from, join.to]);
                }
                !waits
            });
            if calls.len() + joins.len() == before {
                break;
            }
        }
        open
    }

    fn spread(&mut self, graph: &Graph, start: impl IntoIterator<Item = Cell>) {
        graph.walk(start, |node| {
            !graph.flags(node).contains(Flags::SHARED) && self.reached.insert(node)
        });
    }

    pub(crate) fn contains(&self, graph: &Graph, cell: Cell) -> bool {
        self.shared_is_open
            && (graph.flags(cell.node).contains(Flags::SHARED)
                || self.reached.contains(graph.root(cell.node)))
    }

    /// Whether something that is learnt elsewhere could make `join` fire.
    pub(crate) fn may_fire(&self, graph: &Graph, join: Join) -> bool {
        let from = graph.flags(join.from.node);
        let rival = graph.flags(join.rival.node);
        let is_outweighed = rival.can_be_outweighed() || !rival.contains(Flags::OBJECT);
        match (self.contains(graph, join.from), self.contains(graph, join.rival)) {
            (true, rival_is_open) => rival_is_open || is_outweighed,
            (false, rival_is_open) => rival_is_open && from.contains(Flags::OBJECT),
        }
    }
}
