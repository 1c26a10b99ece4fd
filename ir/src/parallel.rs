//! Parallel loops for all of clipo's crates, on rayon's current pool.
//!
//! Each use of one of rayon's iterators is compiled anew, with its scheduler, into some 15 KB of code.
//! These share one, at the price of an indirect call for each item.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

/// Runs `work` for each number below `count`. One task takes at most `per_task` of them.
pub fn for_each_index(count: usize, per_task: usize, work: &(dyn Fn(usize) + Sync)) {
    match count {
        // The pool need not even be started.
        0 | 1 => (0..count).for_each(work),
        _ => (0..count).into_par_iter().with_max_len(per_task).for_each(work),
    }
}

/// Runs `work` on each item, and gives the results in their order.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    per_task: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    map_by(items, work, &|count, run| for_each_index(count, per_task, run))
}

/// A way to call a function once for each number below a count.
pub type Schedule<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + 'a;

/// Like [`map`], in the order and on the threads that `schedule` chooses.
pub fn map_by<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
    schedule: &Schedule<'_>,
) -> Vec<R> {
    let mut slots = Vec::new();
    for item in items {
        slots.push(Mutex::new((Some(item), None)));
    }
    schedule(slots.len(), &|index| {
        let (item, result) = &mut *lock(&slots[index]);
        *result = item.take().map(&work);
    });
    let mut results = Vec::with_capacity(slots.len());
    for slot in &slots {
        results.push(lock(slot).1.take().expect("the schedule runs each item"));
    }
    results
}

/// Runs two pieces of work side by side.
pub fn join<A: Send, B: Send>(
    a: impl FnOnce() -> A + Send,
    b: impl FnOnce() -> B + Send,
) -> (A, B) {
    let (mut a, mut b, mut results) = (Some(a), Some(b), (None, None));
    join_erased(&mut || results.0 = a.take().map(|a| a()), &mut || {
        results.1 = b.take().map(|b| b())
    });
    results.0.zip(results.1).expect("both have run")
}

fn join_erased(a: &mut (dyn FnMut() + Send), b: &mut (dyn FnMut() + Send)) {
    rayon::join(a, b);
}

fn lock<T>(slot: &Mutex<T>) -> MutexGuard<'_, T> {
    slot.lock().unwrap_or_else(PoisonError::into_inner)
}
