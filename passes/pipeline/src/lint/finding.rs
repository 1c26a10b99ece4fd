//! One thing that the lint has found.

use std::fmt;

use clipo_ir::{Name, Place};
use cranelift_codegen::ir::SourceLoc;

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// An access leaves its object, or writes one that is `readonly`.
    Access,
    /// A call does not fit its callee.
    Call,
    /// A model does not fit a call, or the function that it describes.
    Model,
    /// The code does what the module promises that it does not.
    Promise,
}

/// An instruction that seems to break an assumption or a promise. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub kind: FindingKind,
    /// The function that it is in.
    pub function: Name,
    /// The line of the input, if the module was read from text.
    pub place: Option<Place>,
    /// The source location that the front end gave it.
    pub location: Option<SourceLoc>,
    /// The instruction as text.
    pub instruction: String,
    /// What was seen.
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, instruction, message, .. } = self;
        match (&self.place, self.location) {
            (Some(place), _) => write!(f, "{place}: in {function}: {message}"),
            (None, Some(at)) => write!(f, "{at}: in {function}, at `{instruction}`: {message}"),
            (None, None) => write!(f, "in {function}, at `{instruction}`: {message}"),
        }
    }
}
