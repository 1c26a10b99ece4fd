//! Loads, stores and atomics, in one form.

use cranelift_codegen::compat::is_volatile;
use cranelift_codegen::ir::{
    Function, Inst, InstructionData, MemFlagsData, Opcode, Type, Value, types,
};

/// The memory that one load, store or atomic instruction touches.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Access {
    /// The instruction.
    pub inst: Inst,
    /// The address operand.
    pub address: Value,
    /// The instruction's own offset from it.
    pub offset: i64,
    /// The type in memory, which for an extending load or a narrowing store is not the value's.
    pub ty: Type,
    /// The number of bytes. For a dynamic vector it is an upper bound.
    pub size: u32,
    /// The result, if the instruction reads.
    pub loaded: Option<Value>,
    /// The operand that goes to memory, if the instruction writes. `atomic_rmw` combines it first.
    pub stored: Option<Value>,
    /// Its flags.
    pub flags: MemFlagsData,
    /// It orders other accesses and must stay as it is: it is atomic, or has the flag `volatile`.
    pub is_atomic: bool,
}

/// The size of the longest dynamic vector of any machine.
const DYNAMIC_VECTOR_BOUND: u32 = 1 << 13;

impl Access {
    /// The access that `inst` makes. Calls, `fence` and `stack_switch` make none of this form.
    #[inline]
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        let dfg = &func.dfg;
        let (flags, address, offset, stored, is_atomic) = match dfg.insts[inst] {
            InstructionData::Load { arg, flags, offset, .. } => {
                (flags, arg, offset.into(), None, false)
            }
            InstructionData::Store { args: [value, address], flags, offset, .. } => {
                (flags, address, offset.into(), Some(value), false)
            }
            InstructionData::LoadNoOffset { opcode: Opcode::AtomicLoad, arg, flags } => {
                (flags, arg, 0, None, true)
            }
            InstructionData::StoreNoOffset { args: [value, address], flags, .. }
            | InstructionData::AtomicRmw { args: [address, value], flags, .. }
            | InstructionData::AtomicCas { args: [address, _, value], flags, .. } => {
                (flags, address, 0, Some(value), true)
            }
            _ => return None,
        };
        let loaded = dfg.inst_results(inst).first().copied();
        let ty = match dfg.insts[inst].opcode() {
            Opcode::Uload8 | Opcode::Sload8 | Opcode::Istore8 => types::I8,
            Opcode::Uload16 | Opcode::Sload16 | Opcode::Istore16 => types::I16,
            Opcode::Uload32 | Opcode::Sload32 | Opcode::Istore32 => types::I32,
            Opcode::Uload8x8 | Opcode::Sload8x8 => types::I8X8,
            Opcode::Uload16x4 | Opcode::Sload16x4 => types::I16X4,
            Opcode::Uload32x2 | Opcode::Sload32x2 => types::I32X2,
            _ => dfg.value_type(loaded.or(stored)?),
        };
        let flags = dfg.mem_flags[flags];
        Some(Self {
            inst,
            address: dfg.resolve_aliases(address),
            offset,
            ty,
            size: if ty.is_dynamic_vector() { DYNAMIC_VECTOR_BOUND } else { ty.bytes() },
            loaded,
            stored: stored.map(|value| dfg.resolve_aliases(value)),
            flags,
            is_atomic: is_atomic || is_volatile(flags),
        })
    }

    /// Whether it reads memory.
    pub fn reads(&self) -> bool {
        self.loaded.is_some()
    }

    /// Whether it writes memory.
    pub fn writes(&self) -> bool {
        self.stored.is_some()
    }
}
