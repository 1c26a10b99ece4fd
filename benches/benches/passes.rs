//! Instructions a second for reading, writing and each pass, on one thread and on all; and the cost
//! of `bu-dsa` after an edit.
//!
//! The inputs are the programs in the folder `$CLIPO_CORPUS`, or else the generated shapes.

use std::time::{Duration, Instant};

use clipo::ir::Module;
use clipo::manager::{PassKind, PassManager, Pipeline};
use clipo_benches::incremental::Session;
use clipo_benches::programs::{Program, read_text};
use clipo_benches::shapes::Shape;
use criterion::{Criterion, SamplingMode, Throughput};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The driver's allocator, so that the figures are its own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SHAPE_SIZE: usize = 2000;
/// How many functions are edited for one median.
const EDITED_FUNCTIONS: usize = 15;

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let mut thread_counts = vec![1, rayon::current_num_threads()];
    thread_counts.dedup();
    for (name, text) in inputs()? {
        let module = Module::parse(&name, &text)?;
        for &threads in &thread_counts {
            let pool = ThreadPoolBuilder::new().num_threads(threads).build()?;
            let group = format!("{name}/threads={threads}");
            passes(&mut criterion, &group, &pool, &text, &module)?;
            edits(&mut criterion, &group, &pool, &module);
        }
    }
    criterion.final_summary();
    Ok(())
}

/// Names, and CLIF text.
fn inputs() -> anyhow::Result<Vec<(String, String)>> {
    match std::env::var_os("CLIPO_CORPUS") {
        Some(folder) => (Program::all_in(folder.as_ref())?.into_iter())
            .map(|program| Ok((program.name, read_text(&program.clif)?)))
            .collect(),
        None => Ok(Shape::all().map(|shape| (shape.to_string(), shape.text(SHAPE_SIZE))).collect()),
    }
}

fn passes(
    criterion: &mut Criterion,
    group: &str,
    pool: &ThreadPool,
    text: &str,
    module: &Module,
) -> anyhow::Result<()> {
    let mut group = criterion.benchmark_group(group);
    group.sampling_mode(SamplingMode::Flat);
    group.throughput(Throughput::Elements(module.inst_count() as u64));
    let mut bench = |name: &str, once: &(dyn Fn() -> Duration + Sync)| {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| pool.install(|| (0..count).map(|_| once()).sum()));
        });
    };
    bench("read", &|| time(|| Module::parse("input", text)));
    bench("write", &|| time(|| module.to_text()));

    let registry = clipo::registry();
    let mut names: Vec<_> = registry.passes().map(|pass| pass.name).collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        // Each figure includes the analyses that the pass asks for, but not one named before it.
        let alone = Pipeline::parse(name, &registry)?;
        bench(name, &|| pass_times(module, &alone).into_iter().sum());
        if registry.passes().any(|pass| pass.name == name && pass.kind == PassKind::Transform) {
            let after_dsa = Pipeline::parse(&format!("td-dsa,{name}"), &registry)?;
            bench(&format!("{name} after td-dsa"), &|| pass_times(module, &after_dsa)[1]);
        }
    }
    Ok(())
}

fn edits(criterion: &mut Criterion, group: &str, pool: &ThreadPool, module: &Module) {
    let mut group = criterion.benchmark_group(format!("{group}/incremental"));
    group.sampling_mode(SamplingMode::Flat);
    let mut session = pool.install(|| Session::new(module.clone(), EDITED_FUNCTIONS));
    group.bench_function("from scratch", |bencher| {
        bencher.iter_custom(|count| {
            pool.install(|| (0..count).map(|_| session.time_from_scratch()).sum())
        });
    });
    for (change, site) in session.cases() {
        group.bench_function(format!("{change}, {site}"), |bencher| {
            let mut once = |_| session.median_time(change, site);
            bencher.iter_custom(|count| pool.install(|| (0..count).map(&mut once).sum()));
        });
    }
}

/// The time of `work`, without that of dropping its result.
fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = std::hint::black_box(work());
    start.elapsed()
}

fn pass_times(module: &Module, pipeline: &Pipeline) -> Vec<Duration> {
    let mut manager = PassManager::new(module.clone());
    manager.run(pipeline).expect("a pass failed");
    manager.stats().passes.iter().map(|pass| pass.time).collect()
}
