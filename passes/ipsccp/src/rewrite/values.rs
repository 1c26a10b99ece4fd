//! Writes constants for values, and makes instructions simpler where their operands allow.

use clipo_analysis::{
    Access, Base, Operation, Pointer, Visibility, call_directly, import_callee, is_word, literal,
    visibility_of,
};
use clipo_ir::{FunctionEditor, Symbol};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value, ValueDef, types,
};

use super::Rewriter;
use crate::cells::Cell;
use crate::flow::{Action, IndirectCall, Step};
use crate::lattice::Fact;
use crate::transfer::cannot_trap;

/// A value that instructions with no operands can make.
#[derive(Clone, Copy)]
pub(super) enum Constant {
    Bits(u128),
    Function(Symbol),
    Data(Symbol, i64),
}

/// Whether every back end has an instruction for constants of `ty`.
pub(super) fn has_literals(ty: Type) -> bool {
    ty.is_int() || matches!(ty, types::F32 | types::F64) || ty.is_vector() && ty.bits() == 128
}

/// Whether `value` is written as plainly as a constant can be.
pub(super) fn is_literal(func: &Function, value: Value) -> bool {
    let def = |value| func.dfg.value_def(value).inst();
    let is_plain = |&value: &Value| def(value).is_some_and(|inst| literal(func, inst).is_some());
    is_plain(&value)
        || func.dfg.value_type(value) == types::I128
            && def(value).is_some_and(|inst| {
                let widens = [Opcode::Iconcat, Opcode::Uextend, Opcode::Sextend];
                widens.contains(&func.dfg.insts[inst].opcode())
                    && func.dfg.inst_args(inst).iter().all(is_plain)
            })
}

impl Constant {
    /// Makes it before `inst`, as the detached value `reused` or as a new one.
    pub(super) fn emit(
        self,
        editor: &mut FunctionEditor<'_>,
        inst: Inst,
        ty: Type,
        reused: Option<Value>,
    ) -> Value {
        let symbols = editor.symbols();
        let reused = [reused];
        match (self, ty) {
            (Self::Function(function), _) => {
                let signature = symbols.signature(function).expect("a defined function");
                let callee = editor.import_function(function, signature);
                editor.before(inst).ins().with_results(reused).func_addr(ty, callee)
            }
            (Self::Data(data, offset), _) => {
                let global = editor.import_symbol_as(data, offset, true, false);
                editor.before(inst).ins().with_results(reused).symbol_value(ty, global)
            }
            (Self::Bits(bits), types::I128) => {
                let [low, high] = [bits, bits >> 64]
                    .map(|half| editor.before(inst).ins().iconst(types::I64, half as i64));
                editor.before(inst).ins().with_results(reused).iconcat(low, high)
            }
            (Self::Bits(bits), types::F32) => {
                let number = Ieee32::with_bits(bits as u32);
                editor.before(inst).ins().with_results(reused).f32const(number)
            }
            (Self::Bits(bits), types::F64) => {
                let number = Ieee64::with_bits(bits as u64);
                editor.before(inst).ins().with_results(reused).f64const(number)
            }
            (Self::Bits(bits), _) if ty.is_vector() => {
                let bytes = editor.func_mut().dfg.constants.insert(bits.to_le_bytes()[..].into());
                editor.before(inst).ins().with_results(reused).vconst(ty, bytes)
            }
            (Self::Bits(bits), _) => {
                editor.before(inst).ins().with_results(reused).iconst(ty, bits as i64)
            }
        }
    }
}

impl Rewriter<'_, '_> {
    /// `is_outermost` says that only unknown code sees the function's results.
    pub(super) fn rewrite_values(&mut self, is_outermost: bool) {
        let flow = self.flow;
        let guards = self.guard_conditions();
        for (value, &slot) in flow.slot_of.iter() {
            let state = &flow.slots[slot];
            if !state.is_fixed
                && let Some(constant) = self.constant(value, &state.fact)
                && flow.uses.counts[value] > 0
                && !guards.contains(value)
            {
                self.replace(value, constant, &state.fact);
            }
        }
        for step in flow.steps.values().filter(|step| step.is_live) {
            match step.action {
                Action::Compute { operation, .. } => self.simplify(step, operation),
                Action::Load { .. } => self.drop_load(step),
                Action::Send(cell) if self.opcode(step.inst) != Opcode::Return => {
                    self.drop_store(step.inst, cell);
                }
                Action::Send(cell) if is_outermost => self.return_constant(step, cell),
                Action::Dispatch(site) => self.call_directly(step, &flow.sites[site as usize]),
                _ => {}
            }
        }
    }

