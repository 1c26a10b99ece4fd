//! The solver within one function. It runs live steps, lowest first, until no fact grows.
//!
//! It only reads the cells. What it would add to them, and the cells that it waits on, go into its
//! [`Outbox`], so any number of functions can run at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use clipo_ir::{Symbol, Symbols};
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{GIVE_UP_AFTER, WIDEN_AFTER, WIDEN_AFTER_LAPS};
use crate::cells::{Cell, Layout};
use crate::flow::{Action, Flow, IndirectCall, Slot, Step, StepId};
use crate::lattice::Fact;
use crate::transfer;

/// What functions share, as it stood at the start of a round.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) cells: &'a PrimaryMap<Cell, Fact>,
    /// For each symbol, whether it is data that nothing writes.
    pub(crate) is_unwritten: &'a [bool],
}

/// All that a function's steps may consult.
#[derive(Clone, Copy)]
pub(crate) struct World<'a> {
    pub(crate) symbols: &'a Symbols,
    pub(crate) shared: Option<Shared<'a>>,
}

/// What a function has to tell the others.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub(super) writes: Vec<(Cell, Fact)>,
    /// Steps that must run again whenever a cell grows.
    waits: Vec<(Cell, StepId)>,
    /// Those of functions that have had their turn.
    pub(super) signed_waits: Vec<(Cell, Symbol, StepId)>,
}

impl Outbox {
    /// Ends the turn of `function`.
    pub(super) fn sign(&mut self, function: Symbol) {
        self.signed_waits.extend(self.waits.drain(..).map(|(cell, step)| (cell, function, step)));
    }
}

/// A function that is being solved.
#[derive(Debug)]
pub(crate) struct Solver {
    pub(crate) flow: Flow,
    queue: BinaryHeap<Reverse<StepId>>,
    /// The cells on which indirect calls already wait.
    dispatch_waits: FxHashSet<(Cell, StepId)>,
    pointer_width: u32,
}

impl World<'_> {
    fn cell(&self, cell: Cell) -> &Fact {
        self.shared.as_ref().map_or(&Fact::Any, |shared| &shared.cells[cell])
    }

    fn is_constant(&self, data: Symbol) -> bool {
        self.shared.is_some_and(|shared| shared.is_unwritten[data.index()])
            || self.symbols.data(data).is_some_and(|data| data.readonly)
    }

    /// What a call of `address` at `site` may reach, and whether that is all. Null is no function.
    pub(crate) fn callees(
        &self,
        site: &IndirectCall,
        address: &Fact,
    ) -> (SmallVec<[Symbol; 8]>, bool) {
        match address {
            Fact::Targets(targets) => (targets.members().into(), true),
            _ if address.as_constant() == Some(0) => (SmallVec::new(), true),
            _ => {
                let is_taken = |&callee: &Symbol| self.cell(Layout::taken(callee)).is_reached();
                (site.candidates.iter().copied().filter(is_taken).collect(), site.is_complete)
            }
        }
    }
}

impl Solver {
    /// A solver that will start at the first step.
    pub(crate) fn new(flow: Flow, symbols: &Symbols) -> Self {
        let pointer_width = symbols.target().pointer_type().bits();
        let (queue, dispatch_waits) = Default::default();
        let mut this = Self { flow, queue, dispatch_waits, pointer_width };
        if !this.flow.steps.is_empty() {
            this.reach(StepId::new(0));
        }
        this
    }

    /// Solves a function that shares no cells.
    pub(crate) fn alone(flow: Flow, symbols: &Symbols) -> Flow {
        let mut this = Self::new(flow, symbols);
        this.run(&World { symbols, shared: None }, &mut Outbox::default());
        this.flow
    }

    /// Has a live step run again.
    pub(super) fn wake(&mut self, id: StepId) {
        if !std::mem::replace(&mut self.flow.steps[id].is_queued, true) {
            self.queue.push(Reverse(id));
        }
    }

    fn reach(&mut self, id: StepId) {
        if !std::mem::replace(&mut self.flow.steps[id].is_live, true) {
            self.wake(id);
        }
    }

    pub(super) fn run(&mut self, world: &World<'_>, outbox: &mut Outbox) {
        while let Some(Reverse(mut id)) = self.queue.pop() {
            self.flow.steps[id].is_queued = false;
            while self.perform(id, world, outbox) {
                id = id.next();
                if std::mem::replace(&mut self.flow.steps[id].is_live, true) {
                    break;
                }
            }
        }
    }

    /// Runs one step, and says whether control goes on to the next.
    fn perform(&mut self, id: StepId, world: &World<'_>, outbox: &mut Outbox) -> bool {
        let step = self.flow.steps[id];
        self.flow.steps[id].is_linked = true;
        for operand in step.operands {
            self.read(operand, id, &step);
        }
        let [x, y, z] = self.flow.operands(&step);
        debug_assert!([x, y, z].iter().all(|operand| operand.is_reached()), "{step:?} is live");
        let mut receive = |cell| {
            if !step.is_linked && *world.cell(cell) != Fact::Any {
                outbox.waits.push((cell, id));
            }
            *world.cell(cell)
        };
        let fact = match step.action {
            Action::Compute { operation, has_two_results } => {
                let [first, second] = transfer::forward(operation, [x, y, z], self.pointer_width);
                if has_two_results && let Some(result) = step.result.expand() {
                    self.grow(result.next(), &second, false);
                }
                first
            }
            Action::Assume { condition, width } => transfer::assume(condition, x, y, width.into()),
            Action::Undo(operation) => transfer::backward(operation, x, y, z),
            Action::Load { encoding, offset, field } => {
                let in_field = field.expand().map_or(Fact::Any, receive);
                match x {
                    Fact::Data(address) if world.is_constant(address.symbol) => {
                        encoding.load(world.symbols, address, offset.into())
                    }
                    _ => in_field,
                }
            }
            Action::Move { .. } => *x,
            Action::Receive(cell) => receive(cell),
            Action::Send(cell) => {
                self.send(cell, x, world, outbox);
                return true;
            }
            Action::Overwrite { field, encoding } => {
                let is_zero = x.as_constant() == Some(0) && !x.is_inferred();
                self.send(field, &if is_zero { encoding.zero() } else { Fact::Any }, world, outbox);
                return true;
            }
            Action::Dispatch(site) => {
                return self.dispatch(id, &step, site as usize, world, outbox);
            }
            _ => return self.steer(&step),
        };
        if let Some(result) = step.result.expand() {
            self.grow(result, &fact, matches!(step.action, Action::Move { closes_loop: true }));
        }
        fact.is_reached()
    }

