//! One measurement in a process of its own, so that its memory and its heap are its own too.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clipo::ir::Module;
use clipo::manager::{PassManager, Pipeline};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::settings::{self, Configurable};

use crate::programs::read_module;

/// Measurements by name. Besides the constants here there are `pass NAME`, `work NAME` and
/// `path NAME`, in seconds.
pub type Figures = BTreeMap<String, f64>;

/// Wall time.
pub(crate) const SECONDS: &str = "seconds";
/// The most memory that the process held.
pub(crate) const PEAK_MB: &str = "peak";
/// How much of that came after the input was read.
pub(crate) const ADDED_MB: &str = "added";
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
    /// Give up after this many seconds
    #[arg(long, default_value_t = 60)]
    pub patience: u64,
}

impl Probe {
    /// Reads the file and measures what the arguments say.
    pub fn measure(&self) -> Result<Figures> {
        let pipeline = Pipeline::parse(&self.passes, &clipo::registry())?;
        rayon::ThreadPoolBuilder::new().num_threads(self.threads).build()?.install(|| {
            let mut manager = PassManager::new(read_module(&self.file)?);
            let (peak_before, start) = (peak_megabytes(), Instant::now());
            manager.run(&pipeline)?;
            let mut figures = Figures::from([(SECONDS.to_owned(), start.elapsed().as_secs_f64())]);
            if let (Some(before), Some(peak)) = (peak_before, peak_megabytes()) {
                figures.extend([(PEAK_MB.to_owned(), peak), (ADDED_MB.to_owned(), peak - before)]);
            }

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

/// Compiles as an embedder's release build does: for speed, on this machine, with no verifier.
pub(crate) fn compile(module: Module) -> Result<Figures> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.set("enable_verifier", "false")?;
    let isa = cranelift_native::builder().map_err(|cause| anyhow!(cause))?;
    let isa = isa.finish(settings::Flags::new(flags))?;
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
    Ok(Figures::from([(SECONDS.to_owned(), seconds), (CODE_BYTES.to_owned(), bytes as f64)]))
}

/// Only Linux says.
fn peak_megabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
