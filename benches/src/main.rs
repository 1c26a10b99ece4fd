//! The command `bench`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use clipo_benches::compare::Compare;
use clipo_benches::corpus::Corpus;
use clipo_benches::embedding::{Flushes, Levels};
use clipo_benches::jit::Jit;
use clipo_benches::loops::Loops;
use clipo_benches::lower::lower;
use clipo_benches::probe::Probe;
use clipo_benches::programs::{read_module, read_text};
use clipo_benches::raise::raise;
use clipo_benches::shapes::Shape;
use clipo_benches::slowdowns::Slowdowns;
use clipo_benches::yardstick::Yardstick;

/// The driver's allocator, so that the figures are its own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Benchmarks of clipo
#[derive(Parser)]
#[command(name = "bench")]
enum Command {
    /// Compare clipo with LLVM and Cranelift on a folder of programs
    Compare(Compare),
    /// Build such a folder from zlib, bzip2, Expat, Lua and SQLite
    Corpus(Corpus),
    /// Time each level beside Cranelift's compile, and measure its code
    Levels(Levels),
    /// Time a JIT that flushes after each small function, beside the plain module
    Flushes(Flushes),
    /// Time loops over arrays against clang and rustc
    Loops(Loops),
    /// Time generated loops against Cranelift alone, and list the worst
    Slowdowns(Slowdowns),
    /// Count the instructions of three programs in the shapes of JITs, against LLVM
    Jit(Jit),
    /// Count the instructions of each function of a module, after clipo and after LLVM
    Yardstick(Yardstick),
    /// Print a module as LLVM IR
    Raise { file: PathBuf },
    /// Print a file of LLVM IR as CLIF
    Lower { file: PathBuf },
    /// Print a generated module
    Shape { shape: Shape, size: usize },
    #[command(hide = true)]
    Probe(Probe),
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let text = match command {
        Command::Compare(compare) => return compare.run(&mut stdout()),
        Command::Corpus(corpus) => return corpus.build(|summary| println!("{summary}")),
        Command::Levels(levels) => levels.run()?,
        Command::Flushes(flushes) => flushes.run()?,
        Command::Loops(loops) => return loops.run(&mut stdout()),
        Command::Slowdowns(slowdowns) => return slowdowns.run(&mut stdout()),
        Command::Jit(jit) => return jit.run(&mut stdout()),
        Command::Yardstick(yardstick) => yardstick.run()?,
        Command::Raise { file } => {
            raise(&read_module(&file)?).with_context(|| file.display().to_string())?
        }
        Command::Lower { file } => {
            lower(&read_text(&file)?).with_context(|| file.display().to_string())?.to_text()
        }
        Command::Shape { shape, size } => shape.text(size),
        Command::Probe(probe) => {
            give_up_after(probe.patience);
            serde_json::to_string(&probe.measure()?)?
        }
    };
    Ok(stdout().write_all(text.as_bytes())?)
}

fn give_up_after(seconds: u64) {
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(seconds));
        eprintln!("gave up after {seconds} s");
        std::process::exit(1);
    });
}
