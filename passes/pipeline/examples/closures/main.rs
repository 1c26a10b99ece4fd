//! A small language with closures and records, compiled as a JIT and to an object file, with and
//! without clipo. It prints how long the program takes each way.
//!
//! ```text
//! cargo run --release --example closures
//! cargo run --release --example closures -- unadvised    # a JIT that tells clipo nothing
//! ```

mod compile;
mod syntax;

use std::process::Command;
use std::time::{Duration, Instant};

use clipo::{Inspection, OptimizingModule};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncOrDataId, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

use crate::compile::compile;
use crate::syntax::Expr;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What the object file is linked with.
const MAIN_IN_C: &str = r#"
#include <stdio.h>
#include <stdlib.h>
long long run(long long);
int main(int argc, char **argv) { printf("%lld", run(atoll(argv[1]))); }
"#;

fn main() -> Result<()> {
    compare(1_000_000).map(|_result| ())
}

/// Runs the program in all four ways, and gives the result that they agree on.
fn compare(size: i64) -> Result<i64> {
    let program = syntax::parse(include_str!("program.lisp"))?;
    let jit = [run_in_jit(&program, size, false)?, run_in_jit(&program, size, true)?];
    let object = [run_linked(&program, size, false)?, run_linked(&program, size, true)?];
    let expected = jit[0].0;
    for (way, [(plain, plain_time), (optimized, time)]) in [("JIT", jit), ("object file", object)] {
        if plain != expected || optimized != expected {
            return Err(format!("{way}: {plain} and {optimized} should be {expected}").into());
        }
        let gain = plain_time.as_secs_f64() / time.as_secs_f64();
        println!(
            "{way:<12} {plain_time:.1?} without clipo, {time:.1?} with: {gain:.1} times as fast"
        );
    }
    Ok(expected)
}

#[expect(unsafe_code, reason = "it calls compiled code")]
fn run_in_jit(program: &[Expr], size: i64, with_clipo: bool) -> Result<(i64, Duration)> {
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = JITModule::new(builder);
    let run;
    if with_clipo {
        let mut optimizing = OptimizingModule::for_jit(module);
        optimizing.inspect(Inspection::from_env()?);
        run = compile(program, &mut optimizing)?;
        if !std::env::args().any(|argument| argument == "unadvised") {
            // This host leaves `malloc` and `free` to the C library, and calls only `run`.
            optimizing.use_library_models(true);
            optimizing.export_only([FuncOrDataId::Func(run)]);
        }
        module = optimizing.finish()?;
    } else {
        run = compile(program, &mut module)?;
    }
    module.finalize_definitions()?;

    let code = module.get_finalized_function(run);
    // SAFETY: `run` takes and returns an `i64`, in the host's calling convention.
    let run: extern "C" fn(i64) -> i64 = unsafe { std::mem::transmute(code) };
    let start = Instant::now();
    Ok((run(size), start.elapsed()))
}

fn run_linked(program: &[Expr], size: i64, with_clipo: bool) -> Result<(i64, Duration)> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.enable("is_pic")?;
    let isa = cranelift_native::builder()?.finish(settings::Flags::new(flags))?;
    let mut module = ObjectModule::new(ObjectBuilder::new(isa, "run", default_libcall_names())?);
    if with_clipo {
        let mut optimizing = OptimizingModule::for_object(module);
        compile(program, &mut optimizing)?;
        module = optimizing.finish()?;
    } else {
        compile(program, &mut module)?;
    }

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("run.o"), module.finish().emit()?)?;
    std::fs::write(folder.path().join("main.c"), MAIN_IN_C)?;
    let link = Command::new("cc").args(["main.c", "run.o"]).current_dir(&folder).status()?;
    if !link.success() {
        return Err("`cc` could not link the object file".into());
    }
    let start = Instant::now();
    let output = Command::new(folder.path().join("a.out")).arg(size.to_string()).output()?;
    Ok((String::from_utf8(output.stdout)?.parse()?, start.elapsed()))
}

#[test]
fn every_way_gives_the_sum() {
    let term = |i: i64| (3 + 3 * i).pow(2) + (4 + 3 * (1000 - i)).pow(2);
    assert_eq!(compare(1000).unwrap(), (0..1000).map(term).sum::<i64>());
}
