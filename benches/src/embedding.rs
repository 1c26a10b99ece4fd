//! What clipo costs an embedder: each level on whole programs, and a flush of one small function.
//!
//! Both run on one thread. The rivals take turns, and each figure is the best of its rounds.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clipo::ir::Target;
use clipo::{Level, Optimizer, OptimizingModule};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};

use crate::probe::{CODE_BYTES, SECONDS, compile};
use crate::programs::{Program, read_module};
use crate::replay::host_isa;

/// The arguments of `bench levels`.
#[derive(Debug, clap::Args)]
pub struct Levels {
    /// A folder of programs
    folder: PathBuf,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

impl Levels {
    /// The table, as Markdown.
    pub fn run(&self) -> Result<String> {
        const LEVELS: [Level; 4] = [Level::O1, Level::O2, Level::O3, Level::Os];
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
        let mut table =
            "Time of the passes, and size of the code, over those of Cranelift alone\n\n\
                         | program | O1 | O2 | O3 | Os |\n| --- | --- | --- | --- | --- |\n"
                .to_owned();
        for program in Program::all_in(&self.folder)? {
            let mut module = read_module(&program.clif)?;
            module.edit().set_target(Target::for_isa(&*host_isa(&[])?));
            let mut plain = [f64::MAX; 2];
            let mut figures = [[f64::MAX; 2]; LEVELS.len()];
            for round in 0..self.rounds {
                let alone = compile(module.clone())?;
                plain = [alone[SECONDS].min(plain[0]), alone[CODE_BYTES]];
                for (level, [seconds, bytes]) in LEVELS.into_iter().zip(&mut figures) {
                    let input = module.clone();
                    let start = Instant::now();
                    let output = pool.install(|| Optimizer::at(level).run(input))?;
                    *seconds = start.elapsed().as_secs_f64().min(*seconds);
                    if round == 0 {
                        *bytes = compile(output)?[CODE_BYTES];
                    }
                }
            }
            let cell = |[seconds, bytes]: [f64; 2]| {
                format!("{:.2}, {:.3}", seconds / plain[0], bytes / plain[1])
            };
            writeln!(table, "| {} | {} |", program.name, figures.map(cell).join(" | "))?;
        }
        Ok(table)
    }
}

/// Each calls, if anything, the first function of its module, which is [`HELPER`].
const LINES: [(&str, &str); 4] = [
    ("arithmetic", HELPER),
    (
        "calls of an earlier function",
        "function u0:0(i64) -> i64 {
            fn0 = colocated u0:0(i64) -> i64
        block0(v0: i64):
            v1 = call fn0(v0)
            v2 = iadd v1, v0
            v3 = call fn0(v2)
            return v3
        }",
    ),
    (
        "a branch and a slot",
        "function u0:0(i64) -> i64 {
            ss0 = explicit_slot 8
        block0(v0: i64):
            v1 = stack_addr.i64 ss0
            store notrap v0, v1
            brif v0, block1, block2
        block1:
            v2 = load.i64 v0+8
            v3 = imul v2, v0
            store notrap v3, v1
            jump block2
        block2:
            v4 = load.i64 notrap v1
            return v4
        }",
    ),
    (
        "a loop with a call",
        "function u0:0(i64) -> i64 {
            fn0 = colocated u0:0(i64) -> i64
        block0(v0: i64):
            v1 = iconst.i64 0
            jump block1(v1, v1)
        block1(v2: i64, v3: i64):
            v4 = icmp slt v2, v0
            brif v4, block2, block3
        block2:
            v5 = call fn0(v3)
            v6 = iconst.i64 1
            v7 = iadd v2, v6
            jump block1(v7, v5)
        block3:
            return v3
        }",
    ),
];

const HELPER: &str = "
    function u0:0(i64) -> i64 {
    block0(v0: i64):
        v1 = iconst.i64 31
        v2 = imul v0, v1
        v3 = iconst.i64 7
        v4 = iadd v2, v3
        v5 = bxor v4, v0
        return v5
    }";

/// The arguments of `bench flushes`.
#[derive(Debug, clap::Args)]
pub struct Flushes {
    /// How many functions are defined, flushed and finalized in a round
    #[arg(long, default_value_t = 500)]
    lines: usize,
    #[arg(long, default_value_t = 15)]
    rounds: usize,
}

impl Flushes {
    /// The table, as Markdown.
    pub fn run(&self) -> Result<String> {
        let mut table = "Time to define, flush and finalize one function, over that of the plain `JITModule`\n\n\
                         | function | plain | O1 | O2 |\n| --- | --- | --- | --- |\n"
            .to_owned();
        let helper = parse(HELPER)?;
        for (name, text) in LINES {
            let line = parse(text)?;
            let mut best = [f64::MAX; 3];
            for _ in 0..self.rounds {
                let finalize = |jit: &mut JITModule| Ok(jit.finalize_definitions()?);
                best[0] = self.time(jit()?, &helper, &line, finalize)?.min(best[0]);
                for (level, best) in [Level::O1, Level::O2].into_iter().zip(&mut best[1..]) {
                    let mut module = OptimizingModule::for_jit(jit()?);
                    module.set_optimizer(Optimizer::at(level));
                    *best =
                        self.time(module, &helper, &line, |it| finalize(it.flush()?))?.min(*best);
                }
            }
            let [plain, quick, default] = best;
            writeln!(
                table,
                "| {name} | {:.0} µs | {:.2} | {:.2} |",
                plain * 1e6,
                quick / plain,
                default / plain
            )?;
        }
        Ok(table)
    }

    /// The seconds for one line.
    fn time<M: Module>(
        &self,
        mut module: M,
        helper: &Function,
        line: &Function,
        finalize: impl Fn(&mut M) -> Result<()>,
    ) -> Result<f64> {
        let mut context = Context::new();
        let mut enter = |func: &Function| {
            context.clear();
            context.func = func.clone();
            let id = module.declare_anonymous_function(&func.signature)?;
            module.define_function(id, &mut context)?;
            finalize(&mut module)
        };
        enter(helper)?;
        let start = Instant::now();
        (0..self.lines).try_for_each(|_| enter(line))?;
        Ok(start.elapsed().as_secs_f64() / self.lines as f64)
    }
}

fn jit() -> Result<JITModule> {
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    Ok(JITModule::new(builder))
}

fn parse(text: &str) -> Result<Function> {
    cranelift_reader::parse_functions(text)?.pop().ok_or_else(|| anyhow!("no function"))
}
