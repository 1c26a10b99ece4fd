//! The graph of one SCC.

use std::sync::Arc;

use clipo_dsgraph::{Flags, Graph, Node};
use clipo_ir::Symbol;
use clipo_local_dsa::SharedShape;
use clipo_manager::{SccAnalysis, SccContext};

use crate::closure::{Callees, Closed, Closure};
use crate::limits::{Limit, default_budget};
use crate::summary::{
    Contribution, LooseEnds, Summary, enforce_budget, extract_plain_data, label_boundary,
};

/// The name under which a pipeline gives the options.
pub(crate) const PASS: &str = "bu-dsa";

/// One function of an SCC.
#[derive(Debug)]
pub struct Member {
    /// The function.
    pub function: Symbol,
    /// What to add to the node numbers of its local graph.
    pub base: u32,
    /// For each of its call sites, the clone of the callee, if it calls a lower SCC directly.
    pub instances: Vec<Option<u32>>,
}

/// The bottom-up graph of one SCC.
#[derive(Debug)]
pub struct SccGraph {
    /// The members' graphs together, with their callees.
    pub closed: Closed,
    /// The members, in order.
    pub members: Vec<Member>,
    /// For each node of the summary, the node that it was made from.
    pub summarized: Vec<Node>,
    /// The shared nodes, in the order in which the globals graph takes them in: those of the
    /// contribution, and the plain ones.
    pub(crate) shared: [Vec<Node>; 2],
    /// The data that is only read, or written with numbers. Callers and the bulk of the globals graph do
    /// not depend on it.
    pub(crate) plain: Arc<Graph>,
    pub(crate) exports: Arc<Exports>,
}

/// All that other graphs depend on.
#[derive(Debug, PartialEq)]
pub(crate) struct Exports {
    pub(crate) summary: Summary,
    pub(crate) contribution: Contribution,
}

impl SccGraph {
    /// The member `function`.
    pub fn member(&self, function: Symbol) -> &Member {
        let member = &self.members[self.members.partition_point(|other| other.function < function)];
        debug_assert_eq!(member.function, function);
        member
    }

    /// The graph that callers clone.
    pub fn summary(&self) -> &Graph {
        &self.exports.summary.graph
    }
}

impl SccAnalysis for SccGraph {
    const NAME: &'static str = "bu-dsa.scc";

    fn compute(cx: &SccContext<'_, Self>) -> Self {
        let symbols = cx.symbols();
        let summary_of = |callee| &cx.callee(callee).exports.summary;
        let callees = Callees { symbols, summary_of: &summary_of };
        let mut closure = Closure::new(Graph::for_module(symbols));
        let shapes: Vec<_> =
            cx.members().iter().map(|&function| cx.function::<SharedShape>(function)).collect();
        let mut members = Vec::new();
        let mut interfaces = Vec::new();
        for (&function, shape) in cx.members().iter().zip(shapes.iter().map(|shared| &shared.0)) {
            let base = closure.append(&shape.graph, &shape.joins, &shape.calls);
            let interface = shape.interface.map(|cell| cell.renumbered(base));
            closure.calls_unknown |= shape.calls_unknown;
            closure.add_member(function, interface.clone());
            interfaces.push((function, interface));
            members.push(Member {
                function,
                base,
                instances: Vec::with_capacity(shape.sites.len()),
            });
        }
        for (member, shape) in members.iter_mut().zip(&shapes) {
            for site in &shape.0.sites {
                member.instances.push(site.direct.as_ref().and_then(|call| {
                    let operands = call.operands.map(|cell| cell.renumbered(member.base));
                    closure.call_directly(callees, call.callee, &operands, call.fits)
                }));
            }
        }
        let roots: Vec<_> = interfaces.iter().flat_map(|(_, own)| own.cells()).collect();
        let open = closure.close(callees, Some(&roots));

        let calls = closure.take_calls(|graph, call| open.contains(graph, call.target));
        let mut joins = std::mem::take(&mut closure.joins);
        joins.retain(|&join| open.may_fire(&closure.graph, join));
        let mut for_callers = LooseEnds { joins, calls };
        let budget = cx.options(PASS).number("budget");
        let budget = budget.map_or(default_budget(symbols.capacity()), |budget| budget as usize);
        let mut for_globals = LooseEnds::default();
        for_callers.move_settled(&mut for_globals, &mut closure.graph, &open);
        if enforce_budget(&mut closure.graph, &interfaces, &for_callers, budget) {
            closure.reach(Limit::Summary);
            for_callers.move_settled(&mut for_globals, &mut closure.graph, &open);
        }
        label_boundary(&mut closure.graph, &interfaces, &for_callers);

        let calls_unknown = closure.calls_unknown;
        let mut closed = closure.finish();
        let (summary, summarized) = Summary::extract(&closed.graph, &interfaces, &for_callers);
        let (plain, plain_nodes) = extract_plain_data(&closed.graph, &for_globals);
        let (contribution, shared) =
            Contribution::extract(&closed.graph, &for_globals, &plain_nodes, calls_unknown);
        summarized.iter().for_each(|&node| closed.graph.mark(node.into(), Flags::INCOMPLETE));
        Self {
            closed,
            members,
            summarized,
            shared: [shared, plain_nodes],
            plain: Arc::new(plain),
            exports: Arc::new(Exports { summary, contribution }),
        }
    }

    fn same_summary_as(&self, old: &Self) -> bool {
        self.exports.summary == old.exports.summary
    }
}
