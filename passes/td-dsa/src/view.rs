//! Questions about the values of one function.

use clipo_analysis::StridedInterval;
use clipo_dsgraph::Flags;
use clipo_ir::{Body, Symbol, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Value};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use crate::affine::AffineExprs;
use crate::bounds::ObjectBounds;
use crate::inclusion::{Inclusion, PointsTo};
use crate::modref::{CallEffects, modref_of};
use crate::program::Scope;
use crate::promises::Promises;
use crate::target::{Region, Target};
use crate::{Alias, Location, ModRef, TdDsa};

/// How many things [`FunctionView::partition`] compares in pairs before it lumps them together.
const MAX_COMPARED: usize = 192;

/// Questions about the values of one function. Making one costs a pass over the function, and each
/// alias query then takes constant time.
#[derive(Debug)]
pub struct FunctionView<'a> {
    scope: Option<Scope<'a>>,
    exprs: AffineExprs,
    /// Each value's position in `targets`, counted from 1.
    positions: SecondaryMap<Value, u32>,
    targets: Vec<Target<'a>>,
    inclusion: Option<&'a Inclusion>,
    sets: SecondaryMap<Value, Option<&'a PointsTo>>,
    promises: Promises,
}

impl<'a> FunctionView<'a> {
    pub(crate) fn new(
        analysis: &'a TdDsa,
        symbols: &Symbols,
        function: Symbol,
        body: &Body,
    ) -> Self {
        let scope = analysis.scope(function);
        let dfg = &body.func().dfg;
        let bounds = |param| {
            scope.map_or(ObjectBounds::UNBOUNDED, |scope| {
                scope.program.bounds.of_parameter(scope.member.function, param)
            })
        };
        let exprs = AffineExprs::new(function, body, symbols, bounds);
        let mut view = Self {
            scope,
            exprs,
            positions: SecondaryMap::new(),
            targets: Vec::new(),
            inclusion: analysis.inclusion.as_deref(),
            sets: SecondaryMap::new(),
            promises: Promises::of(symbols, function, body),
        };
        let Some(scope) = scope else { return view };
        view.positions.resize(dfg.num_values());
        // Earlier passes of the same task have made these.
        let mut recent = FxHashMap::default();
        for (from, to) in body.recent_copies() {
            recent.insert(to, recent.get(&from).copied().unwrap_or(from));
        }
        let older = |value| recent.get(&value).copied().unwrap_or(value);
        let original = |value| analysis.ancestry.value(function, older(value));
        let params = body.func().layout.blocks().flat_map(|block| dfg.block_params(block));
        for &value in params.chain(body.insts().flat_map(|inst| dfg.inst_results(inst))) {
            if let Some(set) = analysis.points_to(function, older(value)) {
                view.sets[value] = Some(set);
            }
            if let Some((anchor, spread)) =
                scope.locate_copy(&analysis.ancestry, original, body, value)
            {
                view.targets.push(scope.anchored(anchor).plus(spread));
                view.positions[value] = view.targets.len() as u32;
            }
        }
        view
    }

