//! `bench loops`: kernels over arrays after `-O`, against `clang -O2` and `rustc -O`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::lower::lower;
use crate::programs::read_text;
use crate::tools::{Tools, build_executable, run};

/// A program whose argument picks one of its kernels.
struct Suite {
    title: &'static str,
    kernels: [&'static str; 8],
    /// What clipo gets, once it is lowered.
    source: &'static str,
    /// The same program in Rust. Without it the peer is clang.
    rust: Option<&'static str>,
}

const SUITES: [Suite; 3] = [
    Suite {
        title: "C, against `clang -O2`",
        kernels: ["sum", "add", "saxpy", "lower", "largest", "fill", "matrix", "histogram"],
        source: include_str!("../workloads/kernels.c"),
        rust: None,
    },
    Suite {
        title: "Nests and totals in memory, against `clang -O2`",
        kernels: [
            "product",
            "column_sums",
            "shortest_paths",
            "distances",
            "clamp",
            "points",
            "deltas",
            "running",
        ],
        source: include_str!("../workloads/nests.c"),
        rust: None,
    },
    Suite {
        title: "With bounds checks, against `rustc -O`",
        kernels: ["dot", "add", "saxpy", "brighten", "count", "smooth", "reverse", "histogram"],
        source: include_str!("../workloads/checked.c"),
        rust: Some(include_str!("../workloads/checked.rs")),
    },
];

/// The arguments of `bench loops`.
#[derive(Debug, clap::Args)]
pub struct Loops {
    /// Each time is the best of this many runs
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    tools: Tools,
}

impl Loops {
    /// Prints a table for each suite.
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let driver = self.tools.find_driver()?;
        for suite in &SUITES {
            let scratch = tempfile::tempdir()?;
            let remarks = self.build(suite, &driver, scratch.path())?;
            writeln!(out, "### {}\n", suite.title)?;
            writeln!(
                out,
                "| kernel | Cranelift alone | `-O` | peer | `-O` over peer | what `loops` did |"
            )?;
            writeln!(out, "| --- | ---: | ---: | ---: | ---: | --- |")?;
            let mut product = 1.0;
            for (number, kernel) in suite.kernels.iter().enumerate() {
                let [plain, optimized, peer] = self.milliseconds(scratch.path(), number)?;
                let prefix = format!("loops applied in %{kernel}: ");
                let done =
                    remarks.lines().find_map(|line| line.split_once(&prefix)?.1.split(';').next());
                let ratio = optimized / peer;
                let times = format!("{plain:.1} ms | {optimized:.1} ms | {peer:.1} ms");
                writeln!(
                    out,
                    "| {kernel} | {times} | {ratio:.2} | {} |",
                    done.unwrap_or("nothing")
                )?;
                product *= ratio;
            }
            writeln!(
                out,
                "| geometric mean | | | | {:.2} | |\n",
                product.powf(1.0 / suite.kernels.len() as f64)
            )?;
        }
        Ok(())
    }

    /// Leaves the programs `plain`, `optimized` and `peer` in `folder`, and gives the remarks of `-O`.
    fn build(&self, suite: &Suite, driver: &Path, folder: &Path) -> Result<String> {
        let within = |mut command: Command, args: &str| {
            run(command.current_dir(folder).args(args.split(' ')))
        };
        fs::write(folder.join("kernels.c"), suite.source)?;
        let clif = lower_c(&self.tools, folder)?;
        build_executable(driver, &[], &clif, &folder.join("plain"))?;
        build_executable(driver, &["-O"], &clif, &folder.join("optimized"))?;
        if let Some(rust) = suite.rust {
            fs::write(folder.join("kernels.rs"), rust)?;
            within(
                Command::new("rustc"),
                "--edition=2024 -O -Cpanic=abort -Ccodegen-units=1 -o peer kernels.rs",
            )?;
        } else {
            within(self.tools.llvm("clang"), "-O2 -o peer kernels.c")?;
        }
        Ok(String::from_utf8(
            within(Command::new(driver), "-O --remarks --emit=none clif")?.stderr,
        )?)
    }

    /// The best time of each program for one kernel. They take turns, and must print the same.
    fn milliseconds(&self, folder: &Path, kernel: usize) -> Result<[f64; 3]> {
        let mut best = [f64::INFINITY; 3];
        let mut expected = None;
        for _ in 0..self.rounds {
            for (name, best) in ["plain", "optimized", "peer"].iter().zip(&mut best) {
                let start = Instant::now();
                let printed = run(Command::new(folder.join(name)).arg(kernel.to_string()))?.stdout;
                *best = best.min(start.elapsed().as_secs_f64() * 1e3);
                ensure!(
                    *expected.get_or_insert(printed.clone()) == printed,
                    "kernel {kernel} differs in `{name}`"
                );
            }
        }
        Ok(best)
    }
}

/// Lowers the file `kernels.c` of `folder`, and gives the path of the result.
pub(crate) fn lower_c(tools: &Tools, folder: &Path) -> Result<PathBuf> {
    let within =
        |mut command: Command, args: &str| run(command.current_dir(folder).args(args.split(' ')));
    let unoptimized =
        "-O1 -Xclang=-disable-llvm-passes -Xclang=-disable-lifetime-markers -fno-strict-aliasing";
    within(
        tools.llvm("clang"),
        &format!("{unoptimized} -ffp-contract=off -c -emit-llvm kernels.c"),
    )?;
    let passes = "-passes=elim-avail-extern,internalize,globaldce,function(mem2reg)";
    within(
        tools.llvm("opt"),
        &format!("{passes} -internalize-public-api-list=main -S -o=ll kernels.bc"),
    )?;
    let clif = folder.join("clif");
    fs::write(&clif, lower(&read_text(&folder.join("ll"))?)?.to_text())?;
    Ok(clif)
}
