//! How each value of a nest is held, when several outer iterations run at once.

use clipo_analysis::definition;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::accesses::Reference;
use super::evolution::{NestEvolution, NestRecurrence};
use super::trace::{Event, Trace};
use crate::vector::Machine;

/// A value has one *lane* for each of the outer iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// They are all the same, and one scalar does for them.
    Uniform,
    Scalars,
    Vectors,
}

pub(super) struct Forms {
    /// The target, and the one width of lanes that vectors are used for.
    vectors: Option<(Machine, u32)>,
    /// Those that are not uniform.
    forms: FxHashMap<Value, Form>,
    /// The values that are used, other than in addresses and tests that are affine.
    needed: FxHashSet<Value>,
    /// The parameters of headers that need not be carried, because they are affine.
    pub(super) counters: FxHashMap<Value, NestRecurrence>,
}

impl Forms {
    /// `outer` are the parameters of the outer loop's header.
    pub(super) fn of(
        func: &Function,
        (trace, recurrences): (&Trace, &NestEvolution<'_>),
        outer: &[Value],
        references: &[Reference],
        vectors: Option<(Machine, u32)>,
    ) -> Self {
        let (forms, needed, counters) = Default::default();
        let mut this = Self { vectors, forms, needed, counters };
        let inner = (0..trace.inner.len())
            .flat_map(|number| trace.params(func, number).map(move |it| (it[0], Some(number))));
        for (param, inner) in outer.iter().map(|&param| (param, None)).chain(inner) {
            if let Some(recurrence) =
                recurrences.at(param, inner).filter(|it| it.outer.extensions.is_empty())
            {
                this.forms
                    .extend((!recurrence.outer.is_invariant()).then_some((param, Form::Scalars)));
                this.counters.insert(param, recurrence);
            }
        }
        // A parameter is taken to be uniform until what is passed to it turns out not to be.
        loop {
            let known = this.forms.len();
            this.propagate(func, trace, references);
            if this.forms.len() == known {
                break;
            }
        }
        this.mark_needed(func, trace, references);
        this
    }

    fn propagate(&mut self, func: &Function, trace: &Trace, references: &[Reference]) {
        for &(event, _) in &trace.events {
            let varies =
                |this: &Self, &it: &Value| this.forms.contains_key(&trace.resolve(func, it));
            match event {
                Event::Enter(number) => {
                    for [param, first, next] in trace.params(func, number) {
                        if !self.counters.contains_key(&param)
                            && [first, next].iter().any(|it| varies(self, it))
                        {
                            self.forms.insert(param, self.form_for(func.dfg.value_type(param)));
                        }
                    }
                }
                Event::Inst(inst) if let &[result] = func.dfg.inst_results(inst) => {
                    let ty = func.dfg.value_type(result);
                    let operands_vary = func.dfg.inst_args(inst).iter().any(|it| varies(self, it));
                    let form = match references.iter().find(|it| it.inst == inst) {
                        Some(load) => {
                            let moves = load.address.as_ref().map(|it| !it.outer.is_invariant());
                            let is_whole_vector = load.is_consecutive() && load.is_whole(func);
                            // Only private memory may be read once for all.
                            match moves.unwrap_or(operands_vary) || !load.is_private() {
                                false => continue,
                                true if is_whole_vector || load.total.is_some() => {
                                    self.form_for(ty)
                                }
                                true => Form::Scalars,
                            }
                        }
                        None if !operands_vary => continue,
                        None if self.cost_in_vectors(func, trace, inst).is_some() => Form::Vectors,
                        None => Form::Scalars,
                    };
                    self.forms.insert(result, form);
                }
                _ => {}
            }
        }
    }

    fn mark_needed(&mut self, func: &Function, trace: &Trace, references: &[Reference]) {
        let mut pending = Vec::new();
        for Reference { access, address, .. } in references {
            pending.extend(
                access.stored.into_iter().chain(address.is_none().then_some(access.address)),
            );
        }
        let params: Vec<_> = (0..trace.inner.len()).flat_map(|it| trace.params(func, it)).collect();
        while let Some(value) = pending.pop().map(|value| trace.resolve(func, value)) {
            if !self.needed.insert(value)
                || trace.place_of(value).is_none()
                || self.counters.contains_key(&value)
            {
                continue;
            }
            match func.dfg.value_def(value).inst() {
                Some(inst) if references.iter().any(|it| it.inst == inst) => {}
                Some(inst) => pending.extend(self.operands(func, trace, inst)),
                None => pending
                    .extend(params.iter().filter(|it| it[0] == value).flat_map(|it| &it[1..])),
            }
        }
    }

    /// The form of a value of type `ty` that differs from lane to lane, if it has the choice.
    pub(super) fn form_for(&self, ty: Type) -> Form {
        match self.vectors {
            Some((_, bits)) if bits == ty.bits() => Form::Vectors,
            _ => Form::Scalars,
        }
    }

    /// That of a resolved value.
    pub(super) fn of_value(&self, value: Value) -> Form {
        self.forms.get(&value).copied().unwrap_or(Form::Uniform)
    }

    /// The form in which `reference` goes to or from memory.
    pub(super) fn of_reference(&self, func: &Function, reference: &Reference) -> Form {
        match reference.access.loaded {
            Some(loaded) => self.of_value(loaded),
            None if reference.is_consecutive() && reference.is_whole(func) => {
                self.form_for(reference.access.ty)
            }
            None => Form::Scalars,
        }
    }

    pub(super) fn has_vectors(&self) -> bool {
        self.needed.iter().any(|&value| self.of_value(value) == Form::Vectors)
    }

    pub(super) fn is_needed(&self, value: Value) -> bool {
        self.needed.contains(&value)
    }

    /// What `inst` uses. A `select` in vectors takes the operands of its comparison, in place of that.
    pub(super) fn operands(&self, func: &Function, trace: &Trace, inst: Inst) -> Vec<Value> {
        let mut operands = func.dfg.inst_args(inst).to_vec();
        if func.dfg.insts[inst].opcode() == Opcode::Select
            && self.of_value(func.dfg.first_result(inst)) == Form::Vectors
        {
            let comparison = func.dfg.value_def(trace.resolve(func, operands[0])).unwrap_inst();
            operands.splice(..1, func.dfg.inst_args(comparison).iter().copied());
        }
        operands.into_iter().map(|operand| trace.resolve(func, operand)).collect()
    }

    /// The machine instructions for one vector of the result of `inst`, if it has such a form.
    pub(super) fn cost_in_vectors(
        &self,
        func: &Function,
        trace: &Trace,
        inst: Inst,
    ) -> Option<u32> {
        use Opcode::*;
        let (machine, bits) = self.vectors?;
        let fits = |value| func.dfg.value_type(value).bits() == bits;
        let result = Some(func.dfg.first_result(inst)).filter(|&it| fits(it))?;
        let is_int = func.dfg.value_type(result).is_int();
        let args = func.dfg.inst_args(inst);
        let opcode = match func.dfg.insts[inst].opcode() {
            opcode @ (Iadd | Isub | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax)
                if is_int =>
            {
                opcode
            }
            opcode @ (Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax | Fneg | Fabs | Sqrt | Fma) => opcode,
            opcode @ (Ishl | Ushr | Sshr)
                if self.of_value(trace.resolve(func, args[1])) == Form::Uniform =>
            {
                opcode
            }
            Select => {
                use FloatCC::*;
                let tested = trace.resolve(func, args[0]);
                let comparison =
                    match *definition(func, tested).filter(|_| trace.place_of(tested).is_some())? {
                        InstructionData::IntCompare { cond, args: [x, _], .. } if fits(x) => {
                            machine.cost_of_any_comparison(cond, bits)
                        }
                        InstructionData::FloatCompare {
                            cond:
                                Equal | Ordered | LessThan | LessThanOrEqual | GreaterThan
                                | GreaterThanOrEqual,
                            args: [x, _],
                            ..
                        } if fits(x) => 1,
                        _ => return None,
                    };
                return Some(comparison + machine.arithmetic(Bitselect, bits)?);
            }
            _ => return None,
        };
        machine.arithmetic(opcode, bits)
    }
}
