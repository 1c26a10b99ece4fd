//! Exact results, and what each was computed from.
//!
//! Each batch of edits starts a revision. An entry may be read only if it was verified in the
//! current one: it was computed then, or none of its inputs had changed since it was last verified.
//! An entry that is recomputed and comes out the same keeps its old date, which stops the change
//! from spreading.
//!
//! No lock is held while an analysis runs, so analyses may use rayon freely. Two threads that ask
//! for one missing result may both compute it.

use std::any::{Any, TypeId};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use clipo_ir::{Edit, Item, Module, Symbol};
use cranelift_codegen::entity::SecondaryMap;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{AnalysisStats, Options, ScheduleStats};

pub(crate) type Revision = u64;
pub(crate) type Erased = Arc<dyn Any + Send + Sync>;

/// Something that an analysis read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Module,
    Symbols,
    Body(Symbol),
    /// One entry of a table. A module analysis has only slot 0; the others go by symbol number.
    Entry {
        table: usize,
        slot: usize,
    },
    AllFunctions {
        table: usize,
    },
}

struct Entry {
    value: Erased,
    inputs: Box<[Input]>,
    changed_at: Revision,
    verified_at: AtomicU64,
}

/// Brings a slot up to date, and gives the revision in which it last changed.
pub(crate) type Refresh = fn(Session<'_>, usize) -> Revision;

/// The results of one analysis.
pub(crate) struct Table {
    pub(crate) index: usize,
    type_id: TypeId,
    name: &'static str,
    refresh: Refresh,
    entries: RwLock<Vec<Option<Arc<Entry>>>>,
    computed: AtomicU64,
    reused: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Cache {
    now: Revision,
    symbols_changed_at: Revision,
    body_changed_at: SecondaryMap<Symbol, Revision>,
    tables: RwLock<Vec<Arc<Table>>>,
    options: FxHashMap<&'static str, Options>,
    /// The analyses that the pipeline has named so far.
    pub(crate) named: Vec<&'static str>,
    /// Some result depends on `named`.
    pub(crate) is_named_read: AtomicBool,
    pub(crate) schedules: Mutex<Vec<ScheduleStats>>,
}

/// A cache, and the module that its current revision stands for.
#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub(crate) module: &'a Module,
    pub(crate) cache: &'a Cache,
}

/// A panic in a pass is reported by the manager; the data under these locks is whole at all times.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn downcast<A: Any + Send + Sync>(value: Erased) -> Arc<A> {
    value.downcast().expect("a table holds results of one type")
}

impl Table {
    fn entry(&self, slot: usize) -> Option<Arc<Entry>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner).get(slot)?.clone()
    }

    fn replace(&self, slot: usize, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        if entries.len() <= slot {
            entries.resize(slot + 1, None);
        }
        std::mem::replace(&mut entries[slot], entry)
    }

    fn take_all(&self) -> Vec<Arc<Entry>> {
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *entries).into_iter().flatten().collect()
    }
}

impl Cache {
    /// An empty cache that computes what this one would.
    pub(crate) fn fresh(&self) -> Self {
        Self { options: self.options.clone(), named: self.named.clone(), ..Self::default() }
    }

