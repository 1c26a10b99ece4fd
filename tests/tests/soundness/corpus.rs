//! Real programs, from the folder that `CLIPO_SHARED` names, through the driver and `cc`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use clipo::Optimizer;
use clipo::ir::Module;
use clipo_tests::{Arch, profile_of, random_pipeline};
use tempfile::TempDir;

use crate::port;

const PROGRAMS: [&str; 5] = ["shapes", "zlib", "collections", "lua", "sqlite"];

/// SQLite takes longer than the others together, so a short run gives it only the usual pipelines.
fn programs() -> &'static [&'static str] {
    if std::env::var_os("CLIPO_SHORT").is_some() { &PROGRAMS[..4] } else { &PROGRAMS }
}

struct Subject {
    name: &'static str,
    folder: TempDir,
}

fn corpus() -> PathBuf {
    let beside_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    std::env::var_os("CLIPO_SHARED").map_or(beside_checkout, PathBuf::from).join("corpus")
}

/// What a command prints. It must succeed.
fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}:\n{complaint}", output.status);
    output.stdout
}

impl Subject {
    fn unpack(name: &'static str) -> Self {
        let subject = Self { name, folder: TempDir::new().unwrap() };
        let text =
            output(Command::new("xz").arg("-dc").arg(corpus().join(format!("{name}.clif.xz"))));
        fs::write(subject.file("clif"), text).unwrap();
        subject
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder.path().join(self.name).with_extension(extension)
    }

    /// `cargo test --workspace` builds the driver beside this crate's own binary.
    fn drive(&self, flags: &[&str]) -> Vec<u8> {
        output(
            Command::new(crate::fuzz().with_file_name("driver")).args(flags).arg(self.file("clif")),
        )
    }

    /// The command that runs the program, as the driver compiles it with `flags`.
    fn build(&self, flags: &[&str]) -> Command {
        self.link(&self.drive(&[flags, &["--emit=obj"]].concat()))
    }

    fn link(&self, object: &[u8]) -> Command {
        fs::write(self.file("o"), object).unwrap();
        output(Command::new("cc").arg(self.file("o")).args(["-lm", "-o"]).arg(self.file("exe")));
        let mut command = Command::new("timeout");
        command.arg("120").arg(self.file("exe"));
        command
    }

    fn assert_prints(&self, command: &mut Command, expectation: &str, context: &[&str]) {
        let expected = fs::read_to_string(corpus().join(format!("{}.{expectation}", self.name)));
        let printed = String::from_utf8_lossy(&output(command)).into_owned();
        assert_eq!(printed, expected.unwrap(), "{} after {context:?}", self.name);
    }
}

fn print_the_same_after(programs: &[&'static str], flags: &[&str]) {
    for subject in programs.iter().copied().map(Subject::unpack) {
        subject.assert_prints(&mut subject.build(flags), "expected", flags);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn programs_survive_true_empty_and_random_profiles() {
    for subject in programs().iter().copied().map(Subject::unpack) {
        let path = subject.file("profile");
        let generate = format!("--profile-generate={}", path.display());
        subject.assert_prints(subject.build(&[&generate]).arg("1"), "quick.expected", &[&generate]);
        let bytes = fs::read(&path).unwrap();
        let mut words: Vec<_> =
            bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        words.pop();
        let text = fs::read_to_string(subject.file("clif")).unwrap();
        let mut module = Module::parse(subject.name, &text).unwrap();
        clipo_driver::target_object(&mut module).unwrap();
        for kind in ["true", "empty", "random"] {
            let optimizer =
                Optimizer::default().with_profile(profile_of(kind, words.clone(), 1).unwrap());
            let object =
                clipo_driver::emit_object(&optimizer.run(module.clone()).unwrap()).unwrap();
            subject.assert_prints(&mut subject.link(&object), "expected", &[kind]);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn programs_survive_constant_propagation() {
    print_the_same_after(&PROGRAMS, &["--passes=bu-dsa,ipsccp"]);
}

#[test]
#[ignore = "needs the corpus"]
fn programs_survive_kept_analyses() {
    let passes = "--passes=trouts,td-dsa,ipsccp,trouts,td-dsa,ipsccp";
    print_the_same_after(programs(), &[passes, "--verify-analyses"]);
}

#[test]
#[ignore = "needs the corpus"]
fn programs_survive_the_default_pipeline_once_and_twice() {
    print_the_same_after(&PROGRAMS, &["-O"]);
    print_the_same_after(programs(), &["-O", "-O"]);
}

#[test]
#[ignore = "needs the corpus"]
fn programs_survive_a_random_order() {
    print_the_same_after(programs(), &["--passes", &random_pipeline(1), "--verify-each"]);
}

#[test]
#[ignore = "needs the corpus"]
fn threads_do_not_change_the_output() {
    for subject in programs().iter().copied().map(Subject::unpack) {
        for passes in ["--passes=bu-dsa,ipsccp", "-O"] {
            let [one, two, seven] =
                ["1", "2", "7"].map(|n| subject.drive(&[passes, "--threads", n]));
            assert!(one == two && one == seven, "{} differs under {passes}", subject.name);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn runs_refute_no_answer() {
    for subject in programs().iter().copied().map(Subject::unpack) {
        let mut trace = Command::new(crate::fuzz());
        trace.arg("trace").arg(subject.file("clif")).arg("1");
        subject.assert_prints(&mut trace, "quick.expected", &["probes"]);
    }
}

/// Before and after `-O`, with the argument that makes a run short.
fn print_the_same_on(arch: Arch, programs: &[&'static str]) {
    for subject in programs.iter().copied().map(Subject::unpack) {
        let text = fs::read_to_string(subject.file("clif")).unwrap();
        fs::write(subject.file("clif"), port::to(arch, &text)).unwrap();
        for flags in [&["--emit=obj"][..], &["--emit=obj", "-O"]] {
            fs::write(subject.file("o"), subject.drive(flags)).unwrap();
            port::link(arch, &subject.file("o"), &subject.file("exe")).unwrap();
            let mut command = arch.command(&subject.file("exe"));
            let context = [&[arch.name()], flags].concat();
            subject.assert_prints(command.arg("1"), "quick.expected", &context);
        }
    }
}

#[test]
#[ignore = "needs the corpus, qemu-user and cross compilers"]
fn small_programs_survive_under_qemu() {
    for arch in [Arch::Aarch64, Arch::S390x, Arch::Riscv64] {
        print_the_same_on(arch, &PROGRAMS[..2]);
    }
}

#[test]
#[ignore = "needs the corpus, qemu-user and cross compilers"]
fn large_programs_survive_under_qemu() {
    print_the_same_on(Arch::Aarch64, &PROGRAMS[2..]);
    print_the_same_on(Arch::S390x, &PROGRAMS[2..]);
    // `collections` has `sadd_overflow`, which Cranelift cannot compile for RISC-V.
    print_the_same_on(Arch::Riscv64, &PROGRAMS[3..]);
}
