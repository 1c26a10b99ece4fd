//! Why the driver stops, and with what status.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::sync::OnceLock;

/// Where the first panic was.
static PANIC: OnceLock<(String, Backtrace)> = OnceLock::new();

/// Keeps panics quiet. Cranelift panics on some bad input, and that is reported as bad input.
pub(crate) fn record_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(ToString::to_string).unwrap_or_default();
        PANIC.get_or_init(|| (location, Backtrace::capture()));
    }));
}

fn panic_site() -> String {
    PANIC.get().map_or_else(String::new, |(location, trace)| match trace.status() {
        BacktraceStatus::Captured => format!("\n  at {location}\n{trace}"),
        _ => format!("\n  at {location}"),
    })
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The files are at fault.
    #[error("{0}")]
    Input(String),
    /// The command is at fault.
    #[error("{0}")]
    Usage(String),
    /// clipo is at fault.
    #[error("{cause}{}\nThis is a bug in clipo. To reproduce it:\n  {command}", panic_site())]
    Bug { cause: String, command: String },
}

impl Failure {
    pub(crate) fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    pub(crate) fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Input(_) => 1,
            Self::Usage(_) => 2,
            Self::Bug { .. } => 3,
        }
    }
}
