//! `bench compare`, on a tiny folder, with no LLVM and with a stand-in for the driver.
#![cfg(unix)]

use std::process::{Command, Output};

use clipo_benches::shapes::Shape;
use tempfile::TempDir;

/// `driver` is `true` or `false`, the commands that only succeed and only fail.
fn compare(driver: &str, args: &[&str]) -> (Output, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("r&d.clif"), Shape::Ring.text(8)).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_bench"))
        .args(["compare", ".", "--rounds=1", "--size=80", "--llvm-suffix=-absent"])
        .arg(format!("--driver=/usr/bin/{driver}"))
        .args(args)
        .current_dir(&folder)
        .output();
    (output.unwrap(), folder)
}

fn row(output: &Output, words: &str) -> String {
    let report = String::from_utf8_lossy(&output.stdout);
    report.lines().find(|line| line.contains(words)).unwrap_or_else(|| panic!("{output:?}")).into()
}

#[test]
fn a_missing_peer_is_shown_as_missing() {
    let (output, _) = compare("true", &["--only=speed"]);
    assert!(output.status.success(), "{output:?}");
    let against_llvm = row(&output, "`ipsccp` alone");
    assert!(against_llvm.contains("missing") && !against_llvm.contains('×'), "{against_llvm}");
    for words in ["the passes of `-O`", "`OptimizingModule` at `O2`"] {
        assert!(row(&output, words).contains('×'), "{output:?}");
    }
}

#[test]
fn a_failed_measurement_fails_the_run_but_not_the_other_rows() {
    let (output, _) = compare("false", &["--only=precision,run-time,scaling,incremental"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(row(&output, "geometric mean").contains("failed"));
    for words in ["time for 10 copies", "a ring of 80", "new summary, inside"] {
        assert!(row(&output, words).contains('×'), "{output:?}");
    }
}

#[test]
fn growth_covers_every_shape() {
    let (output, _) = compare("true", &["--only=growth"]);
    assert!(output.status.success(), "{output:?}");
    for shape in Shape::all() {
        assert!(row(&output, &format!("| {shape} ")).contains('×'));
    }
}
