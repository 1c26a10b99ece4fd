//! Objects in classes that mean the same in every function: each node is merged with all its clones.

mod unread;

use clipo_analysis::{Access, StridedInterval};
use clipo_dsgraph::{Cell, Flags, Graph, Label, Node};
use clipo_ir::{Module, Symbol};
use clipo_manager::Scc;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;

use crate::TdDsa;
use crate::program::{Anchor, Program, Scope};

/// Half the width of the range that stands for an index without bounds.
const FAR: i64 = 1 << 40;

/// A set of objects that the program handles alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectClass(u32);
entity_impl!(ObjectClass, "class");

/// What is known of all the objects of a class.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClassFacts {
    /// Offsets that differ by a multiple of this are one place. With 0, offsets are exact.
    pub stride: u64,
    /// The data objects, each with the offset in the class of its first byte.
    pub data: Vec<(Symbol, i64)>,
    /// Besides the initial data and what stores put there, any byte may be zero (`calloc`, `memset` of 0).
    pub has_zeros: bool,
    /// It has a stack slot or an allocation whose bytes start as arbitrary ones.
    pub has_uninitialized: bool,
    /// A load may see such bytes: not every object is wholly written before its address goes anywhere.
    pub may_read_uninitialized: bool,
}

/// A partition of the program's objects. An access to a closed class never overlaps one to another
/// class, in any functions.
#[derive(Debug)]
pub struct ObjectClasses {
    analysis: TdDsa,
    nodes: ClassNodes,
    closed: FxHashMap<Node, ClassFacts>,
    /// The addresses that rewrites have made.
    new_addresses: FxHashMap<(Symbol, Value), (Anchor, StridedInterval)>,
    /// A rewrite has made a load that the graphs cannot place.
    has_lost_loads: bool,
}

/// A graph without fields, with a node for each accessed node of every graph.
#[derive(Debug)]
struct ClassNodes {
    graph: Graph,
    of_scc: PrimaryMap<Scc, SecondaryMap<Node, Option<Cell>>>,
    of_globals: SecondaryMap<Node, Option<Cell>>,
}

impl ClassNodes {
    fn new(program: &Program) -> Self {
        let graphs = &program.graphs;
        let mut graph = Graph::new(program.globals().word());
        let mut add_accessed = |source: &Graph| {
            let mut origins = SecondaryMap::new();
            for node in
                source.nodes().filter(|&node| source.flags(node).intersects(Flags::ACCESSED))
            {
                let origin = graph.add_node(source.flags(node));
                graph.add_stride(origin, source.stride(node).into());
                origins[node] = Some(origin);
            }
            origins
        };
        let of_scc: PrimaryMap<Scc, _> =
            graphs.sccs.iter().map(|(_, scc)| add_accessed(&scc.closed.graph)).collect();
        let of_globals = add_accessed(program.globals());
        let mut unify =
            |own: Option<Cell>, theirs: &SecondaryMap<Node, Option<Cell>>, cell: Cell| {
                if let Some((own, theirs)) = own.zip(theirs[cell.node]) {
                    graph.unify(own, Cell { offset: cell.offset, ..theirs });
                }
            };
        for (scc, origins) in of_scc.iter() {
            graphs.homes(scc).for_each(|(node, home)| unify(origins[node], &of_globals, home));
        }
        for (closed, theirs) in graphs.closed().zip(of_scc.values().chain([&of_globals])) {
            for instance in &closed.instances {
                let Some(callee) = graphs.sccs.condensation().scc_of(instance.callee) else {
                    continue;
                };
                let summarized = &graphs.sccs[callee].summarized;
                let origins = &of_scc[callee];
                for &(node, image) in &instance.images {
                    unify(
                        origins[summarized[node.as_u32() as usize]],
                        theirs,
                        closed.graph.resolve(image),
                    );
                }
            }
        }
        graph.tidy();
        Self { graph, of_scc, of_globals }
    }

    fn cell(&self, origins: &SecondaryMap<Node, Option<Cell>>, cell: Cell) -> Option<Cell> {
        Some(self.graph.resolve(Cell { offset: cell.offset, ..origins[cell.node]? }))
    }

    fn anchored(&self, scope: &Scope<'_>, anchor: Anchor) -> Option<Cell> {
        match anchor {
            Anchor::Global(cell) => self.cell(&self.of_globals, cell),
            Anchor::Local(cell) => {
                let cell = scope.graph().closed.graph.resolve(cell.renumbered(scope.member.base));
                self.cell(&self.of_scc[scope.scc], cell)
            }
        }
    }

