//! One decision for each loop of a function: the rewrite that gains most, or why there is none.

use std::cell::LazyCell;

use clipo_analysis::{
    AliasSource, Aliasing, Cfg, LoopBody, cold_blocks, defining_block, for_each_resolved_operand,
};
use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Value};

use crate::Obstacle;
use crate::budget::Cost;
use crate::fast::{FastPath, Library};
use crate::forward::Forwarding;
use crate::nest::{HOLDS_A_LOOP, Outline};
use crate::payoff::{is_crowded, is_long, is_rare, mean_iterations};
use crate::removal::Removal;
use crate::sandbox::sandboxing_extensions;
use crate::survey::{Surroundings, Survey};

/// Which rewrites there are to choose from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planner {
    pub(crate) vectorizes: bool,
    pub(crate) unrolls: bool,
    pub(crate) jams: bool,
    pub(crate) may_remove: bool,
    pub(crate) library: Option<Library>,
}

pub(crate) enum Rewrite {
    Remove(Removal),
    Bypass(FastPath),
}

pub(crate) struct Plan {
    pub(crate) survey: Survey,
    pub(crate) rewrite: Rewrite,
    /// Why it is not vectorized, where that is not plain.
    shortfall: Option<Obstacle>,
    pub(crate) mean_iterations: Option<f32>,
}

/// What the loops right inside another say of it.
#[derive(Clone)]
struct Inside<'a> {
    loops: Vec<&'a LoopBody>,
    /// Why none of them could gain from running several of its iterations at once.
    obstacle: Option<Obstacle>,
}

impl Planner {
    /// The plan for each loop, by its header.
    pub(crate) fn plan_all(
        &self,
        editor: &FunctionEditor<'_>,
        source: &dyn AliasSource,
    ) -> Vec<(Block, Result<Plan, Obstacle>)> {
        let (code, func) = (editor.body(), editor.func());
        let cfg = Cfg::of(code);
        let cold = &cold_blocks(func, &cfg);
        let bodies = LoopBody::all(&cfg);
        // Each takes a pass over the function.
        let aliasing = LazyCell::new(|| Aliasing::of(source, editor));
        let escaping = LazyCell::new(|| escaping_values(func, &cfg));
        let sandboxing = LazyCell::new(|| sandboxing_extensions(func));
        let look_closer = |body: &LoopBody, inside: &Inside<'_>| {
            if cold.contains(body.header) || is_rare(code, body) {
                return Err("it is cold");
            } else if body.is_innermost {
                Survey::screen(func, body)?;
            } else if inside.obstacle.is_some() || inside.loops.iter().any(|it| !it.is_innermost) {
                return Err(inside.obstacle.unwrap_or(HOLDS_A_LOOP));
            }
            if is_crowded(&bodies, body) && !is_long(code, body) {
                return Err("it is in one arm of a large loop, where registers are scarce");
            }
            let symbols = editor.symbols();
            Ok(Surroundings {
                symbols,
                code,
                aliasing: &aliasing,
                escaping: &escaping,
                sandboxing: &sandboxing,
                cold,
            })
        };
        let mut insides =
            vec![Inside { loops: Vec::new(), obstacle: Some(HOLDS_A_LOOP) }; bodies.len()];
        let mut plans = Vec::with_capacity(bodies.len());
        // Inner loops come first.
        for (position, body) in bodies.iter().enumerate() {
            let mut prospect = Err(HOLDS_A_LOOP);
            let plan = look_closer(body, &insides[position]).and_then(|cx| {
                if !body.is_innermost {
                    return self.jam(&cx, body, &insides[position].loops);
                }
                let survey = Survey::of(&cx, body);
                let screened = Outline::screen(&survey);
                let plan = self.choose(&cx, survey);
                if self.jams && plan.as_ref().map_or(true, Plan::leaves_room) {
                    prospect = screened;
                }
                plan
            });
            if let Some(inside) = body.parent.map(|parent| &mut insides[parent]) {
                inside.loops.push(body);
                inside.obstacle = inside.obstacle.and(prospect.err());
            }
            plans.push((body.header, plan));
        }
        plans
    }

    fn jam(
        &self,
        cx: &Surroundings<'_>,
        body: &LoopBody,
        children: &[&LoopBody],
    ) -> Result<Plan, Obstacle> {
        let (survey, outline) = Outline::of(cx, body, children)?;
        let path = FastPath::by_jamming(cx, &survey, outline, self.vectorizes)?;
        Plan::new(cx, survey, Rewrite::Bypass(path), None)
    }

    /// The first of the rewrites that applies, from the one that gains most.
    fn choose(&self, cx: &Surroundings<'_>, survey: Survey) -> Result<Plan, Obstacle> {
        let func = cx.code.func();

        let best = (Removal::by_closed_form(func, &survey)
            .filter(|_| self.may_remove)
            .map(Rewrite::Remove))
        .or_else(|| FastPath::by_closed_form(func, &survey).map(Rewrite::Bypass))
        .or_else(|| FastPath::by_idiom(cx, &survey, self.library?).map(Rewrite::Bypass));
        let forwarding =
            if best.is_none() { Forwarding::of(cx, &survey) } else { Forwarding::default() };
        let best = best.map(Ok).unwrap_or_else(|| match self.vectorizes {
            true => {
                FastPath::by_vectors(cx, (&survey, &forwarding), self.unrolls).map(Rewrite::Bypass)
            }
            false => Err("vectors are turned off"),
        });
        let (rewrite, shortfall) = match best {
            Ok(rewrite) => (rewrite, None),
            Err(_)
                if self.may_remove
                    && self.unrolls
                    && let Some(removal) = Removal::by_unrolling(func, &survey) =>
            {
                (Rewrite::Remove(removal), None)
            }
            Err(obstacle) => (
                Rewrite::Bypass(
                    FastPath::by_scalars(cx, (&survey, &forwarding), self.unrolls)
                        .ok_or(obstacle)?,
                ),
                Some(obstacle),
            ),
        };
        Plan::new(cx, survey, rewrite, shortfall)
    }
}

