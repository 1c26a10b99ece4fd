//! The results that transforms see, and their upkeep through edits.

use std::any::TypeId;
use std::sync::Arc;

use clipo_ir::{Edit, Item, Module, Symbol};
use rustc_hash::FxHashMap;

use crate::cache::{Cache, Erased, Session, downcast};
use crate::{AnalysisStats, Context, ModuleAnalysis};

/// A module analysis's result, with its type erased.
trait PreservedResult: Send + Sync {
    fn name(&self) -> &'static str;
    fn value(&self) -> Erased;
    /// Follows the edits, if it has hooks.
    fn replay(
        &mut self,
        cache: &Cache,
        module: &Module,
        edits: &[Edit],
        changed: &[Symbol],
    ) -> bool;
    fn check(&self, fresh: Session<'_>) -> Result<(), String>;
}

impl<A: ModuleAnalysis> PreservedResult for Arc<A> {
    fn name(&self) -> &'static str {
        A::NAME
    }

    fn value(&self) -> Erased {
        self.clone()
    }

    fn replay(
        &mut self,
        cache: &Cache,
        module: &Module,
        edits: &[Edit],
        changed: &[Symbol],
    ) -> bool {
        let Some((replay, _)) = A::upkeep().0 else { return false };
        cache.release(TypeId::of::<A>());
        replay(self, module, edits, changed);
        true
    }

    fn check(&self, fresh: Session<'_>) -> Result<(), String> {
        let Some((_, check)) = A::upkeep().0 else { return Ok(()) };
        check(self, &Context::new(fresh).analysis::<A>(), fresh.module)
    }
}

/// The results that the pipeline named or a transform asked for. All are consistent.
#[derive(Default)]
pub(crate) struct Preserved {
    results: Vec<(TypeId, Box<dyn PreservedResult>)>,
    stats: FxHashMap<&'static str, AnalysisStats>,
}

/// The symbols that `edits` touch, in order.
pub(crate) fn changed_symbols(edits: &[Edit]) -> Vec<Symbol> {
    let touched = |edit: &Edit| match *edit {
        Edit::DeleteValue(item) | Edit::CopyValue { to: item, .. } => match item {
            Item::Function(symbol) | Item::Data(symbol) => Some(symbol),
            _ => None,
        },
        Edit::Rewrite(symbol)
        | Edit::Refine(symbol)
        | Edit::Declare(symbol)
        | Edit::Replace(symbol) => Some(symbol),
        _ => None,
    };
    let mut symbols: Vec<_> = edits.iter().filter_map(touched).collect();
    symbols.sort_unstable();
    symbols.dedup();
    symbols
}

impl Preserved {
    pub(crate) fn peek<A: ModuleAnalysis>(&self) -> Option<Arc<A>> {
        let held = self.results.iter().find(|(id, _)| *id == TypeId::of::<A>());
        held.map(|(_, result)| downcast(result.value()))
    }

    /// The held result, or else an exact one, which is held from now on.
    pub(crate) fn get<A: ModuleAnalysis>(&mut self, session: Session<'_>) -> Arc<A> {
        if let Some(result) = self.peek() {
            self.stats.entry(A::NAME).or_default().reused += 1;
            return result;
        }
        let result = Context::new(session).analysis::<A>();
        self.results.push((TypeId::of::<A>(), Box::new(result.clone())));
        result
    }

    pub(crate) fn retain(&mut self, wanted: impl Fn(&'static str) -> bool) {
        self.results.retain(|(_, result)| wanted(result.name()));
    }

    /// Carries the results with hooks through `edits`, and drops the others.
    pub(crate) fn replay(
        &mut self,
        cache: &Cache,
        module: &Module,
        edits: &[Edit],
        changed: &[Symbol],
    ) {
        let keeps_behaviour =
            !edits.iter().any(|edit| matches!(edit, Edit::Replace(_) | Edit::Redefine));
        // Taken out first, so that a hook that panics leaves no half-updated result behind.
        for (id, mut result) in std::mem::take(&mut self.results) {
            if keeps_behaviour && result.replay(cache, module, edits, changed) {
                self.stats.entry(result.name()).or_default().updated += 1;
                self.results.push((id, result));
            }
        }
    }

    /// Compares each result with a fresh one, and gives the first analysis that is wrong, with its claim.
    pub(crate) fn check(&self, session: Session<'_>) -> Result<(), (&'static str, String)> {
        let fresh = Session { cache: &session.cache.fresh(), ..session };
        (self.results.iter())
            .try_for_each(|(_, result)| result.check(fresh).map_err(|claim| (result.name(), claim)))
    }

    pub(crate) fn add_stats_to(&self, row: &mut AnalysisStats) {
        if let Some(own) = self.stats.get(row.name) {
            row.reused += own.reused;
            row.updated += own.updated;
        }
    }
}
