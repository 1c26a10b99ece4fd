//! A cell together with what a variable index may add to it.
//!
//! The index stays with the value for as long as it can. Only when the value is stored, passed or
//! merged with another does its stride spread to the whole node.

use clipo_analysis::StridedInterval;
use clipo_dsgraph::{AccessTypes, Cell, Graph, TO_THE_END};

/// An array with no more elements than this gets a field for each.
const FEW_ELEMENTS: u64 = 16;
/// A bound further out than this says nothing about the fields nearby.
const NEARBY: u64 = 1 << 24;

/// The places `cell + k` for each `k` of `spread`, which starts at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexedCell {
    /// The first place, or with an unbounded spread any of them.
    pub cell: Cell,
    /// The distances from it.
    pub spread: StridedInterval,
}

impl From<Cell> for IndexedCell {
    fn from(cell: Cell) -> Self {
        Self { cell, spread: StridedInterval::ZERO }
    }
}

impl IndexedCell {
    /// The places that adding any of `index` may lead to.
    pub(crate) fn plus(self, graph: &mut Graph, index: StridedInterval) -> Self {
        let mut spread = self.spread.plus(index);
        let may_wrap = graph.word() < 8 && spread.span.is_some_and(|span| span > NEARBY);
        if spread.stride != 0 && (spread.first.unsigned_abs() > NEARBY || may_wrap) {
            spread.first = spread.first.rem_euclid(spread.stride as i64);
            spread.span = None;
        }
        let cell = graph.shift(self.cell, std::mem::take(&mut spread.first));
        Self { cell, spread }
    }

    /// The one cell that stands for all the places, once their node has the stride.
    pub(crate) fn settle(self, graph: &mut Graph) -> Cell {
        graph.add_stride(self.cell, self.spread.stride);
        self.cell
    }

    /// What the `size` bytes at any of the places hold. If `value` is given, it is among that.
    pub(crate) fn link(
        self,
        graph: &mut Graph,
        size: i32,
        types: AccessTypes,
        value: Option<Cell>,
    ) -> Cell {
        let word = u64::from(graph.word());
        let stride = self.spread.stride;
        match self.spread.span {
            Some(0) => graph.link(self.cell, size, types, value),
            Some(span) if span / stride < FEW_ELEMENTS => {
                let first = graph.link(self.cell, size, types, value);
                for distance in (stride..=span).step_by(stride as usize) {
                    let element = graph.shift(self.cell, distance as i64);
                    graph.link(element, size, types, Some(first));
                }
                first
            }
            // One long field spares those before the array, and costs nothing unless the elements have
            // other fields that hold addresses.
            Some(span) if stride <= size as u64 || !stride.is_multiple_of(word) => {
                let extent = i32::try_from(span + size as u64).unwrap_or(TO_THE_END);
                let link = graph.link(self.cell, extent, types, value);
                if !stride.is_multiple_of(word) {
                    graph.mark(link, graph.torn());
                }
                link
            }
            _ => {
                let cell = self.settle(graph);
                graph.link(cell, size, types, value)
            }
        }
    }

    /// All that is stored from here to the end of the objects, in pieces of any size.
    pub(crate) fn contents(self, graph: &mut Graph) -> Cell {
        let link = self.link(graph, TO_THE_END, AccessTypes::NONE, None);
        graph.mark(link, graph.torn());
        link
    }
}
