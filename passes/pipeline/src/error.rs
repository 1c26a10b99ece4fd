//! Why an embedder's request failed.

use std::io;
use std::path::PathBuf;

use clipo_ir::VerifyError;
use clipo_manager::{PipelineError, RunError};
use cranelift_module::ModuleError;

/// Why optimizing failed. It converts to a [`ModuleError`], so `?` works where that is returned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text of a pipeline is wrong.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    /// [`Optimizer::without`](crate::Optimizer::without) was given a name that no pass has.
    #[error("`without` names no pass: `{name}`{}", suggestion.map(|it| format!("; did you mean `{it}`?")).unwrap_or_default())]
    #[non_exhaustive]
    NoSuchPass {
        /// The name as written.
        name: String,
        /// The nearest name that exists.
        suggestion: Option<&'static str>,
    },
    /// A function that was handed over is not valid CLIF.
    #[error(transparent)]
    Invalid(Box<VerifyError>),
    /// A pass failed. The definitions that it was working on are lost.
    #[error(
        "{0}. This is a bug in that pass: hand the code over again, with a pipeline that lacks it"
    )]
    Pass(#[from] RunError),
    /// The wrapped module refused a definition. The rest of the batch is defined.
    #[error("cannot define `{name}`{}: {cause}", others.iter().map(|it| format!(", nor `{it}`")).collect::<String>())]
    #[non_exhaustive]
    Define {
        /// The linker's name for the definition.
        name: String,
        /// What the wrapped module said.
        cause: Box<ModuleError>,
        /// The other definitions that it refused, such as the functions into which that one was inlined.
        others: Vec<String>,
    },
    /// An import that an earlier flush took for the C library's function has turned out to be private.
    #[error(
        "`{name}` cannot become `Local`: an earlier flush took it for the C library's. \
         Declare it before that flush, or call `use_library_models(false)`"
    )]
    #[non_exhaustive]
    TakenForLibrary {
        /// The linker's name for the function.
        name: String,
    },
    /// Something uses a `Local` definition that an earlier flush was told it could remove or change.
    #[error(
        "`{name}` cannot be used again: the flush that compiled it was free to remove or change it. \
         List it in the call of `keep_only` or `export_only` before that flush, or leave that call out"
    )]
    #[non_exhaustive]
    NotKept {
        /// The linker's name for the definition.
        name: String,
    },
    /// A file that an [`Inspection`](crate::Inspection) asks for could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// `CLIPO_LIMIT` is not a number.
    #[error("CLIPO_LIMIT is `{0}`, which is not a number of rewrites")]
    BadLimit(String),
    /// A data object was defined with no contents.
    #[error(
        "`{name}` has no contents: call `define` or `define_zeroinit` on its description first"
    )]
    #[non_exhaustive]
    NoContents {
        /// The linker's name for the object.
        name: String,
    },
    /// A relocation points into the middle of a function that is not machine code.
    #[error(
        "a relocation points into the code of `{name}`, which optimizing would move: \
         compile that function yourself, and pass it to `define_function_bytes` first"
    )]
    #[non_exhaustive]
    OffsetIntoFunction {
        /// The linker's name for the function.
        name: String,
    },
}

impl Error {
    /// Keeps the first failure of a flush, and adds the names of later ones to it.
    pub(crate) fn gather(outcome: &mut Result<(), Self>, next: Result<(), Self>) {
        match (outcome, next) {
            (Err(Self::Define { others, .. }), Err(Self::Define { name, .. })) => others.push(name),
            (outcome @ Ok(()), next) => *outcome = next,
            _ => {}
        }
    }
}

impl From<Error> for ModuleError {
    fn from(error: Error) -> Self {
        match error {
            Error::Define { cause, .. } => *cause,
            other => Self::Backend(other.into()),
        }
    }
}
