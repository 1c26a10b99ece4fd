//! From instructions to steps: the walk over a function, arithmetic, and memory.

use clipo_analysis::{Access, Cfg, IntRange, Operation, is_word, literal};
use clipo_ir::{Body, Symbol, Symbols};
use clipo_td_dsa::TdDsa;
use cranelift_codegen::compat::is_volatile;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::ReservedValue;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, types};

use super::{Action, Flow, Slot, SlotState, Step, StepId};
use crate::cells::{Cell, Interface, Layout};
use crate::contents::Encoding;
use crate::fields::{Fields, Role};
use crate::lattice::Fact;
use crate::transfer::forward;
use crate::uses::Uses;

/// The rest of the module, for a function that is not solved alone.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) fields: &'a Fields,
    pub(crate) dsa: Option<&'a TdDsa>,
}

/// Where the facts at a direct call go.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// Into the callee and back.
    Through(Interface),
    /// Nowhere. The callee may run, with any arguments, and the call may give anything.
    Around(Option<Interface>),
    /// Nowhere, and the call does not return.
    Away,
}

pub(super) struct Lowering<'a> {
    pub(super) symbols: &'a Symbols,
    pub(super) function: Symbol,
    pub(super) body: &'a Body,
    pub(super) func: &'a Function,
    pub(super) surroundings: Option<Surroundings<'a>>,
    /// While lowering, its `slot_of` gives the narrowest slot that holds at the current step.
    pub(super) flow: Flow,
    pub(super) inst: Inst,
    pub(super) cfg: &'a Cfg,
    /// Where the consecutive slots of each block's parameters start.
    pub(super) first_param_slots: SecondaryMap<Block, Slot>,
    /// The slots that narrower ones have displaced, to be put back in reverse order.
    pub(super) displaced: Vec<(Value, Slot)>,
    /// What the edges into blocks have taught. Each block has a range of it.
    pub(super) lessons: Vec<(Value, Slot)>,
    pub(super) lessons_of: SecondaryMap<Block, (u32, u32)>,
    pub(super) routes: Vec<Option<Route>>,
    /// Slots of recent constants, by a hash of their bits.
    constants: [Slot; 64],
}

impl Flow {
    /// The steps of `function`, none of them live yet.
    pub(crate) fn of(
        symbols: &Symbols,
        function: Symbol,
        body: &Body,
        surroundings: Option<Surroundings<'_>>,
    ) -> Self {
        let func = body.func();
        let cfg = Cfg::of(body);
        let dominators = cfg.dominators();
        let mut lowering = Lowering {
            symbols,
            function,
            body,
            func,
            surroundings,
            flow: Self::new(),
            inst: Inst::reserved_value(),
            cfg: &cfg,
            first_param_slots: SecondaryMap::with_default(Slot::ANY),
            displaced: Vec::new(),
            lessons: Vec::new(),
            lessons_of: SecondaryMap::new(),
            routes: vec![None; func.dfg.ext_funcs.len()],
            constants: [Slot::ANY; 64],
        };
        lowering.prepare(dominators.preorder().iter().copied());
        lowering.flow.block_count = cfg.order().len();
        // What an edge teaches holds in all that it dominates, and is forgotten on leaving that.
        let mut scopes = Vec::new();
        for &block in dominators.preorder() {
            while let Some((_, mark)) = scopes.pop_if(|(up, _)| !dominators.dominates(*up, block)) {
                lowering.forget_since(mark);
            }
            scopes.push((block, lowering.displaced.len()));
            lowering.block(block);
        }
        lowering.forget_since(0);
        lowering.flow
    }
}

