//! What the rewrites share: views of the control flow, and edits that several of them make.
#![allow(dead_code, unused_imports)]

mod calls;
mod cfg;
mod dead_code;
mod dominators;
mod edges;
mod loops;
mod quirks;
mod regions;
mod sets;

pub(crate) use calls::{call_directly, import_callee};
pub(crate) use cfg::Cfg;
pub(crate) use dead_code::{
    DeadCode, is_pure, is_removable, remove_dead_code, remove_unreachable_blocks, retain_params,
};
pub(crate) use dominators::Dominators;
pub(crate) use edges::{Args, Edge, edges_of, replace_with_jump, split_after, split_edge};
pub(crate) use loops::{Loop, Loops};
pub(crate) use quirks::{Quirks, observed_slots};
pub(crate) use regions::{drop_own_regions, has_foreign_regions, is_own_region, own_region};
pub(crate) use sets::set_of;
