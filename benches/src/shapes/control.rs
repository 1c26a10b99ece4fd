//! The shapes that are aimed at the rewrites within a function. They name a target and a level, so that every pass runs.

use std::fmt::{self, Write};

const START: &str = "set opt_level=speed\ntarget x86_64\nfunction %main(i64) -> i64 {";

pub(super) fn dispatch(out: &mut String, size: usize) -> fmt::Result {
    writeln!(out, "{START}\n    ss0 = explicit_slot {}\nblock0(v0: i64):", 8 * size)?;
    writeln!(out, "    v1 = stack_addr.i64 ss0")?;
    (0..size).try_for_each(|arm| writeln!(out, "    store notrap v0, v1+{}", 8 * arm))?;
    let arms: Vec<_> = (0..size).map(|arm| format!("block{}", arm + 3)).collect();
    writeln!(
        out,
        "    v2 = iconst.i32 0
    jump block1(v2, v0)
block1(v3: i32, v4: i64):
    v5 = iconst.i32 1
    v6 = iadd v3, v5
    v7 = ushr v3, v5
    br_table v7, block2, [{}]
block2:
    return v4",
        arms.join(", ")
    )?;
    for (arm, name) in arms.iter().enumerate() {
        let [old, new] = [10, 11].map(|first| first + 2 * arm);
        writeln!(out, "{name}:\n    v{old} = load.i64 notrap v1+{}", 8 * arm)?;
        writeln!(out, "    v{new} = iadd v{old}, v4\n    store notrap v{new}, v1+{}", 8 * arm)?;
        writeln!(out, "    jump block1(v6, v{new})")?;
    }
    writeln!(out, "}}")
}

pub(super) fn flag(out: &mut String, size: usize) -> fmt::Result {
    writeln!(out, "{START}\nblock0(v0: i64):\n    v1 = iconst.i64 3\n    v2 = icmp sgt v0, v1")?;
    writeln!(out, "    jump block1(v0)")?;
    for step in 0..size {
        let [join, arm, next] = [1, 2, 3].map(|first| first + 2 * step);
        let [param, sum, quotient] = [10, 11, 12].map(|first| first + 3 * step);
        writeln!(out, "block{join}(v{param}: i64):\n    v{sum} = iadd v{param}, v0")?;
        writeln!(out, "    brif v2, block{arm}, block{next}(v{sum})")?;
        writeln!(
            out,
            "block{arm}:\n    v{quotient} = sdiv v{sum}, v0\n    jump block{next}(v{quotient})"
        )?;
    }
    let first = 10 + 3 * size;
    writeln!(out, "block{}(v{first}: i64):", 2 * size + 1)?;
    for step in 0..size {
        writeln!(out, "    v{} = bxor v{}, v{}", first + step + 1, first + step, 11 + 3 * step)?;
    }
    writeln!(out, "    return v{}\n}}", first + size)
}

/// Each loop makes one trip, which only a run shows.
pub(super) fn nest(out: &mut String, size: usize) -> fmt::Result {
    writeln!(out, "{START}\nblock0(v0: i64):\n    v1 = iconst.i64 0\n    jump block1(v0)")?;
    for depth in 0..size {
        let [header, exit, inner] = [1, 2, 3].map(|first| first + 2 * depth);
        let [counter, rest] = [10, 11].map(|first| first + 2 * depth);
        writeln!(
            out,
            "block{header}(v{counter}: i64):\n    brif v{counter}, block{inner}(v0), block{exit}"
        )?;
        writeln!(out, "block{exit}:")?;
        match depth {
            0 => writeln!(out, "    return v0")?,
            _ => writeln!(
                out,
                "    v{rest} = isub v{}, v0\n    jump block{}(v{rest})",
                counter - 2,
                header - 2
            )?,
        }
    }
    writeln!(out, "block{}(v2: i64):\n    jump block{}(v1)\n}}", 2 * size + 1, 2 * size - 1)
}

pub(super) fn kernels(out: &mut String, size: usize) -> fmt::Result {
    writeln!(
        out,
        "{START}
    fn0 = %calloc(i64, i64) -> i64 system_v
block0(v0: i64):
    v1 = iconst.i64 4
    v2 = call fn0(v0, v1)
    v3 = iconst.i32 0
    v4 = iconst.i32 1
    v5 = ireduce.i32 v0
    v6 = band v0, v1
    jump block1(v3)"
    )?;
    for kernel in 0..size {
        let [header, body, arm, latch, next] = [1, 2, 3, 4, 5].map(|first| first + 4 * kernel);
        let [counter, more, index, within, offset, address, old, sum, new, step] =
            std::array::from_fn(|position| format!("v{}", 10 + 10 * kernel + position));
        writeln!(
            out,
            "block{header}({counter}: i32):
    {more} = icmp slt {counter}, v5
    brif {more}, block{body}, block{next}(v3)
block{body}:
    {index} = sextend.i64 {counter}
    {within} = icmp ult {index}, v0
    trapz {within}, user1
    {offset} = imul {index}, v1
    {address} = iadd v2, {offset}
    {old} = load.i32 notrap {address}
    brif v6, block{arm}, block{latch}({old})
block{arm}:
    {sum} = iadd {old}, v5
    jump block{latch}({sum})
block{latch}({new}: i32):
    store notrap {new}, {address}
    {step} = iadd {counter}, v4
    jump block{header}({step})"
        )?;
    }
    writeln!(out, "block{}(v7: i32):\n    v8 = uload32 notrap v2\n    return v8\n}}", 4 * size + 1)
}

pub(super) fn exits(out: &mut String, size: usize) -> fmt::Result {
    writeln!(out, "{START}\nblock0(v0: i64):\n    jump block2")?;
    for step in 0..size {
        let [number, test] = [10, 11].map(|first| first + 2 * step);
        writeln!(out, "block{}:\n    v{number} = iconst.i64 {}", step + 2, 7 * step)?;
        writeln!(out, "    v{test} = icmp eq v0, v{number}")?;
        writeln!(out, "    brif v{test}, block1(v{number}), block{}", step + 3)?;
    }
    writeln!(out, "block{}:\n    return v0", size + 2)?;
    writeln!(out, "block1(v1: i64):\n    v2 = imul v1, v1\n    return v2\n}}")
}

pub(super) fn handled(out: &mut String, size: usize) -> fmt::Result {
    writeln!(out, "{START}\n    ss0 = explicit_slot 8\n    sig0 = (i64) -> i64 system_v")?;
    writeln!(out, "    fn0 = %labs sig0\nblock0(v0: i64):")?;
    writeln!(out, "    v1 = stack_addr.i64 ss0\n    jump block2(v0)")?;
    for step in 0..size {
        let [last, next] = [10, 11].map(|first| first + 2 * step);
        writeln!(out, "block{}(v{last}: i64):\n    store notrap v{last}, v1", step + 2)?;
        writeln!(out, "    v{next} = isub v{last}, v0")?;
        writeln!(
            out,
            "    try_call fn0(v{next}), sig0, block{}(ret0), [default: block1]",
            step + 3
        )?;
    }
    writeln!(out, "block{}(v2: i64):\n    return v2", size + 2)?;
    writeln!(out, "block1:\n    v3 = load.i64 notrap v1\n    return v3\n}}")
}
