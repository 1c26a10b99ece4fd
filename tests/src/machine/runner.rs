//! Runs a program in a process of its own, with real traps, unwinding and garbage collection.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use clipo::ir::Module;
use cranelift_codegen::data_value::DataValue;
use tempfile::TempDir;

use super::{ARGUMENTS, Arch, Fallible, image, link};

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

/// `runner.c`, built for one processor.
#[derive(Debug)]
pub(crate) struct Runner {
    arch: Arch,
    folder: TempDir,
}

impl Runner {
    pub(crate) fn build(arch: Arch) -> Fallible<Self> {
        let runner = Self { arch, folder: TempDir::new()? };
        arch.build(include_str!("runner.c"), &[], &runner.executable())?;
        Ok(runner)
    }

    fn executable(&self) -> PathBuf {
        self.folder.path().join("runner")
    }

    /// The result and the trap code of each call of `%main`.
    pub(crate) fn run(&self, module: &Module) -> Fallible<Vec<DataValue>> {
        let image = image::of(&link(module, RUNTIME)?, &ARGUMENTS)?;
        let mut command = self.arch.command(&self.executable());
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| format!("{command:?}: {error}"))?;
        // If it has died early, its output says why.
        _ = child.stdin.take().expect("it is piped").write_all(&image);
        let output = child.wait_with_output()?;
        let text = String::from_utf8(output.stdout)?;
        if !output.status.success() {
            let cause = text.lines().last().unwrap_or_default();
            return Err(format!("the program ended with {}: {cause}", output.status).into());
        }
        text.split_whitespace().map(|number| Ok(DataValue::I64(number.parse()?))).collect()
    }
}
