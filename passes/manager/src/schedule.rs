//! Runs the tasks of an acyclic graph on rayon, each as soon as those that it waits for are done.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rayon::Scope;
use rayon::prelude::*;

use crate::ScheduleStats;

struct Schedule<F> {
    task: F,
    /// `(awaited, waiter)`, sorted, and where each task's run of them starts.
    edges: Vec<(u32, u32)>,
    starts: Vec<u32>,
    unfinished: Vec<AtomicU32>,
    /// Nanoseconds on the longest path that ends before each task.
    path_before: Vec<AtomicU64>,
    work: AtomicU64,
    critical_path: AtomicU64,
}

pub(crate) fn run_in_order<I: IntoIterator<Item = usize>>(
    name: &'static str,
    count: usize,
    waits_for: impl Fn(usize) -> I,
    task: impl Fn(usize) + Sync,
) -> ScheduleStats {
    let (mut edges, mut unfinished, mut ready) = (Vec::new(), Vec::new(), Vec::new());
    for waiter in 0..count {
        let before = edges.len();
        edges.extend(waits_for(waiter).into_iter().map(|awaited| (awaited as u32, waiter as u32)));
        unfinished.push(AtomicU32::new((edges.len() - before) as u32));
        if edges.len() == before {
            ready.push(waiter);
        }
    }
    edges.sort_unstable();
    let mut starts = vec![0; count + 1];
    for &(awaited, _) in &edges {
        starts[awaited as usize + 1] += 1;
    }
    for index in 0..count {
        starts[index + 1] += starts[index];
    }
    let schedule = Schedule {
        task,
        edges,
        starts,
        unfinished,
        path_before: (0..count).map(|_| AtomicU64::new(0)).collect(),
        work: AtomicU64::new(0),
        critical_path: AtomicU64::new(0),
    };
    rayon::scope(|scope| ready.par_iter().for_each(|&first| schedule.run_from(first, scope)));
    ScheduleStats {
        name,
        tasks: count,
        work: Duration::from_nanos(schedule.work.into_inner()),
        critical_path: Duration::from_nanos(schedule.critical_path.into_inner()),
    }
}

impl<F: Fn(usize) + Sync> Schedule<F> {
    /// Runs a task, and goes on with one that it makes ready, so that a chain stays on one thread.
    fn run_from<'s>(&'s self, first: usize, scope: &Scope<'s>) {
        let mut next = Some(first);
        while let Some(index) = next.take() {
            let start = Instant::now();
            (self.task)(index);
            let time = start.elapsed().as_nanos() as u64;
            let path = self.path_before[index].load(Ordering::Relaxed) + time;
            self.work.fetch_add(time, Ordering::Relaxed);
            self.critical_path.fetch_max(path, Ordering::Relaxed);
            for &(_, waiter) in
                &self.edges[self.starts[index] as usize..self.starts[index + 1] as usize]
            {
                let waiter = waiter as usize;
                self.path_before[waiter].fetch_max(path, Ordering::Relaxed);
                if self.unfinished[waiter].fetch_sub(1, Ordering::AcqRel) == 1
                    && let Some(other) = next.replace(waiter)
                {
                    scope.spawn(move |scope| self.run_from(other, scope));
                }
            }
        }
    }
}
