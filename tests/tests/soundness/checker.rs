//! The checker can fail: it catches wrong answers, and it lets right ones be.

use clipo::ir::Module;
use clipo::manager::PassManager;
use clipo::td_dsa::TdDsa;
use clipo_tests::checker::Trace;
use clipo_tests::generate::Program;

/// A module whose `%main` has `body`, and a few things for it to use.
fn module(body: &str) -> Module {
    let text = format!(
        ";! data %g size=16 align=8
;! data %h size=16 align=8
;! linkage %g local
;! linkage %h local
;! linkage %reads local
;! linkage %writes local
;! linkage %mixes local
function %reads(i64) system_v {{
block0(v0: i64):
    v1 = load.i64 v0
    return
}}
function %writes(i64) system_v {{
block0(v0: i64):
    v1 = iconst.i64 7
    store v1, v0
    return
}}
function %mixes(i64) system_v {{
block0(v0: i64):
    v1 = bxor v0, v0
    return
}}
function %main(i64) -> i64 system_v {{
    ss0 = explicit_slot 32
    ss1 = explicit_slot 32
    gv0 = symbol %g
    gv1 = symbol %h
    sig0 = (i64) system_v
    sig1 = (i64) -> i64 system_v
    fn0 = %reads sig0
    fn1 = %writes sig0
    fn2 = %unknown sig0
    fn3 = %malloc sig1
    fn4 = %free sig0
    fn5 = %mixes sig0
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    v2 = stack_addr.i64 ss1
    v8 = iconst.i64 8
    {}
    return v0
}}",
        body.replace("; ", "\n    ")
    );
    Module::parse("case", &text).unwrap()
}

const UNKNOWN: &str = "function %unknown(i64) system_v {
block0(v0: i64):
    v1 = load.i8 v0
    return
}";

fn trace(body: &str) -> Trace {
    Trace::of_generated(&module(body), UNKNOWN).unwrap()
}

/// `td-dsa` analyses `body` with `innocent` for its `_`, which then runs with `guilty` there.
fn catches(kinds: &[&str], body: &str, innocent: &str, guilty: &str) {
    let (innocent, guilty) = (body.replace(" _ ", innocent), body.replace(" _ ", guilty));
    let mut manager = PassManager::new(module(&innocent));
    let (analysis, analysed) = manager.analysis::<TdDsa>();
    assert_eq!(trace(&innocent).judge_dsa(analysed, analysis), [""; 0]);
    let wrong = trace(&guilty).judge_dsa(analysed, analysis);
    for kind in kinds {
        assert!(
            wrong.iter().any(|claim| claim.contains(&format!("`{kind}`"))),
            "{kind}: {wrong:#?}"
        );
    }
}

#[test]
fn a_wrong_no_is_caught() {
    let body = "v3 = stack_addr.i64 _ ; store v8, v1; v4 = load.i64 v3";
    let kinds = ["no alias", "no alias across loops", "distinct objects", "place in a class"];
    catches(&kinds, body, " ss1", " ss0+4");
}

#[test]
fn a_wrong_must_is_caught() {
    catches(
        &["must alias"],
        "v3 = stack_addr.i64 _ ; store v8, v1; store v8, v3",
        " ss0",
        " ss0+8",
    );
}

#[test]
fn a_missed_callee_is_caught() {
    catches(&["callees"], "v3 = func_addr.i64 _ ; call_indirect sig0, v3(v1)", " fn0", " fn1");
}

#[test]
fn a_missed_write_is_caught() {
    let body = "v3 = symbol_value.i64 gv0; v4 = load.i64 v3; call _ (v3)";
    catches(&["modref of a call", "effects of a call", "modref of data"], body, " fn0", " fn1");
}

#[test]
fn a_missed_escape_is_caught() {
    let body = "v3 = symbol_value.i64 gv0; v4 = load.i64 v3; call _ (v3)";
    catches(&["no escape", "no escape of a symbol"], body, " fn0", " fn2");
}

#[test]
fn an_overlap_between_trips_refutes_only_the_stricter_answer() {
    let census = trace(
        "v3 = iconst.i64 24; v4 = iadd v1, v3; jump block1(v1); block1(v5: i64):; \
         store v8, v5; store v8, v5+8; v6 = iadd v5, v8; v7 = icmp ult v6, v4; \
         brif v7, block1(v6), block2; block2:",
    )
    .census();
    assert!(census.contains_key("no alias across loops") && !census.contains_key("no alias"));
}

#[test]
fn memory_that_is_allocated_again_is_another_object() {
    let census = trace(
        "v3 = call fn3(v8); store v8, v3; call fn4(v3); v4 = call fn3(v8); store v8, v4; call fn4(v4)",
    )
    .census();
    assert!(!census.contains_key("no alias across loops") && !census.contains_key("no alias"));
}

#[test]
fn a_parameter_that_is_only_computed_with_points_nowhere() {
    let outlives = |call| trace(call).census().contains_key("stays in its frame");
    assert!(outlives("call fn0(v1)"));
    assert!(!outlives("call fn5(v1)"));
}

#[test]
fn an_access_past_the_end_is_a_stray() {
    assert_eq!(trace("store v8, v1+24").strays.len(), 0);
    assert_eq!(trace("store v8, v1+28").strays.len(), 1);
}

#[test]
fn generated_programs_expose_an_analysis_that_lies_about_any_one_thing() {
    let mut exposed = std::collections::BTreeSet::new();
    for program in (0..200).map(Program::generate) {
        let module = Module::parse("generated", &program.module).unwrap();
        let trace = Trace::of_generated(&module, &program.outside).unwrap();
        for kind in trace.census().into_keys().filter(|&kind| exposed.insert(kind)) {
            assert!(trace.judge(&module, |claim| claim.kind() == kind)[0].contains(kind));
        }
        if exposed.len() == 20 {
            return;
        }
    }
    panic!("only these kinds of claim were refuted: {exposed:?}");
}
