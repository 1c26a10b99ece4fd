//! What the passes cost, beside LLVM's and beside Cranelift's compile.

use std::cell::RefCell;
use std::process::Command;

use anyhow::{Context, Result};

use super::chart::{Bar, Panel};
use super::jobs::{Figure, Job, ratio};
use super::table::Goal::{self, AtLeast, AtMost};
use super::table::{Table, memory, percent, time, times};
use super::{LLVM_IPSCCP, Run};
use crate::incremental::{Change, Session, Site};
use crate::probe::{ADDED_MB, Figures, PEAK_MB, SECONDS};
use crate::programs::{Program, read_module};
use crate::tools::run;

/// How many functions are edited for one median.
const EDITED_FUNCTIONS: usize = 31;

/// All three phases of DSA on one program, and Cranelift's compile of it.
struct DsaJobs<'p> {
    program: &'p Program,
    dsa: Job,
    cranelift: Job,
}

impl<'a> Run<'a> {
    pub(super) fn speed(&mut self) -> Result<()> {
        let (main, threads) = (self.main, self.args.threads);
        let (pass, llvm_pass) = (self.passes(&main.clif, "ipsccp"), self.llvm_pass());
        let mut driver = Command::new(&self.driver);
        driver.args(["--passes=ipsccp", &self.threads_flag()]).arg(&main.clif);
        let text = Job::process(Some(driver), true);
        let llvm_text = Job::process(self.opt(main, &[LLVM_IPSCCP, "-S"]), true);
        let lua = self.programs.iter().find(|other| other.name == "lua" && main.name != "lua");
        let dsa: Vec<_> =
            [main].into_iter().chain(lua).map(|program| self.dsa_jobs(program)).collect();
        let default = self.passes(&main.clif, "default");
        let parallel = self.passes(&main.clif, "bu-dsa,ipsccp");
        let serial = Job::probe(&main.clif, &["--passes=bu-dsa,ipsccp"]);
        let mut jobs = vec![&pass, &llvm_pass, &text, &llvm_text, &default, &parallel, &serial];
        jobs.extend(dsa.iter().flat_map(|jobs| [&jobs.dsa, &jobs.cranelift]));
        self.interleave(self.args.rounds, &jobs);

        let title = format!("Speed on {}, with {threads} threads", main.name);
        let mut table = Table::new(title, &["what", "clipo", "peer", "ratio", "reach", "aim for"]);
        let mut row = |what: &str, shown: [String; 2], figure: Figure, goals: &[Goal]| {
            let cells = [what.to_owned()].into_iter().chain(shown).chain([times(figure)]);
            table.row(cells.chain(goals.iter().map(|goal| goal.verdict(figure))));
        };
        let both = |ours: &Job, peer: &Job| [ours, peer].map(|job| time(job.seconds()));
        let cost = |ours: &Job, peer: &Job| ratio(ours.seconds(), peer.seconds());
        let what = "`ipsccp` alone, times faster than LLVM's";
        row(what, both(&pass, &llvm_pass), cost(&llvm_pass, &pass), &[AtLeast(3.0), AtLeast(10.0)]);
        let what = "`ipsccp` from text to text, times faster than `opt -S`";
        row(what, both(&text, &llvm_text), cost(&llvm_text, &text), &[AtLeast(2.0), AtLeast(4.0)]);
        let peaks = [&text, &llvm_text].map(|job| job.get(PEAK_MB));
        row(
            "its peak memory, over that of `opt`",
            peaks.map(memory),
            ratio(peaks[0], peaks[1]),
            &[AtMost(1.0)],
        );
        for DsaJobs { program, dsa, cranelift } in &dsa {
            let what = format!("DSA on {}, over Cranelift's compile", program.name);
            row(&what, both(dsa, cranelift), cost(dsa, cranelift), &[AtMost(0.5), AtMost(0.1)]);
            let added = [dsa.get(ADDED_MB), Ok(200.0)];
            row(
                "the memory that it adds, over a limit",
                added.map(memory),
                ratio(added[0], added[1]),
                &[AtMost(1.0)],
            );
        }
        let cranelift = &dsa[0].cranelift;
        let what = "`-O`, over Cranelift's compile";
        row(
            what,
            both(&default, cranelift),
            cost(&default, cranelift),
            &[AtMost(1.0), AtMost(0.5)],
        );
        let what = "`bu-dsa,ipsccp`, times faster than on one thread";
        row(
            what,
            both(&parallel, &serial),
            cost(&serial, &parallel),
            &[AtLeast(1.5), AtLeast(1.9)],
        );
        self.print(&table)?;
        self.print(&critical_paths(&[("td-dsa", &dsa[0].dsa), ("default", &default)]))?;
        self.print(&shares(&default))?;

        let bar = |label: &str, job: &Job, is_peer| {
            let value = job.seconds();
            Bar { label: label.to_owned(), value, caption: time(value), is_peer }
        };
        let groups = vec![
            vec![bar("clipo's ipsccp", &pass, false), bar("LLVM's ipsccp", &llvm_pass, true)],
            vec![bar("clipo, text to text", &text, false), bar("opt -S", &llvm_text, true)],
            vec![
                bar("clipo's pointer analysis", &dsa[0].dsa, false),
                bar("clipo -O", &default, false),
                bar("Cranelift's compile, one thread", cranelift, true),
            ],
        ];
        let title =
            format!("Time on {}, clipo with {threads} threads (shorter is better)", main.name);
        self.chart.0.push(Panel { title, groups });
        Ok(())
    }

    fn dsa_jobs(&self, program: &'a Program) -> DsaJobs<'a> {
        let cranelift = Job::probe(&program.clif, &["--compile"]);
        DsaJobs { program, dsa: self.passes(&program.clif, "td-dsa"), cranelift }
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
        let mut table =
            Table::new(title, &["edit", "median", "from scratch", "times faster", "reach"]);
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
                let has_goal = site == Site::Outside || change == Change::Code;
                let cells = [format!("{change}, {site}"), time(edit), time(scratch), times(gain)];
                table.row(cells.into_iter().chain(has_goal.then(|| AtLeast(10.0).verdict(gain))));
            }
        });
        self.print(&table)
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
