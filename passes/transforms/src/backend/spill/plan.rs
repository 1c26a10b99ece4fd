//! Where one web is in a register, given the points at which none is left.
//!
//! Inside a block the web leaves its register before a full point, and comes back at its next use. At the
//! start of a block it is in a register if the loads that this needs on the edges are likely to cost
//! less than the one that it saves. That is partial redundancy elimination, by frequencies.
//!
//! Invariant: wherever the web is live and not in a register, its slot holds it.

use std::ops::Range;

use clipo_analysis::{Cfg, Edge, Frequencies, Liveness, Point, Span, defining_block};
use cranelift_codegen::ir::{Function, Value};

use super::webs::{Web, Webs, as_phi};

/// How often the estimates are revised round loops. Any outcome is correct.
const SWEEPS: usize = 4;
/// A register is not worth keeping for a use that is less likely to be reached.
const LEAST_WANTED: f32 = 1.0 / 64.0;

/// Where a load or a store goes.
#[derive(Clone, Copy)]
pub(super) enum Site {
    Before(Point),
    On(Edge),
}

/// What it takes to keep one web out of the full points.
#[derive(Default)]
pub(super) struct Plan {
    /// Each load gives a new version of its value.
    pub(super) loads: Vec<(Site, Value)>,
    pub(super) stores: Vec<(Site, Value)>,
    /// The block parameters that are passed in the slot.
    pub(super) params_in_memory: Vec<Value>,
    /// The stretches in a register, both ends included.
    pub(super) held: Vec<(Point, Point)>,
    /// How many loads and stores run in one activation.
    pub(super) cost: f32,
}

/// The facts of a function that plans are made from.
pub(super) struct Planner<'a> {
    pub(super) func: &'a Function,
    pub(super) cfg: &'a Cfg,
    pub(super) frequencies: &'a Frequencies,
    pub(super) live: &'a Liveness,
    pub(super) webs: &'a Webs,
}

/// How the spans of a web hang together, which is the same for all its plans.
pub(super) struct Outline<'a> {
    parts: Vec<Part<'a>>,
    links: Vec<Link>,
}

struct Part<'a> {
    span: Span,
    uses: &'a [Point],
    links: Range<usize>,
    is_phi: bool,
}

/// A span, with what the plan has decided of its start.
struct Piece<'a> {
    span: Span,
    uses: &'a [Point],
    /// The edges that it comes by. There are none if it starts at a definition.
    links: &'a [Link],
    is_phi: bool,
    /// No full point lies before its first use or its end.
    is_free_at_start: bool,
    /// None lies after its last use or its start.
    is_free_at_end: bool,
    /// How likely a use is before the next full point, from its start and from its end.
    wanted: f32,
    wanted_after: f32,
    starts_in_register: bool,
    /// The slot may be out of date, at its start and at its end.
    starts_dirty: bool,
    ends_dirty: bool,
}

#[derive(Clone, Copy)]
struct Link {
    edge: Edge,
    probability: f32,
    frequency: f32,
    /// What the edge passes.
    value: Value,
    /// The piece that it continues, unless the value is of another web.
    source: Option<usize>,
}

impl<'a> Piece<'a> {
    fn new(part: &Part<'a>, links: &'a [Link], free: &[i8]) -> Self {
        let Part { span, uses, is_phi, .. } = *part;
        let first = uses.first().copied().unwrap_or(span.to + 1);
        let last = uses.last().copied().unwrap_or(span.from);
        // A definition takes a register whether there is one or not.
        let is_start_full = !links.is_empty() && first > span.from && free[span.from as usize] <= 0;
        Self {
            span,
            uses,
            links,
            is_phi,
            is_free_at_start: !is_start_full && !is_blocked(free, span.from, first),
            is_free_at_end: !is_blocked(free, last, span.to + 1),
            wanted: 0.0,
            wanted_after: 0.0,
            starts_in_register: true,
            starts_dirty: links.is_empty(),
            ends_dirty: false,
        }
    }

    fn ends_in_register(&self) -> bool {
        self.is_free_at_end && (self.starts_in_register || !self.uses.is_empty())
    }
}

