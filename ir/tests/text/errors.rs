//! Bad input gets its file, its line and its cause.

use clipo_ir::Module;

use crate::{assert_holds, function};

#[track_caller]
fn assert_refused(text: &str, line: u32, cause: &str) {
    let error = Module::parse("bad.clif", text).expect_err(text);
    assert_holds(&error.cause, cause);
    assert!(error.to_string().starts_with(&format!("bad.clif:{line}: ")), "{error}");
    if !text.contains('\0') {
        assert_eq!(error.source_line, text.lines().nth(line as usize - 1).unwrap());
    }
}

#[test]
fn directives() {
    for (directive, cause) in [
        (";! linkgae %d local", "unknown directive `linkgae`"),
        (";! linkage %d private", "unknown linkage `private`"),
        (";! linkage %d", "expected `;! linkage NAME"),
        (";! linkage %e local", "%e has linkage but no definition"),
        (";! linkage d local", "`d` is not a name"),
        (";! data %d size=1 align=1", "%d is defined twice: here and at bad.clif:1"),
        (";! data %e size=1", "expected `;! data"),
        (";! data %e size=-1 align=1", "the size `-1`"),
        (";! data %e size=1 align=3", "not a power of two"),
        (";! data %e size=1 align=1 const", "attribute `const`"),
        (";! data %e size=99999999999999 align=1", "over the limit"),
        (";! bytes %d+15 0000", "past the end of %d, whose size is 16"),
        (";! bytes %d+18446744073709551615 00", "past the end"),
        (";! bytes %d+0 0", "two hexadecimal digits"),
        (";! bytes %d+0 éé", "two hexadecimal digits"),
        (";! bytes %e+0 00", "no `;! data` line defines %e"),
        (";! reloc %d+9 %d", "past the end"),
        (";! reloc %d+4 %d", "overlaps what line 2 gives"),
        (";! reloc %d+8 %d+x", "the addend `+x`"),
        (";! symbol %d name", "expected `;! symbol"),
        (";! model %f sings", "`sings` is not a clause"),
        (";! model %d pure", "%d is data"),
        ("  ;! linkage %d local", "starts in the first column"),
    ] {
        assert_refused(
            &format!(";! data %d size=16 align=8\n;! reloc %d+0 %f\n{directive}\n"),
            3,
            cause,
        );
    }
    assert_refused(
        ";! linkage %d local\n;! linkage %d export",
        2,
        "an earlier line says otherwise",
    );
}

#[test]
fn instructions() {
    for (code, cause) in [
        ("v1 = iad v0, v0", "Unknown opcode: 'iad'"),
        ("v1 = iadd v0, v7", "undefined operand value v7"),
        ("v1 = uextend.i8 v0", "%f is invalid"),
        ("v4000000000 = iconst.i8 0", "over the limit of v16777215"),
        ("brif v0, block4000000000, block0", "over the limit of block99999"),
        ("v1 = iconst.i8 −1", "the character `\\u{2212}`"),
        ("v1 = null.r64", "`null` cannot be upgraded"),
        ("v1, v2 = iadd_carry v0, v0, v0", "`iadd_carry` cannot be upgraded"),
        ("v1 = iadd_imm v0, x", "malformed `iadd_imm`"),
        ("v1 = iadd_cin v0, v0, v9", "the carry v9"),
        ("v1 = stack_load.i8 ss3", "undefined stack slot ss3"),
        ("v1 = iconst.i8 300", "expected decimal immediate"),
        (";! linkage %f local", "outside functions"),
    ] {
        // The old form before it must not move the line.
        for before in ["nop", "v5 = iadd_imm v0, 1"] {
            let text = format!(
                "; a\nfunction %f(i32) {{\nblock0(v0: i32):\n{before}\n{code}\nreturn\n}}\n"
            );
            assert_refused(&text, 5, cause);
        }
    }
}

#[test]
fn files() {
    let f = function("%f", &[]);
    assert_refused(&f.repeat(2), 6, "%f is defined twice: here and at bad.clif:1");
    assert_refused(&f[..f.len() - 2], 4, "the file ends inside the function of line 1");
    assert_refused("\n\x7fELF\0\0", 2, "binary file");
    assert_refused("\ndefine i32 @main() {\n}", 2, "expected `function`");
    assert_refused("target z80", 1, "unknown target `z80`");
    assert_refused("set opt_level=fast", 1, "invalid setting value");
    assert_refused(&format!("target x86_64\n{f}target s390x"), 7, "but bad.clif:1 is for x86_64");
    assert_refused(&function("%f", &["userextname0"]), 2, "what is left of a callee's name");
    assert_refused("function %f() {\ngv0 = iadd_imm.i64 gv1, 1\n}", 3, "undefined gv1");
    assert_refused("function %f() {\ndt0 = i32*gv0\n}", 1, "expected vector type");
}

#[test]
fn many_sparse_functions_are_refused_before_they_cost_memory() {
    let sparse = |n| format!("function %f{n}() {{\nblock0:\nv16000000 = iconst.i8 0\nreturn\n}}\n");
    assert_refused(&(0..1000).map(sparse).collect::<String>(), 11, "gaps in the numbering");
}

#[test]
fn the_first_of_many_faults_is_reported() {
    let broken = |n| {
        format!("function %f{n}() {{\nblock0:\n{}\n}}\n", if n < 500 { "return" } else { "oops" })
    };
    assert_refused(&(0..1000).map(broken).collect::<String>(), 2003, "oops");
}

#[test]
fn a_large_zeroed_object_costs_nothing() {
    let text = ";! data %d size=1099511627776 align=8\n;! bytes %d+1099511627775 ff\n";
    assert_eq!(Module::parse("big.clif", text).unwrap().to_text(), text);
}
