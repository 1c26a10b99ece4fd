//! The pass over a function's instructions, which gives each address a cell.
//!
//! ```text
//! v1 = stack_addr ss0        n0: stack    v1
//! v2 = load v1+8        =>     8..16 -> n1
//! store v0, v2               n1: modified v2
//! ```

mod calls;

use clipo_analysis::{Access, Arithmetic, Base, Origin, StridedInterval, observed_slots};
use clipo_dsgraph::{AccessTypes, Cell, Flags, Graph, Interface, Join};
use clipo_ir::{Assumption, Body, Symbol, Symbols};
use clipo_manager::Options;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    BlockArg, Function, Inst, InstructionData, Opcode, StackSlot, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::choices::Choices;
use crate::demand::Demand;
use crate::globals::{number_flags, symbol_cell};
use crate::written::written_first;
use crate::{IndexedCell, LocalGraph, Shape};

const SLOT: Flags = Flags::STACK.union(Flags::MEMORY).union(Flags::UNINITIALIZED);

/// How much an operand of a sum looks like its base. A wrong guess costs only precision.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Index,
    #[default]
    Either,
    Dereferenced,
    Object,
}

pub(crate) struct Builder<'a> {
    function: Symbol,
    body: &'a Body,
    func: &'a Function,
    symbols: &'a Symbols,
    arithmetic: &'a Arithmetic,
    demand: Demand,
    pointer: Type,
    calls_are_indirect: bool,
    shape: Shape,
    /// Where returned values go. A declared allocator shows its callers other cells.
    returns: Vec<Cell>,
    sites: Vec<(Inst, u32)>,
    /// The results of each `try_call`, which reach block parameters rather than values.
    try_results: FxHashMap<Inst, Interface>,
    written_first: SmallVec<[Base; 8]>,
    choices: Choices,
    cells: SecondaryMap<Value, Option<Cell>>,
    spreads: FxHashMap<Value, StridedInterval>,
    roles: SecondaryMap<Value, Role>,
    slots: SecondaryMap<StackSlot, Option<Cell>>,
    dynamic_slots: Option<Cell>,
    reads_own_frame: bool,
}

impl<'a> Builder<'a> {
    pub(crate) fn build(
        function: Symbol,
        body: &Body,
        symbols: &Symbols,
        options: &Options,
    ) -> LocalGraph {
        let pointer = symbols.target().pointer_type();
        let arithmetic = Arithmetic::of(symbols, function, body);
        let demand = Demand::new(body, symbols, &arithmetic);
        let mut builder = Builder {
            function,
            body,
            func: body.func(),
            symbols,
            arithmetic: &arithmetic,
            written_first: written_first(body, symbols, &arithmetic),
            choices: Choices::new(body, &arithmetic, &demand),
            demand,
            pointer,
            calls_are_indirect: options.has("indirect-calls"),
            shape: Shape {
                graph: Graph::for_module(symbols),
                interface: Interface::default(),
                sites: Vec::new(),
                calls: Vec::new(),
                joins: Vec::new(),
                synchronizes: false,
                calls_unknown: false,
            },
            returns: Vec::new(),
            sites: Vec::new(),
            try_results: FxHashMap::default(),
            cells: SecondaryMap::with_capacity(body.func().dfg.num_values()),
            spreads: FxHashMap::default(),
            roles: SecondaryMap::new(),
            slots: SecondaryMap::new(),
            dynamic_slots: None,
            reads_own_frame: false,
        };
        builder.visit_all();
        let Builder { mut shape, cells, spreads, slots, sites, .. } = builder;
        if options.has("no-fields") {
            let nodes: Vec<_> = shape.graph.nodes().collect();
            nodes.into_iter().for_each(|node| shape.graph.mark(node.into(), Flags::FOLDED));
        }
        LocalGraph::compacted(shape, cells, spreads, slots, sites)
    }

