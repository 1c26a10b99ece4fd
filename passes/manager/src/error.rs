//! Why a pipeline was not understood, or did not finish.

use clipo_ir::{Name, VerifyError};

/// A pipeline's text is wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// No pass has this name.
    #[error("unknown pass `{name}`{}", did_you_mean(suggestion))]
    #[non_exhaustive]
    UnknownPass {
        /// The name as written.
        name: String,
        /// The nearest name that exists.
        suggestion: Option<&'static str>,
    },
    /// The pass has no such option, or it needs or forbids a number.
    #[error("`{pass}` has no option `{option}`; it takes {accepted}")]
    #[non_exhaustive]
    BadOption {
        /// The pass.
        pass: &'static str,
        /// The option as written.
        option: String,
        /// The options that it has.
        accepted: String,
    },
    /// The text is not a list of passes.
    #[error("expected {expected} at column {column} of the pipeline")]
    #[non_exhaustive]
    Syntax {
        /// What could have come here.
        expected: &'static str,
        /// Counted from 1.
        column: usize,
    },
}

/// A pass failed, which is a bug in it. The module may be half rewritten, and must not be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// It panicked.
    #[error("the pass `{pass}` panicked{}: {message}", inside(function))]
    #[non_exhaustive]
    Panicked {
        /// The pass.
        pass: &'static str,
        /// The function that it was working on, if it is known.
        function: Option<Name>,
        /// The panic's message.
        message: String,
    },
    /// It left a function that is not valid.
    #[error("after the pass `{pass}`, {fault}")]
    #[non_exhaustive]
    BrokeVerifier {
        /// The pass.
        pass: &'static str,
        /// What the verifier found.
        fault: Box<VerifyError>,
    },
    /// A result that hooks kept through it claims something unsafe.
    #[error("after the pass `{pass}`, the kept result of `{analysis}` is wrong: {claim}")]
    #[non_exhaustive]
    WrongAnalysis {
        /// The pass.
        pass: &'static str,
        /// The analysis.
        analysis: &'static str,
        /// What it claims.
        claim: String,
    },
}

fn did_you_mean(suggestion: &Option<&str>) -> String {
    suggestion.map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}

fn inside(function: &Option<Name>) -> String {
    function.as_ref().map_or_else(String::new, |name| format!(" in {name}"))
}
