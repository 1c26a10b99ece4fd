//! Text from Cranelift 0.111 on, in today's terms.
//!
//! Each old form is respelled in place, on its own line, so that errors keep their line numbers.
//! What needs the types of values is respelled as a stand-in that the reader takes, with a
//! [`Mend`] that completes it once the function is parsed.

mod mend;
mod shortcuts;
mod tokens;
mod traps;
mod upgrader;

use cranelift_codegen::ir::immediates::Imm64;
use cranelift_codegen::ir::{Type, UserExternalName, Value};

use super::error::ReadError;
use super::numbering::entities_above;
use super::outline::FunctionText;
use super::source::count_line_ends;
use crate::limits::LOST_NAMES;
use mend::Mend;
pub(super) use mend::{Mends, mend};
pub(super) use shortcuts::needs_shortcuts;
use tokens::{number_of, tokens};
pub(super) use traps::TrapCodes;
use upgrader::{Upgrader, value};

/// The three fixed alias regions of old, with ids far from those that front ends give their own.
const REGIONS: [(&str, u32); 3] =
    [("heap", u32::MAX - 1), ("table", u32::MAX - 2), ("vmctx", u32::MAX - 3)];

/// Each opcode that had an `_imm` form, and whether that sign-extended to `i128`.
const IMMEDIATE_FORMS: [(&str, bool); 16] = [
    ("iadd", true),
    ("irsub", true),
    ("imul", true),
    ("sdiv", true),
    ("srem", true),
    ("icmp", true),
    ("udiv", false),
    ("urem", false),
    ("band", false),
    ("bor", false),
    ("bxor", false),
    ("rotl", false),
    ("rotr", false),
    ("ishl", false),
    ("ushr", false),
    ("sshr", false),
];

pub(super) struct Upgraded {
    pub(super) text: String,
    pub(super) mends: Mends,
    /// The function's table of numbered names, to which the text refers by position.
    pub(super) names: Vec<UserExternalName>,
}

/// The function in today's terms.
pub(super) fn upgrade(
    source: &FunctionText,
    pointer_type: Type,
    trap_codes: &TrapCodes,
) -> Result<Upgraded, ReadError> {
    let values = entities_above(source.text, 0).filter(|&(_, prefix, _)| prefix == "v");
    let mut upgrader = Upgrader {
        text: source.text,
        tokens: tokens(source.text).collect(),
        pointer_type,
        trap_codes,
        highest_value: values.map(|(.., number)| number).max().unwrap_or(0),
        regions: Vec::new(),
        patchable: Vec::new(),
        edits: Vec::new(),
        mends: Vec::new(),
    };
    let mut index = 0;
    while index < upgrader.tokens.len() {
        let offset = upgrader.tokens[index].start;
        index = (upgrader.step(index)).map_err(|cause| {
            source.at.down(count_line_ends(&source.text[..offset])).error(cause)
        })?;
    }
    Ok(upgrader.finish())
}

