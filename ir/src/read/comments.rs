//! Gives each comment and run line the function that it is written with.

use super::function::ReadFunction;
use super::link::Linker;
use super::outline::Outline;
use super::source::At;
use crate::trivia::run_line_callee;
use crate::{Name, RunLine, Symbol};

/// `symbols` are those of `functions`, which are those of all the outlines.
pub(super) fn attach(
    linker: &mut Linker,
    outlines: &[Outline],
    functions: &[ReadFunction],
    symbols: &[Option<Symbol>],
) {
    let mut first = 0;
    for (file, outline) in outlines.iter().enumerate() {
        let own = first..first + outline.functions.len();
        first = own.end;
        let symbols = &symbols[own.clone()];
        for (function, &symbol) in functions[own].iter().zip(symbols) {
            for &(at, text) in &function.run_lines {
                add_run_line(linker, file, at, text, symbol);
            }
        }
        for comment in &outline.comments {
            let previous = comment.position.checked_sub(1).and_then(|index| symbols[index]);
            if add_run_line(linker, file, comment.at, comment.text, previous) {
                continue;
            }
            let trivia = &mut linker.module.trivia;
            let next = symbols.get(comment.position).copied().flatten();
            let lines = match (next.filter(|_| comment.is_caption), previous) {
                (Some(next), _) => trivia.above.entry(next).or_default(),
                (None, Some(previous)) => trivia.below.entry(previous).or_default(),
                (None, None) => &mut trivia.top,
            };
            lines.extend([comment.text, "\n"]);
        }
    }
}

/// Records `text` if it is a run line with a function to call, and says whether it was.
///
/// It calls the function that it names. If there is none, it calls the one that it follows, as
/// Cranelift's own runner always does.
fn add_run_line(
    linker: &mut Linker,
    file: usize,
    at: At,
    text: &str,
    previous: Option<Symbol>,
) -> bool {
    let Some(spelling) = run_line_callee(text) else { return false };
    let named = Name::parse(spelling).and_then(|name| linker.find(file, &name));
    let module = &mut *linker.module;
    let named = named.filter(|&symbol| module.symbols.signature(symbol).is_some());
    let Some(function) = named.or(previous) else { return false };
    let text = match named {
        Some(_) => text.replacen(spelling, &module.symbols.name(function).to_string(), 1),
        None => text.to_owned(),
    };
    module.symbols.declarations[function].is_root = true;
    module.trivia.below.entry(function).or_default().extend([&text, "\n"]);
    module.trivia.run_lines.push(RunLine { function, text, place: at.place() });
    true
}
