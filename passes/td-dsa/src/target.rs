//! Where a value points once all callers are known, and when two such places may overlap.

use clipo_analysis::StridedInterval;
use clipo_dsgraph::{Cell, Flags, Graph, Node};

/// A node as one function sees it. Two that differ share no object, except through homes and unknown code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Region {
    /// A node of the bottom-up graph that no caller can reach.
    Private(Node),
    /// A node that callers can reach, in the graph of their facts.
    Passed(Node),
    /// A node of the globals graph.
    Global(Node),
}

/// The cells of the globals graph at which a node's origin may be.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Homes<'a> {
    One(Cell),
    Some(&'a [Cell]),
    /// Too many to list.
    Anywhere,
}

impl Homes<'_> {
    pub(crate) fn cells(&self) -> Option<&[Cell]> {
        match self {
            Self::One(cell) => Some(std::slice::from_ref(cell)),
            Self::Some(cells) => Some(cells),
            Self::Anywhere => None,
        }
    }
}

/// The places that one value may point to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target<'a> {
    pub(crate) region: Region,
    /// The distances from the node's origin, the node's own stride included.
    pub(crate) offsets: StridedInterval,
    /// The distance that the value's own cell has.
    pub(crate) offset: i32,
    pub(crate) flags: Flags,
    pub(crate) homes: Homes<'a>,
}

impl<'a> Target<'a> {
    /// The target for a resolved `cell` of `graph`.
    pub(crate) fn new(region: Region, graph: &Graph, cell: Cell, homes: Homes<'a>) -> Self {
        let offsets = StridedInterval::multiples(graph.stride(cell.node).into())
            .plus(StridedInterval::constant(cell.offset.into()));
        let mut flags = graph.flags(cell.node);
        if flags.has_literal_address() {
            flags |= Flags::FROM_OUTSIDE;
        }
        if matches!(region, Region::Global(_)) {
            flags |= Flags::SHARED;
        }
        Self { region, offsets, offset: cell.offset, flags, homes }
    }

    /// The target for a resolved cell of the globals graph.
    pub(crate) fn global(globals: &Graph, cell: Cell) -> Self {
        Self::new(Region::Global(cell.node), globals, cell, Homes::One(cell.node.into()))
    }

    pub(crate) fn plus(self, distances: StridedInterval) -> Self {
        Self { offsets: self.offsets.plus(distances), ..self }
    }

    /// Whether the value may be one from outside.
    pub(crate) fn is_unknown(&self) -> bool {
        self.flags.contains(Flags::UNKNOWN)
    }

    /// Whether both may point into one object.
    pub(crate) fn may_share(&self, other: &Self) -> bool {
        self.may_meet(other, |_| true)
    }

    /// Whether both may point into one object, with `other` at a distance from `self` that `is_near`.
    pub(crate) fn may_meet(&self, other: &Self, is_near: impl Fn(StridedInterval) -> bool) -> bool {
        // A value from outside may point anywhere in any exposed object.
        let reaches = |a: &Self, b: &Self| a.is_unknown() && b.flags.intersects(Flags::EXPOSED);
        if reaches(self, other) || reaches(other, self) {
            return true;
        }
        let distances = || other.offsets.plus(self.offsets.times(-1));
        if self.region == other.region && is_near(distances()) {
            return true;
        }
        if !(self.flags & other.flags).contains(Flags::SHARED) {
            return false;
        }
        // A node has the flags of all its homes, so it cannot be at home in a node that has others.
        let may_include = |a: &Self, b: &Self| {
            let kinds = b.flags & (Flags::WRITABLE | Flags::HEAP | Flags::GLOBAL | Flags::CODE);
            !matches!(b.region, Region::Global(_)) || a.flags.contains(kinds)
        };
        let (Some(own), Some(theirs)) = (self.homes.cells(), other.homes.cells()) else {
            return may_include(self, other) && may_include(other, self);
        };
        own.iter().any(|own| {
            let mut together = theirs.iter().filter(|theirs| theirs.node == own.node);
            together.any(|theirs| {
                is_near(distances().plus(StridedInterval::constant(
                    i64::from(theirs.offset) - i64::from(own.offset),
                )))
            })
        })
    }
}
