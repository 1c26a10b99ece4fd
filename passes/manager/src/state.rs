//! The module with its analyses, which each edit brings into line.

use std::sync::{Arc, Mutex};

use clipo_analysis::ModuleConstraints;
use clipo_ir::{Module, Symbol};

use crate::ModuleAnalysis;
use crate::cache::{Cache, Session};
use crate::preserved::{Preserved, changed_symbols};

/// The module with all that is known of it.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) module: Module,
    pub(crate) cache: Cache,
    pub(crate) preserved: Preserved,
    /// The accesses have the classes that the held pointer analysis gives them.
    pub(crate) is_classified: bool,
    /// Rewrites leave them true, so they last for a run of a pipeline.
    pub(crate) constraints: Option<Arc<ModuleConstraints>>,
    /// The symbols that the current pass has changed.
    pub(crate) changed: Vec<Symbol>,
    /// The first function in which a pass panicked, with that pass.
    pub(crate) panicked_in: Mutex<Option<(Symbol, &'static str)>>,
    /// The analyses that a condition of the pipeline has skipped since they were last named.
    pub(crate) skipped: Vec<&'static str>,
}

impl State {
    pub(crate) fn session(&self) -> Session<'_> {
        Session { module: &self.module, cache: &self.cache }
    }

    /// Brings the results into line with the module's log.
    pub(crate) fn synchronize(&mut self) {
        let edits = self.module.take_log();
        if !edits.is_empty() {
            let changed = changed_symbols(&edits);
            self.cache.invalidate(&edits, &self.module);
            self.preserved.note(&self.cache, &edits);
            self.changed.extend(changed);
        }
    }

    pub(crate) fn hold<A: ModuleAnalysis>(&mut self) -> Arc<A> {
        self.synchronize();
        self.preserved.get(Session { module: &self.module, cache: &self.cache })
    }
}
