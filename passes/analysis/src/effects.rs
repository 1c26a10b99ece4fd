//! What an instruction may do besides computing its results. Every pass asks here.

use clipo_ir::{Body, Symbols, Visibility};
use cranelift_codegen::compat::is_volatile;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};

use crate::memory::{Access, visibility_of};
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
        /// It touches memory of [unknown origin](Visibility::Unknown), so a device may count its runs.
        const OBSERVED = 1 << 6;
        /// It is a call that may run a loop or a recursion, and so give other threads time.
        const LOOPS = 1 << 7;
    }
}

impl Effects {
    /// Those that `inst` shows by itself, which never include [`OBSERVED`](Self::OBSERVED).
    #[inline]
    pub fn of(func: &Function, inst: Inst) -> Self {
        use Opcode::{Sdiv, Srem, Udiv, Urem};
        let of_flags = |flags| match func.dfg.mem_flags[flags] {
            // To Cranelift too it is a fence.
            flags if is_volatile(flags) => Self::of_opcode(Opcode::AtomicLoad),
            flags if flags.notrap() => Self::empty(),
            _ => Self::STOPS,
        };
        match func.dfg.insts[inst] {
            InstructionData::UnaryImm { .. }
            | InstructionData::IntCompare { .. }
            | InstructionData::StackAddr { .. } => Self::empty(),
            InstructionData::Load { flags, .. } => Self::READS | of_flags(flags),
            InstructionData::Store { flags, .. } => Self::WRITES | of_flags(flags),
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

    /// Those of `inst`, with what the class of its memory adds.
    #[inline]
    pub fn with_visibility(symbols: &Symbols, body: &Body, inst: Inst) -> Self {
        let access = Access::of(body.func(), inst);
        match access.map(|access| visibility_of(symbols, body, access)) {
            Some(Visibility::Unknown) => Self::of(body.func(), inst) | Self::OBSERVED,
            _ => Self::of(body.func(), inst),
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

/// Whether `inst` by itself shows that it may be deleted if nothing uses its results. Most loads do
/// not, and for those there is [`may_drop`].
#[inline]
pub fn is_removable(func: &Function, inst: Inst) -> bool {
    match Effects::of(func, inst) {
        Effects::READS => Access::of(func, inst).is_some_and(|it| it.flags.readonly()),
        effects => Effects::PINNED.contains(effects),
    }
}

/// Whether `inst` may be deleted if nothing uses its results, or run once more. Cranelift runs a load
/// even if its result is unused, and that is how a program reads a device or touches a page.
#[inline]
pub fn may_drop(symbols: &Symbols, body: &Body, inst: Inst) -> bool {
    match Effects::of(body.func(), inst) {
        Effects::READS => Effects::with_visibility(symbols, body, inst) == Effects::READS,
        effects => Effects::PINNED.contains(effects),
    }
}