impl<'a> Upgrader<'a> {
    /// Upgrades the form at the token `at`, if it is old. Returns the next token to look at.
    fn step(&mut self, at: usize) -> Result<usize, String> {
        let word = self.word(at);
        match word {
            "r32" | "r64" | "null" | "is_null" | "is_invalid" => {
                return Err(format!(
                    "`{word}` cannot be upgraded: Cranelift 0.112 removed reference types, and only \
                     the front end can write the stack maps that replace them"
                ));
            }
            "iadd_carry" | "isub_borrow" => {
                return Err(format!(
                    "`{word}` cannot be upgraded: it was documented as unsigned but implemented as \
                     signed, so write the `_overflow_cin` or `_overflow_bin` form that is meant"
                ));
            }
            "!" => return Ok(self.drop_group(at, at + 2, "(", ")")),
            "checked" => self.replace(at, ""),
            "x86_blendv" => self.replace(at, "blendv"),
            "cold" if self.word(at + 1) != ":" => self.replace(at, "fast"),
            "patchable" if !matches!(self.before(at, 1), "=" | "colocated") => {
                self.replace(at, "preserve_all");
            }
            "patchable_call" => {
                self.patchable.push(self.word(at + 1));
                self.replace(at, "call");
            }
            "heap" | "table" | "vmctx" if self.is_memory_flag(at) => self.region(at),
            "iconst" => self.narrow_constant(at),
            "stack_load" | "stack_store" | "dynamic_stack_load" | "dynamic_stack_store" => {
                self.stack_access(at).ok_or_else(|| format!("malformed `{word}`"))?;
            }
            _ if word.starts_with(|c: char| !c.is_ascii_graphic()) => {
                let character = word.escape_default();
                return Err(format!("the character `{character}` has no place outside a comment"));
            }
            _ if number_of(word, "mt").is_some() && self.word(at + 1) == "=" => {
                let end = at + if self.word(at + 2) == "empty" { 3 } else { 4 };
                return Ok(self.drop_group(at, end, "{", "}"));
            }
            _ if let Some(number) = number_of(word, "userextname") => self.lost_name(at, number)?,
            _ if let Some(code) = self.trap_codes.upgrade(word)? => self.replace(at, code),
            _ if let (Some(result), "=") = (value(self.before(at, 2)), self.before(at, 1)) => {
                self.computation(at, result)?;
            }
            _ => {}
        }
        Ok(at + 1)
    }

    /// An opcode whose expansion depends on types.
    fn computation(&mut self, at: usize, result: Value) -> Result<(), String> {
        let word = self.word(at);
        let malformed = || format!("malformed `{word}`");
        let first = self.operands(at);
        let (opcode, mend) = match word.rsplit_once('_') {
            Some((opcode @ ("band" | "bor" | "bxor"), "not")) => (opcode, Mend::Invert),
            Some(("global", "value")) => ("symbol_value", Mend::GlobalValue),
            Some((opcode @ "iadd", "cin") | (opcode @ "isub", "bin")) => {
                let carry = value(self.word(first + 4)).ok_or_else(malformed)?;
                self.drop_tokens(first + 3..first + 5);
                (opcode, Mend::Carry(carry))
            }
            Some((stem, "imm"))
                if let Some(&(_, is_signed)) = IMMEDIATE_FORMS.iter().find(|f| f.0 == stem) =>
            {
                let operand = first + usize::from(stem == "icmp");
                let imm: Imm64 = (self.word(operand + 2).parse())
                    .map_err(|cause| format!("{}: {cause}", malformed()))?;
                self.replace(operand + 2, self.word(operand));
                let is_first = stem == "irsub";
                let mend = Mend::Immediate { bits: imm.bits(), is_signed, is_first };
                (if is_first { "isub" } else { stem }, mend)
            }
            _ => return Ok(()),
        };
        self.replace(at, opcode);
        self.mends.push((result, mend));
        Ok(())
    }

    /// Takes the slot's address into a new value, just before the access.
    fn stack_access(&mut self, at: usize) -> Option<()> {
        let (kind, opcode) = self.word(at).rsplit_once('_')?;
        let flags = if kind == "stack" { "notrap" } else { "notrap aligned" };
        let first = self.operands(at);
        let (start, slot) =
            if opcode == "load" { (at.checked_sub(2)?, first) } else { (at, first + 2) };
        let has_offset = self.word(slot + 1).starts_with(['+', '-']);
        let place = slot..slot + 1 + usize::from(has_offset);
        let spelling: String = self.tokens.get(place.clone())?.iter().map(|t| t.text).collect();
        number_of(self.word(slot).trim_start_matches('d'), "ss")?;

        self.highest_value += 1;
        let address = format!("v{}", self.highest_value);
        let ty = self.pointer_type;
        let srcloc = Some(self.before(start, 1)).filter(|word| word.starts_with('@')).unwrap_or("");
        self.insert(start, format!("{address} = {kind}_addr.{ty} {spelling} {srcloc} "));
        self.replace(at, opcode);
        self.insert(first, format!("{flags} "));
        self.insert(slot, address);
        self.drop_tokens(place);
        Some(())
    }

