//! Executes a module's `; run:` and `; print:` lines.

use clipo::ir::{Module, Place, RunLine};
use cranelift_codegen::data_value::{DataValue, DisplayDataValues};
use cranelift_reader::{Comparison, RunCommand, parse_run_command};

use super::error::{CompileError, catch_panic};
use super::jit::Jit;
use super::trap;

/// A run line that is malformed, or that does not hold.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}: {cause}\n{:>6} | {text}", place.line)]
#[non_exhaustive]
pub struct RunFailure {
    /// Where the line is.
    pub place: Place,
    /// The line.
    pub text: String,
    /// What happened.
    pub cause: String,
}

/// Runs each of the module's run lines in turn, on one copy of its data, and gives those that fail.
///
/// `print` gets the result of each `; print:` line. A trap ends the process: see [`exit_on_trap`].
///
/// [`exit_on_trap`]: crate::exit_on_trap
pub fn run_lines(
    module: &Module,
    mut print: impl FnMut(String),
) -> Result<Vec<RunFailure>, CompileError> {
    if module.run_lines().is_empty() {
        return Ok(Vec::new());
    }
    let mut jit = Jit::new(module)?;
    let missing = match jit.missing_imports() {
        [] => String::new(),
        names => format!(", perhaps because nothing defines {}", names.join(", ")),
    };
    let failures = module.run_lines().iter().filter_map(|line| {
        let failure =
            |cause| RunFailure { place: line.place.clone(), text: line.text.clone(), cause };
        let last_words = format!("error: {}\n", failure(format!("the call trapped{missing}")));
        let outcome =
            trap::with_last_words(&last_words, || run(module, &mut jit, line, &mut print));
        outcome.err().map(failure)
    });
    Ok(failures.collect())
}

fn run(
    module: &Module,
    jit: &mut Jit,
    line: &RunLine,
    print: &mut dyn FnMut(String),
) -> Result<(), String> {
    let signature = module.symbols().signature(line.function).ok_or("its function is gone")?;
    // Cranelift's notation has no place for a name like `u0:7`, and the function is known already.
    let text = match (line.text.split_once(':'), line.text.find('(')) {
        (Some((command, _)), Some(args)) => format!("{command}: %f{}", &line.text[args..]),
        _ => line.text.clone(),
    };
    let command = catch_panic(|| parse_run_command(&text.replace('\t', " "), signature))?
        .map_err(|error| format!("malformed run line: {}", error.message))?
        .ok_or("malformed run line")?;
    let (RunCommand::Print(call) | RunCommand::Run(call, ..)) = &command;
    let results = jit.call(line.function, &call.args).map_err(|error| error.cause)?;
    let name = module.symbols().name(line.function);
    let args = DisplayDataValues(&call.args);
    let shown = DisplayDataValues(&results);
    match &command {
        RunCommand::Print(_) => print(format!("{name}({args}) -> {shown}")),
        RunCommand::Run(_, comparison, expected) => {
            // A bare `; run` expects any integer but zero, and says so with a byte.
            let is_equal = match line.text.contains(':') {
                true => results.iter().zip(expected).all(|(ours, theirs)| ours.bitwise_eq(theirs)),
                false => DataValue::from_integer(0, results[0].ty()).is_ok_and(|z| z == results[0]),
            };
            if is_equal != (*comparison == Comparison::Equals) {
                return Err(format!("{name} returned {shown}"));
            }
        }
    }
    Ok(())
}
