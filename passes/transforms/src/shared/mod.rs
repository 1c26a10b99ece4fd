//! What the rewrites share: views of the control flow, and edits that several of them make.
#![allow(dead_code, unused_imports)]

mod cfg;
mod dead_code;
mod dominators;
mod edges;
mod loops;
mod quirks;

pub(crate) use cfg::Cfg;
pub(crate) use dead_code::{
    DeadCode, is_pure, is_removable, remove_dead_code, remove_unreachable_blocks, retain_params,
};
pub(crate) use dominators::Dominators;
pub(crate) use edges::{Args, Edge, edges_of, replace_with_jump, split_after, split_edge};
pub(crate) use loops::{Loop, Loops};
pub(crate) use quirks::{Quirks, observed_slots};
