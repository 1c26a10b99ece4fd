//! Steps for terminators, and what each edge teaches of the values that decided it.

use clipo_analysis::{Operation, is_word};
use cranelift_codegen::entity::packed_option::ReservedValue;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{BlockArg, BlockCall, Inst, InstructionData, Opcode, Value};

use super::lower::Lowering;
use super::{Action, Slot, StepId};
use crate::transfer::is_reversible;

/// How many instructions back from a condition its outcome is followed.
const MAX_DEPTH: u32 = 4;

impl Lowering<'_> {
    pub(super) fn terminator(&mut self, inst: Inst) {
        let dfg = &self.func.dfg;
        let data = &dfg.insts[inst];
        let edges = data.branch_destination(&dfg.jump_tables, &dfg.exception_tables);
        match *data {
            InstructionData::Brif { arg, .. } => {
                let branch = self.step(Action::Stop, &[self.slot(arg)], None);
                self.edge(edges, 0, &[], |this| this.assume_truth(arg, true));
                let otherwise = self.edge(edges, 1, &[], |this| this.assume_truth(arg, false));
                self.flow.steps[branch].action = Action::Branch(otherwise);
            }
            InstructionData::BranchTable { arg, .. } => {
                let first = self.flow.cases.len() as u32;
                let count = edges.len() as u32;
                self.step(Action::Switch { first, count }, &[self.slot(arg)], None);
                for index in 0..edges.len() {
                    let (condition, number) = match index.checked_sub(1) {
                        Some(case) => (IntCC::Equal, case),
                        None => (IntCC::UnsignedGreaterThanOrEqual, edges.len() - 1),
                    };
                    let start = self.edge(edges, index, &[], |this| {
                        let number = this.constant(number as u128, dfg.value_type(arg));
                        this.assume(arg, condition, number);
                    });
                    self.flow.cases.push(start);
                }
            }
            InstructionData::TryCall { .. } | InstructionData::TryCallIndirect { .. } => {
                // The normal return is the last edge. Any call may throw.
                let normal = edges.len() - 1;
                let forks: Vec<_> =
                    (0..normal).map(|_| self.step(Action::Stop, &[], None)).collect();
                let results = self.call(inst);
                self.edge(edges, normal, &results, |_| {});
                for (index, fork) in forks.into_iter().enumerate() {
                    self.flow.steps[fork].action =
                        Action::Fork(self.edge(edges, index, &[], |_| {}));
                }
            }
            _ if data.opcode() == Opcode::Return => self.leave(&self.slots(dfg.inst_args(inst))),
            _ if data.opcode().is_return() => {
                let results = self.call(inst);
                self.leave(&results);
            }
            _ if edges.is_empty() => drop(self.step(Action::Stop, &[], None)),
            _ => {
                for index in 1..edges.len() {
                    let fork = self.step(Action::Stop, &[], None);
                    self.edge(edges, index, &[], |_| {});
                    self.flow.steps[fork].action = Action::Fork(self.flow.steps.next_key());
                }
                self.edge(edges, 0, &[], |_| {});
            }
        }
    }

    /// The steps of one edge, after those that `learn` adds. Gives the first of them.
    fn edge(
        &mut self,
        edges: &[BlockCall],
        index: usize,
        call_results: &[Slot],
        learn: impl FnOnce(&mut Self),
    ) -> StepId {
        let dfg = &self.func.dfg;
        let target = edges[index].block(&dfg.value_lists);
        let start = self.flow.steps.next_key();
        let mark = self.displaced.len();
        let params = dfg.block_params(target);
        let closes_loop = !self.flow.starts[target].is_reserved_value();
        let is_only_way = !closes_loop && self.cfg.only_entrance(target).is_some();
        if is_only_way || !params.is_empty() {
            learn(self);
        }
        let mut slot = self.first_param_slots[target];
        for arg in edges[index].args(&dfg.value_lists) {
            let source = match arg {
                BlockArg::Value(value) => Some(self.slot(value)),
                BlockArg::TryCallRet(result) => call_results.get(result as usize).copied(),
                BlockArg::TryCallExn(_) => None,
            };
            self.step(Action::Move { closes_loop }, &[source.unwrap_or(Slot::ANY)], Some(slot));
            slot = slot.next();
        }
        self.step(Action::Goto { target, edge: index as u32 }, &[], None);
        if is_only_way && mark < self.displaced.len() {
            let first = self.lessons.len() as u32;
            let narrowed = self.displaced[mark..].iter().map(|&(v, _)| (v, self.flow.slot_of[v]));
            self.lessons.extend(narrowed);
            self.lessons_of[target] = (first, self.lessons.len() as u32);
        }
        self.forget_since(mark);
        start
    }

    pub(super) fn narrow_to(&mut self, value: Value, slot: Slot) {
        self.displaced.push((value, std::mem::replace(&mut self.flow.slot_of[value], slot)));
    }

    pub(super) fn forget_since(&mut self, mark: usize) {
        for (value, slot) in self.displaced.drain(mark..).rev() {
            self.flow.slot_of[value] = slot;
        }
    }

    /// Learns that `value` is nonzero, or that it is zero.
    pub(super) fn assume_truth(&mut self, value: Value, truth: bool) {
        self.assume_zero_test(value, truth);
        self.assume_causes(value, truth, MAX_DEPTH);
    }

    fn assume_zero_test(&mut self, value: Value, truth: bool) {
        if self.reach_of_lesson(value).is_some() {
            let zero = self.constant(0, self.func.dfg.value_type(value));
            self.assume(value, if truth { IntCC::NotEqual } else { IntCC::Equal }, zero);
        }
    }

    /// Learns from the comparisons that made `value` nonzero, or zero.
    fn assume_causes(&mut self, value: Value, truth: bool, depth: u32) {
        let dfg = &self.func.dfg;
        let (Some(inst), Some(depth)) = (dfg.value_def(value).inst(), depth.checked_sub(1)) else {
            return;
        };
        let is = |value, number| self.flow.fact(self.slot(value)).as_constant() == Some(number);
        let is_comparison = |value| {
            dfg.value_def(value).inst().is_some_and(|def| dfg.insts[def].opcode() == Opcode::Icmp)
        };
        match (dfg.insts[inst], truth) {
            (InstructionData::IntCompare { args: [x, y], cond, .. }, _) => {
                let condition = if truth { cond } else { cond.complement() };
                if matches!(condition, IntCC::Equal | IntCC::NotEqual) && is(y, 0) {
                    self.assume_causes(x, condition == IntCC::NotEqual, depth);
                }
                self.assume(x, condition, self.slot(y));
                self.assume(y, condition.swap_args(), self.slot(x));
            }
            (InstructionData::Unary { opcode: Opcode::Uextend | Opcode::Sextend, arg }, _) => {
                self.assume_causes(arg, truth, depth);
            }
            (InstructionData::Binary { opcode: Opcode::Band, args }, true)
            | (InstructionData::Binary { opcode: Opcode::Bor, args }, false) => {
                args.into_iter().for_each(|arg| self.assume_causes(arg, truth, depth));
            }
            (InstructionData::Binary { opcode: Opcode::Bxor, args: [x, y] }, _)
                if is(y, 1) && is_comparison(x) =>
            {
                self.assume_causes(x, !truth, depth);
            }
            _ => {}
        }
    }

    /// Learns that `value condition other`, and what that says of the values that it was made from.
    fn assume(&mut self, value: Value, condition: IntCC, other: Slot) {
        let Some(reach) = self.reach_of_lesson(value) else { return };
        let dfg = &self.func.dfg;
        let mut value = dfg.resolve_aliases(value);
        let width = dfg.value_type(value).bits() as u8;
        let mut slot = self.define(Action::Assume { condition, width }, &[self.slot(value), other]);
        self.narrow_to(value, slot);
        for _ in 0..reach {
            let inst = dfg.value_def(value).unwrap_inst();
            let Some(operation) = Operation::of(self.func, inst) else { return };
            let args = dfg.inst_args(inst);
            let second = args.get(1).map_or(Slot::ABSENT, |&arg| self.slot(arg));
            value = dfg.resolve_aliases(args[0]);
            slot = self.define(Action::Undo(operation), &[self.slot(value), second, slot]);
            self.narrow_to(value, slot);
        }
    }

    /// How many instructions back from `value` lies the last one worth narrowing: a variable with
    /// some use besides the one that leads to the test.
    fn reach_of_lesson(&self, mut value: Value) -> Option<u32> {
        let dfg = &self.func.dfg;
        let mut reach = None;
        for distance in 0..MAX_DEPTH {
            value = dfg.resolve_aliases(value);
            let slot = self.flow.slot_of[value];
            if !is_word(dfg.value_type(value))
                || self.flow.slots[slot].is_fixed && slot != Slot::ANY
            {
                break;
            }
            if self.flow.uses.counts[value] > 1 {
                reach = Some(distance);
            }
            match dfg.value_def(value).inst() {
                Some(inst) if is_reversible(dfg.insts[inst].opcode()) => {
                    value = dfg.inst_args(inst)[0];
                }
                _ => break,
            }
        }
        reach
    }
}
