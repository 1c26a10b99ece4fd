//! From CLIF text to a [`Module`].
//!
//! Each file is cut into an outline: headers, directives, comments and the text of each function.
//! The functions go through Cranelift's reader and verifier in parallel, one at a time, and the
//! linker then gives every name its symbol. Of several faults, the same one is reported at any
//! number of threads.

mod comments;
mod data;
mod directive;
mod error;
mod function;
mod header;
mod limits;
mod link;
mod outline;
mod promises;
mod upgrade;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

pub use error::ReadError;
pub(crate) use function::LOST_NAMES;
pub(crate) use header::Header;
pub(crate) use limits::MAX_BLOCKS;
pub use limits::MAX_FILE_SIZE;

use crate::verify::Verifier;
use crate::{FUNCTIONS_PER_TASK, Module, Place};
use function::Shared;
use outline::Outline;
use upgrade::TrapCodes;

impl Module {
    /// Reads and verifies one file of CLIF text. `file_name` is for messages.
    ///
    /// ```
    /// let text = "function %id(i32) -> i32 fast {\nblock0(v7: i32):\n    return v7\n}\n";
    /// let module = clipo_ir::Module::parse("id.clif", text)?;
    /// assert_eq!(module.to_text(), text);
    /// # Ok::<(), clipo_ir::ReadError>(())
    /// ```
    pub fn parse(file_name: &str, text: &str) -> Result<Self, ReadError> {
        Self::parse_files([(file_name, text)])
    }

    /// Reads and verifies files, each a name and its text, and links them into one module.
    pub fn parse_files<'t>(
        files: impl IntoIterator<Item = (&'t str, &'t str)>,
    ) -> Result<Self, ReadError> {
        let files: Vec<_> = files.into_iter().map(|(name, text)| File::new(name, text)).collect();
        let outlines = try_each(&files, Outline::of)?;
        let (header, target) = header::merge(&outlines)?;

        let texts: Vec<_> = outlines.iter().flat_map(|outline| &outline.functions).collect();
        limits::check_entity_numbers(&texts)?;
        let shared = Shared { verifier: Verifier::new(&target), trap_codes: TrapCodes::of(&texts) };
        let functions = try_each(&texts, |text| function::read(text, &shared))?;

        let mut module = Self::new(target);
        module.trivia.header = header;
        module.symbols.assumptions = promises::common(&outlines);
        link::link(&mut module, &outlines, functions)?;
        Ok(module)
    }
}

/// An input file, with no byte-order mark and with `\n` for every line end.
struct File<'t> {
    name: Arc<str>,
    text: Cow<'t, str>,
}

impl<'t> File<'t> {
    fn new(name: &str, text: &'t str) -> Self {
        let mut text = Cow::Borrowed(text);
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        // `cat` leaves byte-order marks in the middle of a file too.
        if text.contains('\u{feff}') {
            text = text.replace('\u{feff}', "").into();
        }
        Self { name: name.into(), text }
    }
}

/// A line of a [`File`], counted from 1.
#[derive(Clone, Copy)]
struct At<'t> {
    file: &'t File<'t>,
    line: u32,
}

impl At<'_> {
    fn place(self) -> Place {
        Place { file: self.file.name.clone(), line: self.line }
    }

    fn down(self, lines: usize) -> Self {
        Self { line: self.line + lines as u32, ..self }
    }

    fn error(self, cause: impl Into<String>) -> ReadError {
        let source_line = self.file.text.lines().nth(self.line as usize - 1).unwrap_or_default();
        ReadError::new(self.place(), source_line, cause.into())
    }
}

/// All the values, or the earliest error. No item after a failed one is started, since to make an
/// error takes time in proportion to its file.
fn try_each<'a, T: Sync, U: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<U, ReadError> + Sync,
) -> Result<Vec<U>, ReadError> {
    let first_failure = AtomicUsize::new(usize::MAX);
    let results =
        items.par_iter().with_max_len(FUNCTIONS_PER_TASK).enumerate().map(|(index, item)| {
            let result = (index < first_failure.load(Relaxed)).then(|| work(item))?;
            Some(
                result
                    .inspect_err(|_| _ = first_failure.fetch_min(index, Relaxed))
                    .map_err(Box::new),
            )
        });
    results.collect::<Vec<_>>().into_iter().flatten().collect::<Result<_, _>>().map_err(|e| *e)
}

fn count_line_ends(text: &str) -> usize {
    // Sums of bytes, which vectorize far better than a count in a `usize`.
    let in_chunk = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>();
    text.as_bytes().chunks(128).map(|chunk| usize::from(in_chunk(chunk))).sum()
}
