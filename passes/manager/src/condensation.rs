//! The strongly connected components of a graph of functions.

use clipo_ir::Symbol;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use petgraph::graph::{DiGraph, NodeIndex};
use smallvec::SmallVec;

/// A strongly connected component. It has a higher number than all that it reaches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scc(u32);
entity_impl!(Scc, "scc");

#[derive(Clone, Debug, PartialEq)]
struct Component {
    members: SmallVec<[Symbol; 4]>,
    below: SmallVec<[Scc; 4]>,
    is_cyclic: bool,
}

/// Functions grouped into SCCs, with the acyclic graph between those.
#[derive(Clone, Debug, PartialEq)]
pub struct Condensation {
    components: PrimaryMap<Scc, Component>,
    scc_of: SecondaryMap<Symbol, PackedOption<Scc>>,
}

impl Condensation {
    /// Condenses the graph of `functions`. Edges to other symbols are ignored.
    pub fn new<I: IntoIterator<Item = Symbol>>(
        functions: impl IntoIterator<Item = Symbol>,
        successors: impl Fn(Symbol) -> I,
    ) -> Self {
        let mut graph = DiGraph::<Symbol, ()>::new();
        let mut nodes = SecondaryMap::<Symbol, Option<NodeIndex>>::new();
        for function in functions {
            nodes[function] = Some(graph.add_node(function));
        }
        for from in graph.node_indices() {
            for to in successors(graph[from]).into_iter().filter_map(|to| nodes[to]) {
                graph.add_edge(from, to, ());
            }
        }
        let mut this = Self { components: PrimaryMap::new(), scc_of: SecondaryMap::new() };
        // Kosaraju's algorithm, unlike petgraph's Tarjan, does not recurse. It lists callees first.
        for group in petgraph::algo::kosaraju_scc(&graph) {
            let scc = this.components.next_key();
            let mut members: SmallVec<_> = group.iter().map(|&node| graph[node]).collect();
            members.sort_unstable();
            for &member in &members {
                this.scc_of[member] = scc.into();
            }
            let targets = group.iter().flat_map(|&node| graph.neighbors(node));
            let mut below: SmallVec<_> = targets.filter_map(|to| this.scc_of(graph[to])).collect();
            below.sort_unstable();
            below.dedup();
            let is_cyclic = below.last() == Some(&scc);
            below.truncate(below.len() - usize::from(is_cyclic));
            this.components.push(Component { members, below, is_cyclic });
        }
        this
    }

    /// The number of SCCs.
    pub fn len(&self) -> usize {
        self.components.len()
    }

    /// Whether there are no functions.
    pub fn is_empty(&self) -> bool {
        self.components.is_empty()
    }

    /// The SCCs, callees first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Scc> + use<> {
        self.components.keys()
    }

    /// The SCC of `function`, if it is in the graph.
    pub fn scc_of(&self, function: Symbol) -> Option<Scc> {
        self.scc_of[function].expand()
    }

    /// The functions of `scc`, in order.
    pub fn members(&self, scc: Scc) -> &[Symbol] {
        &self.components[scc].members
    }

    /// The other SCCs that `scc` has an edge to, in order.
    pub fn below(&self, scc: Scc) -> &[Scc] {
        &self.components[scc].below
    }

    /// Whether a member of `scc` can reach itself.
    pub fn is_cyclic(&self, scc: Scc) -> bool {
        self.components[scc].is_cyclic
    }

    /// The number of functions in the largest SCC.
    pub fn largest(&self) -> usize {
        self.components.values().map(|component| component.members.len()).max().unwrap_or(0)
    }

    pub(crate) fn below_indices(&self, index: usize) -> impl Iterator<Item = usize> {
        self.below(Scc::new(index)).iter().map(|scc| scc.index())
    }
}
