//! Respellings that keep Cranelift's reader linear on a huge function.
//!
//! It follows each chain of aliases from every link, and searches a list for each numbered name.

use cranelift_codegen::ir::UserExternalName;
use rustc_hash::FxHashMap;

use super::tokens::number_of;
use super::upgrader::{Upgrader, value};

/// Whether a function may have thousands of aliases or of names.
pub(in crate::read) fn needs_shortcuts(text: &str) -> bool {
    text.len() > 1 << 15
        && (text.contains("fn4096")
            || text.contains("gv4096")
            || text.matches('>').nth(4096).is_some())
}

impl Upgrader<'_> {
    /// Points each alias at the end of its chain.
    pub(super) fn shorten_aliases(&mut self) {
        let mut originals = FxHashMap::default();
        for at in 2..self.tokens.len() {
            let [alias, arrow, next] = [at - 2, at - 1, at].map(|at| self.word(at));
            if arrow == "->" && value(alias).is_some() {
                let original = originals.get(next).copied().inspect(|&end| self.replace(at, end));
                originals.insert(alias, original.unwrap_or(next));
            }
        }
    }

    /// Replaces each numbered name after the token `start` by its position in the returned table.
    pub(super) fn index_names(&mut self, start: usize) -> Vec<UserExternalName> {
        let mut names = Vec::new();
        let mut positions = FxHashMap::default();
        for at in start..self.tokens.len() {
            if let (Some(namespace), ":") = (number_of(self.word(at), "u"), self.word(at + 1))
                && let Ok(index) = self.word(at + 2).parse()
            {
                let position = *positions.entry((namespace, index)).or_insert_with(|| {
                    names.push(UserExternalName { namespace, index });
                    names.len() - 1
                });
                self.replace(at, format!("userextname{position}"));
                self.drop_tokens(at + 1..at + 3);
            }
        }
        names
    }
}
