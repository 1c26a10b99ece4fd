//! An `i128` that only carries two halves becomes two values, so that a known tag can fold.
//!
//! ```text
//!     v2 = iconcat v0, v1              jump block1(v0, v1)
//!     jump block1(v2)            =>
//! block1(v3: i128):                block1(v6: i64, v7: i64):
//!     v4, v5 = isplit v3               v4 -> v6;  v5 -> v7
//! ```
//!
//! Each instruction that can work on halves is made to, and an `iconcat` of them takes over its result.
//! That is dead unless arithmetic or a call needs the whole, and then it compiles to nothing.

use clipo_analysis::{
    Access, Args, Cfg, Visibility, constant_bits, defining_block, definition, visibility_of,
};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{
    Block, BlockArg, Endianness, Function, Inst, InstBuilder, InstructionData, Opcode, Value,
    ValueDef,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::leave::Leave;

/// The low half and the high half.
type Halves = [Value; 2];

pub(super) fn split(editor: &mut FunctionEditor<'_>, cfg: &Cfg, notes: &mut Notes) {
    let dfg = &editor.func().dfg;
    // A 32-bit machine may have no registers for the halves either.
    if !dfg.values().any(|value| dfg.value_type(value) == I128)
        || editor.symbols().target().pointer_type() != I64
    {
        return;
    }
    let leave = Leave::new(notes, "pair sweeps", "split values of type i128 into halves");
    let mut splitter = Splitter { editor, leave, taken_apart: FxHashMap::default() };
    // Parameters go first, so that what an edge back passes is taken apart like any other use.
    cfg.order()[1..].iter().for_each(|&block| splitter.split_params(cfg, block));
    for &block in cfg.order() {
        let mut next = splitter.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = splitter.func().layout.next_inst(inst);
            splitter.visit(inst);
        }
    }
}

/// Gives `block` two parameters for each `i128`, which becomes an `iconcat` of them.
pub(crate) fn halve_params(editor: &mut FunctionEditor<'_>, block: Block) {
    let params = editor.func().dfg.block_params(block).to_vec();
    let first = editor.func().layout.first_inst(block).expect("a block has a terminator");
    let mut cursor = editor.before(first);
    cursor.func.dfg.detach_block_params(block);
    for param in params {
        if cursor.func.dfg.value_type(param) == I128 {
            let [low, high] = [I64; 2].map(|ty| cursor.func.dfg.append_block_param(block, ty));
            cursor.ins().with_result(param).iconcat(low, high);
        } else {
            cursor.func.dfg.attach_block_param(block, param);
        }
    }
}

struct Splitter<'a, 'm> {
    editor: &'a mut FunctionEditor<'m>,
    leave: Leave<'a>,
    /// The results of the `isplit` of each value that is only to be had whole.
    taken_apart: FxHashMap<Value, Halves>,
}

impl Splitter<'_, '_> {
    fn func(&self) -> &Function {
        self.editor.func()
    }

    fn is_pair(&self, value: Value) -> bool {
        self.func().dfg.value_type(value) == I128
    }

    fn split_params(&mut self, cfg: &Cfg, block: Block) {
        let func = self.editor.func();
        // The results of a `try_call` are no values until its edge has been taken.
        if !func.dfg.block_params(block).iter().any(|&param| self.is_pair(param))
            || cfg.preds(block).iter().any(|edge| edge.leaves_call(func))
            || !self.leave.is_given(self.editor)
        {
            return;
        }
        for edge in cfg.preds(block) {
            let mut args = Args::new();
            for arg in edge.args(self.func()) {
                match arg.as_value().filter(|&value| self.is_pair(value)) {
                    Some(pair) => {
                        let (low, high) = self.editor.before(edge.branch).ins().isplit(pair);
                        args.extend([low, high].map(BlockArg::from));
                    }
                    None => args.push(arg),
                }
            }
            edge.redirect(self.editor.func_mut(), block, &args);
        }
        halve_params(self.editor, block);
    }

