//! Writes the path of a nest for several outer iterations at once.

use clipo_analysis::Linear;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, InstructionData, Opcode, Type, Value};
use rustc_hash::FxHashMap;

use super::accesses::Reference;
use super::evolution::NestRecurrence;
use super::forms::{Form, Forms};
use super::trace::{Event, Trace};
use crate::emitter::{Emitter, args};
use crate::stage::Stage;
use crate::vector::{VECTOR_BYTES, bitcast, vector_of};

/// The scalars or vectors that hold a value, as its form says.
type Lanes = Vec<Value>;

pub(super) struct Jam<'a, 'e, 'm> {
    emitter: &'a mut Emitter<'e, 'm>,
    stage: &'a mut Stage,
    trace: &'a Trace,
    forms: &'a Forms,
    references: &'a [Reference],
    width: u32,
    values: FxHashMap<Value, Lanes>,
    /// The totals of the current inner loop, by the positions of their stores.
    totals: Vec<(usize, Lanes)>,
    /// Its parameters that follow an affine value, in lane 0 and without its constant.
    cursors: Vec<(&'a NestRecurrence, Value)>,
}

/// An inner loop that is being written.
struct Open {
    header: Block,
    /// The number of the iteration.
    index: Value,
    /// Where it goes when it ends, with its totals as they then are.
    exit: Option<(Block, Vec<(usize, Lanes)>)>,
}

