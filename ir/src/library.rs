//! Which imports are known by their names, and what Cranelift's libcalls are named.

use std::fmt;

use cranelift_codegen::ir::LibCall;

/// The built-in models, as text. `clipo-analysis` reads it.
#[doc(hidden)]
pub const LIBRARY_TABLE: &str = include_str!("library.models");

/// The table's own copy of `name`, if it has a row for that function.
pub(crate) fn modelled_name(name: &str) -> Option<&'static str> {
    let rows = LIBRARY_TABLE.lines().filter(|line| !line.starts_with('#'));
    let mut names =
        rows.filter_map(|row| row.split_once('|')).flat_map(|row| row.0.split_whitespace());
    names.find(|&known| known == name)
}

/// Which imports are taken to be functions of the C library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LibraryModels {
    /// No import is.
    None,
    /// Only Cranelift's libcalls, such as `%Memcpy`. A JIT's host may give other names any meaning.
    Libcalls,
    /// Also each import that has the name and the signature of one.
    #[default]
    All,
}

impl LibraryModels {
    const WORDS: [(&str, Self); 3] =
        [("none", Self::None), ("libcalls", Self::Libcalls), ("all", Self::All)];

    #[cfg(feature = "text")]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::WORDS.into_iter().find(|&(word, _)| word == text).map(|(_, choice)| choice)
    }
}

impl fmt::Display for LibraryModels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::WORDS[*self as usize].0)
    }
}

/// The libcall that `cranelift-module` gives this name by default.
pub(crate) fn libcall_named(link_name: &str) -> Option<LibCall> {
    Some(match link_name {
        "ceil" => LibCall::CeilF64,
        "ceilf" => LibCall::CeilF32,
        "floor" => LibCall::FloorF64,
        "floorf" => LibCall::FloorF32,
        "fma" => LibCall::FmaF64,
        "fmaf" => LibCall::FmaF32,
        "memcmp" => LibCall::Memcmp,
        "memcpy" => LibCall::Memcpy,
        "memmove" => LibCall::Memmove,
        "memset" => LibCall::Memset,
        "nearbyint" => LibCall::NearestF64,
        "nearbyintf" => LibCall::NearestF32,
        "trunc" => LibCall::TruncF64,
        "truncf" => LibCall::TruncF32,
        "__cranelift_probestack" => LibCall::Probestack,
        "__cranelift_x86_pshufb" => LibCall::X86Pshufb,
        "__tls_get_addr" => LibCall::ElfTlsGetAddr,
        "__tls_get_offset" => LibCall::ElfTlsGetOffset,
        _ => return None,
    })
}
