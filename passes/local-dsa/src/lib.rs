//! The local phase of Data Structure Analysis: one graph for each function.

use clipo_manager::{Context, ModuleAnalysis};

/// The result.
#[derive(Debug)]
pub struct LocalDsa;

impl ModuleAnalysis for LocalDsa {
    const NAME: &'static str = "local-dsa";

    fn compute(_: &Context<'_>) -> Self {
        Self
    }
}
