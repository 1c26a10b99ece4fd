//! The defence against miscompiles: a program generator, an execution checker, and campaigns that
//! run both over many seeds. `docs/testing.md` says how to use them.

pub mod campaign;
pub mod checker;
mod exceptions;
pub mod generate;
mod machine;
mod training;
mod trial;
#[cfg(test)]
mod upkeep;
mod watch;

pub use machine::{Arch, Features};
pub use training::profile_of;
pub use trial::random_pipeline;
pub use watch::compare_accesses;