    /// The conditions of the Spectre guards that stay. They must still be computed, however sure they are.
    fn guard_conditions(&self) -> EntitySet<Value> {
        let flow = self.flow;
        let dfg = &self.editor.func().dfg;
        let mut conditions = EntitySet::new();
        let mut pending = Vec::new();
        for step in flow.guards.iter().map(|&id| &flow.steps[id]) {
            if step.result.expand().is_none_or(|slot| flow.fact(slot).as_constant().is_none()) {
                pending.push(dfg.inst_args(step.inst)[0]);
            }
        }
        // A condition reaches back to its comparisons.
        while let Some(value) = pending.pop().map(|value| dfg.resolve_aliases(value)) {
            if conditions.insert(value)
                && let Some(inst) = dfg.value_def(value).inst()
                && Operation::of(self.editor.func(), inst)
                    .is_some_and(|it| it.opcode != Opcode::Icmp)
            {
                pending.extend(dfg.inst_args(inst));
            }
        }
        conditions
    }

    /// What to write for `value`, if `fact` leaves one choice and that is plainer than its definition.
    fn constant(&self, value: Value, fact: &Fact) -> Option<Constant> {
        let func = self.editor.func();
        let constant = match fact {
            Fact::Targets(targets) if !targets.is_inexact => Constant::Function(targets.only()?),
            Fact::Data(address) if address.first == address.last => {
                Constant::Data(address.symbol, i32::try_from(address.first).ok()?.into())
            }
            _ => Constant::Bits(fact.as_constant()?),
        };
        let is_plainer = match constant {
            Constant::Bits(_) => {
                has_literals(func.dfg.value_type(value)) && !is_literal(func, value)
            }
            _ => !matches!(Pointer::of(self.editor.body(), value).base, Base::Symbol(_)),
        };
        (is_plainer && !fact.is_inferred()).then_some(constant)
    }

    /// Defines `value` as `constant`. Its old definition gets a new value, which nothing uses.
    fn replace(&mut self, value: Value, constant: Constant, fact: &Fact) {
        let func = self.editor.func();
        let symbols = self.editor.symbols();
        let ty = func.dfg.value_type(value);
        let def = func.dfg.value_def(value);
        let (place, before) = match def {
            ValueDef::Result(inst, _) => (Some(inst), func.layout.next_inst(inst)),
            ValueDef::Param(block, _) => (None, func.layout.first_inst(block)),
            ValueDef::Union(..) => return,
        };
        let Some(before) = before else { return };
        let describe = || format!("{value} is always {}", fact.display(symbols));
        if !self.may("values made constant", place.unwrap_or(before), describe) {
            return;
        }
        let dfg = &mut self.editor.func_mut().dfg;
        let leftover = match def {
            ValueDef::Param(..) => dfg.replace_block_param(value, ty),
            _ => dfg.replace_result(value, ty),
        };
        self.editor.copy_value(value, leftover);
        constant.emit(self.editor, before, ty, Some(value));
    }

    /// Whether all the results of `inst` were unused or have been replaced.
    fn is_unused(&self, inst: Inst) -> bool {
        let results = self.editor.func().dfg.inst_results(inst);
        self.is_present(inst) && results.iter().all(|&result| self.flow.uses.counts[result] == 0)
    }

    fn simplify(&mut self, step: &Step, operation: Operation) {
        let inst = step.inst;
        let operands @ [x, y, _] = self.flow.operands(step);
        let is_non_negative = |fact: &Fact| {
            matches!(fact, Fact::Int(int) if int.is_non_negative()) && is_word(operation.from)
        };
        if operation.opcode.can_trap() && self.is_unused(inst) && cannot_trap(operation, operands) {
            if self.may("traps folded", inst, || "this never traps".to_owned()) {
                self.editor.remove_inst(inst);
            }
            return;
        }
        let unsigned = match operation.opcode {
            Opcode::Select => return self.choose(inst, x),
            Opcode::Sextend if is_non_negative(x) => Opcode::Uextend,
            Opcode::Sdiv if is_non_negative(x) && is_non_negative(y) => Opcode::Udiv,
            Opcode::Srem if is_non_negative(x) && is_non_negative(y) => Opcode::Urem,
            _ => return,
        };
        // An extending load has a step like `sextend`, and a plain `i128` constant may be one.
        let is_itself = self.opcode(inst) == operation.opcode;
        let describe = || format!("{} of what is never negative is {unsigned}", operation.opcode);
        if is_itself
            && !self.is_unused(inst)
            && self.notes.rewrite("made unsigned", self.editor.symbol(), Some(inst), describe)
            && let InstructionData::Unary { opcode, .. } | InstructionData::Binary { opcode, .. } =
                &mut self.editor.func_mut().dfg.insts[inst]
        {
            *opcode = unsigned;
        }
    }

