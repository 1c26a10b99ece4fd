//! How the cost grows with the input.

use std::path::PathBuf;

use anyhow::Result;

use super::Run;
use super::jobs::{Job, ratio};
use super::table::{Table, memory, time, times};
use crate::probe::PEAK_MB;
use crate::programs::{read_module, renamed_copies};
use crate::shapes::Shape;

const ANALYSES: &str = "td-dsa,ipsccp";
const COPIES: usize = 10;
/// The larger size of a shape over the smaller.
const STEP: usize = 10;

impl Run<'_> {
    pub(super) fn scaling(&mut self) -> Result<()> {
        let copies = renamed_copies(&read_module(&self.main.clif)?, COPIES).to_text();
        let one = self.passes(&self.main.clif, ANALYSES);
        let ten = self.passes(&self.write("copies", copies)?, ANALYSES);
        let size = self.args.size;
        let chain = self.passes(&self.write_shape(Shape::Chain, size)?, ANALYSES);
        let ring = self.passes(&self.write_shape(Shape::Ring, size)?, ANALYSES);
        self.interleave(self.args.rounds.div_ceil(2), &[&one, &ten, &chain, &ring]);

        let title = format!("Scaling of `{ANALYSES}`");
        let mut table = Table::new(title, &["what", "it", "against", "ratio"]);
        let name = &self.main.name;
        let peaks = [&ten, &one].map(|job| job.get(PEAK_MB));
        let [copies, alone] = [&ten, &one].map(Job::seconds);
        for (what, shown, growth) in [
            ("time", [copies, alone].map(time), ratio(copies, alone)),
            ("peak memory", peaks.map(memory), ratio(peaks[0], peaks[1])),
        ] {
            let what = format!("{what} for {COPIES} copies of {name}, against one");
            table.row([what].into_iter().chain(shown).chain([times(growth)]));
        }
        for (shape, job) in [(Shape::Chain, chain), (Shape::Ring, ring)] {
            let what = format!("a {shape} of {size} functions, against the copies");
            let cost = ratio(job.seconds(), copies);
            table.row([what, time(job.seconds()), time(copies), times(cost)]);
        }
        self.print(&table)
    }

    pub(super) fn growth(&mut self) -> Result<()> {
        let small = (self.args.size / STEP / STEP).max(2);
        let sizes = [small, small * STEP];
        let title = format!("`-O` from size {} to {}, on one thread", sizes[0], sizes[1]);
        let columns = [
            "shape",
            "time",
            "its growth",
            "growth of memory",
            "memory over Cranelift's",
            "compile of output over input",
            "steepest pass",
        ];
        let mut table = Table::new(title, &columns);
        for shape in Shape::all() {
            let files = [self.write_shape(shape, sizes[0])?, self.write_shape(shape, sizes[1])?];
            let [small, large] =
                files.each_ref().map(|file| Job::probe(file, &["--passes=default"]));
            let [input, output] = ["--passes=", "--passes=default"]
                .map(|passes| Job::probe(&files[1], &[passes, "--compile"]));
            self.interleave(self.args.rounds.div_ceil(2), &[&small, &large, &input, &output]);
            table.row([
                shape.to_string(),
                time(large.seconds()),
                times(ratio(large.seconds(), small.seconds())),
                times(ratio(large.get(PEAK_MB), small.get(PEAK_MB))),
                times(ratio(large.get(PEAK_MB), input.get(PEAK_MB))),
                times(ratio(output.seconds(), input.seconds())),
                steepest_pass(&small, &large).unwrap_or_default(),
            ]);
        }
        self.print(&table)
    }

    fn write_shape(&self, shape: Shape, size: usize) -> Result<PathBuf> {
        self.write(&format!("{shape}-{size}"), shape.text(size))
    }

    fn write(&self, name: &str, text: String) -> Result<PathBuf> {
        let file = self.scratch.path().join(name).with_extension("clif");
        std::fs::write(&file, text)?;
        Ok(file)
    }
}

/// Among the passes that take at least a tenth of the time, the one whose time grows most.
fn steepest_pass(small: &Job, large: &Job) -> Option<String> {
    let growths = large.names("pass").into_iter().filter_map(|name| {
        let [before, after] = [small, large].map(|job| job.get(&format!("pass {name}")));
        (after.ok()? >= large.seconds().ok()? / 10.0).then_some((ratio(after, before).ok()?, name))
    });
    let (growth, name) = growths.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("`{name}`, {}", times(Ok(growth))))
}
