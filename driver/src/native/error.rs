//! Why a module cannot become machine code.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use clipo::ir::{Module, Place, Symbol};

/// A module that cannot become machine code.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", .place.as_ref().map_or_else(String::new, |place| format!("{place}: ")))]
pub struct CompileError {
    place: Option<Place>,
    pub(super) cause: String,
}

impl CompileError {
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self { place: None, cause: cause.to_string() }
    }

    pub(super) fn of(module: &Module, symbol: Symbol, cause: impl fmt::Display) -> Self {
        Self {
            place: module.body(symbol).and_then(|body| body.place(None)),
            cause: format!("cannot compile {}: {cause}", module.symbols().name(symbol)),
        }
    }
}

/// The result of `work`, or the text that it panicked with.
///
/// Cranelift's back ends panic on much that they do not support.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"no cause given").to_string(),
    })
}
