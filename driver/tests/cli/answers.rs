//! `--query`, `--print`, and the flags that say what functions do.

use serde_json::Value;

use crate::{driver, driver_on};

const TWO_BLOCKS: &str = "\
function %f(i64) -> i64 system_v {
    fn0 = %malloc(i64) -> i64 system_v

block0(v0: i64):
    v1 = call fn0(v0)
    v2 = call fn0(v0)
    store v0, v1
    v3 = load.i64 v2
    return v3
}
";

#[test]
fn a_query_prints_only_its_answer() {
    let queries = ["--query=users %count", "--query=modref %main %count"];
    assert_eq!(driver(&queries).succeeds().stdout, "accesses=1 references=1\nmod\n");
}

#[test]
fn models_decide_what_an_import_returns() {
    let custom = TWO_BLOCKS.replace("%malloc", "%gc_new");
    let declared = format!(";! model %gc_new allocates(zeroed)\n{custom}");
    for (text, flags, answer) in [
        (TWO_BLOCKS, &[][..], "no\n"),
        (TWO_BLOCKS, &["--no-library-models"], "may\n"),
        (&custom, &[], "may\n"),
        (&custom, &["--allocator=gc_new"], "no\n"),
        (&custom, &["--model=%gc_new allocates(zeroed) size(0)"], "no\n"),
        (&declared, &["--no-library-models"], "no\n"),
    ] {
        let outcome = driver_on(text, &[flags, &["--query=alias %f v1 v2"]].concat());
        assert_eq!(outcome.succeeds().stdout, answer, "{flags:?}");
    }
}

#[test]
fn a_report_takes_the_place_of_the_module() {
    for name in ["callgraph", "local-dsa", "bu-dsa", "td-dsa"] {
        let print = |flag| driver(&[&format!("--print={name}"), flag]).prints("main").stdout;
        assert!(!print("--format=text").contains("block0"));
        assert!(print("--format=dot").starts_with("digraph"));
        serde_json::from_str::<Value>(&print("--format=json")).unwrap();
    }
    driver(&["--print=trouts"]).prints("%count");
    driver(&["--print=ipsccp", "--export=main"]).prints("21");
    let evaluation = driver_on(TWO_BLOCKS, &["--print=alias-eval"]).succeeds().stdout;
    assert_eq!(evaluation.lines().last(), Some("no=1 may=0 must=0"));
}

#[test]
fn a_report_can_be_of_one_function() {
    let report = driver(&["--print=local-dsa", "--function=double"]).prints("%double");
    assert!(!report.stdout.contains("%main"));
}
