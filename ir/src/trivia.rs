//! What a text holds besides its program, kept so that it can be written back.

use rustc_hash::FxHashMap;

use crate::header::Header;
use crate::{Name, Place, Symbol};

/// A `; run:` or `; print:` comment, in the notation of Cranelift's filetests.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunLine {
    /// The function that it calls.
    pub function: Symbol,
    /// The comment, with its `;`.
    pub text: String,
    /// Where it was in the input.
    pub place: Place,
}

/// The header, and the comments between functions as whole lines.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trivia {
    pub(crate) header: Header,
    pub(crate) top: String,
    /// The functions that have no blocks, and so define nothing.
    pub(crate) declarations: String,
    pub(crate) above: FxHashMap<Symbol, String>,
    /// These include the function's run lines.
    pub(crate) below: FxHashMap<Symbol, String>,
    pub(crate) run_lines: Vec<RunLine>,
    /// Functions that share a name in text, with that name. Nothing refers to them.
    pub(crate) anonymous: FxHashMap<Symbol, Name>,
}

/// If `comment` is a run line, the name that it calls, which a bare `; run` leaves empty.
#[cfg(feature = "text")]
pub(crate) fn run_line_callee(comment: &str) -> Option<&str> {
    let command = comment.trim_start_matches([';', ' ', '\t']);
    let rest = command.strip_prefix("run").or_else(|| command.strip_prefix("print"))?.trim();
    if rest.is_empty() {
        return Some("");
    }
    Some(rest.strip_prefix(':')?.split('(').next()?.trim())
}
