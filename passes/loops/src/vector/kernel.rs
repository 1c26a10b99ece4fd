//! The vector instructions for one round of iterations, as a list that can be costed and then written many times.

use clipo_analysis::Linear;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8X16, I32};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Opcode, Type, Value};

use crate::emitter::Emitter;

pub(crate) const VECTOR_BYTES: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Register(u32);
entity_impl!(Register);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Amount {
    Constant(u32),
    Invariant(Value),
    /// The negation of an invariant. Amounts count modulo the width of a lane.
    Negated(Value),
}

/// `offset` bytes from the element of a stream, on the iteration that is `ahead` of the round's first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) stream: usize,
    pub(super) ahead: u32,
    pub(super) offset: i64,
}

impl Place {
    pub(super) fn of(stream: usize) -> Self {
        Self { stream, ahead: 0, offset: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Load(Place),
    Store(Place, Register),
    /// With the value, and then the mask.
    MaskedStore(Place, Register, Register),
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
    Extract(Register, u8),
    /// A vector, and a scalar for its lane of this number.
    Insert(Register, Register, u8),
    /// The whole products of the unsigned lanes that this opcode widens.
    WideProduct(Opcode, Register, Register),
    /// The products of signed 16-bit lanes, added in pairs.
    DotProduct(Register, Register),
}

/// A vector that goes from round to round: an accumulator, a counter's lanes, or a previous value's.
pub(super) struct Carried {
    pub(super) ty: Type,
    pub(super) first: First,
    pub(super) next: Register,
}

pub(super) enum First {
    /// These lanes, perhaps with an invariant added to each.
    Lanes(u128, Option<Linear>),
    /// The first value of a variable, in every lane.
    Variable(Value),
}

pub(super) struct Kernel {
    /// How many iterations a round does.
    pub(super) lanes: u32,
    pub(super) ops: PrimaryMap<Register, (Op, Type)>,
    /// The accumulators come first, in the order of their reductions.
    pub(super) carried: Vec<Carried>,
    /// Each delayed variable, with the entry of `carried` and the lane that hold its next value.
    pub(super) delayed: Vec<(Value, usize, u8)>,
}

impl Kernel {
    /// Whether it takes some vector to or from memory lane by lane.
    pub(super) fn has_single_lanes(&self) -> bool {
        let is_single =
            |op: &Op| matches!(op, Op::Extract(..) | Op::Insert(..) | Op::MaskedStore(..));
        self.ops.values().any(|(op, _)| is_single(op))
    }
}

impl Carried {
    pub(super) fn first_value(&self, emitter: &mut Emitter<'_, '_>) -> Value {
        let emit =
            |emitter: &mut Emitter<'_, '_>, op: Op| op.emit(emitter, self.ty, &|_| unreachable!());
        match &self.first {
            &First::Variable(variable) => emit(emitter, Op::Splat(variable)),
            &First::Lanes(lanes, None) => emit(emitter, Op::Constant(lanes)),
            First::Lanes(lanes, Some(start)) => emitter.at_home(|emitter| {
                let lanes = emit(emitter, Op::Constant(*lanes));
                let start = emitter.linear(start);
                let start = emitter.cursor().ins().splat(self.ty, start);
                emitter.binary(Opcode::Iadd, start, lanes)
            }),
        }
    }
}

pub(crate) fn vector_of(lane: Type) -> Type {
    lane.by(VECTOR_BYTES / lane.bytes()).expect("a lane is a scalar")
}

/// The shuffle that gives each lane of `size` bytes the lane that `source` names.
pub(super) fn lane_order(size: u32, source: impl Fn(u32) -> u32) -> [u8; 16] {
    std::array::from_fn(|byte| (source(byte as u32 / size) * size + byte as u32 % size) as u8)
}

/// The flag makes lane 0 the lowest bits on every target, so all this code is the same for s390x.
pub(crate) fn bitcast(emitter: &mut Emitter<'_, '_>, value: Value, ty: Type) -> Value {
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
            Self::Load(_) | Self::Store(..) | Self::MaskedStore(..) | Self::Carried(_) => {
                unreachable!("a round writes those")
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
            Self::Unary(opcode, a) => emitter.operation(opcode, ty, &[value(a)]),
            Self::Binary(opcode, a, b) => emitter.binary(opcode, value(a), value(b)),
            Self::Ternary(opcode, all) => emitter.operation(opcode, ty, &all.map(value)),
            Self::Extract(a, lane) => emitter.cursor().ins().extractlane(value(a), lane),
            Self::Insert(a, b, lane) => emitter.cursor().ins().insertlane(value(a), value(b), lane),
            Self::WideProduct(half, a, b) => {
                let [a, b] = [a, b].map(|it| emitter.operation(half, ty, &[value(it)]));
                emitter.binary(Opcode::Imul, a, b)
            }
            Self::Shift(opcode, a, amount) => {
                let amount = match amount {
                    Amount::Constant(amount) => emitter.constant(I32, amount.into()),
                    Amount::Invariant(amount) => emitter.invariant(amount),
                    Amount::Negated(amount) => emitter.at_home(|emitter| {
                        let amount = emitter.invariant(amount);
                        emitter.cursor().ins().ineg(amount)
                    }),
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
