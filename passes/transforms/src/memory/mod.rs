//! Rewrites that take values out of memory.

mod allocation;
mod heap2stack;
mod memopt;
mod small_copies;
mod sroa;
mod unbox;

pub use heap2stack::HeapToStack;
pub use memopt::MemOpt;
pub use small_copies::SmallCopies;
pub(crate) use small_copies::{Width, expand_small_copies};
pub use sroa::Sroa;
pub(crate) use sroa::{promote_and_simplify, promote_quickly};
pub use unbox::Unbox;
