//! How many machine instructions Cranelift makes of each vector instruction, from its lowering rules.

use clipo_ir::Target;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Type};
use target_lexicon::Architecture;

use super::kernel::{Kernel, Op, Register, lane_order};

/// A target with 128-bit vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Machine {
    X86 { ssse3: bool, sse41: bool, sse42: bool, fma: bool },
    Aarch64,
    S390x,
    Riscv,
}

/// How many plain instructions could run while a division or a root of floats occupies its unit. That
/// is the same for a scalar and for a vector.
pub(super) fn cost_of_slow(opcode: Opcode, bits: u32) -> u32 {
    match (opcode, bits) {
        (Opcode::Sqrt, 64) => 24,
        (Opcode::Sqrt, _) | (_, 64) => 16,
        _ => 12,
    }
}

impl Machine {
    /// Code for no operating system may run where the vector registers are off, or are not saved.
    pub(crate) fn of(target: &Target) -> Option<Self> {
        let triple = target.sole_triple().filter(|_| !target.is_bare_metal())?;
        let has = |feature| target.has_feature(feature);
        match triple.architecture {
            Architecture::X86_64 => Some(Self::X86 {
                ssse3: has("has_ssse3"),
                sse41: has("has_sse41"),
                sse42: has("has_sse42"),
                fma: has("has_fma") && has("has_avx"),
            }),
            Architecture::Aarch64(_) => Some(Self::Aarch64),
            Architecture::S390x => Some(Self::S390x),
            Architecture::Riscv64(_) if has("has_v") => Some(Self::Riscv),
            _ => None,
        }
    }

    pub(super) fn is_x86(self) -> bool {
        matches!(self, Self::X86 { .. })
    }

    /// Roughly the machine instructions of a round. `None` if Cranelift cannot compile one of them.
    pub(super) fn cost_of_round(self, kernel: &Kernel) -> Option<u32> {
        kernel.ops.values().map(|(op, ty)| self.cost(op, *ty, &|it| kernel.ops[it].1)).sum()
    }

    /// `None` if `op`, whose result has the type `ty`, is not lowered or becomes a call.
    pub(super) fn cost(self, op: &Op, ty: Type, type_of: &dyn Fn(Register) -> Type) -> Option<u32> {
        match *op {
            Op::Carried(_) | Op::Constant(_) | Op::Splat(_) | Op::Uniform(_) | Op::Bitcast(_) => {
                Some(0)
            }
            Op::Load(_) | Op::Store(..) | Op::FloatCompare(..) => Some(1),
            // That is while the lanes mostly agree. Otherwise scalars would mispredict as much.
            Op::MaskedStore(..) => match self {
                Self::X86 { .. } => Some(6),
                Self::Aarch64 | Self::S390x => Some(10),
                Self::Riscv => None,
            },
            Op::Extract(..) | Op::Insert(..) => Some(
                match self {
                    Self::X86 { sse41: false, .. } => 1 + u32::from(ty.lane_bits() < 64),
                    Self::Riscv => 3,
                    _ => 1,
                } + u32::from(ty.lane_type().is_int()),
            ),
            Op::WideProduct(..) => Some(match (self, ty.lane_bits()) {
                (Self::S390x, 64) => 10,
                (Self::Aarch64, _) => 1,
                _ => 3,
            }),
            Op::DotProduct(..) => Some(if self.is_x86() { 1 } else { 3 }),
            Op::Shuffle(a, b, order) => self.shuffle(a == b, order),
            Op::IntCompare(cond, a, _) => Some(self.comparison(cond, type_of(a).lane_bits())),
            Op::Unary(opcode, _)
            | Op::Binary(opcode, ..)
            | Op::Ternary(opcode, _)
            | Op::Shift(opcode, ..) => self.arithmetic(opcode, ty.lane_bits()),
        }
    }

    pub(super) fn shuffles_bytes(self) -> bool {
        !matches!(self, Self::X86 { ssse3: false, .. })
    }

    /// Whether no other shuffle is cheaper than `op`.
    pub(super) fn is_one_shuffle(self, op: &Op) -> bool {
        matches!(*op, Op::Shuffle(a, b, order) if !self.is_x86() || self.shuffle(a == b, order) == Some(1))
    }

    fn shuffle(self, has_one_source: bool, order: [u8; 16]) -> Option<u32> {
        let is_run = |bytes: &[u8]| bytes.windows(2).all(|it| it[1] == it[0] + 1);
        // `pshufd` or `shufps`, which takes each half from one source.
        let moves_words = order.chunks(4).all(|word| word[0] % 4 == 0 && is_run(word))
            && order.chunks(8).all(|half| half[0] / 16 == half[4] / 16);
        let unpacks = |(size, half): (u32, u32)| {
            order == lane_order(size, |lane| (lane % 2 * 16 + half * 8) / size + lane / 2)
        };
        let mut halves = [1, 2, 4].into_iter().flat_map(|size| [(size, 0), (size, 1)]);
        match self {
            Self::X86 { .. } if moves_words || halves.any(unpacks) => Some(1),
            Self::X86 { ssse3, .. } => {
                ssse3.then_some(if has_one_source || is_run(&order) { 1 } else { 3 })
            }
            Self::Aarch64 | Self::S390x => Some(1),
            Self::Riscv => Some(5),
        }
    }

