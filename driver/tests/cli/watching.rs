//! The flags that show the passes at work. None of them but bisection changes the module.

use serde_json::Value;

use crate::{Folder, Outcome, driver, finish};

const PASSES: [&str; 2] = ["--passes=bu-dsa,ipsccp", "--export=main"];

#[track_caller]
fn watch(flags: &[&str]) -> Outcome {
    let outcome = driver(&[&PASSES, flags].concat()).succeeds();
    assert_eq!(outcome.stdout, driver(&PASSES).stdout);
    outcome
}

#[test]
fn figures() {
    watch(&["--stats"]).says("definitions changed").says("computed    reused   updated   dropped");
    watch(&["--time-passes"]).says("read").says("ipsccp").says("total").says("critical path");
    watch(&["--time-passes"]).says("spare-loads").says("between passes");
    assert_eq!(watch(&["--verify-each", "--verify-analyses"]).stderr, "");
}

#[test]
fn tracing() {
    let folder = Folder::new();
    finish(folder.command(&[PASSES[0], "p.clif"]).env("RUST_LOG", "info"), "").says("bu-dsa");
}

#[test]
fn code_after_a_pass() {
    let after = watch(&["--print-after=ipsccp"]);
    assert_eq!(after.stderr, format!("; after ipsccp\n{}\n", after.stdout));
    let one = watch(&["--print-after=all", "--function=double"]).says("; after bu-dsa");
    assert!(!one.stderr.contains("%main"));
    watch(&["--print-changed"]).says("--- %double before ipsccp").says("\n-    v1 = iadd v0, v0\n");
}

#[test]
fn remarks() {
    watch(&["--remarks"]).says("p.clif:").says("ipsccp applied in %main: ");
    let remarks: Vec<Value> = serde_json::from_str(&watch(&["--remarks=json"]).stderr).unwrap();
    assert!(
        remarks
            .iter()
            .any(|r| r["pass"] == "ipsccp" && r["file"] == "p.clif" && r["line"].is_u64())
    );
    driver(&["--passes=ipsccp", "--remarks"]).says("ipsccp missed in %double: ");
}

#[test]
fn bisection() {
    let with_limit = |limit: u32| {
        driver(&[&PASSES[..], &[&format!("--opt-bisect-limit={limit}")]].concat()).succeeds()
    };
    assert_eq!(with_limit(0).says("skipped rewrite 1").stdout, driver(&["--export=main"]).stdout);
    with_limit(1).says("applied rewrite 1").says("made 1 of the");
    assert_eq!(with_limit(1000).stdout, driver(&PASSES).stdout);
}

#[test]
fn a_pass_that_undoes_an_earlier_one_draws_a_warning() {
    driver(&["--passes=anchor,simplify"])
        .succeeds()
        .says("warning: `simplify` undoes the work of `anchor`");
    for level in ["-O1", "-O2", "-O3", "-Os", "-O", "-OO"] {
        let outcome = driver(&[level, "--export=main", "--run"]).succeeds();
        assert_eq!(outcome.stderr, "1 of 1 run lines passed\n");
    }
    driver(&["-O4"]).fails(2, "possible values: 1, 2, 3, s");
}

#[test]
fn the_lint_fails_with_the_place_of_each_finding() {
    assert_eq!(driver(&["--lint"]).succeeds().stdout, "");
    let stray = crate::PROGRAM.replace("v1, v2", "v1, v2+4");
    crate::driver_on(&stray, &["--lint"])
        .fails(1, "<stdin>:18: in %main: this writes 4 bytes at offset 4, outside %count");
}

#[test]
fn flags_give_attributes_and_promises() {
    let flags = [
        "-O",
        "--attribute=double leave-alone cold",
        "--assume=no-volatile",
        "--model=0x1000 pure",
    ];
    (driver(&flags).prints(";! attribute %double cold").prints("call fn0"))
        .prints(";! assume no-volatile")
        .prints(";! model 0x1000 pure");
    driver(&["--attribute=double"]).fails(2, "unknown attribute");
    driver(&["--assume=luck"]).fails(2, "unknown assumption `luck`");
}
