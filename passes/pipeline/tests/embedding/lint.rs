//! Each check of the lint, on code that breaks its rule and on code that only nearly does.

use clipo::ir::Module;
use clipo::{FindingKind, lint};

const DECLARATIONS: &str = "
;! data %table size=12 align=4 readonly
;! model %peek reads(1)
;! model %fresh allocates(zeroed)
;! model %one noreturn
function %one(i64) -> i64 system_v { block0(v0: i64): return v0 }
function %f(i64) system_v {
    ss0 = explicit_slot 25
    gv0 = symbol %table
    sig0 = (i32) -> i64 system_v
    fn0 = %malloc(i64) -> i64 system_v
    fn1 = %Memcpy(i64, i64, i64) system_v
    fn2 = %one sig0
    fn3 = %peek(i64) system_v
    fn4 = %strlen(f64) system_v
    fn5 = %fresh() system_v
    fn6 = %signal(i64, i64) system_v
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    v2 = symbol_value.i64 gv0
    v3 = iconst.i64 16
    v4 = iconst.i32 0
";

/// The findings on the one line `code`, in a module that starts with `top`.
fn findings(top: &str, code: &str) -> Vec<(FindingKind, String)> {
    let text = format!("{top}{DECLARATIONS}{code}\nreturn\n}}");
    let found = lint(&Module::parse("a.clif", &text).unwrap());
    let line = DECLARATIONS.lines().count() as u32 + 1;
    assert!(found.iter().all(|finding| finding.place.as_ref().unwrap().line == line));
    found.into_iter().map(|finding| (finding.kind, finding.message)).collect()
}

#[track_caller]
fn assert_finds(top: &str, code: &str, kind: FindingKind, part: &str) {
    let found = findings(top, code);
    assert!(found.iter().any(|it| it.0 == kind && it.1.contains(part)), "{code}: {found:?}");
}

#[test]
fn accesses_outside_their_objects() {
    for (code, part) in [
        ("store v0, v1+25", "writes 8 bytes at offset 25, outside ss0, whose size is 25"),
        ("v5 = load.i8 v1-1", "at offset -1"),
        ("v5 = load.i64 v2+8", "outside %table"),
        ("store v4, v2", "%table, which is readonly"),
        ("v5 = call fn0(v3) store v4, v5+16", "outside the allocation v5"),
        ("call fn1(v1, v2, v3)", "reads 16 bytes"),
    ] {
        assert_finds("", code, FindingKind::Access, part);
    }
    let inside =
        "store v0, v1+24 v5 = load.i32 v2+8 v6 = call fn0(v3) store v4, v6+12 call fn1(v1, v0, v3)";
    assert_eq!(findings("", inside), []);
}

#[test]
fn calls_and_models_that_do_not_fit() {
    for (code, kind, part) in [
        ("v5 = call fn2(v4)", FindingKind::Call, "does not fit %one(i64) -> i64"),
        ("v5 = func_addr.i64 fn2 v6 = call_indirect sig0, v5(v4)", FindingKind::Call, "%one"),
        ("v5 = call_indirect sig0, v2(v4)", FindingKind::Call, "%table, which is data"),
        ("v5 = call fn2(v4)", FindingKind::Model, "it has a `return`"),
        ("call fn3(v0)", FindingKind::Model, "the declared model of %peek"),
        ("v5 = f64const 0.0 call fn4(v5)", FindingKind::Model, "the C library's model of %strlen"),
        ("call fn5()", FindingKind::Model, "gives no address"),
    ] {
        assert_finds("", code, kind, part);
    }
}

#[test]
fn promises_that_are_broken() {
    for (promise, code) in [
        ("no-volatile", "jump block1 block1: v5 = load.i32 v0 brif v5, block2, block1 block2:"),
        ("no-handlers", "call fn6(v3, v0)"),
        (
            "no-constant-addresses",
            "v5 = iconst.i64 0x7000 v6 = imul v0, v3 v7 = iadd v5, v6 store v0, v7",
        ),
    ] {
        assert_finds(&format!(";! assume {promise}"), code, FindingKind::Promise, promise);
        assert_eq!(findings("", code), []);
    }
    let walks =
        "jump block1(v0) block1(v5: i64): v6 = load.i64 v5 brif v6, block1(v6), block2 block2:";
    assert_eq!(findings(";! assume no-volatile", walks), []);
}
