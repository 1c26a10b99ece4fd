//! Addresses in affine form, in which two that were computed apart can be seen to be equal.

use clipo_ir::{Body, Symbols};
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Value};

use super::{Base, Pointer, slot_size};
use crate::operands::int_constant;

/// `extend(base) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Index {
    base: Base,
    extend: Option<Opcode>,
    scale: i64,
}

/// `base + index + offset`, in arithmetic of `bits` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AffineAddress {
    base: Base,
    index: Option<Index>,
    offset: i64,
    bits: u32,
}

fn definition(func: &Function, base: Base) -> Option<InstructionData> {
    let Base::Value(value) = base else { return None };
    Some(func.dfg.insts[func.dfg.value_def(value).inst()?])
}

impl Index {
    /// Takes apart `term`, and gives the constant that is left over.
    fn of(body: &Body, term: Pointer) -> (Self, i64) {
        let func = body.func();
        let factor = match definition(func, term.base) {
            Some(InstructionData::Binary { opcode: Opcode::Imul, args: [value, factor] }) => {
                int_constant(func, factor).map(|factor| (value, factor))
            }
            Some(InstructionData::Binary { opcode: Opcode::Ishl, args: [value, shift] }) => {
                let shift = int_constant(func, shift).filter(|shift| (0..16).contains(shift));
                shift.map(|shift| (value, 1 << shift))
            }
            _ => None,
        };
        let (inner, scale) = match factor {
            Some((value, scale)) => (Pointer::of(body, value), scale),
            None => (Pointer { offset: 0, ..term }, 1),
        };
        let (base, extend) = match definition(func, inner.base) {
            Some(InstructionData::Unary {
                opcode: op @ (Opcode::Uextend | Opcode::Sextend),
                arg,
            }) => (Base::Value(func.dfg.resolve_aliases(arg)), Some(op)),
            _ => (inner.base, None),
        };
        (Self { base, extend, scale }, term.offset.wrapping_add(inner.offset.wrapping_mul(scale)))
    }
}

impl AffineAddress {
    /// Takes `value + offset` apart.
    pub fn of(body: &Body, value: Value, offset: i64) -> Self {
        let func = body.func();
        let bits = func.dfg.value_type(value).bits().clamp(1, 64);
        let outer = Pointer::of(body, value).plus(offset);
        let Some(InstructionData::Binary { opcode: Opcode::Iadd, args }) =
            definition(func, outer.base)
        else {
            return Self { base: outer.base, index: None, offset: outer.offset, bits };
        };
        let [start, term] = args.map(|arg| Pointer::of(body, arg));
        let (index, rest) = Index::of(body, term);
        let offset = outer.offset.wrapping_add(start.offset).wrapping_add(rest);
        Self { base: start.base, index: Some(index), offset, bits }
    }

    /// The values that it is computed from. It is the same address until one of them is defined again.
    pub fn values(self) -> impl Iterator<Item = Value> {
        let bases = [Some(self.base), self.index.map(|index| index.base)];
        bases.into_iter().filter_map(|base| match base? {
            Base::Value(value) => Some(value),
            _ => None,
        })
    }

    /// What it is a constant distance from.
    pub fn fixed_base(self) -> Option<Base> {
        self.index.is_none().then_some(self.base)
    }

    /// What it is counted from, if its index is scaled or narrow, and so cannot be the address itself.
    pub fn array(self) -> Option<Base> {
        let is_number = |index: Index| index.scale != 1 || index.extend.is_some();
        self.index.is_none_or(is_number).then_some(self.base)
    }

    /// How many bytes lead from here to `other`, if that is a constant.
    pub fn distance_to(self, other: Self) -> Option<i64> {
        let unused = 64 - self.bits;
        ((self.base, self.index, self.bits) == (other.base, other.index, other.bits))
            .then(|| other.offset.wrapping_sub(self.offset) << unused >> unused)
    }

    /// The slot or the data object that `size` bytes here are known to lie in.
    pub fn object(self, symbols: &Symbols, func: &Function, size: u32) -> Option<Base> {
        let room = match self.fixed_base()? {
            Base::Slot(slot) => slot_size(func, slot, symbols.target()),
            Base::Symbol(symbol) if symbols.is_exact(symbol) => symbols.data(symbol)?.size,
            _ => return None,
        };
        (u64::try_from(self.offset).ok()? + u64::from(size) <= room).then_some(self.base)
    }

    /// Whether it is in `readonly` data. With an index it could have left for another object.
    pub fn is_readonly(self, symbols: &Symbols) -> bool {
        matches!(self.fixed_base(), Some(Base::Symbol(symbol))
            if symbols.is_exact(symbol) && symbols.data(symbol).is_some_and(|data| data.readonly))
    }
}
