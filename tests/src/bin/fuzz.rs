//! Hunts for miscompiles and wrong answers with generated programs.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use clipo::ir::Module;
use clipo::manager::{PassManager, Pipeline};
use clipo::td_dsa::TdDsa;
use clipo_tests::campaign::Campaign;
use clipo_tests::checker::{Coverage, Trace};
use clipo_tests::generate::Source;

/// Hunts for miscompiles and wrong answers with generated programs.
#[derive(Parser)]
enum Command {
    /// Print the program of a seed
    Print {
        seed: u64,
        /// Print the module that defines its imports
        #[arg(long)]
        outside: bool,
        #[command(flatten)]
        source: Source,
    },
    /// Try many seeds, and list those that fail
    Run(Campaign),
    /// Find the first rewrite that makes a seed fail
    Bisect(Campaign),
    /// Like `run`, in this process, where a debugger can see it
    Work(Campaign),
    /// Compare the accesses of a program that drives the device with those of its optimized text
    Accesses { original: PathBuf, optimized: PathBuf },
    /// Run a C program with probes, and check its promises and what `td-dsa` says of it
    Trace {
        /// A module with a `%main(argc, argv)`
        file: PathBuf,
        /// Its one argument
        argument: String,
        /// The passes to run first
        #[arg(default_value = "td-dsa")]
        pipeline: String,
        /// Follow every access, and not a sample of the hot ones
        #[arg(long)]
        full: bool,
    },
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let fuzz = std::env::current_exe()?;
    match Command::parse() {
        Command::Print { seed, outside, source } => {
            let program = source.program(seed);
            print!("{}", if outside { program.outside } else { program.module });
        }
        Command::Run(campaign) => {
            let outcome = campaign.run(&fuzz)?;
            print!("{outcome}");
            return Ok(u8::from(!outcome.failures.is_empty()).into());
        }
        Command::Bisect(campaign) => {
            let limit = campaign.bisect(&fuzz)?.ok_or("nothing fails")?;
            let flags: String = campaign.source.flags().map(|flag| flag + " ").collect();
            let failure =
                Campaign { limit: Some(limit), ..campaign }.run(&fuzz)?.failures.remove(0);
            println!("{failure}\nThe first bad rewrite is number {limit}. To see it:");
            let (seed, passes) = (failure.seed, failure.pipeline);
            println!(
                "fuzz print {flags}{seed} | driver --passes='{passes}' --opt-bisect-limit={limit} -"
            );
        }
        Command::Work(campaign) => campaign.work()?,
        Command::Accesses { original, optimized } => {
            clipo_tests::compare_accesses(&read(&original)?, &read(&optimized)?)?;
        }
        Command::Trace { file, argument, pipeline, full } => {
            let coverage = if full { Coverage::Full } else { Coverage::Sampled };
            return trace(&file, &argument, &pipeline, coverage);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read(file: &Path) -> Result<Module, Box<dyn Error>> {
    Ok(Module::parse(&file.to_string_lossy(), &std::fs::read_to_string(file)?)?)
}

/// Reports on standard error, since the program has standard output.
fn trace(
    file: &Path,
    argument: &str,
    pipeline: &str,
    coverage: Coverage,
) -> Result<ExitCode, Box<dyn Error>> {
    let mut manager = PassManager::new(read(file)?);
    manager.run(&Pipeline::parse(pipeline, &clipo::registry())?)?;
    let (analysis, module) = manager.analysis::<TdDsa>();
    let trace = Trace::of_command(module, argument, coverage)?;
    let wrong = trace.judge_dsa(module, analysis);
    wrong.iter().for_each(|claim| eprintln!("{claim}"));
    let broken = trace.broken_promises(module);
    broken.iter().for_each(|promise| eprintln!("{promise}"));
    eprintln!("followed {} of {} accesses", trace.followed, trace.accesses);
    eprintln!("refuted {} claims, of which td-dsa makes {}", trace.refuted().len(), wrong.len());
    Ok(u8::from(!wrong.is_empty() || !broken.is_empty()).into())
}