    fn visit_all(&mut self) {
        let func = self.func;
        let blocks = self.arithmetic.blocks();
        self.enter();
        for (position, &block) in blocks.iter().enumerate() {
            for &param in func.dfg.block_params(block) {
                if position != 0 && self.demand.is_needed(param) {
                    let cell = self.define_fresh(param, Flags::empty());
                    self.define(param, IndexedCell { cell, spread: self.choices.spread(param) });
                }
            }
            func.layout.block_insts(block).for_each(|inst| self.visit(inst));
        }
        for &param in blocks.iter().flat_map(|&block| func.dfg.block_params(block)) {
            self.receive_arguments(param);
        }
        if let Some(limit) = self.body.stack_limit_symbol() {
            let cell = symbol_cell(&mut self.shape.graph, self.symbols, limit);
            self.shape.graph.mark(cell, Flags::ESCAPED | Flags::READ);
        }
        if self.reads_own_frame {
            // It may find arguments that its signature lacks, as a variadic function does. A call that
            // passes any does not fit, and so mixes them with this extra parameter.
            let others = self.shape.graph.add_node(Flags::ESCAPED);
            self.shape.interface.inputs.push(Some(others));
        }
        if let Some(cell) = self.dynamic_slots.filter(|_| self.reads_own_frame) {
            self.shape.graph.mark(cell, Flags::ESCAPED);
        }
        // A collector, a debugger or a stack walker is unknown code.
        let observed = observed_slots(self.body);
        for slot in func.sized_stack_slots.keys() {
            if self.reads_own_frame || observed.contains(slot) {
                let cell = self.slot(slot);
                self.shape.graph.mark(cell, Flags::ESCAPED);
            }
        }
    }

    fn receive_arguments(&mut self, param: Value) {
        let Some(cell) = self.cells[param] else { return };
        for (arg, branch) in self.arithmetic.arguments(param) {
            let result =
                |index: u32| *self.try_results.get(&branch)?.outputs.get(index as usize)?;
            match arg {
                BlockArg::Value(value) => self.receive(param, cell, value),
                BlockArg::TryCallRet(index) if let Some(result) = result(index) => {
                    self.shape.graph.unify(cell, result);
                }
                _ => self.shape.graph.mark(cell, Flags::FROM_OUTSIDE),
            }
        }
    }

    fn receive(&mut self, param: Value, cell: Cell, value: Value) {
        let spread = self.spreads.get(&value).copied().unwrap_or(StridedInterval::ZERO);
        match self.cells[value].zip(self.choices.distance(self.body, param, value, spread)) {
            Some((own, distance)) => {
                let place = self.shape.graph.shift(cell, distance);
                self.shape.graph.unify(place, own);
            }
            None => self.flow(value, cell),
        }
    }

    fn visit(&mut self, inst: Inst) {
        let func = self.func;
        let dfg = &self.func.dfg;
        let opcode = dfg.insts[inst].opcode();
        let results = dfg.inst_results(inst);
        if let Some(access) = Access::of(func, inst) {
            return self.access(access, opcode);
        }
        if let Some(call) = self.body.call(inst) {
            return self.call(inst, call);
        }
        if opcode == Opcode::Return {
            for (position, &value) in dfg.inst_args(inst).iter().enumerate() {
                self.flow(value, self.returns[position]);
            }
        } else if let Some(sources) = Arithmetic::sources(func, inst) {
            self.compute(opcode, sources, results);
        } else if let Some(cell) = self.object_address(inst) {
            self.roles[results[0]] = Role::Object;
            self.define(results[0], cell.into());
        } else if !matches!(opcode, Opcode::Jump | Opcode::Trap | Opcode::Nop) {
            // The frame, the pinned register, another stack, a fence, or an opcode newer than this code.
            self.reads_own_frame |=
                matches!(opcode, Opcode::GetFramePointer | Opcode::GetStackPointer);
            self.shape.synchronizes |=
                opcode.other_side_effects() || opcode.can_load() || opcode.can_store();
            self.shape.calls_unknown |= opcode == Opcode::StackSwitch;
            dfg.inst_args(inst).iter().for_each(|&arg| self.escape(arg));
            results.iter().for_each(|&result| _ = self.define_fresh(result, Flags::FROM_OUTSIDE));
        }
    }

