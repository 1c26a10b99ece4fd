//! A frame in a cycle of calls grows by at most a half, or 32 bytes, in Cranelift's own output.

use std::fmt::Write;

use clipo::Optimizer;
use clipo::ir::{Module, Name};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};

/// The bytes that each activation of `%rec` takes after `passes`.
fn frame(text: &str, architecture: &str, passes: &str) -> u32 {
    let text = format!("set opt_level=speed\ntarget {architecture}\n{text}");
    let module = Module::parse("test.clif", &text).unwrap();
    let (symbols, functions) = Optimizer::new(passes).unwrap().run(module).unwrap().into_parts();
    let wanted = symbols.find(&Name::text("rec")).unwrap();
    let (_, func) = functions.into_iter().find(|&(symbol, _)| symbol == wanted).unwrap();
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    let isa = isa::lookup_by_name(architecture).unwrap();
    let isa = isa.finish(settings::Flags::new(flags)).unwrap();
    let mut context = Context::for_function(func);
    let code = context.compile(&*isa, &mut ControlPlane::default()).unwrap();
    code.buffer.frame_layout().unwrap().frame_to_fp_offset + 16
}

/// Checks `shape` at several sizes, on two machines and at each level.
fn assert_bounded(shape: impl Fn(u32) -> String) {
    for size in [2, 4, 7, 12, 16, 30] {
        let text = shape(size);
        for architecture in ["x86_64", "aarch64"] {
            let before = frame(&text, architecture, "");
            for passes in ["O1", "default", "O3", "Os"] {
                let after = frame(&text, architecture, passes);
                assert!(
                    after <= before + (before / 2).max(32),
                    "{passes} takes {before} bytes to {after} on {architecture}:\n{text}"
                );
            }
        }
    }
}

/// `line` for each number below `count`, with `#` for the number, `^` for the next, and `@` for its offset.
fn lines(count: u32, line: &str) -> String {
    (0..count).fold(String::new(), |mut all, index| {
        let line = line.replace('#', &index.to_string()).replace('^', &(index + 1).to_string());
        writeln!(all, "{}", line.replace('@', &(8 * index).to_string())).unwrap();
        all
    })
}

/// `%rec(v0, v1)`, which counts `v0` down. `before` and `after` go round its call, whose result is `v4`.
/// `after` defines `v5`.
fn recursion(declarations: &str, before: &str, after: &str) -> String {
    format!(
        "function %rec(i64, i64) -> i64 {{
            fn0 = colocated %rec(i64, i64) -> i64
            {declarations}
        block0(v0: i64, v1: i64):
            brif v0, block1, block2
        block2:
            return v0
        block1:
            {before}
            v2 = iconst.i64 1
            v3 = isub v0, v2
            v4 = call fn0(v3, v1)
            {after}
            return v5
        }}\n"
    )
}

const LEAF: &str = "fn1 = colocated %leaf(i64) -> i64";

fn leaf(body: &str) -> String {
    format!(";! linkage %leaf local\nfunction %leaf(i64) -> i64 {{\nblock0(v0: i64):\n{body}\n}}\n")
}

/// A leaf that needs `size` values of type `ty` at once.
fn crowded_leaf(size: u32, ty: &str) -> String {
    let loads = lines(size, &format!("v10# = load.{ty} notrap v0+@"));
    leaf(&format!("{loads}{}return v0", lines(size, "store notrap v10#, v0+1@")))
}

#[test]
fn a_leaf_keeps_its_spills() {
    for ty in ["i64", "f64"] {
        assert_bounded(|size| crowded_leaf(size, ty) + &recursion(LEAF, "", "v5 = call fn1(v4)"));
    }
}

#[test]
fn a_leaf_keeps_its_spills_from_a_cycle_through_a_pointer() {
    assert_bounded(|size| {
        let direct =
            recursion(&format!("{LEAF}\nsig9 = (i64, i64) -> i64"), "", "v5 = call fn1(v4)");
        let indirect = "v9 = load.i64 notrap v1\nv4 = call_indirect sig9, v9(v3, v1)";
        let table = ";! data %table size=8 align=8\n;! reloc %table+0 %rec\n";
        crowded_leaf(size, "i64") + table + &direct.replace("v4 = call fn0(v3, v1)", indirect)
    });
}

