//! Input files, and places in them.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::error::ReadError;
use crate::{FUNCTIONS_PER_TASK, Place};

/// An input file, with no byte-order mark and with `\n` for every line end.
pub(super) struct File<'t> {
    name: Arc<str>,
    pub(super) text: Cow<'t, str>,
}

impl<'t> File<'t> {
    pub(super) fn new(name: &str, text: &'t str) -> Self {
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
pub(super) struct At<'t> {
    pub(super) file: &'t File<'t>,
    pub(super) line: u32,
}

impl At<'_> {
    pub(super) fn place(self) -> Place {
        Place { file: self.file.name.clone(), line: self.line }
    }

    pub(super) fn down(self, lines: usize) -> Self {
        Self { line: self.line + lines as u32, ..self }
    }

    pub(super) fn error(self, cause: impl Into<String>) -> ReadError {
        let source_line = self.file.text.lines().nth(self.line as usize - 1).unwrap_or_default();
        ReadError::new(self.place(), source_line, cause.into())
    }
}

/// All the values, or the earliest error. No item after a failed one is started, since to make an
/// error takes time in proportion to its file.
pub(super) fn try_each<'a, T: Sync, U: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<U, ReadError> + Sync,
) -> Result<Vec<U>, ReadError> {
    let first_failure = AtomicUsize::new(usize::MAX);
    let results =
        crate::parallel::map(items.iter().enumerate(), FUNCTIONS_PER_TASK, |(index, item)| {
            let result = (index < first_failure.load(Relaxed)).then(|| work(item))?;
            Some(
                result
                    .inspect_err(|_| _ = first_failure.fetch_min(index, Relaxed))
                    .map_err(Box::new),
            )
        });
    results.into_iter().flatten().collect::<Result<_, _>>().map_err(|e| *e)
}

pub(super) fn count_line_ends(text: &str) -> usize {
    // Sums of bytes, which vectorize far better than a count in a `usize`.
    let in_chunk = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>();
    text.as_bytes().chunks(128).map(|chunk| usize::from(in_chunk(chunk))).sum()
}
