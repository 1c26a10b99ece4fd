//! LLVM IR means the same as CLIF, or is refused.

use clipo_benches::lower::lower;

use crate::call;

#[test]
fn each_construct_computes_what_llvm_defines() {
    let module = lower(include_str!("constructs.ll")).unwrap();
    for (function, argument, expected) in [
        ("triangle", 4, 10),
        ("field", 0, -7),
        ("field", 1, 300),
        ("through_table", 4, 10 + i64::from(b'\\')),
        ("dense", -1, 10),
        ("dense", 2, 30),
        ("dense", 1 << 32, 99),
        ("sparse", 1000, 1),
        ("sparse", 7, 0),
        ("booleans", 3, -1),
        ("booleans", 2, 0),
        ("wide", -1, -2),
        ("floats", 5, -12),
        ("variadic", 40, 42),
        ("formatted", 12, "12.50".len() as i64),
    ] {
        assert_eq!(call(&module, function, argument), expected, "{function}({argument})");
    }
}

#[test]
fn unknown_constructs_are_refused_with_their_line() {
    for (instruction, cause) in [
        ("%v = frem double 1.0, 2.0", "`frem`"),
        ("%v = add i24 1, 2", "`i24`"),
        ("%v = add <2 x i64> zeroinitializer, zeroinitializer", "vectors"),
        ("%v = load { i64, i64 }, ptr %p", "aggregate"),
        ("%v = alloca i8, i64 %n", "`i64`"),
        ("%v = fadd fast double 1.0, 2.0", "`fast`"),
        ("%v = call i64 @llvm.readcyclecounter()", "llvm.readcyclecounter"),
        ("call void @f(ptr byval(i64) %p, i64 0)", "`byval`"),
        ("call fastcc void @f(ptr %p, i64 0)", "`fastcc`"),
        ("call void asm \"nop\", \"\"()", "`asm`"),
    ] {
        let text = format!("define void @f(ptr %p, i64 %n) {{\n  {instruction}\n  ret void\n}}");
        let message = format!("{:#}", lower(&text).unwrap_err());
        let (place, said) = message.rsplit_once("`: ").unwrap();
        assert!(place.starts_with("line 2,") && said.contains(cause), "{message}");
    }
    for definition in [
        "@x = thread_local global i32 0",
        "@x = weak global i32 0",
        "@x = global i32 0, section \".special\"",
        "@x = alias i32, ptr @y",
        "@llvm.global_ctors = appending global [0 x ptr] []",
        "module asm \"nop\"",
        "target triple = \"aarch64-unknown-linux-gnu\"",
    ] {
        assert!(format!("{:#}", lower(definition).unwrap_err()).starts_with("line 1,"));
    }
}

#[test]
fn type_tags_and_attributes_are_passed_on() {
    let text = r#"
define nonnull ptr @f(ptr noalias noundef dereferenceable(8) %p, i64 %n) {
  %x = load i32, ptr %p, align 4, !tbaa !5
  store i8 0, ptr %p, align 1, !tbaa !6
  ret ptr %p
}
declare void @g(ptr readonly captures(none), ptr captures(address))
!0 = !{!"Simple C/C++ TBAA"}
!1 = !{!"omnipotent char", !0, i64 0}
!2 = !{!"int", !1, i64 0}
!3 = !{!"Point", !2, i64 0, !2, i64 4}
!4 = !{!"Line", !3, i64 0, !3, i64 8}
!5 = !{!4, !2, i64 12}
!6 = !{!1, !1, i64 0}
"#;
    let lowered = lower(text).unwrap().to_text();
    let facts: Vec<_> =
        lowered.lines().filter_map(|line| Some(line.split_once(";! ")?.1)).collect();
    let expected = [
        "param %f 0 noalias dereferenceable(8)",
        "result %f 0 nonnull",
        "param %g 0 readonly nocapture",
        "tag int/Point.4/Line.12",
    ];
    assert_eq!(facts, expected);
    assert_eq!(clipo::ir::Module::parse("lowered", &lowered).unwrap().to_text(), lowered);
}
