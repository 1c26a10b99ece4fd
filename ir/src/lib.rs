//! Whole programs of Cranelift functions.
//!
//! A [`Module`] is a table of [`Symbols`] (names, linkage, data objects and signatures) and a
//! [`Body`] for each function that it defines. Bodies are Cranelift's own `ir::Function`s.
//!
//! Invariants:
//! - Every name that a body or a relocation uses has a [`Symbol`]. One with no definition is an import.
//! - A symbol's number is never reused, and neither is a value's.
//! - A module changes only through an [`Editor`], which logs each [`Edit`].

mod assumption;
mod body;
mod data;
mod derived;
mod edit;
mod editor;
mod facts;
mod finder;
mod function_editor;
mod model;
mod module;
mod name;
mod operands;
mod read;
mod symbols;
mod target;
mod trivia;
mod verify;
mod write;

pub use assumption::{Assumption, UnknownAssumption};
pub use body::{Body, Call, Callee, Place};
pub use data::{DataObject, Reloc};
pub use derived::Derived;
pub use edit::{Edit, Item};
pub use editor::Editor;
pub use facts::{Attributes, FactError, Position, TypeTag};
pub use function_editor::FunctionEditor;
pub use model::{Contents, Effect, Hosting, Model, ModelError, Operand, Root};
pub use module::Module;
pub use name::Name;
pub use operands::for_each_operand;
pub use read::{MAX_FILE_SIZE, ReadError};
pub use symbols::{Declaration, Definition, Linkage, Symbol, Symbols};
pub use target::Target;
pub use trivia::RunLine;
pub use verify::VerifyError;

/// Functions differ so much in size that longer tasks would leave threads idle at the end.
const FUNCTIONS_PER_TASK: usize = 16;
