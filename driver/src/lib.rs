//! The command line of clipo, the whole-program middle-end for Cranelift.
//!
//! There is no compiler logic here. [`main`] reads files, hands them to the crate `clipo` and writes
//! what comes back. [`emit_object`] and [`Jit`] turn a module into machine code with Cranelift.

mod cli;
mod native;

pub use cli::main;
pub use native::{
    CompileError, Jit, RunFailure, emit_object, exit_on_trap, run_lines, target_jit, target_object,
};
