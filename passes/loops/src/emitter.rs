//! New code in front of a loop, with the loop's invariants and recurrences computed there.

use clipo_analysis::{
    Access, Args, Atom, Bound, Comparison, Edge, Evolution, Linear, Recurrence, defining_block,
    low_bits, map_operands, plain_flags, terminator,
};
use clipo_ir::{FunctionEditor, memflags_mut};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, SourceLoc,
    Type, Value,
};
use rustc_hash::FxHashMap;

pub(crate) struct Emitter<'e, 'm> {
    pub(crate) editor: &'e mut FunctionEditor<'m>,
    pub(crate) evolution: &'e Evolution,
    /// Where code is added. It has no terminator yet.
    pub(crate) block: Block,
    /// Where invariants are added, if not there: an open block that dominates all code to come.
    pub(crate) home: Option<Block>,
    /// What a profile says of the loop. New branches then get counts too.
    pub(crate) mean_iterations: Option<f32>,
    /// What the header's parameters are on entry, and what the invariants so far computed are.
    values: FxHashMap<Value, Value>,
    srcloc: SourceLoc,
}

/// The operand of an access, and its offset.
pub(crate) type Address = (Value, i32);

/// An element may be aligned where a vector of them is not.
fn unaligned(flags: MemFlagsData) -> MemFlagsData {
    let unaligned = MemFlagsData::new().with_trap_code(plain_flags(flags).trap_code());
    let ordered =
        flags.explicit_endianness().map_or(unaligned, |order| unaligned.with_endianness(order));
    ordered.with_alias_region(flags.alias_region())
}

pub(crate) fn int_type(bits: u32) -> Type {
    Type::int(bits as u16).expect("it is the width of an integer")
}

pub(crate) fn args(values: &[Value]) -> Args {
    values.iter().map(|&value| BlockArg::Value(value)).collect()
}

impl<'e, 'm> Emitter<'e, 'm> {
    /// Deletes `entry`, the jump of a preheader, and starts to write in its place.
    pub(crate) fn before(
        editor: &'e mut FunctionEditor<'m>,
        evolution: &'e Evolution,
        entry: Edge,
    ) -> Self {
        let func = editor.func();
        let header = evolution.body().header;
        let [params, firsts] = [header, entry.from].map(|block| func.dfg.block_params(block));
        let values = params.iter().copied().zip(firsts.iter().copied()).collect();
        let srcloc = func.srcloc(terminator(func, header));
        editor.remove_inst(entry.branch);
        Self {
            editor,
            evolution,
            block: entry.from,
            home: None,
            mean_iterations: None,
            values,
            srcloc,
        }
    }

    pub(crate) fn func(&self) -> &Function {
        self.editor.func()
    }

    pub(crate) fn cursor(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(self.editor.func_mut()).with_srcloc(self.srcloc).at_bottom(self.block)
    }

    /// A new block with parameters of the types of `like`, and those parameters.
    pub(crate) fn new_block(&mut self, like: &[Value]) -> (Block, Vec<Value>) {
        let func = self.editor.func_mut();
        let block = func.dfg.make_block();
        func.layout.insert_block(block, self.evolution.body().header);
        let param = |&value| {
            let ty = func.dfg.value_type(value);
            func.dfg.append_block_param(block, ty)
        };
        (block, like.iter().map(param).collect())
    }

    pub(crate) fn jump(&mut self, to: Block, values: &[Value]) {
        self.cursor().ins().jump(to, &args(values));
    }

    pub(crate) fn branch(&mut self, tested: Value, then: Block, otherwise: Block) {
        self.cursor().ins().brif(tested, then, &[], otherwise, &[]);
    }

    /// Carries on in `block`, which was made earlier and now goes after all the other new ones.
    pub(crate) fn continue_in(&mut self, block: Block) {
        let layout = &mut self.editor.func_mut().layout;
        layout.remove_block(block);
        layout.insert_block(block, self.evolution.body().header);
        self.block = block;
    }

