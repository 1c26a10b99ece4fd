//! The names of places in a graph.

use clipo_ir::Symbol;
use cranelift_codegen::entity::entity_impl;

/// A node of one graph.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(u32);
entity_impl!(Node, "n");

/// A place in a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    /// The node, which may since have been merged into another.
    pub node: Node,
    /// The distance from the node's origin.
    pub offset: i32,
}

impl From<Node> for Cell {
    fn from(node: Node) -> Self {
        Self { node, offset: 0 }
    }
}

/// A name for a cell that means the same in every graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    /// The start of a data object.
    Data(Symbol),
    /// The C library's own memory.
    Library,
    /// A nameless cell that the SCC of this function gave to the globals graph.
    Exported(Symbol, u32),
}

impl Cell {
    /// This cell, in the graph to which its own was [appended](crate::Graph::append) at `base`.
    pub fn renumbered(self, base: u32) -> Self {
        Self { node: Node(self.node.0 + base), offset: self.offset }
    }
}
