//! The other programs that the benchmarks run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

/// Where to find the driver and LLVM.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Tools {
    /// The driver to use [default: the one that `cargo build --release` makes]
    #[arg(long, value_name = "FILE")]
    driver: Option<PathBuf>,
    /// What follows `opt`, `clang` and `llvm-link` in the names of LLVM's programs
    #[arg(long, default_value = "-22", allow_hyphen_values = true, value_name = "TEXT")]
    llvm_suffix: String,
}

impl Tools {
    /// The path of the driver, which is built if none was given.
    pub(crate) fn find_driver(&self) -> Result<PathBuf> {
        if let Some(driver) = &self.driver {
            return driver.canonicalize().with_context(|| format!("no {}", driver.display()));
        }
        let mut build = cargo();
        build.args(["build", "--release", "--workspace", "--bin=driver", "--message-format=json"]);
        let messages = run(build.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()))?;
        let messages = serde_json::Deserializer::from_slice(&messages.stdout).into_iter();
        (messages.flatten())
            .find_map(|message: serde_json::Value| {
                message["executable"].as_str().map(PathBuf::from)
            })
            .context("cargo built no driver")
    }

    pub(crate) fn llvm(&self, tool: &str) -> Command {
        Command::new(format!("{tool}{}", self.llvm_suffix))
    }
}

pub(crate) fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

pub(crate) fn is_installed(program: impl AsRef<OsStr>) -> bool {
    run(Command::new(program).arg("--version")).is_ok()
}

/// Runs `command` to its end. If it fails, the error has the end of what it said.
pub(crate) fn run(command: &mut Command) -> Result<Output> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run `{name}`"))?;
    let complaint =
        String::from_utf8_lossy(&output.stderr[output.stderr.len().saturating_sub(2000)..]);
    ensure!(
        output.status.success(),
        "{command:?} failed ({}): {}",
        output.status,
        complaint.trim()
    );
    Ok(output)
}

/// Compiles a CLIF program to `executable`, and leaves its object file beside that.
pub(crate) fn build_executable(
    driver: &Path,
    flags: &[&str],
    clif: &Path,
    executable: &Path,
) -> Result<()> {
    let object = executable.with_added_extension("o");
    run(Command::new(driver).args(flags).args(["--emit=obj", "-o"]).arg(&object).arg(clif))?;
    run(Command::new("cc").arg(&object).args(["-lm", "-o"]).arg(executable)).map(drop)
}
