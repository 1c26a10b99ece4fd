//! Sums of multiples of loop invariants.

use std::ops::{Add, Mul, Neg, Sub};
use std::rc::Rc;

use cranelift_codegen::ir::{Function, InstructionData, Opcode, Value};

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

/// `constant + Σ factor * atom`, modulo `2^bits`. Sums that are equal as polynomials compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Linear {
    bits: u32,
    constant: u64,
    /// Sorted by atom, and no factor is zero.
    terms: Vec<(Rc<Atom>, u64)>,
}

impl Linear {
    /// The low `bits` of `number`.
    pub fn constant(number: i64, bits: u32) -> Self {
        Self { bits, constant: number as u64 & low_bits(bits), terms: Vec::new() }
    }

    /// The low `bits` of `atom`.
    pub fn atom(atom: Atom, bits: u32) -> Self {
        Self { bits, constant: 0, terms: vec![(Rc::new(atom), 1)] }
    }

    /// The width.
    pub fn bits(&self) -> u32 {
        self.bits
    }

    /// Each atom, with its factor as a signed number.
    pub fn terms(&self) -> impl ExactSizeIterator<Item = (&Atom, i64)> {
        self.terms.iter().map(|(atom, factor)| (&**atom, self.signed(*factor)))
    }

    /// The constant term, as a signed number.
    pub fn offset(&self) -> i64 {
        self.signed(self.constant)
    }

    /// The sum without its constant term.
    pub fn without_offset(&self) -> Self {
        Self { constant: 0, ..self.clone() }
    }

    /// Its value as a signed number, if it has no atoms.
    pub fn as_signed(&self) -> Option<i64> {
        self.terms.is_empty().then(|| self.offset())
    }

    /// The same as an unsigned number.
    pub fn as_unsigned(&self) -> Option<u64> {
        self.terms.is_empty().then_some(self.constant)
    }

    fn signed(&self, number: u64) -> i64 {
        (number as i64) << (64 - self.bits) >> (64 - self.bits)
    }

    /// The low `bits` of it.
    pub fn truncated(&self, bits: u32) -> Self {
        self.terms.iter().fold(Self::constant(self.offset(), bits), |sum, (atom, factor)| {
            let term = match &**atom {
                Atom::Extended { narrow, .. } if narrow.bits >= bits => narrow.truncated(bits),
                _ => Self { bits, constant: 0, terms: vec![(atom.clone(), 1)] },
            };
            &sum + &(&term * *factor as i64)
        })
    }

    /// It with `bits` bits, which are no fewer.
    pub fn extended(&self, is_signed: bool, bits: u32) -> Self {
        match self.as_unsigned() {
            _ if bits == self.bits => self.clone(),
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
        let apply = |opcode, x: IntRange, y: IntRange| IntRange::apply(opcode, &x, &y, self.bits);
        let constant = |number| IntRange::constant(number, self.bits);
        self.terms.iter().fold(constant(self.constant), |sum, (atom, factor)| {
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
            match self.signed(*factor) {
                1 => apply(Opcode::Iadd, sum, term),
                -1 => apply(Opcode::Isub, sum, term),
                _ => apply(Opcode::Iadd, sum, apply(Opcode::Imul, term, constant(*factor))),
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

impl Add for &Linear {
    type Output = Linear;

    fn add(self, other: Self) -> Linear {
        debug_assert_eq!(self.bits, other.bits);
        let mut sum = self + other.offset();
        for (atom, factor) in &other.terms {
            match sum.terms.binary_search_by(|term| term.0.cmp(atom)) {
                Ok(at) => {
                    sum.terms[at].1 = sum.terms[at].1.wrapping_add(*factor) & low_bits(sum.bits)
                }
                Err(at) => sum.terms.insert(at, (atom.clone(), *factor)),
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }
}

impl Add<i64> for &Linear {
    type Output = Linear;

    fn add(self, number: i64) -> Linear {
        Linear {
            terms: self.terms.clone(),
            ..Linear::constant(self.offset().wrapping_add(number), self.bits)
        }
    }
}

impl Mul<i64> for &Linear {
    type Output = Linear;

    fn mul(self, number: i64) -> Linear {
        let scale = |factor: u64| factor.wrapping_mul(number as u64) & low_bits(self.bits);
        let terms = self.terms.iter().map(|(atom, factor)| (atom.clone(), scale(*factor)));
        let terms = terms.filter(|term| term.1 != 0).collect();
        Linear { bits: self.bits, constant: scale(self.constant), terms }
    }
}

impl Mul for &Linear {
    type Output = Linear;

    fn mul(self, other: Self) -> Linear {
        match (self.as_signed(), other.as_signed()) {
            (Some(number), _) => other * number,
            (_, Some(number)) => self * number,
            _ => Linear::atom(Atom::Product(self.clone(), other.clone()), self.bits),
        }
    }
}

impl Neg for &Linear {
    type Output = Linear;

    fn neg(self) -> Linear {
        self * -1
    }
}

impl Sub for &Linear {
    type Output = Linear;

    fn sub(self, other: Self) -> Linear {
        self + &-other
    }
}
