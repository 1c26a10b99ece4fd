//! The names of symbols in text.

use std::fmt;

use crate::{Name, Symbol, Symbols};

/// A symbol's name in text. An embedder's name that CLIF cannot spell gets one that it can.
pub(super) struct Spelling<'m>(pub(super) &'m Symbols, pub(super) Symbol);

impl Spelling<'_> {
    pub(super) fn is_made_up(&self) -> bool {
        matches!(self.0.name(self.1), Name::Text(text) if !Name::is_plain_identifier(text))
    }
}

impl fmt::Display for Spelling<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.name(self.1) {
            Name::Text(text) if self.is_made_up() => {
                let stem = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                self.0.fresh_name(&Name::text(&stem), self.1).fmt(f)
            }
            name => name.fmt(f),
        }
    }
}
