//! The vector instructions for one round of iterations, as a list that can be costed and then written many times.

use clipo_analysis::Linear;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8X16, I32};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Opcode, Type, Value};

use crate::emitter::Emitter;

pub(super) const VECTOR_BYTES: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Register(u32);
entity_impl!(Register);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Amount {
    Constant(u32),
    Invariant(Value),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// At `offset` bytes from the element of the round's first iteration.
    Load {
        stream: usize,
        offset: i64,
    },
    Store {
        stream: usize,
        offset: i64,
        value: Register,
    },
    /// The entry of [`Kernel::carried`] with this number.
    Carried(usize),
    /// Its bytes, with lane 0 lowest.
    Constant(u128),
    /// An invariant in every lane, truncated to fit.
    Splat(Value),
    /// All ones if an invariant is not zero.
    Uniform(Value),
    Unary(Opcode, Register),
    Binary(Opcode, Register, Register),
    Ternary(Opcode, [Register; 3]),
    Shift(Opcode, Register, Amount),
    IntCompare(IntCC, Register, Register),
    FloatCompare(FloatCC, Register, Register),
    /// For each byte, its place among the 32 of the operands.
    Shuffle(Register, Register, [u8; 16]),
    Bitcast(Register),
    /// The products of signed 16-bit lanes, added in pairs.
    DotProduct(Register, Register),
}

/// A vector that goes from round to round: an accumulator, or the lanes of a counter.
pub(super) struct Carried {
    pub(super) ty: Type,
    /// It starts as these lanes, with `start` added to each.
    pub(super) offsets: u128,
    pub(super) start: Option<Linear>,
    pub(super) next: Register,
}

pub(super) struct Kernel {
    /// How many iterations a round does.
    pub(super) lanes: u32,
    pub(super) ops: PrimaryMap<Register, (Op, Type)>,
    /// The accumulators come first, in the order of their reductions.
    pub(super) carried: Vec<Carried>,
}

pub(super) fn vector_of(lane: Type) -> Type {
    lane.by(VECTOR_BYTES / lane.bytes()).expect("a lane is a scalar")
}

/// The shuffle that gives each lane of `size` bytes the lane that `source` names.
pub(super) fn lane_order(size: u32, source: impl Fn(u32) -> u32) -> [u8; 16] {
    std::array::from_fn(|byte| (source(byte as u32 / size) * size + byte as u32 % size) as u8)
}

/// The flag makes lane 0 the lowest bits on every target, so all this code is the same for s390x.
pub(super) fn bitcast(emitter: &mut Emitter<'_, '_>, value: Value, ty: Type) -> Value {
    if emitter.func().dfg.value_type(value) == ty {
        return value;
    }
    emitter.cursor().ins().bitcast(
        ty,
        MemFlagsData::new().with_endianness(Endianness::Little),
        value,
    )
}

pub(super) fn shuffle(emitter: &mut Emitter<'_, '_>, a: Value, b: Value, order: [u8; 16]) -> Value {
    let ty = emitter.func().dfg.value_type(a);
    let [a, b] = [a, b].map(|value| bitcast(emitter, value, I8X16));
    let order = emitter.editor.func_mut().dfg.immediates.push(order[..].into());
    let bytes = emitter.cursor().ins().shuffle(a, b, order);
    bitcast(emitter, bytes, ty)
}

impl Op {
    /// Writes an instruction that neither accesses memory nor is carried.
    pub(super) fn emit(
        &self,
        emitter: &mut Emitter<'_, '_>,
        ty: Type,
        value: &dyn Fn(Register) -> Value,
    ) -> Value {
        match *self {
            Self::Load { .. } | Self::Store { .. } | Self::Carried(_) => {
                unreachable!("a stage writes those")
            }
            Self::Constant(bits) => emitter.at_home(|emitter| {
                let constant =
                    emitter.editor.func_mut().dfg.constants.insert(bits.to_le_bytes()[..].into());
                emitter.cursor().ins().vconst(ty, constant)
            }),
            Self::Splat(invariant) | Self::Uniform(invariant) => emitter.at_home(|emitter| {
                let whole = emitter.invariant(invariant);
                let lane = match self {
                    Self::Uniform(_) => emitter.cursor().ins().bmask(ty.lane_type(), whole),
                    _ => emitter.resize(whole, ty.lane_bits(), false),
                };
                emitter.cursor().ins().splat(ty, lane)
            }),
            Self::Unary(opcode, a) => {
                let mut cursor = emitter.cursor();
                let is_named_by_operand = opcode.constraints().use_typevar_operand();
                let controlling =
                    if is_named_by_operand { cursor.func.dfg.value_type(value(a)) } else { ty };
                let (inst, dfg) = cursor.ins().Unary(opcode, controlling, value(a));
                dfg.first_result(inst)
            }
            Self::Binary(opcode, a, b) => emitter.binary(opcode, value(a), value(b)),
            Self::Ternary(opcode, [a, b, c]) => {
                let mut cursor = emitter.cursor();
                let (inst, dfg) = cursor.ins().Ternary(opcode, ty, value(a), value(b), value(c));
                dfg.first_result(inst)
            }
            Self::Shift(opcode, a, amount) => {
                let amount = match amount {
                    Amount::Constant(amount) => emitter.constant(I32, amount.into()),
                    Amount::Invariant(amount) => emitter.invariant(amount),
                };
                emitter.binary(opcode, value(a), amount)
            }
            Self::IntCompare(cond, a, b) => emitter.cursor().ins().icmp(cond, value(a), value(b)),
            Self::FloatCompare(cond, a, b) => emitter.cursor().ins().fcmp(cond, value(a), value(b)),
            Self::Shuffle(a, b, order) => shuffle(emitter, value(a), value(b), order),
            Self::DotProduct(a, b) => {
                let [low, high] = [Opcode::SwidenLow, Opcode::SwidenHigh].map(|half| {
                    let [a, b] = [a, b].map(|it| Self::Unary(half, it).emit(emitter, ty, value));
                    emitter.binary(Opcode::Imul, a, b)
                });
                emitter.binary(Opcode::IaddPairwise, low, high)
            }
            Self::Bitcast(a) => bitcast(emitter, value(a), ty),
        }
    }
}
