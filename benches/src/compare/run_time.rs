//! What each way of compiling does to the programs: their time, instructions and code, and what it costs.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Run;
use super::builds::{Build, TRAINING_SCALE};
use super::chart::Point;
use super::jobs::{Absent, Figure, Job, ratio};
use super::table::{Table, show, time, times};
use crate::programs::Program;
use crate::tools::{is_installed, run};

/// The best of many runs this short repeats better than any long one.
const SHORT_RUN: Duration = Duration::from_millis(50);
/// Where to stop for a program that ignores its argument.
const MAX_SCALE: u32 = 1 << 16;

/// A figure for each of [`Build::ALL`].
type Row = [Figure; Build::ALL.len()];

/// The figures of one program.
struct Measured {
    seconds: Row,
    instructions: Row,
    bytes: Row,
    compile_seconds: Row,
}

impl Run<'_> {
    pub(super) fn run_time(&mut self) -> Result<()> {
        let programs = self.programs;
        let measure = |program| {
            self.measure(program).unwrap_or_else(|fault| {
                let failed = [self.unless_failed(Err(fault)); Build::ALL.len()];
                Measured {
                    seconds: failed,
                    instructions: failed,
                    bytes: failed,
                    compile_seconds: failed,
                }
            })
        };
        let all: Vec<_> = programs.iter().map(measure).collect();
        let rows = |pick: fn(&Measured) -> Row| all.iter().map(pick).collect::<Vec<_>>();
        let seconds = rows(|it| it.seconds);
        self.compare("Run time", &seconds, time)?;
        let millions = |count: Figure| show(count.map(|it| it / 1e6), 1, " M");
        self.compare("Instructions executed", &rows(|it| it.instructions), millions)?;
        let kilobytes = |size: Figure| show(size.map(|it| it / 1024.0), 1, " kB");
        self.compare("Machine code", &rows(|it| it.bytes), kilobytes)?;

        let compiles = rows(|it| it.compile_seconds);
        self.compare("Compile time, from text to object on one thread", &compiles, time)?;

        self.chart.0.extend(Build::ALL.into_iter().filter_map(|build| {
            Some(Point {
                label: build.title().replace('`', ""),
                compile_time: mean(&compiles, build, Build::Plain).ok()?,
                run_time: mean(&seconds, build, Build::Plain).ok()?,
                is_peer: build.level().is_none(),
            })
        }));
        Ok(())
    }

    fn compare(
        &mut self,
        title: &str,
        rows: &[Row],
        show: impl Fn(Figure) -> String,
    ) -> Result<()> {
        let mut table =
            Table::new(title, &[&["program"][..], &Build::ALL.map(Build::title)].concat());
        for (program, row) in self.programs.iter().zip(rows) {
            table.row([program.name.clone()].into_iter().chain(row.map(&show)));
        }
        for base in [Build::Plain, Build::Clang] {
            let means = Build::ALL.map(|build| times(mean(rows, build, base)));
            table.row([format!("geometric mean, over {}", base.title())].into_iter().chain(means));
        }
        self.print(&table)
    }

    /// Builds `program` in every way, and measures those builds that print what the plain one does.
    fn measure(&mut self, program: &Program) -> Result<Measured> {
        let paths = Build::ALL.map(|build| self.scratch.path().join(format!("{build:?}")));
        self.build(Build::Plain, program, &paths[0])?;
        let (scale, expected) = calibrate(&paths[0])?;
        let built = Build::ALL.map(|build| {
            let path = &paths[build as usize];
            let check = || {
                if build != Build::Plain && !self.build(build, program, path)? {
                    return Ok(Err(Absent::Missing));
                }
                let output = run(&mut at_scale(path, scale))?.stdout;
                ensure!(
                    output == expected,
                    "{} prints something else with {}",
                    program.name,
                    build.title()
                );
                Ok(Ok(0.0))
            };
            let outcome = check();
            self.unless_failed(outcome).map(|_| path)
        });
        let jobs = built.map(|path| Job::process(path.ok().map(|it| at_scale(it, scale)), false));
        self.interleave(self.args.rounds.saturating_mul(6), &jobs.each_ref());
        let compiles = Build::ALL.map(|it| Job::process(self.compile_command(it, program), false));
        self.interleave(self.args.rounds, &compiles.each_ref());
        Ok(Measured {
            compile_seconds: compiles.map(|job| job.seconds()),
            seconds: Build::ALL.map(|it| built[it as usize].and(jobs[it as usize].seconds())),
            instructions: built.map(|path| self.unless_failed(instructions(path?, scale))),
            bytes: built.map(|path| self.unless_failed(code_bytes(path?).map(Ok))),
        })
    }
}

/// The geometric mean of the figures of `build` over those of `base`.
fn mean(rows: &[Row], build: Build, base: Build) -> Figure {
    let product: Figure =
        rows.iter().map(|row| ratio(row[build as usize], row[base as usize])).product();
    product.map(|product| product.powf(1.0 / rows.len() as f64))
}

fn at_scale(executable: &Path, scale: u32) -> Command {
    let mut command = Command::new(executable);
    command.arg(scale.to_string());
    command
}

/// An argument that makes a short run, and what the program then prints.
fn calibrate(executable: &Path) -> Result<(u32, Vec<u8>)> {
    let mut scale = 2 * TRAINING_SCALE;
    loop {
        let start = Instant::now();
        let output = run(&mut at_scale(executable, scale))?;
        if start.elapsed() >= SHORT_RUN || scale >= MAX_SCALE {
            return Ok((scale, output.stdout));
        }
        scale *= 2;
    }
}

fn instructions(executable: &Path, scale: u32) -> Result<Figure> {
    if !is_installed("valgrind") {
        return Ok(Err(Absent::Missing));
    }
    let counts = executable.with_added_extension("counts");
    let mut valgrind = Command::new("valgrind");
    valgrind
        .args(["--tool=cachegrind", "--cache-sim=no"])
        .arg(format!("--cachegrind-out-file={}", counts.display()));
    run(valgrind.arg(executable).arg(scale.to_string()))?;
    let text = std::fs::read_to_string(counts)?;
    let summary = text.lines().find_map(|line| line.strip_prefix("summary: "));
    Ok(Ok(summary.context("valgrind gave no count")?.parse()?))
}

/// The size of the code in the object file beside `executable`.
fn code_bytes(executable: &Path) -> Result<f64> {
    let output = run(Command::new("size").arg("-A").arg(executable.with_added_extension("o")))?;
    let text = String::from_utf8(output.stdout)?;
    let sections = text.lines().filter(|line| line.starts_with(".text"));
    Ok(sections.filter_map(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok()).sum())
}