    fn closed_classes(&self, globals: &Graph) -> FxHashMap<Node, ClassFacts> {
        let is_closed = |flags: Flags| {
            flags.contains(Flags::OBJECT)
                && !flags.intersects(Flags::EXPOSED | Flags::OVERWRITTEN | Flags::CODE)
        };
        let facts = |node| ClassFacts {
            stride: self.graph.stride(node).into(),
            data: Vec::new(),
            has_uninitialized: self.graph.flags(node).contains(Flags::UNINITIALIZED),
            may_read_uninitialized: self.graph.flags(node).contains(Flags::READ_UNWRITTEN),
            has_zeros: self.graph.flags(node).contains(Flags::HOLDS_ZEROS),
        };
        let closed = self.graph.nodes().filter(|&node| is_closed(self.graph.flags(node)));
        let mut classes: FxHashMap<_, _> = closed.map(|node| (node, facts(node))).collect();
        for &(cell, label) in globals.labels() {
            if let (Label::Data(data), Some(start)) = (label, self.cell(&self.of_globals, cell))
                && let Some(facts) = classes.get_mut(&start.node)
            {
                facts.data.push((data, start.offset.into()));
            }
        }
        classes
    }
}

impl ObjectClasses {
    pub(crate) fn new(analysis: &TdDsa, module: &Module) -> Self {
        let nodes = ClassNodes::new(&analysis.program);
        let mut closed = nodes.closed_classes(analysis.program.globals());
        let mut has_lost_loads = false;
        let mut new_addresses = FxHashMap::default();
        for (function, body) in
            module.bodies().filter(|&(function, _)| analysis.rewritten.contains(function))
        {
            let scope = analysis.scope(function);
            for access in body.insts().filter_map(|inst| Access::of(body.func(), inst)) {
                let located = scope.and_then(|scope| {
                    let located =
                        scope.locate(&analysis.ancestry, function, body, access.address)?;
                    nodes.anchored(&scope, located.0).map(|_| located)
                });
                match located {
                    Some(located) => _ = new_addresses.insert((function, access.address), located),
                    None if access.writes() => closed.clear(),
                    None => has_lost_loads = true,
                }
            }
        }
        // An object that was analysed stands for itself unless it was deleted, and for its copies.
        let mut heirs = FxHashMap::<_, Vec<_>>::default();
        for (data, _) in module.symbols().data_objects() {
            heirs.entry(analysis.ancestry.symbol(data)).or_default().push(data);
        }
        for facts in closed.values_mut() {
            // A rewrite may have turned a zeroed allocation into a slot and stores.
            facts.has_uninitialized |= facts.has_zeros && !analysis.rewritten.is_empty();
            let heirs_of = |&(data, start): &(Symbol, i64)| {
                heirs.get(&Some(data)).into_iter().flatten().map(move |&heir| (heir, start))
            };
            facts.data = facts.data.iter().flat_map(heirs_of).collect();
        }
        Self { analysis: analysis.clone(), nodes, closed, new_addresses, has_lost_loads }
    }

    /// Where the address `value` of an access in `function` points: a class, an offset in it, and how
    /// many bytes beyond that it may be instead (0 for one exact place). `None` if it is in no closed
    /// class or is not known. Offsets are to be taken modulo the class's stride.
    pub fn place(&self, function: Symbol, value: Value) -> Option<(ObjectClass, i64, u64)> {
        let scope = self.analysis.scope(function)?;
        let (anchor, spread) = match scope.local.place(value) {
            Some(place) => (Anchor::Local(place.cell), place.spread),
            None => *self.new_addresses.get(&(function, value))?,
        };
        let cell = self.nodes.anchored(&scope, anchor)?;
        let stride = self.closed.get(&cell.node)?.stride;
        let class = ObjectClass(cell.node.as_u32());
        let offset = spread.first.wrapping_add(cell.offset.into());
        Some(match spread.span {
            _ if spread.stride.is_multiple_of(stride) => (class, offset, 0),
            Some(span) if span < FAR as u64 => (class, offset, span),
            _ => (class, -FAR, 2 * FAR as u64),
        })
    }

    /// The facts of a closed class: one whose bytes change only through store and atomic instructions
    /// for which [`place`](Self::place) gives this class. Its other bytes are uninitialized.
    pub fn closed(&self, class: ObjectClass) -> Option<&ClassFacts> {
        self.closed.get(&Node::from_u32(class.0))
    }
}
