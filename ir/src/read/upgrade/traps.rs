//! Trap codes that Cranelift no longer has.
//!
//! A trap's code is observable, so each old one becomes a user code that no other trap in the module
//! has, counting down from the highest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use super::tokens::{number_of, tokens};
use crate::read::outline::FunctionText;

const LAST_USER_CODE: u32 = 250;

const NAMED: [&str; 11] = [
    "alloc_too_large",
    "array_oob",
    "bad_sig",
    "cast_failure",
    "heap_misaligned",
    "icall_null",
    "interrupt",
    "null_i31_ref",
    "null_reference",
    "table_oob",
    "unreachable",
];

/// The new code of each old one, found when the first is met.
pub(in crate::read) struct TrapCodes<'t> {
    functions: &'t [&'t FunctionText<'t>],
    codes: OnceLock<BTreeMap<String, u32>>,
}

impl<'t> TrapCodes<'t> {
    pub(in crate::read) fn of(functions: &'t [&'t FunctionText<'t>]) -> Self {
        Self { functions, codes: OnceLock::new() }
    }

    /// What replaces `word`, if it is an old trap code.
    pub(super) fn upgrade(&self, word: &str) -> Result<Option<String>, String> {
        if !is_old(word) {
            return Ok(None);
        }
        match self.codes.get_or_init(|| self.assign()).get(word) {
            Some(code) => Ok(Some(format!("user{code}"))),
            None => {
                Err(format!("no trap code is left for `{word}`: Cranelift has {LAST_USER_CODE}"))
            }
        }
    }

    fn assign(&self) -> BTreeMap<String, u32> {
        let mut old = BTreeSet::new();
        let mut taken = BTreeSet::new();
        for token in self.functions.iter().flat_map(|function| tokens(function.text)) {
            if is_old(token.text) {
                old.insert(token.text.to_owned());
            } else {
                taken.extend(number_of(token.text, "user"));
            }
        }
        old.into_iter()
            .zip((1..=LAST_USER_CODE).rev().filter(|code| !taken.contains(code)))
            .collect()
    }
}

fn is_old(word: &str) -> bool {
    NAMED.contains(&word)
        || number_of(word, "user").is_some_and(|code| !(1..=LAST_USER_CODE).contains(&code))
}
