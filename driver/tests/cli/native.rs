//! `--run` and `--emit=obj`.

use std::process::Command;

use crate::{Folder, PROGRAM, driver, driver_on};

/// Uses the C library, `math.h`, relocations to code and data, and thread-local data.
const LIBRARY_USER: &str = "\
;! data %text size=8 align=1 readonly
;! bytes %text+0 2d2d68656c6c6f
;! data %table size=16 align=8 readonly
;! reloc %table+0 %strlen
;! reloc %table+8 %text+2
;! data %own size=8 align=8 tls
;! bytes %own+0 07
;! data %zeros size=1000000 align=4096
;! linkage %zeros local
;! symbol %zeros \"strlen\"

function %main() -> i32 system_v {
    gv0 = symbol colocated %table
    gv1 = symbol tls %own
    gv2 = symbol %zeros
    sig0 = (i64) -> i64 system_v
    fn0 = colocated %cbrt(f64) -> f64 system_v
    fn1 = %never_called()

block0:
    v0 = symbol_value.i64 gv0
    v1 = load.i64 v0
    v2 = load.i64 v0+8
    v3 = call_indirect sig0, v1(v2)
    v4 = tls_value.i64 gv1
    v5 = load.i8 v4
    v6 = f64const 0x1.0p3
    v7 = call fn0(v6)
    v8 = fcvt_to_sint.i32 v7
    v9 = symbol_value.i64 gv2
    v10 = load.i32 v9+999996
    v11 = ireduce.i32 v3
    v12 = uextend.i32 v5
    v13 = imul v11, v12
    v14 = iadd v13, v8
    v15 = iadd v14, v10
    return v15
}
; run: %main() == 37
";

#[test]
fn run_lines_pass_or_say_what_came_out() {
    assert_eq!(driver(&["--run"]).succeeds().says("1 of 1 run lines passed").stdout, "");
    driver(&["--run", "--emit=clif"]).prints(PROGRAM);
    let with = |lines: &str| driver_on(&format!("{PROGRAM}{lines}"), &["--run"]);
    with("; print: %double(4)\n; run\n").prints("%double(4) -> 8\n");
    with("; run: %double(1) != 2\n").fails(1, "<stdin>:22: %double returned 2").says("1 of 2");
    with("; run: %double(1, 2) == 2\n").fails(1, "<stdin>:22: malformed run line");
    driver_on("", &["--run"]).succeeds().says("no `; run:` lines");
}

#[test]
fn run_lines_take_wide_values_and_numbered_names() {
    let text = "function u0:1(i128, i32x4) -> i32x4, i128 {\nblock0(v0: i128, v1: i32x4):\n\
                v2 = iadd v0, v0\nv3 = ineg v1\nreturn v3, v2\n}\n\
                ; run: u0:1(0xffffffffffffffff, [1 2 3 4]) == [[-1 -2 -3 -4], 0x1fffffffffffffffe]";
    driver_on(text, &["--run"]).succeeds().says("1 of 1");
}

