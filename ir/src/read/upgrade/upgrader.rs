//! A function's tokens, and the edits that are made to them.

use std::ops::Range;

use cranelift_codegen::ir::{Type, Value};

use super::mend::Mends;
use super::tokens::{Token, number_of};
use super::traps::TrapCodes;

pub(super) struct Upgrader<'a> {
    pub(super) text: &'a str,
    pub(super) tokens: Vec<Token<'a>>,
    pub(super) pointer_type: Type,
    pub(super) trap_codes: &'a TrapCodes<'a>,
    pub(super) highest_value: u64,
    /// The old regions in use, in the order of their new numbers.
    pub(super) regions: Vec<(&'a str, u32)>,
    /// The callees of `patchable_call`.
    pub(super) patchable: Vec<&'a str>,
    /// Disjoint bytes of the text, with what replaces them.
    pub(super) edits: Vec<(Range<usize>, String)>,
    pub(super) mends: Mends,
}

impl<'a> Upgrader<'a> {
    /// The text of a token, which is empty past the end.
    pub(super) fn word(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| token.text)
    }

    pub(super) fn before(&self, at: usize, distance: usize) -> &'a str {
        at.checked_sub(distance).map_or("", |earlier| self.word(earlier))
    }

    /// The first token after the opcode at `at` and its type.
    pub(super) fn operands(&self, at: usize) -> usize {
        at + if self.word(at + 1) == "." { 3 } else { 1 }
    }

    pub(super) fn replace(&mut self, at: usize, new: impl Into<String>) {
        if let Some(token) = self.tokens.get(at) {
            self.edits.push((token.start..token.start + token.text.len(), new.into()));
        }
    }

    pub(super) fn insert(&mut self, before: usize, new: impl Into<String>) {
        if let Some(token) = self.tokens.get(before) {
            self.edits.push((token.start..token.start, new.into()));
        }
    }

    pub(super) fn drop_tokens(&mut self, tokens: Range<usize>) {
        tokens.for_each(|at| self.replace(at, ""));
    }
}

pub(super) fn value(word: &str) -> Option<Value> {
    Value::with_number(number_of(word, "v")?)
}
