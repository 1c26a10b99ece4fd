//! Runs the tasks of an acyclic graph on rayon, each as soon as those that it waits for are done.
//!
//! It takes no lock, since after a small edit most tasks only check a result, in under a microsecond.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rayon::Scope;

use crate::ScheduleStats;

/// Into how many batches, for each thread, the tasks that wait for nothing are cut.
const BATCHES_PER_THREAD: usize = 32;

pub(crate) struct Schedule {
    /// `(awaited, waiter)`, sorted, and where each task's run of them starts.
    edges: Vec<(u32, u32)>,
    starts: Vec<u32>,
    /// How many tasks each waits for.
    waits: Vec<u32>,
    /// The tasks that wait for nothing, in the order in which they start.
    leaves: Vec<usize>,
}

struct Run<'a> {
    schedule: &'a Schedule,
    task: &'a (dyn Fn(usize) + Sync),
    next_leaf: AtomicUsize,
    unfinished: Vec<AtomicU32>,
    /// Nanoseconds on the longest path that ends before each task.
    path_before: Vec<AtomicU64>,
    work: AtomicU64,
    critical_path: AtomicU64,
}

impl Schedule {
    /// The tasks `0..count`.
    pub(crate) fn new<I: IntoIterator<Item = usize>>(
        count: usize,
        waits_for: impl Fn(usize) -> I,
    ) -> Self {
        let mut edges = Vec::new();
        let mut waits = Vec::with_capacity(count);
        for waiter in 0..count {
            let before = edges.len();
            edges.extend(waits_for(waiter).into_iter().map(|it| (it as u32, waiter as u32)));
            waits.push((edges.len() - before) as u32);
        }
        edges.sort_unstable();
        let mut starts = vec![0; count + 1];
        for &(awaited, _) in &edges {
            starts[awaited as usize + 1] += 1;
        }
        for index in 0..count {
            starts[index + 1] += starts[index];
        }
        let leaves = (0..count).filter(|&task| waits[task] == 0).collect();
        Self { edges, starts, waits, leaves }
    }

    /// Starts with the leaves that have the heaviest path ahead. Otherwise a large function near the
    /// root may start last, and run alone. Each task must wait only for lower ones.
    pub(crate) fn heaviest_first(mut self, weight: impl Fn(usize) -> usize) -> Self {
        let mut ahead = vec![0; self.waits.len()];
        for task in (0..ahead.len()).rev() {
            ahead[task] = weight(task) + self.waiters(task).map(|it| ahead[it]).max().unwrap_or(0);
        }
        self.leaves.sort_by_key(|&leaf| Reverse(ahead[leaf]));
        self
    }

    /// Unless `is_parallel`, all tasks run on the calling thread.
    pub(crate) fn run(
        &self,
        name: &'static str,
        is_parallel: bool,
        task: impl Fn(usize) + Sync,
    ) -> ScheduleStats {
        self.run_erased(name, is_parallel, &task)
    }

    /// All callers share this one copy of the scheduler.
    fn run_erased(
        &self,
        name: &'static str,
        is_parallel: bool,
        task: &(dyn Fn(usize) + Sync),
    ) -> ScheduleStats {
        let run = Run {
            schedule: self,
            task,
            next_leaf: AtomicUsize::new(0),
            unfinished: self.waits.iter().map(|&count| AtomicU32::new(count)).collect(),
            path_before: self.waits.iter().map(|_| AtomicU64::new(0)).collect(),
            work: AtomicU64::new(0),
            critical_path: AtomicU64::new(0),
        };
        if is_parallel {
            rayon::scope(|scope| run.take_leaves(scope));
        } else {
            let mut ready = self.leaves.clone();
            while let Some(next) = ready.pop() {
                run.run_from(next, |other| ready.push(other));
            }
        }
        ScheduleStats {
            name,
            tasks: self.waits.len(),
            work: Duration::from_nanos(run.work.into_inner()),
            critical_path: Duration::from_nanos(run.critical_path.into_inner()),
        }
    }

    fn waiters(&self, task: usize) -> impl Iterator<Item = usize> {
        let edges = &self.edges[self.starts[task] as usize..self.starts[task + 1] as usize];
        edges.iter().map(|&(_, waiter)| waiter as usize)
    }
}

impl Run<'_> {
    /// Runs the next batch of leaves. A thread does its newest job first, so what they make ready
    /// comes before the batch after them.
    fn take_leaves<'s>(&'s self, scope: &Scope<'s>) {
        let leaves = &self.schedule.leaves;
        let batch = leaves.len().div_ceil(BATCHES_PER_THREAD * rayon::current_num_threads());
        let start = self.next_leaf.fetch_add(batch, Ordering::Relaxed);
        if start < leaves.len() {
            scope.spawn(|scope| self.take_leaves(scope));
            leaves[start..].iter().take(batch).for_each(|&leaf| self.run_in(leaf, scope));
        }
    }

    fn run_in<'s>(&'s self, first: usize, scope: &Scope<'s>) {
        self.run_from(first, |other| scope.spawn(move |scope| self.run_in(other, scope)));
    }

    /// Runs a task, and goes on with one that it makes ready, so that a chain stays on one thread.
    fn run_from(&self, first: usize, mut hand_over: impl FnMut(usize)) {
        let mut next = Some(first);
        while let Some(index) = next.take() {
            let start = Instant::now();
            (self.task)(index);
            let time = start.elapsed().as_nanos() as u64;
            let path = self.path_before[index].load(Ordering::Relaxed) + time;
            self.work.fetch_add(time, Ordering::Relaxed);
            self.critical_path.fetch_max(path, Ordering::Relaxed);
            for waiter in self.schedule.waiters(index) {
                self.path_before[waiter].fetch_max(path, Ordering::Relaxed);
                if self.unfinished[waiter].fetch_sub(1, Ordering::AcqRel) == 1
                    && let Some(other) = next.replace(waiter)
                {
                    hand_over(other);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::cache::lock;

    #[test]
    fn the_leaf_with_the_heaviest_path_ahead_goes_first() {
        // Task 1 is the lightest, but the heaviest waits for it.
        let weights = [5, 1, 8, 20];
        let waits_for = [None, None, None, Some(1)];
        let schedule = Schedule::new(4, |task| waits_for[task]).heaviest_first(|it| weights[it]);
        let order = Mutex::new(Vec::new());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        pool.install(|| schedule.run("", true, |task| lock(&order).push(task)));
        assert_eq!(*lock(&order), [1, 3, 2, 0]);
    }
}