    /// Runs a step that only directs control.
    fn steer(&mut self, step: &Step) -> bool {
        let x = self.flow.fact(step.operands[0]);
        match step.action {
            Action::Require(truth) => x.truth() != Some(!truth),
            Action::Branch(otherwise) => {
                let truth = x.truth();
                if truth != Some(true) {
                    self.reach(otherwise);
                }
                truth != Some(false)
            }
            Action::Switch { first, count } => {
                let index = x.to_int(32);
                let cases = u64::from(count - 1);
                let default = (index.unsigned_bounds().1 >= cases).then_some(0);
                let chosen = (0..cases).filter(|&case| index.contains(case)).map(|case| case + 1);
                for edge in default.into_iter().chain(chosen) {
                    self.reach(self.flow.cases[first as usize + edge as usize]);
                }
                false
            }
            Action::Fork(other) => {
                self.reach(other);
                true
            }
            Action::Goto { target, .. } => {
                self.reach(self.flow.starts[target]);
                false
            }
            _ => false,
        }
    }

    fn dispatch(
        &mut self,
        id: StepId,
        step: &Step,
        index: usize,
        world: &World<'_>,
        outbox: &mut Outbox,
    ) -> bool {
        for arg in 0..self.flow.sites[index].args.len() {
            self.read(self.flow.sites[index].args[arg], id, step);
        }
        let site = &self.flow.sites[index];
        if !step.is_linked {
            outbox.waits.extend(site.candidates.iter().map(|&callee| (Layout::taken(callee), id)));
        }
        let (callees, is_complete) = world.callees(site, self.flow.fact(step.operands[0]));
        let unknown = if is_complete { Fact::Unreached } else { Fact::Any };
        let mut results = vec![unknown; site.results.len().max(1)];
        for callee in callees {
            match world.shared.and_then(|shared| shared.layout.interface(callee)) {
                Some(interface) if interface.serves(world.symbols, &site.signature) => {
                    for (index, cell) in interface.params().enumerate() {
                        let arg = site.args.get(index).copied().unwrap_or(Slot::ANY);
                        self.send(cell, self.flow.fact(arg), world, outbox);
                    }
                    for (result, cell) in results.iter_mut().zip(interface.results()) {
                        if self.dispatch_waits.insert((cell, id)) {
                            outbox.waits.push((cell, id));
                        }
                        *result = result.join(world.cell(cell), self.pointer_width);
                    }
                }
                interface => {
                    let params = interface.into_iter().flat_map(|interface| interface.params());
                    params.for_each(|cell| self.send(cell, &Fact::Any, world, outbox));
                    results.fill(Fact::Any);
                }
            }
        }
        for (position, fact) in results.iter().enumerate().take(site.results.len()) {
            self.grow(self.flow.sites[index].results[position], fact, false);
        }
        results.iter().all(Fact::is_reached)
    }

    fn send(&self, cell: Cell, fact: &Fact, world: &World<'_>, outbox: &mut Outbox) {
        let held = world.cell(cell);
        if !matches!(held, Fact::Any) && held != fact {
            outbox.writes.push((cell, *fact));
        }
    }

    /// Notes that the step `id` depends on `slot`.
    fn read(&mut self, slot: Slot, id: StepId, step: &Step) {
        let state = &mut self.flow.slots[slot];
        if state.is_fixed || matches!(state.fact, Fact::Any) {
            return;
        }
        state.was_read = true;
        if !step.is_linked {
            state.first_reader = self.flow.readers.push((id, state.first_reader)).into();
        }
    }

    /// Adds `fact` to `slot`, and wakes its readers if that is news.
    fn grow(&mut self, slot: Slot, fact: &Fact, is_round_loop: bool) {
        let state = &mut self.flow.slots[slot];
        if !state.fact.is_reached() {
            state.fact = *fact;
            return;
        }
        let mut grown = state.fact.join(fact, self.pointer_width);
        if grown == state.fact {
            return;
        }
        if !std::mem::take(&mut state.was_read) {
            state.fact = grown;
            return;
        }
        state.growths += 1;
        state.laps += u8::from(is_round_loop);
        if state.growths > GIVE_UP_AFTER {
            grown = Fact::Any;
        } else if state.growths > WIDEN_AFTER || is_round_loop && state.laps > WIDEN_AFTER_LAPS {
            grown = grown.widened(&state.fact, self.pointer_width);
        }
        state.fact = grown;
        let mut link = state.first_reader;
        while let Some((reader, next)) = link.expand().map(|link| self.flow.readers[link]) {
            self.wake(reader);
            link = next;
        }
    }
}
