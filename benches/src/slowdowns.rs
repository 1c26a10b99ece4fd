//! `bench slowdowns`: generated loops after `-O`, against Cranelift alone, with the worst first.
//!
//! Counts of instructions miss stalls and mispredictions, so each loop is timed: for every body, type
//! of element, length and kind of data.

use std::fmt::Write as _;
use std::fs;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::loops::lower_c;
use crate::tools::{Tools, build_executable, run};

/// In these, `a`, `b` and `c` are arrays of `T`, `n` is the length, `d` is 3 and `s` is a total.
const BODIES: [(&str, &str); 24] = [
    ("add", "EACH(i) a[i] = b[i] + c[i];"),
    ("update", "EACH(i) a[i] += b[i];"),
    ("copy", "EACH(i) a[i] = b[i];"),
    ("fill", "EACH(i) a[i] = 0;"),
    ("sum", "EACH(i) s += b[i];"),
    ("maximum", "EACH(i) s = b[i] > s ? b[i] : s;"),
    ("last match", "int at = 0; EACH(i) if (b[i] > 50) at = i; s += at;"),
    ("total in memory", "T *t = a + n + d; EACH(i) *t += a[i];"),
    ("three behind", "EACH(i) a[i + 3] += a[i];"),
    ("some way behind", "EACH(i) a[i + d] += a[i];"),
    ("farther behind", "EACH(i) a[i + 6 * d + 1] += a[i];"),
    ("running", "EACH(i) a[i + 1] = a[i] + b[i];"),
    ("differences", "T last = 0; EACH(i) { T x = b[i]; a[i] = x - last; last = x; }"),
    ("reversal", "EACH(i) a[i] = b[n - 1 - i];"),
    ("one arm stores", "EACH(i) if (b[i] > 50) a[i] = b[i];"),
    ("one arm updates", "EACH(i) { T x = a[i]; if (b[i] > 50) a[i] = x + b[i]; }"),
    (
        "expensive arm",
        "EACH(i) { T x = b[i]; if (x > 50) x = x / (x / 3.0 + 1) / (x + 7.0); a[i] = x; }",
    ),
    ("division", "EACH(i) a[i] = b[i] / 7;"),
    ("pairs", "EACH(i) { a[2 * i] += 1; a[2 * i + 1] -= 3; }"),
    ("triples", "EACH(i) a[i] = b[3 * i] + b[3 * i + 1] + b[3 * i + 2];"),
    ("stride", "EACH(i) a[i] += b[5 * i] * c[i];"),
    ("rows", "EACH(i) { T t = 0; EACH(j) t += b[i * n + j] * c[j]; a[i] = t; }"),
    ("columns", "EACH(j) EACH(i) a[j] += b[i * n + j];"),
    ("matrices", "EACH(i) EACH(j) a[i * n + j] += b[i * n + j];"),
];
const TYPES: [&str; 5] = ["uint8_t", "int32_t", "int64_t", "float", "double"];
const LENGTHS: [u32; 7] = [1, 2, 5, 9, 17, 40, 200];
/// With the first, no condition of a body ever holds.
const DATA: [&str; 2] = ["small", "random"];

/// The arguments of `bench slowdowns`.
#[derive(Debug, clap::Args)]
pub struct Slowdowns {
    /// Each time is the best of this many runs
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many loops to list
    #[arg(long, default_value_t = 20)]
    worst: usize,
    #[command(flatten)]
    tools: Tools,
}

impl Slowdowns {
    /// Prints the table.
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let driver = self.tools.find_driver()?;
        let scratch = tempfile::tempdir()?;
        let (source, names) = generate()?;
        fs::write(scratch.path().join("kernels.c"), source)?;
        let clif = lower_c(&self.tools, scratch.path())?;
        let programs = ["plain", "optimized"].map(|name| scratch.path().join(name));
        build_executable(&driver, &[], &clif, &programs[0])?;
        build_executable(&driver, &["-O"], &clif, &programs[1])?;

        let mut best = vec![[f64::INFINITY; 2]; names.len()];
        let mut expected = vec![None; names.len()];
        for (side, program) in (0..self.rounds).flat_map(|_| programs.iter().enumerate()) {
            let printed = String::from_utf8(run(&mut Command::new(program))?.stdout)?;
            ensure!(printed.lines().count() == names.len(), "a loop is missing from the output");
            for (number, line) in printed.lines().enumerate() {
                let (time, checksum) = line.split_once(' ').context("a line has no checksum")?;
                best[number][side] = best[number][side].min(time.parse()?);
                let first = expected[number].get_or_insert_with(|| checksum.to_owned());
                ensure!(first == checksum, "the result of `{}` differs", names[number]);
            }
        }
        let mut ratios: Vec<_> =
            best.iter().map(|[plain, optimized]| optimized / plain).zip(names).collect();
        ratios.sort_by(|a, b| b.0.total_cmp(&a.0));
        writeln!(out, "| loop | element | length | data | `-O` over Cranelift alone |")?;
        writeln!(out, "| --- | --- | ---: | --- | ---: |")?;
        for (ratio, name) in ratios.iter().take(self.worst) {
            writeln!(out, "| {name} | {ratio:.2} |")?;
        }
        let mean = (ratios.iter().map(|it| it.0.ln()).sum::<f64>() / ratios.len() as f64).exp();
        Ok(writeln!(out, "| geometric mean of all {} | | | | {mean:.2} |", ratios.len())?)
    }
}

/// The program, and what each line of its output is for.
fn generate() -> Result<(String, Vec<String>)> {
    let mut source = include_str!("../workloads/slowdowns.h").to_owned();
    let mut kernels = String::new();
    let mut names = Vec::new();
    for (number, (name, body)) in BODIES.iter().enumerate() {
        for ty in TYPES {
            let depth = body.matches("EACH").count();
            writeln!(source, "#define T {ty}\nKERNEL({ty}_{number}, {depth}, {body})\n#undef T")?;
            write!(kernels, "{ty}_{number}, ")?;
            for length in LENGTHS {
                names.extend(DATA.map(|data| format!("{name} | {ty} | {length} | {data}")));
            }
        }
    }
    let lengths = LENGTHS.map(|length| format!("{length}, ")).concat();
    writeln!(source, "static Kernel *const kernels[] = {{{kernels}0}};")?;
    writeln!(source, "static const int lengths[] = {{{lengths}0}};")?;
    writeln!(
        source,
        "int main(int argc, char **argv) {{ return run(kernels, lengths, argc + 2); }}"
    )?;
    Ok((source, names))
}
