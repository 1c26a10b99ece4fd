//! Runs a program in a process of its own, with real traps, unwinding and garbage collection.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use clipo::ir::Module;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::settings::OptLevel;
use tempfile::TempDir;

use super::{ARGUMENTS, Arch, Fallible, image, link};
use crate::watch::Access;

/// Each access to the device costs two signals, so its programs are called less often.
const DEVICE_ARGUMENTS: [i64; 2] = [2, 5];

/// The imports that `runner.c` does for real. Two must tell it where their callers' frames are.
const RUNTIME: &str = "
function %host_throw(i64, i64) tail {
    fn0 = %unwind(i64, i64, i64) system_v
block0(v0: i64, v1: i64):
    v2 = get_frame_pointer.i64
    call fn0(v2, v0, v1)
    return
}
function %guarded(i64) -> i64 system_v {
    fn0 = %map_between_guards(i64) -> i64 system_v
block0(v0: i64):
    v1 = call fn0(v0)
    return v1
}
function %gc_new(i64) -> i64 system_v {
    fn0 = %collect_and_allocate(i64) -> i64 system_v
block0(v0: i64):
    v1 = get_frame_pointer.i64
    v2 = call fn0(v1)
    return v2
}
";

/// What a program gave, and what it did to the device.
pub(crate) struct Run {
    pub(crate) results: Vec<DataValue>,
    pub(crate) accesses: Vec<Access>,
}

/// `runner.c`, built for one processor.
#[derive(Debug)]
pub(crate) struct Runner {
    arch: Arch,
    folder: TempDir,
}

impl Runner {
    pub(crate) fn build(arch: Arch) -> Fallible<Self> {
        let runner = Self { arch, folder: TempDir::new()? };
        std::fs::write(runner.folder.path().join("device.c"), include_str!("device.c"))?;
        arch.build(include_str!("runner.c"), &[], &runner.executable())?;
        Ok(runner)
    }

    fn executable(&self) -> PathBuf {
        self.folder.path().join("runner")
    }

    /// The result and the trap code of each call of `%main`.
    pub(crate) fn run(&self, module: &Module) -> Fallible<Vec<DataValue>> {
        let image = image::of(&link(module, RUNTIME)?, &ARGUMENTS, OptLevel::Speed)?;
        Ok(self.execute(&image, &[])?.results)
    }

    /// Runs a program that drives the device. Its results end with a hash of the device's memory.
    pub(crate) fn watch(&self, module: &Module, level: OptLevel) -> Fallible<Run> {
        self.execute(&image::of(module, &DEVICE_ARGUMENTS, level)?, &["device"])
    }

    fn execute(&self, image: &[u8], args: &[&str]) -> Fallible<Run> {
        let mut command = self.arch.command(&self.executable());
        let child = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| format!("{command:?}: {error}"))?;
        // If it has died early, its output says why.
        _ = child.stdin.take().expect("it is piped").write_all(image);
        let output = child.wait_with_output()?;
        let text = String::from_utf8(output.stdout)?;
        if !output.status.success() {
            let cause = text.lines().last().unwrap_or_default();
            return Err(format!("the program ended with {}: {cause}", output.status).into());
        }
        let (accesses, results): (Vec<_>, Vec<_>) =
            text.lines().partition(|line| line.starts_with(char::is_alphabetic));
        let results = results.into_iter().flat_map(str::split_whitespace).map(str::parse);
        Ok(Run {
            results: results.map(|number| number.map(DataValue::I64)).collect::<Result<_, _>>()?,
            accesses: accesses.into_iter().map(str::parse).collect::<Result<_, _>>()?,
        })
    }
}
