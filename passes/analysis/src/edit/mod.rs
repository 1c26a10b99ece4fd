//! Edits that several rewrites make. None asks for leave: each is part of a rewrite that has it.

mod calls;
mod dead_code;
mod duplicate;
mod opaque;
mod ssa;
mod subnormals;
mod versions;

pub use calls::{call_directly, import_callee};
pub use dead_code::{
    DeadCode, remove_dead_code, remove_unreachable_blocks, replace_params, retain_params,
};
pub use duplicate::Duplicates;
pub use opaque::{has_zero, opaque_copies, zero};
pub use ssa::SsaBuilder;
pub use subnormals::{hide_subnormals, operations_on_subnormals};
pub use versions::Versions;
