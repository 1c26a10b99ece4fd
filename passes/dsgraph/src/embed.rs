//! Cloning: laying the reachable part of one graph over another.

use cranelift_codegen::entity::SecondaryMap;

use crate::{Cell, Flags, Graph, Node};

/// A map from the nodes of a source graph to cells of a destination, which grows as cells are bound.
///
/// A source node is laid over whatever the destination already has in its place, so a node is made
/// only where the destination has none. One `Embedding` serves many clones in turn.
#[derive(Clone, Debug, Default)]
pub struct Embedding {
    images: SecondaryMap<Node, Option<Cell>>,
    mapped: Vec<(Node, Cell)>,
    /// How many of `mapped` have had their facts copied.
    copied: usize,
}

impl Embedding {
    /// Maps `cell` of the source, a tidy graph, to `onto`, or else to anywhere, and gives its image.
    pub fn bind(&mut self, graph: &mut Graph, cell: Cell, onto: Option<Cell>) -> Cell {
        if let Some(origin) = self.images[cell.node] {
            let image = graph.shift(origin, cell.offset.into());
            onto.inspect(|&onto| graph.unify(image, onto));
            return image;
        }
        let image = onto.unwrap_or_else(|| graph.add_node(Flags::empty()));
        let origin = graph.shift(image, -i64::from(cell.offset));
        self.images[cell.node] = Some(origin);
        self.mapped.push((cell.node, origin));
        image
    }

    /// Copies all that the bound cells reach, without the flags `dropped`. Gives each source node
    /// with the image of its origin, and is then ready for another clone.
    pub fn finish(
        &mut self,
        graph: &mut Graph,
        source: &Graph,
        dropped: Flags,
    ) -> Vec<(Node, Cell)> {
        while let Some(&(node, origin)) = self.mapped.get(self.copied) {
            self.copied += 1;
            let data = &source.nodes[node];
            graph.mark(origin, data.flags - dropped);
            graph.add_stride(origin, data.stride.into());
            if data.flags.contains(Flags::CODE) {
                source.functions_of(node).for_each(|function| graph.add_function(origin, function));
            }
            if data.flags.contains(Flags::SHARED) {
                for &(cell, label) in source.labels_of(node) {
                    let image = graph.shift(origin, cell.offset.into());
                    graph.add_label(image, label);
                }
            }
            for field in &data.fields {
                let start = graph.shift(origin, field.start.into());
                let known =
                    self.images[field.link.node].map(|_| self.bind(graph, field.link, None));
                let link = graph.link(start, field.size(), field.types, known);
                if known.is_none() {
                    self.bind(graph, field.link, Some(link));
                }
            }
        }
        self.copied = 0;
        self.mapped.iter().for_each(|&(node, _)| self.images[node] = None);
        let mapped = self.mapped.clone();
        self.mapped.clear();
        mapped
    }
}
