//! Inputs for benchmarks, and the comparison of clipo with its peers. `docs/benchmarks.md` is the
//! manual.

pub mod budget;
pub mod compare;
pub mod corpus;
pub mod embedding;
pub mod incremental;
pub mod jit;
pub mod loops;
pub mod lower;
pub mod probe;
pub mod programs;
pub mod raise;
pub mod replay;
pub mod shapes;
pub mod slowdowns;
mod tools;
pub mod yardstick;
