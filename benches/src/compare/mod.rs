//! Compares clipo with LLVM and with Cranelift's own compile, on a folder of programs.
//!
//! Times drift on any machine, so each figure is the best of several rounds in which the rivals take
//! turns, and what counts is a ratio within one such run. What cannot be measured is shown as such.

mod builds;
mod chart;
mod jobs;
mod precision;
mod run_time;
mod scaling;
mod speed;
mod table;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use self::chart::Chart;
use self::jobs::{Absent, Figure, Job};
use self::table::Table;
use crate::programs::Program;
use crate::tools::{Tools, is_installed};

/// LLVM's pass that does what `ipsccp` does. Specializing functions is another pass here.
const LLVM_IPSCCP: &str = "-passes=ipsccp<no-func-spec>";

/// The arguments of `bench compare`.
#[derive(Debug, clap::Args)]
pub struct Compare {
    /// A folder of NAME.clif, with NAME.ll for LLVM. Times are taken on the largest program
    folder: PathBuf,
    /// Run only these sections
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// Draw run time against compile time, from the section `run-time`, in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// How often to time a compile. Short runs of a program are timed six times as often, and the
    /// large inputs of `scaling` and `growth` half as often
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many threads clipo gets. Its peers always have one
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// The size of the chain and the ring. `growth` uses a tenth and a hundredth of it
    #[arg(long, default_value_t = 100_000)]
    size: usize,
    #[command(flatten)]
    tools: Tools,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Section {
    /// Time and memory beside LLVM and Cranelift, and the scheduler's critical path
    Speed,
    /// Ten copies of the largest program, and a long chain and ring
    Scaling,
    /// Each generated shape at two sizes
    Growth,
    /// `td-dsa` after an edit to one function
    Incremental,
    /// Branches removed and the no-alias share, beside LLVM
    Precision,
    /// Run time, instructions, code size and compile time: Cranelift alone, each level and clang
    RunTime,
}

/// A comparison under way.
struct Run<'a> {
    args: &'a Compare,
    programs: &'a [Program],
    /// The largest program.
    main: &'a Program,
    driver: PathBuf,
    has_llvm: bool,
    scratch: TempDir,
    out: &'a mut dyn Write,
    chart: Chart,
    faults: Vec<String>,
}

impl Compare {
    /// Writes the tables to `out` as they are ready. It fails at the end if any measurement did.
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let programs = Program::all_in(&self.folder)?;
        let mut run = Run {
            args: self,
            programs: &programs,
            main: &programs[programs.len() - 1],
            driver: self.tools.find_driver()?,
            has_llvm: is_installed(self.tools.llvm("opt").get_program()),
            scratch: tempfile::tempdir()?,
            out,
            chart: Chart::default(),
            faults: Vec::new(),
        };
        let sections = if self.only.is_empty() { Section::value_variants() } else { &self.only };
        for section in sections {
            let outcome = match section {
                Section::Speed => run.speed(),
                Section::Scaling => run.scaling(),
                Section::Growth => run.growth(),
                Section::Incremental => run.incremental(),
                Section::Precision => run.precision(),
                Section::RunTime => run.run_time(),
            };
            run.faults.extend(outcome.err().map(|fault| format!("{fault:#}")));
        }
        if let Some(file) = &self.chart {
            ensure!(!run.chart.0.is_empty(), "a chart needs the section `run-time`");
            std::fs::write(file, run.chart.to_string())?;
        }
        ensure!(run.faults.is_empty(), "some measurements failed:\n{}", run.faults.join("\n"));
        Ok(())
    }
}

impl Run<'_> {
    fn print(&mut self, table: &Table) -> Result<()> {
        Ok(writeln!(self.out, "{table}")?)
    }

    fn interleave(&mut self, rounds: u16, jobs: &[&Job]) {
        self.faults.extend(jobs::interleave(rounds.into(), jobs));
    }

    /// Notes a fault, so that the other figures still get measured.
    fn unless_failed(&mut self, outcome: Result<Figure>) -> Figure {
        outcome.unwrap_or_else(|fault| {
            self.faults.push(format!("{fault:#}"));
            Err(Absent::Failed)
        })
    }

    fn threads_flag(&self) -> String {
        format!("--threads={}", self.args.threads)
    }

    /// Times `passes` alone on `file`.
    fn passes(&self, file: &Path, passes: &str) -> Job {
        Job::probe(file, &["--passes", passes, &self.threads_flag()])
    }

    /// LLVM's `opt` on `program`, unless one of them is missing.
    fn opt(&self, program: &Program, args: &[&str]) -> Option<Command> {
        let mut opt = self.args.tools.llvm("opt");
        opt.arg(program.llvm_ir().filter(|_| self.has_llvm)?).args(args);
        Some(opt)
    }
}
