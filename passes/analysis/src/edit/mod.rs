//! Edits that several rewrites make. None asks for leave: each is part of a rewrite that has it.

mod calls;
mod dead_code;
mod duplicate;
mod ssa;

pub use calls::{call_directly, import_callee};
pub use dead_code::{DeadCode, remove_dead_code, remove_unreachable_blocks, replace_params};
pub use duplicate::Duplicates;
pub use ssa::SsaBuilder;
