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
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use clipo_ir::{Edit, Item, Module, Symbol};
use cranelift_codegen::entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::parallel::is_small;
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

/// The place for one result, and what has happened to those that were there.
#[derive(Default)]
struct Slot {
    entry: Option<Arc<Entry>>,
    computed: u32,
    reused: u32,
    dropped: u32,
}

/// The results of one analysis. Threads that ask for different slots write no memory in common.
pub(crate) struct Table {
    pub(crate) index: usize,
    type_id: TypeId,
    name: &'static str,
    refresh: Refresh,
    scope: Scope,
    slots: Vec<Mutex<Slot>>,
    /// The tables are a list, which can grow while others read it.
    next: OnceLock<Box<Table>>,
}

/// What a table has a slot for.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Module,
    EachSymbol,
}

#[derive(Default)]
pub(crate) struct Cache {
    now: Revision,
    symbols_changed_at: Revision,
    body_changed_at: SecondaryMap<Symbol, Revision>,
    first_table: OnceLock<Box<Table>>,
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
    fn slot(&self, slot: usize) -> MutexGuard<'_, Slot> {
        lock(&self.slots[slot])
    }

    pub(crate) fn has_entry(&self, slot: usize) -> bool {
        self.slot(slot).entry.is_some()
    }

    fn fit_to(&mut self, module: &Module) {
        let count = match self.scope {
            Scope::Module => 1,
            Scope::EachSymbol => module.symbols().capacity().max(1),
        };
        self.slots.resize_with(count, Mutex::default);
    }

    fn is_empty(&self) -> bool {
        self.slots.iter().all(|slot| lock(slot).entry.is_none())
    }

    fn drop_all(&self) {
        const SLOTS_PER_TASK: usize = 256;
        let drop = |slot: &Mutex<Slot>| {
            let mut slot = lock(slot);
            slot.dropped += u32::from(slot.entry.take().is_some());
        };
        match self.slots.len() <= SLOTS_PER_TASK {
            true => self.slots.iter().for_each(drop),
            false => {
                let chunks = self.slots.chunks(SLOTS_PER_TASK);
                clipo_ir::parallel::map(chunks, 1, |slots| slots.iter().for_each(drop));
            }
        }
    }
}

impl Cache {
    /// An empty cache that computes what this one would.
    pub(crate) fn fresh(&self) -> Self {
        Self { options: self.options.clone(), named: self.named.clone(), ..Self::default() }
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        std::iter::successors(self.first_table.get(), |table| table.next.get()).map(Box::as_ref)
    }

    fn table_at(&self, index: usize) -> &Table {
        self.tables().nth(index).expect("tables are never removed")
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
    pub(crate) fn invalidate(&mut self, edits: &[Edit], module: &Module) {
        self.now += 1;
        let mut link = &mut self.first_table;
        while let Some(table) = link.get_mut() {
            table.fit_to(module);
            link = &mut table.next;
        }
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
        for table in self.tables().filter(|table| table.type_id == type_id) {
            table.slot(0).entry = None;
        }
    }

    /// Frees the results that no `wanted` analysis was computed from.
    pub(crate) fn retain_for(&self, wanted: impl Fn(&'static str) -> bool) {
        let tables: Vec<_> = self.tables().collect();
        let in_use: Vec<_> = tables.iter().filter(|table| !table.is_empty()).collect();
        let mut pending: Vec<_> =
            in_use.iter().filter(|t| wanted(t.name)).map(|t| t.index).collect();
        let mut needed: FxHashSet<_> = pending.iter().copied().collect();
        while in_use.iter().any(|table| !needed.contains(&table.index))
            && let Some(index) = pending.pop()
        {
            let entries: Vec<_> =
                tables[index].slots.iter().filter_map(|slot| lock(slot).entry.clone()).collect();
            for input in entries.iter().flat_map(|entry| &entry.inputs) {
                if let Input::Entry { table, .. } | Input::AllFunctions { table } = *input
                    && needed.insert(table)
                {
                    pending.push(table);
                }
            }
        }
        in_use
            .iter()
            .filter(|table| !needed.contains(&table.index))
            .for_each(|table| table.drop_all());
    }

    pub(crate) fn stats(&self) -> Vec<AnalysisStats> {
        let row = |table: &Table| {
            let mut row = AnalysisStats { name: table.name, ..AnalysisStats::default() };
            for slot in table.slots.iter().map(lock) {
                row.computed += u64::from(slot.computed);
                row.reused += u64::from(slot.reused);
                row.dropped += u64::from(slot.dropped);
            }
            row
        };
        self.tables().map(row).collect()
    }
}

impl<'a> Session<'a> {
    /// The table for `Key`, which is made on first use.
    pub(crate) fn table<Key: Any>(
        self,
        name: &'static str,
        scope: Scope,
        refresh: Refresh,
    ) -> &'a Table {
        let type_id = TypeId::of::<Key>();
        let mut link = &self.cache.first_table;
        let mut index = 0;
        loop {
            let table = link.get_or_init(|| {
                let mut table = Table {
                    index,
                    type_id,
                    name,
                    refresh,
                    scope,
                    slots: Vec::new(),
                    next: OnceLock::new(),
                };
                table.fit_to(self.module);
                Box::new(table)
            });
            if table.type_id == type_id {
                return table;
            }
            link = &table.next;
            index += 1;
        }
    }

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
        let old = table.slot(slot).entry.clone();
        if let Some(entry) = &old {
            let verified_at = entry.verified_at.load(Relaxed);
            let unchanged = |input: &Input| self.changed_at(*input) <= verified_at;
            let value = downcast::<A>(entry.value.clone());
            if verified_at == now || (fits(&value) && entry.inputs.iter().all(unchanged)) {
                // A result counts as reused once in each later revision, however many ask for it.
                if entry.verified_at.swap(now, Relaxed) != now {
                    table.slot(slot).reused += 1;
                }
                return (value, entry.changed_at);
            }
        }
        let (value, mut inputs) = compute();
        inputs.dedup();
        let changed_at = match &old {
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
        let mut slot = table.slot(slot);
        slot.computed += 1;
        slot.dropped += u32::from(slot.entry.replace(Arc::new(entry)).is_some());
        (value, changed_at)
    }

    /// The date of an entry that the current revision has verified.
    fn date_if_verified(self, table: &Table, slot: usize) -> Option<Revision> {
        let slot = table.slot(slot);
        let entry = slot.entry.as_ref()?;
        (entry.verified_at.load(Relaxed) == self.cache.now).then_some(entry.changed_at)
    }

    fn changed_at(self, input: Input) -> Revision {
        match input {
            Input::Module => self.cache.now,
            Input::Symbols => self.cache.symbols_changed_at,
            Input::Body(function) => {
                self.cache.body_changed_at[function].max(self.cache.symbols_changed_at)
            }
            Input::Entry { table, slot } => {
                let table = self.cache.table_at(table);
                self.date_if_verified(table, slot).unwrap_or_else(|| (table.refresh)(self, slot))
            }
            Input::AllFunctions { table } => {
                let refresh = self.cache.table_at(table).refresh;
                let functions: Vec<_> = self.module.symbols().functions().collect();
                let date = |function: &Symbol| refresh(self, function.as_u32() as usize);
                let latest = match is_small(self.module) {
                    true => functions.iter().map(date).max(),
                    false => {
                        clipo_ir::parallel::map(&functions, usize::MAX, date).into_iter().max()
                    }
                };
                latest.unwrap_or(0).max(self.cache.symbols_changed_at)
            }
        }
    }
}
