//! Reads modules and profiles from files, folders and standard input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clipo::ir::MAX_FILE_SIZE;
use clipo::profile::Profile;

use super::failure::Failure;

pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
}

pub(crate) fn read_all(inputs: &[PathBuf]) -> Result<Vec<Source>, Failure> {
    let mut sources = Vec::new();
    for input in inputs {
        let fault = |path: &Path, cause| Failure::input(format!("{}: {cause}", path.display()));
        if input.as_os_str() == "-" {
            let name = Path::new("<stdin>");
            sources.push(source(name, io::stdin().lock(), 0).map_err(|e| fault(name, e))?);
            continue;
        }
        for path in files_of(input).map_err(|cause| fault(input, cause))? {
            let read = |file: File| source(&path, &file, file.metadata()?.len());
            sources.push(File::open(&path).and_then(read).map_err(|cause| fault(&path, cause))?);
        }
    }
    Ok(sources)
}

/// The sum of the profiles in `paths`, if there are any.
pub(crate) fn read_profiles(paths: &[PathBuf]) -> Result<Option<Profile>, Failure> {
    let mut sum = Profile::default();
    for path in paths {
        let bytes =
            File::open(path).and_then(|file| read_within_limit(&file, file.metadata()?.len()));
        let profile =
            bytes.and_then(|bytes| Profile::from_file_bytes(&bytes).map_err(io::Error::other));
        sum += profile.map_err(|cause| Failure::input(format!("{}: {cause}", path.display())))?;
    }
    Ok((!paths.is_empty()).then_some(sum))
}

/// `path`, or if it is a folder its CLIF files, by name.
fn files_of(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    files.retain(|file| {
        name(file).to_lowercase().ends_with(".clif") && !name(file).starts_with("._")
    });
    // rustc_codegen_cranelift dumps each function before and after Cranelift's optimizer.
    files.retain(|file| match name(file).strip_suffix(".opt.clif") {
        Some(stem) => !path.join(format!("{stem}.unopt.clif")).exists(),
        None => true,
    });
    files.retain(|file| !file.is_dir());
    files.sort();
    if files.is_empty() {
        return Err(io::Error::other("this folder has no `.clif` files"));
    }
    Ok(files)
}

/// `size` is how many bytes `reader` is known to have.
fn read_within_limit(reader: impl Read, size: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("over the limit of {MAX_FILE_SIZE} bytes"));
    if size > MAX_FILE_SIZE {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let mut reader = reader.take(MAX_FILE_SIZE);
    reader.read_to_end(&mut bytes)?;
    if reader.into_inner().read(&mut [0])? > 0 {
        return Err(too_large());
    }
    Ok(bytes)
}

fn source(name: &Path, reader: impl Read, size: u64) -> io::Result<Source> {
    // Bytes that are not UTF-8 are harmless in comments, and the reader refuses them elsewhere.
    let text = String::from_utf8(read_within_limit(reader, size)?)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    Ok(Source { name: name.display().to_string(), text })
}
