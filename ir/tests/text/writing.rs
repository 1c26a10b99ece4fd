//! What is written reads back as the same program.

use clipo_ir::{DataObject, Linkage, Module, Name, Target};
use cranelift_codegen::ir::{Endianness, types};

use crate::{TODAY, assert_holds, function, parse, symbol, written};

#[test]
fn text_in_the_writers_spelling_comes_back_unchanged() {
    assert_eq!(written(&parse(TODAY)), TODAY);
}

#[test]
fn line_ends_marks_and_tabs_do_not_matter() {
    let tabbed = TODAY.replace("\n    ", "\n\t").replace(";! data ", ";!\tdata\t");
    for text in
        [format!("\u{feff}{TODAY}"), TODAY.replace('\n', "\r\n"), TODAY.replace('\n', "\r"), tabbed]
    {
        assert_eq!(parse(&text).to_text(), TODAY);
    }
    assert_eq!(parse(&TODAY.replace("    ", "\u{a0}\u{a0}")).to_text(), TODAY);
    let commented =
        format!("; 注释 }} \"\n\n{}", function("%f", &[]).replace("block0:", "block0: ; שלום }"));
    assert_holds(&written(&parse(&commented)), "; 注释 }");
    assert_eq!(parse("").to_text(), "");
}

#[test]
fn instructions_know_their_lines_and_run_lines_their_functions() {
    let module = parse(TODAY);
    let memory = symbol(&module, "%memory");
    let body = module.body(memory).unwrap();
    let line = |inst| TODAY.lines().nth(body.place(inst).unwrap().line as usize - 1).unwrap();
    assert_holds(line(None), "function %memory");
    assert_holds(line(body.insts().nth(2)), "atomic_rmw");
    assert_eq!(module.run_lines()[0].function, memory);
    assert!(module.symbols()[memory].is_root);
    assert!(!module.symbols()[symbol(&module, "%calls")].is_root);
}

#[test]
fn a_run_line_outlives_the_function_that_it_followed() {
    let text = function("%main", &[]) + &function("%helper", &[]) + "; run: %main() == []\n";
    let mut module = parse(&text);
    let helper = symbol(&module, "%helper");
    module.edit().delete(helper);
    assert!(written(&module).ends_with("}\n; run: %main() == []\n"));
}

#[test]
fn a_rewritten_function_drops_aliases_and_unused_declarations() {
    let text = "function %f(i64) -> i64 {\nfn0 = %gone(i64) -> i64\nfn1 = %kept(i64) -> i64\n\
                block0(v0: i64):\nv1 = call fn0(v0)\nv2 = call fn1(v1)\nreturn v2\n}\n";
    let mut module = parse(&(text.to_owned() + &function("%gone", &[])));
    let f = symbol(&module, "%f");
    let gone = symbol(&module, "%gone");
    module.edit().delete(gone);
    assert_holds(&module.verify().unwrap_err().to_string(), "uses the deleted %gone");
    assert_eq!(module.verify().unwrap_err().place.unwrap().line, 5);

    let mut editor = module.edit();
    let mut body = editor.function(f).unwrap();
    let call = body.body().insts().next().unwrap();
    let param = body.body().params()[0];
    body.replace_inst_with(call, &[param]);
    module.verify().unwrap();
    let expected = "function %f(i64) -> i64 fast {\n    sig0 = (i64) -> i64 fast\n    \
                    fn0 = %kept sig0\n\nblock0(v0: i64):\n    v2 = call fn0(v0)\n    return v2\n}\n";
    assert_eq!(written(&module), expected);
}

#[test]
fn gaps_in_numbering_make_no_imports() {
    let text = "function %f() {\ngv9 = symbol %d\nsig4 = ()\nfn7 = %g sig4\nconst1 = i8x16 0x00\n\
                block3:\nv5 = symbol_value.i64 gv9\nv6 = vconst.i8x16 const1\ncall fn7()\nreturn\n}";
    let module = parse(text);
    assert_eq!(module.symbols().iter().count(), 3);
    assert_holds(
        &written(&module),
        "gv0 = symbol %d\n    sig0 = () fast\n    fn0 = %g sig0\n    const0",
    );
}

