//! The traits that analyses implement. A type that implements one is the analysis's result.

use clipo_ir::{Item, Module, Symbol};

use crate::{Context, ReportRequest, SccContext, Upkeep};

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

/// A fact about a group of functions that call or take the address of each other, computed bottom-up.
pub trait SccAnalysis: Send + Sync + Sized + 'static {
    /// Its name in statistics.
    const NAME: &'static str;

    /// Computes the result for the functions of `cx`.
    fn compute(cx: &SccContext<'_, Self>) -> Self;

    /// Whether callers would get the same results from `self` as they did from `old`.
    fn same_summary_as(&self, _old: &Self) -> bool {
        false
    }
}

/// How a result follows the edits of a transform. It may get coarser, but never wrong.
pub trait Hooks: Clone {
    /// Forgets a value, function or data object.
    fn delete_value(&mut self, item: Item);

    /// Learns that all that is true of `from` is true of the new `to`.
    fn copy_value(&mut self, from: Item, to: Item);

    /// Called last, with the symbols that were rewritten, refined, copied into being or declared.
    /// They are sorted, and some may since have been deleted.
    fn catch_up(&mut self, _module: &Module, _changed: &[Symbol]) {}

    /// Says what `self` claims that `fresh`, computed anew from `module`, shows to be unsafe.
    fn check(&self, fresh: &Self, module: &Module) -> Result<(), String>;
}
