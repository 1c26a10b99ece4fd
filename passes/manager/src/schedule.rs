//! Runs the tasks of an acyclic graph on rayon, each after those that it waits for.
//!
//! Of the tasks that are ready, the one with the heaviest path ahead of it goes first. Otherwise a large
//! function near the root would start last, and run alone.

use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rayon::Scope;

use crate::ScheduleStats;
use crate::cache::lock;

/// Who waits for each task.
struct Waiters {
    /// `(awaited, waiter)`, sorted, and where each task's run of them starts.
    edges: Vec<(u32, u32)>,
    starts: Vec<u32>,
}

struct Schedule<F> {
    task: F,
    waiters: Waiters,
    /// The weight of the heaviest path that starts with each task.
    ahead: Vec<usize>,
    progress: Mutex<Progress>,
}

struct Progress {
    /// Each with the weight ahead of it.
    ready: BinaryHeap<(usize, usize)>,
    /// How many tasks each still waits for.
    unfinished: Vec<u32>,
    /// The time on the longest path that ends before each task.
    path_before: Vec<Duration>,
    idle_threads: usize,
    stats: ScheduleStats,
}

pub(crate) fn run_in_order<I: IntoIterator<Item = usize>>(
    name: &'static str,
    count: usize,
    waits_for: impl Fn(usize) -> I,
    weight: impl Fn(usize) -> usize,
    task: impl Fn(usize) + Sync,
) -> ScheduleStats {
    let (mut edges, mut unfinished) = (Vec::new(), Vec::new());
    for waiter in 0..count {
        let before = edges.len();
        edges.extend(waits_for(waiter).into_iter().map(|awaited| (awaited as u32, waiter as u32)));
        unfinished.push((edges.len() - before) as u32);
    }
    let waiters = Waiters::new(count, edges);
    let mut ahead = vec![0; count];
    for task in waiters.topological_order(unfinished.clone()).into_iter().rev() {
        ahead[task] = weight(task) + waiters.of(task).map(|next| ahead[next]).max().unwrap_or(0);
    }
    let ready = (0..count).filter(|&task| unfinished[task] == 0);
    let progress = Mutex::new(Progress {
        ready: ready.map(|task| (ahead[task], task)).collect(),
        unfinished,
        path_before: vec![Duration::ZERO; count],
        idle_threads: rayon::current_num_threads() - 1,
        stats: ScheduleStats {
            name,
            tasks: count,
            work: Duration::ZERO,
            critical_path: Duration::ZERO,
        },
    });
    let schedule = Schedule { task, waiters, ahead, progress };
    rayon::scope(|scope| schedule.work(scope));
    lock(&schedule.progress).stats.clone()
}

impl Waiters {
    fn new(count: usize, mut edges: Vec<(u32, u32)>) -> Self {
        edges.sort_unstable();
        let mut starts = vec![0; count + 1];
        for &(awaited, _) in &edges {
            starts[awaited as usize + 1] += 1;
        }
        for index in 0..count {
            starts[index + 1] += starts[index];
        }
        Self { edges, starts }
    }

    fn of(&self, task: usize) -> impl Iterator<Item = usize> {
        let edges = &self.edges[self.starts[task] as usize..self.starts[task + 1] as usize];
        edges.iter().map(|&(_, waiter)| waiter as usize)
    }

    fn topological_order(&self, mut unfinished: Vec<u32>) -> Vec<usize> {
        let mut order: Vec<_> = (0..unfinished.len()).filter(|&it| unfinished[it] == 0).collect();
        for position in 0..unfinished.len() {
            for waiter in self.of(*order.get(position).expect("the tasks have no cycle")) {
                unfinished[waiter] -= 1;
                order.extend((unfinished[waiter] == 0).then_some(waiter));
            }
        }
        order
    }
}

impl<F: Fn(usize) + Sync> Schedule<F> {
    /// Runs tasks until none is ready, and calls idle threads to any that it leaves waiting.
    fn work<'s>(&'s self, scope: &Scope<'s>) {
        let mut progress = lock(&self.progress);
        while let Some((_, task)) = progress.ready.pop() {
            let helpers = progress.idle_threads.min(progress.ready.len());
            progress.idle_threads -= helpers;
            drop(progress);
            (0..helpers).for_each(|_| scope.spawn(|scope| self.work(scope)));
            let start = Instant::now();
            (self.task)(task);
            let time = start.elapsed();
            progress = lock(&self.progress);
            self.finish(task, time, &mut progress);
        }
        progress.idle_threads += 1;
    }

    fn finish(&self, task: usize, time: Duration, progress: &mut Progress) {
        let path = progress.path_before[task] + time;
        progress.stats.work += time;
        progress.stats.critical_path = progress.stats.critical_path.max(path);
        for waiter in self.waiters.of(task) {
            progress.path_before[waiter] = progress.path_before[waiter].max(path);
            progress.unfinished[waiter] -= 1;
            if progress.unfinished[waiter] == 0 {
                progress.ready.push((self.ahead[waiter], waiter));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_task_with_the_heaviest_path_ahead_goes_first() {
        // Task 1 is the lightest, but the heaviest waits for it.
        let (weights, waits_for) = ([5, 1, 8, 20], [None, None, None, Some(1)]);
        let order = Mutex::new(Vec::new());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let note = |task| lock(&order).push(task);
        pool.install(|| run_in_order("", 4, |task| waits_for[task], |task| weights[task], note));
        assert_eq!(*lock(&order), [1, 3, 2, 0]);
    }
}
