//! What the rewrites share: views of the control flow, and edits that several of them make.

mod calls;
mod cfg;
mod cold;
mod dead_code;
mod dominators;
mod duplicate;
mod edges;
mod loops;
mod movable;
mod operands;
mod quirks;
mod regions;
mod sets;
mod ssa;

pub(crate) use calls::{call_directly, import_callee};
pub(crate) use cfg::Cfg;
pub(crate) use cold::cold_blocks;
pub(crate) use dead_code::{
    DeadCode, is_pure, is_removable, remove_dead_code, remove_unreachable_blocks, replace_params,
};
pub(crate) use dominators::Dominators;
pub(crate) use duplicate::Duplicates;
pub(crate) use edges::{Args, Edge, edges_of, replace_with_jump, split_after, split_edge};
pub(crate) use loops::{Loop, Loops};
pub(crate) use movable::{movable_address, pin_guarded_loads, plain_flags};
pub(crate) use operands::{
    constant_bits, copy_srcloc, definition, find_insts, for_each_resolved_operand, low_bits,
    map_operands, size_of,
};
pub(crate) use quirks::{Quirks, Setjmp, observed_slots};
pub(crate) use regions::{drop_own_regions, has_foreign_regions, is_own_region, own_region};
pub(crate) use sets::set_of;
pub(crate) use ssa::SsaBuilder;