/// Cranelift puts off the sum until after the recursive call, and keeps its terms instead.
#[test]
fn the_terms_of_an_inlined_sum_do_not_outlive_the_call() {
    assert_bounded(|size| {
        let terms = lines(size, "v10# = load.i64 notrap v0+@\nv20^ = imul v20#, v10#");
        leaf(&format!("v200 = iconst.i64 3\n{terms}return v20{size}"))
            + &recursion(LEAF, "v9 = call fn1(v1)", "v5 = iadd v4, v9")
    });
}

#[test]
fn nor_do_those_of_an_unrolled_loop() {
    assert_bounded(|size| {
        let sum = format!(
            "v10 = iconst.i64 0
            jump block3(v10, v0)
        block3(v11: i64, v12: i64):
            v13 = iadd v1, v11
            v14 = load.i64 notrap v13
            v15 = imul v12, v14
            v16 = iconst.i64 8
            v17 = iadd v11, v16
            v18 = iconst.i64 {}
            v19 = icmp ult v17, v18
            brif v19, block3(v17, v15), block4
        block4:",
            8 * size
        );
        recursion("", &sum, "v5 = iadd v4, v15")
    });
}

#[test]
fn invariants_leave_a_loop_only_as_far_as_there_is_room() {
    assert_bounded(|size| {
        let work = "v10# = iconst.i64 ^1\nv20# = imul v4, v10#\nv30# = bxor v11, v20#
            store notrap v30#, v11+1@";
        let walk = format!(
            "jump block3(v4)
        block3(v11: i64):
            brif v11, block4, block5
        block4:
            {}
            v12 = load.i64 notrap v11
            jump block3(v12)
        block5:
            v5 = iadd v11, v2",
            lines(size, work)
        );
        recursion("", "", &walk)
    });
}

#[test]
fn loads_are_not_forwarded_across_the_call() {
    assert_bounded(|size| {
        let data = ";! data %table size=256 align=8 readonly\n;! linkage %table local\n";
        let loads = lines(size, "v10# = load.i64 notrap v9+@\nstore notrap v10#, v1+@");
        let before =
            format!("v7 = symbol_value.i64 gv0\nv8 = band v0, v1\nv9 = iadd v7, v8\n{loads}");
        let again = lines(size, "v20# = load.i64 notrap v9+@\nstore notrap v20#, v4+@");
        let after = format!("{again}v5 = iadd v4, v2");
        data.to_owned() + &recursion("gv0 = symbol colocated %table", &before, &after)
    });
}

#[test]
fn the_bytes_of_a_slot_do_not_each_become_a_word() {
    assert_bounded(|size| {
        let fill = lines(size, "v10# = load.i8 notrap v1+@\nstore notrap v10#, v9+#");
        let drain = lines(size, "v20# = load.i8 notrap v9+#\nstore notrap v20#, v4+@");
        let before = format!("v9 = stack_addr.i64 ss0\n{fill}");
        recursion(&format!("ss0 = explicit_slot {size}"), &before, &(drain + "v5 = iadd v4, v2"))
    });
}

#[test]
fn spill_adds_little_to_a_loop_round_the_call() {
    assert_bounded(|size| {
        let loads = lines(size, "v10# = load.i64 notrap v1+@");
        let before = format!("{loads}jump block3(v1)\nblock3(v11: i64):");
        let after = format!(
            "{}brif v4, block3(v4), block4\nblock4:\nv5 = iadd v11, v2",
            lines(size, "store notrap v10#, v4+@")
        );
        recursion("", &before, &after)
    });
}

#[test]
fn a_leaf_that_fits_is_inlined_all_the_same() {
    let text = crowded_leaf(4, "i64") + &recursion(LEAF, "", "v5 = call fn1(v4)");
    let module = Optimizer::default().run(Module::parse("test.clif", &text).unwrap()).unwrap();
    assert_eq!(module.symbols().find(&Name::text("leaf")), None);
}
