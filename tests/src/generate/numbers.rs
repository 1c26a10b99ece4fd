//! Arithmetic, conditions and the checksum.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64, I128};
use cranelift_codegen::ir::{Type, Value};

use super::builder::Builder;
use super::dice::Feature;
use super::types::{Habit, Kind, any_number_type};

/// The bits of the constant of type `ty` that `number` stands for.
pub(super) fn bits_of(ty: Type, number: i64) -> i128 {
    let float = match number {
        -2 => -0.0,
        8 => f64::INFINITY,
        9 => f64::NAN,
        _ => number as f64 / 2.0,
    };
    match ty {
        F32 => (float as f32).to_bits().into(),
        F64 => float.to_bits().into(),
        _ => number.into(),
    }
}

impl Builder<'_> {
    pub(super) fn constant(&mut self, ty: Type, number: i64) -> Value {
        let bits = bits_of(ty, number) as u64;
        match ty {
            F32 => op!(self, "f32const {}", Ieee32::with_bits(bits as u32)),
            F64 => op!(self, "f64const {}", Ieee64::with_bits(bits)),
            I128 => op!(self, "sextend.i128 {}", self.word(number)),
            I64 => op!(self, "iconst.i64 {number}"),
            _ => op!(self, "iconst.{ty} {}", bits & ((1 << ty.bits()) - 1)),
        }
    }

    fn any_constant(&mut self, ty: Type) -> Value {
        let number = self.dice().integer();
        self.constant(ty, number)
    }

    fn find_number(&mut self) -> Option<(Value, Type)> {
        self.find(|held| if let Kind::Number(ty) = held.kind { Some(ty) } else { None })
    }

    /// A number of type `ty`, most often from the scope.
    pub(super) fn number(&mut self, ty: Type) -> Value {
        let same = self.find(|held| (held.kind == Kind::Number(ty)).then_some(ty));
        match (self.dice().below(10), same.or_else(|| self.find_number())) {
            (0, _) => self.convert(self.sum, I64, ty),
            (1..8, Some((value, from))) => self.convert(value, from, ty),
            _ => self.any_constant(ty),
        }
    }

    pub(super) fn habitual_number(&mut self, ty: Type, habit: Habit) -> Value {
        match habit {
            Habit::Anything => self.number(ty),
            Habit::Constant(usual) => self.constant(ty, usual),
            Habit::Below(bound) => {
                let index = self.index(bound);
                self.convert(index, I64, ty)
            }
        }
    }

    /// An `i64` from 0 to `bound - 1`, bounded in one of the ways that front ends have.
    pub(super) fn index(&mut self, bound: u32) -> Value {
        if self.dice().chance(20) {
            let index = self.dice().below(bound);
            return self.word(index);
        }
        let ty = self.dice().pick(&[I8, I32, I64, I64]);
        let (raw, last) = (self.number(ty), i64::from(bound) - 1);
        let index = match self.dice().below(5) {
            0 => op!(self, "urem {raw}, {}", self.constant(ty, last + 1)),
            1 => op!(self, "band {raw}, {}", self.constant(ty, last)),
            2 => op!(self, "umin {raw}, {}", self.constant(ty, last)),
            3 => {
                let rest = op!(self, "srem {raw}, {}", self.constant(ty, last + 1));
                op!(self, "iabs {rest}")
            }
            _ => {
                let fits = op!(self, "icmp ule {raw}, {}", self.constant(ty, last));
                op!(self, "select {fits}, {raw}, {}", self.constant(ty, 0))
            }
        };
        self.convert(index, ty, I64)
    }

    pub(super) fn convert(&mut self, value: Value, from: Type, to: Type) -> Value {
        let sign = self.dice().pick(&['s', 'u']);
        match (from.is_float(), to.is_float()) {
            _ if from == to => value,
            (false, false) if from.bits() > to.bits() => op!(self, "ireduce.{to} {value}"),
            (false, false) => op!(self, "{sign}extend.{to} {value}"),
            (true, true) if to == F32 => op!(self, "fdemote.f32 {value}"),
            (true, true) => op!(self, "fpromote.f64 {value}"),
            (true, false) => {
                let integer = op!(self, "fcvt_to_{sign}int_sat.i64 {value}");
                self.convert(integer, I64, to)
            }
            (false, true) => {
                op!(self, "fcvt_from_{sign}int.{to} {}", self.convert(value, from, I64))
            }
        }
    }

    /// Makes the program's result depend on `value`.
    pub(super) fn observe(&mut self, value: Value, ty: Type) {
        let word = if ty.is_float() {
            let is_number = op!(self, "fcmp ord {value}, {value}");
            let value = op!(self, "select {is_number}, {value}, {}", self.constant(ty, 0));
            let bits = op!(self, "bitcast.{} {value}", ty.as_int());
            self.convert(bits, ty.as_int(), I64)
        } else if ty == I128 {
            let halves = self.define_many(2, &format!("isplit {value}"));
            op!(self, "isub {}, {}", halves[0], halves[1])
        } else {
            self.convert(value, ty, I64)
        };
        let sum = self.sum;
        let scaled = op!(self, "imul {sum}, {}", self.word(1_000_003));
        self.sum = op!(self, "iadd {scaled}, {word}");
    }

    /// An `i8` that is 0 or 1.
    pub(super) fn condition(&mut self) -> Value {
        if self.dice().chance(12)
            && let Some((p, first)) = self.find_pointer(|_| true)
            && let Some((q, _)) = self.find_pointer(|second| second.to == first.to)
        {
            return op!(self, "icmp {} {p}, {q}", self.dice().pick(&["eq", "ne"]));
        }
        let (left, ty) = self.find_number().unwrap_or((self.sum, I64));
        let right = if self.dice().chance(70) { self.any_constant(ty) } else { self.number(ty) };
        if ty.is_float() {
            use FloatCC::*;
            let codes = [Equal, NotEqual, LessThan, GreaterThanOrEqual, Ordered, Unordered];
            return op!(self, "fcmp {} {left}, {right}", self.dice().pick(&codes));
        }
        op!(self, "icmp {} {left}, {right}", self.dice().pick(IntCC::all()))
    }

    /// Computes a new number.
    pub(super) fn arithmetic(&mut self) {
        let ty = match self.find_number() {
            Some((_, ty)) if self.dice().chance(75) => ty,
            _ => any_number_type(self.dice()),
        };
        let (x, y) = (self.number(ty), self.number(ty));
        let result = match self.dice().below(12) {
            // Cranelift may turn a wide one into an `smin` that it cannot compile.
            0 if ty != I128 => op!(self, "select {}, {x}, {y}", self.condition()),
            1..5 if ty.is_float() => {
                op!(self, "{} {x}", self.dice().pick(&["fneg", "fabs", "sqrt", "floor", "nearest"]))
            }
            _ if ty.is_float() => {
                let opcodes = ["fadd", "fsub", "fmul", "fdiv", "fmin", "fmax"];
                op!(self, "{} {x}, {y}", self.dice().pick(&opcodes))
            }
            1 if ty != I128 || !self.world.is_riscv() => {
                let opcodes = ["ineg", "bnot", "clz", "ctz", "popcnt", "iabs", "bitrev"];
                op!(self, "{} {x}", self.dice().pick(&opcodes))
            }
            2 | 3 => {
                let opcode = self.dice().pick(&["ishl", "ushr", "sshr", "rotl", "rotr"]);
                op!(self, "{opcode} {x}, {}", self.number(I32))
            }
            4 if ty != I128 => self.division(x, y, ty),
            5 if ty != I128 => {
                let opcodes = ["smin", "smax", "umin", "umax", "umulhi", "smulhi"];
                op!(self, "{} {x}, {y}", self.dice().pick(&opcodes))
            }
            6 if ty != I128 && !self.world.is_riscv() => {
                let opcode = self.dice().pick(&["uadd", "sadd", "usub", "ssub", "umul", "smul"]);
                let results = self.define_many(2, &format!("{opcode}_overflow {x}, {y}"));
                self.observe(results[1], I8);
                results[0]
            }
            7 if ty == I64 && self.dice().has(Feature::Disguises) => {
                let opcode = self.dice().pick(&["iadd", "isub", "bxor"]);
                self.operate(opcode, x, y)
            }
            _ => {
                let opcodes = ["iadd", "iadd", "isub", "imul", "band", "bor", "bxor"];
                op!(self, "{} {x}, {y}", self.dice().pick(&opcodes))
            }
        };
        self.hold(result, Kind::Number(ty));
        if self.dice().chance(60) {
            self.observe(result, ty);
        }
    }

    /// Divides by `y` where it is positive, and by 3 elsewhere.
    fn division(&mut self, x: Value, y: Value, ty: Type) -> Value {
        let opcode = self.dice().pick(&["udiv", "sdiv", "urem", "srem"]);
        let is_positive = op!(self, "icmp sgt {y}, {}", self.constant(ty, 0));
        let (divide, done) = (self.new_block(), self.new_block());
        let otherwise = op!(self, "{opcode} {x}, {}", self.constant(ty, 3));
        emit!(self, "brif {is_positive}, {divide}, {done}({otherwise})");
        self.start(divide, &[]);
        if self.dice().chance(30) {
            emit!(self, "trapz {is_positive}, user7");
        }
        emit!(self, "jump {done}({})", op!(self, "{opcode} {x}, {y}"));
        self.start(done, &[ty])[0]
    }
}