impl Plan {
    fn new(
        cx: &Surroundings<'_>,
        survey: Survey,
        rewrite: Rewrite,
        shortfall: Option<Obstacle>,
    ) -> Result<Self, Obstacle> {
        let mean_iterations = mean_iterations(cx.code, survey.body());
        match (&rewrite, mean_iterations) {
            (Rewrite::Bypass(path), Some(mean)) if mean < path.min_iterations() as f32 => {
                Err("it made too few iterations in the profile")
            }
            _ => Ok(Self { survey, rewrite, shortfall, mean_iterations }),
        }
    }

    /// Whether the loop round this one might do better.
    fn leaves_room(&self) -> bool {
        matches!(&self.rewrite, Rewrite::Bypass(path) if path.leaves_room())
    }

    pub(crate) fn cost(&self, func: &Function) -> Cost {
        match &self.rewrite {
            Rewrite::Remove(removal) => removal.cost(func, &self.survey),
            Rewrite::Bypass(path) => Cost { growth: path.size(), live: 0 },
        }
    }

    pub(crate) fn counter(&self) -> &'static str {
        match &self.rewrite {
            Rewrite::Remove(Removal::ClosedForm(..)) => "closed forms",
            Rewrite::Remove(Removal::Unroll(..)) => "loops unrolled whole",
            Rewrite::Bypass(path) => path.counter(),
        }
    }

    pub(crate) fn describe(&self) -> String {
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

/// See [`Surroundings::escaping`].
fn escaping_values(func: &Function, cfg: &Cfg) -> SecondaryMap<Value, u8> {
    let loops = cfg.loops();
    let mut escaping = SecondaryMap::<Value, u8>::new();
    for &block in cfg.order() {
        for inst in func.layout.block_insts(block) {
            for_each_resolved_operand(func, inst, |value| {
                let home = loops.innermost(defining_block(func, value));
                if let Some(home) = home.filter(|&home| !loops.contains(home, block)) {
                    let leaves_both =
                        loops.parent(home).is_some_and(|it| !loops.contains(it, block));
                    escaping[value] = escaping[value].max(1 + u8::from(leaves_both));
                }
            });
        }
    }
    escaping
}
