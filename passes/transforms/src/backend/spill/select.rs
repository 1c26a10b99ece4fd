//! Which webs get the registers: those with the most uses for the time that they would hold one.

use std::cell::LazyCell;

use clipo_analysis::{Liveness, Point, RegisterClass, Registers, Span, is_word};
use cranelift_codegen::ir::Type;

use super::plan::{Plan, Planner};
use super::webs::Web;

/// What it must save in one activation to have the prologue save one more register.
const PRESERVED_REGISTER_COST: f32 = 1.5;

/// A web takes one that is already saved if that leaves less than this share of its loads and stores.
const WORTH_PRESERVING: f32 = 0.9;

/// A web that is in memory somewhere.
pub(super) struct Spilled {
    pub(super) plan: Plan,
    pub(super) spans: Vec<Span>,
}

/// Hands out the `registers` of one class.
pub(super) fn select(
    planner: &Planner<'_>,
    class: RegisterClass,
    registers: Registers,
) -> Vec<Spilled> {
    let live = planner.live;
    let type_of = |web: &Web| Some(planner.func.dfg.value_type(web.spans.first()?.value));
    let webs = planner.webs.all.iter().filter_map(|web| Some((web, type_of(web)?)));
    let webs = webs.filter(|&(_, ty)| RegisterClass::of(ty) == class);
    let mut webs: Vec<_> = webs.map(|(web, ty)| (priority(planner, web, ty), web, ty)).collect();
    webs.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut file = RegisterFile::new(live, registers);
    let mut spilled = Vec::new();
    for (_, web, ty) in webs {
        let outline = LazyCell::new(|| planner.outline(web));
        let (plan, is_preserved) = file.choose(web, |free| {
            let is_full =
                |span: &Span| free[span.from as usize..=span.to as usize].iter().any(|&it| it <= 0);
            (can_spill(ty) && web.spans.iter().any(is_full))
                .then(|| planner.plan(&outline, free))?
        });
        match plan {
            None => web.spans.iter().for_each(|span| file.hold((span.from, span.to), is_preserved)),
            Some(plan) => {
                plan.held.iter().for_each(|&stretch| file.hold(stretch, is_preserved));
                spilled.push(Spilled { plan, spans: web.spans.to_vec() });
            }
        }
    }
    spilled
}

/// How many registers are left at each point.
///
/// A web has one register. If it is to keep that through any call, it takes a preserved one everywhere.
struct RegisterFile<'a> {
    live: &'a Liveness,
    /// For a web that leaves its register at calls, and so none during one.
    any: Vec<i8>,
    /// For a web that does not. Only those count that the prologue already saves.
    preserved: Vec<i8>,
    /// The same if it saved one more.
    opened: Vec<i8>,
    /// How many more it could save.
    unopened: u8,
}

impl<'a> RegisterFile<'a> {
    fn new(live: &'a Liveness, registers: Registers) -> Self {
        let left = |point| if live.is_in_call(point) { 0 } else { registers.total as i8 };
        let any: Vec<_> = (0..live.point_count() as Point).map(left).collect();
        Self {
            live,
            preserved: vec![0; any.len()],
            opened: vec![1; any.len()],
            any,
            unopened: registers.preserved,
        }
    }

    /// The cheapest of the plans that `plan` makes for each kind of register, and whether it takes
    /// a preserved one. No plan means that the web needs no memory.
    fn choose(&mut self, web: &Web, plan: impl Fn(&[i8]) -> Option<Plan>) -> (Option<Plan>, bool) {
        let cost = |plan: &Option<Plan>| plan.as_ref().map_or(0.0, |plan| plan.cost);
        let mut best = (plan(&self.any), false);
        if best.0.is_none() || !web.outlives_call(self.live) {
            return best;
        }
        let is_free = |span: &Span| {
            self.preserved[span.from as usize..=span.to as usize].iter().any(|&it| it > 0)
        };
        if web.spans.iter().any(is_free) {
            let preserved = plan(&self.preserved);
            if cost(&preserved) < WORTH_PRESERVING * cost(&best.0) {
                best = (preserved, true);
            }
        }
        if self.unopened > 0 && cost(&best.0) > PRESERVED_REGISTER_COST {
            let other = plan(&self.opened);
            if cost(&best.0) - cost(&other) > PRESERVED_REGISTER_COST {
                best = (other, true);
                let opened = (0..self.any.len())
                    .map(|it| self.within_all(it, self.opened[it] + 1))
                    .collect();
                self.preserved = std::mem::replace(&mut self.opened, opened);
                self.unopened -= 1;
            }
        }
        best
    }

    fn hold(&mut self, (from, to): (Point, Point), is_preserved: bool) {
        for point in from as usize..=to as usize {
            self.any[point] = (self.any[point] - 1).max(-64);
            self.preserved[point] =
                self.within_all(point, (self.preserved[point] - i8::from(is_preserved)).max(0));
            self.opened[point] = self.within_all(point, self.preserved[point] + 1);
        }
    }

    fn within_all(&self, point: usize, preserved: i8) -> i8 {
        if self.live.is_in_call(point as Point) {
            preserved
        } else {
            preserved.min(self.any[point].max(0))
        }
    }
}

/// A slot has room for one word.
fn can_spill(ty: Type) -> bool {
    is_word(ty) || ty.is_float() && matches!(ty.bytes(), 4 | 8)
}

fn priority(planner: &Planner<'_>, web: &Web, ty: Type) -> f32 {
    if !can_spill(ty) {
        return f32::INFINITY;
    }
    let mut accesses: f32 = web.uses.iter().map(|&point| planner.frequency_at(point)).sum();
    let mut time = 0.0;
    for span in &web.spans {
        let frequency = planner.frequencies.block(span.block);
        time += frequency * (span.to - span.from + 1) as f32;
        if span.from > planner.live.start(span.block) {
            accesses += frequency;
        }
    }
    accesses / time
}
