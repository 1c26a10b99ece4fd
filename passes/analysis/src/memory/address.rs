//! Addresses as a base and a constant offset.

use clipo_ir::{Body, Symbol};
use cranelift_codegen::ir::{InstructionData, Opcode, StackSlot, Value};

use crate::operands::int_constant;

/// How many additions are followed. It keeps a long chain from costing quadratic time.
const MAX_STEPS: usize = 32;

/// What an address is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Base {
    /// The start of a stack slot.
    Slot(StackSlot),
    /// The start of a function, data object or import. For thread-local data, this thread's copy.
    Symbol(Symbol),
    /// A value that is not a constant distance from any other.
    Value(Value),
}

/// An address, followed back through additions of constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pointer {
    /// What it is counted from.
    pub base: Base,
    /// The distance in bytes.
    pub offset: i64,
}

impl Pointer {
    /// Takes `value` apart.
    pub fn of(body: &Body, value: Value) -> Self {
        let func = body.func();
        let unused = 64 - func.dfg.value_type(value).bits().clamp(1, 64);
        let at = |base, offset: i64| Self { base, offset: offset << unused >> unused };
        let mut value = func.dfg.resolve_aliases(value);
        let mut offset = 0_i64;
        for _ in 0..MAX_STEPS {
            let Some(inst) = func.dfg.value_def(value).inst() else { break };
            let constant = |operand| int_constant(func, operand);
            let step = match func.dfg.insts[inst] {
                InstructionData::StackAddr { stack_slot, offset: own, .. } => {
                    return at(Base::Slot(stack_slot), offset.wrapping_add(own.into()));
                }
                InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] } => {
                    constant(b).map(|k| (a, k)).or_else(|| Some((b, constant(a)?)))
                }
                InstructionData::Binary { opcode: Opcode::Isub, args: [a, b] } => {
                    constant(b).map(|k| (a, k.wrapping_neg()))
                }
                _ => match body.address_taken(inst) {
                    Some((symbol, own)) => {
                        return at(Base::Symbol(symbol), offset.wrapping_add(own));
                    }
                    None => None,
                },
            };
            let Some((operand, distance)) = step else { break };
            value = func.dfg.resolve_aliases(operand);
            offset = offset.wrapping_add(distance);
        }
        at(Base::Value(value), offset)
    }

    /// The address `distance` bytes on.
    pub fn plus(self, distance: i64) -> Self {
        Self { offset: self.offset.wrapping_add(distance), ..self }
    }
}