impl<'a, 'e, 'm> Jam<'a, 'e, 'm> {
    pub(super) fn new(
        emitter: &'a mut Emitter<'e, 'm>,
        stage: &'a mut Stage,
        (trace, forms, references): (&'a Trace, &'a Forms, &'a [Reference]),
        width: u32,
    ) -> Self {
        let (values, totals, cursors) = Default::default();
        Self { emitter, stage, trace, forms, references, width, values, totals, cursors }
    }

    /// `passes` says how often the test of each inner loop passes.
    pub(super) fn emit(mut self, passes: &[Linear]) {
        let header = self.emitter.evolution.body().header;
        let params = self.emitter.func().dfg.block_params(header).to_vec();
        self.define_counters(&params);
        let mut open = None;
        for &(event, _) in &self.trace.events {
            match (event, &mut open) {
                (Event::Inst(inst), _) => self.inst(inst),
                (Event::Enter(number), _) => open = Some(self.enter(number)),
                (Event::Test(number), Some(open)) => self.test(open, &passes[number]),
                (Event::Repeat(number), open) => {
                    self.repeat(number, open.take().expect("it was entered"))
                }
                (Event::Test(_), None) => unreachable!("a test is in its loop"),
            }
        }
    }

    /// The needed parameters of an inner loop that are no counters, with their first and next values.
    fn carried(&self, number: usize) -> Vec<[Value; 3]> {
        let is_carried = |it: &[Value; 3]| {
            self.forms.is_needed(it[0]) && !self.forms.counters.contains_key(&it[0])
        };
        self.trace.params(self.emitter.func(), number).filter(is_carried).collect()
    }

    fn enter(&mut self, number: usize) -> Open {
        let (forms, references) = (self.forms, self.references);
        let params: Vec<_> =
            self.trace.params(self.emitter.func(), number).map(|it| it[0]).collect();
        let inside = || references.iter().enumerate().filter(|it| it.1.place.inner == Some(number));
        let counters = params.iter().filter(|&&it| forms.is_needed(it));
        let counters = counters.filter_map(|param| forms.counters.get(param));
        let mut firsts = vec![self.emitter.constant(I64, 0)];
        for recurrence in inside().filter_map(|it| it.1.address.as_ref()).chain(counters) {
            if recurrence.moves_inside() && self.cursor(recurrence).is_none() {
                let first = self.without_constant(recurrence);
                self.cursors.push((recurrence, first));
                firsts.push(first);
            }
        }
        let carried = self.carried(number);
        for &[param, first, _] in &carried {
            let lanes = self.lanes(first, forms.of_value(param));
            firsts.extend(&lanes);
            self.values.insert(param, lanes);
        }
        // The guard vouches for one whole iteration, so the element of a total exists.
        for (position, store) in inside().filter(|&(position, it)| it.total == Some(position)) {
            let form = forms.of_reference(self.emitter.func(), store);
            let loaded = self.load(store, form);
            let lanes = self.converted(loaded, form, forms.form_for(store.access.ty));
            firsts.extend(&lanes);
            self.totals.push((position, lanes));
        }

        let (header, new) = self.emitter.new_block(&firsts);
        self.emitter.jump(header, &firsts);
        self.emitter.block = header;
        let mut new = new.into_iter();
        let mut next = || new.next().expect("there is one for each first value");
        let index = next();
        self.cursors.iter_mut().for_each(|cursor| cursor.1 = next());
        for [param, ..] in carried {
            self.values.entry(param).or_default().fill_with(&mut next);
        }
        self.totals.iter_mut().for_each(|total| total.1.fill_with(&mut next));
        self.define_counters(&params);
        Open { header, index, exit: None }
    }

    fn test(&mut self, open: &mut Open, passes: &Linear) {
        let [body, exit] = [(); 2].map(|()| self.emitter.new_block(&[]).0);
        let passes = self.emitter.linear(passes);
        let goes_on = self.emitter.cursor().ins().icmp(IntCC::NotEqual, open.index, passes);
        self.emitter.branch(goes_on, body, exit);
        self.emitter.block = body;
        open.exit = Some((exit, self.totals.clone()));
    }

    fn repeat(&mut self, number: usize, open: Open) {
        let mut nexts = vec![self.emitter.with_constant(Opcode::Iadd, open.index, 1)];
        for (recurrence, cursor) in std::mem::take(&mut self.cursors) {
            let step = self.emitter.linear(&recurrence.inner_step);
            nexts.push(self.emitter.binary(Opcode::Iadd, cursor, step));
        }
        for [param, _, next] in self.carried(number) {
            nexts.extend(self.lanes(next, self.forms.of_value(param)));
        }
        nexts.extend(self.totals.drain(..).flat_map(|total| total.1));
        self.emitter.cursor().ins().jump(open.header, &args(&nexts));

        let (exit, totals) = open.exit.expect("every iteration makes the test");
        self.emitter.continue_in(exit);
        for (position, lanes) in totals {
            let store = &self.references[position];
            let form = self.forms.of_reference(self.emitter.func(), store);
            let lanes = self.converted(lanes, self.forms.form_for(store.access.ty), form);
            self.store(store, form, &lanes);
        }
    }

    fn define_counters(&mut self, params: &[Value]) {
        let forms = self.forms;
        for &param in params.iter().filter(|&&it| forms.is_needed(it)) {
            if let Some(recurrence) = forms.counters.get(&param) {
                let count = if recurrence.outer.is_invariant() { 1 } else { self.width };
                let lane = |lane| {
                    let (value, offset) = self.in_lane(recurrence, lane);
                    self.emitter.with_constant(Opcode::Iadd, value, offset)
                };
                let lanes = (0..count).map(lane).collect();
                self.values.insert(param, lanes);
            }
        }
    }

    fn cursor(&self, recurrence: &NestRecurrence) -> Option<Value> {
        self.cursors.iter().find(|it| it.0.is_parallel_to(recurrence)).map(|it| it.1)
    }

    /// What `recurrence` is in lane 0 before any inner loop, less its constant.
    fn without_constant(&mut self, recurrence: &NestRecurrence) -> Value {
        let mut outer = recurrence.outer.clone();
        outer.start = outer.start.without_offset();
        self.stage.value(self.emitter, &outer, 0)
    }

    /// What `recurrence` is now in `lane`, as a value and a constant to add to it.
    fn in_lane(&mut self, recurrence: &NestRecurrence, lane: u32) -> (Value, i64) {
        let first = self.cursor(recurrence).unwrap_or_else(|| self.without_constant(recurrence));
        let distance = &recurrence.outer.step * i64::from(lane);
        let offset = recurrence.outer.start.offset().wrapping_add(distance.offset());
        if distance.as_signed().is_some() {
            return (first, offset);
        }
        let distance = self.emitter.linear(&distance.without_offset());
        (self.emitter.binary(Opcode::Iadd, first, distance), offset)
    }

    /// How many lanes each scalar or vector stands for.
    fn lanes_in_each(&self, form: Form, ty: Type) -> u32 {
        match form {
            Form::Uniform => self.width,
            Form::Scalars => 1,
            Form::Vectors => VECTOR_BYTES / ty.bytes(),
        }
    }

    /// The operands of the accesses that make `reference` in this form.
    fn addresses(&mut self, reference: &Reference, form: Form) -> Vec<(Value, i32)> {
        let Some(recurrence) = &reference.address else {
            let offset = reference.access.offset as i32;
            return self
                .lanes(reference.access.address, form)
                .into_iter()
                .map(|it| (it, offset))
                .collect();
        };
        let firsts =
            (0..self.width).step_by(self.lanes_in_each(form, reference.access.ty) as usize);
        let address = |lane| {
            let (base, offset) = self.in_lane(recurrence, lane);
            self.emitter.address(base, offset)
        };
        firsts.map(address).collect()
    }

    fn load(&mut self, reference: &Reference, form: Form) -> Lanes {
        let ty = reference.access.ty;
        let addresses = self.addresses(reference, form);
        let load = |address| match form {
            Form::Vectors => self.emitter.load_like(&reference.access, vector_of(ty), address),
            _ if reference.access.writes() => {
                self.emitter.load_like(&reference.access, ty, address)
            }
            _ => {
                let copy = self.emitter.copy_access(reference.inst, None, address);
                self.emitter.func().dfg.first_result(copy)
            }
        };
        addresses.into_iter().map(load).collect()
    }

    fn store(&mut self, reference: &Reference, form: Form, lanes: &[Value]) {
        for (address, &value) in self.addresses(reference, form).into_iter().zip(lanes) {
            match form {
                Form::Vectors => self.emitter.store_like(&reference.access, value, address),
                _ => _ = self.emitter.copy_access(reference.inst, Some(value), address),
            }
        }
    }

    fn access(&mut self, reference: &Reference) {
        let total = self.totals.iter().position(|it| Some(it.0) == reference.total);
        let form = match total {
            Some(_) => self.forms.form_for(reference.access.ty),
            None => self.forms.of_reference(self.emitter.func(), reference),
        };
        if let Some(loaded) = reference.access.loaded {
            let lanes = match total {
                Some(total) => self.totals[total].1.clone(),
                None => self.load(reference, form),
            };
            self.values.insert(loaded, lanes);
        } else if let Some(stored) = reference.access.stored {
            let lanes = self.lanes(stored, form);
            match total {
                Some(total) => self.totals[total].1 = lanes,
                None => self.store(reference, form, &lanes),
            }
        }
    }

    fn inst(&mut self, inst: Inst) {
        if let Some(reference) = self.references.iter().find(|it| it.inst == inst) {
            return self.access(reference);
        }
        let func = self.emitter.func();
        let Some(&result) = func.dfg.inst_results(inst).first() else { return };
        if !self.forms.is_needed(result) {
            return;
        }
        let (form, ty) = (self.forms.of_value(result), func.dfg.value_type(result));
        let opcode = func.dfg.insts[inst].opcode();
        let mut operands = Vec::new();
        for operand in self.forms.operands(func, self.trace, inst) {
            let is_amount =
                matches!(opcode, Opcode::Ishl | Opcode::Ushr | Opcode::Sshr) && operands.len() == 1;
            let wanted = if is_amount && form == Form::Vectors { Form::Uniform } else { form };
            operands.push(self.lanes(operand, wanted));
        }
        let count = (self.width / self.lanes_in_each(form, ty)) as usize;
        let part = |part: usize| {
            let operands: Vec<_> = operands.iter().map(|it| it[part % it.len()]).collect();
            match (form, opcode) {
                (Form::Vectors, Opcode::Select) => self.select(inst, &operands),
                (Form::Vectors, _) => self.emitter.operation(opcode, vector_of(ty), &operands),
                _ => {
                    let copy = self.emitter.copy(inst, &operands);
                    self.emitter.func().dfg.first_result(copy)
                }
            }
        };
        let lanes = (0..count).map(part).collect();
        self.values.insert(result, lanes);
    }

    fn select(&mut self, select: Inst, operands: &[Value]) -> Value {
        let &[x, y, a, b] = operands else {
            unreachable!("a comparison has two, and so has a choice")
        };
        let func = self.emitter.func();
        let tested = self.trace.resolve(func, func.dfg.inst_args(select)[0]);
        let ty = func.dfg.value_type(a);
        let mask = match func.dfg.insts[func.dfg.value_def(tested).unwrap_inst()] {
            InstructionData::IntCompare { cond, .. } => {
                self.emitter.cursor().ins().icmp(cond, x, y)
            }
            InstructionData::FloatCompare { cond, .. } => {
                self.emitter.cursor().ins().fcmp(cond, x, y)
            }
            _ => unreachable!("only a comparison gives a mask"),
        };
        let mask = bitcast(self.emitter, mask, ty);
        self.emitter.cursor().ins().bitselect(mask, a, b)
    }

    /// `value` in the form that is `wanted`.
    fn lanes(&mut self, value: Value, wanted: Form) -> Lanes {
        let value = self.trace.resolve(self.emitter.func(), value);
        let known = self.values.get(&value).cloned();
        debug_assert!(known.is_some() || self.trace.place_of(value).is_none());
        let lanes = known.unwrap_or_else(|| vec![self.emitter.invariant(value)]);
        self.converted(lanes, self.forms.of_value(value), wanted)
    }

    fn converted(&mut self, lanes: Lanes, form: Form, wanted: Form) -> Lanes {
        let ty = self.emitter.func().dfg.value_type(lanes[0]);
        let count = self.lanes_in_each(Form::Vectors, ty.lane_type());
        let mut cursor = self.emitter.cursor();
        match (form, wanted) {
            _ if form == wanted => lanes,
            (Form::Uniform, Form::Scalars) => vec![lanes[0]; self.width as usize],
            (Form::Uniform, _) => {
                vec![cursor.ins().splat(vector_of(ty), lanes[0]); (self.width / count) as usize]
            }
            (_, Form::Uniform) => unreachable!("what is uniform is made of nothing else"),
            (Form::Scalars, _) => {
                let pack = |scalars: &[Value]| {
                    let first = cursor.ins().splat(vector_of(ty), scalars[0]);
                    let rest = scalars[1..].iter().zip(1..);
                    rest.fold(first, |vector, (&it, lane): (_, u8)| {
                        cursor.ins().insertlane(vector, it, lane)
                    })
                };
                lanes.chunks(count as usize).map(pack).collect()
            }
            (Form::Vectors, _) => {
                let all =
                    lanes.iter().flat_map(|&vector| (0..count as u8).map(move |it| (vector, it)));
                all.map(|(vector, lane)| cursor.ins().extractlane(vector, lane)).collect()
            }
        }
    }
}
