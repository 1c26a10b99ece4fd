//! Propagates points-to sets along constraints, which may be added at any time.
//!
//! Memory is *cells*: for each object, a variable for each distinct range that is loaded, and for each
//! that is stored. A store's cell flows into the cell of every load that it overlaps.
//!
//! Invariant: what a pooled object holds is pooled too, and a load from a writable one has the pool.

use std::collections::VecDeque;

use clipo_analysis::StridedInterval;
use clipo_ir::{Symbol, TypeTag};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, entity_impl};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sets::{Object, PointsTo};

/// A set that would have more members sends them all to the pool.
const MAX_MEMBERS: usize = 48;
/// Until this many steps have been taken, which is enough for a small program, it may have more.
const EARLY_STEPS: usize = 1 << 21;
const MAX_MEMBERS_EARLY: usize = 256;
/// An object that is loaded, or stored, in more ways than this goes to the pool too.
const MAX_CELLS: usize = 512;

/// Something that has a points-to set.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Var(u32);
entity_impl!(Var, "var");

/// What is accessed, counted from an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Extent<'m> {
    pub(super) offsets: StridedInterval,
    pub(super) size: u64,
    pub(super) tag: Option<&'m TypeTag>,
}

/// What is done with a variable.
#[derive(Clone, Copy)]
pub(super) enum Use<'m> {
    /// It goes to another, plus any of these offsets.
    Flow(Var, StridedInterval),
    /// It is the address of a load into this variable.
    Load(Var, Extent<'m>),
    /// It is the address of a store of this variable, or else of a number.
    Store(Option<Var>, Extent<'m>),
    /// It goes to the pool.
    Escape,
    /// It is the target of the call with this number.
    Call(u32),
}

/// What an object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Writable,
    Readonly,
    Function(Symbol),
}

/// News that needs more constraints.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Event {
    /// A call may go to this object, or with none to the pool.
    Calls(u32, Option<Object>),
    /// Unknown code may call this function.
    Escapes(Symbol),
}

#[derive(Default)]
struct VarData<'m> {
    set: PointsTo,
    uses: Vec<Use<'m>>,
    /// What a fresh block is called from here on.
    name_of_fresh: Option<Object>,
    is_saturated: bool,
    escapes: bool,
    is_queued: bool,
}