    fn tables(&self) -> Vec<Arc<Table>> {
        self.tables.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn table_at(&self, index: usize) -> Arc<Table> {
        self.tables.read().unwrap_or_else(PoisonError::into_inner)[index].clone()
    }

    /// The table for `Key`, which is made on first use.
    pub(crate) fn table<Key: Any>(&self, name: &'static str, refresh: Refresh) -> Arc<Table> {
        let type_id = TypeId::of::<Key>();
        let find = |tables: &[Arc<Table>]| tables.iter().find(|t| t.type_id == type_id).cloned();
        if let Some(table) = find(&self.tables.read().unwrap_or_else(PoisonError::into_inner)) {
            return table;
        }
        let mut tables = self.tables.write().unwrap_or_else(PoisonError::into_inner);
        find(&tables).unwrap_or_else(|| {
            let table = Arc::new(Table {
                index: tables.len(),
                type_id,
                name,
                refresh,
                entries: RwLock::default(),
                computed: AtomicU64::new(0),
                reused: AtomicU64::new(0),
                dropped: AtomicU64::new(0),
            });
            tables.push(table.clone());
            table
        })
    }

    pub(crate) fn options(&self, analysis: &str) -> Options {
        self.options.get(analysis).cloned().unwrap_or_default()
    }

    /// Sets an analysis's options. Any result may depend on them, so a change empties the cache.
    pub(crate) fn set_options(&mut self, analysis: &'static str, options: &Options) {
        if self.options(analysis) != *options {
            self.options.insert(analysis, options.clone());
            self.retain_for(|_| false);
        }
    }

    /// Changes which analyses are on. That empties the cache if some result asked.
    pub(crate) fn change_named(&mut self, change: impl FnOnce(&mut Vec<&'static str>)) {
        change(&mut self.named);
        if std::mem::take(self.is_named_read.get_mut()) {
            self.retain_for(|_| false);
        }
    }

    /// Starts a revision in which `edits` have happened.
    pub(crate) fn invalidate(&mut self, edits: &[Edit]) {
        self.now += 1;
        for edit in edits {
            match *edit {
                Edit::Rewrite(function) | Edit::Replace(function) => {
                    self.body_changed_at[function] = self.now;
                }
                Edit::DeleteValue(Item::Value(..))
                | Edit::CopyValue { to: Item::Value(..), .. } => {}
                _ => self.symbols_changed_at = self.now,
            }
        }
    }

    /// Lets go of a module analysis's entry, so that hooks can update the result in place.
    pub(crate) fn release(&self, type_id: TypeId) {
        for table in self.tables().iter().filter(|table| table.type_id == type_id) {
            table.take_all();
        }
    }

    /// Frees the results that no `wanted` analysis was computed from.
    pub(crate) fn retain_for(&self, wanted: impl Fn(&'static str) -> bool) {
        let tables = self.tables();
        let mut pending: Vec<_> =
            tables.iter().filter(|t| wanted(t.name)).map(|t| t.index).collect();
        let mut needed: FxHashSet<_> = pending.iter().copied().collect();
        while needed.len() < tables.len()
            && let Some(index) = pending.pop()
        {
            let entries = tables[index].entries.read().unwrap_or_else(PoisonError::into_inner);
            for input in entries.iter().flatten().flat_map(|entry| &entry.inputs) {
                if let Input::Entry { table, .. } | Input::AllFunctions { table } = *input
                    && needed.insert(table)
                {
                    pending.push(table);
                }
            }
        }
        for table in tables.iter().filter(|table| !needed.contains(&table.index)) {
            let entries = table.take_all();
            table.dropped.fetch_add(entries.len() as u64, Relaxed);
            entries.into_par_iter().for_each(drop);
        }
    }

    pub(crate) fn stats(&self) -> Vec<AnalysisStats> {
        let row = |table: &Arc<Table>| AnalysisStats {
            name: table.name,
            computed: table.computed.load(Relaxed),
            reused: table.reused.load(Relaxed),
            updated: 0,
            dropped: table.dropped.load(Relaxed),
        };
        self.tables().iter().map(row).collect()
    }
}

impl Session<'_> {
    /// The result in `slot` and its date, after running `compute` if it is stale or absent.
    pub(crate) fn fetch<A: Any + Send + Sync>(
        self,
        table: &Table,
        slot: usize,
        fits: impl FnOnce(&A) -> bool,
        compute: impl FnOnce() -> (A, Vec<Input>),
        same: impl FnOnce(&A, &A) -> bool,
    ) -> (Arc<A>, Revision) {
        let now = self.cache.now;
        let old = table.entry(slot);
        if let Some(entry) = &old {
            let verified_at = entry.verified_at.load(Relaxed);
            let unchanged = |input: &Input| self.changed_at(*input) <= verified_at;
            let value = downcast::<A>(entry.value.clone());
            if verified_at == now || (fits(&value) && entry.inputs.iter().all(unchanged)) {
                // A result counts as reused once in each later revision, however many ask for it.
                if entry.verified_at.swap(now, Relaxed) != now {
                    table.reused.fetch_add(1, Relaxed);
                }
                return (value, entry.changed_at);
            }
            table.dropped.fetch_add(1, Relaxed);
        }
        let (value, mut inputs) = compute();
        inputs.dedup();
        table.computed.fetch_add(1, Relaxed);
        let changed_at = match old {
            Some(old) if same(&value, &downcast::<A>(old.value.clone())) => old.changed_at,
            _ => now,
        };
        let value = Arc::new(value);
        let entry = Entry {
            value: value.clone(),
            inputs: inputs.into(),
            changed_at,
            verified_at: AtomicU64::new(now),
        };
        table.replace(slot, Some(Arc::new(entry)));
        (value, changed_at)
    }

    /// The date of an entry that the current revision has verified. Any other counts as changed.
    pub(crate) fn date_if_verified(self, table: &Table, slot: usize) -> Revision {
        let verified = table.entry(slot).filter(|e| e.verified_at.load(Relaxed) == self.cache.now);
        verified.map_or(Revision::MAX, |entry| entry.changed_at)
    }

    fn changed_at(self, input: Input) -> Revision {
        match input {
            Input::Module => self.cache.now,
            Input::Symbols => self.cache.symbols_changed_at,
            Input::Body(function) => {
                self.cache.body_changed_at[function].max(self.cache.symbols_changed_at)
            }
            Input::Entry { table, slot } => (self.cache.table_at(table).refresh)(self, slot),
            Input::AllFunctions { table } => {
                let refresh = self.cache.table_at(table).refresh;
                let functions: Vec<_> = self.module.symbols().functions().collect();
                let dates = functions.par_iter().map(|f| refresh(self, f.as_u32() as usize));
                dates.max().unwrap_or(0).max(self.cache.symbols_changed_at)
            }
        }
    }
}
