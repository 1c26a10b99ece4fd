//! Runs each `.clif` file under `tests/filetests` as its comments ask.
//!
//! | line | meaning |
//! | --- | --- |
//! | `; passes: LIST` | a pipeline; each such line is tried on its own |
//! | `; run: %f(1) == 2` | holds before the passes and after them |
//! | `; link: ARGUMENTS` | what `cc` links the module with; a C file is beside the case |
//! | `; status: N` | the linked program exits with N, before the passes and after them |
//! | `; expect: SCOPE KEY OP N` | a count in the output |
//! | `; absent: TEXT` | the output does not have TEXT outside its comments |
//! | `; remark: TEXT` | a remark of the passes has TEXT |
//! | `; query: TEXT => A \| B` | the answer to a query after the passes |
//!
//! If `NAME.golden` is beside `NAME.clif`, the output must equal it. `BLESS=1` rewrites those files,
//! and `ONLY=TEXT` runs the files whose path holds that text.

mod compiled;
mod cranelift;
mod evaluator;
mod expect;
mod folding;
mod frames;
mod guards;
mod induction;
mod ipsccp;
mod leave_alone;
mod linked;
mod loops;
mod opcodes;
mod polling;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use clipo::ir::Module;
use clipo::manager::{PassKind, PassManager, Pipeline, Settings};
use rayon::prelude::*;

use linked::Linker;

/// The folders whose programs must survive [`every_pipeline`].
const HELD_TO_EVERY_PIPELINE: [&str; 3] = ["sound", "defaults", "runtimes"];

/// The usual pipelines, and each transform after pointer analysis.
fn every_pipeline() -> Vec<String> {
    let registry = clipo::registry();
    let transforms = registry.passes().filter(|pass| pass.kind == PassKind::Transform);
    let usual = ["ipsccp", "bu-dsa,ipsccp", "default", "default,default", "O1", "O3", "Os"]
        .map(String::from);
    transforms.map(|pass| format!("td-dsa,{}", pass.name)).chain(usual).collect()
}

#[test]
fn filetests() {
    check_files(|text| !linked::needs_collector(text));
}

#[test]
#[ignore = "needs Boehm's collector, Debian's libgc1"]
fn filetests_with_a_collector() {
    check_files(linked::needs_collector);
}

fn check_files(is_wanted: fn(&str) -> bool) {
    let only = env::var("ONLY").unwrap_or_default();
    let mut files = clif_files(Path::new("filetests"));
    files.retain(|path| path.to_string_lossy().contains(&only));
    check_all(&files, |path| {
        let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
        if is_wanted(&text) { check(path, &text) } else { Ok(()) }
    });
}

#[test]
#[cfg(unix)]
fn a_linked_program_must_exit_with_its_status() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("host.c"), "int f(void); int main(void) { return f(); }").unwrap();
    let program = "function %f() -> i32 system_v {\nblock0:\n v0 = iconst.i32 7\n return v0\n}\n";
    let outcome =
        |claim| check(&folder.path().join("f.clif"), &format!("{program}; passes: O1\n{claim}\n"));
    assert_eq!(outcome("; link: host.c\n; status: 7"), Ok(()));
    for (claim, cause) in [
        ("; link: host.c\n; status: 0", "it ended with exit status: 7"),
        ("; link: host.c", "needs one `; status:` line"),
        ("; status: 7", "cc fails"),
    ] {
        let failure = outcome(claim).unwrap_err();
        assert!(failure.contains(cause), "{failure}");
    }
}

#[test]
fn a_wrong_claim_fails() {
    let program = "function %f() -> i32 {\nblock0:\n v0 = iconst.i32 1\n return v0\n}\n; passes:\n";
    let outcome = |claim| check(Path::new("claim.clif"), &format!("{program}{claim}\n"));
    assert_eq!(outcome("; run: %f() == 1\n; expect: %f insts == 2"), Ok(()));
    for (claim, cause) in [
        ("; run: %f() == 2", "%f returned 1"),
        ("; expect: %f insts <= 1", "it is 2"),
        ("; expect: %g insts == 0", "no function %g"),
        ("; expect: * op.jmup == 0", "unknown opcode"),
        ("; absent: iconst", "the output has `v0 = iconst.i32 1`"),
        ("; remark: folded", "no remark has it"),
        ("", "claims nothing"),
    ] {
        let failure = outcome(claim).unwrap_err();
        assert!(failure.contains(cause), "{failure}");
    }
}

#[test]
fn a_wrong_golden_file_fails() {
    let folder = tempfile::tempdir().unwrap();
    let golden = folder.path().join("f.golden");
    fs::write(&golden, "; old\n").unwrap();
    let failure = compare(&golden, &read("f.clif", "; new").unwrap(), false).unwrap_err();
    assert!(failure.contains("; old") && failure.contains("; new"), "{failure}");
    compare(&golden, &read("f.clif", "; new").unwrap(), true).unwrap();
    assert_eq!(fs::read_to_string(golden).unwrap(), "; new\n");
}

/// The `.clif` files under `folder`, by name.
fn clif_files(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "clif") {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// Checks the files in parallel, and fails with a line for each fault.
fn check_all(files: &[PathBuf], check: impl Fn(&Path) -> Result<(), String> + Sync) {
    assert!(!files.is_empty(), "there are no files to check");
    clipo_driver::exit_on_trap();
    let faults_of = |path: &PathBuf| {
        let line = |fault: &str| format!("FAIL {}: {fault}\n", path.display());
        Some(check(path).err()?.lines().map(line).collect::<String>())
    };
    // Run lines get the stack that a program's main thread has.
    let pool = rayon::ThreadPoolBuilder::new().stack_size(8 << 20).build().unwrap();
    let faults: Vec<_> = pool.install(|| files.par_iter().filter_map(faults_of).collect());
    assert!(
        faults.is_empty(),
        "{} of {} files fail\n{}",
        faults.len(),
        files.len(),
        faults.concat()
    );
}

/// What follows `; KEYWORD:` on each line that starts so.
fn comments<'t>(text: &'t str, keyword: &str) -> Vec<&'t str> {
    let after = |line: &'t str| line.strip_prefix("; ")?.strip_prefix(keyword)?.strip_prefix(':');
    text.lines().filter_map(after).map(str::trim).collect()
}

