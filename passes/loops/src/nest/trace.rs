//! The one path that an iteration of a nest takes, if a guard rules out all others.

use clipo_analysis::{
    Access, Bound, Condition, Edge, Effects, Evolution, LoopBody, edges_of, is_word,
};
use cranelift_codegen::ir::types::{F32, F64};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Obstacle;
use crate::survey::{Check, Surroundings, UNCOUNTED};

/// The instructions of a nest, each of which is copied several times.
const MAX_INSTS: usize = 200;
const MAX_INNER_LOOPS: usize = 4;

pub(super) const BRANCHES: Obstacle = "it has a branch that cannot be decided before it starts";

/// What happens next on the path.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// An instruction that neither branches nor tests.
    Inst(Inst),
    /// The inner loop of this number starts an iteration,
    Enter(usize),
    /// may end,
    Test(usize),
    /// and goes round. The next event is the one that follows its end.
    Repeat(usize),
}

/// Where on the path something is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    /// The number of the inner loop that it is in.
    pub(super) inner: Option<usize>,
    /// That loop's test comes first, so it runs once less than the header does.
    pub(super) follows_test: bool,
}

/// A loop, with the test that ends it on a known iteration.
pub(super) struct Counted {
    pub(super) evolution: Evolution,
    pub(super) limit: Check,
    pub(super) bound: Bound,
}

pub(super) struct Inner {
    pub(super) counted: Counted,
    /// What the parameters of its header are at first, and on the next iteration.
    pub(super) firsts: Vec<Value>,
    pub(super) nexts: Vec<Value>,
}

pub(super) struct Trace {
    pub(super) events: Vec<(Event, Place)>,
    pub(super) inner: Vec<Inner>,
    /// What keeps an iteration on the path: each value, with whether it must be other than zero.
    pub(super) checks: Vec<(Value, bool, Place)>,
    /// Where each value of the path is defined.
    places: FxHashMap<Value, Place>,
    /// What the path passes to the parameters of blocks that are no headers.
    arguments: FxHashMap<Value, Value>,
}

impl Counted {
    pub(super) fn of(func: &Function, body: &LoopBody) -> Result<Self, Obstacle> {
        let evolution = Evolution::new(func, body, &FxHashSet::default());
        let certain = body.insts(func).filter(|&(block, _)| body.is_on_every_iteration(block));
        let checks = certain.filter_map(|(block, inst)| Check::of(func, body, block, inst));
        let limit_of = |check: Check| {
            let mut extensions = Vec::new();
            let conditions = check.exit.and(check.conditions(func, &evolution, &mut extensions))?;
            match &conditions[..] {
                [Condition::Bound(bound)] if bound.is_exact && extensions.is_empty() => {
                    Some((check, bound.clone()))
                }
                _ => None,
            }
        };
        // The loop's own test is the one that goes round, or else the first.
        let goes_round = |check: &Check| body.back_edges.iter().any(|it| it.branch == check.inst);
        let found = checks.filter_map(limit_of).min_by_key(|(check, _)| !goes_round(check));
        let (limit, bound) = found.ok_or(UNCOUNTED)?;
        Ok(Self { evolution, limit, bound })
    }

    pub(super) fn body(&self) -> &LoopBody {
        self.evolution.body()
    }
}

impl Trace {
    /// That of `outer`, whose inner loops are `children`.
    pub(super) fn of(
        cx: &Surroundings<'_>,
        outer: &Counted,
        children: &[&LoopBody],
    ) -> Result<Self, Obstacle> {
        if children.len() > MAX_INNER_LOOPS {
            return Err("it is too large");
        }
        let func = cx.code.func();
        let mut this = Self {
            events: Vec::new(),
            inner: Vec::new(),
            checks: Vec::new(),
            places: FxHashMap::default(),
            arguments: FxHashMap::default(),
        };
        let mut place = Place::default();
        let mut block = outer.body().header;
        for _ in 0..MAX_INSTS {
            let mut edge = this.follow(cx, outer, children, block, &mut place)?;
            if let Some(number) = place.inner
                && edge.to(func) == this.inner[number].counted.body().header
            {
                this.inner[number].nexts = this.arguments_of(func, edge);
                this.events.push((Event::Repeat(number), place));
                edge = this.inner[number].counted.limit.exit.expect("a limit is a branch");
                place = Place::default();
            }
            block = edge.to(func);
            let arguments = this.arguments_of(func, edge);
            let params = func.dfg.block_params(block).iter().copied();
            if block == outer.body().header && place.inner.is_none() {
                return Ok(this);
            } else if let Some(body) = children.iter().find(|it| it.header == block) {
                place = Place { inner: Some(this.inner.len()), follows_test: false };
                let counted = Counted::of(func, body)?;
                this.events.push((Event::Enter(this.inner.len()), place));
                this.inner.push(Inner { counted, firsts: arguments, nexts: Vec::new() });
                this.places.extend(params.map(|param| (param, place)));
            } else if !outer.body().contains(block) || outer.body().cfg.starts_cycle(block) {
                return Err(BRANCHES);
            } else {
                this.arguments.extend(params.zip(arguments));
            }
        }
        Err("it is too large")
    }

