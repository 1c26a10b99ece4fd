//! The budget for compile time: the instructions that a level executes, with Cranelift's compile of its
//! output, over those of Cranelift alone. Valgrind counts them, so they repeat on any machine.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use clipo::ir::{Module, Target};
use clipo::{Level, Optimizer};
use rayon::prelude::*;

use crate::probe::compile;
use crate::programs::{read_module, read_text};
use crate::replay::host_isa;
use crate::shapes::Shape;
use crate::tools::run;

const LEVELS: [Level; 4] = [Level::O1, Level::O2, Level::O3, Level::Os];
/// The limits for the way in which this program was built.
const TABLE: &str = match cfg!(debug_assertions) {
    true => concat!(env!("CARGO_MANIFEST_DIR"), "/budget/test.txt"),
    false => concat!(env!("CARGO_MANIFEST_DIR"), "/budget/release.txt"),
};
/// The name of the row for the geometric mean of the real programs.
const MEAN: &str = "mean";

/// The arguments of `embedder budget`.
#[derive(Debug, clap::Args)]
pub struct Budget {
    /// The table of limits
    #[arg(default_value = TABLE)]
    file: PathBuf,
    /// Count the real programs of this folder, and not the generated ones
    #[arg(long)]
    shared: Option<PathBuf>,
    /// Keep callgrind's profile of each phase in this folder
    #[arg(long)]
    profiles: Option<PathBuf>,
}

/// A line of the table.
#[derive(Debug, PartialEq)]
struct Row {
    /// `SHAPE:SIZE`, the path of a `.clif.xz` file in the shared folder, or [`MEAN`].
    input: String,
    /// The levels that have a limit. No other is run.
    limits: Vec<(Level, f64)>,
}

impl Row {
    fn parse(line: &str) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        ensure!(words.len() == 1 + LEVELS.len(), "expected an input and a limit for each level");
        let limited = LEVELS.into_iter().zip(&words[1..]).filter(|(_, word)| **word != "-");
        let limits = limited.map(|(level, word)| Ok((level, word.parse()?)));
        Ok(Self { input: words[0].to_owned(), limits: limits.collect::<Result<_>>()? })
    }

    fn is_real(&self) -> bool {
        self.input.ends_with(".xz")
    }

    fn text(&self, shared: &Path) -> Result<Vec<u8>> {
        let Some((shape, size)) = self.input.split_once(':') else {
            return Ok(run(Command::new("xz").arg("-dc").arg(shared.join(&self.input)))?.stdout);
        };
        Ok(Shape::from_str(shape, false).map_err(|it| anyhow!(it))?.text(size.parse()?).into())
    }

    /// Writes its `ratios` beside its limits, and says whether all are within them.
    fn report(&self, ratios: &[f64], out: &mut dyn Write) -> Result<bool> {
        let cells = self.limits.iter().zip(ratios).map(|(&(level, limit), &ratio)| {
            format!(
                "{level} {ratio:.2} {} {limit:.2}",
                if ratio <= limit { "<=" } else { "IS OVER" }
            )
        });
        writeln!(out, "{:<30}{}", self.input, cells.collect::<Vec<_>>().join(", "))?;
        Ok(self.limits.iter().zip(ratios).all(|(&(_, limit), &ratio)| ratio <= limit))
    }
}