    fn visit(&mut self, inst: Inst) {
        let dfg = &self.func().dfg;
        let args = SmallVec::<[Value; 3]>::from_slice(dfg.inst_fixed_args(inst));
        let result = dfg.inst_results(inst).first().copied();
        if !args.iter().chain(&result).any(|&value| self.is_pair(value))
            || self.adopts(inst)
            || !self.can_split(inst, &args)
            || !self.leave.is_given(self.editor)
        {
            return;
        }
        match self.func().dfg.insts[inst] {
            InstructionData::Unary { opcode: Opcode::Isplit, arg } => {
                let halves = self.halves(arg, inst);
                self.editor.replace_inst_with(inst, &halves);
            }
            InstructionData::Unary { opcode: Opcode::Ireduce, arg } => {
                let [low, _] = self.halves(arg, inst);
                match self.func().dfg.ctrl_typevar(inst) {
                    I64 => self.editor.replace_inst_with(inst, &[low]),
                    _ => self.editor.func_mut().dfg.inst_args_mut(inst)[0] = low,
                }
            }
            InstructionData::IntCompare { cond, args: [a, b], .. } => {
                let [a, b] = [a, b].map(|pair| self.halves(pair, inst));
                let mut cursor = self.editor.before(inst);
                let [low, high] = [0, 1].map(|half| cursor.ins().bxor(a[half], b[half]));
                let [either, zero] = [cursor.ins().bor(low, high), cursor.ins().iconst(I64, 0)];
                cursor.func.replace(inst).icmp(cond, either, zero);
            }
            InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. } => {
                let [low, high] = self.halves(arg, inst);
                let either = self.editor.before(inst).ins().bor(low, high);
                self.editor.func_mut().dfg.inst_args_mut(inst)[0] = either;
            }
            InstructionData::Store { args: [pair, _], .. } => {
                let halves = self.halves(pair, inst);
                self.split_access(inst, Some(halves));
                self.editor.remove_inst(inst);
            }
            data => {
                let [low, high] = self.compute(inst, data.opcode(), &args);
                self.editor.func_mut().replace(inst).iconcat(low, high);
            }
        }
    }

    /// Whether `inst` is an `isplit` that can serve all later uses of its operand, and now does.
    fn adopts(&mut self, inst: Inst) -> bool {
        let func = self.editor.func();
        let (InstructionData::Unary { opcode: Opcode::Isplit, arg }, &[low, high]) =
            (func.dfg.insts[inst], func.dfg.inst_results(inst))
        else {
            return false;
        };
        let pair = func.dfg.resolve_aliases(arg);
        !is_built(func, pair)
            && func.layout.inst_block(inst) == Some(defining_block(func, pair))
            && *self.taken_apart.entry(pair).or_insert([low, high]) == [low, high]
    }

    /// Whether `inst`, which takes or gives a pair, can work on halves and does not yet.
    fn can_split(&self, inst: Inst, args: &[Value]) -> bool {
        let func = self.func();
        let is_built = |pair| is_built(func, pair);
        match func.dfg.insts[inst].opcode() {
            Opcode::Isplit => true,
            // Cranelift narrows the arithmetic itself.
            Opcode::Ireduce => {
                let opcode = definition(func, args[0]).map(InstructionData::opcode);
                !matches!(opcode, Some(Opcode::Iadd | Opcode::Isub | Opcode::Imul))
            }
            Opcode::Brif | Opcode::Trapz | Opcode::Trapnz => is_built(args[0]),
            Opcode::Icmp => {
                let cond = func.dfg.insts[inst].cond_code();
                matches!(cond, Some(IntCC::Equal | IntCC::NotEqual))
                    && args.iter().all(|&it| is_built(it))
            }
            Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Bnot => true,
            Opcode::Select => !self.is_pair(args[0]),
            Opcode::Ishl | Opcode::Ushr | Opcode::Sshr => {
                self.shift_amount(args[1]).is_some() && self.is_pair(args[0])
            }
            Opcode::Load | Opcode::Store => {
                Access::of(func, inst).is_some_and(|it| self.can_split_access(it))
            }
            _ => false,
        }
    }

    fn can_split_access(&self, access: Access) -> bool {
        let symbols = self.editor.symbols();
        let is_unseen = || {
            access.flags.notrap()
                && visibility_of(symbols, self.editor.body(), access) != Visibility::Unknown
        };
        // For x86-64 Cranelift makes the same two accesses, in the same order.
        access.ty == I128
            && access.offset < i64::from(i32::MAX - 8)
            && access.flags.endianness(symbols.target().endianness()) == Endianness::Little
            && (symbols.target().is_x86_64() || is_unseen())
    }

    fn shift_amount(&self, amount: Value) -> Option<i64> {
        let func = self.func();
        let low = match *definition(func, amount)? {
            InstructionData::Binary { opcode: Opcode::Iconcat, args: [low, _] } => low,
            InstructionData::Unary { opcode: Opcode::Uextend | Opcode::Sextend, arg } => arg,
            _ => amount,
        };
        Some((constant_bits(func, low)? % 128) as i64)
    }

    /// The halves of the result of `inst`, computed before it.
    fn compute(&mut self, inst: Inst, opcode: Opcode, args: &[Value]) -> Halves {
        match opcode {
            Opcode::Load => {
                self.split_access(inst, None).map(|load| self.func().dfg.first_result(load))
            }
            Opcode::Bnot => {
                let halves = self.halves(args[0], inst);
                halves.map(|half| self.editor.before(inst).ins().bnot(half))
            }
            Opcode::Select => {
                let [a, b] = [args[1], args[2]].map(|pair| self.halves(pair, inst));
                [0, 1].map(|half| self.editor.before(inst).ins().select(args[0], a[half], b[half]))
            }
            Opcode::Ishl | Opcode::Ushr | Opcode::Sshr => {
                let amount = self.shift_amount(args[1]).expect("it was checked");
                let halves = self.halves(args[0], inst);
                shift(&mut self.editor.before(inst), opcode, halves, amount)
            }
            _ => {
                let [a, b] = [args[0], args[1]].map(|pair| self.halves(pair, inst));
                [0, 1].map(|half| binary(&mut self.editor.before(inst), opcode, a[half], b[half]))
            }
        }
    }

    /// Puts an access to each half before `inst`: stores if `stored` is given, and otherwise loads.
    fn split_access(&mut self, inst: Inst, stored: Option<Halves>) -> [Inst; 2] {
        let access = Access::of(self.func(), inst).expect("it is an access");
        let flags = access.flags;
        [0, 1].map(|half| {
            let offset = access.offset as i32 + 8 * half as i32;
            let mut cursor = self.editor.before(inst);
            let new = match stored {
                Some(halves) => cursor.ins().store(flags, halves[half], access.address, offset),
                None => {
                    let loaded = cursor.ins().load(I64, flags, access.address, offset);
                    cursor.func.dfg.value_def(loaded).unwrap_inst()
                }
            };
            self.editor.stand_in(new, inst);
            new
        })
    }

    /// The halves of `pair`, for a use by `user`.
    fn halves(&mut self, pair: Value, user: Inst) -> Halves {
        let func = self.editor.func();
        let pair = func.dfg.resolve_aliases(pair);
        match definition(func, pair).copied() {
            Some(InstructionData::Binary { opcode: Opcode::Iconcat, args }) => args,
            // The extension stays, since Cranelift looks for it under wide arithmetic.
            Some(InstructionData::Unary {
                opcode: opcode @ (Opcode::Uextend | Opcode::Sextend),
                arg,
            }) => {
                let mut cursor = self.editor.before(user);
                let low = match cursor.func.dfg.value_type(arg) {
                    I64 => arg,
                    _ if opcode == Opcode::Uextend => cursor.ins().uextend(I64, arg),
                    _ => cursor.ins().sextend(I64, arg),
                };
                let zero = cursor.ins().iconst(I64, 0);
                [
                    low,
                    if opcode == Opcode::Uextend {
                        zero
                    } else {
                        shifted(&mut cursor, Opcode::Sshr, low, 63)
                    },
                ]
            }
            _ => self.take_apart(pair),
        }
    }

    /// The results of one `isplit`, which stands where `pair` is defined.
    fn take_apart(&mut self, pair: Value) -> Halves {
        *self.taken_apart.entry(pair).or_insert_with(|| {
            let func = self.editor.func();
            let next = match func.dfg.value_def(pair) {
                ValueDef::Param(block, _) => func.layout.first_inst(block),
                def => func.layout.next_inst(def.unwrap_inst()),
            };
            self.editor.before(next.expect("a terminator follows")).ins().isplit(pair).into()
        })
    }
}

