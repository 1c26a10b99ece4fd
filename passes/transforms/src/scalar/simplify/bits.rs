//! The bits of an integer that are zero or do not matter. They undo what `sroa` packs into a word.
//!
//! This is one word of `IntRange`'s five. GVN runs on every function after every round of inlining, and
//! needs no more.

use clipo_analysis::{is_word, low_bits};
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};

use super::algebra::{MAX_DEPTH, binary};
use super::gvn::Numbering;

/// The bits that a load which extends with zeros may set, or that a narrowing store takes.
pub(super) fn narrow_mask(opcode: Opcode) -> Option<u64> {
    Some(low_bits(match opcode {
        Opcode::Uload8 | Opcode::Istore8 => 8,
        Opcode::Uload16 | Opcode::Istore16 => 16,
        Opcode::Uload32 | Opcode::Istore32 => 32,
        _ => return None,
    }))
}

impl Numbering<'_, '_> {
    /// The bits of an expression's result that are certainly zero.
    pub(super) fn zeros_of(&self, data: &InstructionData, ty: Type) -> u64 {
        if !is_word(ty) {
            return 0;
        }
        let possible = |value| self.possible_bits(value);
        let amount = |value| Some(self.bits(value)? % u64::from(ty.bits()));
        let bits = match *data {
            InstructionData::IntCompare { .. } | InstructionData::FloatCompare { .. } => Some(1),
            InstructionData::Unary { opcode: Opcode::Uextend | Opcode::Ireduce, arg } => {
                Some(possible(arg))
            }
            InstructionData::Ternary { opcode: Opcode::Select, args: [_, a, b] } => {
                Some(possible(a) | possible(b))
            }
            InstructionData::Binary { opcode, args: [a, b] } => match opcode {
                Opcode::Band => Some(possible(a) & possible(b)),
                Opcode::Bor | Opcode::Bxor => Some(possible(a) | possible(b)),
                Opcode::Umin => Some(low_bits(64 - possible(a).min(possible(b)).leading_zeros())),
                Opcode::Ishl => amount(b).map(|amount| possible(a) << amount),
                Opcode::Ushr => amount(b).map(|amount| possible(a) >> amount),
                Opcode::Iadd => (possible(a).checked_add(possible(b)))
                    .map(|most| low_bits(64 - most.leading_zeros())),
                _ => None,
            },
            _ => None,
        };
        !(bits.unwrap_or(u64::MAX) & low_bits(ty.bits()))
    }

    /// A value that agrees with `value` in the bits of `mask`, from as early as possible.
    fn source_of_bits(&self, mut value: Value, mask: u64) -> Value {
        for _ in 0..MAX_DEPTH {
            value = match (
                self.as_binary(Opcode::Bor, value),
                self.as_op_with_constant(Opcode::Band, value),
            ) {
                (Some([a, b]), _) if self.possible_bits(a) & mask == 0 => b,
                (Some([a, b]), _) if self.possible_bits(b) & mask == 0 => a,
                (_, Some((a, kept))) if kept & mask == mask => a,
                _ => break,
            };
        }
        value
    }

    /// A simpler value than `value` that agrees with it in the bits of `mask`.
    pub(super) fn narrowed(&mut self, value: Value, mask: u64) -> Option<Value> {
        let source = self.source_of_bits(value, mask);
        if source != value {
            return Some(source);
        }
        let [whole, amount] = self.as_binary(Opcode::Ushr, value)?;
        let ty = self.type_of(value);
        let field = (mask << (self.bits(amount)? % u64::from(ty.bits()))) & low_bits(ty.bits());
        let source = Some(self.source_of_bits(whole, field)).filter(|&source| source != whole)?;
        self.compute(binary(Opcode::Ushr, source, amount), ty)
    }

    /// An earlier value than `value` that a store of the bits in `mask` may take.
    pub(super) fn stored_source(&self, value: Value, mask: u64) -> Option<Value> {
        is_word(self.type_of(value))
            .then(|| self.source_of_bits(value, mask))
            .filter(|&it| it != value)
    }

    pub(super) fn is_non_negative(&self, value: Value) -> bool {
        self.possible_bits(value) >> (self.type_of(value).bits() - 1) == 0
    }
}
