//! No level executes more instructions than `budget/test.txt` allows.

use std::ffi::OsStr;
use std::process::Command;

fn check(arguments: &[&OsStr]) {
    let mut embedder = Command::new(env!("CARGO_BIN_EXE_embedder"));
    let output = embedder.arg("budget").args(arguments).output().unwrap();
    let [table, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && table.contains(" <= "), "{table}{error}");
}

#[test]
#[ignore = "needs valgrind, on x86-64"]
fn generated_programs_stay_within_the_budget() {
    check(&[]);
}

#[test]
#[ignore = "needs the shared corpus, and valgrind on x86-64"]
fn real_programs_stay_within_the_budget() {
    check(&["--shared".as_ref(), crate::shared().as_os_str()]);
}
