//! The `; link:` and `; status:` lines: a module as a program of its own, beside its runtime.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use clipo::ir::Module;
use tempfile::TempDir;

use crate::comments;

/// A case ends within a second. One that takes this long never does.
const PATIENCE: Duration = Duration::from_secs(30);

/// Whether a case needs Boehm's collector, which comes with neither Rust nor a C compiler.
pub(crate) fn needs_collector(text: &str) -> bool {
    comments(text, "link").iter().any(|arguments| arguments.contains("libgc"))
}

/// How to link a case, and the status that it must exit with.
pub(crate) struct Linker {
    folder: TempDir,
    arguments: Vec<OsString>,
    status: i32,
}

impl Linker {
    /// The linker of the case at `path`, if it asks for one. C files are beside the case.
    pub(crate) fn of(path: &Path, text: &str) -> Result<Option<Self>, String> {
        let links = comments(text, "link");
        let status = match comments(text, "status")[..] {
            [] if links.is_empty() => return Ok(None),
            [status] => status.parse().map_err(|_| format!("`; status: {status}` is no number"))?,
            _ => return Err("a linked case needs one `; status:` line".into()),
        };
        let folder = TempDir::new().map_err(|error| error.to_string())?;
        let mut arguments = Vec::new();
        for word in links.iter().flat_map(|line| line.split_whitespace()) {
            // Each pipeline's output is linked anew, but the C is compiled only once.
            arguments.push(match word.strip_suffix(".c") {
                Some(stem) => {
                    let object = folder.path().join(format!("{stem}.o"));
                    cc(Command::new("cc").arg("-c").arg(path.with_file_name(word)), &object)?;
                    object.into()
                }
                None => word.into(),
            });
        }
        Ok(Some(Self { folder, arguments, status }))
    }

    /// Compiles, links and runs `module`.
    pub(crate) fn run(&self, module: &Module) -> Result<(), String> {
        let [object, program] = ["module.o", "program"].map(|name| self.folder.path().join(name));
        let bytes = clipo_driver::emit_object(module).map_err(|error| error.to_string())?;
        fs::write(&object, bytes).map_err(|error| error.to_string())?;
        cc(Command::new("cc").arg(object).args(&self.arguments), &program)?;
        let mut command = Command::new(program);
        let status = finish(command.current_dir(&self.folder).stdout(Stdio::null()));
        match status.map_err(|error| error.to_string())? {
            status if status.code() == Some(self.status) => Ok(()),
            status => Err(format!("`; status: {}`: it ended with {status}", self.status)),
        }
    }
}

fn cc(command: &mut Command, product: &Path) -> Result<(), String> {
    let output = command.arg("-o").arg(product).output().map_err(|error| format!("cc: {error}"))?;
    match output.status.success() {
        true => Ok(()),
        false => Err(format!("cc fails: {}", String::from_utf8_lossy(&output.stderr))),
    }
}

fn finish(command: &mut Command) -> io::Result<ExitStatus> {
    let (mut child, start) = (command.spawn()?, Instant::now());
    while start.elapsed() < PATIENCE {
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other(format!("it is still running after {PATIENCE:?}")))
}
