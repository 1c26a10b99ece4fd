//! Machine code from a module, in an object file or in memory. Cranelift does the compiling.

mod compile;
mod define;
mod error;
mod jit;
mod object;
mod run;
mod settings;
mod trap;
mod unwind;

pub use error::CompileError;
pub(crate) use error::catch_panic;
pub use jit::{Jit, target_jit};
pub use object::{emit_object, target_object};
pub use run::{RunFailure, run_lines};
pub use trap::exit_on_trap;