struct ObjectData<'m> {
    kind: Kind,
    /// Those of loads, then those of stores.
    cells: [Vec<(Extent<'m>, Var)>; 2],
}

pub(super) struct Solver<'m> {
    vars: PrimaryMap<Var, VarData<'m>>,
    objects: PrimaryMap<Object, ObjectData<'m>>,
    pooled: EntitySet<Object>,
    cells: FxHashMap<(Object, Extent<'m>, bool), Var>,
    /// The flows that solving has added, with whether each loses offsets.
    flows: FxHashSet<(Var, Var, bool)>,
    queue: VecDeque<Var>,
    newly_pooled: Vec<Object>,
    events: Vec<Event>,
    reported: FxHashSet<Event>,
    word: u32,
    /// No address is stored or loaded in part.
    has_whole_pointers: bool,
    /// How many steps have been taken.
    pub(super) work: usize,
}

impl<'m> Solver<'m> {
    pub(super) fn new(word: u32, has_whole_pointers: bool) -> Self {
        let mut solver = Self {
            vars: PrimaryMap::new(),
            objects: PrimaryMap::new(),
            pooled: EntitySet::new(),
            cells: FxHashMap::default(),
            flows: FxHashSet::default(),
            queue: VecDeque::new(),
            newly_pooled: Vec::new(),
            events: Vec::new(),
            reported: FxHashSet::default(),
            word,
            has_whole_pointers,
            work: 0,
        };
        let fresh = solver.object(Kind::Readonly);
        debug_assert_eq!(fresh, Object::FRESH);
        solver
    }

    pub(super) fn var(&mut self) -> Var {
        self.vars.push(VarData::default())
    }

    pub(super) fn object(&mut self, kind: Kind) -> Object {
        self.objects.push(ObjectData { kind, cells: Default::default() })
    }

    pub(super) fn kind(&self, object: Object) -> Kind {
        self.objects[object].kind
    }

    /// Makes the fresh blocks that reach `var` an object of their own.
    pub(super) fn name_fresh_blocks(&mut self, var: Var) {
        self.vars[var].name_of_fresh = Some(self.object(Kind::Writable));
    }

    pub(super) fn add_use(&mut self, var: Var, usage: Use<'m>) {
        self.vars[var].uses.push(usage);
        let PointsTo { members, has_pool } = &self.vars[var].set;
        if *has_pool || !members.is_empty() {
            self.enqueue(var);
        }
    }

    /// Adds a flow that may be asked for many times.
    pub(super) fn connect(&mut self, from: Var, to: Var, loses_offsets: bool) {
        if self.flows.insert((from, to, loses_offsets)) {
            let shift = if loses_offsets { StridedInterval::ANY } else { StridedInterval::ZERO };
            self.vars[from].uses.push(Use::Flow(to, shift));
            let set = self.vars[from].set.clone();
            self.apply(&set, Use::Flow(to, shift));
        }
    }

    pub(super) fn add_member(&mut self, var: Var, object: Object, offsets: StridedInterval) {
        let data = &mut self.vars[var];
        let object = data.name_of_fresh.filter(|_| object == Object::FRESH).unwrap_or(object);
        if data.is_saturated {
            return self.pool(object);
        }
        if !data.set.add(object, offsets, self.word) {
            return;
        }
        if data.set.members.len()
            > if self.work < EARLY_STEPS { MAX_MEMBERS_EARLY } else { MAX_MEMBERS }
        {
            data.is_saturated = true;
            data.set.has_pool = true;
            std::mem::take(&mut data.set.members).iter().for_each(|old| self.pool(old.object));
        }
        self.enqueue(var);
    }

    pub(super) fn add_pool(&mut self, var: Var) {
        if !std::mem::replace(&mut self.vars[var].set.has_pool, true) {
            self.enqueue(var);
        }
    }

    /// Gives up on `object`. A fresh block has no name yet, and so is just outside memory.
    pub(super) fn pool(&mut self, object: Object) {
        if object != Object::FRESH && self.pooled.insert(object) {
            self.newly_pooled.push(object);
        }
    }

    /// Says what `object` holds from the start, even if it is read-only.
    pub(super) fn initialize(&mut self, object: Object, extent: Extent<'m>, value: Var) {
        let cell = self.cell(object, extent, true);
        self.connect(value, cell, false);
    }

    /// Propagates until there is news, nothing is left, or `limit` steps have been taken.
    pub(super) fn next_event(&mut self, limit: usize) -> Option<Event> {
        while self.work < limit {
            if let Some(event) = self.events.pop() {
                return Some(event);
            }
            if let Some(object) = self.newly_pooled.pop() {
                self.drain(object);
                continue;
            }
            let var = self.queue.pop_front()?;
            self.vars[var].is_queued = false;
            let set = self.vars[var].set.clone();
            for index in 0..self.vars[var].uses.len() {
                self.apply(&set, self.vars[var].uses[index]);
            }
        }
        None
    }

    /// The set of each variable, the kind of each object, and those that are pooled.
    pub(super) fn finish(self) -> (Vec<PointsTo>, Vec<Kind>, EntitySet<Object>) {
        let sets = self.vars.into_iter().map(|(_, data)| data.set).collect();
        (sets, self.objects.values().map(|data| data.kind).collect(), self.pooled)
    }

    fn enqueue(&mut self, var: Var) {
        if !std::mem::replace(&mut self.vars[var].is_queued, true) {
            self.queue.push_back(var);
        }
    }

    fn report(&mut self, event: Event) {
        if self.reported.insert(event) {
            self.events.push(event);
        }
    }

    pub(super) fn escape(&mut self, var: Var) {
        if !std::mem::replace(&mut self.vars[var].escapes, true) {
            self.add_use(var, Use::Escape);
        }
    }

    fn apply(&mut self, set: &PointsTo, usage: Use<'m>) {
        self.work += 1 + set.members.len();
        if set.has_pool {
            self.apply_to_pool(usage);
        }
        for member in &set.members {
            let object = member.object;
            let is_writable = self.objects[object].kind == Kind::Writable;
            let at = |extent: Extent<'m>| Extent {
                offsets: member.offsets.plus(extent.offsets),
                ..extent
            };
            match usage {
                Use::Flow(to, shift) => self.add_member(to, object, member.offsets.plus(shift)),
                Use::Escape => self.pool(object),
                Use::Call(call) => self.report(Event::Calls(call, Some(object))),
                _ if is_writable && self.pooled.contains(object) => self.apply_to_pool(usage),
                Use::Load(to, extent) => {
                    let cell = self.cell(object, at(extent), false);
                    self.connect(cell, to, false);
                }
                Use::Store(from, extent) if is_writable => {
                    let cell = self.cell(object, at(extent), true);
                    from.inspect(|&from| self.connect(from, cell, false));
                }
                Use::Store(..) => {}
            }
        }
    }

    fn apply_to_pool(&mut self, usage: Use<'m>) {
        match usage {
            Use::Flow(to, _) | Use::Load(to, _) => self.add_pool(to),
            Use::Store(Some(from), _) => self.escape(from),
            Use::Call(call) => self.report(Event::Calls(call, None)),
            Use::Store(None, _) | Use::Escape => {}
        }
    }

    /// Restores the invariant for an object that has just been pooled.
    fn drain(&mut self, object: Object) {
        let [loads, stores] = self.objects[object].cells.clone();
        stores.iter().for_each(|&(_, cell)| self.escape(cell));
        match self.objects[object].kind {
            Kind::Writable => loads.iter().for_each(|&(_, cell)| self.add_pool(cell)),
            Kind::Function(function) => self.report(Event::Escapes(function)),
            Kind::Readonly => {}
        }
    }

    fn cell(&mut self, object: Object, extent: Extent<'m>, is_store: bool) -> Var {
        if let Some(&cell) = self.cells.get(&(object, extent, is_store)) {
            return cell;
        }
        let cell = self.var();
        self.cells.insert((object, extent, is_store), cell);
        let own = &mut self.objects[object].cells[usize::from(is_store)];
        own.push((extent, cell));
        if own.len() > MAX_CELLS {
            self.pool(object);
        }
        for index in 0..self.objects[object].cells[usize::from(!is_store)].len() {
            let other = self.objects[object].cells[usize::from(!is_store)][index];
            match is_store {
                true => self.meet((extent, cell), other),
                false => self.meet(other, (extent, cell)),
            }
        }
        cell
    }

    fn meet(&mut self, (stored, from): (Extent<'m>, Var), (loaded, to): (Extent<'m>, Var)) {
        self.work += 1;
        let distance = loaded.offsets.plus(stored.offsets.times(-1));
        if !distance.meets(-(loaded.size as i64), stored.size as i64)
            || stored.tag.zip(loaded.tag).is_some_and(|(a, b)| !a.may_alias(b))
        {
            return;
        }
        self.connect(from, to, false);
        // Even a number, if it overwrites part of an address, moves that within its object.
        let amounts = [distance.divisor(), stored.size, loaded.size];
        let lines_up = amounts.iter().all(|amount| amount.is_multiple_of(self.word.into()));
        if !lines_up && !self.has_whole_pointers {
            self.connect(to, to, true);
        }
    }
}
