//! `loops`: each innermost loop is removed, or gets a fast path through most of its iterations.
//!
//! One pass makes the choice, so that no rewrite takes the loop that another left behind for a new one.
//! The modules `removal`, `fast` and `vector` show what each choice does to the code.

use std::cell::LazyCell;
use std::sync::Arc;

use clipo_analysis::{
    Access, AliasSource, Aliasing, Cfg, Changes, Duplicates, LoopBody, cold_blocks, defining_block,
    for_each_resolved_operand, remove_dead_code, terminator,
};
use clipo_ir::{Body, FunctionEditor};
use clipo_manager::{ALIASING, Notes, Options, PassContext, Transform};
use clipo_transforms::simplify;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Value};

use crate::Obstacle;
use crate::copy::add_preheader;
use crate::fast::{FastPath, Library};
use crate::payoff::{is_crowded, is_long, is_rare, mean_iterations};
use crate::removal::Removal;
use crate::sandbox::sandboxing_extensions;
use crate::survey::{Surroundings, Survey};

/// How many loops of one nest may be removed, each making the next one innermost.
const MAX_ROUNDS: u32 = 8;

/// The pass `loops`.
#[derive(Clone, Copy, Debug)]
pub struct LoopOptimizer {
    vectorizes: bool,
    unrolls: bool,
    calls_library: bool,
}

impl LoopOptimizer {
    /// The options that a pipeline may give it.
    pub const OPTIONS: &'static [&'static str] = &["no-vectors", "no-unrolling", "no-idioms"];

    /// The pass with some of those.
    pub fn new(options: &Options) -> Self {
        Self {
            vectorizes: !options.has("no-vectors"),
            unrolls: !options.has("no-unrolling"),
            calls_library: !options.has("no-idioms"),
        }
    }
}

impl Transform for LoopOptimizer {
    fn run(&self, cx: &mut PassContext<'_>) {
        let bodies = cx.module().bodies().map(|(_, body)| body);
        let with_loops: Vec<_> = bodies.filter(|body| Cfg::of(body).has_cycle()).collect();
        if with_loops.is_empty() || cx.module().symbols().target().pointer_type() != I64 {
            return;
        }
        let has_access = |body: &Body| body.insts().any(|it| Access::of(body.func(), it).is_some());
        let needs_aliasing = with_loops.into_iter().any(has_access);
        let library = self.calls_library.then(|| Library::declare(&mut cx.edit().0)).flatten();
        let source = if needs_aliasing { cx.aliasing() } else { Arc::new(()) };
        cx.edit_functions(|editor, notes| {
            for round in 1..=MAX_ROUNDS {
                let cfg = Cfg::of(editor.body());
                if !cfg.has_cycle() || !Duplicates::are_cheap(&cfg) {
                    return;
                }
                let plans = self.plan_all(editor, &*source, library, round < MAX_ROUNDS);
                if !apply_all(editor, notes, plans) {
                    return;
                }
            }
        });
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES | Changes::ACCESSES
    }

    fn may_use(&self, analysis: &str) -> bool {
        analysis == ALIASING
    }
}

enum Rewrite {
    Remove(Removal),
    Bypass(FastPath),
}

struct Plan {
    survey: Survey,
    rewrite: Rewrite,
    /// Why it is not vectorized, where that is not plain.
    shortfall: Option<Obstacle>,
    mean_iterations: Option<f32>,
}

impl LoopOptimizer {
    fn plan_all(
        &self,
        editor: &FunctionEditor<'_>,
        source: &dyn AliasSource,
        library: Option<Library>,
        may_remove: bool,
    ) -> Vec<(Block, Result<Plan, Obstacle>)> {
        let func = editor.func();
        let cfg = Cfg::of(editor.body());
        let cold = &cold_blocks(func, &cfg);
        let bodies = LoopBody::all(&cfg);
        // Each takes a pass over the function.
        let aliasing = LazyCell::new(|| Aliasing::of(source, editor));
        let escaping = LazyCell::new(|| escaping_values(func, &cfg));
        let sandboxing = LazyCell::new(|| sandboxing_extensions(func));
        let plan = |body: &LoopBody| {
            if cold.contains(body.header) || is_rare(editor.body(), body) {
                return Err("it is cold");
            }
            Survey::screen(func, body)?;
            if is_crowded(&bodies, body) && !is_long(editor.body(), body) {
                return Err("it is in one arm of a large loop, where registers are scarce");
            }
            let symbols = editor.symbols();
            let cx = Surroundings {
                symbols,
                code: editor.body(),
                aliasing: &aliasing,
                escaping: &escaping,
                sandboxing: &sandboxing,
                cold,
            };
            self.plan(&cx, Survey::of(&cx, body), library, may_remove)
        };
        bodies.iter().map(|body| (body.header, plan(body))).collect()
    }