#[test]
#[cfg(all(unix, target_arch = "x86_64"))]
fn run_lines_use_the_features_that_the_target_names() {
    // `%code` reads the machine code of `%f`, which has `popcnt` only with that feature.
    let text = "function %f(i64) -> i64 {\nblock0(v0: i64):\nv1 = popcnt v0\nreturn v1\n}\n\
                function %code() -> i64 {\nfn0 = %f(i64) -> i64\nblock0:\nv0 = func_addr.i64 fn0\n\
                v1 = load.i64 v0+4\nreturn v1\n}\n; print: %code()";
    let code = |header| driver_on(&format!("{header}\n{text}"), &["--run"]).succeeds().stdout;
    assert_ne!(code("target x86_64"), code("target x86_64 x86-64-v2"));

    let text = "target x86_64\nfunction %f(i8x16, i8x16) -> i8x16 {\nblock0(v0: i8x16, v1: i8x16):\n\
                v2 = swizzle v0, v1\nreturn v2\n}\n; run: %f([9 8 7 0 0 0 0 0 0 0 0 0 0 0 0 6], \
                [2 15 16 -1 1 0 0 0 0 0 0 0 0 0 0 0]) == [7 6 0 0 8 9 9 9 9 9 9 9 9 9 9 9]";
    driver_on(text, &["--run"]).succeeds().says("1 of 1");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_setting_is_obeyed_even_if_it_is_cranelifts_default() {
    let text = include_str!("cases/header-says-opt-level-none.clif");
    for level in ["--passes=", "-O"] {
        driver_on(text, &[level, "--run"]).succeeds();
    }
    let object = |text: &str| {
        let folder = Folder::new();
        folder.write("p.clif", text);
        folder.driver(&["--emit=obj", "-o", "p.o", "p.clif"]).succeeds();
        std::fs::read(folder.path("p.o")).unwrap()
    };
    assert!(object(text) != object(&text.replace("set is_pic=false\n", "")));
}

#[test]
#[cfg(unix)]
fn a_trap_names_its_run_line() {
    let calling =
        |code| format!("function %f() {{\nfn0 = %absent()\nblock0:\n{code}\n}}\n; run: %f() == []");
    driver_on(&calling("trap user1"), &["--run"]).fails(1, "<stdin>:6: the call trapped");
    driver_on(&calling("call fn0()\nreturn"), &["--run"]).fails(1, "nothing defines absent");
    let endless = calling("call fn0()\nreturn").replace("%absent", "%f");
    driver_on(&endless, &["--run"]).fails(1, "the call trapped");
}

#[test]
#[cfg(unix)]
fn the_jit_and_the_linker_find_the_c_library() {
    assert_eq!(link_and_run(LIBRARY_USER), Some(37));
}

#[test]
#[cfg(all(unix, target_arch = "x86_64"))]
fn a_local_function_does_not_replace_a_libcall() {
    let text = "target x86_64\n;! linkage %floor local\n\
                function %floor(f64) -> f64 {\nblock0(v0: f64):\nv1 = fadd v0, v0\nreturn v1\n}\n\
                function %main(i32) -> i32 system_v {\nblock0(v0: i32):\nv1 = fcvt_from_sint.f64 v0\n\
                v2 = floor v1\nv3 = fcvt_to_sint.i32 v2\nreturn v3\n}\n; run: %main(1) == 1";
    assert_eq!(link_and_run(text), Some(1));
}

/// The exit status of the program, whose run lines must hold and whose object file must be small.
fn link_and_run(text: &str) -> Option<i32> {
    let folder = Folder::new();
    folder.write("user.clif", text);
    folder.driver(&["--run", "--emit=obj", "user.clif", "-o", "user.o"]).succeeds();
    assert!(folder.path("user.o").metadata().unwrap().len() < 100_000);
    let mut cc = Command::new("cc");
    cc.args(["user.o", "-lm", "-o", "user"]).current_dir(folder.path(""));
    assert!(cc.status().unwrap().success());
    Command::new(folder.path("user")).status().unwrap().code()
}

#[test]
fn objects_are_for_the_modules_target() {
    const MACHINE: usize = 18;
    let folder = Folder::new();
    folder.write("arm.clif", format!("target aarch64-unknown-linux-gnu\n{PROGRAM}"));
    folder.driver(&["--emit=obj", "arm.clif", "-o", "arm.o"]).succeeds();
    let object = std::fs::read(folder.path("arm.o")).unwrap();
    assert_eq!((&object[..4], object[MACHINE]), (&b"\x7fELF"[..], 183));
}

#[test]
fn what_cannot_be_compiled_is_bad_input() {
    let huge = ";! data %d size=99999999999 align=1\n;! bytes %d+0 01";
    for (text, cause) in [
        (format!("target i686\n{PROGRAM}"), "no back end for i686"),
        (PROGRAM.replace("colocated %count", "userextname0"), "<stdin>:9: cannot compile %main"),
        (huge.into(), "cannot compile %d"),
        ("function %f(i64x4) {\nblock0(v0: i64x4):\nreturn\n}".into(), "cannot compile %f"),
    ] {
        driver_on(&text, &["--emit=obj"]).fails(1, cause);
    }
    driver_on(&format!("target i686\n{PROGRAM}"), &["--run"]).fails(1, "pointer width");
}
