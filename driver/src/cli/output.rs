//! Writing: a file whole or not at all, and a stream that may have been closed.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use super::failure::Failure;

/// Writes to `path`, or with none to standard output.
pub(crate) fn write(path: Option<&Path>, bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = match path {
        Some(path) => replace(path, bytes),
        None => stdout.write_all(bytes).and_then(|()| stdout.flush()),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let name = path.unwrap_or(Path::new("standard output")).display();
            Err(Failure::input(format!("cannot write {name}: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes to standard error, where a failure has nowhere to be reported.
pub(crate) fn say(text: impl Display) {
    _ = io::stderr().lock().write_all(text.to_string().as_bytes());
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A device or a pipe, which a new file must not replace.
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let create = |draft: &Path| fs::File::create_new(draft);
    let mut draft = tempfile::Builder::new().make_in(folder.unwrap_or(Path::new(".")), create)?;
    draft.as_file_mut().write_all(bytes)?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
