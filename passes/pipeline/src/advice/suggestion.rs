//! The statements that advice suggests, with the words for each.

use std::fmt;

use clipo_ir::{Assumption, Effect, Model, Name};
use clipo_profile::Misfit;

/// How many names a line spells out.
const MAX_NAMES: usize = 4;

/// Something that a front end could say or do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Suggestion {
    /// Make this promise.
    Promise(Assumption),
    /// Keep only some definitions usable from outside.
    #[non_exhaustive]
    ExportOnly {
        /// The functions that seem to be the program's entry points, by the linker's names.
        entries: Vec<Name>,
        /// How many other functions would become private.
        others: usize,
    },
    /// Declare what an import or a host's function does.
    #[non_exhaustive]
    Model {
        /// The linker's name for the function, or its address.
        function: Name,
        /// A guess from how it is called, which only the runtime's author can confirm.
        model: Model,
        /// How many instructions call it.
        calls: usize,
    },
    /// Give helpers bodies in CLIF, for passes to inline. Its gain is only that of the calls themselves.
    #[non_exhaustive]
    Bodies {
        /// The busiest ones.
        functions: Vec<Name>,
    },
    /// Let imports be taken for the C library's functions of their names.
    #[non_exhaustive]
    LibraryModels {
        /// Those imports.
        functions: Vec<Name>,
    },
    /// Run the level `O2`.
    Level,
    /// Turn Cranelift's own optimizer on.
    OptLevel,
    /// Train the program, and use its profile.
    Profile,
    /// Train it again.
    NewProfile(Misfit),
}

/// The heading of the advice.
impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Promise(Assumption::NoFaults) => {
                write!(f, "Promise `no-faults`, or put `notrap` on the accesses in loops")
            }
            Self::Promise(promise) => write!(f, "Promise `{promise}`"),
            Self::ExportOnly { entries, others } => {
                let others = count(*others, "other function");
                write!(f, "Export only {}, and not {others}", listed(entries))
            }
            Self::Model { function, calls, .. } => {
                write!(f, "Give {function} a model, for {}", count(*calls, "call"))
            }
            Self::LibraryModels { functions } => {
                write!(f, "Use the C library's models, for {}", listed(functions))
            }
            Self::Bodies { functions } => write!(f, "Give a body to {}", listed(functions)),
            Self::Level => write!(f, "Optimize at the level O2"),
            Self::OptLevel => write!(f, "Compile with `opt_level=speed`: clipo leaves much to it"),
            Self::Profile => write!(f, "Use a profile, which also makes this advice more exact"),
            Self::NewProfile(misfit) => write!(f, "Train again: {misfit}"),
        }
    }
}

impl Suggestion {
    /// How to say it to the driver, and from Rust.
    pub fn spelling(&self) -> String {
        match self {
            Self::Promise(promise) => {
                format!("`--assume={promise}`, or `assume(Assumption::{promise:?})`")
            }
            Self::ExportOnly { entries, .. } => {
                let bare = |name: &Name| name.to_string().trim_start_matches('%').to_owned();
                let names = match entries.len() {
                    ..=MAX_NAMES => entries.iter().map(bare).collect::<Vec<_>>().join(","),
                    _ => "NAMES".into(),
                };
                format!("`--export={names}`, or `export_only` before the flush")
            }
            Self::Model { function, model, .. } => {
                let is_address = matches!(function, Name::Address(_));
                let method = if is_address { "set_address_model" } else { "set_model" };
                format!("`--model='{function} {model}'`, or `{method}` with the same clauses")
            }
            Self::LibraryModels { .. } => {
                "leave out `--no-library-models`, or call `use_library_models(true)`".into()
            }
            Self::Bodies { .. } => {
                "`;! body`, `set_body` or `set_address_body`, with the helper or its fast path in CLIF".into()
            }
            Self::Level => "`-O`, or `Optimizer::at(Level::O2)`".into(),
            Self::OptLevel => "`set opt_level=speed`, or that setting of the ISA".into(),
            Self::Profile | Self::NewProfile(_) => {
                "`--profile-generate` and `--profile-use`, or `generate_profile` and `with_profile`"
                    .into()
            }
        }
    }

    /// What must be true for it to be safe.
    pub fn condition(&self) -> &'static str {
        match self {
            Self::Promise(promise) => condition_of(*promise),
            Self::ExportOnly { .. } => {
                "if the host, the linker and later flushes use no other function or data"
            }
            Self::Model { model, .. } if model.allocates().is_some() => {
                "if it only returns a new object; the size and contents are a guess, and one that a collector frees needs `collected`"
            }
            Self::Model { model, .. } if model.has(&Effect::Frees(0)) => {
                "if it ends the object of its first argument and does nothing else"
            }
            Self::Model { .. } => {
                "if it does no more than that, keeps no address and never calls back; the clauses are a guess from its signature"
            }
            Self::LibraryModels { .. } => {
                "if each import that has the name of a C function is that function"
            }
            Self::Bodies { .. } => {
                "if the body does what the helper does; it may call the helper for the rare cases"
            }
            Self::Level => "always; compiling takes longer",
            Self::OptLevel => "unless the program needs Cranelift to repeat each plain load",
            Self::Profile | Self::NewProfile(_) => "always: a profile is only a hint",
        }
    }

    /// The page of the manual that explains it.
    pub fn page(&self) -> &'static str {
        match self {
            Self::Promise(_) => "docs/module-format.md#promises",
            Self::ExportOnly { .. } => "docs/embedding.md#what-stays-callable",
            Self::Model { .. } => "docs/models.md#clauses",
            Self::LibraryModels { .. } => "docs/embedding.md#kinds-of-definition",
            Self::Bodies { .. } => "docs/models.md#bodies-for-imports",
            Self::Level => "docs/embedding.md#levels",
            Self::OptLevel => "docs/getting-started.md",
            Self::Profile | Self::NewProfile(_) => "docs/profiles.md",
        }
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn listed(names: &[Name]) -> String {
    let shown = names.iter().take(MAX_NAMES).map(Name::to_string).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn condition_of(promise: Assumption) -> &'static str {
    match promise {
        Assumption::NoVolatile => {
            "if threads, signal handlers and devices share memory only through atomics or calls"
        }
        Assumption::NoHandlers => {
            "if no signal handler or stream callback touches memory during a call of the C library"
        }
        Assumption::WriteOnlyStdout => "if no address is read back from what the program prints",
        Assumption::NoConstantAddresses => {
            "if no constant or initial data is used to compute the address of outside memory"
        }
        Assumption::NoIndexWrap => "if no pointer-sized arithmetic on an index overflows",
        Assumption::NoFaults => "if the program never relies on a load or store to trap",
        Assumption::ReassociateFloats => "if sums and products of floats may round differently",
        Assumption::RelaxedMath => {
            "if nothing depends on the errno or the last bits of a function of math.h"
        }
        Assumption::WholePointers => "if an address is never split, or copied in pieces",
        Assumption::GlobalRegions => {
            "if an alias region's id means the same memory in every function"
        }
        Assumption::MergeHandlers => "if the unwinder tries all the handlers of a call, in order",
        Assumption::NamedSetjmp => "if the runtime has no `setjmp` under another name",
        _ => "if the program keeps that promise",
    }
}