    /// The first of the rewrites that applies, from the one that gains most.
    fn plan(
        &self,
        cx: &Surroundings<'_>,
        survey: Survey,
        library: Option<Library>,
        may_remove: bool,
    ) -> Result<Plan, Obstacle> {
        let func = cx.code.func();

        let best =
            (Removal::by_closed_form(func, &survey).filter(|_| may_remove).map(Rewrite::Remove))
                .or_else(|| FastPath::by_closed_form(func, &survey).map(Rewrite::Bypass))
                .or_else(|| FastPath::by_idiom(cx, &survey, library?).map(Rewrite::Bypass));
        let best = best.map(Ok).unwrap_or_else(|| match self.vectorizes {
            true => FastPath::by_vectors(cx, &survey, self.unrolls).map(Rewrite::Bypass),
            false => Err("vectors are turned off"),
        });
        let (rewrite, shortfall) = match best {
            Ok(rewrite) => (rewrite, None),
            Err(_)
                if may_remove
                    && self.unrolls
                    && let Some(removal) = Removal::by_unrolling(func, &survey) =>
            {
                (Rewrite::Remove(removal), None)
            }
            Err(obstacle) => (
                Rewrite::Bypass(FastPath::by_scalars(cx, &survey, self.unrolls).ok_or(obstacle)?),
                Some(obstacle),
            ),
        };
        let mean_iterations = mean_iterations(cx.code, survey.body());
        match (&rewrite, mean_iterations) {
            (Rewrite::Bypass(path), Some(iterations))
                if iterations < path.min_iterations() as f32 =>
            {
                Err("it made too few iterations in the profile")
            }
            _ => Ok(Plan { survey, rewrite, shortfall, mean_iterations }),
        }
    }
}

impl Plan {
    fn counter(&self) -> &'static str {
        match &self.rewrite {
            Rewrite::Remove(Removal::ClosedForm(..)) => "closed forms",
            Rewrite::Remove(Removal::Unroll(..)) => "loops unrolled whole",
            Rewrite::Bypass(path) => path.counter(),
        }
    }

    fn describe(&self) -> String {
        let done = match &self.rewrite {
            Rewrite::Remove(Removal::ClosedForm(..)) => {
                "replaced the loop by its closed form".into()
            }
            Rewrite::Remove(Removal::Unroll(..)) => "unrolled the loop whole".into(),
            Rewrite::Bypass(path) => path.describe(&self.survey),
        };
        self.shortfall.iter().fold(done, |done, why| format!("{done}; not vectorized: {why}"))
    }
}

/// Removes loops if any can be, and says so: their neighbours are then planned again. Otherwise it adds
/// the fast paths, and remarks on the loops that get none.
fn apply_all(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    plans: Vec<(Block, Result<Plan, Obstacle>)>,
) -> bool {
    let is_removal = |plan: &Plan| matches!(plan.rewrite, Rewrite::Remove(_));
    let removes = plans.iter().any(|(_, plan)| plan.as_ref().is_ok_and(is_removal));
    let mut chosen = Vec::new();
    for (header, plan) in plans {
        let place = Some(terminator(editor.func(), header));
        match plan {
            Ok(plan) if is_removal(&plan) == removes => {
                let may = notes.rewrite(plan.counter(), editor.symbol(), place, || plan.describe());
                chosen.extend(may.then_some(plan));
            }
            Err(obstacle) if !removes => {
                notes.missed(editor.symbol(), place, || format!("the loop stays: {obstacle}"));
            }
            _ => {}
        }
    }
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

fn escaping_values(func: &Function, cfg: &Cfg) -> EntitySet<Value> {
    let loops = cfg.loops();
    let mut escaping = EntitySet::new();
    for &block in cfg.order() {
        for inst in func.layout.block_insts(block) {
            for_each_resolved_operand(func, inst, |value| {
                let home = loops.innermost(defining_block(func, value));
                if home.is_some_and(|home| !loops.contains(home, block)) {
                    escaping.insert(value);
                }
            });
        }
    }
    escaping
}
