//! Control flow: edges, block order, dominators, loops, frequencies and liveness.

mod cfg;
mod cold;
mod dominators;
mod edges;
mod frequency;
mod graph;
mod liveness;
mod loops;
mod probability;

pub use cfg::Cfg;
pub use cold::cold_blocks;
pub use dominators::Dominators;
pub use edges::{
    Args, Edge, block_before, destinations, edges_of, replace_with_jump, split_after, split_edge,
    terminator,
};
pub use frequency::Frequencies;
pub use graph::FlowGraph;
pub use liveness::{Liveness, Point, Span};
pub use loops::{Loop, Loops};
