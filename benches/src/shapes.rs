//! Generated modules of any size, each of a shape that could make a pass grow faster than its input.
//!
//! Each is a closed world whose only export is `%main(i64) -> i64`, and which can be run.

mod control;
mod pointers;

use std::fmt::{self, Write};

use clap::ValueEnum;
use clipo::ir::Module;

/// Cranelift's reader refuses block numbers from 100,000, and a step that branches has two blocks.
const MAX_BRANCHES: usize = 45_000;

/// A kind of generated module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Shape {
    /// Independent functions, all called by `main`.
    Wide,
    /// Functions that each call the next.
    Chain,
    /// A chain whose last function calls the first: one huge SCC.
    Ring,
    /// One function with branches, loops, stack slots and calls.
    HugeFunction,
    /// A chain of functions that each write a global of their own, and follow a pointer in it.
    Globals,
    /// A table of functions, and an indirect call through it for every eighth.
    FanOut,
    /// A chain of functions that each store to a field of their own in one wide record.
    WideRecord,
    /// A chain of functions that reach a linear memory and their own globals through a context, as
    /// WebAssembly's do.
    Context,
    /// A chain of functions that each allocate a node, which points to their callee's.
    Allocations,
    /// Functions that each allocate a node for the results of three later ones.
    Dag,
    /// Functions that each pass a closure of the next to one that applies it.
    Continuations,
    /// Calls of methods, each on the object that the one before returned.
    Methods,
    /// Globals that are each set from the one before, and added up by a function each.
    Sums,
    /// A dispatch loop whose arms each change their own field of one slot.
    Dispatch,
    /// Steps that one flag guards, whose values are all used at the end.
    Flag,
    /// Loops, each inside the one before.
    Nest,
    /// Loops over one array in a row, each with a bounds check and a branch on an invariant.
    Kernels,
    /// Tests in a row that all leave by one exit.
    Exits,
    /// Calls in a row with one handler, which reads the slot that holds the last result.
    Handled,
    /// A function with very many parameters, which passes them all on.
    Arguments,
}

impl Shape {
    /// Every shape.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// The module with `size` functions, or steps of the one function.
    pub fn module(self, size: usize) -> Module {
        Module::parse(&self.to_string(), &self.text(size)).expect("a shape is valid CLIF")
    }

    /// The text of [`module`](Self::module).
    pub fn text(self, size: usize) -> String {
        let (mut out, size) = (String::new(), size.max(1));
        let written = match self {
            Self::Wide => wide(&mut out, size),
            Self::Chain => chain(&mut out, size, false),
            Self::Ring => chain(&mut out, size, true),
            Self::HugeFunction => huge_function(&mut out, size),
            Self::Globals => globals(&mut out, size),
            Self::FanOut => fan_out(&mut out, size),
            Self::WideRecord => pointers::wide_record(&mut out, size, false),
            Self::Context => pointers::wide_record(&mut out, size, true),
            Self::Allocations => pointers::allocations(&mut out, size, 1),
            Self::Dag => pointers::allocations(&mut out, size, 3),
            Self::Continuations => pointers::continuations(&mut out, size),
            Self::Methods => pointers::methods(&mut out, size),
            Self::Sums => pointers::sums(&mut out, size),
            Self::Dispatch => control::dispatch(&mut out, size),
            Self::Flag => control::flag(&mut out, size),
            Self::Nest => control::nest(&mut out, size),
            Self::Kernels => control::kernels(&mut out, size),
            Self::Exits => control::exits(&mut out, size),
            Self::Handled => control::handled(&mut out, size),
            Self::Arguments => pointers::arguments(&mut out, size),
        };
        written.expect("a string takes any text");
        out
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Starts a `local` function of a pointer to two words, `v0`, and a number, `v1`.
fn open(out: &mut String, name: impl fmt::Display, preamble: &str) -> fmt::Result {
    writeln!(out, ";! linkage %{name} local\nfunction %{name}(i64, i64) -> i64 {{")?;
    writeln!(out, "{preamble}block0(v0: i64, v1: i64):")
}

fn declare(number: usize, name: impl fmt::Display) -> String {
    format!("    fn{number} = colocated %{name}(i64, i64) -> i64\n")
}

/// `%main` hands `first` two zeroed words and its own argument.
fn main(out: &mut String, first: &str) -> fmt::Result {
    writeln!(
        out,
        "function %main(i64) -> i64 {{
    fn0 = %calloc(i64, i64) -> i64 system_v
{}block0(v0: i64):
    v1 = iconst.i64 4
    v2 = call fn0(v1, v1)
    v3 = call fn1(v2, v0)
    return v3
}}",
        declare(1, first)
    )
}

fn leaf(out: &mut String, index: usize) -> fmt::Result {
    open(out, format_args!("f{index}"), "")?;
    writeln!(
        out,
        "    v2 = load.i64 notrap v0
    v3 = iconst.i64 {index}
    v4 = bxor v1, v3
    v5 = iadd v2, v4
    store notrap v5, v0+{}
    return v5
}}",
        index % 2 * 8
    )
}

