//! The binary, run as a user runs it.

mod answers;
mod errors;
mod files;
mod manual;
mod native;
mod objects;
mod profiles;
mod report;
mod watching;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// `%main` returns 42, which shows once `%double` is known to have no other caller.
const PROGRAM: &str = "\
;! data %count size=4 align=4

function %double(i32) -> i32 system_v {
block0(v0: i32):
    v1 = iadd v0, v0
    return v1
}

function %main() -> i32 system_v {
    gv0 = symbol colocated %count
    sig0 = (i32) -> i32 system_v
    fn0 = colocated %double sig0

block0:
    v0 = iconst.i32 21
    v1 = call fn0(v0)
    v2 = symbol_value.i64 gv0
    store notrap v1, v2
    return v1
}
; run: %main() == 42
";

/// A scratch folder that holds [`PROGRAM`] as `p.clif`.
struct Folder(TempDir);

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("p.clif", PROGRAM);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_driver"));
        command.args(args).current_dir(&self.0).env_remove("RUST_LOG");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn driver(&self, args: &[&str]) -> Outcome {
        finish(&mut self.command(args), "")
    }
}

fn finish(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|b| String::from_utf8_lossy(&b).into());
    Outcome { status: output.status.code(), stdout, stderr }
}

/// Runs the driver on [`PROGRAM`].
fn driver(args: &[&str]) -> Outcome {
    Folder::new().driver(&[args, &["p.clif"]].concat())
}

/// Runs the driver on `text`.
fn driver_on(text: &str, args: &[&str]) -> Outcome {
    finish(&mut Folder::new().command(&[args, &["-"]].concat()), text)
}

impl Outcome {
    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn fails(self, status: i32, cause: &str) -> Self {
        assert_eq!((self.status, &*self.stdout), (Some(status), ""), "{}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self.says(cause)
    }

    #[track_caller]
    fn prints(self, part: &str) -> Self {
        assert!(self.stdout.contains(part), "no `{part}` in:\n{}{}", self.stdout, self.stderr);
        self.succeeds()
    }

    #[track_caller]
    fn says(self, part: &str) -> Self {
        assert!(self.stderr.contains(part), "no `{part}` in:\n{}", self.stderr);
        self
    }
}
