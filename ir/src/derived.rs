//! Facts about one body, which are computed on demand and kept with it.

use std::any::Any;
use std::sync::Arc;

use crate::Body;
use crate::cache::Entry;

/// A fact that depends on one body alone, such as its control-flow graph.
pub trait Derived: Any + Send + Sync + Sized {
    /// Computes it.
    fn derive(body: &Body) -> Self;

    /// Whether it is still true of `body`, which has been edited since. A pass declares nothing, so
    /// it cannot leave a stale fact behind.
    fn still_holds(&self, _body: &Body) -> bool {
        false
    }
}

impl Body {
    /// The fact `T` about the body as it stands. It can be held while the body is edited.
    pub fn derived<T: Derived>(&self) -> Arc<T> {
        let kept = self
            .cache
            .entries()
            .iter()
            .find_map(|entry| Some((entry.fact.clone().downcast::<T>().ok()?, entry.revision)));
        // No lock is held here, since one fact may ask for another.
        let fact = match kept {
            Some((fact, revision)) if revision == self.revision => return fact,
            Some((fact, _)) if fact.still_holds(self) => fact,
            _ => Arc::new(T::derive(self)),
        };
        let mut entries = self.cache.entries();
        entries.retain(|entry| !entry.fact.is::<T>());
        entries.push(Entry { fact: fact.clone(), revision: self.revision });
        fact
    }

    /// A number that grows with each edit. It is 0 for a body that is as it was given.
    pub fn revision(&self) -> u64 {
        self.revision
    }
}
