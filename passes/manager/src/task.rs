//! One task for each function, which takes it through a row of [function passes](crate::FunctionPass).

use std::time::{Duration, Instant};

use clipo_analysis::{Changes, Features};
use clipo_ir::{FunctionEditor, Symbol};

use crate::guard::Guard;
use crate::parallel::{map_large_first, weight_of};
use crate::state::State;
use crate::transform::blame;
use crate::{FunctionRewrite, Notes};

/// A function pass that is ready to run, with what it has done so far.
pub(crate) struct Stage {
    pub(crate) name: &'static str,
    pub(crate) needs: Features,
    pub(crate) guard: Guard,
    pub(crate) rewrite: Option<FunctionRewrite>,
    pub(crate) notes: Notes,
    pub(crate) time: Duration,
    pub(crate) changed: Vec<Symbol>,
}

/// What one stage did to one function.
struct Visit {
    stage: usize,
    notes: Notes,
    time: Duration,
    changed: Option<Symbol>,
}

/// Takes each function through `stages`. The edits stay in the logs of the bodies.
pub(crate) fn run_tasks(state: &mut State, stages: &mut [Stage]) {
    if stages.iter().all(|stage| stage.rewrite.is_none()) {
        return;
    }
    let start = Instant::now();
    let State { module, panicked_in, .. } = state;
    let task = |mut editor: FunctionEditor<'_>| {
        let function = editor.symbol();
        let mut visits = Vec::with_capacity(stages.len());
        let mut clock = Instant::now();
        let mut is_free = false;
        for (index, stage) in stages.iter().enumerate() {
            let Some(rewrite) = &stage.rewrite else { continue };
            if !stage.needs.are_in(editor.body()) {
                continue;
            }
            let mut notes = stage.notes.fork();
            let before = editor.body().revision();
            blame(function, stage.name, panicked_in, || {
                // No rewrite gives a function a constraint, so one that has none is not asked again.
                is_free = is_free
                    || stage.guard.constraints.obstacle(editor.body(), Changes::all()).is_none();
                match is_free {
                    true => stage.guard.apply_admitted(&mut editor, &mut notes, rewrite),
                    false => stage.guard.apply(&mut editor, &mut notes, rewrite),
                }
            });
            let changed = (editor.body().revision() != before).then_some(function);
            let earlier = std::mem::replace(&mut clock, Instant::now());
            visits.push(Visit { stage: index, notes, time: clock - earlier, changed });
        }
        visits
    };
    let mut editor = module.edit();
    let visits: Vec<_> = match stages[0].notes.is_bisecting() {
        true => editor.functions().into_iter().map(task).collect(),
        false => map_large_first(editor.functions(), |it| weight_of(it.body()), task),
    };
    // Each pass gets the share of the wall time that it had of the threads' time.
    let work: Duration = visits.iter().flatten().map(|visit| visit.time).sum();
    let scale = start.elapsed().as_secs_f64() / work.as_secs_f64().max(1e-9);
    let mut times = vec![Duration::ZERO; stages.len()];
    for Visit { stage, notes, time, changed } in visits.into_iter().flatten() {
        stages[stage].notes.absorb(notes);
        stages[stage].changed.extend(changed);
        times[stage] += time;
    }
    for (stage, time) in stages.iter_mut().zip(times) {
        stage.time += time.mul_f64(scale);
    }
}
