//! The translation to LLVM IR.

use std::process::Command;

use clipo::ir::Module;
use clipo_benches::raise::raise;

fn raised(text: &str) -> anyhow::Result<String> {
    raise(&Module::parse("test.clif", &format!("target x86_64\n{text}"))?)
}

#[test]
fn a_block_parameter_becomes_a_phi() {
    let text = raised(
        "function %least(i32, i32) -> i32 system_v {
        block0(v0: i32, v1: i32):
            v2 = icmp slt v0, v1
            brif v2, block1(v0), block1(v1)
        block1(v3: i32):
            return v3
        }",
    );
    let text = text.unwrap();
    assert!(text.contains("icmp slt i32") && text.contains("phi i32"), "{text}");
}

#[test]
fn what_has_no_translation_is_named() {
    let text = raised(
        "function %frame() -> i64 system_v {
        block0:
            v0 = get_stack_pointer.i64
            return v0
        }",
    );
    let error = format!("{:#}", text.unwrap_err());
    assert!(error.contains("%frame") && error.contains("get_stack_pointer"), "{error}");
}

/// The command fails unless each program prints the same after Cranelift, clipo and LLVM.
#[test]
#[ignore = "needs clang-22, opt-22 and valgrind, on x86-64"]
fn the_programs_of_jits_agree_in_all_builds() {
    // The driver of this build lies beside `bench`, which would otherwise make a release build.
    let bench = std::path::Path::new(env!("CARGO_BIN_EXE_bench"));
    let mut command = Command::new(bench);
    let output =
        command.args(["jit", "--driver"]).arg(bench.with_file_name("driver")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
