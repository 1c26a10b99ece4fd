//! How hard to optimize.

use std::fmt;

/// A pipeline for one balance of compile time, run time and size. It displays as that pipeline's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// For a JIT or a debug build: what gives the most for a fraction of Cranelift's own time.
    O1,
    /// The pipeline `default`.
    #[default]
    O2,
    /// Skips no phase and inlines more, whatever the time and the size.
    O3,
    /// Only what makes the code no larger.
    Os,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