    /// That of an `icmp` with a condition that may need a negation.
    pub(crate) fn cost_of_any_comparison(self, cond: IntCC, bits: u32) -> u32 {
        let basic = match cond {
            IntCC::Equal | IntCC::NotEqual => IntCC::Equal,
            _ if cond == cond.unsigned() => IntCC::UnsignedGreaterThanOrEqual,
            _ => IntCC::SignedGreaterThan,
        };
        1 + self.comparison(basic, bits)
    }

    fn comparison(self, cond: IntCC, bits: u32) -> u32 {
        match (self, cond, bits) {
            (Self::X86 { sse41: false, .. }, IntCC::Equal, 64) => 3,
            (Self::X86 { sse42, .. }, IntCC::SignedGreaterThan, 64) => {
                if sse42 {
                    1
                } else {
                    10
                }
            }
            (Self::X86 { .. }, IntCC::UnsignedGreaterThanOrEqual, 64)
            | (Self::X86 { sse41: false, .. }, IntCC::UnsignedGreaterThanOrEqual, 32) => {
                3 + self.comparison(IntCC::SignedGreaterThan, bits)
            }
            (Self::X86 { .. } | Self::S390x, IntCC::UnsignedGreaterThanOrEqual, _) => 2,
            (Self::Riscv, ..) => 3,
            _ => 1,
        }
    }

    /// `bits` is the width of the result's lanes.
    pub(crate) fn arithmetic(self, opcode: Opcode, bits: u32) -> Option<u32> {
        use Opcode::*;
        if matches!(opcode, Fdiv | Sqrt) {
            return Some(cost_of_slow(opcode, bits));
        }
        let Self::X86 { ssse3, sse41, fma, .. } = self else {
            return match (self, opcode, bits) {
                (Self::Aarch64 | Self::S390x, Imul, 64) => Some(8),
                (Self::Aarch64, Smin | Smax | Umin | Umax, 64)
                | (Self::Aarch64, Snarrow | Unarrow, _) => Some(2),
                (Self::S390x, FcvtFromSint | FcvtFromUint | FcvtToSintSat | FcvtToUintSat, 32) => {
                    Some(8)
                }
                (Self::S390x, FcvtToSintSat | FcvtToUintSat | Unarrow, _) => Some(3),
                // qemu 7 aborts on these, so they cannot be tested.
                (Self::Riscv, FcvtToSintSat | FcvtToUintSat, _) => None,
                (Self::Riscv, Ceil | Floor | Trunc | Nearest | Fmin | Fmax | Popcnt, _) => Some(8),
                (Self::Riscv, Snarrow | Unarrow | Bitselect, _) => Some(4),
                (Self::Riscv, ..) => Some(2),
                _ => Some(1),
            };
        };
        let greater = self.comparison(IntCC::SignedGreaterThan, bits);
        Some(match (opcode, bits) {
            (Imul, 8) => return None,
            (Imul, 32) => {
                if sse41 {
                    2
                } else {
                    7
                }
            }
            (Imul, 64) => 8,
            (Ishl | Ushr, 8) => 2,
            (Sshr, 8 | 64) => 5,
            (Smin | Smax, 16) | (Umin | Umax, 8) => 1,
            (Smin | Smax | Umin | Umax, ..=32) if sse41 => 1,
            (Umin | Umax, 16) => 2,
            (Smin | Smax, _) => 3 + greater,
            (Umin | Umax, _) => 5 + greater,
            (Iabs, ..=32) if ssse3 => 1,
            (Iabs, _) => 3,
            (Bitselect, _) => {
                if sse41 {
                    2
                } else {
                    3
                }
            }
            (SwidenLow, _) if !sse41 => 2,
            (SwidenHigh, _) => 2,
            (Popcnt, _) => {
                if ssse3 {
                    7
                } else {
                    13
                }
            }
            (Fneg | Fabs, _) => 3,
            (Fmin | Fmax, _) => 8,
            (Ceil | Floor | Trunc | Nearest, _) if !sse41 => return None,
            (Fma, _) if !fma => return None,
            (FcvtFromUint, _) => 7,
            (FcvtToSintSat | FcvtToUintSat, 64) => return None,
            (FcvtToSintSat, _) => 7,
            (FcvtToUintSat, _) => 13,
            // From `i64` lanes it is six. One from `i32` lanes is less, with its widening.
            (FcvtFromSint, 64) => 2,
            _ => 1,
        })
    }
}
