//! The top-down closure: what all the callers of an SCC say of the nodes of its summary.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use clipo_bu_dsa::{Graphs, Instance};
use clipo_dsgraph::{Cell, Flags, Graph, Node};
use clipo_manager::{Context, Scc};
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::target::{Homes, Region, Target};

/// A node with more homes than this may be anywhere in the globals graph.
const MAX_HOMES: usize = 16;
/// A caller's node with more functions than this does not list them for each callee below it.
const MAX_FUNCTIONS: usize = 64;

/// What became of a live node of an SCC's bottom-up graph.
#[derive(Clone, Copy, Debug, Default)]
enum Fate {
    #[default]
    Private,
    /// It is this node of the summary.
    Passed(Node),
    /// Its origin is at this cell of the globals graph.
    Global(Cell),
}

/// The homes found so far, or `None` for too many.
#[derive(Clone, Debug)]
struct HomeSet(Option<SmallVec<[Cell; 2]>>);

impl HomeSet {
    fn add(&mut self, homes: Option<&[Cell]>, offset: i32, globals: &Graph) {
        let (Some(own), Some(homes)) = (&mut self.0, homes) else { return self.0 = None };
        for home in homes {
            let offset = home.offset.checked_add(offset);
            let stride = globals.stride(home.node) as i32;
            let Some(offset) = offset else { return self.0 = None };
            let home = Cell {
                node: home.node,
                offset: offset.checked_rem_euclid(stride).unwrap_or(offset),
            };
            if !own.contains(&home) {
                own.push(home);
            }
        }
        if own.len() > MAX_HOMES {
            self.0 = None;
        }
    }
}

/// What is known of one SCC's nodes, given its callers.
#[derive(Debug)]
pub(crate) struct CallerFacts {
    fates: SecondaryMap<Node, Fate>,
    /// A graph without fields, whose nodes are numbered as the summary's are.
    pub(crate) passed: Graph,
    homes: PrimaryMap<Node, HomeSet>,
}

/// A graph that cloned a summary: an SCC's, or else the globals graph.
type Cloner = Option<Scc>;

/// The facts of each SCC, which are computed when first asked for.
#[derive(Debug)]
pub(crate) struct TopDown {
    /// The clones of each SCC's summaries, each as its position among those of its cloner.
    clones: Vec<Vec<(Cloner, u32)>>,
    facts: Vec<OnceLock<CallerFacts>>,
}

impl TopDown {
    pub(crate) fn new(graphs: &Graphs) -> Self {
        let sccs = graphs.sccs.condensation();
        let mut clones = vec![Vec::new(); sccs.len()];
        for (cloner, closed) in sccs.iter().map(Some).chain([None]).zip(graphs.closed()) {
            for (position, instance) in (0..).zip(&closed.instances) {
                let callee = sccs.scc_of(instance.callee).filter(|_| !instance.images.is_empty());
                callee.inspect(|scc| clones[scc.index()].push((cloner, position)));
            }
        }
        Self { clones, facts: sccs.iter().map(|_| OnceLock::new()).collect() }
    }

    /// Computes all the facts in parallel, each as soon as those of all its callers are there.
    pub(crate) fn finish(&self, cx: &Context<'_>, graphs: &Graphs) {
        cx.in_order(
            "td-dsa",
            self.facts.len(),
            |scc| self.callers(scc),
            |scc| self.compute(graphs, scc),
        );
    }

    /// The facts of `scc`. If they are not there yet, this computes them and those above.
    pub(crate) fn facts(&self, graphs: &Graphs, scc: Scc) -> &CallerFacts {
        if let Some(facts) = self.facts[scc.index()].get() {
            return facts;
        }
        let mut missing = BTreeSet::new();
        let mut pending = vec![scc.index()];
        while let Some(next) = pending.pop() {
            if self.facts[next].get().is_none() && missing.insert(next) {
                pending.extend(self.callers(next));
            }
        }
        // A caller has a higher number than its callees.
        missing.into_iter().rev().for_each(|next| self.compute(graphs, next));
        self.facts[scc.index()].get().expect("it was just computed")
    }

    fn callers(&self, scc: usize) -> impl Iterator<Item = usize> {
        let by_caller = self.clones[scc].chunk_by(|a, b| a.0 == b.0);
        by_caller.filter_map(|group| group[0].0).map(|caller| caller.index())
    }

