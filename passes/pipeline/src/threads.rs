//! Chooses the threads that an optimizer works on.
//!
//! `fork` copies a pool but not its threads, so work that is sent there in the child never ends. A
//! forked process therefore gets a pool of its own.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use clipo_ir::Module;
use clipo_manager::is_small;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A pool that has threads answers far sooner. One that is merely busy costs a second pool.
const PATIENCE: Duration = Duration::from_millis(250);

/// Whether some work is likely to be spread over threads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Small,
    Large,
}

impl Work {
    pub(crate) fn on(module: &Module) -> Self {
        if is_small(module) { Self::Small } else { Self::Large }
    }
}

/// The embedder's pool, or by default rayon's current one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Threads {
    /// With the process that gave it.
    given: Option<(Arc<ThreadPool>, u32)>,
}

impl Threads {
    pub(crate) fn of(pool: Arc<ThreadPool>) -> Self {
        Self { given: Some((pool, process_id())) }
    }

    pub(crate) fn run<T: Send>(&self, size: Work, work: impl FnOnce() -> T + Send) -> T {
        // All callers share one copy of rayon's code.
        let (mut work, mut result) = (Some(work), None);
        self.run_erased(size, &mut || result = work.take().map(|work| work()));
        result.expect("it has run")
    }

    fn run_erased(&self, size: Work, work: &mut (dyn FnMut() + Send)) {
        let process = Process::current();
        let pool = match &self.given {
            Some((pool, owner)) if *owner == process.id => Some(&**pool),
            Some((pool, _)) => process.own_pool(pool.current_num_threads()),
            // A worker that waits does the work itself, so it needs no others.
            None if rayon::current_thread_index().is_some() => None,
            None if process.has_global_pool(size) => None,
            None => process.own_pool(0),
        };
        match pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

/// One of a chain of processes, each forked from the one before. It has no lock, which `fork` could
/// leave taken.
#[derive(Default)]
struct Process {
    id: u32,
    is_first: bool,
    global_pool_answers: OnceLock<bool>,
    own_pool: OnceLock<Option<ThreadPool>>,
    child: OnceLock<Box<Process>>,
}

impl Process {
    fn current() -> &'static Self {
        static FIRST: OnceLock<Process> = OnceLock::new();
        let id = process_id();
        let mut process = FIRST.get_or_init(|| Self { id, is_first: true, ..Self::default() });
        while process.id != id {
            process = process.child.get_or_init(|| Box::new(Self { id, ..Self::default() }));
        }
        process
    }

    /// The host may have started rayon's pool and forked before it first called clipo, which only a
    /// trial shows. That would start the pool, so small work goes without it.
    fn has_global_pool(&self, size: Work) -> bool {
        let answers = || {
            let (answer, answered) = mpsc::channel();
            rayon::spawn(move || _ = answer.send(()));
            answered.recv_timeout(PATIENCE).is_ok()
        };
        match self.global_pool_answers.get() {
            _ if !self.is_first => false,
            Some(&answers) => answers,
            None => {
                !cfg!(unix) || size == Work::Small || *self.global_pool_answers.get_or_init(answers)
            }
        }
    }

    /// If the system gives no threads, the calling thread becomes a pool of one, and there is none.
    fn own_pool(&self, threads: usize) -> Option<&ThreadPool> {
        let start = || ThreadPoolBuilder::new().num_threads(threads).build().ok();
        let pool = self.own_pool.get_or_init(start).as_ref();
        if pool.is_none() && rayon::current_thread_index().is_none() {
            std::mem::forget(ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
        }
        pool
    }
}

/// Not every platform has ids, and only Unix forks.
fn process_id() -> u32 {
    if cfg!(unix) { std::process::id() } else { 0 }
}
