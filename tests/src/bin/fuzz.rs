//! Hunts for miscompiles and wrong answers with generated programs.

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use clipo_tests::campaign::Campaign;
use clipo_tests::generate::Program;

/// Hunts for miscompiles and wrong answers with generated programs.
#[derive(Parser)]
enum Command {
    /// Print the program of a seed
    Print {
        seed: u64,
        /// Print the module that defines its imports
        #[arg(long)]
        outside: bool,
    },
    /// Try many seeds, and list those that fail
    Run(Campaign),
    /// Find the first rewrite that makes a seed fail
    Bisect(Campaign),
    /// Like `run`, in this process, where a debugger can see it
    Work(Campaign),
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let fuzz = std::env::current_exe()?;
    match Command::parse() {
        Command::Print { seed, outside } => {
            let program = Program::generate(seed);
            print!("{}", if outside { program.outside } else { program.module });
        }
        Command::Run(campaign) => {
            let outcome = campaign.run(&fuzz)?;
            print!("{outcome}");
            return Ok(u8::from(!outcome.failures.is_empty()).into());
        }
        Command::Bisect(campaign) => {
            let limit = campaign.bisect(&fuzz)?.ok_or("nothing fails")?;
            let failure =
                Campaign { limit: Some(limit), ..campaign }.run(&fuzz)?.failures.remove(0);
            println!("{failure}\nThe first bad rewrite is number {limit}. To see it:");
            let (seed, passes) = (failure.seed, failure.pipeline);
            println!("fuzz print {seed} | driver --passes='{passes}' --opt-bisect-limit={limit} -");
        }
        Command::Work(campaign) => campaign.work(),
    }
    Ok(ExitCode::SUCCESS)
}
