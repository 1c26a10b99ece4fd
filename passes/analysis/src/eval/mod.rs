//! The constant evaluator: what an instruction gives for known operands, exact to the bit.
//!
//! A constant is a `u128` that holds the value's bits and zeros above them. Lane 0 of a vector is
//! its lowest. Nothing here depends on the host: a NaN that arithmetic produces has no known bits.

mod float;
mod int;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{
    DataFlowGraph, Endianness, Function, Inst, InstructionData, Opcode, Type,
};

pub use float::is_nan;
pub use int::{mask, signed};

/// What an [`Operation`] does with known operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evaluation {
    /// Its one result has these bits.
    Value(u128),
    /// Its two results have these bits.
    Pair(u128, u128),
    /// Its result is a NaN whose bits are the machine's choice.
    SomeNan,
    /// It traps.
    Traps,
    /// The evaluator cannot say.
    Unknown,
}

/// What an instruction holds besides its opcode and operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Nothing.
    None,
    /// That of an `icmp`.
    IntCondition(IntCC),
    /// That of an `fcmp`.
    FloatCondition(FloatCC),
    /// The number of a lane.
    Lane(u8),
}

/// An instruction whose results depend on its operands alone, apart from the function that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// The opcode.
    pub opcode: Opcode,
    /// Its condition or lane.
    pub detail: Detail,
    /// The type of the first operand.
    pub from: Type,
    /// The type of the first result.
    pub to: Type,
}

/// The bits of a constant instruction's result: `iconst`, a float constant or `vconst`.
pub fn literal(func: &Function, inst: Inst) -> Option<u128> {
    let dfg = &func.dfg;
    Some(match dfg.insts[inst] {
        InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } => {
            imm.bits() as u128 & mask(dfg.value_type(dfg.first_result(inst)).bits())
        }
        InstructionData::UnaryIeee16 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryIeee32 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryIeee64 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryConst { constant_handle, .. } => {
            let bytes = dfg.constants.get(constant_handle).as_slice();
            let is_whole = dfg.value_type(dfg.first_result(inst)).bits() == 128;
            u128::from_le_bytes(bytes.try_into().ok().filter(|_| is_whole)?)
        }
        _ => return None,
    })
}

/// Whether a `u128` can hold a value of `ty`.
pub fn fits(ty: Type) -> bool {
    !ty.is_dynamic_vector() && ty.bits() <= 128
}

impl Operation {
    /// What `inst` computes, unless it has no operands or depends on more than them.
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        let dfg = &func.dfg;
        Self::of_data(dfg, &dfg.insts[inst], dfg.value_type(*dfg.inst_results(inst).first()?))
    }

    /// The same for an instruction that is yet to be made, whose first result has the type `to`.
    pub fn of_data(dfg: &DataFlowGraph, data: &InstructionData, to: Type) -> Option<Self> {
        let (first, detail) = match *data {
            InstructionData::Unary { arg, .. }
            | InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => {
                (arg, Detail::None)
            }
            InstructionData::Binary { args: [arg, _], .. }
            | InstructionData::IntAddTrap { args: [arg, _], .. }
            | InstructionData::Ternary { args: [arg, ..], .. } => (arg, Detail::None),
            InstructionData::IntCompare { args: [arg, _], cond, .. } => {
                (arg, Detail::IntCondition(cond))
            }
            InstructionData::FloatCompare { args: [arg, _], cond, .. } => {
                (arg, Detail::FloatCondition(cond))
            }
            InstructionData::BinaryImm8 { arg, imm, .. }
            | InstructionData::TernaryImm8 { args: [arg, _], imm, .. } => (arg, Detail::Lane(imm)),
            _ => return None,
        };
        let opcode = data.opcode();
        let from = dfg.value_type(first);
        let reorders_lanes = opcode == Opcode::Bitcast
            && from.lane_count() != to.lane_count()
            && data.memflags_data(dfg)?.explicit_endianness() != Some(Endianness::Little);
        let is_pure = !opcode.is_call() && !opcode.can_load() && !opcode.can_store();
        (is_pure && fits(from) && fits(to) && !reorders_lanes).then_some(Self {
            opcode,
            detail,
            from,
            to,
        })
    }

    /// An operation with no condition or lane.
    pub fn new(opcode: Opcode, from: Type, to: Type) -> Self {
        Self { opcode, detail: Detail::None, from, to }
    }

    /// The outcome for these operands, in the instruction's order.
    pub fn apply(self, operands: &[u128]) -> Evaluation {
        let [x, y, z] = std::array::from_fn(|index| operands.get(index).copied().unwrap_or(0));
        Evaluation::Value(match self.opcode {
            Opcode::Select | Opcode::SelectSpectreGuard if x != 0 => y,
            Opcode::Select | Opcode::SelectSpectreGuard => z,
            Opcode::Bitselect => x & y | !x & z,
            Opcode::Band => x & y,
            Opcode::Bor => x | y,
            Opcode::Bxor => x ^ y,
            Opcode::Bnot => !x & mask(self.to.bits()),
            Opcode::Bitcast => x,
            _ if self.from.is_vector() || self.to.is_vector() => return self.on_vectors([x, y, z]),
            _ if self.from.is_float() || self.to.is_float() => {
                return float::apply(self, [x, y, z]);
            }
            _ => return int::apply(self, [x, y, z]),
        })
    }

    fn on_vectors(self, operands @ [x, y, _]: [u128; 3]) -> Evaluation {
        let width = self.from.lane_bits();
        let lane = |vector: u128, index: u32| vector >> (index * width) & mask(width);
        let mut lanes = (0..self.from.lane_count()).map(|index| lane(x, index));
        Evaluation::Value(match (self.opcode, self.detail) {
            (Opcode::Splat, _) => (0..self.to.lane_count()).map(|i| x << (i * width)).sum(),
            (Opcode::Extractlane, Detail::Lane(index)) => lane(x, index.into()),
            (Opcode::Insertlane, Detail::Lane(index)) => {
                let shift = u32::from(index) * width;
                x & !(mask(width) << shift) | y << shift
            }
            (Opcode::VanyTrue, _) => (x != 0).into(),
            (Opcode::VallTrue, _) => lanes.all(|lane| lane != 0).into(),
            (Opcode::VhighBits, _) => {
                let signs = lanes.enumerate().map(|(index, lane)| lane >> (width - 1) << index);
                signs.sum::<u128>() & mask(self.to.bits())
            }
            _ if self.from.lane_count() == self.to.lane_count() && width == self.to.lane_bits() => {
                return self.lane_by_lane(operands);
            }
            _ => return Evaluation::Unknown,
        })
    }

    fn lane_by_lane(self, operands: [u128; 3]) -> Evaluation {
        use Opcode::{Ishl, Rotl, Rotr, Sshr, Ushr};
        let scalar = Self { from: self.from.lane_type(), to: self.to.lane_type(), ..self };
        let width = self.from.lane_bits();
        let mut vector = 0;
        for shift in (0..self.from.bits()).step_by(width as usize) {
            let mut lanes = operands.map(|operand| operand >> shift & mask(width));
            if matches!(self.opcode, Ishl | Ushr | Sshr | Rotl | Rotr) {
                lanes[1] = operands[1];
            }
            let Evaluation::Value(lane) = scalar.apply(&lanes) else { return Evaluation::Unknown };
            // A comparison fills its lane.
            vector |=
                (if self.detail == Detail::None { lane } else { lane * mask(width) }) << shift;
        }
        Evaluation::Value(vector)
    }
}
