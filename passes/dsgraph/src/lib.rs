//! The points-to graph of Data Structure Analysis (Lattner, Lenharth and Adve, PLDI 2007), for an IR in which
//! any value may be an address.
//!
//! A *node* is a set of objects, each lined up at some offset, together with the values that point
//! into them. A [`Cell`] is a node and an offset. A [`Field`] is a range of a node's bytes, with a link
//! to the cell of whatever is stored there. Numbers have nodes too: those hold no objects.
//!
//! Invariants:
//! - A value of cell `(n, k)` points `k` bytes into `n`, give or take a multiple of `n`'s stride.
//! - The fields of a node are sorted and disjoint, and with a stride they lie within it.
//! - A link has the flags that it [inherits](Flags::inherited) from its node.
//! - Facts only grow: nodes merge, flags are added and strides shrink.
//!
//! This crate serves the three phases. Its interface is not part of what `clipo` promises.

mod cell;
mod constraint;
mod embed;
mod extract;
mod field;
mod flags;
mod graph;
mod picture;

pub use cell::{Cell, Label, Node};
pub use constraint::{CallId, IndirectCall, Interface, Join};
pub use embed::Embedding;
pub use extract::{Extent, Extraction};
pub use field::{AccessTypes, Field, TO_THE_END};
pub use flags::Flags;
pub use graph::Graph;
pub use picture::Picture;
