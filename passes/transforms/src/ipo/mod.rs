//! Interprocedural rewrites.

mod cold_calls;
mod dead_fields;
mod deadargs;
mod devirt;
mod globaldce;
mod globalopt;
mod inline;
mod roots;
mod specialize;
mod split_pairs;

pub use cold_calls::ColdCalls;
pub use dead_fields::DeadFields;
pub use deadargs::DeadArgs;
pub use devirt::Devirt;
pub use globaldce::GlobalDce;
pub use globalopt::GlobalOpt;
pub use inline::Inline;
pub use specialize::Specialize;
pub use split_pairs::SplitPairs;
