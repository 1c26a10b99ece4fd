//! Whole programs of Cranelift functions.
//!
//! A [`Module`] is a table of [`Symbols`] (names, linkage, data objects and signatures) and a
//! [`Body`] for each function that it defines. Bodies are Cranelift's own `ir::Function`s.
//!
//! Invariants:
//! - Every name that a body or a relocation uses has a [`Symbol`]. One with no definition is an import.
//! - A symbol's number is never reused, and neither is a value's.
//! - A module changes only through an [`Editor`], which logs each [`Edit`].

mod address_calls;
mod assumption;
mod attribute;
mod body;
mod cache;
mod counts;
mod data;
mod derived;
mod dialect;
mod edit;
mod editor;
mod facts;
mod finder;
mod function_editor;
mod hazards;
mod header;
mod inlined_call;
mod labels;
mod library;
mod limits;
mod model;
mod module;
mod name;
mod operands;
#[doc(hidden)]
pub mod parallel;
mod provenance;
#[cfg(feature = "text")]
mod read;
mod riders;
mod stand_in;
mod symbol;
mod symbols;
mod target;
mod trivia;
mod verify;
mod visibility;
mod write;

pub use assumption::{Assumption, UnknownAssumption};
pub use attribute::{FunctionAttribute, UnknownAttribute};
pub use body::{Body, Call, Callee, Place};
pub use counts::Counts;
pub use data::{DataObject, Reloc};
pub use derived::Derived;
pub use dialect::{MemFlag, memflags_mut};
pub use edit::{Edit, Item};
pub use editor::Editor;
pub use facts::{Attributes, FactError, Position, TypeTag};
pub use function_editor::FunctionEditor;
pub use hazards::Hazards;
pub use inlined_call::InlinedCall;
pub use library::{LIBRARY_TABLE, LibraryModels};
pub use limits::MAX_FILE_SIZE;
pub use model::{Contents, Effect, Hosting, Model, ModelError, Operand, Root};
pub use module::Module;
pub use name::Name;
pub use operands::for_each_operand;
pub use provenance::{Frame, Provenance, Variable};
#[cfg(feature = "text")]
pub use read::ReadError;
pub use symbol::{Linkage, Symbol};
pub use symbols::{Declaration, Definition, Symbols};
pub use target::Target;
pub use trivia::RunLine;
pub use verify::VerifyError;
pub use visibility::Visibility;

/// Functions differ so much in size that longer tasks would leave threads idle at the end.
const FUNCTIONS_PER_TASK: usize = 16;
