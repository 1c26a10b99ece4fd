//! Inlining, scalar replacement, memory optimization and clipo's other rewrites.

mod shared;

mod alias_regions;
mod deadargs;
mod devirt;
mod globaldce;
mod globalopt;
mod heap2stack;
mod memopt;
mod specialize;

pub use alias_regions::AliasRegions;
pub use deadargs::DeadArgs;
pub use devirt::Devirt;
pub use globaldce::GlobalDce;
pub use globalopt::GlobalOpt;
pub use heap2stack::HeapToStack;
pub use memopt::MemOpt;
pub use specialize::Specialize;
