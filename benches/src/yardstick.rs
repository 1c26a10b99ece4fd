//! `bench yardstick`: the instructions that each function executes, after clipo and after LLVM.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clipo::ir::{Assumption, Module, Target};

use crate::programs::{read_module, read_text};
use crate::raise::{linker_name, raise};
use crate::replay::host_isa;
use crate::tools::{Tools, run};

/// The builds of a program, in the order of the table's columns.
const BUILDS: [&str; 3] = ["stock", "clipo", "llvm"];

/// The instructions executed in each of the [`BUILDS`].
type Counts = [u64; 3];

/// The head of a table of [`row`]s, after the title of its first column.
pub(crate) const TABLE_HEAD: &str =
    "| Cranelift alone | clipo | LLVM | clipo over LLVM |\n| --- | ---: | ---: | ---: | ---: |\n";

/// The arguments of `bench yardstick`.
#[derive(Debug, clap::Args)]
pub struct Yardstick {
    #[command(flatten)]
    setup: Setup,
    /// How many functions to list
    #[arg(long, default_value_t = 20)]
    rows: usize,
    /// Leave the three programs and their counts in this folder
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    #[command(flatten)]
    tools: Tools,
}

/// A program, and how it is built and run.
#[derive(Debug, clap::Args)]
pub(crate) struct Setup {
    /// The module
    pub(crate) file: PathBuf,
    /// What `cc` links with it: C files, objects or libraries that call it and define its imports
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub(crate) host: Vec<String>,
    /// clipo's pipeline
    #[arg(long, default_value = "default", value_name = "LIST")]
    pub(crate) passes: String,
    /// Promises, besides the module's own
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub(crate) assume: Vec<Assumption>,
    /// Give clang this file, which the module was lowered from, in place of the translation
    #[arg(long, value_name = "FILE")]
    pub(crate) llvm_ir: Option<PathBuf>,
    /// The program's arguments
    #[arg(last = true)]
    pub(crate) args: Vec<String>,
}

impl Yardstick {
    /// Gives the table.
    pub fn run(&self) -> Result<String> {
        let scratch = tempfile::tempdir()?;
        let folder = self.keep.as_deref().unwrap_or(scratch.path());
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let (module, functions) = self.setup.measure(&self.tools, folder)?;
        Ok(table(&module, &functions, self.rows))
    }
}

impl Setup {
    /// Builds and runs the program in three ways, which must all print the same. Gives the module, and
    /// the counts of all functions that ran, by their names for the linker.
    pub(crate) fn measure(
        &self,
        tools: &Tools,
        folder: &Path,
    ) -> Result<(Module, BTreeMap<String, Counts>)> {
        let mut module = read_module(&self.file)?;
        self.assume.iter().for_each(|&promise| module.edit().assume(promise));
        self.compile(tools, &mut module, folder)?;

        let mut functions = BTreeMap::<String, Counts>::new();
        let mut expected = None;
        for (column, build) in BUILDS.into_iter().enumerate() {
            let (printed, profile) = self.link_and_run(&folder.join(build))?;
            let is_same = *expected.get_or_insert_with(|| printed.clone()) == printed;
            ensure!(is_same, "the `{build}` build prints something other than stock Cranelift's");
            for (name, count) in instructions_by_function(&profile) {
                functions.entry(name.to_owned()).or_default()[column] += count;
            }
        }
        Ok((module, functions))
    }

    /// Leaves an object file for each build in `folder`.
    fn compile(&self, tools: &Tools, module: &mut Module, folder: &Path) -> Result<()> {
        let driver = tools.find_driver()?;
        let promises = self.assume.iter().map(|promise| format!("--assume={promise}"));
        let optimizing: Vec<_> = promises.chain([format!("--passes={}", self.passes)]).collect();
        for (object, flags) in [("stock.o", &[][..]), ("clipo.o", &optimizing)] {
            let mut command = Command::new(&driver);
            run(command
                .args(flags)
                .args(["--emit=obj", "-o"])
                .arg(folder.join(object))
                .arg(&self.file))?;
        }
        let translation = folder.join("llvm.ll");
        if self.llvm_ir.is_none() {
            // The driver compiles a module that names no target for this machine.
            if module.symbols().target().triple().is_none() {
                module.edit().set_target(Target::for_isa(&*host_isa(&[])?));
            }
            fs::write(&translation, raise(module)?)?;
        }
        let mut clang = tools.llvm("clang");
        clang.args(["-O2", "-w", "-c", "-o"]).arg(folder.join("llvm.o"));
        run(clang.arg(self.llvm_ir.as_ref().unwrap_or(&translation))).map(drop)
    }

