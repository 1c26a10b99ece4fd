//! Text from earlier versions of Cranelift.

use crate::{OLD, assert_holds, parse, symbol, written};

#[test]
fn each_old_form_becomes_what_it_meant() {
    assert_eq!(written(&parse(OLD)), include_str!("samples/old-upgraded.clif"));
}

#[test]
fn an_expansion_keeps_its_line_and_source_location() {
    let text = "function %f() -> i8 {\nss0 = explicit_slot 1\nblock0:\n@00aa v0 = stack_load.i8 ss0\n\
                @00bb v1 = iadd_imm v0, 1\nreturn v1\n}";
    let module = parse(text);
    let body = module.body(symbol(&module, "%f")).unwrap();
    let place = |inst| (body.place(Some(inst)).unwrap().line, body.func().srcloc(inst).bits());
    let places: Vec<_> = body.insts().take(4).map(place).collect();
    assert_eq!(places, [(4, 0xaa), (4, 0xaa), (5, 0xbb), (5, 0xbb)]);
}

#[test]
fn addresses_have_the_targets_width() {
    let text = "target i686\nfunction %f(i8) {\nss0 = explicit_slot 1\nblock0(v0: i8):\nstack_store v0, ss0\nreturn\n}";
    assert_holds(&written(&parse(text)), "stack_addr.i32 ss0");
}

#[test]
fn an_old_trap_has_one_code_in_the_whole_module() {
    let trapping = |name, code| format!("function {name}() {{\nblock0:\ntrap {code}\n}}\n");
    let text = [
        ("%a", "unreachable"),
        ("%b", "user250"),
        ("%c", "bad_sig"),
        ("%unreachable", "unreachable"),
    ];
    let output = written(&parse(&text.map(|(name, code)| trapping(name, code)).concat()));
    let codes: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("    trap ")).collect();
    assert_eq!(codes, ["user248", "user250", "user249", "user248"]);
    assert_holds(&output, "function %unreachable");
}

#[test]
fn global_values_expand_at_each_use() {
    let text = "function %f(i64 vmctx) -> i64, i64, i64 {\ngv0 = vmctx\ngv1 = symbol %d\ngv2 = symbol tls %t\n\
                block0(v0: i64):\nv1 = global_value.i64 gv0\nv2 = global_value.i64 gv1\n\
                v3 = global_value.i64 gv2\nreturn v1, v2, v3\n}";
    let expected = "v1 -> v0\n    v2 = symbol_value.i64 gv1\n    v3 = tls_value.i64 gv2\n";
    assert_holds(&written(&parse(text)), expected);
}
