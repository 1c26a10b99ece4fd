//! The driver: read, run the passes, answer, write.
//!
//! The one product (the module, an object file or answers) goes to standard output or `-o`, and only
//! once all else has succeeded. Whatever is said about the work goes to standard error.

mod args;
mod failure;
mod input;
mod output;
mod program;
mod progress;
mod remarks;
mod tables;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr, stdout};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clipo::ir::{Module, Symbol};
use clipo::manager::{self, PassKind, PassManager, Pipeline, Registry, ReportRequest, Settings};
use clipo::profile::{Profile, ProfileUse};
use clipo::{Advice, Optimizer};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::native::{catch_panic, emit_object, exit_on_trap, run_lines};
use args::{Args, Emit, Format};
use failure::Failure;
use input::Source;
use output::say;
use progress::Progress;
use watch::Watcher;

/// Runs the command that the process's arguments give. It takes over the process's rayon pool,
/// tracing subscriber and panic hook.
pub fn main() -> ExitCode {
    let args = Args::of_process();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
    // The driver reports those faults itself, with their places.
    let no_verifier = "cranelift_codegen::verifier=off".parse().expect("it is a directive");
    (tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy().add_directive(no_verifier)))
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .without_time()
        .with_target(false)
        .log_internal_errors(false)
        .init();
    failure::record_panics();

    let outcome = catch_panic(|| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(args.threads.map_or(0, usize::from));
        pool.use_current_thread().build_global().map_err(Failure::usage)?;
        run(&args, &clipo::registry())
    });
    match outcome.unwrap_or_else(|cause| Err(Failure::Bug { cause, command: args.reproducer() })) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            say(format_args!("error: {failure}\n"));
            ExitCode::from(failure.status())
        }
    }
}

fn run(args: &Args, registry: &Registry) -> Result<(), Failure> {
    if args.list_passes {
        return output::write(None, tables::passes(registry).as_bytes());
    }
    let mut pipeline = Pipeline::parse(&args.pipeline(), registry).map_err(Failure::usage)?;
    check_usage(args, registry)?;
    for rule in pipeline.broken_rules() {
        say(format_args!("warning: {rule}\n"));
    }

    let profile = input::read_profiles(&args.profile_use)?;
    let sources = input::read_all(&args.inputs)?;
    let progress = Progress::start(!args.print_changed && args.print_after.is_empty());
    let mut stages = Stages { progress, times: Vec::new() };
    let module = stages.time("read", || program::load(args, &sources))?;
    let symbols = module.symbols();
    let is_function = |symbol| symbols.signature(symbol).is_some();
    let only =
        args.function.as_ref().map(|name| program::find(symbols, "--function", name, is_function));
    let only = only.transpose()?;

    let bug = |cause| Failure::Bug { cause, command: args.reproducer() };
    let advice = match args.advise {
        true => stages.time("advise", || advise(&module, &pipeline, profile.clone())),
        false => Ok(String::new()),
    };
    let advice = advice.map_err(|error| bug(error.to_string()))?;
    if let Some(profile) = profile {
        if let Err(misfit) = profile.check_fit(&module) {
            say(format_args!("warning: {misfit}\n"));
        }
        pipeline.prepend(ProfileUse::NAME, ProfileUse(profile));
    }
    if args.lint {
        lint(&module)?;
    }

    let mut watcher = Watcher::new(args, &stages.progress, &module, only);
    let mut manager = PassManager::with_settings(module, settings(args));
    manager.run_observed(&pipeline, &mut watcher).map_err(|error| bug(error.to_string()))?;
    let report = watcher.into_report();
    if let Err(fault) = stages.time("verify", || manager.module().verify()) {
        return Err(bug(blame(args, &sources, &pipeline).unwrap_or_else(|| fault.to_string())));
    }
    drop(sources);

    let product = match args.emit() {
        Emit::Clif => Some(stages.time("write", || manager.module().to_text()).into_bytes()),
        Emit::Obj => {
            Some(stages.time("compile", || emit_object(manager.module())).map_err(Failure::input)?)
        }
        Emit::None if args.asks() => {
            let answers = stages.time("answer", || answer(args, registry, &mut manager, only))?;
            Some((advice + &answers).into_bytes())
        }
        Emit::None => None,
    };

    if let Some((report, path)) = report.zip(args.report.as_deref()) {
        let page = stages.time("report", || report.page(&args.title(), &manager));
        output::write(Some(path), page.as_bytes())?;
    }

    drop(stages.progress);
    say(remarks::text(args, &manager, only.map(|only| manager.module().symbols().name(only))));
    if args.stats {
        say(tables::stats(&manager.stats()));
    }
    if args.time_passes {
        say(tables::times(&manager.stats(), &stages.times));
    }
    if args.run {
        execute(manager.module())?;
    }
    // The system frees it all at once, and far sooner.
    std::mem::forget(manager);
    product.map_or(Ok(()), |bytes| output::write(args.output_file(), &bytes))
}

