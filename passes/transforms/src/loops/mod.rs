//! Rewrites that make loops, and put them in canonical form.

mod hot_paths;
mod rotate;
mod tail_recursion;

pub use hot_paths::HotPaths;
pub use rotate::Rotate;
pub use tail_recursion::TailRecursion;
