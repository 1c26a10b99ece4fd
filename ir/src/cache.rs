//! Where a body keeps the facts that are derived from it.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) fact: Arc<dyn Any + Send + Sync>,
    /// The revision of the body that it is known to be true of.
    pub(crate) revision: u64,
}

/// At most one fact of each type.
#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<Vec<Entry>>);

impl Cache {
    pub(crate) fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}
