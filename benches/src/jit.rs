//! `bench jit`: three small programs in the shapes that JITs emit, against LLVM on the same CLIF.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::lower::lower;
use crate::programs::read_text;
use crate::tools::{Tools, run};
use crate::yardstick::{Setup, TABLE_HEAD, row};

/// How many times each program does its work.
const ROUNDS: &str = "10000";

/// The features that a JIT would find on a recent x86-64.
const HEADER: &str = "target x86_64 x86-64-v3\n";

/// A program, whose host is the C file with `HOST` defined.
struct Workload {
    name: &'static str,
    c: &'static str,
    /// The JIT's code. Without it, that is the rest of the C file, lowered.
    clif: Option<&'static str>,
    /// What the front end would say of that code.
    directives: &'static str,
}

const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "solver",
        c: include_str!("../workloads/jit/solver.c"),
        clif: None,
        directives: ";! assume no-volatile relaxed-math\n",
    },
    Workload {
        name: "circuit",
        c: include_str!("../workloads/jit/circuit.c"),
        clif: None,
        directives: ";! assume no-volatile\n;! attribute %rarely cold\n",
    },
    Workload {
        name: "tagged",
        c: include_str!("../workloads/jit/tagged.c"),
        clif: Some(include_str!("../workloads/jit/tagged.clif")),
        directives: "",
    },
];

/// The arguments of `bench jit`.
#[derive(Debug, clap::Args)]
pub struct Jit {
    #[command(flatten)]
    tools: Tools,
}

impl Jit {
    /// Prints a row for each program.
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        write!(out, "| program {TABLE_HEAD}")?;
        for workload in &WORKLOADS {
            let scratch = tempfile::tempdir()?;
            let [source, file] = ["host.c", "jit.clif"].map(|name| scratch.path().join(name));
            fs::write(&source, workload.c)?;
            let code =
                workload.clif.map_or_else(|| self.lowered(&source), |it| Ok(it.to_owned()))?;
            let code: String =
                code.split_inclusive('\n').filter(|it| !it.starts_with("target")).collect();
            fs::write(&file, [HEADER, workload.directives, &code].concat())?;
            let setup = Setup {
                file,
                host: vec!["-DHOST".to_owned(), source.display().to_string()],
                passes: "default".to_owned(),
                assume: Vec::new(),
                llvm_ir: None,
                args: vec![ROUNDS.to_owned()],
            };
            let (_, functions) = setup.measure(&self.tools, scratch.path())?;
            let total = [0, 1, 2].map(|build| functions.values().map(|counts| counts[build]).sum());
            write!(out, "{}", row(&format!("`{}`", workload.name), total))?;
        }
        Ok(())
    }

    /// The CLIF of a C file, with its variables in registers and nothing else done.
    fn lowered(&self, source: &Path) -> Result<String> {
        let ll = source.with_extension("ll");
        let flags = "-O1 -Xclang=-disable-llvm-passes -Xclang=-disable-lifetime-markers \
            -fno-strict-aliasing -fno-builtin -ffp-contract=off -S -emit-llvm -o";
        run(self.tools.llvm("clang").args(flags.split_whitespace()).arg(&ll).arg(source))?;
        run(self.tools.llvm("opt").args(["-passes=mem2reg", "-S", "-o"]).args([&ll, &ll]))?;
        Ok(lower(&read_text(&ll)?)?.to_text())
    }
}