    /// Replaces a `select` whose condition is settled.
    fn choose(&mut self, inst: Inst, condition: &Fact) {
        let Some(truth) = condition.truth().filter(|_| !self.is_unused(inst)) else { return };
        let dfg = &self.editor.func().dfg;
        let chosen = dfg.resolve_aliases(dfg.inst_args(inst)[if truth { 1 } else { 2 }]);
        if self.may("selects folded", inst, || format!("this always chooses {chosen}")) {
            self.editor.replace_inst_with(inst, &[chosen]);
        }
    }

    /// Deletes an unused load that might have trapped, had its address not been known.
    fn drop_load(&mut self, step: &Step) {
        if let Fact::Data(address) = self.flow.fact(step.operands[0])
            && self.is_unused(step.inst)
            && let Some(access) = Access::of(self.editor.func(), step.inst)
            && !access.is_atomic
            && !access.flags.notrap()
            && visibility_of(self.editor.symbols(), self.editor.body(), access)
                != Visibility::Unknown
            && address.reach(access.offset, access.size).is_some()
            && self.may("traps folded", step.inst, || "this load never traps".to_owned())
        {
            self.editor.remove_inst(step.inst);
        }
    }

    /// Deletes a store to a field of private data that only ever holds its initial value.
    fn drop_store(&mut self, inst: Inst, cell: Cell) {
        if let Some(solution) = self.solution
            && let Some(field) = solution.fields.get(cell)
            && field.data.is_some()
            && field.initial == solution.cells[cell]
            && field.initial.is_one_value()
            && let Some(access) = Access::of(self.editor.func(), inst).filter(|it| !it.is_atomic)
            && visibility_of(self.editor.symbols(), self.editor.body(), access)
                != Visibility::Unknown
            && self.may("stores deleted", inst, || "this stores what is always there".to_owned())
        {
            self.editor.remove_inst(inst);
        }
    }

    /// Returns a number that only comparisons have settled. Unknown code sees no more than its bits.
    fn return_constant(&mut self, step: &Step, cell: Cell) {
        let interface = self.solution.and_then(|all| all.layout.interface(self.editor.symbol()));
        let func = self.editor.func();
        let fact = self.flow.fact(step.operands[0]);
        if let Some(bits) = fact.as_constant()
            && let Some(index) = interface.and_then(|cells| cells.result_index(cell))
            && let Some(&value) = func.dfg.inst_args(step.inst).get(index)
            && let ty = func.dfg.value_type(value)
            && has_literals(ty)
            && !is_literal(func, value)
            && self.may("values made constant", step.inst, || format!("{value} is {bits} here"))
        {
            let constant = Constant::Bits(bits).emit(self.editor, step.inst, ty, None);
            self.editor.copy_value(value, constant);
            self.editor.func_mut().dfg.inst_args_mut(step.inst)[index] = constant;
        }
    }

    /// Makes an indirect call with one possible callee direct.
    fn call_directly(&mut self, step: &Step, site: &IndirectCall) {
        let inst = step.inst;
        let symbols = self.editor.symbols();
        let (callees, is_complete) = self.world.callees(site, self.flow.fact(step.operands[0]));
        let &[callee] = &callees[..] else { return };
        let fits = symbols.is_import(callee) || symbols.signature(callee) == Some(&site.signature);
        let describe = || format!("this always calls {}", symbols.name(callee));
        if !is_complete || !fits || !self.may("calls made direct", inst, describe) {
            return;
        }
        let func_ref = import_callee(self.editor, inst, callee);
        call_directly(self.editor.func_mut(), inst, func_ref);
    }
}