    /// A negative constant of a narrow type was once printed with all 64 bits.
    fn narrow_constant(&mut self, at: usize) {
        let bits = self.word(at + 2).strip_prefix('i').and_then(|bits| bits.parse::<u32>().ok());
        let literal = self.word(at + 3);
        if let (Some(bits @ (8 | 16 | 32)), Ok(imm)) = (bits, literal.parse::<Imm64>())
            && imm.bits() >> bits == -1
            && !literal.starts_with('-')
        {
            self.replace(at + 3, (imm.bits() & ((1 << bits) - 1)).to_string());
        }
    }

    /// `vmctx` is also a parameter's purpose and a global value. A flag comes before an address.
    fn is_memory_flag(&self, at: usize) -> bool {
        const MOST_FLAGS: usize = 12;
        let mut before = (1..=MOST_FLAGS).map(|distance| self.before(at, distance));
        let stop = before.find(|word| matches!(*word, "=" | "(" | "," | "->") || is_access(word));
        stop.is_some_and(is_access)
    }

    fn region(&mut self, at: usize) {
        let word = self.word(at);
        let number = self.regions.iter().position(|&(name, _)| name == word).unwrap_or_else(|| {
            self.regions.extend(REGIONS.iter().find(|&&(name, _)| name == word));
            self.regions.len() - 1
        });
        self.replace(at, format!("region{number}"));
    }

    fn lost_name(&mut self, at: usize, number: u32) -> Result<(), String> {
        if !(1..=3).any(|distance| self.before(at, distance) == "symbol") {
            let word = self.word(at);
            return Err(format!("`{word}` is what is left of a callee's name: write the real one"));
        }
        self.replace(at, format!("userextname{}", LOST_NAMES + number % LOST_NAMES));
        Ok(())
    }

    /// Drops the tokens `start..end` and the brackets that may follow. Returns the next token.
    fn drop_group(&mut self, start: usize, mut end: usize, open: &str, close: &str) -> usize {
        if self.word(end) == open {
            end += 1 + self.tokens[end..].iter().take_while(|token| token.text != close).count();
        }
        self.drop_tokens(start..end);
        end
    }

    fn finish(mut self) -> Upgraded {
        let brace = self.tokens.iter().position(|token| token.text == "{").unwrap_or(0);
        self.shorten_aliases();
        let names = self.index_names(brace);
        for (number, (name, id)) in self.regions.clone().into_iter().enumerate() {
            let end = self.tokens[brace].start + 1;
            self.edits.push((end..end, format!(" region{number} = {id} \"{name}\" ")));
        }
        self.patchable.sort_unstable();
        for at in brace..self.tokens.len() {
            if self.word(at + 1) == "=" && self.patchable.binary_search(&self.word(at)).is_ok() {
                self.insert(at + 2 + usize::from(self.word(at + 2) == "colocated"), "patchable ");
            }
        }

        self.edits.sort_by_key(|(range, _)| (range.start, range.end));
        let mut text = String::new();
        let mut done = 0;
        for (range, new) in &self.edits {
            text.extend([&self.text[done..range.start.max(done)], new]);
            done = done.max(range.end);
        }
        // A web page turns spaces into no-break spaces.
        let text = (text + &self.text[done..]).replace('\u{a0}', " ");
        Upgraded { text, mends: self.mends, names }
    }
}

/// Whether `word` is an opcode that takes memory flags.
fn is_access(word: &str) -> bool {
    ["load", "uload", "sload", "store", "istore", "atomic_"]
        .iter()
        .any(|stem| word.starts_with(stem))
}
