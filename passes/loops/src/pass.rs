//! `loops`: each innermost loop is removed, or gets a fast path through most of its iterations.
//! So may the loop round it.
//!
//! One pass makes the choice, so that no rewrite takes the loop that another left behind for a new one.
//! The modules `removal`, `fast`, `vector` and `nest` show what each choice does to the code.

use std::sync::Arc;

use clipo_analysis::{
    BodySummary, Cfg, Changes, Duplicates, Features, remove_dead_code, terminator,
};
use clipo_ir::{Body, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, Options, PassContext};
use clipo_transforms::simplify;
use cranelift_codegen::ir::Block;
use cranelift_codegen::ir::types::I64;

use crate::Obstacle;
use crate::budget::{Budget, OVER_BUDGET};
use crate::copy::add_preheader;
use crate::fast::Library;
use crate::plan::{Plan, Planner, Rewrite};

/// How many loops of one nest may be removed, each making the next one innermost.
const MAX_ROUNDS: u32 = 8;

/// The pass `loops`.
#[derive(Clone, Copy, Debug)]
pub struct LoopOptimizer {
    vectorizes: bool,
    unrolls: bool,
    calls_library: bool,
    jams: bool,
}

impl LoopOptimizer {
    /// The options that a pipeline may give it.
    pub const OPTIONS: &'static [&'static str] =
        &["no-vectors", "no-unrolling", "no-idioms", "no-nests"];

    /// The pass with some of those.
    pub fn new(options: &Options) -> Self {
        Self {
            vectorizes: !options.has("no-vectors"),
            unrolls: !options.has("no-unrolling"),
            calls_library: !options.has("no-idioms"),
            jams: !options.has("no-nests"),
        }
    }
}

impl FunctionPass for LoopOptimizer {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        if cx.module().symbols().target().pointer_type() != I64 {
            return None;
        }
        // A pass before this one may make a loop of a recursion.
        let may_loop = |function, body: &Body| {
            Cfg::of(body).has_cycle() || BodySummary::of(body).callees.contains(&function)
        };
        let looping = cx.module().bodies().filter(|&(function, body)| may_loop(function, body));
        let needs_aliasing = looping.map(|(_, body)| Features::ACCESS.are_in(body)).max()?;
        let library = self.calls_library.then(|| Library::declare(&mut cx.edit().0)).flatten();
        let source = if needs_aliasing { cx.aliasing() } else { Arc::new(()) };
        let Self { vectorizes, unrolls, jams, .. } = *self;
        Some(Box::new(move |editor, notes| {
            let mut budget = Budget::default();
            for round in 1..=MAX_ROUNDS {
                let cfg = Cfg::of(editor.body());
                if !cfg.has_cycle() || !Duplicates::are_cheap(&cfg) {
                    return;
                }
                let planner =
                    Planner { vectorizes, unrolls, jams, may_remove: round < MAX_ROUNDS, library };
                let plans = planner.plan_all(editor, &*source);
                if !apply_all(editor, notes, &mut budget, plans) {
                    return;
                }
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES | Changes::ACCESSES
    }
}

/// Removes loops if any can be, and says so: their neighbours are then planned again. Otherwise it adds
/// the fast paths, and remarks on the loops that get none.
fn apply_all(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    budget: &mut Budget,
    plans: Vec<(Block, Result<Plan, Obstacle>)>,
) -> bool {
    let (mut removals, mut bypasses, mut missed) = (Vec::new(), Vec::new(), Vec::new());
    for (header, plan) in plans {
        match plan {
            Ok(plan) if matches!(plan.rewrite, Rewrite::Remove(_)) => removals.push(plan),
            Ok(plan) => bypasses.push(plan),
            Err(obstacle) => missed.push((header, obstacle)),
        }
    }
    let header = |plan: &Plan| plan.survey.body().header;
    let mut afford = |plans: &mut Vec<Plan>| {
        let refused =
            budget.refuse(editor.body(), plans, |it| (header(it), it.cost(editor.func())));
        missed.extend(refused.iter().map(|plan| (header(plan), OVER_BUDGET)));
    };
    afford(&mut removals);
    let removes = !removals.is_empty();
    let mut chosen = if removes { removals } else { bypasses };
    let place = |header| Some(terminator(editor.func(), header));
    if !removes {
        afford(&mut chosen);
        for (header, obstacle) in missed {
            notes.missed(editor.symbol(), place(header), || format!("the loop stays: {obstacle}"));
        }
    }
    chosen.retain(|it| {
        notes.rewrite(it.counter(), editor.symbol(), place(header(it)), || it.describe())
    });
    if chosen.is_empty() {
        return false;
    }
    let entries: Vec<_> =
        chosen.iter().map(|plan| add_preheader(editor.func_mut(), plan.survey.body())).collect();
    let mut duplicates = Duplicates::default();
    for (Plan { survey, rewrite, mean_iterations, .. }, entry) in chosen.iter().zip(entries) {
        match rewrite {
            Rewrite::Remove(removal) => removal.apply(editor, &mut duplicates, survey, entry),
            Rewrite::Bypass(path) => {
                path.emit(editor, &mut duplicates, survey, entry, *mean_iterations)
            }
        }
    }
    duplicates.finish(editor);
    match removes {
        true => simplify(editor, 1, notes),
        false => remove_dead_code(editor),
    }
    removes
}
