//! Global value numbering (GVN), in one walk down the dominator tree.
//!
//! Each pure instruction is rewritten by the rules of [`algebra`](super::algebra) and then replaced by
//! an equal one that dominates it. Integer constants move to the entry, so that equal ones are one
//! value; Cranelift puts them back where they are used. Branches fold only after the walk, which
//! keeps the graph true while it lasts.

use clipo_analysis::{
    Cfg, Dominators, Edge, call_directly, constant_bits, copy_srcloc, definition, edges_of,
    find_insts, is_pure, low_bits, map_operands, replace_params, replace_with_jump,
};
use clipo_ir::{FunctionEditor, for_each_operand};
use clipo_manager::Notes;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstructionData, Opcode, Type, Value, types,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bits::narrow_mask;
use super::conditions::{Condition, Knowledge};
use super::leave::Leave;

/// How often one instruction is rewritten.
const MAX_STEPS: usize = 8;

/// Numbers the values of a function, and says whether a branch folded. The caller must then
/// delete the blocks that are no longer reached.
pub(super) fn number(editor: &mut FunctionEditor<'_>, cfg: &Cfg, notes: &mut Notes) -> bool {
    let dominators = cfg.dominators();
    let Some(&entry) = cfg.order().first() else { return false };
    let func = editor.func();
    let inst = func.layout.first_inst(entry).expect("a block ends in a terminator");
    let capacity = (4 * cfg.order().len()).min(func.dfg.num_insts());
    let mut zeros = SecondaryMap::new();
    zeros.resize(func.dfg.num_values());
    let trusts_branches =
        find_insts(func, |data| data.opcode() == Opcode::SelectSpectreGuard).next().is_none();
    let mut walk = Numbering {
        zeros,
        trusts_branches,
        editor,
        leave: Leave::new(notes, "value sweeps", "folded and shared values"),
        cfg,
        dominators,
        block: entry,
        inst,
        constants: FxHashMap::default(),
        available: FxHashMap::with_capacity_and_hasher(capacity, Default::default()),
        knowledge: Knowledge::new(dominators),
        visited: EntitySet::new(),
        taken: SecondaryMap::new(),
    };
    dominators.preorder().iter().for_each(|&block| walk.visit_block(block));
    let Numbering { editor, taken, .. } = walk;
    let mut folded = false;
    for (block, &index) in taken.iter() {
        if let Some(edge) =
            index.and_then(|index| edges_of(editor.func(), block).nth(index as usize))
        {
            replace_with_jump(editor.func_mut(), edge);
            folded = true;
        }
    }

    folded
}

/// The edge that a `brif` or `br_table` takes when its operand is `bits`.
pub(super) fn edge_for(func: &Function, branch: Inst, bits: u64) -> u32 {
    match func.dfg.insts[branch] {
        InstructionData::BranchTable { table, .. } => {
            let is_listed = bits < func.dfg.jump_tables[table].as_slice().len() as u64;
            if is_listed { bits as u32 + 1 } else { 0 }
        }
        _ => u32::from(bits == 0),
    }
}

/// What an expression comes to.
pub(super) enum Simplified {
    Value(Value),
    Op(InstructionData),
}

/// The state of the walk.
pub(super) struct Numbering<'a, 'm> {
    editor: &'a mut FunctionEditor<'m>,
    leave: Leave<'a>,
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    block: Block,
    inst: Inst,
    constants: FxHashMap<(Type, u64), Value>,
    /// The newest instruction of each form. One that does not dominate this block will dominate no later one.
    available: FxHashMap<(InstructionData, Type), (Value, Block)>,
    /// The bits of each integer that are certainly zero.
    zeros: SecondaryMap<Value, u64>,
    knowledge: Knowledge<'a>,
    /// A guard against speculation must compute its condition even where a branch has settled it.
    trusts_branches: bool,
    visited: EntitySet<Block>,
    /// For a block whose branch is to fold, the edge that stays.
    taken: SecondaryMap<Block, Option<u32>>,
}

impl Numbering<'_, '_> {
    pub(super) fn func(&self) -> &Function {
        self.editor.func()
    }

    fn may_edit(&mut self) -> bool {
        self.leave.is_given(self.editor)
    }