#[test]
fn blocks_are_renumbered_only_past_the_readers_limit() {
    let mut module = parse("function %f() {\nblock5:\nreturn\n}");
    assert_holds(&written(&module), "block5:");
    let f = symbol(&module, "%f");
    let mut editor = module.edit();
    let mut body = editor.function(f).unwrap();
    let ret = body.body().insts().next().unwrap();
    let func = body.func_mut();
    let old = func.layout.entry_block().unwrap();
    let new = (0..100_000).map(|_| func.dfg.make_block()).last();
    func.layout.remove_inst(ret);
    func.layout.remove_block(old);
    func.layout.append_block(new.unwrap());
    func.layout.append_inst(ret, new.unwrap());
    assert_holds(&written(&module), "block0:");
}

#[test]
fn an_embedders_names_and_roots_survive() {
    let mut module = Module::new(Target::new("aarch64".parse().unwrap()));
    let mut editor = module.edit();
    let odd = editor.declare(Name::text("a.b$c"));
    editor.define_data(odd, DataObject::zeroed(1, 1));
    editor.set_linkage(odd, Linkage::Local);
    editor.set_root(odd);
    let copy = parse(&written(&module));
    let (symbol, _) = copy.symbols().data_objects().next().unwrap();
    assert_eq!(copy.symbols().link_name(symbol), Some("a.b$c"));
    assert!(copy.symbols().is_visible_outside(symbol));
    assert_eq!(copy.symbols().target().triple(), module.symbols().target().triple());
}

#[test]
fn the_target_gives_pointer_width_and_byte_order() {
    for (header, pointer, order) in [
        ("", types::I64, Endianness::Little),
        ("target i686 haswell", types::I32, Endianness::Little),
        ("target s390x", types::I64, Endianness::Big),
        ("target powerpc-unknown-linux-gnu", types::I32, Endianness::Big),
    ] {
        let module = parse(&written(&parse(&format!("{header}\n{}", function("%f", &[])))));
        let target = module.symbols().target();
        assert_eq!((target.pointer_type(), target.endianness()), (pointer, order), "{header}");
    }
}

#[test]
fn repeated_headers_become_one() {
    let part =
        |name, setting| format!("test run\nset {setting}\ntarget x86_64\n{}", function(name, &[]));
    let text = part("%f", "opt_level=speed no_such_setting") + &part("%g", "enable_pinned_reg");
    let header = "test run\nset opt_level=speed\nset enable_pinned_reg\ntarget x86_64\n\nfunction";
    assert!(written(&parse(&text)).starts_with(header));
}

#[test]
fn frames_may_be_read_with_no_target() {
    parse("function %f() -> i64 {\nblock0:\nv0 = get_frame_pointer.i64\nreturn v0\n}");
}

#[test]
fn a_function_with_no_blocks_is_an_import() {
    let module = parse(&("function %g() {\n}\n".to_owned() + &function("%f", &["%g"])));
    assert!(module.symbols().is_import(symbol(&module, "%g")));
    assert_holds(&written(&module), "function %g() fast {\n}");
}

#[test]
fn a_function_with_thousands_of_names_and_aliases_keeps_them_apart() {
    let lines = |line: fn(u32) -> String| (0..5000).map(line).collect::<String>();
    let callees = lines(|n| format!("fn{n} = u{}:{}()\n", n % 2, n / 4));
    let aliases = lines(|n| format!("v{} -> v{n}\n", n + 2));
    let text =
        format!("function %f(i8, i8) {{\n{callees}block0(v0: i8, v1: i8):\n{aliases}return\n}}");
    let output = written(&parse(&text));
    for line in ["fn4998 = u0:1249 ", "fn4999 = u1:1249 ", "v5000 -> v0\n", "v5001 -> v1\n"] {
        assert_holds(&output, line);
    }
}

#[test]
fn a_source_location_just_before_the_first_is_kept() {
    let text = "function %f() {\nfn0 = u0:7()\nblock0:\n@0010 call fn0()\n@000f nop\nreturn\n}";
    let output = written(&parse(text));
    let srclocs: Vec<_> = output.split_whitespace().filter(|word| word.starts_with('@')).collect();
    assert_eq!(srclocs, ["@0010", "@000f"]);
    assert_holds(&output, "fn0 = u0:7 ");
}