    fn compute(&self, graphs: &Graphs, scc: usize) {
        let facts_of = |caller: Scc| self.facts[caller.index()].get().expect("callers come first");
        let clones = self.clones[scc].iter().map(|&(cloner, position)| {
            let closed =
                cloner.map_or(&graphs.globals.closed, |caller| &graphs.sccs[caller].closed);
            (cloner, &closed.instances[position as usize])
        });
        self.facts[scc].get_or_init(|| CallerFacts::new(graphs, Scc::new(scc), clones, facts_of));
    }
}

impl CallerFacts {
    fn new<'a>(
        graphs: &Graphs,
        scc: Scc,
        clones: impl Iterator<Item = (Cloner, &'a Instance)>,
        facts_of: impl Fn(Scc) -> &'a Self,
    ) -> Self {
        let own = &graphs.sccs[scc];
        let globals = &graphs.globals.closed.graph;
        let summary = own.summary();
        let mut fates = SecondaryMap::new();
        let mut passed = Graph::new(summary.word());
        for &original in &own.summarized {
            let cell = passed.add_node(summary.flags(Node::new(passed.capacity())));
            passed.add_stride(cell, summary.stride(cell.node).into());
            summary
                .functions_of(cell.node)
                .for_each(|function| passed.add_function(cell, function));
            fates[original] = Fate::Passed(cell.node);
        }
        graphs.homes(scc).for_each(|(node, home)| fates[node] = Fate::Global(home));

        let mut homes: PrimaryMap<Node, _> =
            own.summarized.iter().map(|_| HomeSet(Some(SmallVec::new()))).collect();
        let mut first_to_land = FxHashMap::default();
        for (cloner, instance) in clones {
            first_to_land.clear();
            for &(node, image) in &instance.images {
                if summary.flags(node).contains(Flags::SHARED) {
                    continue;
                }
                let (target, graph) = match cloner {
                    Some(caller) => facts_of(caller).target_with_graph(graphs, caller, image),
                    None => (Target::global(globals, globals.resolve(image)), globals),
                };
                // What a caller does to a node is not this SCC's doing. What an indirect call does may be.
                passed.mark(node.into(), target.flags - Flags::EFFECTS - Flags::INCOMPLETE);
                passed.add_stride(node.into(), target.offsets.stride);
                homes[node].add(target.homes.cells(), target.offset, globals);
                if let Region::Private(landed) | Region::Passed(landed) = target.region {
                    let origin = Cell { node, offset: -target.offset };
                    let first = *first_to_land.entry(target.region).or_insert(origin);
                    passed.unify(first, origin);
                    if target.flags.contains(Flags::CODE) {
                        let functions = graph.functions_of(landed);
                        if functions.len() > MAX_FUNCTIONS {
                            passed.mark(node.into(), Flags::ANY_CODE);
                        } else {
                            functions
                                .for_each(|function| passed.add_function(node.into(), function));
                        }
                    }
                }
            }
        }
        passed.tidy();
        for node in (0..passed.capacity()).map(Node::new) {
            let origin = passed.resolve(node.into());
            if origin.node != node {
                let merged = homes[node].0.take();
                homes[origin.node].add(merged.as_deref(), -origin.offset, globals);
            }
        }
        Self { fates, passed, homes }
    }

    /// Where a cell of the bottom-up graph of `scc`, whose facts these are, points.
    pub(crate) fn target<'a>(&'a self, graphs: &'a Graphs, scc: Scc, cell: Cell) -> Target<'a> {
        self.target_with_graph(graphs, scc, cell).0
    }

    fn target_with_graph<'a>(
        &'a self,
        graphs: &'a Graphs,
        scc: Scc,
        cell: Cell,
    ) -> (Target<'a>, &'a Graph) {
        let graph = &graphs.sccs[scc].closed.graph;
        let cell = graph.resolve(cell);
        match self.fates[cell.node] {
            Fate::Private => {
                (Target::new(Region::Private(cell.node), graph, cell, Homes::Some(&[])), graph)
            }
            Fate::Passed(node) => (self.passed_target(Cell { node, ..cell }), &self.passed),
            Fate::Global(home) => {
                let globals = &graphs.globals.closed.graph;
                (
                    Target::global(
                        globals,
                        Cell { offset: home.offset.wrapping_add(cell.offset), ..home },
                    ),
                    globals,
                )
            }
        }
    }

    pub(crate) fn passed_target(&self, cell: Cell) -> Target<'_> {
        let cell = self.passed.resolve(cell);
        let homes = self.homes[cell.node].0.as_deref().map_or(Homes::Anywhere, Homes::Some);
        Target::new(Region::Passed(cell.node), &self.passed, cell, homes)
    }
}
