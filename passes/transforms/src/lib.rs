//! Inlining, scalar replacement, memory optimization and clipo's other rewrites.

mod shared;
