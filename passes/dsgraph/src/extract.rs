//! Copying the live part of a graph into a new one, which drops dead nodes.
//!
//! Nodes are numbered in the order met, so graphs of the same shape compare equal.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use crate::{Cell, Field, Flags, Graph, Node};

/// How far an extraction goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// To all that is reachable.
    Whole,
    /// To the first shared node, of which only the leading label is kept.
    UpToShared,
}

/// An extraction in progress.
#[derive(Debug)]
pub struct Extraction<'a> {
    source: &'a Graph,
    numbers: SecondaryMap<Node, PackedOption<Node>>,
    originals: Vec<Node>,
}

impl<'a> Extraction<'a> {
    /// Starts on a tidy graph.
    pub fn new(source: &'a Graph) -> Self {
        Self { source, numbers: SecondaryMap::new(), originals: Vec::new() }
    }

    /// Keeps `cell`, and gives what it will be in the new graph.
    pub fn keep(&mut self, cell: Cell) -> Cell {
        let cell = self.source.resolve(cell);
        let node = self.numbers[cell.node].expand().unwrap_or_else(|| {
            self.originals.push(cell.node);
            Node::new(self.originals.len() - 1)
        });
        self.numbers[cell.node] = node.into();
        match self.source.nodes[cell.node].stride {
            0 => Cell { node, ..cell },
            stride => Cell { node, offset: cell.offset.rem_euclid(stride as i32) },
        }
    }

    /// The new graph, which is tidy, and the original of each of its nodes.
    pub fn finish(mut self, extent: Extent) -> (Graph, Vec<Node>) {
        let source = self.source;
        let mut graph = source.emptied();
        graph.nodes.reserve(self.originals.len());
        while let Some(&original) = self.originals.get(graph.capacity()) {
            let data = &source.nodes[original];
            let is_shared = data.flags.contains(Flags::SHARED);
            let is_boundary = is_shared && extent == Extent::UpToShared;
            let node = graph.add_node(if is_boundary { Flags::SHARED } else { data.flags }).node;
            if is_shared {
                let labels = source.labels_of(original).iter();
                let labels = labels.take(if is_boundary { 1 } else { usize::MAX });
                graph.labels.extend(labels.map(|&(cell, label)| (Cell { node, ..cell }, label)));
            }
            if is_boundary {
                continue;
            }
            if data.flags.contains(Flags::CODE) {
                graph
                    .functions
                    .extend(source.functions_of(original).map(|function| (node, function)));
            }
            graph.nodes[node].stride = data.stride;
            graph.nodes[node].fields = data
                .fields
                .iter()
                .map(|field| Field { link: self.keep(field.link), ..*field })
                .collect();
        }
        (graph, self.originals)
    }
}
