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
    fn has_hooks(&self) -> bool;
    fn replay(&mut self, module: &Module, edits: &[Edit]);
    fn check(&self, fresh: Session<'_>, edits: &[Edit]) -> Result<(), String>;
}

impl<A: ModuleAnalysis> PreservedResult for Arc<A> {
    fn name(&self) -> &'static str {
        A::NAME
    }

    fn value(&self) -> Erased {
        self.clone()
    }

    fn has_hooks(&self) -> bool {
        A::upkeep().0.is_some()
    }

    fn replay(&mut self, module: &Module, edits: &[Edit]) {
        if let Some((replay, _)) = A::upkeep().0.filter(|_| !edits.is_empty()) {
            replay(self, module, edits, &changed_symbols(edits));
        }
    }

    fn check(&self, fresh: Session<'_>, edits: &[Edit]) -> Result<(), String> {
        let Some((_, check)) = A::upkeep().0 else { return Ok(()) };
        // A copy catches up, so that checking does not change when the result itself does.
        let mut copy = self.clone();
        copy.replay(fresh.module, edits);
        check(&copy, &Context::new(fresh).analysis::<A>(), fresh.module)
    }
}

struct Held {
    id: TypeId,
    result: Box<dyn PreservedResult>,
    /// How many edits of the log it has seen.
    seen: usize,
}

/// The results that the pipeline named or a transform asked for. Each follows the edits only when it is
/// next asked for, which many never are.
#[derive(Default)]
pub(crate) struct Preserved {
    results: Vec<Held>,
    log: Vec<Edit>,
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
    pub(crate) fn holds(&self, name: &str) -> bool {
        self.results.iter().any(|held| held.result.name() == name)
    }

    /// The held result, brought up to date.
    pub(crate) fn peek<A: ModuleAnalysis>(&mut self, module: &Module) -> Option<Arc<A>> {
        let position = self.results.iter().position(|held| held.id == TypeId::of::<A>())?;
        // Taken out first, so that a hook that panics leaves no half-updated result behind.
        let Held { id, mut result, seen } = self.results.remove(position);
        result.replay(module, &self.log[seen..]);
        let value = downcast(result.value());
        self.results.insert(position, Held { id, result, seen: self.log.len() });
        Some(value)
    }

    /// The held result, or else an exact one, which is held from now on.
    pub(crate) fn get<A: ModuleAnalysis>(&mut self, session: Session<'_>) -> Arc<A> {
        if let Some(result) = self.peek(session.module) {
            self.stats.entry(A::NAME).or_default().reused += 1;
            return result;
        }
        let result = Context::new(session).analysis::<A>();
        let (id, seen) = (TypeId::of::<A>(), self.log.len());
        self.results.push(Held { id, result: Box::new(result.clone()), seen });
        result
    }

    pub(crate) fn retain(&mut self, wanted: impl Fn(&'static str) -> bool) {
        self.results.retain(|held| wanted(held.result.name()));
    }

    /// Keeps `edits` for the results with hooks, and drops the others.
    pub(crate) fn note(&mut self, cache: &Cache, edits: &[Edit]) {
        let keeps_behaviour =
            !edits.iter().any(|edit| matches!(edit, Edit::Replace(_) | Edit::Redefine));
        self.results.retain(|held| keeps_behaviour && held.result.has_hooks());
        for held in &self.results {
            cache.release(held.id);
            self.stats.entry(held.result.name()).or_default().updated += 1;
        }
        let seen_by_all = self.results.iter().map(|held| held.seen).min();
        self.log.drain(..seen_by_all.unwrap_or(self.log.len()));
        if let Some(seen_by_all) = seen_by_all {
            self.results.iter_mut().for_each(|held| held.seen -= seen_by_all);
            self.log.extend_from_slice(edits);
        }
    }

    /// Compares each result with a fresh one, and gives the first analysis that is wrong, with its claim.
    pub(crate) fn check(&self, session: Session<'_>) -> Result<(), (&'static str, String)> {
        let fresh = Session { cache: &session.cache.fresh(), ..session };
        self.results.iter().try_for_each(|Held { result, seen, .. }| {
            result.check(fresh, &self.log[*seen..]).map_err(|claim| (result.name(), claim))
        })
    }

    pub(crate) fn add_stats_to(&self, row: &mut AnalysisStats) {
        if let Some(own) = self.stats.get(row.name) {
            row.reused += own.reused;
            row.updated += own.updated;
        }
    }
}