/// The work round the passes, timed and shown as progress.
struct Stages {
    progress: Progress,
    times: Vec<(&'static str, Duration)>,
}

impl Stages {
    fn time<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        self.progress.show(name);
        let start = Instant::now();
        let result = work();
        self.times.push((name, start.elapsed()));
        result
    }
}

/// Finds what is wrong with the command before any time goes into the input.
fn check_usage(args: &Args, registry: &Registry) -> Result<(), Failure> {
    let check = |flag: &str, given: &[String], known: Vec<&str>| {
        let Some(name) = given.iter().find(|name| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        Err(Failure::usage(format!("{flag} takes one of {}, not `{name}`", known.join(", "))))
    };
    let names = |wanted: fn(PassKind) -> bool| {
        registry.passes().filter(move |pass| wanted(pass.kind)).map(|pass| pass.name)
    };
    check("--print", &args.print, names(|kind| kind == PassKind::Analysis).collect())?;
    // An analysis and a transform may share a name.
    let steps: BTreeSet<_> = names(|kind| kind != PassKind::Pipeline).chain(["all"]).collect();
    check("--print-after", &args.print_after, steps.into_iter().collect())?;

    let cause = match args.emit() {
        Emit::Clif | Emit::Obj if args.asks() => {
            "--advise, --query and --print take the place of the module, so they cannot go with --emit"
        }
        Emit::Obj if args.output_file().is_none() && stdout().is_terminal() => {
            "an object file is not for a terminal: give -o FILE"
        }
        _ if args.format != Format::Text && args.print.is_empty() && args.remarks.is_none() => {
            "--format is the form of --print or --remarks, and neither is given"
        }
        _ => return Ok(()),
    };
    Err(Failure::usage(cause))
}

fn settings(args: &Args) -> Settings {
    let mut settings = Settings::default();
    settings.verify_each = args.verify_each;
    settings.verify_analyses = args.verify_analyses;
    settings.remarks = args.remarks.is_some() || args.report.is_some();
    settings.bisect_limit = args.opt_bisect_limit;
    settings
}

/// Runs the pipeline again, verifying as it goes, to name the pass that left the module invalid.
fn blame(args: &Args, sources: &[Source], pipeline: &Pipeline) -> Option<String> {
    let mut settings = settings(args);
    settings.verify_each = true;
    let mut manager = PassManager::with_settings(program::load(args, sources).ok()?, settings);
    Some(manager.run(pipeline).err()?.to_string())
}

/// The reports of `--print`, then the answers of `--query`.
fn answer(
    args: &Args,
    registry: &Registry,
    manager: &mut PassManager,
    only: Option<Symbol>,
) -> Result<String, Failure> {
    let (format, word) = match args.format {
        Format::Text => (manager::Format::Text, "text"),
        Format::Json => (manager::Format::Json, "json"),
        Format::Dot => (manager::Format::Dot, "dot"),
    };
    let mut text = String::new();
    let mut add = |part: String| {
        text += &part;
        text += if part.is_empty() || part.ends_with('\n') { "" } else { "\n" };
    };
    for name in &args.print {
        let report = manager.report(registry, name, &ReportRequest::new(format, only));
        add(report.ok_or_else(|| Failure::usage(format!("`{name}` has no report as {word}")))?);
    }
    for query in &args.query {
        let answer = clipo::query(manager, query);
        add(answer.map_err(|error| Failure::usage(format!("--query: {error}")))? + "\n");
    }
    Ok(text)
}

fn advise(
    module: &Module,
    pipeline: &Pipeline,
    profile: Option<Profile>,
) -> Result<String, clipo::Error> {
    let optimizer = profile.into_iter().fold(pipeline.clone().into(), Optimizer::with_profile);
    Ok(Advice::list(&optimizer.advise(module)?))
}

fn lint(module: &Module) -> Result<(), Failure> {
    let findings = clipo::lint(module);
    for finding in &findings {
        say(format_args!("{finding}\n"));
    }
    match findings.len() {
        0 => Ok(()),
        1 => Err(Failure::input("--lint has 1 finding")),
        count => Err(Failure::input(format!("--lint has {count} findings"))),
    }
}

fn execute(module: &Module) -> Result<(), Failure> {
    exit_on_trap();
    let print = |line: String| _ = output::write(None, (line + "\n").as_bytes());
    let failures = run_lines(module, print).map_err(Failure::input)?;
    for failure in &failures {
        say(format_args!("error: {failure}\n"));
    }
    match (failures.len(), module.run_lines().len()) {
        (0, 0) => say("note: the module has no `; run:` lines\n"),
        (0, total) => say(format_args!("{total} of {total} run lines passed\n")),
        (failed, total) => {
            return Err(Failure::input(format!("{failed} of {total} run lines failed")));
        }
    }
    Ok(())
}
