//! What the passes cost, beside LLVM's and beside Cranelift's compile.

use std::cell::RefCell;
use std::process::Command;

use anyhow::{Context, Result};

use super::jobs::{Job, ratio};
use super::table::{Table, memory, percent, time, times};
use super::{LLVM_IPSCCP, Run};
use crate::incremental::Session;
use crate::probe::{Figures, PEAK_MB, SECONDS};
use crate::programs::read_module;
use crate::tools::run;

/// How many functions are edited for one median.
const EDITED_FUNCTIONS: usize = 31;

impl Run<'_> {
    pub(super) fn speed(&mut self) -> Result<()> {
        let (main, threads) = (self.main, self.args.threads);
        let serial = |passes: &str| Job::probe(&main.clif, &["--passes", passes]);
        let drive = |flags: &[&str]| {
            let mut driver = Command::new(&self.driver);
            driver.args(flags).arg(&main.clif);
            Job::process(Some(driver), true)
        };
        let threads_flag = self.threads_flag();
        let embed = |level| Job::probe(&main.clif, &["--embed", "--passes", level, &threads_flag]);
        let (pass, llvm_pass) = (serial("ipsccp"), self.llvm_pass());
        let text = drive(&["--passes=ipsccp", "--threads=1"]);
        let llvm_text = Job::process(self.opt(main, &[LLVM_IPSCCP, "-S"]), true);
        let cranelift = Job::probe(&main.clif, &["--compile"]);
        let [dsa, default] = ["td-dsa", "default"].map(|passes| self.passes(&main.clif, passes));
        let default_serial = serial("default");
        let stock = drive(&["--emit=obj", "--threads=1"]);
        let [object, quick_object] =
            ["-O", "-O1"].map(|it| drive(&[it, "--emit=obj", &threads_flag]));
        let [plain, wrapped, quick_wrapped] = ["", "O2", "O1"].map(embed);

        let rows = [
            ("`ipsccp` alone", 1, &pass, "LLVM's", &llvm_pass),
            ("`ipsccp` from text to text", 1, &text, "`opt -S`", &llvm_text),
            ("all of DSA", threads, &dsa, "Cranelift's compile", &cranelift),
            ("the passes of `-O`", threads, &default, "Cranelift's compile", &cranelift),
            ("the passes of `-O`", 1, &default_serial, "Cranelift's compile", &cranelift),
            ("text to object with `-O`", threads, &object, "the same with no passes", &stock),
            (
                "text to object with `-O1`",
                threads,
                &quick_object,
                "the same with no passes",
                &stock,
            ),
            ("`OptimizingModule` at `O2`", threads, &wrapped, "the plain `ObjectModule`", &plain),
            (
                "`OptimizingModule` at `O1`",
                threads,
                &quick_wrapped,
                "the plain `ObjectModule`",
                &plain,
            ),
        ];
        let jobs = [
            &pass,
            &llvm_pass,
            &text,
            &llvm_text,
            &cranelift,
            &dsa,
            &default,
            &default_serial,
            &stock,
            &object,
            &quick_object,
            &plain,
            &wrapped,
            &quick_wrapped,
        ];
        self.interleave(self.args.rounds, &jobs);

        let columns =
            ["what", "threads", "cost", "peer, on one thread", "its cost", "ratio of times"];
        let mut table = Table::new(format!("Speed on {}", main.name), &columns);
        for (what, threads, ours, name, peer) in rows {
            let [ours_cost, peer_cost] = [ours, peer].map(cost);
            let slowdown = times(ratio(ours.seconds(), peer.seconds()));
            table.row([
                what.into(),
                threads.to_string(),
                ours_cost,
                name.into(),
                peer_cost,
                slowdown,
            ]);
        }
        self.print(&table)?;
        self.print(&critical_paths(&[("td-dsa", &dsa), ("default", &default)]))?;
        self.print(&shares(&default))
    }

    /// The wall time that `opt` reports for its pass, which leaves out the analyses that it uses.
    fn llvm_pass(&self) -> Job {
        let opt = self.opt(self.main, &[LLVM_IPSCCP, "-disable-output", "-time-passes"]);
        Job::new(opt.map(RefCell::new).map(|opt| {
            move || {
                let report = String::from_utf8(run(&mut opt.borrow_mut())?.stderr)?;
                let line = report.lines().find(|line| line.ends_with(" IPSCCPPass"));
                let before_share = line.and_then(|line| line.rsplit_once('('));
                let wall = before_share.and_then(|(times, _)| times.split_whitespace().last());
                let seconds = wall.context("`opt` did not time its pass")?.parse()?;
                Ok(Figures::from([(SECONDS.to_owned(), seconds)]))
            }
        }))
    }

    pub(super) fn incremental(&mut self) -> Result<()> {
        let module = read_module(&self.main.clif)?;
        let title = format!("`td-dsa` on {} after an edit to one function", self.main.name);
        let mut table = Table::new(title, &["edit", "median", "from scratch", "times faster"]);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.args.threads.into()).build()?;
        let rounds = self.args.rounds;
        pool.install(|| {
            let mut session = Session::new(module, EDITED_FUNCTIONS);
            let scratch =
                (0..rounds).map(|_| session.time_from_scratch()).min().unwrap_or_default();
            for (change, site) in session.cases() {
                let [edit, scratch] =
                    [session.median_time(change, site), scratch].map(|time| Ok(time.as_secs_f64()));
                let gain = ratio(scratch, edit);
                table.row([format!("{change}, {site}"), time(edit), time(scratch), times(gain)]);
            }
        });
        self.print(&table)
    }
}

/// Its time, and its peak memory if that is known.
fn cost(job: &Job) -> String {
    match job.get(PEAK_MB) {
        Ok(peak) => format!("{}, {}", time(job.seconds()), memory(Ok(peak))),
        Err(_) => time(job.seconds()),
    }
}

fn critical_paths(pipelines: &[(&str, &Job)]) -> Table {
    let columns =
        ["pipeline", "schedule", "work", "critical path", "path over work", "bound on speed-up"];
    let mut table = Table::new("The scheduler's critical path", &columns);
    for &(pipeline, job) in pipelines {
        for name in job.names("work") {
            let [work, path] = ["work", "path"].map(|kind| job.get(&format!("{kind} {name}")));
            let figures =
                [time(work), time(path), percent(ratio(path, work)), times(ratio(work, path))];
            table.row([format!("`{pipeline}`"), name].into_iter().chain(figures));
        }
    }
    table
}

fn shares(default: &Job) -> Table {
    let mut table = Table::new("Where the time of `-O` goes", &["pass", "time", "share"]);
    for name in default.names("pass") {
        let seconds = default.get(&format!("pass {name}"));
        table.row([format!("`{name}`"), time(seconds), percent(ratio(seconds, default.seconds()))]);
    }
    table
}
