//! Cuts a file into its parts, without looking into the functions.

use cranelift_codegen::isa::CallConv;
use target_lexicon::Triple;

use super::directive::{self, Directive, Line};
use super::error::ReadError;
use super::source::{At, File, count_line_ends};
use crate::trivia::run_line_callee;
use crate::{Assumption, LibraryModels, MAX_FILE_SIZE};

/// The parts of one file, each kind in the order written.
#[derive(Default)]
pub(super) struct Outline<'t> {
    /// A file that was joined with `cat` has several.
    pub(super) headers: Vec<Vec<(At<'t>, &'t str)>>,
    pub(super) directives: Vec<(At<'t>, Directive)>,
    pub(super) functions: Vec<FunctionText<'t>>,
    pub(super) comments: Vec<Comment<'t>>,
    pub(super) units: Vec<Unit<'t>>,
    pub(super) library_models: LibraryModels,
}

/// What was one file before `cat` joined it to others, as far as headers show that.
#[derive(Default)]
pub(super) struct Unit<'t> {
    pub(super) promises: Vec<(At<'t>, Assumption)>,
    pub(super) first_function: Option<At<'t>>,
}

/// From `function` to its closing brace.
pub(super) struct FunctionText<'t> {
    pub(super) at: At<'t>,
    pub(super) text: &'t str,
    /// The convention of a signature that names none.
    pub(super) default_convention: CallConv,
    /// It is in a filetest that runs nothing, where Cranelift takes each function on its own.
    pub(super) stands_alone: bool,
}

/// A comment outside the functions.
pub(super) struct Comment<'t> {
    pub(super) at: At<'t>,
    pub(super) text: &'t str,
    /// How many functions of the file come before it.
    pub(super) position: usize,
    /// It is directly above the next function.
    pub(super) is_caption: bool,
}

impl<'t> Outline<'t> {
    pub(super) fn of(file: &'t File<'t>) -> Result<Self, ReadError> {
        let mut at = At { file, line: 1 };
        let mut rest = &*file.text;
        if rest.len() as u64 > MAX_FILE_SIZE {
            return Err(at.error(format!("the file is over the limit of {MAX_FILE_SIZE} bytes")));
        }
        if let Some(nul) = rest.find('\0') {
            let place = at.down(count_line_ends(&rest[..nul])).place();
            let cause = "this is a binary file or UTF-16, not CLIF text in UTF-8";
            return Err(ReadError::new(place, "", cause.into()));
        }

        let mut outline = Self::default();
        let mut tests = Vec::new();
        let mut is_in_header = false;
        let mut unit = Unit::default();
        // Those since the last function, which go with the next header if there is one.
        let mut promises = Vec::new();
        while !rest.is_empty() {
            let start = rest.trim_start_matches(|c: char| c != '\n' && c.is_whitespace());
            let word = &start[..start.bytes().take_while(u8::is_ascii_alphabetic).count()];
            if word == "function" {
                let text = outline.add_function(at, start, &tests)?;
                unit.first_function.get_or_insert(at);
                unit.promises.append(&mut promises);
                at = at.down(count_line_ends(text));
                rest = &start[text.len()..];
                is_in_header = false;
                continue;
            }
            let (line, next) = start.split_once('\n').unwrap_or((start, ""));
            let is_first_column = start.len() == rest.len();
            let line = line.trim_end();
            let header_line = line.strip_prefix(";! ").filter(|line| line.starts_with("target "));
            if header_line.is_some() || matches!(word, "test" | "set" | "target" | "feature") {
                if !std::mem::replace(&mut is_in_header, true) {
                    outline.headers.push(Vec::new());
                    outline.units.push(std::mem::take(&mut unit));
                    tests.clear();
                }
                let line = header_line.unwrap_or(line).split(';').next().unwrap_or_default();
                if word == "test" {
                    tests.extend(line.split_whitespace().nth(1));
                }
                outline.headers.last_mut().expect("a header was opened").push((at, line));
            } else if let Some(text) = line.strip_prefix(";!").filter(|_| is_first_column) {
                match text.parse().map_err(|cause: String| at.error(cause))? {
                    Line::Assume(made) => promises.extend(made.into_iter().map(|it| (at, it))),
                    Line::Library(choice) => {
                        outline.library_models = choice.min(outline.library_models)
                    }
                    Line::Directive(directive) => outline.directives.push((at, directive)),
                }
            } else if line.starts_with(';') {
                directive::refuse_if_misplaced(at, line)?;
                let position = outline.functions.len();
                outline.comments.push(Comment { at, text: line, position, is_caption: false });
            } else if line.starts_with('\x1b') {
                return Err(at.error("this line has a terminal's colour codes"));
            } else if !line.is_empty() {
                return Err(at.error("expected `function`, a header line or a comment"));
            }
            at = at.down(1);
            rest = next;
        }
        unit.promises.append(&mut promises);
        outline.units.push(unit);
        Ok(outline)
    }

    /// Adds the function with which `rest` starts, under these `test` commands. Returns its text.
    fn add_function(
        &mut self,
        at: At<'t>,
        rest: &'t str,
        tests: &[&str],
    ) -> Result<&'t str, ReadError> {
        let Some(end) = closing_brace(rest) else {
            let last = at.down(count_line_ends(rest.trim_end()));
            let cause = format!("the file ends inside the function of line {}: no `}}`", at.line);
            return Err(last.error(cause));
        };
        for (distance, comment) in (1..).zip(self.comments.iter_mut().rev()) {
            let is_adjacent = comment.at.line + distance == at.line;
            let is_free = comment.position == self.functions.len();
            if !(is_adjacent && is_free) || run_line_callee(comment.text).is_some() {
                break;
            }
            comment.is_caption = true;
        }
        let runs = |command| tests.contains(&command);
        self.functions.push(FunctionText {
            at,
            text: &rest[..=end],
            default_convention: match runs("run") {
                true => CallConv::triple_default(&Triple::host()),
                false => CallConv::Fast,
            },
            stands_alone: !(tests.is_empty() || runs("run") || runs("interpret")),
        });
        Ok(&rest[..=end])
    }
}

/// The first `}` that is not in a comment, a string or the declaration of an old memory type.
fn closing_brace(text: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let brace = from + text[from..].find('}')?;
        let before = text[from..brace].rsplit('\n').next().unwrap_or_default();
        let mut is_quoted = false;
        let is_comment = before.bytes().any(|byte| {
            is_quoted ^= byte == b'"';
            byte == b';' && !is_quoted
        });
        let opening = text[from..brace].rfind('{').map_or("", |open| &text[from..from + open]);
        let opening_line = opening.rsplit('\n').next().unwrap_or_default();
        if !(is_comment || is_quoted || opening_line.trim_start().starts_with("mt")) {
            return Some(brace);
        }
        from = brace + text[brace..].find('\n')?;
    }
}
