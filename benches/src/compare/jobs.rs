//! Runs rival commands in turn, round after round, and keeps the best figures of each.

use std::cell::{Cell, RefCell};
use std::iter::repeat_n;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::probe::{Figures, PEAK_MB, SECONDS};
use crate::tools::{is_installed, run};

/// A number, or in a word why there is none.
pub(super) type Figure = Result<f64, Absent>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absent {
    /// A tool or an input is not there.
    Missing,
    /// It failed or took too long. The cause is among the comparison's faults.
    Failed,
    /// The lowering does not know some construct in LLVM's output.
    Refused,
}

type Measure = Box<dyn Fn() -> Result<Figures>>;

/// Something to measure, with its best figures so far.
pub(super) struct Job {
    measure: Option<Measure>,
    best: RefCell<Figures>,
    has_failed: Cell<bool>,
}

impl Job {
    /// With `None`, a job for a peer that is missing.
    pub(super) fn new(measure: Option<impl Fn() -> Result<Figures> + 'static>) -> Self {
        let measure = measure.map(|measure| Box::new(measure) as Measure);
        Self { measure, best: RefCell::default(), has_failed: Cell::new(false) }
    }

    /// Runs `bench probe` on `file`.
    pub(super) fn probe(file: &Path, args: &[&str]) -> Self {
        let file = file.to_owned();
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        Self::new(Some(move || {
            let output =
                run(Command::new(std::env::current_exe()?).arg("probe").arg(&file).args(&args))?;
            Ok(serde_json::from_slice(&output.stdout)?)
        }))
    }

    /// Times a whole process. GNU `time` tells its peak memory, if it is installed.
    pub(super) fn process(command: Option<Command>, wants_memory: bool) -> Self {
        let is_wrapped = wants_memory && is_installed("time");
        let command = command.map(|command| match is_wrapped {
            true => {
                let mut time = Command::new("time");
                time.arg("--format=%M").arg(command.get_program()).args(command.get_args());
                RefCell::new(time)
            }
            false => RefCell::new(command),
        });
        Self::new(command.map(|command| {
            move || {
                let start = Instant::now();
                let output = run(command.borrow_mut().stdout(Stdio::null()))?;
                let mut figures =
                    Figures::from([(SECONDS.to_owned(), start.elapsed().as_secs_f64())]);
                if is_wrapped {
                    let said = String::from_utf8_lossy(&output.stderr);
                    let kilobytes: f64 =
                        said.lines().last().context("`time` said nothing")?.parse()?;
                    figures.insert(PEAK_MB.to_owned(), kilobytes / 1024.0);
                }
                Ok(figures)
            }
        }))
    }

    /// The least value that was seen for `key`.
    pub(super) fn get(&self, key: &str) -> Figure {
        match self.has_failed.get() {
            true => Err(Absent::Failed),
            false => self.best.borrow().get(key).copied().ok_or(Absent::Missing),
        }
    }

    pub(super) fn seconds(&self) -> Figure {
        self.get(SECONDS)
    }

    /// The names of the figures called `KIND NAME`.
    pub(super) fn names(&self, kind: &str) -> Vec<String> {
        let name = |key: &String| Some(key.strip_prefix(kind)?.strip_prefix(' ')?.to_owned());
        self.best.borrow().keys().filter_map(name).collect()
    }

    fn run_once(&self) -> Option<String> {
        let measure = self.measure.as_ref().filter(|_| !self.has_failed.get())?;
        match measure() {
            Ok(figures) => {
                let mut best = self.best.borrow_mut();
                for (key, value) in figures {
                    best.entry(key).and_modify(|old| *old = old.min(value)).or_insert(value);
                }
                None
            }
            Err(fault) => {
                self.has_failed.set(true);
                Some(format!("{fault:#}"))
            }
        }
    }
}

/// Runs each job `rounds` times, and gives the faults of those that failed, which are not run again.
///
/// A turn is two runs. Memory that has lain free can be slow to touch again, above all in a virtual
/// machine, so the time of the first depends on how much the job before it used.
pub(super) fn interleave(rounds: usize, jobs: &[&Job]) -> Vec<String> {
    let turns = (0..rounds).step_by(2).map(|done| (rounds - done).min(2));
    let runs = turns.flat_map(|runs| jobs.iter().flat_map(move |job| repeat_n(job, runs)));
    runs.filter_map(|job| job.run_once()).collect()
}

pub(super) fn ratio(above: Figure, below: Figure) -> Figure {
    Ok(above? / below?)
}