    /// Adds the instructions of `block`, and gives the edge by which the path goes on.
    fn follow(
        &mut self,
        cx: &Surroundings<'_>,
        outer: &Counted,
        children: &[&LoopBody],
        block: Block,
        place: &mut Place,
    ) -> Result<Edge, Obstacle> {
        let func = cx.code.func();
        let branch = func.layout.last_inst(block).expect("a block has a terminator");
        for inst in func.layout.block_insts(block).filter(|&inst| inst != branch) {
            self.add(func, outer.body(), (block, inst), *place)?;
        }
        let edges: Vec<_> = edges_of(func, block).take(2).collect();
        let InstructionData::Brif { arg: tested, .. } = func.dfg.insts[branch] else {
            return edges.first().copied().filter(|it| it.is_jump(func)).ok_or(BRANCHES);
        };
        let own = place.inner.map_or(outer, |number| &self.inner[number].counted);
        if let Some(exit) = own.limit.exit.filter(|it| it.branch == branch) {
            if let Some(number) = place.inner {
                self.events.push((Event::Test(number), *place));
                place.follows_test = true;
            }
            return Ok(edges[1 - exit.index as usize]);
        }
        // The path stays in its loop, keeps off cold blocks, and does not skip an inner loop.
        let merit = |edge: &Edge| {
            let to = edge.to(func);
            let leads_in = |it: &&LoopBody| own.body().cfg.dominators().dominates(to, it.header);
            let is_inward = to != own.body().header && children.iter().any(leads_in);
            let is_join = own.body().cfg.preds(to).len() > 1 && !own.body().cfg.starts_cycle(to);
            (own.body().contains(to), !cx.cold.contains(to), is_inward && !is_join)
        };
        let index = match merit(&edges[0]).cmp(&merit(&edges[1])) {
            std::cmp::Ordering::Equal => return Err(BRANCHES),
            order => usize::from(order.is_lt()),
        };
        self.checks.push((tested, index == 0, *place));
        Ok(edges[index])
    }

    fn add(
        &mut self,
        func: &Function,
        outer: &LoopBody,
        (block, inst): (Block, Inst),
        place: Place,
    ) -> Result<(), Obstacle> {
        if let Some((tested, wanted)) = Check::of(func, outer, block, inst).and_then(|it| it.tested)
        {
            self.checks.push((tested, wanted, place));
            return Ok(());
        }
        let results = func.dfg.inst_results(inst);
        let is_scalar = |&value: &Value| {
            let ty = func.dfg.value_type(value);
            is_word(ty) || ty == F32 || ty == F64
        };
        let is_plain = Effects::PINNED.contains(Effects::of(func, inst))
            || Access::of(func, inst).is_some_and(|access| !access.is_atomic);
        if !is_plain {
            return Err("it has a call, an atomic access or an instruction that may trap");
        } else if results.len() > 1
            || !results.iter().chain(func.dfg.inst_args(inst)).all(is_scalar)
        {
            return Err("it has vectors or 128-bit numbers");
        } else if self.events.len() >= MAX_INSTS {
            return Err("it is too large");
        }
        self.places.extend(results.iter().map(|&result| (result, place)));
        self.events.push((Event::Inst(inst), place));
        Ok(())
    }

    fn arguments_of(&self, func: &Function, edge: Edge) -> Vec<Value> {
        let values = edge.each_arg(func).map(|arg| arg.as_value().expect("there is no call"));
        values.map(|value| self.resolve(func, value)).collect()
    }

    /// `value`, without aliases and parameters that only hand it on.
    pub(super) fn resolve(&self, func: &Function, value: Value) -> Value {
        let value = func.dfg.resolve_aliases(value);
        self.arguments.get(&value).copied().unwrap_or(value)
    }

    /// Where a resolved value is defined, unless that is before the nest or in its header's parameters.
    pub(super) fn place_of(&self, value: Value) -> Option<Place> {
        self.places.get(&value).copied()
    }

    pub(super) fn insts(&self) -> impl Iterator<Item = (Inst, Place)> {
        self.events.iter().filter_map(|&(event, place)| match event {
            Event::Inst(inst) => Some((inst, place)),
            _ => None,
        })
    }

    /// The parameters of the inner loop `number`, each with its first value and its next.
    pub(super) fn params<'a>(
        &'a self,
        func: &'a Function,
        number: usize,
    ) -> impl Iterator<Item = [Value; 3]> + 'a {
        let Inner { counted, firsts, nexts } = &self.inner[number];
        let params = func.dfg.block_params(counted.body().header).iter();
        params.zip(firsts).zip(nexts).map(|((&param, &first), &next)| [param, first, next])
    }
}
