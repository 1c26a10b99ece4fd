//! The shapes that are aimed at pointer analysis: wide or deep summaries, and long fixed points.

use std::fmt::{self, Write};

use super::{call_each, declare, leaf, main, open};

const CALLOC: &str = "    fn9 = %calloc(i64, i64) -> i64 system_v\n";
const METHOD: &str = "    sig0 = (i64, i64) -> i64\n";

/// With `has_memory`, the record's first word is the base of a linear memory.
pub(super) fn wide_record(out: &mut String, size: usize, has_memory: bool) -> fmt::Result {
    for index in 0..size {
        open(out, format_args!("f{index}"), &declare(0, format_args!("f{}", index + 1)))?;
        let stored = match has_memory {
            true => {
                "v2 = load.i64 notrap readonly can_move v0
    v3 = ireduce.i8 v1
    v4 = uextend.i64 v3
    v5 = iadd v2, v4
    v6 = load.i64 v5"
            }
            false => "v6 = bnot v1",
        };
        let offset = 16 + 8 * index;
        writeln!(out, "    {stored}\n    store notrap v6, v0+{offset}")?;
        writeln!(out, "    v7 = call fn0(v0, v6)\n    return v7\n}}")?;
    }
    leaf(out, size)?;
    open(out, "start", &(declare(0, "f0") + CALLOC))?;
    writeln!(
        out,
        "    v2 = iconst.i64 {}
    v3 = iconst.i64 8
    v4 = call fn9(v2, v3)
    v5 = iconst.i64 40
    v6 = call fn9(v5, v3)
    store notrap v6, v4
    v7 = call fn0(v4, v5)
    return v1
}}",
        size + 2
    )?;
    main(out, "start")
}

/// Each function calls `callees` later ones, while the number lasts.
pub(super) fn allocations(out: &mut String, size: usize, callees: usize) -> fmt::Result {
    for index in 0..size {
        let later = |nth: usize| declare(nth, format_args!("f{}", size.min(index + 1 + 7 * nth)));
        let preamble: String = (0..callees).map(later).collect();
        open(out, format_args!("f{index}"), &(preamble + CALLOC))?;
        writeln!(
            out,
            "    v2 = iconst.i64 8
    v3 = call fn9(v2, v2)
    v4 = ushr v1, v2
    brif v1, block1, block2
block1:"
        )?;
        for nth in 0..callees {
            let child = 5 + nth;
            writeln!(out, "    v{child} = call fn{nth}(v0, v4)")?;
            writeln!(out, "    store notrap v{child}, v3+{}", 8 * nth)?;
        }
        writeln!(out, "    jump block2\nblock2:\n    return v3\n}}")?;
    }
    leaf(out, size)?;
    open(out, "start", &declare(0, "f0"))?;
    writeln!(out, "    v2 = call fn0(v0, v1)\n    v3 = load.i64 notrap v2+32\n    return v3\n}}")?;
    main(out, "start")
}

/// Starts a function that makes `v3` an object whose first word is the function `f{next}`.
fn open_with_object(out: &mut String, index: usize, next: usize, preamble: &str) -> fmt::Result {
    let preamble = declare(0, format_args!("f{next}")) + preamble + CALLOC;
    open(out, format_args!("f{index}"), &preamble)?;
    writeln!(
        out,
        "    v2 = iconst.i64 4
    v3 = call fn9(v2, v2)
    v4 = func_addr.i64 fn0
    store notrap v4, v3"
    )
}

pub(super) fn continuations(out: &mut String, size: usize) -> fmt::Result {
    open(out, "apply", METHOD)?;
    writeln!(
        out,
        "    v2 = load.i64 notrap v0
    v3 = call_indirect sig0, v2(v0, v1)
    return v3
}}"
    )?;
    for index in 0..size {
        open_with_object(out, index, index + 1, &declare(1, "apply"))?;
        writeln!(out, "    store notrap v0, v3+8\n    v5 = call fn1(v3, v1)\n    return v5\n}}")?;
    }
    open(out, format_args!("f{size}"), "")?;
    writeln!(out, "    v2 = load.i64 notrap v0+8\n    return v2\n}}")?;
    open(out, "start", &declare(0, "f0"))?;
    writeln!(out, "    v2 = call fn0(v0, v1)\n    return v1\n}}")?;
    main(out, "start")
}

pub(super) fn methods(out: &mut String, size: usize) -> fmt::Result {
    for index in 0..=size {
        open_with_object(out, index, size.min(index + 1), "")?;
        writeln!(out, "    store notrap v1, v3+8\n    return v3\n}}")?;
    }
    open(out, "start", &(METHOD.to_owned() + &declare(0, "f0")))?;
    writeln!(out, "    v2 = call fn0(v0, v1)")?;
    for object in (2..).step_by(2).take(size) {
        let method = object + 1;
        writeln!(out, "    v{method} = load.i64 notrap v{object}")?;
        writeln!(out, "    v{} = call_indirect sig0, v{method}(v{object}, v1)", object + 2)?;
    }
    let last = 2 * size + 2;
    writeln!(out, "    v{0} = load.i64 notrap v{last}+8\n    return v{0}\n}}", last + 1)?;
    main(out, "start")
}

pub(super) fn sums(out: &mut String, size: usize) -> fmt::Result {
    for index in 0..=size {
        writeln!(out, ";! data %g{index} size=8 align=8\n;! linkage %g{index} local")?;
    }
    for index in 0..size {
        let next = index + 1;
        let globals =
            format!("    gv0 = symbol colocated %g{index}\n    gv1 = symbol colocated %g{next}\n");
        open(out, format_args!("f{index}"), &globals)?;
        writeln!(
            out,
            "    v2 = symbol_value.i64 gv0
    v3 = load.i64 notrap v2
    v4 = iconst.i64 1
    v5 = iadd v3, v4
    v6 = symbol_value.i64 gv1
    store notrap v5, v6
    v7 = iadd v1, v3
    return v7
}}"
        )?;
    }
    call_each(out, "f", size)
}

pub(super) fn arguments(out: &mut String, size: usize) -> fmt::Result {
    let list = |item: fn(usize) -> String| (1..=size).map(item).collect::<Vec<_>>().join(", ");
    let signature = format!("({}) -> i64", list(|_| "i64".to_owned()));
    let (params, args) = (list(|it| format!("v{it}: i64")), list(|it| format!("v{it}")));
    let call = format!("    v{0} = call fn0({args})\n    return v{0}\n}}", size + 1);
    writeln!(out, ";! linkage %add local\n;! linkage %pass local")?;
    writeln!(out, "function %add{signature} {{\nblock0({params}):\n    v{} = ineg v1", size + 1)?;
    for it in 1..=size {
        writeln!(out, "    v{} = iadd v{}, v{it}", size + it + 1, size + it)?;
    }
    writeln!(out, "    return v{}\n}}", 2 * size + 1)?;
    writeln!(out, "function %pass{signature} {{\n    fn0 = colocated %add{signature}")?;
    writeln!(out, "block0({params}):\n{call}")?;
    writeln!(out, "function %main(i64) -> i64 {{\n    fn0 = colocated %pass{signature}")?;
    writeln!(out, "block0(v0: i64):")?;
    (1..=size).try_for_each(|it| writeln!(out, "    v{it} = imul v{}, v0", it - 1))?;
    writeln!(out, "{call}")
}
