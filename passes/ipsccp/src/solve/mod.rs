//! The solver for a module: rounds, in each of which the functions with news run in parallel.
//!
//! Between rounds their outboxes are merged into the cells, in a fixed order, so the outcome does not
//! depend on threads. A function keeps its facts from round to round and reruns only the steps whose
//! inputs grew, and a round costs nothing for a function that sleeps. As every fact grows a bounded
//! number of times, the whole is linear in the size of the module, but for the queue's logarithm.

mod function;

use clipo_ir::{Module, Symbol, Symbols};
use clipo_manager::map_bodies;
use clipo_td_dsa::TdDsa;
use clipo_trouts::Trouts;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashSet;

use function::{Outbox, Shared};
pub(crate) use function::{Solver, World};

use crate::cells::{Cell, Layout};
use crate::fields::Fields;
use crate::flow::{Flow, StepId, Surroundings};
use crate::lattice::Fact;

/// A fact is widened once it has grown this often round a loop,
const WIDEN_AFTER_LAPS: u8 = 2;
/// or this often in any way.
const WIDEN_AFTER: u8 = 10;
/// A fact that has grown this often becomes [`Fact::Any`].
const GIVE_UP_AFTER: u8 = 20;
/// How many functions of a round go to one task. Waking a thread costs more than running a few.
const FUNCTIONS_PER_TASK: usize = 16;

/// All that is known of a module.
#[derive(Debug)]
pub(crate) struct Solution {
    pub(crate) layout: Layout,
    pub(crate) fields: Fields,
    pub(crate) cells: PrimaryMap<Cell, Fact>,
    /// By symbol, as are the next two.
    pub(crate) is_unwritten: Vec<bool>,
    /// Whether unknown code, or a call that is not followed, may call it once its address is taken.
    pub(crate) is_exposed: Vec<bool>,
    solvers: Vec<Option<Box<Solver>>>,
}

/// A link in the list of the steps that wait on a cell.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Waiter(u32);
entity_impl!(Waiter, "waiter");

#[derive(Clone, Copy, Default)]
struct CellHistory {
    first_waiter: PackedOption<Waiter>,
    growths: u8,
    has_grown_this_round: bool,
}

struct Rounds<'a> {
    symbols: &'a Symbols,
    solution: Solution,
    histories: SecondaryMap<Cell, CellHistory>,
    waiters: PrimaryMap<Waiter, (Symbol, StepId, PackedOption<Waiter>)>,
    /// The cells that grew in this round, with what they held before.
    grown: Vec<(Cell, Fact)>,
    /// The functions that run in the next round, whose solvers have moved here.
    awake: Vec<(Symbol, Box<Solver>)>,
    position_in_awake: Vec<u32>,
    /// Fields that some load found empty.
    awaited_fields: Vec<Cell>,
}

impl Solution {
    pub(crate) fn of(
        module: &Module,
        trouts: &Trouts,
        dsa: Option<&TdDsa>,
        assumes_written: bool,
    ) -> Self {
        let symbols = module.symbols();
        let all_symbols = || (0..symbols.capacity()).map(Symbol::new);
        let layout = Layout::of(symbols);
        let classes = dsa.map(|dsa| dsa.object_classes(module));
        let fields = Fields::find(module, trouts, classes.as_ref(), assumes_written, layout.len());
        let surroundings = Some(Surroundings { layout: &layout, fields: &fields, dsa });
        let mut solvers: Vec<_> = all_symbols().map(|_| None).collect();
        let prepare = |function, body| {
            Box::new(Solver::new(Flow::of(symbols, function, body, surroundings), symbols))
        };
        for (function, solver) in map_bodies(module, symbols.functions(), prepare) {
            solvers[function.index()] = Some(solver);
        }
        let is_unwritten = |s| symbols.data(s).is_some() && !trouts.users(s).is_written();
        let is_exposed = |s| {
            symbols.signature(s).is_some()
                && (symbols.is_visible_outside(s)
                    || dsa.is_none_or(|dsa| dsa.symbol_escapes(s) || dsa.is_callback(s)))
        };
        let mut is_exposed: Vec<_> = all_symbols().map(is_exposed).collect();
        let mut seen = FxHashSet::default();
        let lists = solvers.iter().flatten().flat_map(|solver| &solver.flow.unlisted_callees);
        for list in lists.filter(|list| seen.insert(list.as_ptr())) {
            list.iter().for_each(|callee| is_exposed[callee.index()] = true);
        }
        let cells = std::iter::repeat_n(Fact::Unreached, layout.len());
        let cells = cells.chain(fields.iter().map(|_| Fact::Unreached)).collect();
        let is_unwritten = all_symbols().map(is_unwritten).collect();
        let solution = Self { layout, fields, cells, is_unwritten, is_exposed, solvers };
        Rounds::new(symbols, solution).run()
    }

    pub(crate) fn flow(&self, function: Symbol) -> Option<&Flow> {
        Some(&self.solvers[function.index()].as_ref()?.flow)
    }

    pub(crate) fn world<'a>(&'a self, symbols: &'a Symbols) -> World<'a> {
        let Self { layout, cells, is_unwritten, .. } = self;
        World { symbols, shared: Some(Shared { layout, cells, is_unwritten }) }
    }

    /// Whether any execution may enter `function`.
    pub(crate) fn is_called(&self, function: Symbol) -> bool {
        let params = self.layout.interface(function).and_then(|cells| cells.params().next());
        params.is_some_and(|cell| self.cells[cell].is_reached())
    }

