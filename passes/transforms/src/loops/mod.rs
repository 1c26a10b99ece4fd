//! Rewrites that make loops, and put them in canonical form.

mod rotate;
mod tail_recursion;

pub use rotate::Rotate;
pub use tail_recursion::TailRecursion;
