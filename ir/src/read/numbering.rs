//! Refuses numbers of entities that are past the limits.
//!
//! Cranelift's reader fills its tables up to the highest number that a function uses, so a short
//! text could ask for any amount of memory. Numbers are checked before it sees them.

use super::error::ReadError;
use super::outline::FunctionText;
use super::source::{count_line_ends, try_each};
use crate::limits::{
    BLOCK_BYTES, MAX_BLOCKS, MAX_DECLARATIONS, MAX_GAP_BYTES, MAX_VALUES, VALUE_BYTES,
};

/// A kind of numbered entity: its prefix, its limit, and about what one costs in bytes.
const ENTITIES: [(&str, u32, u64); 10] = [
    ("v", MAX_VALUES, VALUE_BYTES),
    ("block", MAX_BLOCKS, BLOCK_BYTES),
    ("ss", MAX_DECLARATIONS, BLOCK_BYTES),
    ("dss", MAX_DECLARATIONS, 16),
    ("dt", MAX_DECLARATIONS, 16),
    ("gv", MAX_DECLARATIONS, 64),
    ("sig", MAX_DECLARATIONS, 64),
    ("fn", MAX_DECLARATIONS, 64),
    ("const", MAX_DECLARATIONS, 0),
    ("userextname", MAX_DECLARATIONS, 0),
];

pub(super) fn check_entity_numbers(functions: &[&FunctionText]) -> Result<(), ReadError> {
    let costs = try_each(functions, |function| gap_bytes(function))?;
    let mut total = 0;
    for (function, cost) in functions.iter().zip(costs) {
        total += cost;
        if total > MAX_GAP_BYTES {
            return Err(function.at.error(format!(
                "gaps in the numbering of the functions up to here would take over the limit of \
                 {MAX_GAP_BYTES} bytes: number their entities from 0"
            )));
        }
    }
    Ok(())
}

/// What the function's tables cost beyond what the length of its text warrants.
fn gap_bytes(function: &FunctionText) -> Result<u64, ReadError> {
    let text = function.text;
    let warranted = (text.len() as u64 / 4).min(u64::from(MAX_BLOCKS) - 1);
    let mut highest = [0; ENTITIES.len()];
    for (offset, prefix, number) in entities_above(text, warranted) {
        let Some(kind) = ENTITIES.iter().position(|&(known, ..)| known == prefix) else { continue };
        let limit = ENTITIES[kind].1;
        if number >= u64::from(limit) {
            let at = function.at.down(count_line_ends(&text[..offset]));
            let last = limit - 1;
            return Err(at.error(format!("this number is over the limit of {prefix}{last}")));
        }
        highest[kind] = highest[kind].max(number.saturating_sub(text.len() as u64 / 4));
    }
    Ok(highest.iter().zip(ENTITIES).map(|(gap, (.., cost))| gap * cost).sum())
}

/// Each word like `v12` whose number is above `floor`, outside comments, strings and names, as its
/// offset, its letters and its number.
pub(super) fn entities_above(text: &str, floor: u64) -> impl Iterator<Item = (usize, &str, u64)> {
    let bytes = text.as_bytes();
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let is_notable = |&byte: &u8| byte.is_ascii_digit() || byte == b';' || byte == b'"';
            let first = next + bytes.get(next..)?.iter().position(is_notable)?;
            if !bytes[first].is_ascii_digit() {
                let closer = if bytes[first] == b';' { '\n' } else { '"' };
                next = first + 2 + text[first + 1..].find(closer)?;
                continue;
            }
            let mut number = 0_u64;
            next = first;
            while let Some(digit) = bytes.get(next).filter(|byte| byte.is_ascii_digit()) {
                number = number.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
                next += 1;
            }
            if number > floor {
                let letters = bytes[..first].iter().rev().take_while(|b| b.is_ascii_lowercase());
                let start = first - letters.count();
                let is_name = bytes[..start].last().is_some_and(|&b| b == b'%' || is_in_word(b));
                if !is_name && !bytes.get(next).copied().is_some_and(is_in_word) {
                    return Some((start, &text[start..first], number));
                }
            }
        }
    })
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