    /// Goes to `to` if `tested` is not zero, and carries on in a new block otherwise.
    pub(crate) fn leave_if(&mut self, tested: Value, to: Block, values: &[Value]) {
        let next = self.new_block(&[]).0;
        let branch = self.cursor().ins().brif(tested, to, &args(values), next, &[]);
        self.estimate(branch, |iterations| [1.0, iterations]);
        self.block = next;
    }

    /// With a profile, gives `branch` the counts that follow from the loop's mean iterations.
    pub(crate) fn estimate(&mut self, branch: Inst, counts: impl FnOnce(f32) -> [f32; 2]) {
        if let Some(counts) = self.mean_iterations.map(counts) {
            self.editor.counts_mut().edges.insert(branch, counts.map(|it| it.ceil() as u64).into());
        }
    }

    /// Writes code that is the same on every iteration.
    pub(crate) fn at_home<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let block = self.block;
        self.block = self.home.unwrap_or(block);
        let result = write(self);
        self.block = block;
        result
    }

    /// A copy of `inst` with these operands. A load does not stay movable, since its checks may be gone.
    pub(crate) fn copy(&mut self, inst: Inst, operands: &[Value]) -> Inst {
        let copy = self.editor.copy_inst(inst);
        let func = self.editor.func_mut();
        func.layout.append_inst(copy, self.block);
        let mut operands = operands.iter();
        map_operands(func, copy, |_| *operands.next().expect("each operand is given"));
        let dfg = &mut func.stencil.dfg;
        if let Some(flags) = memflags_mut(&mut dfg.insts[copy]) {
            let old = dfg.mem_flags[*flags];
            *flags = dfg
                .mem_flags
                .insert_unchecked(plain_flags(old).with_alias_region(old.alias_region()));
        }
        for (old, new) in self.result_pairs(inst, copy) {
            self.editor.copy_value(old, new);
        }
        copy
    }

    /// A copy of a load or a store, for another address.
    pub(crate) fn copy_access(
        &mut self,
        inst: Inst,
        stored: Option<Value>,
        address: Address,
    ) -> Inst {
        let operands: Vec<_> = stored.into_iter().chain([address.0]).collect();
        let copy = self.copy(inst, &operands);
        if let InstructionData::Load { offset, .. } | InstructionData::Store { offset, .. } =
            &mut self.editor.func_mut().dfg.insts[copy]
        {
            *offset = address.1.into();
        }
        copy
    }

    /// A load of a `ty` that stands for `access`.
    pub(crate) fn load_like(
        &mut self,
        access: &Access,
        ty: Type,
        (base, offset): Address,
    ) -> Value {
        let loaded = self.cursor().ins().load(ty, unaligned(access.flags), base, offset);
        let load = self.func().dfg.value_def(loaded).unwrap_inst();
        self.editor.stand_in(load, access.inst);
        loaded
    }

    pub(crate) fn store_like(&mut self, access: &Access, value: Value, (base, offset): Address) {
        let store = self.cursor().ins().store(unaligned(access.flags), value, base, offset);
        self.editor.stand_in(store, access.inst);
    }

    pub(crate) fn address(&mut self, base: Value, offset: i64) -> Address {
        match i16::try_from(offset) {
            Ok(offset) => (base, offset.into()),
            Err(_) => (self.with_constant(Opcode::Iadd, base, offset), 0),
        }
    }

    /// Says what `name` stands for, where it is an invariant or an atom.
    pub(crate) fn define(&mut self, name: Value, value: Value) {
        self.values.insert(name, value);
    }

    pub(crate) fn result_pairs(&self, inst: Inst, copy: Inst) -> Vec<(Value, Value)> {
        let [old, new] =
            [inst, copy].map(|inst| self.func().dfg.inst_results(inst).iter().copied());
        old.zip(new).collect()
    }

    /// An invariant of the loop, or what a parameter of its header is on entry.
    pub(crate) fn invariant(&mut self, value: Value) -> Value {
        let func = self.editor.func();
        let value = self.evolution.resolve(func, value);
        if let Some(&known) = self.values.get(&value) {
            return known;
        } else if !self.evolution.body().contains(defining_block(func, value)) {
            return value;
        }
        debug_assert!(self.evolution.is_invariant(func, value));
        let inst = func.dfg.value_def(value).unwrap_inst();
        let operands = func.dfg.inst_args(inst).to_vec();
        let operands: Vec<_> = operands.into_iter().map(|it| self.invariant(it)).collect();
        let copy = self.at_home(|this| this.copy(inst, &operands));
        self.values.extend(self.result_pairs(inst, copy));
        self.values[&value]
    }

    pub(crate) fn constant(&mut self, ty: Type, number: i64) -> Value {
        self.cursor().ins().iconst(ty, (number as u64 & low_bits(ty.bits())) as i64)
    }

    pub(crate) fn binary(&mut self, opcode: Opcode, x: Value, y: Value) -> Value {
        self.operation(opcode, self.func().dfg.value_type(x), &[x, y])
    }

    /// An instruction of one to three operands, whose result is a `ty`.
    pub(crate) fn operation(&mut self, opcode: Opcode, ty: Type, operands: &[Value]) -> Value {
        let is_named_by_operand = opcode.constraints().use_typevar_operand();
        let ty = if is_named_by_operand { self.func().dfg.value_type(operands[0]) } else { ty };
        let mut cursor = self.cursor();
        let (inst, dfg) = match *operands {
            [x] => cursor.ins().Unary(opcode, ty, x),
            [x, y] => cursor.ins().Binary(opcode, ty, x, y),
            [x, y, z] => cursor.ins().Ternary(opcode, ty, x, y, z),
            _ => unreachable!("{opcode} has no such form"),
        };
        dfg.first_result(inst)
    }

    /// `opcode x, number`.
    pub(crate) fn with_constant(&mut self, opcode: Opcode, x: Value, number: i64) -> Value {
        match (opcode, number) {
            (Opcode::Iadd | Opcode::Ushr | Opcode::Ishl, 0) => x,
            (Opcode::Imul, 1..) if number.count_ones() == 1 => {
                self.with_constant(Opcode::Ishl, x, number.ilog2().into())
            }
            _ => {
                let y = self.constant(self.func().dfg.value_type(x), number);
                self.binary(opcode, x, y)
            }
        }
    }

    /// `count`, rounded down to a multiple of a power of two. Cranelift would repeat a `band` with a
    /// constant at each use, and so in the loop that it ends.
    pub(crate) fn rounded_down(&mut self, count: Value, multiple: u32) -> Value {
        if multiple == 1 {
            return count;
        }
        let rest = self.with_constant(Opcode::Band, count, i64::from(multiple) - 1);
        self.binary(Opcode::Isub, count, rest)
    }

    /// `value`, truncated or extended to `bits`.
    pub(crate) fn resize(&mut self, value: Value, bits: u32, is_signed: bool) -> Value {
        let ty = int_type(bits);
        match self.func().dfg.value_type(value).bits() {
            same if same == bits => value,
            more if more > bits => self.cursor().ins().ireduce(ty, value),
            _ if is_signed => self.cursor().ins().sextend(ty, value),
            _ => self.cursor().ins().uextend(ty, value),
        }
    }

    pub(crate) fn linear(&mut self, linear: &Linear) -> Value {
        self.at_home(|this| {
            let mut terms: Vec<_> = linear.terms().collect();
            terms.sort_by_key(|&(_, factor)| (factor < 0, factor != 1));
            let mut sum = None;
            for (atom, factor) in terms {
                let atom = this.atom(atom, linear.bits());
                let term = this.with_constant(Opcode::Imul, atom, factor.wrapping_abs());
                sum = Some(match (sum, factor < 0) {
                    (None, false) => term,
                    (None, true) => this.cursor().ins().ineg(term),
                    (Some(sum), false) => this.binary(Opcode::Iadd, sum, term),
                    (Some(sum), true) => this.binary(Opcode::Isub, sum, term),
                });
            }
            match sum {
                Some(sum) => this.with_constant(Opcode::Iadd, sum, linear.offset()),
                None => this.constant(int_type(linear.bits()), linear.offset()),
            }
        })
    }

    fn atom(&mut self, atom: &Atom, bits: u32) -> Value {
        let (value, is_signed) = match atom {
            Atom::Value(name) if let Some(&known) = self.values.get(name) => (known, false),
            Atom::Value(value) => (self.invariant(*value), false),
            Atom::Extended { is_signed, narrow } => (self.linear(narrow), *is_signed),
            Atom::Product(a, b) => {
                let [a, b] = [a, b].map(|factor| self.linear(factor));
                (self.binary(Opcode::Imul, a, b), false)
            }
        };
        self.resize(value, bits, is_signed)
    }

    /// `step * iterations`, where `iterations` is an `i64`.
    pub(crate) fn distance(&mut self, step: &Linear, iterations: Value) -> Value {
        let iterations = self.resize(iterations, step.bits(), false);
        match step.as_signed() {
            Some(step) => self.with_constant(Opcode::Imul, iterations, step),
            None => {
                let step = self.linear(step);
                self.binary(Opcode::Imul, iterations, step)
            }
        }
    }

    /// `start + step * iterations`.
    pub(crate) fn advanced(&mut self, start: &Linear, step: &Linear, iterations: Value) -> Value {
        let distance = self.distance(step, iterations);
        if let Some(start) = start.as_signed() {
            return self.with_constant(Opcode::Iadd, distance, start);
        }
        let start = self.linear(start);
        self.binary(Opcode::Iadd, start, distance)
    }

    /// What a recurrence is on the iteration of number `iteration`.
    pub(crate) fn on_iteration(&mut self, recurrence: &Recurrence, iteration: Value) -> Value {
        self.advanced(&recurrence.start, &recurrence.step, iteration)
    }

    pub(crate) fn comparison(&mut self, comparison: &Comparison) -> Value {
        let [left, right] = [&comparison.left, &comparison.right].map(|side| self.linear(side));
        self.cursor().ins().icmp(comparison.cond, left, right)
    }

    /// The iterations that a bound with a constant stride allows, as an `i64`, given that the first passes.
    /// Where their number does not fit the bound's type, it is zero.
    pub(crate) fn iterations(&mut self, bound: &Bound) -> Value {
        let stride = bound.stride.as_unsigned().expect("the stride is a constant");
        if let Some(iterations) = bound.constant_iterations() {
            return self.constant(I64, iterations as i64);
        } else if stride == 1 {
            let iterations = self.linear(&(&bound.room + 1));
            return self.resize(iterations, 64, false);
        }
        let room = self.linear(&bound.room);
        let room = self.resize(room, 64, false);
        let last = match stride.is_power_of_two() {
            true => self.with_constant(Opcode::Ushr, room, stride.ilog2().into()),
            false => self.with_constant(Opcode::Udiv, room, stride as i64),
        };
        self.with_constant(Opcode::Iadd, last, 1)
    }

    /// The parameters of the header after `iterations`, given those that are no recurrences.
    pub(crate) fn params_after(
        &mut self,
        iterations: Value,
        carried: &[(Value, Value)],
    ) -> Vec<Value> {
        let evolution = self.evolution;
        let params = self.func().dfg.block_params(evolution.body().header).to_vec();
        let value = |param| match carried.iter().find(|pair| pair.0 == param) {
            Some(&(_, value)) => value,
            None if evolution.is_invariant(self.func(), param) => self.invariant(param),
            None => {
                let counter = evolution.recurrence(self.func(), param).expect("it is not carried");
                self.on_iteration(&counter, iterations)
            }
        };
        params.into_iter().map(value).collect()
    }
}