/// Whether the definition of `pair` shows its halves.
fn is_built(func: &Function, pair: Value) -> bool {
    let opcode = definition(func, pair).map(InstructionData::opcode);
    matches!(opcode, Some(Opcode::Iconcat | Opcode::Uextend | Opcode::Sextend))
}

fn binary(cursor: &mut FuncCursor<'_>, opcode: Opcode, a: Value, b: Value) -> Value {
    let (inst, dfg) = cursor.ins().Binary(opcode, I64, a, b);
    dfg.first_result(inst)
}

fn shifted(cursor: &mut FuncCursor<'_>, opcode: Opcode, half: Value, amount: i64) -> Value {
    let amount = cursor.ins().iconst(I64, amount);
    binary(cursor, opcode, half, amount)
}

/// Shifts a pair by an `amount` of less than 128.
fn shift(cursor: &mut FuncCursor<'_>, opcode: Opcode, [low, high]: Halves, amount: i64) -> Halves {
    // Bits leave the `source` half for the `target` half, which drops its own.
    let is_left = opcode == Opcode::Ishl;
    let (source, target) = if is_left { (low, high) } else { (high, low) };
    let (source, target) = match amount {
        0 => (source, target),
        1..64 => {
            let [onward, back] =
                if is_left { [Opcode::Ishl, Opcode::Ushr] } else { [Opcode::Ushr, Opcode::Ishl] };
            let kept = shifted(cursor, onward, target, amount);
            let arrived = shifted(cursor, back, source, 64 - amount);
            (shifted(cursor, opcode, source, amount), cursor.ins().bor(kept, arrived))
        }
        _ if opcode == Opcode::Sshr => {
            (shifted(cursor, opcode, source, 63), shifted(cursor, opcode, source, amount - 64))
        }
        _ => (cursor.ins().iconst(I64, 0), shifted(cursor, opcode, source, amount - 64)),
    };
    if is_left { [source, target] } else { [target, source] }
}