impl Lowering<'_> {
    /// Counts uses, and makes the slots that steps need before their definitions are lowered.
    fn prepare(&mut self, blocks: impl ExactSizeIterator<Item = Block>) {
        let dfg = &self.func.dfg;
        let flow = &mut self.flow;
        flow.slot_of.resize(dfg.num_values());
        flow.starts.resize(dfg.num_blocks());
        flow.uses = Uses::of(self.body);
        let size = flow.uses.inst_count;
        flow.steps.reserve(size + 2 * blocks.len() + 4);
        flow.slots.reserve(size * 2 / 3 + 8);
        let not_null = IntRange::nonzero(self.symbols.target().pointer_type().bits());
        for fact in
            [Fact::constant(0, types::I8), Fact::Any, not_null.into(), IntRange::BOOLEAN.into()]
        {
            self.fixed_slot(fact);
        }
        for block in blocks.skip(1).filter(|&block| dfg.num_block_params(block) > 0) {
            self.first_param_slots[block] = self.flow.slots.next_key();
            for &param in dfg.block_params(block) {
                self.flow.slot_of[param] = self.new_slot();
            }
        }
    }

    fn block(&mut self, block: Block) {
        self.flow.starts[block] = self.flow.steps.next_key();
        let (first, end) = self.lessons_of[block];
        for index in first..end {
            let (value, slot) = self.lessons[index as usize];
            self.narrow_to(value, slot);
        }
        for inst in self.func.layout.block_insts(block) {
            let is_first = self.inst.is_reserved_value();
            self.inst = inst;
            if is_first {
                self.enter();
            }
            self.instruction(inst);
        }
    }

    fn instruction(&mut self, inst: Inst) {
        let dfg = &self.func.dfg;
        let data = &dfg.insts[inst];
        let opcode = data.opcode();
        match *data {
            InstructionData::UnaryImm { .. }
            | InstructionData::UnaryIeee16 { .. }
            | InstructionData::UnaryIeee32 { .. }
            | InstructionData::UnaryIeee64 { .. }
            | InstructionData::UnaryConst { .. } => {
                let result = dfg.first_result(inst);
                if let Some(bits) = literal(self.func, inst) {
                    self.flow.slot_of[result] = self.constant(bits, dfg.value_type(result));
                }
            }
            InstructionData::StackAddr { .. } => {
                let result = dfg.first_result(inst);
                if self.is_pointer(result) {
                    self.flow.slot_of[result] = Slot::NOT_NULL;
                }
            }
            InstructionData::FuncAddr { .. } | InstructionData::UnaryGlobalValue { .. } => {
                self.address(inst);
            }
            InstructionData::ExceptionHandlerAddress { .. } => self.flow.pins_blocks = true,
            InstructionData::CondTrap { arg, .. } => {
                let must_be = opcode == Opcode::Trapz;
                self.step(Action::Require(must_be), &[self.slot(arg)], None);
                self.assume_truth(arg, must_be);
            }
            _ if opcode.is_terminator() => self.terminator(inst),
            _ if opcode.is_call() => {
                for (&result, slot) in dfg.inst_results(inst).iter().zip(self.call(inst)) {
                    self.flow.slot_of[result] = slot;
                }
            }
            _ if opcode.can_load() || opcode.can_store() => self.access(inst),
            _ => self.compute(inst),
        }
    }

    fn compute(&mut self, inst: Inst) {
        let Some(operation) = Operation::of(self.func, inst) else { return };
        let results = self.func.dfg.inst_results(inst);
        let mut operands = [Slot::ABSENT; 3];
        for (operand, &arg) in operands.iter_mut().zip(self.func.dfg.inst_args(inst)) {
            *operand = self.slot(arg);
        }
        // Any integer compares with itself as zero does.
        if let InstructionData::IntCompare { args: [x, y], .. } = self.func.dfg.insts[inst]
            && self.func.dfg.resolve_aliases(x) == self.func.dfg.resolve_aliases(y)
            && is_word(self.func.dfg.value_type(x))
        {
            operands[..2].fill(self.constant(0, self.func.dfg.value_type(x)));
        }
        if let &[result] = results
            && let Some(slot) = self.foregone(operation, operands, result)
        {
            self.flow.slot_of[result] = slot;
            return;
        }
        if operation.opcode == Opcode::SelectSpectreGuard {
            self.flow.guards.push(self.flow.steps.next_key());
        }
        let action = Action::Compute { operation, has_two_results: results.len() == 2 };
        self.flow.slot_of[results[0]] = self.define(action, &operands);
        for &second in &results[1..] {
            self.flow.slot_of[second] = self.new_slot();
        }
    }

    /// The slot of a result that needs no step, since its operands never change and tell nothing of it.
    fn foregone(&self, operation: Operation, operands: [Slot; 3], result: Value) -> Option<Slot> {
        let is_fixed = operands.iter().all(|&slot| self.flow.slots[slot].is_fixed);
        if !is_fixed || operands[0] != Slot::ANY || operation.opcode.can_trap() {
            return None;
        }
        let width = self.symbols.target().pointer_type().bits();
        match forward(operation, operands.map(|slot| self.flow.fact(slot)), width)[0] {
            _ if operation.opcode == Opcode::SelectSpectreGuard => None,
            Fact::Any => Some(Slot::ANY),
            // A branch may teach its other uses more.
            Fact::Int(IntRange::BOOLEAN) if self.flow.uses.counts[result] == 1 => {
                Some(Slot::BOOLEAN)
            }
            _ => None,
        }
    }

    fn address(&mut self, inst: Inst) {
        let Some((symbol, offset)) = self.body.address_taken(inst) else { return };
        self.take(symbol);
        let result = self.func.dfg.first_result(inst);
        if self.is_pointer(result) && self.func.dfg.insts[inst].opcode() != Opcode::TlsValue {
            self.flow.slot_of[result] =
                self.fixed_slot(Fact::address(self.symbols, symbol, offset));
        }
    }

    /// Records that from here on the program holds the address of `symbol`.
    pub(super) fn take(&mut self, symbol: Symbol) {
        let leads_to_code = self.symbols.data(symbol).is_none_or(|data| !data.relocs().is_empty());
        if self.surroundings.is_some() && leads_to_code {
            self.step(Action::Send(Layout::taken(symbol)), &[Slot::ANY], None);
        }
    }

    fn access(&mut self, inst: Inst) {
        let role = self.surroundings.and_then(|all| all.fields.role(self.function, inst));
        if role.is_none() && self.func.dfg.insts[inst].opcode().can_store() {
            return;
        }
        let Some(access) = Access::of(self.func, inst) else { return };
        let encoding = Encoding::of(&access, self.symbols.target());
        let written = match (access.stored, access.loaded) {
            (Some(value), None) => self.slot(value),
            // A debugger or a loader may have changed even what the program never writes.
            (None, Some(_)) if is_volatile(access.flags) => return,
            (None, Some(result)) => {
                let field = role.and_then(Role::field);
                return self.load(&access, encoding, field, result);
            }
            _ => Slot::ANY,
        };
        match role {
            Some(Role::Field(field)) => {
                let from = access.stored.map_or(access.ty, |v| self.func.dfg.value_type(v));
                let written =
                    self.convert(Operation::new(Opcode::Ireduce, from, access.ty), written);
                self.step(Action::Send(field), &[written], None);
            }
            Some(Role::Overwrites { first, count, covers }) => {
                let written = if covers { written } else { Slot::ANY };
                let Some(all) = self.surroundings else { return };
                for (field, encoding) in all.fields.run(first, count) {
                    self.step(Action::Overwrite { field, encoding }, &[written], None);
                }
            }
            None => {}
        }
    }

    fn load(&mut self, access: &Access, encoding: Encoding, field: Option<Cell>, result: Value) {
        let ty = self.func.dfg.value_type(result);
        let extension = match self.func.dfg.insts[self.inst].opcode() {
            Opcode::Load | Opcode::AtomicLoad | Opcode::Uload8 | Opcode::Uload16 => Opcode::Uextend,
            Opcode::Uload32 => Opcode::Uextend,
            Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32 => Opcode::Sextend,
            _ => return,
        };
        let address = self.slot(access.address);
        let loaded = match field.is_none() && matches!(address, Slot::ANY | Slot::NOT_NULL) {
            true => Slot::ANY,
            false => {
                let offset = access.offset as i32;
                let field = field.into();
                self.define(Action::Load { encoding, offset, field }, &[address])
            }
        };
        self.flow.slot_of[result] = self.convert(Operation::new(extension, access.ty, ty), loaded);
    }

    /// The change of width that a load or store makes, if it makes one.
    fn convert(&mut self, operation: Operation, operand: Slot) -> Slot {
        match operation.from == operation.to {
            true => operand,
            false => self.define(Action::Compute { operation, has_two_results: false }, &[operand]),
        }
    }

    pub(super) fn is_pointer(&self, value: Value) -> bool {
        self.func.dfg.value_type(value) == self.symbols.target().pointer_type()
    }

    /// The narrowest slot that holds of `value` here.
    pub(super) fn slot(&self, value: Value) -> Slot {
        match self.flow.slot_of[value] {
            Slot::ANY => self.flow.slot_of[self.func.dfg.resolve_aliases(value)],
            slot => slot,
        }
    }

    pub(super) fn new_slot(&mut self) -> Slot {
        self.push_slot(Fact::Unreached, false)
    }

    fn fixed_slot(&mut self, fact: Fact) -> Slot {
        self.push_slot(fact, true)
    }

    fn push_slot(&mut self, fact: Fact, is_fixed: bool) -> Slot {
        let first_reader = None.into();
        let state =
            SlotState { fact, first_reader, is_fixed, was_read: false, growths: 0, laps: 0 };
        self.flow.slots.push(state)
    }

    pub(super) fn constant(&mut self, bits: u128, ty: types::Type) -> Slot {
        let fact = Fact::constant(bits, ty);
        let index = (bits as usize).wrapping_add(13 * ty.index()) % self.constants.len();
        if *self.flow.fact(self.constants[index]) != fact {
            self.constants[index] = self.fixed_slot(fact);
        }
        self.constants[index]
    }

    pub(super) fn step(&mut self, action: Action, given: &[Slot], result: Option<Slot>) -> StepId {
        self.flow.steps.push(Step {
            action,
            operands: std::array::from_fn(|i| given.get(i).copied().unwrap_or(Slot::ABSENT)),
            result: result.into(),
            inst: self.inst,
            is_live: false,
            is_queued: false,
            is_linked: false,
        })
    }

    /// A step with a new slot for its result.
    pub(super) fn define(&mut self, action: Action, operands: &[Slot]) -> Slot {
        let result = self.new_slot();
        self.step(action, operands, Some(result));
        result
    }
}
