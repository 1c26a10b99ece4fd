//! What an instruction may do besides computing its results. Every pass asks here.

use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};

use crate::operands::int_constant;

bitflags::bitflags! {
    /// What one instruction may do. A call may do everything; [`Aliasing`](crate::Aliasing) knows more.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Effects: u8 {
        /// It reads memory.
        const READS = 1;
        /// It writes memory.
        const WRITES = 1 << 1;
        /// It may trap, unwind or never finish.
        const STOPS = 1 << 2;
        /// It orders memory with another thread or stack, or has an effect that clipo does not know.
        const SYNCHRONIZES = 1 << 3;
        /// It ends its block.
        const BRANCHES = 1 << 4;
        /// It may be deleted but not moved: it reads a register or the thread, or Cranelift takes it
        /// for an instruction that traps.
        const PINNED = 1 << 5;
    }
}

impl Effects {
    /// Those of `inst`.
    #[inline]
    pub fn of(func: &Function, inst: Inst) -> Self {
        use Opcode::{Sdiv, Srem, Udiv, Urem};
        let fault = |flags| match func.dfg.mem_flags[flags].notrap() {
            true => Self::empty(),
            false => Self::STOPS,
        };
        match func.dfg.insts[inst] {
            InstructionData::UnaryImm { .. }
            | InstructionData::IntCompare { .. }
            | InstructionData::StackAddr { .. } => Self::empty(),
            InstructionData::Load { flags, .. } => Self::READS | fault(flags),
            InstructionData::Store { flags, .. } => Self::WRITES | fault(flags),
            InstructionData::Binary { opcode: Udiv | Urem | Sdiv | Srem, args: [_, divisor] } => {
                match int_constant(func, divisor) {
                    None | Some(0 | -1) => Self::STOPS,
                    Some(_) => Self::PINNED,
                }
            }
            InstructionData::NullAry { opcode } => Self::of_opcode(opcode) | Self::PINNED,
            InstructionData::ExceptionHandlerAddress { .. } => Self::PINNED,
            ref data => Self::of_opcode(data.opcode()),
        }
    }

    #[inline]
    fn of_opcode(opcode: Opcode) -> Self {
        let mut effects = Self::empty();
        // An atomic, a fence or a call. An opcode of a newer Cranelift lands here too.
        if opcode.can_load()
            || opcode.can_store()
            || opcode.is_call()
            || opcode.other_side_effects()
        {
            effects = Self::READS | Self::WRITES | Self::STOPS | Self::SYNCHRONIZES;
        }
        effects.set(Self::STOPS, opcode.can_trap() || !effects.is_empty());
        effects.set(Self::BRANCHES, opcode.is_terminator());
        // A thread-local address changes when a coroutine moves between threads.
        effects.set(Self::PINNED, opcode == Opcode::TlsValue);
        effects
    }
}

/// Whether the results of `inst` depend on its operands alone, so that it may run anywhere or twice.
#[inline]
pub fn is_pure(func: &Function, inst: Inst) -> bool {
    Effects::of(func, inst).is_empty()
}

/// Whether `inst` may be deleted if nothing uses its results.
#[inline]
pub fn is_removable(func: &Function, inst: Inst) -> bool {
    (Effects::READS | Effects::PINNED).contains(Effects::of(func, inst))
}
