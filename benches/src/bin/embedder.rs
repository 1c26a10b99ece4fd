//! The command `embedder`: what clipo costs a compiler that embeds it. Unlike `bench` and the driver,
//! it has the system's allocator, as most embedders do.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clipo_benches::budget::{Budget, Phases};
use clipo_benches::embedding::{Flushes, Levels};

/// What clipo costs an embedder, with the system's allocator
#[derive(Parser)]
#[command(name = "embedder")]
enum Command {
    /// Count the instructions that each level executes, and fail if they pass the budget
    Budget(Budget),
    /// Time each level beside Cranelift's compile, and measure its code
    Levels(Levels),
    /// Time a JIT that flushes after each small function, beside the plain module
    Flushes(Flushes),
    #[command(hide = true)]
    Phases(Phases),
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
        Command::Budget(budget) => return budget.check(&mut stdout()),
        Command::Levels(levels) => levels.run()?,
        Command::Flushes(flushes) => flushes.run()?,
        Command::Phases(phases) => return phases.run(),
    };
    Ok(stdout().write_all(text.as_bytes())?)
}
