//! The number of a symbol, and its linkage.

use std::fmt;

use cranelift_codegen::entity::entity_impl;

/// A function, a data object or an import of one module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(u32);
entity_impl!(Symbol, "symbol");

/// Who may use a definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Linkage {
    /// Every use is inside the module.
    Local,
    /// Other objects of the same link may use it.
    Hidden,
    /// Anything may use it.
    #[default]
    Export,
    /// Anything may use it, and the linker may replace it.
    Preemptible,
}

impl Linkage {
    const WORDS: [(&str, Self); 4] = [
        ("local", Self::Local),
        ("hidden", Self::Hidden),
        ("export", Self::Export),
        ("preemptible", Self::Preemptible),
    ];

    #[cfg(feature = "text")]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::WORDS.into_iter().find(|&(word, _)| word == text).map(|(_, linkage)| linkage)
    }
}

impl fmt::Display for Linkage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::WORDS[*self as usize].0)
    }
}
