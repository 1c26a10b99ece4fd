//! How many registers Cranelift's allocator has on each target.

use clipo_ir::Target;
use cranelift_codegen::ir::Type;
use cranelift_codegen::isa::CallConv;
use target_lexicon::Architecture;

/// A kind of register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterClass {
    /// For scalar integers.
    Int,
    /// For floats and vectors.
    Float,
}

impl RegisterClass {
    /// The class that holds values of `ty`.
    pub fn of(ty: Type) -> Self {
        if ty.is_int() { Self::Int } else { Self::Float }
    }
}

/// The registers of one class.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    /// How many the allocator may use.
    pub total: u8,
    /// How many of them a call leaves alone.
    pub preserved: u8,
}

impl Registers {
    /// Those of a function with `convention`, if clipo knows the target's.
    pub fn of(target: &Target, convention: CallConv, class: RegisterClass) -> Option<Self> {
        let is_windows = convention == CallConv::WindowsFastcall;
        let [int, float] = match target.architecture()? {
            Architecture::X86_64 if is_windows => [(14, 7), (16, 10)],
            Architecture::X86_64 => [(14, 5), (16, 0)],
            Architecture::Aarch64(_) => [(26, 10), (32, 8)],
            Architecture::Riscv64(_) => [(24, 11), (32, 12)],
            Architecture::S390x => [(13, 8), (32, 8)],
            _ => return None,
        };
        let (total, preserved) = if class == RegisterClass::Int { int } else { float };
        Some(Self { total, preserved })
    }
}