/// Whether some point after `from` and before `to` has no register left.
fn is_blocked(free: &[i8], from: Point, to: Point) -> bool {
    free.get(from as usize + 1..to as usize).is_some_and(|points| points.iter().any(|&it| it <= 0))
}

impl Planner<'_> {
    /// The plan for a web, when `free` registers are left at each point. There is none if the web
    /// would never be loaded.
    pub(super) fn plan(&self, web: &Outline<'_>, free: &[i8]) -> Option<Plan> {
        let piece = |part| Piece::new(part, &web.links[part.links.clone()], free);
        let mut pieces: Vec<_> = web.parts.iter().map(piece).collect();
        self.estimate_wants(&mut pieces);
        self.choose_starts(&mut pieces);
        let mut plan = Plan::default();
        for piece in &pieces {
            self.place_loads(&pieces, piece, free, &mut plan);
        }
        if plan.loads.is_empty() {
            return None;
        }
        let early = self.stores_at_definitions(&pieces);
        let late = self.stores_on_leaving(&mut pieces, free);
        plan.stores = if self.cost(&late) < self.cost(&early) { late } else { early };
        plan.cost = self.cost(&plan.loads) + self.cost(&plan.stores);
        Some(plan)
    }

    pub(super) fn outline<'w>(&self, web: &'w Web) -> Outline<'w> {
        let mut links = Vec::with_capacity(2 * web.spans.len());
        let mut rest = &web.uses[..];
        let part = |&span: &Span| {
            rest = &rest[rest.iter().take_while(|&&point| point < span.from).count()..];
            let uses = &rest[..rest.iter().take_while(|&&point| point <= span.to).count()];
            let is_home = defining_block(self.func, span.value) == span.block;
            let position = is_home.then(|| as_phi(self.func, self.cfg, span.value)).flatten();
            let link = |&edge: &Edge| {
                let passed = position.and_then(|position| edge.arg(self.func, position).as_value());
                let value = passed.unwrap_or(span.value);
                let end = self.live.end(edge.from);
                let source = || web.spans.partition_point(|it| it.to < end);
                Link {
                    edge,
                    probability: self.frequencies.probability(edge),
                    frequency: self.frequencies.edge(edge),
                    value,
                    source: self.webs.are_one(value, span.value).then(source),
                }
            };
            let first = links.len();
            if !is_home || position.is_some() {
                links.extend(self.cfg.preds(span.block).iter().map(link));
            }
            Part { span, uses, links: first..links.len(), is_phi: position.is_some() }
        };
        Outline { parts: web.spans.iter().map(part).collect(), links }
    }

    /// It first assumes that every successor wants the value in a register. Starting from the
    /// opposite, a loop would need many rounds to find that out.
    fn estimate_wants(&self, pieces: &mut [Piece<'_>]) {
        for sweep in 0..=SWEEPS {
            for index in (0..pieces.len()).rev() {
                let piece = &mut pieces[index];
                let wanted = match piece.uses {
                    _ if !piece.is_free_at_start => 0.0,
                    [] if sweep > 0 => piece.wanted_after,
                    _ => 1.0,
                };
                let change = wanted - std::mem::replace(&mut piece.wanted, wanted);
                for link in if change == 0.0 { &[] } else { piece.links } {
                    if let Some(source) = link.source {
                        pieces[source].wanted_after += change * link.probability;
                    }
                }
            }
        }
    }

    fn choose_starts(&self, pieces: &mut [Piece<'_>]) {
        for _ in 0..SWEEPS {
            let mut is_changed = false;
            for index in 0..pieces.len() {
                let piece = &pieces[index];
                let lacks =
                    |link: &&Link| link.source.is_some_and(|it| !pieces[it].ends_in_register());
                let loads: f32 = piece.links.iter().filter(lacks).map(|it| it.frequency).sum();
                let saved =
                    (piece.wanted - LEAST_WANTED) * self.frequencies.block(piece.span.block);
                let starts = piece.links.is_empty() || loads < saved;
                is_changed |=
                    std::mem::replace(&mut pieces[index].starts_in_register, starts) != starts;
            }
            if !is_changed {
                break;
            }
        }
    }

    fn place_loads(&self, pieces: &[Piece<'_>], piece: &Piece<'_>, free: &[i8], plan: &mut Plan) {
        let Span { value, from, to, .. } = piece.span;
        if piece.starts_in_register {
            let lacks = |link: &&Link| link.source.is_some_and(|it| !pieces[it].ends_in_register());
            plan.loads
                .extend(piece.links.iter().filter(lacks).map(|it| (Site::On(it.edge), it.value)));
        } else if piece.is_phi {
            plan.params_in_memory.push(value);
        }
        let mut stretch = piece.starts_in_register.then_some((from, from));
        for &point in piece.uses {
            stretch = match stretch {
                Some((start, last)) if !is_blocked(free, last, point) => Some((start, point)),
                _ => {
                    plan.held.extend(stretch);
                    plan.loads.push((Site::Before(point), value));
                    Some((point, point))
                }
            };
        }
        plan.held.extend(
            stretch.map(|(start, last)| (start, if piece.is_free_at_end { to } else { last })),
        );
    }

    /// Keeps the slot up to date at all times.
    fn stores_at_definitions(&self, pieces: &[Piece<'_>]) -> Vec<(Site, Value)> {
        let mut stores = Vec::new();
        for piece in pieces {
            let foreign = piece.links.iter().filter(|link| link.source.is_none());
            if piece.starts_in_register && foreign.clone().count() == piece.links.len() {
                stores.push((Site::Before(piece.span.from), piece.span.value));
            } else {
                stores.extend(foreign.map(|link| (Site::On(link.edge), link.value)));
            }
        }
        stores
    }

    /// Brings the slot up to date only where the web leaves its register.
    fn stores_on_leaving(&self, pieces: &mut [Piece<'_>], free: &[i8]) -> Vec<(Site, Value)> {
        // The last point before which a piece is still in the register that it started in.
        let leaves_at = |piece: &Piece<'_>| {
            let points = || [piece.span.from].into_iter().chain(piece.uses.iter().copied());
            let next = piece.uses.iter().copied().chain([piece.span.to + 1]);
            points().zip(next).find(|&(last, next)| is_blocked(free, last, next)).map(|gap| gap.0)
        };
        let exits: Vec<_> = pieces.iter().map(leaves_at).collect();
        let is_dirty =
            |pieces: &[Piece<'_>], link: &Link| link.source.is_none_or(|it| pieces[it].ends_dirty);
        let mut is_changed = true;
        for _ in 0..4 * SWEEPS {
            is_changed = false;
            for index in 0..pieces.len() {
                let is_entered_dirty =
                    pieces[index].links.iter().any(|link| is_dirty(pieces, link));
                let piece = &mut pieces[index];
                piece.starts_dirty |= piece.starts_in_register && is_entered_dirty;
                let ends_dirty = piece.starts_dirty && exits[index].is_none();
                is_changed |= std::mem::replace(&mut piece.ends_dirty, ends_dirty) != ends_dirty;
            }
            if !is_changed {
                break;
            }
        }
        if is_changed {
            return self.stores_at_definitions(pieces);
        }
        let mut stores = Vec::new();
        for (piece, exit) in pieces.iter().zip(exits) {
            if !piece.starts_in_register {
                let dirty = piece.links.iter().filter(|link| is_dirty(pieces, link));
                stores.extend(dirty.map(|link| (Site::On(link.edge), link.value)));
            } else if piece.starts_dirty {
                stores.extend(exit.map(|point| (Site::Before(point), piece.span.value)));
            }
        }
        stores
    }

    fn cost(&self, sites: &[(Site, Value)]) -> f32 {
        let frequency = |&(site, _): &(Site, Value)| match site {
            Site::On(edge) => self.frequencies.edge(edge),
            Site::Before(point) => self.frequency_at(point),
        };
        sites.iter().map(frequency).sum()
    }

    pub(super) fn frequency_at(&self, point: Point) -> f32 {
        let block = self.func.layout.inst_block(self.live.inst(point));
        block.map_or(0.0, |block| self.frequencies.block(block))
    }
}
