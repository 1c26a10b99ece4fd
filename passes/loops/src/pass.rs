//! `loops`: each innermost loop is removed, or gets a faster way through most of its trips.
//!
//! One pass makes the choice, so that no rewrite takes the loop that another left behind for a new one.
//! The modules `removal`, `fast` and `vector` show what each choice does to the code.

use clipo_analysis::{
    Aliasing, Cfg, Changes, Duplicates, LoopBody, cold_blocks, defining_block,
    for_each_resolved_operand, remove_dead_code, terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{ALIASING, Notes, Options, PassContext, Transform};
use clipo_transforms::simplify;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Value};

use crate::Obstacle;
use crate::copy::add_preheader;
use crate::fast::{FastPath, Library};
use crate::payoff::is_crowded;
use crate::removal::Removal;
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
        let has_loops = cx.module().bodies().any(|(_, body)| Cfg::of(body).has_cycle());
        if !has_loops || cx.module().symbols().target().pointer_type() != I64 {
            return;
        }
        let library = self.calls_library.then(|| Library::declare(&mut cx.edit().0)).flatten();
        let source = cx.aliasing();
        cx.edit_functions(|editor, notes| {
            for round in 1..=MAX_ROUNDS {
                let cfg = Cfg::of(editor.body());
                if !cfg.has_cycle() || !Duplicates::are_cheap(&cfg) {
                    return;
                }
                let aliasing = Aliasing::of(&*source, editor);
                let plans = self.plan_all(editor, &aliasing, library, round < MAX_ROUNDS);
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
    Bypass(Box<FastPath>),
}

struct Plan {
    survey: Survey,
    rewrite: Rewrite,
    /// Why it is not vectorized, where that is not plain.
    shortfall: Option<Obstacle>,
}

impl LoopOptimizer {
    fn plan_all(
        &self,
        editor: &FunctionEditor<'_>,
        aliasing: &Aliasing<'_>,
        library: Option<Library>,
        may_remove: bool,
    ) -> Vec<(Block, Result<Plan, Obstacle>)> {
        let cfg = Cfg::of(editor.body());
        let escaping = &escaping_values(editor.func(), &cfg);
        let cold = cold_blocks(editor.func(), &cfg);
        let cx =
            Surroundings { symbols: editor.symbols(), code: editor.body(), aliasing, escaping };
        let bodies = LoopBody::all(&cfg);
        let plan = |body: &LoopBody| {
            let plan = match cold.contains(body.header) {
                true => Err("it is cold"),
                false => {
                    Survey::of(&cx, body).and_then(|it| self.plan(&cx, it, library, may_remove))
                }
            };
            let stays_small =
                |plan: &Plan| matches!(plan.rewrite, Rewrite::Remove(Removal::ClosedForm(..)));
            match plan {
                Ok(plan) if !stays_small(&plan) && is_crowded(&bodies, body) => (
                    body.header,
                    Err("it is in one arm of a large loop, where registers are scarce"),
                ),
                plan => (body.header, plan),
            }
        };
        bodies.iter().map(plan).collect()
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
        let bypass = |path| Rewrite::Bypass(Box::new(path));
        let best =
            (Removal::by_closed_form(func, &survey).filter(|_| may_remove).map(Rewrite::Remove))
                .or_else(|| FastPath::by_closed_form(func, &survey).map(bypass))
                .or_else(|| FastPath::by_idiom(cx, &survey, library?).map(bypass));
        let best = best.map(Ok).unwrap_or_else(|| match self.vectorizes {
            true => FastPath::by_vectors(cx, &survey, self.unrolls).map(bypass),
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
                bypass(FastPath::by_scalars(cx, &survey, self.unrolls).ok_or(obstacle)?),
                Some(obstacle),
            ),
        };
        Ok(Plan { survey, rewrite, shortfall })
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
                if notes.rewrite(plan.counter(), editor.symbol(), place, || plan.describe()) {
                    chosen.push(plan);
                }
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
    for (Plan { survey, rewrite, .. }, entry) in chosen.iter().zip(entries) {
        match rewrite {
            Rewrite::Remove(removal) => removal.apply(editor, &mut duplicates, survey, entry),
            Rewrite::Bypass(path) => path.emit(editor, &mut duplicates, survey, entry),
        }
    }
    duplicates.finish(editor);
    match removes {
        true => simplify(editor, 2, notes),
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
