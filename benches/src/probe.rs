//! One measurement in a process of its own, so that its memory and its heap are its own too.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clipo::OptimizingModule;
use clipo::ir::Module;
use clipo::manager::{PassManager, Pipeline};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;

use crate::programs::read_module;
use crate::replay::{declare, host_isa, object_module};

/// Measurements by name. Besides the constants here there are `pass NAME`, `work NAME` and
/// `path NAME`, in seconds.
pub type Figures = BTreeMap<String, f64>;

/// Wall time.
pub(crate) const SECONDS: &str = "seconds";
/// The most memory that the process held.
pub(crate) const PEAK_MB: &str = "peak";
/// The size of the machine code.
pub(crate) const CODE_BYTES: &str = "code";

/// The arguments of `bench probe`.
#[derive(Debug, clap::Args)]
pub struct Probe {
    file: PathBuf,
    #[arg(long, default_value = "")]
    passes: String,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// After the passes, time Cranelift's compile on one thread in their place
    #[arg(long)]
    compile: bool,
    /// Time the way from Cranelift's functions to an object file, in an `OptimizingModule` if there are passes
    #[arg(long, conflicts_with = "compile")]
    embed: bool,
    /// Give up after this many seconds
    #[arg(long, default_value_t = 60)]
    pub patience: u64,
}

impl Probe {
    /// Reads the file and measures what the arguments say.
    pub fn measure(&self) -> Result<Figures> {
        let pipeline = Pipeline::parse(&self.passes, &clipo::registry())?;
        rayon::ThreadPoolBuilder::new().num_threads(self.threads).build()?.install(|| {
            let module = read_module(&self.file)?;
            if self.embed {
                return embed(&module, Some(pipeline).filter(|_| !self.passes.is_empty()));
            }
            let mut manager = PassManager::new(module);
            let start = Instant::now();
            manager.run(&pipeline)?;
            let mut figures = Figures::from([(SECONDS.to_owned(), start.elapsed().as_secs_f64())]);
            figures.extend(peak_megabytes().map(|peak| (PEAK_MB.to_owned(), peak)));

            let stats = manager.stats();
            let passes = stats.passes.iter().map(|pass| ("pass", pass.name, pass.time));
            let schedules = (stats.schedules.iter()).flat_map(|run| {
                [("work", run.name, run.work), ("path", run.name, run.critical_path)]
            });
            for (kind, name, time) in passes.chain(schedules) {
                *figures.entry(format!("{kind} {name}")).or_default() += time.as_secs_f64();
            }
            if self.compile { compile(manager.into_module()) } else { Ok(figures) }
        })
    }
}

fn embed(program: &Module, pipeline: Option<Pipeline>) -> Result<Figures> {
    let mut inner = object_module()?;
    let definitions = declare(program, &mut inner)?;
    let mut context = Context::new();
    let start = Instant::now();
    if let Some(pipeline) = pipeline {
        let mut module = OptimizingModule::for_object(inner);
        module.set_optimizer(pipeline.into());
        module.compile_in_parallel(true);
        definitions.into_iter().try_for_each(|it| it.define(&mut module, &mut context))?;
        inner = module.finish()?;
    } else {
        definitions.into_iter().try_for_each(|it| it.define(&mut inner, &mut context))?;
    }
    inner.finish().emit()?;
    Ok(Figures::from([(SECONDS.to_owned(), start.elapsed().as_secs_f64())]))
}

/// Compiles as an embedder's release build does: for speed, on this machine, with no verifier.
pub(crate) fn compile(module: Module) -> Result<Figures> {
    let isa = host_isa(&[])?;
    let (_, functions) = module.into_parts();
    let mut context = Context::new();
    let mut bytes = 0;
    let start = Instant::now();
    for (_, func) in functions {
        context.clear();
        context.func = func;
        let code = context.compile(&*isa, &mut ControlPlane::default());
        bytes += code.map_err(|error| error.inner)?.code_buffer().len();
    }
    let seconds = start.elapsed().as_secs_f64();
    let figures = [(SECONDS, seconds), (CODE_BYTES, bytes as f64)];
    let figures = figures.into_iter().chain(peak_megabytes().map(|peak| (PEAK_MB, peak)));
    Ok(figures.map(|(name, figure)| (name.to_owned(), figure)).collect())
}

/// Only Linux says.
fn peak_megabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