    fn visit_block(&mut self, block: Block) {
        self.block = block;
        if self.dominators.parent(block).is_some() && !self.enter() {
            return;
        }
        self.visited.insert(block);
        let mut next = self.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = self.func().layout.next_inst(inst);
            self.inst = inst;
            self.visit_inst(inst);
        }
    }

    /// Learns from the edges that may still be taken into the block, and says whether there are any.
    fn enter(&mut self) -> bool {
        let cfg = self.cfg;
        let block = self.block;
        let is_later = |edge: &Edge| {
            self.dominators.subtree(edge.from).start >= self.dominators.subtree(block).start
        };
        let is_open = |edge: &Edge| {
            is_later(edge)
                || self.visited.contains(edge.from)
                    && self.taken[edge.from].is_none_or(|index| index == edge.index)
        };
        let mut open = SmallVec::<[Edge; 4]>::new();
        cfg.preds(block).iter().copied().filter(is_open).for_each(|edge| open.push(edge));
        let mut entries = open.iter().filter(|edge| !self.dominators.dominates(block, edge.from));
        let Some(&first) = entries.next() else { return false };
        if entries.next().is_none()
            && self.trusts_branches
            && let Some(condition) = Condition::on_edge(self.func(), first)
        {
            self.knowledge.learn(block, condition);
        }
        if self.func().dfg.num_block_params(block) > 0 {
            self.visit_params(&open);
        }
        true
    }

    fn visit_params(&mut self, open: &[Edge]) {
        let func = self.editor.func();
        let params = func.dfg.block_params(self.block);
        // For each parameter: its first argument, whether another differs, and their common zeros.
        let mut seen =
            SmallVec::<[_; 8]>::from_elem((PackedOption::default(), false, !0), params.len());
        for edge in open {
            for ((arg, param), (first, differs, zeros)) in
                edge.each_arg(func).zip(params).zip(&mut seen)
            {
                let BlockArg::Value(arg) = arg.map_value(|arg| func.dfg.resolve_aliases(arg))
                else {
                    *differs = true;
                    *zeros = 0;
                    continue;
                };
                if arg != *param {
                    *differs |= first.is_some() && *first != arg.into();
                    *first = arg.into();
                    *zeros &= constant_bits(func, arg).map_or(self.zeros[arg], |bits| !bits);
                }
            }
        }
        let mut replacements = SmallVec::<[(Value, Value); 8]>::new();
        // An edge from a block that is yet to be visited, and does not lie below this one, may hide a cycle.
        let is_settled = open.iter().all(|edge| {
            self.visited.contains(edge.from) || self.dominators.dominates(self.block, edge.from)
        });
        for (&param, (first, differs, zeros)) in params.iter().zip(seen) {
            self.zeros[param] = zeros;
            replacements
                .extend(first.expand().filter(|_| is_settled && !differs).map(|arg| (param, arg)));
        }
        if !replacements.is_empty() && self.may_edit() {
            replacements.sort_unstable();
            replace_params(self.editor, self.cfg, self.block, |param| {
                Some(replacements[replacements.binary_search_by_key(&param, |pair| pair.0).ok()?].1)
            });
        }
    }

    fn visit_inst(&mut self, inst: Inst) {
        let dfg = &self.func().dfg;
        let data = dfg.insts[inst];
        if let InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } = data {
            return self.visit_constant(dfg.first_result(inst), imm.bits() as u64);
        }
        let mut has_alias = false;
        for_each_operand(self.func(), inst, |value| has_alias |= dfg.value_is_alias(value));
        if has_alias {
            if !self.may_edit() {
                return;
            }
            map_operands(self.editor.func_mut(), inst, |value| value);
        }
        match self.func().dfg.insts[inst] {
            InstructionData::Load { opcode, arg, offset, .. } => {
                if let Some(mask) = narrow_mask(opcode) {
                    let result = self.func().dfg.first_result(inst);
                    self.zeros[result] = !mask;
                }
                self.visit_address(0, arg, offset.into())
            }
            InstructionData::Store { opcode, args, offset, .. } => {
                if let Some(source) =
                    narrow_mask(opcode).and_then(|it| self.stored_source(args[0], it))
                    && self.may_edit()
                {
                    self.editor.func_mut().dfg.inst_args_mut(inst)[0] = source;
                }
                self.visit_address(1, args[1], offset.into())
            }
            InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. } => {
                self.visit_test(arg)
            }
            InstructionData::CallIndirect { .. } | InstructionData::TryCallIndirect { .. } => {
                self.visit_indirect_call()
            }
            InstructionData::BranchTable { arg, .. } => self.fold_branch(self.fixed_value(arg)),
            data => match self.func().dfg.inst_results(inst) {
                &[result]
                    if is_pure(self.func(), inst) || data.opcode().side_effects_idempotent() =>
                {
                    self.visit_expression(data, result);
                }
                _ => {}
            },
        }
    }

    fn visit_constant(&mut self, result: Value, bits: u64) {
        let ty = self.func().dfg.value_type(result);
        let inst = self.inst;
        let entry = self.cfg.order()[0];
        self.zeros[result] = !bits;
        if let Some(&same) = self.constants.get(&(ty, bits)) {
            self.replace(same);
        } else if self.block == entry || self.may_edit() {
            self.constants.insert((ty, bits), result);
            if self.block != entry {
                self.editor.func_mut().layout.remove_inst(inst);
                self.put_in_entry(inst);
            }
        }
    }

    fn put_in_entry(&mut self, inst: Inst) {
        let entry = self.cfg.order()[0];
        let layout = &mut self.editor.func_mut().layout;
        let last = layout.last_inst(entry).expect("a block ends in a terminator");
        layout.insert_inst(inst, if self.block == entry { self.inst } else { last });
    }

    fn replace(&mut self, value: Value) {
        if self.may_edit() {
            self.editor.replace_inst_with(self.inst, &[value]);
        }
    }

    fn visit_expression(&mut self, old: InstructionData, result: Value) {
        let ty = self.func().dfg.value_type(result);
        match self.reduce(old, ty) {
            Simplified::Value(value) => self.replace(value),
            Simplified::Op(new) if new == old || self.may_edit() => {
                if new != old {
                    self.editor.func_mut().dfg.insts[self.inst] = new;
                }
                self.define(new, ty, result);
            }
            Simplified::Op(_) => {}
        }
    }

    /// The simplest form of an expression: a value that is at hand, or else what to compute.
    fn reduce(&mut self, mut data: InstructionData, ty: Type) -> Simplified {
        for _ in 0..MAX_STEPS {
            match self.rewrite(data, ty) {
                Some(Simplified::Op(simpler)) => data = simpler,
                Some(value) => return value,
                None => break,
            }
        }
        match self.available.get(&(data, ty)) {
            Some(&(value, block)) if self.dominators.dominates(block, self.block) => {
                Simplified::Value(value)
            }
            _ => Simplified::Op(data),
        }
    }

    fn define(&mut self, data: InstructionData, ty: Type, result: Value) {
        self.available.insert((data, ty), (result, self.block));
        self.zeros[result] = self.zeros_of(&data, ty);
    }

    /// The value of an expression, which is computed before the current instruction if need be.
    pub(super) fn compute(&mut self, data: InstructionData, ty: Type) -> Option<Value> {
        let data = match self.reduce(data, ty) {
            Simplified::Value(value) => return Some(value),
            Simplified::Op(data) => self.may_edit().then_some(data)?,
        };
        let func = self.editor.func_mut();
        let by_operand = data.opcode().constraints().use_typevar_operand();
        let operand = data.typevar_operand(&func.dfg.value_lists).filter(|_| by_operand);
        let controlling = operand.map_or(ty, |operand| func.dfg.value_type(operand));
        let inst = func.dfg.make_inst(data);
        func.dfg.make_inst_results(inst, controlling);
        func.layout.insert_inst(inst, self.inst);
        copy_srcloc(func.srcloc(self.inst), func, inst);
        let result = func.dfg.first_result(inst);
        self.define(data, ty, result);
        Some(result)
    }

    /// The constant of type `ty` with the low bits of `bits`.
    pub(super) fn constant(&mut self, ty: Type, bits: u64) -> Option<Value> {
        let bits = bits & low_bits(ty.bits());
        if let Some(&value) = self.constants.get(&(ty, bits)) {
            return Some(value);
        }
        (ty != types::I128 && self.may_edit()).then(|| {
            let dfg = &mut self.editor.func_mut().dfg;
            let imm = (bits as i64).into();
            let inst = dfg.make_inst(InstructionData::UnaryImm { opcode: Opcode::Iconst, imm });
            dfg.make_inst_results(inst, ty);
            let value = dfg.first_result(inst);
            self.put_in_entry(inst);
            self.constants.insert((ty, bits), value);
            self.zeros[value] = !bits;
            value
        })
    }

    /// The bits that may be set in a scalar integer of at most 64 bits.
    pub(super) fn possible_bits(&self, value: Value) -> u64 {
        !self.zeros[value] & low_bits(self.func().dfg.value_type(value).bits())
    }

    /// Moves a constant that is added to an address into the access's own offset.
    fn visit_address(&mut self, position: usize, address: Value, offset: i32) {
        let Some((base, distance)) = self.as_op_with_constant(Opcode::Iadd, address) else {
            return;
        };
        let unused = 64 - self.func().dfg.value_type(base).bits();
        let total = ((distance as i64) << unused >> unused).checked_add(offset.into());
        // Cranelift adds a slot's own place to the offset, and gives up if that overflows.
        let is_modest = |total: &i32| total.unsigned_abs() < 1 << 30;
        if let Some(total) = total.and_then(|total| i32::try_from(total).ok()).filter(is_modest)
            && self.may_edit()
        {
            let dfg = &mut self.editor.func_mut().dfg;
            dfg.inst_args_mut(self.inst)[position] = base;
            if let InstructionData::Load { offset, .. } | InstructionData::Store { offset, .. } =
                &mut dfg.insts[self.inst]
            {
                *offset = total.into();
            }
        }
    }

    /// Makes a call of a function's address direct, if it is declared with the call's signature.
    fn visit_indirect_call(&mut self) {
        let func = self.func();
        let inst = self.inst;
        let Some(&InstructionData::FuncAddr { func_ref, .. }) =
            definition(func, func.dfg.inst_args(inst)[0])
        else {
            return;
        };
        let callee = &func.dfg.ext_funcs[func_ref];
        let body = self.editor.body();
        let fits = body
            .call(inst)
            .is_some_and(|call| *call.signature == func.dfg.signatures[callee.signature]);
        if fits && !callee.patchable && self.may_edit() {
            call_directly(self.editor.func_mut(), inst, func_ref);
        }
    }

    /// A `brif`, `trapz` or `trapnz`.
    fn visit_test(&mut self, old: Value) {
        let tested = self.simplest_test(old);
        if tested != old && self.may_edit() {
            self.editor.func_mut().dfg.inst_args_mut(self.inst)[0] = tested;
        }
        match (self.func().dfg.insts[self.inst].opcode(), self.truth(tested)) {
            (Opcode::Brif, truth) => self.fold_branch(truth.map(u64::from)),
            (Opcode::Trapz, Some(true)) | (Opcode::Trapnz, Some(false)) if self.may_edit() => {
                self.editor.remove_inst(self.inst);
            }
            _ => {}
        }
    }

    fn fold_branch(&mut self, operand: Option<u64>) {
        if let Some(bits) = operand
            && self.may_edit()
        {
            self.taken[self.block] = Some(edge_for(self.func(), self.inst, bits));
        }
    }

    /// The constant that `value` is, here.
    pub(super) fn fixed_value(&self, value: Value) -> Option<u64> {
        constant_bits(self.func(), value)
            .or_else(|| self.knowledge.of(self.block, value).find_map(Condition::fixed_value))
    }

    /// Whether `asked` holds here, if the branches that lead here settle it.
    pub(super) fn decide(&self, asked: Condition) -> Option<bool> {
        self.knowledge.decide(self.block, asked)
    }

    /// Whether `value` is other than zero, here.
    pub(super) fn truth(&self, value: Value) -> Option<bool> {
        let by_branches = || self.decide(Condition::of(self.func(), value));
        let known = self.fixed_value(value).map(|bits| bits != 0);
        known.or_else(|| self.is_start_of_slot(value).then_some(true)).or_else(by_branches)
    }

    /// No slot is at address zero.
    pub(super) fn is_start_of_slot(&self, value: Value) -> bool {
        matches!(definition(self.func(), value),
            Some(&InstructionData::StackAddr { offset, .. }) if i32::from(offset) == 0)
    }
}
