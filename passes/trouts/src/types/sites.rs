//! The sites that make objects, and those that turn one type into another.

use clipo_ir::Symbol;
use cranelift_codegen::ir::{Inst, StackSlot};

/// What makes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Allocation {
    /// A data object.
    Data(Symbol),
    /// A stack slot of a function.
    Slot(Symbol, StackSlot),
    /// A function's call of an allocator.
    Call(Symbol, Inst),
}

/// Which way a cast goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// A conversion that widens, or a step from a record into a part of it.
    Up,
    /// A conversion that narrows, or a step from a part back to its container.
    Down,
    /// A conversion between types of one size.
    Across,
}

/// An instruction that produces a value of one type, or the address of one, from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cast {
    /// The function that it is in.
    pub function: Symbol,
    /// The instruction.
    pub inst: Inst,
    /// Which way it goes.
    pub direction: Direction,
}
