//! The log that lets analyses survive a transform.

use cranelift_codegen::ir::Value;

use crate::Symbol;

/// Something that an analysis may hold facts about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Item {
    /// A value of a function.
    Value(Symbol, Value),
    /// A function.
    Function(Symbol),
    /// A data object.
    Data(Symbol),
}

/// One change to a module. All but `Replace` and `Redefine` keep what the program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edit {
    /// The item is gone.
    DeleteValue(Item),
    /// `to` is new, and all that is true of `from` is true of it.
    CopyValue {
        /// The original.
        from: Item,
        /// The copy. A function's copy has the same value and instruction numbers.
        to: Item,
    },
    /// The function's body changed. Values that remain mean what they did.
    Rewrite(Symbol),
    /// A function's signature changed along with its callers, or data became `readonly`.
    Refine(Symbol),
    /// There is a new import.
    Declare(Symbol),
    /// The function has a new body with the same signature, which may do anything.
    Replace(Symbol),
    /// Definitions, linkage or models changed in any way.
    Redefine,
}
