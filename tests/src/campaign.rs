//! Tries a range of seeds in worker processes, so that a crash or a hang is one more failure.
//!
//! A worker is the binary `fuzz`. It announces each step on standard output before it takes it.
//! When it dies, the last step is blamed, and a new worker goes on from the next seed.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::ValueEnum;

use crate::generate::Source;
use crate::machine::{Arch, Fallible, Machine};
use crate::trial::Trial;

/// A step takes milliseconds. One that takes this long never ends.
const PATIENCE: Duration = Duration::from_secs(60);

/// What must hold for each program and pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Job {
    /// The program gives the same results afterwards
    Compare,
    /// The output is the same at 1, 2 and 7 threads
    Threads,
    /// What `td-dsa` then says, fresh or kept by hooks, is true of a run
    Check,
}

/// One job, on many programs and pipelines.
#[derive(Clone, Debug, clap::Args)]
pub struct Campaign {
    /// What must hold
    pub job: Job,
    /// One seed, or a range such as 0..2000
    #[arg(value_parser = parse_seeds)]
    pub seeds: Range<u64>,
    /// Lists of passes; `each` is every transform alone, and `random` a random order of all passes.
    /// `true:`, `empty:` or `random:` before a list gives it such a profile
    #[arg(default_value = "default")]
    pub pipelines: Vec<String>,
    /// Allow only this many rewrites
    #[arg(long)]
    pub limit: Option<u64>,
    /// Which programs
    #[command(flatten)]
    pub source: Source,
}

/// A seed and a pipeline for which the job did not hold.
#[derive(Clone, Debug, Default)]
pub struct Failure {
    /// The program.
    pub seed: u64,
    /// The passes. If there are none, the fault is the generator's.
    pub pipeline: String,
    /// What went wrong.
    pub cause: String,
}

/// What a campaign found.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// In order of seed.
    pub failures: Vec<Failure>,
    /// How much was tried, and in how many runs each pass and each kind of rewrite fired.
    pub counts: BTreeMap<String, u64>,
}

/// A line from a worker.
pub(crate) enum Event {
    Enter(u64, String),
    Count(String, u64),
    Fail(String),
}

impl Event {
    fn print(self) {
        match self {
            Self::Enter(seed, pipeline) => println!("enter\t{seed}\t{pipeline}"),
            Self::Count(name, count) => println!("count\t{count}\t{name}"),
            Self::Fail(cause) => println!("fail\t0\t{}", cause.replace('\n', "\t")),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let (kind, rest) = line.split_once('\t')?;
        let (number, text) = rest.split_once('\t')?;
        let (number, text) = (number.parse().ok()?, text.replace('\t', "\n"));
        match kind {
            "enter" => Some(Self::Enter(number, text)),
            "count" => Some(Self::Count(text, number)),
            "fail" => Some(Self::Fail(text)),
            _ => None,
        }
    }
}

fn parse_seeds(text: &str) -> Result<Range<u64>, std::num::ParseIntError> {
    Ok(match text.split_once("..") {
        Some((first, end)) => first.parse()?..end.parse()?,
        None => text.parse().map(|seed| seed..seed + 1)?,
    })
}

impl Campaign {
    /// Runs the campaign in processes of the binary `fuzz`, one after another.
    pub fn run(&self, fuzz: &Path) -> io::Result<Outcome> {
        let (mut outcome, mut next) = (Outcome::default(), self.seeds.start);
        while next < self.seeds.end {
            next = self.supervise(fuzz, next, &mut outcome)?;
        }
        Ok(outcome)
    }

    /// Follows one worker from the seed `first`, and gives the seed to go on from.
    fn supervise(&self, fuzz: &Path, first: u64, outcome: &mut Outcome) -> io::Result<u64> {
        let job = self.job.to_possible_value().expect("no job is hidden");
        let mut worker = Command::new(fuzz)
            .args(["work", job.get_name(), &format!("{first}..{}", self.seeds.end)])
            .args(&self.pipelines)
            .args(self.limit.map(|limit| format!("--limit={limit}")))
            .args(self.source.flags())
            .env("RAYON_NUM_THREADS", "1")
            .stdout(Stdio::piped())
            .spawn()?;
        let mut step = Failure { seed: first, ..Failure::default() };
        for line in BufReader::new(worker.stdout.take().expect("it is piped")).lines() {
            match Event::parse(&line?) {
                Some(Event::Enter(seed, pipeline)) => (step.seed, step.pipeline) = (seed, pipeline),
                Some(Event::Count(name, count)) => {
                    *outcome.counts.entry(name).or_default() += count
                }
                Some(Event::Fail(cause)) => {
                    outcome.failures.push(Failure { cause, ..step.clone() })
                }
                None => {}
            }
        }
        let status = worker.wait()?;
        if status.success() {
            return Ok(self.seeds.end);
        }
        let next = step.seed + 1;
        outcome.failures.push(Failure { cause: format!("the worker ended with {status}"), ..step });
        Ok(next)
    }

    /// Is the worker: runs the campaign in this process, and reports on standard output.
    pub fn work(&self) -> Fallible<()> {
        let machine = &match self.job {
            Job::Compare => Machine::new(self.source.on.or(Arch::host()))?,
            Job::Threads | Job::Check => Machine::Jit,
        };
        let (heartbeat, pulse) = mpsc::channel();
        std::thread::spawn(move || {
            while pulse.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout) {
                std::thread::sleep(Duration::from_millis(1));
            }
            Event::Fail(format!("it is still running after {PATIENCE:?}")).print();
            std::process::exit(1);
        });
        let tell = |event: Event| {
            if matches!(event, Event::Enter(..)) {
                let _ = heartbeat.send(());
            }
            event.print();
        };
        for seed in self.seeds.clone() {
            if let Err(cause) = (Trial { campaign: self, machine, seed, tell: &tell }).run() {
                tell(Event::Fail(cause.to_string()));
            }
        }
        Ok(())
    }

    /// The least limit on rewrites at which the campaign fails, if it fails with none.
    pub fn bisect(&self, fuzz: &Path) -> io::Result<Option<u64>> {
        let fails = |limit| -> io::Result<bool> {
            Ok(!Self { limit: Some(limit), ..self.clone() }.run(fuzz)?.failures.is_empty())
        };
        let (mut low, mut high) = (0, 1 << 14);
        if !fails(high)? {
            return Ok(None);
        }
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if fails(middle)? { (low, middle) } else { (middle + 1, high) };
        }
        Ok(Some(high))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} '{}': {}", self.seed, self.pipeline, self.cause)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(name, count)| writeln!(f, "{count:>10}  {name}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        writeln!(f, "{} failures", self.failures.len())
    }
}