fn check(path: &Path, text: &str) -> Result<(), String> {
    let input = read(&path.to_string_lossy(), text)?;
    let linker = Linker::of(path, text)?;
    // Most passes leave most programs alone, and an output that has run need not run again.
    let mut seen = HashSet::new();
    let mut execute = |module: &Module| match seen.insert(module.to_text()) {
        true => run(module).and(linker.as_ref().map_or(Ok(()), |linker| linker.run(module))),
        false => Ok(()),
    };
    execute(&input).map_err(|fault| format!("before any pass: {fault}"))?;
    let [pipelines, expectations, queries, absent, remarks] =
        ["passes", "expect", "query", "absent", "remark"].map(|k| comments(text, k));
    let (golden, bless) = (path.with_extension("golden"), env::var_os("BLESS").is_some());
    if pipelines.is_empty() {
        return Err("it has no `; passes:` line".into());
    }
    if [&expectations, &queries, &absent, &remarks].iter().all(|claims| claims.is_empty())
        && input.run_lines().is_empty()
        && linker.is_none()
        && !golden.exists()
    {
        return Err("it claims nothing".into());
    }

    let mut faults = Vec::new();
    for pipeline in pipelines {
        let mut manager = optimize(input.clone(), pipeline)?;
        let output = read_back(manager.module())?;
        let mut outcomes = vec![execute(&output), compare(&golden, manager.module(), bless)];
        outcomes.extend(expectations.iter().map(|claim| expect::count(&output, claim)));
        outcomes.extend(absent.iter().map(|text| expect::absence(&output, text)));
        outcomes.extend(remarks.iter().map(|text| expect::remark(&manager, text)));
        outcomes.extend(queries.iter().map(|claim| expect::answer(&mut manager, claim)));
        faults.extend(
            outcomes.into_iter().filter_map(Result::err).map(|f| format!("[{pipeline}] {f}")),
        );
    }
    let is_in = |folder: &&str| path.parent().is_some_and(|parent| parent.ends_with(folder));
    if HELD_TO_EVERY_PIPELINE.iter().any(is_in) {
        let mut survives = |input: &Module, pipeline: &str| {
            let output = optimize(input.clone(), pipeline)?.into_module();
            let outcome = read_back(&output).and_then(|_| execute(&output));
            outcome.map_err(|fault| format!("[{pipeline}] {fault}"))
        };
        faults.extend(every_pipeline().iter().filter_map(|it| survives(&input, it).err()));
        // The driver tells the passes how it will compile, and they then do more.
        let mut targeted = input.clone();
        let target = match linker {
            Some(_) => clipo_driver::target_object,
            None => clipo_driver::target_jit,
        };
        target(&mut targeted).map_err(|error| error.to_string())?;
        faults.extend(survives(&targeted, "default").err().map(|it| format!("targeted: {it}")));
    }
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n")) }
}

fn read(name: &str, text: &str) -> Result<Module, String> {
    Module::parse(name, text).map_err(|error| format!("line {}: {}", error.place.line, error.cause))
}

/// The module as its text gives it, which Cranelift's own reader must take too.
fn read_back(module: &Module) -> Result<Module, String> {
    let text = module.to_text();
    cranelift_reader::parse_functions(&text)
        .map_err(|error| format!("Cranelift cannot read the output: {error}"))?;
    read("the output", &text).map_err(|fault| format!("in the output, {fault}"))
}

fn optimize(module: Module, pipeline: &str) -> Result<PassManager, String> {
    let mut settings = Settings::default();
    (settings.verify_each, settings.verify_analyses, settings.remarks) = (true, true, true);
    let mut manager = PassManager::with_settings(module, settings);
    let fault = |error: &dyn std::fmt::Display| format!("[{pipeline}] {error}");
    let steps = Pipeline::parse(pipeline, &clipo::registry()).map_err(|error| fault(&error))?;
    manager.run(&steps).map_err(|error| fault(&error))?;
    Ok(manager)
}

/// Whether the run lines of `module` hold after `pipeline`.
fn survives(module: &Module, pipeline: &str) -> Result<(), String> {
    let output = optimize(module.clone(), pipeline)?.into_module();
    read_back(&output).and_then(|_| run(&output)).map_err(|fault| format!("[{pipeline}] {fault}"))
}

fn run(module: &Module) -> Result<(), String> {
    let failures = clipo_driver::run_lines(module, drop).map_err(|error| error.to_string())?;
    failures.first().map_or(Ok(()), |first| Err(format!("`{}`: {}", first.text, first.cause)))
}

fn compare(golden: &Path, output: &Module, bless: bool) -> Result<(), String> {
    let Ok(expected) = fs::read_to_string(golden) else { return Ok(()) };
    let actual = output.to_text();
    if bless {
        return fs::write(golden, actual).map_err(|error| error.to_string());
    }
    let same = expected.lines().zip(actual.lines()).take_while(|(a, b)| a == b).count();
    match [&expected, &actual].map(|text| text.lines().nth(same)) {
        [None, None] => Ok(()),
        [old, new] => Err(format!(
            "line {} of {} is {old:?}, but the output has {new:?}; BLESS=1 accepts that",
            same + 1,
            golden.display()
        )),
    }
}
