//! Sums of multiples of loop invariants.

use std::ops::Mul;
use std::rc::Rc;

use cranelift_codegen::ir::{Function, InstructionData, Opcode, Value};

use crate::Affine;
use crate::integer::{IntRange, is_word, low_bits};
use crate::operands::definition;

/// How many instructions [`local_range`] looks back through.
const MAX_DEPTH: u32 = 4;

/// An invariant that a sum does not look into. One that is wider than its sum is truncated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// A value. A parameter of the loop's header stands for what it is on the first iteration.
    Value(Value),
    /// A narrower sum, extended.
    Extended {
        /// `uextend` or `sextend`.
        is_signed: bool,
        /// The operand.
        narrow: Linear,
    },
    /// The product of two sums.
    Product(Linear, Linear),
}

/// A sum of multiples of invariants.
pub type Linear = Affine<Rc<Atom>>;

impl Linear {
    /// Each atom, with its factor as a signed number.
    pub fn terms(&self) -> impl ExactSizeIterator<Item = (&Atom, i64)> {
        self.scaled_atoms().map(|(atom, factor)| (&**atom, factor))
    }

    /// The low `bits` of it.
    pub fn truncated(&self, bits: u32) -> Self {
        self.scaled_atoms().fold(Self::constant(self.offset(), bits), |sum, (atom, factor)| {
            let term = match &**atom {
                Atom::Extended { narrow, .. } if narrow.bits() >= bits => narrow.truncated(bits),
                _ => Self::atom(atom.clone(), bits),
            };
            &sum + &(&term * factor)
        })
    }

    /// It with `bits` bits, which are no fewer.
    pub fn extended(&self, is_signed: bool, bits: u32) -> Self {
        match self.as_unsigned() {
            _ if bits == self.bits() => self.clone(),
            Some(_) if is_signed => Self::constant(self.offset(), bits),
            Some(number) => Self::constant(number as i64, bits),
            None => Self::atom(Atom::Extended { is_signed, narrow: self.clone() }, bits),
        }
    }

    /// How many atoms it has, those inside others included.
    pub fn size(&self) -> usize {
        let size = |(atom, _)| match atom {
            &Atom::Value(_) => 1,
            Atom::Extended { narrow, .. } => 1 + narrow.size(),
            Atom::Product(a, b) => a.size() + b.size(),
        };
        self.terms().map(size).sum()
    }

    /// What it may be.
    pub fn range(&self, func: &Function) -> IntRange {
        let apply = |opcode, x: IntRange, y: IntRange| IntRange::apply(opcode, &x, &y, self.bits());
        let constant =
            |number: i64| IntRange::constant(number as u64 & low_bits(self.bits()), self.bits());
        self.scaled_atoms().fold(constant(self.offset()), |sum, (atom, factor)| {
            let whole = match &**atom {
                Atom::Value(value) => local_range(func, *value),
                Atom::Extended { is_signed, narrow } => {
                    let opcode = if *is_signed { Opcode::Sextend } else { Opcode::Uextend };
                    let narrow = narrow.range(func);
                    IntRange::apply(opcode, &narrow, &narrow, 64)
                }
                Atom::Product(..) => IntRange::full(64),
            };
            let term = apply(Opcode::Ireduce, whole, whole);
            match factor {
                1 => apply(Opcode::Iadd, sum, term),
                -1 => apply(Opcode::Isub, sum, term),
                _ => apply(Opcode::Iadd, sum, apply(Opcode::Imul, term, constant(factor))),
            }
        })
    }
}

/// What the few instructions that compute `value`, an integer of up to 64 bits, say of it.
pub fn local_range(func: &Function, value: Value) -> IntRange {
    range_within(func, value, MAX_DEPTH)
}

fn range_within(func: &Function, value: Value, depth: u32) -> IntRange {
    let bits = func.dfg.value_type(value).bits();
    let is_integer = |value| is_word(func.dfg.value_type(value));
    let range = |operand| range_within(func, operand, depth - 1);
    match definition(func, value).copied() {
        Some(InstructionData::UnaryImm { imm, .. }) => IntRange::constant(imm.bits() as u64, bits),
        Some(InstructionData::IntCompare { .. } | InstructionData::FloatCompare { .. }) => {
            IntRange::BOOLEAN
        }
        Some(InstructionData::Unary { opcode, arg }) if depth > 0 && is_integer(arg) => {
            let operand = range(arg);
            IntRange::apply(opcode, &operand, &operand, bits)
        }
        Some(InstructionData::Binary { opcode, args: [x, y] })
            if depth > 0 && is_integer(x) && is_integer(y) =>
        {
            IntRange::apply(opcode, &range(x), &range(y), bits)
        }
        _ => IntRange::full(bits),
    }
}

impl Mul for &Linear {
    type Output = Linear;

    fn mul(self, other: Self) -> Linear {
        match (self.as_signed(), other.as_signed()) {
            (Some(number), _) => other * number,
            (_, Some(number)) => self * number,
            _ => Linear::atom(Atom::Product(self.clone(), other.clone()), self.bits()),
        }
    }
}
