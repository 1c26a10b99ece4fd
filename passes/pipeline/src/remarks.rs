//! Remarks as text, with those that repeat grouped.

use std::fmt::Write;

use clipo_manager::Remark;
use rustc_hash::FxHashMap;

/// A line for each remark. Those that say the same of one function share the line of the first, which
/// gives their number.
pub fn group_remarks<'r>(remarks: impl IntoIterator<Item = &'r Remark>) -> String {
    let mut groups: Vec<(&Remark, usize)> = Vec::new();
    let mut positions = FxHashMap::default();
    for remark in remarks {
        let key = (remark.pass, remark.kind as u8, &remark.symbol, gist(&remark.message));
        let position = *positions.entry(key).or_insert(groups.len());
        if position == groups.len() {
            groups.push((remark, 0));
        }
        groups[position].1 += 1;
    }
    groups.into_iter().fold(String::new(), |mut text, (first, count)| {
        _ = match count {
            1 => writeln!(text, "{first}"),
            _ => writeln!(text, "{first} (and {} more like it)", count - 1),
        };
        text
    })
}

/// A message without its numbers, such as those of `v7` and `ss0`. The names of symbols stay whole.
fn gist(message: &str) -> String {
    let is_name = |word: &str| word.starts_with('%') || word.starts_with('u') && word.contains(':');
    let words = message.split(' ').flat_map(|word| {
        let is_name = is_name(word);
        word.chars().filter(move |c| is_name || !c.is_ascii_digit() && *c != '-')
    });
    words.collect()
}