impl Budget {
    /// Counts each row, and fails if one is over a limit.
    pub fn check(&self, out: &mut dyn Write) -> Result<()> {
        let text = read_text(&self.file)?;
        let lines =
            (1..).zip(text.lines()).filter(|(_, it)| !it.is_empty() && !it.starts_with('#'));
        let place = |number: u32| format!("{}:{number}", self.file.display());
        let rows = lines.map(|(number, line)| Row::parse(line).with_context(|| place(number)));
        let (means, mut rows): (Vec<_>, Vec<_>) =
            rows.collect::<Result<Vec<_>>>()?.into_iter().partition(|row| row.input == MEAN);
        rows.retain(|row| self.shared.is_some() == row.is_real());
        let count = |row: &Row| self.count(row).with_context(|| row.input.clone());
        let ratios = rows.par_iter().with_max_len(1).map(count).collect::<Result<Vec<_>>>()?;

        let mut is_within = true;
        for (row, ratios) in rows.iter().zip(&ratios) {
            is_within &= row.report(ratios, out)?;
        }
        for mean in means.iter().filter(|_| self.shared.is_some()) {
            let of_level = |&(level, _): &(Level, f64)| {
                let real = rows.iter().zip(&ratios).filter(|(row, _)| row.is_real());
                let all = real.flat_map(|(row, ratios)| row.limits.iter().zip(ratios));
                let logs: Vec<_> = all.filter(|it| it.0.0 == level).map(|it| it.1.ln()).collect();
                (logs.iter().sum::<f64>() / logs.len() as f64).exp()
            };
            is_within &= mean.report(&mean.limits.iter().map(of_level).collect::<Vec<_>>(), out)?;
        }
        ensure!(
            is_within,
            "a level executes more instructions than {} allows",
            self.file.display()
        );
        Ok(())
    }

    /// The ratio for each level that `row` limits.
    fn count(&self, row: &Row) -> Result<Vec<f64>> {
        let scratch = tempfile::tempdir()?;
        let input = scratch.path().join("input.clif");
        std::fs::write(&input, row.text(self.shared.as_deref().unwrap_or(Path::new("")))?)?;
        let folder = self.profiles.as_deref().unwrap_or(scratch.path());
        let profile = folder.join(row.input.replace(['/', ':'], "-"));
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["--tool=callgrind", "--dump-before=*next_phase*"]);
        valgrind.arg(format!("--callgrind-out-file={}", profile.display()));
        valgrind.arg(std::env::current_exe()?).arg("phases").arg(input);
        run(valgrind.args(row.limits.iter().map(|(level, _)| level.to_string())))?;
        // Each phase that counts follows one that prepares its input.
        let total = |phase: usize| -> Result<f64> {
            let dump = read_text(&profile.with_added_extension((2 * phase + 2).to_string()))?;
            let total = dump.lines().find_map(|line| line.strip_prefix("totals: "));
            Ok(total.context("callgrind wrote no total")?.trim().parse()?)
        };
        let stock = total(0)?;
        (1..=row.limits.len()).map(|phase| Ok(total(phase)? / stock)).collect()
    }
}

/// The arguments of the process that callgrind watches.
#[derive(Debug, clap::Args)]
pub struct Phases {
    file: PathBuf,
    levels: Vec<String>,
}

impl Phases {
    /// Compiles the module as it is, and then at each level, on one thread.
    pub fn run(&self) -> Result<()> {
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
        let mut module = read_module(&self.file)?;
        module.edit().set_target(Target::for_isa(&*host_isa(&[])?));
        let phase = |work: &dyn Fn(Module) -> Result<Module>| {
            let input = module.clone();
            next_phase();
            compile(work(input)?).map(|_| next_phase())
        };
        phase(&Ok)?;
        for name in &self.levels {
            let Some(level) = LEVELS.into_iter().find(|level| level.to_string() == *name) else {
                bail!("`{name}` is no level");
            };
            phase(&|input| Ok(Optimizer::at(level).run(input)?))?;
        }
        Ok(())
    }
}

/// Callgrind writes its counts whenever this is called.
#[inline(never)]
fn next_phase() {
    std::hint::black_box(LEVELS);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_over_its_limit_fails() {
        let row = Row::parse("wide:100 1.5 3.0 - -").unwrap();
        let mut out = Vec::new();
        assert!(row.report(&[1.5, 2.9], &mut out).unwrap());
        assert!(!row.report(&[1.5, 3.1], &mut out).unwrap());
        assert!(String::from_utf8(out).unwrap().ends_with("O2 3.10 IS OVER 3.00\n"));
        assert!(Row::parse("wide:100 1.5").is_err());
    }
}
