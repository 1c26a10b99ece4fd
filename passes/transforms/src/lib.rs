//! Inlining, scalar replacement, memory optimization and clipo's other rewrites.

mod alias_regions;
mod copies;
mod deadargs;
mod devirt;
mod globaldce;
mod globalopt;
mod heap2stack;
mod inline;
mod layout;
mod memopt;
mod rotate;
mod select;
mod shared;
mod simplify;
mod specialize;
mod sroa;
mod tail_recursion;

pub use alias_regions::AliasRegions;
pub use copies::SmallCopies;
pub use deadargs::DeadArgs;
pub use devirt::Devirt;
pub use globaldce::GlobalDce;
pub use globalopt::GlobalOpt;
pub use heap2stack::HeapToStack;
pub use inline::Inline;
pub use layout::Layout;
pub use memopt::MemOpt;
pub use rotate::Rotate;
pub use select::IfConvert;
pub use simplify::Simplify;
pub use specialize::Specialize;
pub use sroa::Sroa;
pub use tail_recursion::TailRecursion;
