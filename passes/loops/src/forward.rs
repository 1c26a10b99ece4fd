//! Loads of what the last iteration stored, which a fast path keeps in a register.
//!
//! ```text
//! for i:                          x = a[0]
//!     a[i + 1] = a[i] * c   =>    for i:  x = x * c;  a[i + 1] = x
//! ```
//!
//! A total in memory is the case in which the address does not move. Other stores that may reach the
//! element are ruled out by the guard.

use clipo_analysis::Visibility;
use cranelift_codegen::ir::{Function, Value};

use crate::dependence::{MAX_OVERLAP_TESTS, Overlap, lags, meet};
use crate::emitter::Emitter;
use crate::stream::Stream;
use crate::survey::{Surroundings, Survey};

/// Each takes a register.
const MAX_FORWARDS: usize = 6;
/// How many iterations ago the element may have been stored.
const MAX_AGE: i64 = 3;

/// A value that goes from iteration to iteration, and is no recurrence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Variable {
    /// A parameter of the header, or the result of a load.
    pub(crate) value: Value,
    pub(crate) next: Next,
}

/// What a variable is on the next iteration.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    /// What the back edges pass at this position.
    Argument(usize),
    Value(Value),
}

/// The stream `load` gives what the stream `store` wrote `age` iterations before.
#[derive(Clone, Copy, Debug)]
struct Forward {
    load: usize,
    store: usize,
    age: i64,
    next: Value,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Forwarding {
    forwards: Vec<Forward>,
    /// The tests that no other store changes those elements meanwhile.
    pub(crate) overlaps: Vec<Overlap>,
}

impl Forwarding {
    pub(crate) fn of(cx: &Surroundings<'_>, survey: &Survey) -> Self {
        let mut this = Self::default();
        let func = cx.code.func();
        let plain = survey.streams.iter().enumerate().filter(|(_, it)| is_plain(func, survey, it));
        let (stores, loads): (Vec<_>, Vec<_>) = plain.partition(|(_, it)| it.access.writes());
        let mut candidates = Vec::new();
        // The first load of each is made before the loop.
        for &(load, reader) in loads.iter().filter(|(_, it)| it.may_run_early) {
            let aged = |&(store, writer)| Some((age(reader, writer, load < store)?, load, store));
            candidates.extend(stores.iter().rev().filter_map(aged).min_by_key(|it| it.0));
        }
        candidates.sort_unstable();
        for (age, load, store) in candidates.into_iter().take(MAX_FORWARDS) {
            // An older element is handed on from the load that had it an iteration ago.
            let younger = this.forwards.iter().find(|it| (it.store, it.age) == (store, age - 1));
            let next = match younger {
                Some(younger) => survey.streams[younger.load].access.loaded,
                None => survey.streams[store].access.stored.filter(|_| age == 1),
            };
            if let Some(next) = next {
                this.try_add(cx, survey, Forward { load, store, age, next });
            }
        }
        this
    }

    fn try_add(&mut self, cx: &Surroundings<'_>, survey: &Survey, forward: Forward) -> Option<()> {
        let load = &survey.streams[forward.load];
        let mut overlaps = self.overlaps.clone();
        for (index, other) in survey.streams.iter().enumerate() {
            if index == forward.store
                || !other.access.writes()
                || !cx.aliasing.get().may_ever_overlap(&load.footprint, &other.footprint)
            {
                continue;
            }
            match lags(other, load) {
                Some(lags) if meet(&lags, -forward.age..=0) => return None,
                Some(_) => {}
                None => Overlap::anywhere(load, other).ok()?.add_to(&mut overlaps),
            }
        }
        (survey.overlaps.len() + overlaps.len() <= MAX_OVERLAP_TESTS / 2).then(|| {
            self.overlaps = overlaps;
            self.forwards.push(forward);
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.forwards.len()
    }

    /// Whether the stream of this number is a load that a variable stands for.
    pub(crate) fn replaces(&self, stream: usize) -> bool {
        self.forwards.iter().any(|it| it.load == stream)
    }

    /// The stores of totals that only the last iteration has to make, since nothing else reads them.
    pub(crate) fn final_stores(&self, cx: &Surroundings<'_>, survey: &Survey) -> Vec<usize> {
        let streams = &survey.streams;
        // An exit or a trap would find the total missing.
        let runs_to_end = !survey.may_stop_early && streams.iter().all(|it| !it.may_trap);
        let is_final = |&store: &usize| {
            let is_apart = |(index, other): (usize, &Stream)| {
                index == store
                    || self.forwards.iter().any(|it| (it.load, it.store) == (index, store))
                    || !cx
                        .aliasing
                        .get()
                        .may_ever_overlap(&streams[store].footprint, &other.footprint)
            };
            streams[store].step() == Some(0) && streams.iter().enumerate().all(is_apart)
        };
        let mut stores: Vec<_> = self.forwards.iter().map(|it| it.store).collect();
        stores.sort_unstable();
        stores.dedup();
        stores.retain(|store| runs_to_end && is_final(store));
        stores
    }

    /// All the variables of the loop, parameters first.
    pub(crate) fn variables(&self, func: &Function, survey: &Survey) -> Vec<Variable> {
        let params = survey.carried(func).into_iter();
        let params = params.map(|(at, value)| Variable { value, next: Next::Argument(at) });
        let loads = self.forwards.iter().map(|forward| Variable {
            value: survey.streams[forward.load].access.loaded.expect("it is a load"),
            next: Next::Value(forward.next),
        });
        params.chain(loads).collect()
    }

    /// Makes the loads of the first iteration, whose results `emitter` then knows as it does invariants.
    pub(crate) fn emit_first_loads(&self, emitter: &mut Emitter<'_, '_>, survey: &Survey) {
        for forward in &self.forwards {
            let load = &survey.streams[forward.load];
            let address = emitter.linear(&load.first_operand());
            let copy = emitter.at_home(|emitter| emitter.copy(load.inst, &[address]));
            for (original, first) in emitter.result_pairs(load.inst, copy) {
                emitter.define(original, first);
            }
        }
    }
}

/// Whether every iteration moves a whole value, to or from memory in which accesses may merge.
fn is_plain(func: &Function, survey: &Survey, stream: &Stream) -> bool {
    let value = stream.access.loaded.or(stream.access.stored);
    // Another thread may count on each access of an address that does not move.
    let most = if stream.step() == Some(0) { Visibility::Private } else { Visibility::Shared };
    stream.footprint.visibility <= most
        && stream.step().is_some()
        && !stream.may_trap
        && stream.sandboxed.is_none()
        && value.is_some_and(|it| func.dfg.value_type(it) == stream.access.ty)
        && survey.body().is_on_every_iteration(stream.block)
}

/// How many iterations after `store` its element comes to `load`.
fn age(load: &Stream, store: &Stream, loads_first: bool) -> Option<i64> {
    let distance = load.is_alike(store).then(|| load.distance_to(store))??;
    match load.step()? {
        0 => (distance == 0 && loads_first).then_some(1),
        // Neighbouring elements that overlap would change each other.
        step if step.unsigned_abs() < load.access.size.into() => None,
        step => (1..=MAX_AGE).find(|age| age.checked_mul(step) == Some(distance)),
    }
}