    /// Where `value` points. One that is only ever a number could be any constant address.
    fn target(&self, value: Value) -> Option<&Target<'a>> {
        let target = self.targets.get((self.positions[value] as usize).wrapping_sub(1));
        target.filter(|target| target.flags.contains(Flags::OBJECT))
    }

    fn call(&self, call: Inst) -> Option<CallEffects<'a>> {
        let scope = self.scope?;
        Some(scope.call(scope.local.site(call)?))
    }

    /// Whether two locations overlap, with their values as they stand at one moment.
    pub fn alias(&self, a: Location, b: Location) -> Alias {
        self.compare(a, b, true)
    }

    /// Whether they overlap at any two moments of one activation, such as on different iterations of a loop.
    pub fn alias_across_loops(&self, a: Location, b: Location) -> Alias {
        self.compare(a, b, false)
    }

    fn compare(&self, a: Location, b: Location, at_one_moment: bool) -> Alias {
        let extent = |size: u32| if size == Location::TO_THE_END { i64::MAX } else { size.into() };
        let shift = StridedInterval::constant(b.offset.wrapping_sub(a.offset));
        let is_near =
            |distance: StridedInterval| distance.plus(shift).meets(-extent(b.size), extent(a.size));
        let distance = self.exprs.distance(a.address, b.address, at_one_moment);
        if a.size == 0 || b.size == 0 || !is_near(distance) {
            return Alias::No;
        }
        if distance.as_constant().is_some() {
            return if distance.plus(shift) == StridedInterval::ZERO {
                Alias::Must
            } else {
                Alias::May
            };
        }
        let targets = self.target(a.address).zip(self.target(b.address));
        let sets = self.inclusion.zip(self.sets[a.address].zip(self.sets[b.address]));
        if !self.exprs.may_meet(a.address, b.address, is_near)
            || targets.is_some_and(|(a, b)| !a.may_meet(b, is_near))
            || sets.is_some_and(|(inclusion, (a, b))| !inclusion.may_meet(a, b, is_near))
            || self.promises.keep_apart(a, b)
        {
            return Alias::No;
        }
        Alias::May
    }

    /// What the callee of `call` may do to `location` before it returns or unwinds. This leaves out what
    /// a handler or a trap would see afterwards, and includes a collector and, for `setjmp`, everything.
    pub fn modref(&self, call: Inst, location: Location) -> ModRef {
        let found = modref_of(self.effects_on(call, location.address));
        // A second return of `setjmp` shows the function's own later stores.
        if self.call(call).is_none_or(|call| call.returns_twice) {
            return found;
        }
        let limit = self.promises.limit_on_others(location);
        ModRef { modifies: found.modifies && limit.modifies, reads: found.reads && limit.reads }
    }

    /// Whether the callee of `call` may free or resize what `value` points to.
    pub fn may_free(&self, call: Inst, value: Value) -> bool {
        self.effects_on(call, value).contains(Flags::FREED)
    }

    fn effects_on(&self, call: Inst, value: Value) -> Flags {
        match (self.call(call), self.target(value)) {
            (Some(call), Some(target)) => call.on(target),
            (Some(call), None) => call.on_anything(),
            (None, _) => Flags::EFFECTS,
        }
    }

    /// What the callee of `call` may do to any memory that outlives the call. Freeing, output and
    /// calls of unknown code modify; allocating a modest size does not. It says nothing of traps or termination.
    pub fn effects(&self, call: Inst) -> ModRef {
        self.call(call).map_or(ModRef::BOTH, |call| modref_of(call.anywhere()))
    }

    /// Whether unknown code, another thread or a collector may reach what `value` points to.
    pub fn escapes(&self, value: Value) -> bool {
        self.target(value).is_none_or(|target| target.flags.intersects(Flags::EXPOSED))
    }

    /// Whether what `value` points to may be reached from anywhere but this activation and the calls that
    /// it makes: from data, from unknown code, through a parameter or a result, or by another function of its SCC.
    pub fn outlives_frame(&self, value: Value) -> bool {
        self.escapes(value)
            || self.target(value).is_none_or(|target| !matches!(target.region, Region::Private(_)))
    }

    /// Whether another thread, a signal handler or a device may touch what `value` points to while
    /// this function runs.
    pub fn is_concurrent(&self, value: Value) -> bool {
        let found = self.scope.zip(self.target(value));
        found.is_none_or(|(scope, target)| scope.program.is_concurrent(target))
    }

    /// Whether `value` surely points into a stack slot or an allocation, and so to nothing read-only.
    pub fn is_allocated(&self, value: Value) -> bool {
        let others = Flags::GLOBAL | Flags::CODE | Flags::LIBRARY | Flags::UNKNOWN;
        self.target(value)
            .is_some_and(|it| it.flags.contains(Flags::OBJECT) && !it.flags.intersects(others))
    }

    /// Whether `value` may point into a data object.
    pub fn may_be_in_data(&self, value: Value) -> bool {
        self.target(value).is_none_or(|it| it.flags.intersects(Flags::GLOBAL | Flags::UNKNOWN))
    }

    /// Whether an address into what `value` points to may be held in memory.
    pub fn is_stored(&self, value: Value) -> bool {
        self.target(value).is_none_or(|target| {
            target.flags.intersects(Flags::STORED | Flags::EXPOSED | Flags::SHARED)
        })
    }

    /// Whether `a` and `b` may point into one object, or hold pieces of its address, at any moments.
    pub fn same_object(&self, a: Value, b: Value) -> bool {
        let known = |value| self.targets.get((self.positions[value] as usize).wrapping_sub(1));
        known(a).zip(known(b)).is_none_or(|(a, b)| a.may_share(b))
    }

    /// Whether the graphs alone have `a` and `b` pointing to objects, and to none in common.
    pub(crate) fn graph_keeps_apart(&self, a: Value, b: Value) -> bool {
        self.target(a).zip(self.target(b)).is_some_and(|(a, b)| !a.may_share(b))
    }

    /// For each location a small number, such that two with different numbers never overlap, across loops too.
    pub fn partition(&self, locations: &[Location]) -> Vec<u32> {
        let Some(targets) = locations
            .iter()
            .map(|location| self.target(location.address))
            .collect::<Option<Vec<_>>>()
        else {
            return vec![0; locations.len()];
        };
        // First by objects, which is cheap, and then within each group by bytes.
        let all: Vec<_> = (0..locations.len()).collect();
        let by_object =
            connect(&all, |at| targets[at].region, |a, b| targets[a].may_share(targets[b]));
        let overlap =
            |a: usize, b: usize| self.alias_across_loops(locations[a], locations[b]) != Alias::No;
        let groups = by_object.iter().flat_map(|group| connect(group, |at| locations[at], overlap));
        let mut numbers = vec![0; locations.len()];
        for (number, group) in (0..).zip(groups) {
            group.into_iter().for_each(|at| numbers[at] = number);
        }
        numbers
    }
}

/// Groups `items` so that those with one `key`, and those that `touch`, are together.
fn connect<K: std::hash::Hash + Eq>(
    items: &[usize],
    key: impl Fn(usize) -> K,
    touch: impl Fn(usize, usize) -> bool,
) -> Vec<Vec<usize>> {
    let mut leaders = Vec::new();
    let mut leader_of = FxHashMap::default();
    let mut position = |item| {
        *leader_of.entry(key(item)).or_insert_with(|| {
            leaders.push(item);
            leaders.len() - 1
        })
    };
    let positions: Vec<_> = items.iter().map(|&item| position(item)).collect();
    if leaders.len() > MAX_COMPARED {
        return vec![items.to_vec()];
    }
    let mut sets = UnionFind::<usize>::new(leaders.len());
    for (b, a) in (0..leaders.len()).flat_map(|b| (0..b).map(move |a| (b, a))) {
        if !sets.equiv(a, b) && touch(leaders[a], leaders[b]) {
            sets.union(a, b);
        }
    }
    let mut groups = vec![Vec::new(); leaders.len()];
    items
        .iter()
        .zip(positions)
        .for_each(|(&item, position)| groups[sets.find_mut(position)].push(item));
    groups.retain(|group| !group.is_empty());
    groups
}