    /// Frees the functions' steps, in parallel if they are many.
    pub(crate) fn discard_flows(&mut self) {
        const MANY: usize = 256;
        if self.solvers.len() < MANY {
            self.solvers.fill_with(|| None);
        } else {
            let chunks = self.solvers.chunks_mut(FUNCTIONS_PER_TASK);
            clipo_ir::parallel::map(chunks, 1, |solvers| solvers.fill_with(|| None));
        }
    }
}

impl<'a> Rounds<'a> {
    fn new(symbols: &'a Symbols, solution: Solution) -> Self {
        Self {
            symbols,
            histories: SecondaryMap::with_capacity(solution.cells.len()),
            solution,
            waiters: PrimaryMap::new(),
            grown: Vec::new(),
            awake: Vec::new(),
            position_in_awake: vec![0; symbols.capacity()],
            awaited_fields: Vec::new(),
        }
    }

    fn run(mut self) -> Solution {
        let symbols = self.symbols;
        let initial: Vec<_> = self.solution.fields.iter().map(|(c, f)| (c, f.initial)).collect();
        initial.iter().for_each(|(cell, fact)| self.write(*cell, fact));
        for symbol in symbols.iter() {
            if symbols.is_visible_outside(symbol) {
                self.write(Layout::taken(symbol), &Fact::Any);
            }
            // Each function runs once at the start, if only to wait for a caller.
            self.rouse(symbol);
        }
        let mut outboxes = Vec::new();
        loop {
            self.publish();
            if !self.awake.is_empty() {
                self.round(&mut outboxes);
            } else if self.awaited_fields.is_empty() {
                return self.solution;
            } else {
                // No store can come before these loads, so they read arbitrary bytes.
                for field in std::mem::take(&mut self.awaited_fields) {
                    if !self.solution.cells[field].is_reached() {
                        self.write(field, &Fact::Any);
                    }
                }
            }
        }
    }

    /// Runs the functions that are awake. `outboxes` only saves allocating them anew.
    fn round(&mut self, outboxes: &mut Vec<Outbox>) {
        let tasks = self.awake.len().div_ceil(FUNCTIONS_PER_TASK);
        outboxes.resize_with(tasks.max(outboxes.len()), Outbox::default);
        let world = self.solution.world(self.symbols);
        let run = |(functions, outbox): (&mut [(Symbol, Box<Solver>)], &mut Outbox)| {
            for (function, solver) in functions {
                solver.run(&world, outbox);
                outbox.sign(*function);
            }
        };
        match tasks {
            0 => {}
            1 => run((&mut self.awake, &mut outboxes[0])),
            _ => {
                let tasks = self.awake.chunks_mut(FUNCTIONS_PER_TASK).zip(&mut *outboxes);
                clipo_ir::parallel::map(tasks, usize::MAX, run);
            }
        }
        for (function, solver) in self.awake.drain(..) {
            self.solution.solvers[function.index()] = Some(solver);
        }
        for outbox in &mut outboxes[..tasks] {
            for (cell, function, step) in outbox.signed_waits.drain(..) {
                let first = &mut self.histories[cell].first_waiter;
                *first = self.waiters.push((function, step, *first)).into();
                if self.solution.fields.get(cell).is_some() {
                    self.awaited_fields.push(cell);
                }
            }
            outbox.writes.drain(..).for_each(|(cell, fact)| self.write(cell, &fact));
        }
    }

    fn write(&mut self, cell: Cell, fact: &Fact) {
        let held = &mut self.solution.cells[cell];
        let mut grown = held.join(fact, self.symbols.target().pointer_type().bits());
        if let Some(field) = self.solution.fields.get(cell) {
            grown = field.as_loaded(grown);
        }
        if grown != *held {
            let before = std::mem::replace(held, grown);
            if !std::mem::replace(&mut self.histories[cell].has_grown_this_round, true) {
                self.grown.push((cell, before));
            }
        }
    }

    /// Widens the cells that grew, and wakes the steps that wait on them.
    fn publish(&mut self) {
        let width = self.symbols.target().pointer_type().bits();
        while let Some((cell, before)) = self.grown.pop() {
            let history = &mut self.histories[cell];
            let fact = &mut self.solution.cells[cell];
            history.has_grown_this_round = false;
            history.growths += 1;
            if history.growths > GIVE_UP_AFTER {
                *fact = Fact::Any;
            } else if history.growths > WIDEN_AFTER {
                *fact = fact.widened(&before, width);
            }
            let mut link = history.first_waiter;
            while let Some((function, step, next)) = link.expand().map(|link| self.waiters[link]) {
                self.rouse(function);
                self.awake[self.position_in_awake[function.index()] as usize].1.wake(step);
                link = next;
            }
            if let Some(symbol) = self.solution.layout.symbol_of(cell) {
                self.follow_address(symbol);
            }
        }
    }

    /// The program now holds the address of `symbol`, and so all that it leads to.
    fn follow_address(&mut self, symbol: Symbol) {
        for reloc in self.symbols.data(symbol).map_or(&[][..], |data| data.relocs()) {
            self.write(Layout::taken(reloc.target), &Fact::Any);
        }
        if self.solution.is_exposed[symbol.index()]
            && let Some(interface) = self.solution.layout.interface(symbol)
        {
            interface.params().for_each(|cell| self.write(cell, &Fact::Any));
        }
    }

    fn rouse(&mut self, function: Symbol) {
        if let Some(solver) = self.solution.solvers[function.index()].take() {
            self.position_in_awake[function.index()] = self.awake.len() as u32;
            self.awake.push((function, solver));
        }
    }
}
