//! A `cranelift_module::Module` that optimizes what is defined in it.
//!
//! Declarations go straight to the wrapped module, so its ids are the only ones. Definitions wait in
//! a batch. A flush turns the batch into a [`clipo_ir::Module`] (`gather`), optimizes that, and
//! defines the result in the wrapped module (`emit`).
//!
//! Invariants:
//! - To a batch, all that is defined elsewhere is an import: earlier and later batches, machine
//!   code, and data that the linker places or keeps. It may see the definition of a small one
//!   (`memory`), but does not emit that again.
//! - Whatever those use, and whatever the host may use, is a root: it keeps its id, its signature and
//!   its behaviour.
//! - Any other definition is sealed by its flush, and a later use of it is an error.

mod batch;
mod compile;
mod emit;
mod gather;
mod ledger;
mod memory;
mod module;

pub use compile::Compiled;
pub use module::OptimizingModule;
