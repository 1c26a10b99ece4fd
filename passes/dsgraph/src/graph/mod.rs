//! What a points-to graph says of its nodes.

mod unify;

use clipo_ir::{Assumption, Symbol, Symbols};
use cranelift_codegen::entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Cell, Field, Flags, Label, Node};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeData {
    /// Where this node's origin is. It is the node itself until it is merged into another.
    pub(crate) forward: Cell,
    pub(crate) flags: Flags,
    pub(crate) stride: u32,
    pub(crate) fields: SmallVec<[Field; 1]>,
}

/// A step that a change has made necessary. They are queued, so that nothing recurses.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Unify(Cell, Cell),
    Mark(Cell, Flags),
}

/// A DS graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    pub(crate) nodes: PrimaryMap<Node, NodeData>,
    /// In a tidy graph these two are sorted, and name only live nodes.
    pub(crate) labels: Vec<(Cell, Label)>,
    pub(crate) functions: Vec<(Node, Symbol)>,
    by_label: FxHashMap<Label, Cell>,
    word: i32,
    /// No access moves or changes a part of an address.
    has_whole_pointers: bool,
    steps: Vec<Step>,
}

/// Flags, strides and fields are those of the node that the argument was merged into.
impl Graph {
    /// An empty graph for a machine whose addresses have `word` bytes.
    pub fn new(word: u32) -> Self {
        Self {
            nodes: PrimaryMap::new(),
            labels: Vec::new(),
            functions: Vec::new(),
            by_label: FxHashMap::default(),
            word: word as i32,
            has_whole_pointers: false,
            steps: Vec::new(),
        }
    }

    /// An empty graph for a module with these symbols.
    pub fn for_module(symbols: &Symbols) -> Self {
        let has_whole_pointers = symbols.assumes(Assumption::WholePointers);
        Self { has_whole_pointers, ..Self::new(symbols.target().pointer_type().bytes()) }
    }

    /// An empty graph for the same module.
    pub fn emptied(&self) -> Self {
        Self { has_whole_pointers: self.has_whole_pointers, ..Self::new(self.word()) }
    }

    /// The flags of what is held in memory that is accessed in parts of words.
    pub fn torn(&self) -> Flags {
        if self.has_whole_pointers { Flags::NUMBER } else { Flags::TORN }
    }

    /// The flags of memory of which any bytes may be overwritten with numbers.
    pub fn smeared(&self) -> Flags {
        if self.has_whole_pointers { Flags::HOLDS_NUMBERS } else { Flags::SMEARED }
    }

    /// The number of bytes in an address.
    pub fn word(&self) -> u32 {
        self.word as u32
    }

    /// How many nodes were ever made, for sizing tables.
    pub fn capacity(&self) -> usize {
        self.nodes.len()
    }

    /// The nodes that have not been merged into others.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.nodes.iter().filter(|(node, data)| data.forward.node == *node).map(|(node, _)| node)
    }

    /// The node that `node` is now part of.
    pub fn root(&self, mut node: Node) -> Node {
        while self.nodes[node].forward.node != node {
            node = self.nodes[node].forward.node;
        }
        node
    }

    /// `cell` in terms of a live node. The graph must be [tidy](Self::tidy).
    pub fn resolve(&self, cell: Cell) -> Cell {
        let origin = self.nodes[cell.node].forward;
        debug_assert_eq!(self.root(cell.node), origin.node);
        Cell { node: origin.node, offset: origin.offset.wrapping_add(cell.offset) }
    }

    /// What may be true of a node.
    pub fn flags(&self, node: Node) -> Flags {
        self.nodes[self.root(node)].flags
    }

    /// Offsets that differ by a multiple of this are one place. It is 0 where offsets are exact.
    pub fn stride(&self, node: Node) -> u32 {
        self.nodes[self.root(node)].stride
    }

    /// A node's fields.
    pub fn fields(&self, node: Node) -> &[Field] {
        &self.nodes[self.root(node)].fields
    }

    /// Every label with its cell.
    pub fn labels(&self) -> &[(Cell, Label)] {
        &self.labels
    }

    /// The labels of a live node of a tidy graph.
    pub fn labels_of(&self, node: Node) -> &[(Cell, Label)] {
        let rest = &self.labels[self.labels.partition_point(|(cell, _)| cell.node < node)..];
        &rest[..rest.partition_point(|(cell, _)| cell.node == node)]
    }

    /// Every function that some node has, with that node.
    pub fn functions(&self) -> &[(Node, Symbol)] {
        &self.functions
    }

    /// The functions of a live node of a tidy graph, in order.
    pub fn functions_of(&self, node: Node) -> impl ExactSizeIterator<Item = Symbol> {
        let rest = &self.functions[self.functions.partition_point(|&(other, _)| other < node)..];
        rest[..rest.partition_point(|&(other, _)| other == node)]
            .iter()
            .map(|&(_, function)| function)
    }

    /// The data objects and functions of a live node of a tidy graph.
    pub fn symbols_of(&self, node: Node) -> impl Iterator<Item = Symbol> {
        let data = self.labels_of(node).iter().filter_map(|&(_, label)| match label {
            Label::Data(symbol) => Some(symbol),
            _ => None,
        });
        data.chain(self.functions_of(node))
    }

    /// The cell that has `label`. It is not known in a graph that was extracted from another.
    pub fn labelled(&self, label: Label) -> Option<Cell> {
        self.by_label.get(&label).copied()
    }

    /// A copy in which no node has `flags`, which must be ones that nothing follows from.
    pub fn without(&self, flags: Flags) -> Self {
        let mut copy = self.clone();
        copy.nodes.values_mut().for_each(|data| data.flags -= flags);
        copy
    }

    /// Visits the live nodes that `start` reaches, going on from those for which `enter` says so.
    pub fn walk(&self, start: impl IntoIterator<Item = Cell>, mut enter: impl FnMut(Node) -> bool) {
        let mut pending: SmallVec<[Node; 16]> = start.into_iter().map(|cell| cell.node).collect();
        while let Some(node) = pending.pop() {
            let node = self.root(node);
            if enter(node) {
                pending.extend(self.nodes[node].fields.iter().map(|field| field.link.node));
            }
        }
    }
}