    /// What `program` prints, and Cachegrind's profile of it.
    fn link_and_run(&self, program: &Path) -> Result<(Vec<u8>, String)> {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-o"]).arg(program).arg(program.with_extension("o"));
        run(cc.args(&self.host).arg("-lm"))?;
        let profile = program.with_extension("counts");
        let mut valgrind = Command::new("valgrind");
        valgrind.args([
            "--tool=cachegrind",
            "--cache-sim=no",
            "--demangle=no",
            "--show-below-main=yes",
        ]);
        valgrind.arg(format!("--cachegrind-out-file={}", profile.display()));
        let printed = run(valgrind.arg(program).args(&self.args))?.stdout;
        Ok((printed, read_text(&profile)?))
    }
}

/// The counts of a Cachegrind profile. A function may come several times.
fn instructions_by_function(profile: &str) -> impl Iterator<Item = (&str, u64)> {
    let mut function = "";
    profile.lines().filter_map(move |line| {
        function = line.strip_prefix("fn=").unwrap_or(function);
        let (number, count) = line.split_once(' ')?;
        number.parse::<u32>().ok()?;
        Some((function, count.parse().ok()?))
    })
}

/// The module's functions, those that lose most to LLVM first, and then the totals.
fn table(module: &Module, functions: &BTreeMap<String, Counts>, rows: usize) -> String {
    let symbols = module.symbols();
    let mut own: BTreeMap<_, Counts> =
        symbols.functions().map(|function| (linker_name(symbols, function), [0; 3])).collect();
    let add = |sum: &mut Counts, counts: &Counts| (0..3).for_each(|it| sum[it] += counts[it]);
    let [mut in_module, mut in_all] = [Counts::default(); 2];
    for (name, counts) in functions {
        add(&mut in_all, counts);
        // Both optimizers name a copy by its original and a suffix.
        let stems = ["__", "."].map(|mark| name.rsplit_once(mark).map_or("", |parts| parts.0));
        if let Some(stem) = [name, stems[0], stems[1]].into_iter().find(|&it| own.contains_key(it))
        {
            add(own.get_mut(stem).expect("it was found"), counts);
            add(&mut in_module, counts);
        }
    }
    let mut listed: Vec<_> = own.iter().filter(|(_, counts)| **counts != [0; 3]).collect();
    listed.sort_by_key(|(_, [_, clipo, llvm])| i128::from(*llvm) - i128::from(*clipo));
    let listed = listed.into_iter().take(rows).map(|(name, &counts)| (format!("`{name}`"), counts));
    let totals = [("the module".to_owned(), in_module), ("the whole program".to_owned(), in_all)];

    let rows: String = listed.chain(totals).map(|(name, counts)| row(&name, counts)).collect();
    format!("| function {TABLE_HEAD}{rows}")
}

pub(crate) fn row(name: &str, [stock, clipo, llvm]: Counts) -> String {
    let ratio =
        if llvm == 0 { String::new() } else { format!("{:.2}", clipo as f64 / llvm as f64) };
    format!("| {name} | {stock} | {clipo} | {llvm} | {ratio} |\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_gives_the_counts_of_its_functions() {
        let profile = "cmd: ./a 1\nevents: Ir\nfl=a.c\nfn=f\n3 10\n4 5\nfn=g\n0 7\nsummary: 22\n";
        let counts: Vec<_> = instructions_by_function(profile).collect();
        assert_eq!(counts, [("f", 10), ("f", 5), ("g", 7)]);
    }

    #[test]
    fn the_worst_function_comes_first_with_its_copies() {
        let text =
            ["good", "bad"].map(|name| format!("function %{name}() {{\nblock0:\nreturn\n}}\n"));
        let module = Module::parse("test", &text.concat()).unwrap();
        let counts = [
            ("good", [90, 50, 50]),
            ("bad", [40, 10, 5]),
            ("bad__7", [0, 20, 0]),
            ("bad.1", [0, 0, 5]),
            ("puts", [100, 100, 100]),
        ];
        let table = table(&module, &counts.map(|(name, it)| (name.to_owned(), it)).into(), 1);
        let rows: Vec<_> = table.lines().skip(2).collect();
        let expected = [
            "| `bad` | 40 | 30 | 10 | 3.00 |",
            "| the module | 130 | 80 | 60 | 1.33 |",
            "| the whole program | 230 | 180 | 160 | 1.12 |",
        ];
        assert_eq!(rows, expected);
    }
}
