//! The traits that analyses implement. A type that implements one is the analysis's result.
//!
//! They and [`Context`] name each other, since an analysis asks its context for other analyses.

use clipo_ir::{Module, Symbol};

use crate::{Context, ReportRequest, Upkeep};

/// A fact about the whole module.
pub trait ModuleAnalysis: Send + Sync + Sized + 'static {
    /// Its name in pipelines and statistics.
    const NAME: &'static str;

    /// Computes the result from what `cx` gives, and from nothing else.
    fn compute(cx: &Context<'_>) -> Self;

    /// Whether all that was computed from `old` would come out the same from `self`.
    fn same_as(&self, _old: &Self) -> bool {
        false
    }

    /// Return [`Upkeep::by_hooks`] to survive transforms.
    fn upkeep() -> Upkeep<Self> {
        Upkeep::none()
    }

    /// Where a bound on its cost made the result coarser, and how. A pipeline that names the analysis
    /// makes remarks of these.
    fn limits_reached(&self) -> Vec<(Symbol, String)> {
        Vec::new()
    }

    /// Figures for the statistics.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// The result for people or tools to read, if it can be shown in the requested format.
    fn report(&self, _module: &Module, _request: &ReportRequest) -> Option<String> {
        None
    }
}

/// A fact about one function.
pub trait FunctionAnalysis: Send + Sync + Sized + 'static {
    /// Its name in statistics.
    const NAME: &'static str;

    /// Computes the result for a defined function.
    fn compute(cx: &Context<'_>, function: Symbol) -> Self;

    /// Whether all that was computed from `old` would come out the same from `self`.
    fn same_as(&self, _old: &Self) -> bool {
        false
    }
}
