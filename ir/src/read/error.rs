//! What is wrong with a text, and where.

use std::fmt;

use crate::Place;

/// How many characters of a line or a cause are shown, since either may be as long as the file.
const SHOWN: usize = 400;

/// Text that is not a valid module. It displays as `file:line: cause`, then the line itself.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct ReadError {
    /// Where the fault is.
    pub place: Place,
    /// The start of that line.
    pub source_line: String,
    /// What is wrong.
    pub cause: String,
}

impl ReadError {
    pub(super) fn new(place: Place, source_line: &str, cause: String) -> Self {
        Self { place, source_line: printable(source_line), cause: printable(&cause) }
    }
}

fn printable(text: &str) -> String {
    let mut chars = text.trim_end().chars().map(|c| match c {
        '\t' => ' ',
        c if c.is_control() => char::REPLACEMENT_CHARACTER,
        c => c,
    });
    let shown: String = chars.by_ref().take(SHOWN).collect();
    if chars.next().is_some() { shown + "..." } else { shown }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.cause)?;
        if !self.source_line.is_empty() {
            write!(f, "\n{:>6} | {}", self.place.line, self.source_line)?;
        }
        Ok(())
    }
}
