//! The bottom-up phase of Data Structure Analysis, and the resolved call graph.

use clipo_manager::{Context, ModuleAnalysis};

/// The result.
#[derive(Debug)]
pub struct BuDsa;

impl ModuleAnalysis for BuDsa {
    const NAME: &'static str = "bu-dsa";

    fn compute(_: &Context<'_>) -> Self {
        Self
    }
}