    fn object_address(&mut self, inst: Inst) -> Option<Cell> {
        let (cell, offset) = match self.func.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                (self.slot(stack_slot), offset.into())
            }
            InstructionData::DynamicStackAddr { .. } => {
                let graph = &mut self.shape.graph;
                (
                    *self.dynamic_slots.get_or_insert_with(|| {
                        graph.add_node(SLOT | Flags::FOLDED | Flags::READ_UNWRITTEN)
                    }),
                    0,
                )
            }
            InstructionData::FuncAddr { func_ref, .. } => {
                let cell = self.shape.graph.add_node(Flags::empty());
                self.shape.graph.add_function(cell, self.body.callee_symbol(func_ref));
                (cell, 0)
            }
            _ => {
                let (symbol, offset) = self.body.address_taken(inst)?;
                (symbol_cell(&mut self.shape.graph, self.symbols, symbol), offset)
            }
        };
        Some(self.shape.graph.shift(cell, offset))
    }

    fn access(&mut self, access: Access, opcode: Opcode) {
        let place = self
            .address(access.address)
            .plus(&mut self.shape.graph, StridedInterval::constant(access.offset));
        let mut effects = Flags::empty();
        effects.set(Flags::READ, access.reads());
        effects.set(Flags::MODIFIED, access.writes());
        // The instruction's offset may be the address, and its operand an index.
        let is_displaced = self.roles[access.address] != Role::Object
            && Origin::of_constant(access.offset, self.pointer) != Origin::Number
            && !self.symbols.assumes(Assumption::NoConstantAddresses);
        effects.set(Flags::DISPLACED, is_displaced);
        self.shape.graph.mark(place.cell, effects);
        self.shape.synchronizes |= access.is_atomic;

        let word = self.pointer.bytes();
        if access.size < word && self.symbols.assumes(Assumption::WholePointers) {
            // It moves a number, and so needs no field.
            let held = if access.writes() { Flags::HOLDS_NUMBERS } else { Flags::empty() };
            return self.shape.graph.mark(place.cell, held);
        }
        let loaded = access.loaded.filter(|&value| self.demand.is_needed(value));
        let is_plain =
            |value| !self.arithmetic.may_carry(value) && self.origin(value) == Origin::Number;
        if loaded.is_none() && place.spread.stride != 0 {
            // No address moves, so the index need not cost the node its fields.
            let is_ragged =
                place.spread.span.is_none() && !place.spread.stride.is_multiple_of(word.into());
            match access.stored {
                None => return,
                Some(value) if is_plain(value) && is_ragged => {
                    return self.shape.graph.mark(place.cell, self.shape.graph.smeared());
                }
                Some(_) => {}
            }
        }
        let carried = access.stored.filter(|&value| self.arithmetic.may_carry(value));
        let carried = carried.map(|value| self.operand(value));
        let link = place.link(
            &mut self.shape.graph,
            access.size as i32,
            AccessTypes::of(access.ty),
            carried,
        );
        if let (Some(value), None) = (access.stored, carried) {
            self.flow(value, link);
        }
        let is_swapped = access
            .flags
            .explicit_endianness()
            .is_some_and(|order| order != self.symbols.target().endianness());
        let value_type =
            access.loaded.or(access.stored).map(|value| self.func.dfg.value_type(value));
        // What is there may be a piece of an address, or an address in disguise.
        if access.size < word
            || is_swapped
            || value_type != Some(access.ty)
            || opcode == Opcode::AtomicRmw
        {
            self.shape.graph.mark(link, Flags::TORN);
        }
        if let Some(value) = loaded {
            self.define(value, link.into());
        }
    }

    fn compute(&mut self, opcode: Opcode, sources: &[Value], results: &[Value]) {
        let Some(&result) = results.first() else { return };
        let source = |index: usize| self.func.dfg.resolve_aliases(sources[index]);
        let ty = self.func.dfg.value_type(result);
        let is_sum = matches!(opcode, Opcode::Iadd | Opcode::Isub) && ty == self.pointer;
        if !results.iter().any(|&result| self.demand.is_needed(result)) {
            return;
        }
        let place = match opcode {
            _ if is_sum => self.sum(result, source(0), source(1), opcode == Opcode::Isub),
            Opcode::Select | Opcode::SelectSpectreGuard => {
                let cell = self.shape.graph.add_node(Flags::empty());
                (0..2).for_each(|index| {
                    self.receive(result, cell, self.func.dfg.resolve_aliases(sources[index]))
                });
                Some(IndexedCell { cell, spread: self.choices.spread(result) })
            }
            Opcode::Bitcast
                if !ty.is_vector() && !self.func.dfg.value_type(source(0)).is_vector() =>
            {
                Some(self.place(source(0)))
            }
            _ => None,
        };
        let place = place.unwrap_or_else(|| {
            self.roles[result] = Role::Index;
            self.scramble(sources).into()
        });
        // Only in a sum is a large constant likely to be the base, rather than a mask or a seed.
        let origins =
            sources.iter().map(|&source| self.origin(self.func.dfg.resolve_aliases(source)));
        match origins.max().filter(|_| self.roles[result] != Role::Object) {
            None | Some(Origin::Number) => {}
            Some(Origin::Address) if is_sum => {
                self.shape.graph.mark(place.cell, Flags::FROM_OUTSIDE)
            }
            Some(_) => self.shape.graph.mark(place.cell, Flags::DISPLACED),
        }
        results.iter().for_each(|&result| self.define(result, place));
    }

    /// Where `a + b` or `a - b` points, unless neither looks like an address.
    fn sum(&mut self, result: Value, a: Value, b: Value, subtracts: bool) -> Option<IndexedCell> {
        let role = |value| match self.roles[value] {
            _ if !self.arithmetic.may_carry(value) => None,
            role if self.demand.is_dereferenced(value) => Some(role.max(Role::Dereferenced)),
            role => Some(role),
        };
        let (base, index) = if subtracts || role(a) >= role(b) { (a, b) } else { (b, a) };
        let base_role = role(base).filter(|&role| role != Role::Index)?;
        let index_role = role(index);
        self.roles[result] = base_role;
        let place = self.place(base);
        if index_role.is_some() {
            let base = place.cell;
            let index = self.place(index).cell;
            if subtracts {
                self.shape.graph.mark(index, Flags::SCRAMBLED);
                if index_role != Some(Role::Index) {
                    self.roles[result] = Role::Either;
                }
            } else if (base_role, index_role) == (Role::Either, Some(Role::Either)) {
                let to = self.shape.graph.add_node(Flags::empty());
                self.shape.joins.push(Join { from: base, to, rival: index });
                self.shape.joins.push(Join { from: index, to, rival: base });
                return Some(to.into());
            }
            self.shape.joins.push(Join { from: index, to: base, rival: base });
        }
        let steps = self.arithmetic.interval(index);
        Some(place.plus(&mut self.shape.graph, if subtracts { steps.times(-1) } else { steps }))
    }

    /// The cell of a value that is some unknown function of `sources`.
    fn scramble(&mut self, sources: &[Value]) -> Cell {
        let mut cells =
            sources.iter().filter_map(|&source| self.cells[self.func.dfg.resolve_aliases(source)]);
        let graph = &mut self.shape.graph;
        let first = cells.next().unwrap_or_else(|| graph.add_node(Flags::empty()));
        graph.mark(first, Flags::TORN);
        cells.for_each(|cell| graph.unify(first, cell));
        first
    }

    /// How much like an address the constants are that `value` is made from.
    fn origin(&self, value: Value) -> Origin {
        match self.symbols.assumes(Assumption::NoConstantAddresses) {
            true => Origin::Number,
            false => self.arithmetic.origin(value),
        }
    }

    fn define(&mut self, value: Value, place: IndexedCell) {
        self.cells[value] = Some(place.cell);
        if place.spread != StridedInterval::ZERO {
            self.spreads.insert(value, place.spread);
        }
    }

    /// Gives `value` a node of its own. A value narrower than an address can hold only a piece of one.
    fn define_fresh(&mut self, value: Value, mut flags: Flags) -> Cell {
        if self.func.dfg.value_type(value).bytes() < self.pointer.bytes() {
            flags |= Flags::TORN;
        }
        let cell = self.shape.graph.add_node(flags);
        self.define(value, cell.into());
        cell
    }

    /// Where `value` points. A number gets a new node each time, so nothing is unified through it.
    fn place(&mut self, value: Value) -> IndexedCell {
        let value = self.func.dfg.resolve_aliases(value);
        match self.cells[value] {
            Some(cell) => IndexedCell {
                cell,
                spread: self.spreads.get(&value).copied().unwrap_or(StridedInterval::ZERO),
            },
            None => {
                debug_assert!(
                    !self.arithmetic.may_carry(value),
                    "{value} is needed, and defined by now"
                );
                self.shape.graph.add_node(number_flags(self.origin(value))).into()
            }
        }
    }

    /// Like [`place`](Self::place), for a value that is used as an address. A constant one is outside memory.
    fn address(&mut self, value: Value) -> IndexedCell {
        let place = self.place(value);
        if self.cells[value].is_none() {
            self.shape.graph.mark(place.cell, Flags::FROM_OUTSIDE);
        }
        place
    }

    /// The cell of a value that goes somewhere else.
    fn operand(&mut self, value: Value) -> Cell {
        self.place(value).settle(&mut self.shape.graph)
    }

    /// Makes `value` one of the values of `cell`.
    fn flow(&mut self, value: Value, cell: Cell) {
        let value = self.func.dfg.resolve_aliases(value);
        if self.arithmetic.may_carry(value) {
            let operand = self.operand(value);
            self.shape.graph.unify(cell, operand);
        } else {
            self.shape.graph.mark(cell, number_flags(self.origin(value)));
        }
    }

    fn escape(&mut self, value: Value) {
        if let Some(cell) = self.cells[self.func.dfg.resolve_aliases(value)] {
            self.shape.graph.mark(cell, Flags::ESCAPED);
        }
    }

    fn slot(&mut self, slot: StackSlot) -> Cell {
        let is_written_first = self.written_first.contains(&Base::Slot(slot));
        let flags = if is_written_first { SLOT } else { SLOT | Flags::READ_UNWRITTEN };
        *self.slots[slot].get_or_insert_with(|| self.shape.graph.add_node(flags))
    }
}
