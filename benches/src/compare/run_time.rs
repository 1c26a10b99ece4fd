//! What `-O` does to the programs: their run time and the size of their code.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Run;
use super::chart::{Bar, Panel};
use super::jobs::{Figure, Job, ratio};
use super::table::Goal::{AtLeast, AtMost};
use super::table::{Table, show, time, times};
use crate::probe::CODE_BYTES;
use crate::programs::Program;
use crate::tools::{build_executable, run};

/// The best of many runs this short repeats better than any long one.
const SHORT_RUN: Duration = Duration::from_millis(50);
/// Where to stop for a program that ignores its argument.
const MAX_SCALE: u32 = 1 << 16;

impl Run<'_> {
    pub(super) fn run_time(&mut self) -> Result<()> {
        let columns = ["program", "plain", "`-O`", "speed-up", "plain code", "`-O` code", "growth"];
        let mut table = Table::new("Run time and machine code, without and with `-O`", &columns);
        let (mut product, mut totals): (Figure, [Figure; 2]) = (Ok(1.0), [Ok(0.0); 2]);
        let mut bars = Vec::new();
        let bar = |label: &str, value, is_peer| Bar {
            label: label.to_owned(),
            value,
            caption: times(value),
            is_peer,
        };
        for program in self.programs {
            let seconds =
                self.time_both(program).unwrap_or_else(|fault| [self.unless_failed(Err(fault)); 2]);
            let compiles = ["--passes=", "--passes=default"]
                .map(|passes| Job::probe(&program.clif, &[passes, "--compile"]));
            self.interleave(1, &compiles.each_ref());
            let bytes = compiles.map(|job| job.get(CODE_BYTES));
            let gain = ratio(seconds[0], seconds[1]);
            product = product.and_then(|product| Ok(product * gain?));
            totals = [0, 1].map(|side| Ok(totals[side]? + bytes[side]?));
            let speed = [program.name.clone(), time(seconds[0]), time(seconds[1]), times(gain)];
            table.row(speed.into_iter().chain(sizes(bytes)));
            bars.push(bar(&program.name, gain, false));
        }
        let mean = product.map(|product| product.powf(1.0 / self.programs.len() as f64));
        let speed = ["geometric mean; total", "", ""].map(str::to_owned);
        table.row(speed.into_iter().chain([times(mean)]).chain(sizes(totals)));
        let goals = [AtLeast(1.4).verdict(mean), AtMost(1.5).verdict(ratio(totals[1], totals[0]))];
        table.row(["reach", "", "", &goals[0], "", "", &goals[1]].map(str::to_owned));

        let summary =
            vec![bar("geometric mean", mean, false), bar("Cranelift alone", Ok(1.0), true)];
        let title = "Speed of programs compiled with clipo -O (longer is better)".to_owned();
        self.chart.0.push(Panel { title, groups: vec![bars, summary] });
        self.print(&table)
    }

    /// The best times without and with `-O`, once both print the same.
    fn time_both(&mut self, program: &Program) -> Result<[Figure; 2]> {
        let builds = ["plain", "optimized"].map(|name| self.scratch.path().join(name));
        build_executable(&self.driver, &[], &program.clif, &builds[0])?;
        build_executable(&self.driver, &["-O"], &program.clif, &builds[1])?;
        let (scale, expected) = calibrate(&builds[0])?;
        let output = run(&mut at_scale(&builds[1], scale))?.stdout;
        ensure!(output == expected, "{} prints something else with -O", program.name);
        let jobs = builds.map(|build| Job::process(Some(at_scale(&build, scale)), false));
        self.interleave(self.args.rounds.saturating_mul(6), &jobs.each_ref());
        Ok(jobs.map(|job| job.seconds()))
    }
}

fn at_scale(executable: &Path, scale: u32) -> Command {
    let mut command = Command::new(executable);
    command.arg(scale.to_string());
    command
}

/// An argument that makes a short run, and what the program then prints.
fn calibrate(executable: &Path) -> Result<(u32, Vec<u8>)> {
    let mut scale = 1;
    loop {
        let start = Instant::now();
        let output = run(&mut at_scale(executable, scale))?;
        if start.elapsed() >= SHORT_RUN || scale >= MAX_SCALE {
            return Ok((scale, output.stdout));
        }
        scale *= 2;
    }
}

fn sizes(bytes: [Figure; 2]) -> [String; 3] {
    let [plain, optimized] = bytes.map(|size| show(size.map(|bytes| bytes / 1024.0), 1, " kB"));
    [plain, optimized, times(ratio(bytes[1], bytes[0]))]
}