/// A function `%all` that calls `count` functions, each with the result of the one before.
fn call_each(out: &mut String, prefix: &str, count: usize) -> fmt::Result {
    let callees = (0..count).map(|index| declare(index, format_args!("{prefix}{index}")));
    open(out, "all", &callees.collect::<String>())?;
    for index in 0..count {
        writeln!(out, "    v{} = call fn{index}(v0, v{})", index + 2, index + 1)?;
    }
    writeln!(out, "    return v{}\n}}", count + 1)?;
    main(out, "all")
}

fn wide(out: &mut String, size: usize) -> fmt::Result {
    (0..size).try_for_each(|index| leaf(out, index))?;
    call_each(out, "f", size)
}

/// The number counts down, so that a run ends.
fn chain(out: &mut String, size: usize, is_ring: bool) -> fmt::Result {
    for index in 0..size {
        let next = if is_ring { (index + 1) % size } else { index + 1 };
        open(out, format_args!("f{index}"), &declare(0, format_args!("f{next}")))?;
        writeln!(
            out,
            "    v2 = load.i64 notrap v0
    brif v1, block1, block2(v2)
block1:
    v3 = iconst.i64 1
    v4 = isub v1, v3
    store notrap v1, v0+{}
    v5 = call fn0(v0, v4)
    v6 = iadd v5, v2
    jump block2(v6)
block2(v7: i64):
    return v7
}}",
            index % 2 * 8
        )?;
    }
    if !is_ring {
        leaf(out, size)?;
    }
    main(out, "f0")
}

/// Each step stores to a slot, calls or loads, and may go round again. Eight steps share a slot.
fn huge_function(out: &mut String, size: usize) -> fmt::Result {
    leaf(out, 0)?;
    let slots = (0..size.div_ceil(8)).map(|slot| format!("    ss{slot} = explicit_slot 16\n"));
    open(out, "huge", &(slots.collect::<String>() + &declare(0, "f0")))?;
    let (steps_per_branch, mut blocks, mut last) = (size.div_ceil(MAX_BRANCHES), 1.., 1);
    for step in 0..size {
        let [address, number, sum, loaded, test, looped, halved, joined] =
            std::array::from_fn(|nth| 2 + 8 * step + nth);
        writeln!(
            out,
            "    v{address} = stack_addr.i64 ss{}
    v{number} = iconst.i64 {}
    v{sum} = iadd v{last}, v{number}
    store notrap v{sum}, v{address}",
            step / 8,
            step % 5 + 1
        )?;
        match step / 8 % 2 {
            0 => writeln!(out, "    v{loaded} = call fn0(v{address}, v1)")?,
            _ => writeln!(out, "    v{loaded} = load.i64 notrap v{address}")?,
        }
        last = loaded;
        if step % steps_per_branch == 0 {
            let [inner, join] = [(); 2].map(|()| blocks.next().unwrap_or_default());
            let again = if step % 4 == 0 {
                format!("{inner}(v{halved})")
            } else {
                format!("{join}(v{sum})")
            };
            writeln!(
                out,
                "    v{test} = band v{loaded}, v{number}
    brif v{test}, block{inner}(v{loaded}), block{join}(v{sum})
block{inner}(v{looped}: i64):
    store notrap v{looped}, v0
    v{halved} = ushr v{looped}, v{number}
    brif v{halved}, block{again}, block{join}(v{loaded})
block{join}(v{joined}: i64):"
            )?;
            last = joined;
        }
    }
    writeln!(out, "    return v{last}\n}}")?;
    main(out, "huge")
}

fn globals(out: &mut String, size: usize) -> fmt::Result {
    for index in 0..size {
        writeln!(out, ";! data %g{index} size=16 align=8\n;! linkage %g{index} local")?;
        writeln!(out, ";! reloc %g{index}+8 %g{}", index / 2)?;
        let global = format!("    gv0 = symbol colocated %g{index}\n");
        let next = declare(0, format_args!("f{}", index + 1));
        open(out, format_args!("f{index}"), &(global + &next))?;
        writeln!(
            out,
            "    v2 = symbol_value.i64 gv0
    store notrap v1, v2
    v3 = load.i64 notrap v2+8
    v4 = load.i64 notrap v3
    v5 = iadd v1, v4
    v6 = call fn0(v0, v5)
    v7 = load.i64 notrap v2
    v8 = bxor v6, v7
    return v8
}}"
        )?;
    }
    leaf(out, size)?;
    main(out, "f0")
}

fn fan_out(out: &mut String, size: usize) -> fmt::Result {
    writeln!(out, ";! data %table size={} align=8 readonly\n;! linkage %table local", 8 * size)?;
    for index in 0..size {
        writeln!(out, ";! reloc %table+{} %f{index}", 8 * index)?;
        leaf(out, index)?;
    }
    let sites = size.div_ceil(8);
    for site in 0..sites {
        let preamble = "    gv0 = symbol colocated %table\n    sig0 = (i64, i64) -> i64\n";
        open(out, format_args!("site{site}"), preamble)?;
        writeln!(
            out,
            "    v2 = iconst.i64 {size}
    v3 = urem v1, v2
    v4 = iconst.i64 8
    v5 = imul v3, v4
    v6 = symbol_value.i64 gv0
    v7 = iadd v6, v5
    v8 = load.i64 notrap v7
    v9 = call_indirect sig0, v8(v0, v1)
    return v9
}}"
        )?;
    }
    call_each(out, "site", sites)
}
