//! Control flow: edges, block order, dominators and loops.

mod cfg;
mod cold;
mod dominators;
mod edges;
mod graph;
mod loops;

pub use cfg::Cfg;
pub use cold::cold_blocks;
pub use dominators::Dominators;
pub use edges::{
    Args, Edge, destinations, edges_of, replace_with_jump, split_after, split_edge, terminator,
};
pub use graph::FlowGraph;
pub use loops::{Loop, Loops};
