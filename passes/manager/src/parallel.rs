//! Spreads independent work over the threads, so that none is left alone with a large function at the end.
//!
//! Work that is small stays on the calling thread and never touches rayon, which would start its pool.

use clipo_ir::parallel::{for_each_index, join, map_by};
use clipo_ir::{Body, Module, Symbol};

/// An item is large if it has more than one part in this many of the whole.
const PARTS: usize = 128;
/// How many of the others one task takes at most.
const SMALL_PER_TASK: usize = 16;

/// Less than this is done sooner than another thread is woken.
const MIN_WEIGHT: usize = 1000;

/// Whether all work on `module` is best done on the calling thread.
pub fn is_small(module: &Module) -> bool {
    let mut total = 0;
    module.bodies().all(|(_, body)| {
        total += weight_of(body);
        total < MIN_WEIGHT
    })
}

/// Roughly how long a pass over `body` takes.
pub(crate) fn weight_of(body: &Body) -> usize {
    body.func().dfg.num_insts()
}

/// Runs `work` on those of `symbols` that have a body, in parallel, and gives the results in their order.
pub fn map_bodies<'m, R: Send>(
    module: &'m Module,
    symbols: impl IntoIterator<Item = Symbol>,
    work: impl Fn(Symbol, &'m Body) -> R + Sync,
) -> Vec<(Symbol, R)> {
    let bodies = symbols.into_iter().filter_map(|symbol| Some((symbol, module.body(symbol)?)));
    let run = |(function, body)| (function, work(function, body));
    map_large_first(bodies.collect(), |&(_, body)| weight_of(body), run)
}

pub(crate) fn map_large_first<T: Send, R: Send>(
    items: Vec<T>,
    weight: impl Fn(&T) -> usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let weights: Vec<_> = items.iter().map(weight).collect();
    let total: usize = weights.iter().sum();
    if total < MIN_WEIGHT || items.len() == 1 {
        return items.into_iter().map(work).collect();
    }
    map_by(items, work, &|_, run| run_large_first(&weights, total / PARTS, run))
}

fn run_large_first(weights: &[usize], limit: usize, run: &(dyn Fn(usize) + Sync)) {
    let (large, small): (Vec<_>, Vec<_>) = (0..weights.len()).partition(|&it| weights[it] > limit);
    let run_all =
        |items: &[usize], per_task| for_each_index(items.len(), per_task, &|it| run(items[it]));
    join(|| run_all(&large, 1), || run_all(&small, SMALL_PER_TASK));
}
