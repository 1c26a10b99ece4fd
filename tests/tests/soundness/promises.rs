//! The checker finds a false promise of each kind, and no fault in answers that rest on true ones.

use clipo::ir::Module;
use clipo::manager::PassManager;
use clipo::td_dsa::TdDsa;
use clipo_tests::checker::Trace;
use clipo_tests::generate::Program;

/// `%keep` remembers an address, `%peek` reads it later, `%poke` writes and `%same` returns one object.
const OUTSIDE: &str = ";! data %kept size=8 align=8
function %keep(i64) system_v {
    gv0 = symbol %kept
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    store v0, v1
    return
}
function %peek(i64) system_v {
    gv0 = symbol %kept
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = load.i64 v1
    v3 = load.i8 v2
    return
}
function %poke(i64) system_v {
block0(v0: i64):
    v1 = iconst.i8 0
    store v1, v0
    return
}
function %same() -> i64 system_v {
    gv0 = symbol %kept
block0:
    v0 = symbol_value.i64 gv0
    return v0
}";

/// What is broken when `%f` has `body` and `promises`. `%main` gives it one slot of 8 bytes twice,
/// another slot, and null.
fn broken(promises: &str, body: &str) -> Vec<String> {
    let text = format!(
        "{promises}
;! linkage %f local
function %f(i64, i64, i64, i64) system_v {{
    region0 = 0 \"a\"
    region1 = 1 \"b\"
    fn0 = %keep(i64) system_v
    fn1 = %peek(i64) system_v
    fn2 = %poke(i64) system_v
    fn3 = %same() -> i64 system_v
block0(v0: i64, v1: i64, v2: i64, v3: i64):
    {}
    return
}}
function %main(i64) -> i64 system_v {{
    ss0 = explicit_slot 8
    ss1 = explicit_slot 8
    fn0 = %f(i64, i64, i64, i64) system_v
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    v2 = stack_addr.i64 ss1
    v3 = iconst.i64 0
    call fn0(v1, v1, v2, v3)
    return v0
}}",
        body.replace(" | ", "\n    ")
    );
    let module = Module::parse("case", &text).unwrap();
    let broken = Trace::of_generated(&module, OUTSIDE).unwrap().broken_promises(&module);
    let mut names: Vec<_> = broken.into_iter().map(|it| it.promise).collect();
    names.dedup();
    names
}

/// The promise holds with `innocent` for the `_`, and is `named` as broken with `guilty`.
fn catches(named: &str, promises: &str, body: &str, [innocent, guilty]: [&str; 2]) {
    let with = |part| broken(&promises.replace(" _", part), &body.replace(" _", part));
    assert_eq!(with(innocent), [""; 0]);
    assert!(with(guilty).iter().any(|promise| promise == named), "{:?}", with(guilty));
}

#[test]
fn false_tags_and_regions_are_caught() {
    let body = "store v3, v0 ;! tag long | v4 = load.f64 _ ;! tag double";
    catches("tags long and double", "", body, [" v2", " v1"]);
    let body = "store region0 v3, v0 | v4 = load.i64 region1 _";
    catches("regions region0 and region1", "", body, [" v2", " v1"]);
}

#[test]
fn false_attributes_of_parameters_are_caught() {
    let body = "store v3, v0 | v4 = load.i64 _";
    catches("noalias of parameter 0 of %f", ";! param %f 0 noalias", body, [" v2", " v1"]);
    catches("nonnull", ";! param %f _ nonnull", "nop", [" 2", " 3"]);
    let sizes = [" dereferenceable(8)", " dereferenceable(9)"];
    catches("dereferenceable", ";! param %f 0 _", "nop", sizes);
}

#[test]
fn false_attributes_of_imports_are_caught() {
    let body = "store v3, v0 | call _(v0) | call fn0(v2) | call fn1(v2)";
    assert_eq!(broken(";! param %poke 0 nocapture", &body.replace('_', "fn2")), [""; 0]);
    let captured =
        broken(";! param %keep 0 nocapture", "store v3, v0 | call fn0(v0) | call fn1(v3)");
    assert_eq!(captured, ["nocapture of parameter 0 of %keep"]);

    let body = "store v3, v0 | call fn2(v0)";
    let named = "readonly of parameter 0 of %poke";
    catches(named, ";! param %poke 0 nocapture _", body, [" ", " readonly"]);

    let body = "v4 = call fn3() | v5 = call fn3() | store v3, v4 | store v3, v5";
    catches("noalias of result 0 of %same", ";! result %same 0 _", body, [" nonnull", " noalias"]);
}

#[test]
fn an_address_in_halves_breaks_whole_pointers() {
    let halves = "v4 = load.i32 v2 | v5 = load.i32 v2+4 | v6 = uextend.i64 v4 | v7 = uextend.i64 v5 | \
                  v8 = iconst.i64 32 | v9 = ishl v7, v8 | v10 = bor v9, v6";
    let body = format!("store v0, v2 | store v3, v0 | {halves} | v11 = load.i64 _");
    catches("assume whole-pointers", ";! assume whole-pointers", &body, [" v0", " v10"]);
}

fn true_tags_refute_nothing(seeds: std::ops::Range<u64>) {
    let mut tagged = 0;
    for seed in seeds {
        let program = Program::generate(seed);
        let mut module = Module::parse("generated", &program.module).unwrap();
        let trace = Trace::of_generated(&module, &program.outside).unwrap();
        trace.add_true_tags(&mut module);
        tagged += module.bodies().filter(|(_, body)| body.has_type_tags()).count();
        let mut manager = PassManager::new(module);
        let (analysis, module) = manager.analysis::<TdDsa>();
        assert_eq!(trace.judge_dsa(module, analysis), [""; 0], "seed {seed}");
    }
    assert!(tagged > 0);
}

#[test]
fn runs_refute_no_answer_under_true_tags() {
    true_tags_refute_nothing(600..612);
}

#[test]
#[ignore = "takes minutes"]
fn runs_of_5000_programs_refute_no_answer_under_true_tags() {
    let count = std::env::var("CLIPO_SEEDS").map_or(5000, |count| count.parse().unwrap());
    true_tags_refute_nothing(70_000..70_000 + count);
}
