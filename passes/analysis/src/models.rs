//! Which model, if any, describes a call. The built-in ones are the rows of `library.models`.

use std::sync::{LazyLock, OnceLock};

use clipo_ir::{
    Assumption, Body, Callee, Contents, Effect, Hosting, LIBRARY_TABLE, Model, Name, Operand, Root,
    Symbol, Symbols, Target,
};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Inst, Signature, Value, types};
use rustc_hash::{FxHashMap, FxHashSet};
use target_lexicon::{Architecture, OperatingSystem};

use crate::{Base, Pointer, set_of};

/// A row of the table. Each type is a letter, as the table's header says.
struct Row {
    params: &'static str,
    is_variadic: bool,
    results: &'static str,
    clauses: &'static str,
    /// Indexed by whether the `handlers?` clauses hold, then by whether the `stdout?` ones do. A module
    /// needs few of them, and parsing all would cost more than a small one does.
    models: [[OnceLock<Model>; 2]; 2],
    /// It makes a number of numbers, and touches no memory but `errno`.
    is_math: bool,
}

static ROWS: LazyLock<Vec<(&str, Row)>> = LazyLock::new(|| {
    let lines = LIBRARY_TABLE.lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Row::parse).collect()
});

static LIBRARY: LazyLock<FxHashMap<&str, &Row>> = LazyLock::new(|| {
    let rows = ROWS.iter();
    rows.flat_map(|(names, row)| names.split_whitespace().map(move |name| (name, row))).collect()
});

/// Without their leading underscores, of which each C library has its own number.
static RETURNS_TWICE: Names = Names::new(|| {
    words(
        "setjmp setjmp3 setjmp14 setjmpex setjmp_syscall sigsetjmp sigsetjmp14 \
    sigsetjmp_cancel builtin_setjmp intrinsic_setjmp intrinsic_setjmpex mingw_setjmp qsetjmp savectx \
    getcontext swapcontext vfork vfork14",
    )
});

/// A runtime's own has one of these in its name, in either case.
const RETURNS_TWICE_STEMS: [&str; 5] = ["setjmp", "set_jmp", "getcontext", "swapcontext", "vfork"];

/// Everyday words, which are the C library's only in a program that opens files.
const FILE_WORDS: [&str; 3] = ["remove", "rename", "rewind"];

/// What opens one.
static OPENS_FILES: Names =
    Names::new(|| words("fopen fopen64 freopen freopen64 fdopen tmpfile tmpfile64 tmpnam"));

/// What changes the rounding of floats, or reads or arms their exceptions.
static FLOAT_ENVIRONMENT: Names = Names::new(|| {
    words(
        "fesetround fesetenv fesetmode feupdateenv fetestexcept fegetexceptflag feenableexcept \
    fegetenv feholdexcept fpsetround controlfp controlfp_s control87 statusfp clearfp",
    )
});

/// What has no row but is used by functions that have one, and what a program may supply.
static REPLACEABLE: Names = Names::new(|| {
    words(
        "malloc_usable_size brk sbrk _sbrk mmap munmap matherr \
    _matherr __rg_alloc __rg_alloc_zeroed __rg_realloc __rg_dealloc __rdl_alloc __rdl_alloc_zeroed \
    __rdl_realloc __rdl_dealloc errno",
    )
});

/// Functions that hand the library a callback, which then gets the buffers of other calls.
static HOOKS: Names = Names::new(|| {
    words(
        "fopencookie funopen funopen2 register_printf_function register_printf_specifier \
    __malloc_hook __realloc_hook __free_hook malloc_zone_register",
    )
});

/// What installs a handler of signals or faults, without its leading underscores.
static HANDLER_INSTALLERS: Names = Names::new(|| {
    words(
        "signal sigaction sigaction14 sigset sigvec bsd_signal sysv_signal rt_sigaction ssignal \
    AddVectoredExceptionHandler SetUnhandledExceptionFilter SetConsoleCtrlHandler",
    )
});

/// Variables that are part of the library's own memory.
static VARIABLES: Names = Names::new(|| {
    words("stdin stdout stderr __stdinp __stdoutp __stderrp environ __environ _environ")
});

type Names = LazyLock<FxHashSet<&'static str>>;

fn words(text: &str) -> FxHashSet<&str> {
    text.split(' ').collect()
}

impl Row {
    /// The names of a line of the table, and the rest of it.
    fn parse(line: &'static str) -> (&'static str, Self) {
        let columns: Vec<_> = line.split('|').map(str::trim).collect();
        let (params, results) = columns[1].split_once('>').expect("a signature has a `>`");
        let row = Self {
            is_math: matches!(columns[2], "pure" | "writes(library)")
                && !(params.is_empty() || params.contains('p') || results.is_empty()),
            params: params.trim_end_matches('.'),
            is_variadic: params.ends_with('.'),
            results,
            clauses: columns[2],
            models: Default::default(),
        };
        (columns[0], row)
    }

    fn model_with(&self, handlers: bool, stdout: bool) -> &Model {
        self.models[usize::from(handlers)][usize::from(stdout)].get_or_init(|| {
            let clauses = self.clauses.split(' ').filter_map(|it| match it.split_once('?') {
                Some(("handlers", clause)) => handlers.then_some(clause),
                Some(("stdout", clause)) => stdout.then_some(clause),
                _ => Some(it),
            });
            let text = clauses.collect::<Vec<_>>().join(" ");
            text.parse().expect("the table's models are well formed")
        })
    }

    /// The clauses that always hold.
    fn effects(&self) -> &[Effect] {
        self.model_with(false, false).effects()
    }

    /// Whether it works on its arguments alone, and so needs no allocator, stream or locale.
    fn is_leaf(&self) -> bool {
        self.effects().iter().all(|effect| match effect {
            Effect::Reads(all) | Effect::Writes(all) | Effect::Derives(all) => {
                all.iter().all(|operand| operand.root != Root::Library)
            }
            _ => *effect != Effect::SetsErrno,
        })
    }

    /// Whether it works on the heap.
    fn is_allocator(&self) -> bool {
        use Effect::{Allocates, Frees, Reallocates};
        matches!(self.effects(), [Allocates(_) | Reallocates(_) | Frees(_), ..])
    }

    /// Whether a function of this name is the library's even if only data names it. A runtime's table
    /// of built-ins has names like `remove`, `abs` and `strlen`, for functions of its own.
    fn is_known_by_name(&self) -> bool {
        self.is_allocator()
            || matches!(self.effects(), [Effect::Copies(_) | Effect::Fills(_), ..])
            || self.params.bytes().chain(self.results.bytes()).all(|it| matches!(it, b'd' | b'f'))
    }

    /// Whether it hands the program bytes that the library holds.
    fn reads_streams(&self) -> bool {
        let is_held = |operand: &Operand| operand.root == Root::Library && operand.depth == 1;
        let takes_held = |effect: &Effect| match effect {
            Effect::Derives(all) => all[1..].iter().any(is_held),
            _ => false,
        };
        self.effects().iter().any(takes_held)
    }

    fn model(&self, symbols: &Symbols) -> &Model {
        static PURE: LazyLock<Model> = LazyLock::new(Model::default);
        if self.is_math && symbols.assumes(Assumption::RelaxedMath) {
            return &PURE;
        }
        let Hosting { is_standalone, reads_streams, .. } = hosting(symbols);
        let handlers = !is_standalone && !symbols.assumes(Assumption::NoHandlers);
        let stdout =
            (!is_standalone || reads_streams) && !symbols.assumes(Assumption::WriteOnlyStdout);
        self.model_with(handlers, stdout)
    }

    /// A caller may leave the result out, as many do for `memcpy`.
    fn fits(&self, signature: &Signature, target: &Target) -> bool {
        let pointer = target.pointer_type();
        let agree = |letters: &str, declared: &[AbiParam]| {
            letters.bytes().zip(declared).all(|(letter, param)| match letter {
                b'p' => param.value_type == pointer,
                b'v' => param.value_type == pointer && passes_va_list_by_address(target),
                b'c' => param.value_type.is_int() && param.value_type.bits() <= 32,
                b'd' => param.value_type == types::F64,
                b'f' => param.value_type == types::F32,
                _ => param.value_type.is_int() && param.value_type != types::I128,
            })
        };
        let (params, results) = (&signature.params, &signature.returns);
        params.iter().all(|param| param.purpose == ArgumentPurpose::Normal)
            && (params.len() == self.params.len()
                || self.is_variadic && params.len() > self.params.len())
            && results.len() <= self.results.len()
            && agree(self.params, params)
            && agree(self.results, results)
    }
}

/// Elsewhere a `va_list` points straight at the arguments, one load closer than the table says.
fn passes_va_list_by_address(target: &Target) -> bool {
    target.triple().is_none_or(|triple| match triple.architecture {
        Architecture::X86_64 => triple.operating_system != OperatingSystem::Windows,
        Architecture::Aarch64(_) | Architecture::S390x => {
            triple.operating_system == OperatingSystem::Linux
        }
        _ => false,
    })
}

/// The model for a call of `callee` with `signature`.
///
/// A declared model comes first, and may be a defined function's: that body still runs, with all its
/// effects, and the model only says which objects it allocates and frees. A built-in model applies
/// only to an import whose signature fits.
pub fn model_of<'a>(
    symbols: &'a Symbols,
    callee: Symbol,
    signature: &Signature,
) -> Option<&'a Model> {
    if let Some(model) = declared_model(symbols, callee) {
        let is_copied =
            |param: &AbiParam| matches!(param.purpose, ArgumentPurpose::StructArgument(_));
        return (model.arity() <= signature.params.len()
            && !signature.params.iter().any(is_copied))
        .then_some(model);
    }
    let row = library_row(symbols, callee)?;
    row.fits(signature, symbols.target()).then(|| row.model(symbols))
}

/// The clauses that were declared for `symbol`, unless they only name a function of the library.
fn declared_model(symbols: &Symbols, symbol: Symbol) -> Option<&Model> {
    symbols[symbol].model.as_deref().filter(|model| model.library_function().is_none())
}

/// A function of the C library.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LibraryFunction {
    /// Its name in C, or that of a libcall.
    pub name: &'static str,
    /// It makes a number of numbers, and touches no memory but `errno`.
    pub is_math: bool,
}

/// The function of the C library that `symbol` is, by its name or by a model of the form `is(NAME)`.
pub fn library_function(symbols: &Symbols, symbol: Symbol) -> Option<LibraryFunction> {
    let (name, row) = library_entry(symbols, symbol)?;
    declared_model(symbols, symbol)
        .is_none()
        .then_some(LibraryFunction { name, is_math: row.is_math })
}

/// The function of the C library that `inst` calls, with a signature that fits.
pub fn library_function_called(
    symbols: &Symbols,
    body: &Body,
    inst: Inst,
) -> Option<LibraryFunction> {
    model_of_call(symbols, body, inst).and(library_function(symbols, body.direct_callee(inst)?))
}

/// The model of a function of the C library, for a call that does not fit it. Only in a standalone
/// program is the import surely the library's.
pub fn model_despite_signature(symbols: &Symbols, callee: Symbol) -> Option<&'static Model> {
    let row = library_row(symbols, callee).filter(|_| symbols[callee].model.is_none())?;
    is_standalone(symbols).then(|| row.model(symbols))
}

/// Whether some signature would give `symbol` a model, so that it is known to be a function.
pub fn has_model(symbols: &Symbols, symbol: Symbol) -> bool {
    declared_model(symbols, symbol).is_some() || library_row(symbols, symbol).is_some()
}

/// Whether the model of `symbol` says that it calls an argument, as `qsort` does.
pub fn calls_back(symbols: &Symbols, symbol: Symbol) -> bool {
    let built_in = || Some(library_row(symbols, symbol)?.model(symbols));
    let model = declared_model(symbols, symbol).or_else(built_in);
    model.is_some_and(|model| model.effects().iter().any(|it| matches!(it, Effect::Calls(_))))
}

/// The imports that some signature would give a model with a clause that `is_wanted`.
pub fn imports_that(symbols: &Symbols, is_wanted: impl Fn(&Effect) -> bool) -> EntitySet<Symbol> {
    let has_clause = |&symbol: &Symbol| {
        let built_in = || Some(library_row(symbols, symbol)?.model(symbols));
        let model = declared_model(symbols, symbol).or_else(built_in);
        model.is_some_and(|model| model.effects().iter().any(&is_wanted))
    };
    set_of(symbols.iter().filter(|&symbol| symbols.is_import(symbol)).filter(has_clause))
}

fn library_row(symbols: &Symbols, symbol: Symbol) -> Option<&'static Row> {
    library_entry(symbols, symbol).map(|(_, row)| row)
}

fn library_entry(symbols: &Symbols, symbol: Symbol) -> Option<(&'static str, &'static Row)> {
    let declared = symbols[symbol].model.as_ref().and_then(|it| it.library_function());
    let (name, row) = match declared {
        Some(name) if symbols.is_import(symbol) => entry_named(name)?,
        _ if symbols.is_from_library(symbol) => entry_named_like(symbols, symbol)?,
        _ => return None,
    };
    // A function that may call into the module is unknown code, and gets the module's results.
    let Hosting { replaces_leaves, is_called_back, opens_files, .. } = hosting(symbols);
    if declared.is_none() && !is_named_as_library(symbols, symbol, row, opens_files) {
        return None;
    }
    let may_call_module = replaces_leaves || is_called_back && !row.is_leaf();
    (!may_call_module || row.effects().is_empty()).then_some((name, row))
}

/// Whether the name of the import `symbol` is reason enough to take it for the function of `row`.
fn is_named_as_library(symbols: &Symbols, symbol: Symbol, row: &Row, opens_files: bool) -> bool {
    (symbols[symbol].is_named_by_code() || row.is_known_by_name())
        && (opens_files || symbols.link_name(symbol).is_none_or(|it| !FILE_WORDS.contains(&it)))
}

fn row_named_like(symbols: &Symbols, symbol: Symbol) -> Option<&'static Row> {
    entry_named_like(symbols, symbol).map(|(_, row)| row)
}

fn entry_named_like(symbols: &Symbols, symbol: Symbol) -> Option<(&'static str, &'static Row)> {
    match symbols.name(symbol) {
        Name::LibCall(libcall) => entry_named(&libcall.to_string()),
        _ => entry_named(without_rust_mangling(symbols.link_name(symbol)?)),
    }
}

fn entry_named(name: &str) -> Option<(&'static str, &'static Row)> {
    LIBRARY.get_key_value(name).map(|(&name, &row)| (name, row))
}

fn hosting(symbols: &Symbols) -> Hosting {
    symbols.hosting(find_hosting)
}

fn find_hosting(symbols: &Symbols) -> Hosting {
    let mut imports = symbols.iter().filter(|&symbol| symbols.is_import(symbol));
    let mut hosting = Hosting {
        is_standalone: symbols.uses_library_models() && !symbols.target().is_bare_metal(),
        opens_files: imports
            .any(|it| symbols.link_name(it).is_some_and(|it| OPENS_FILES.contains(it))),
        ..Hosting::default()
    };
    for symbol in symbols.iter().filter(|&symbol| symbols.is_visible_outside(symbol)) {
        let name = without_rust_mangling(symbols.link_name(symbol).unwrap_or("?"));
        let row = row_named_like(symbols, symbol);
        if symbols.is_import(symbol) {
            hosting.is_called_back |= HOOKS.contains(name);
            hosting.installs_handlers |= HANDLER_INSTALLERS.contains(name.trim_start_matches('_'));
            // `setvbuf` makes the program's own memory a stream's buffer.
            hosting.reads_streams |= row.is_some_and(Row::reads_streams) || name == "setvbuf";
            // A host's function or variable may only share its name with the library's.
            let fits = |row: &Row| match &symbols[symbol].declared_signature {
                Some(signature) => row.fits(signature, symbols.target()),
                None => !symbols[symbol].is_named_by_code(),
            };
            let row =
                row.filter(|row| is_named_as_library(symbols, symbol, row, hosting.opens_files));
            hosting.is_standalone &= row.is_some_and(fits) || VARIABLES.contains(name);
            continue;
        }
        // A root belongs to a host, which is more than the C library.
        hosting.is_standalone &= name == "main" && !symbols[symbol].is_root;
        let row = row.filter(|row| !row.effects().is_empty());
        hosting.replaces_leaves |= row.is_some_and(Row::is_leaf);
        hosting.is_called_back |= row.is_some()
            || [&REPLACEABLE, &HOOKS, &VARIABLES].iter().any(|all| all.contains(name));
    }
    hosting
}

/// Whether a function of this name could stand in for a part of the C library.
pub fn is_library_name(name: &str) -> bool {
    let name = without_rust_mangling(name);
    LIBRARY.contains_key(name) || REPLACEABLE.contains(name) || HOOKS.contains(name)
}

/// Whether the module is a whole program that the system loads, with nothing outside it but the
/// modelled part of the C library.
pub fn is_standalone(symbols: &Symbols) -> bool {
    hosting(symbols).is_standalone
}

/// Whether the module may make one of its functions a signal handler.
pub fn installs_handlers(symbols: &Symbols) -> bool {
    hosting(symbols).installs_handlers
}

/// Whether the module calls a part of the C library that a program without one would hardly write for
/// itself, as it might a `putchar` or a `strlen`: the heap, formats or files.
pub fn shows_c_library(symbols: &Symbols) -> bool {
    let shows = |symbol: Symbol| {
        let declared = symbols[symbol].declared_signature.as_ref();
        let row = library_row(symbols, symbol).filter(|_| symbols[symbol].model.is_none());
        row.zip(declared).is_some_and(|(row, signature)| {
            let formats = matches!(row.effects(), [Effect::Formats(..), ..]);
            row.fits(signature, symbols.target())
                && (row.is_allocator() || formats || hosting(symbols).opens_files)
        })
    };
    !symbols.target().is_bare_metal() && symbols.iter().any(shows)
}

/// Since Rust 1.88 the allocator's entry points are mangled as members of the crate `__rustc`.
fn without_rust_mangling(name: &str) -> &str {
    match name.strip_prefix("_R").and_then(|rest| rest.split_once("7___rustc")) {
        Some((_, member)) => member
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .strip_prefix('_')
            .unwrap_or(name),
        None => name,
    }
}

/// The model that says all that `inst` does: it is a direct call of a modelled import.
pub fn model_of_call<'a>(symbols: &'a Symbols, body: &Body, inst: Inst) -> Option<&'a Model> {
    let call = body.call(inst)?;
    match call.callee {
        Callee::Direct(callee) if symbols.is_import(callee) && !call.is_patchable => {
            model_of(symbols, callee, call.signature)
        }
        _ => None,
    }
}

/// Whether `callee` is `setjmp` or a function like it. This holds whatever its signature, even with models off.
pub fn returns_twice(symbols: &Symbols, callee: Symbol) -> bool {
    let has_stem = |name: &str| {
        RETURNS_TWICE_STEMS.iter().any(|stem| {
            name.as_bytes().windows(stem.len()).any(|it| it.eq_ignore_ascii_case(stem.as_bytes()))
        })
    };
    let model = symbols[callee].model.as_ref();
    model.is_some_and(|model| model.has(&Effect::ReturnsTwice))
        || model.and_then(|it| it.library_function()).or(symbols.link_name(callee)).is_some_and(
            |name| {
                RETURNS_TWICE.contains(name.trim_start_matches('_'))
                    || model.is_none() && !symbols.is_exact(callee) && has_stem(name)
            },
        )
}

/// Whether `symbol` belongs to a collector: it is Boehm's, or its model says `collected`.
pub fn is_collector(symbols: &Symbols, symbol: Symbol) -> bool {
    symbols[symbol].model.as_ref().is_some_and(|model| model.has(&Effect::Collected))
        || symbols.link_name(symbol).is_some_and(is_collector_name)
}

fn is_collector_name(name: &str) -> bool {
    name.starts_with("GC_")
}

/// Whether a function of this name bears on all the code of a program, also on code that never names it.
pub fn bears_on_whole_program(name: &str) -> bool {
    is_collector_name(name) || FLOAT_ENVIRONMENT.contains(name.trim_start_matches('_'))
}

/// Whether `inst` is a call that neither a body nor a model explains. One through a pointer may be.
pub fn is_unknown_call(symbols: &Symbols, body: &Body, inst: Inst) -> bool {
    body.call(inst).is_some_and(|call| match call.callee {
        Callee::Direct(callee) => {
            !symbols.is_exact(callee) && model_of_call(symbols, body, inst).is_none()
        }
        Callee::Indirect(_) => true,
    })
}

/// Whether `symbol` is `fesetround` or a function like it, after which float arithmetic is no longer pure.
pub fn uses_float_environment(symbols: &Symbols, symbol: Symbol) -> bool {
    (symbols.link_name(symbol))
        .is_some_and(|name| FLOAT_ENVIRONMENT.contains(name.trim_start_matches('_')))
}

/// Whether `inst` may call `setjmp` or a function like it: by name, through an address that it takes itself, or
/// as unknown code in a function that has a call of that shape.
pub fn call_returns_twice(symbols: &Symbols, body: &Body, inst: Inst) -> bool {
    match body.call(inst).map(|call| call.callee) {
        Some(_) if body.hazards().calls_setjmp && is_unknown_call(symbols, body, inst) => true,
        Some(Callee::Direct(callee)) => returns_twice(symbols, callee),
        Some(Callee::Indirect(address)) => {
            matches!(Pointer::of(body, address).base, Base::Symbol(callee) if returns_twice(symbols, callee))
        }
        None => false,
    }
}

/// Whether `symbol` is a variable of the C library: a standard stream, or the environment.
pub fn is_library_data(symbols: &Symbols, symbol: Symbol) -> bool {
    symbols.is_import(symbol)
        && symbols.uses_library_models()
        && symbols.link_name(symbol).is_some_and(|name| VARIABLES.contains(name))
}

/// A call of an import that does one simple thing and nothing else, so that a rewrite may do it in
/// another way. The instruction may be of any form of call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the call's operands, and say what they are")]
pub enum LibraryCall {
    /// `memcpy` or `memmove`, so the ranges may overlap. A result is `to`.
    Copy { to: Value, from: Value, length: Value },
    /// `memset`. The low 8 bits of `byte` count. A result is `to`.
    Fill { to: Value, byte: Value, length: Value },
    /// An allocation that no collector manages. Its size is the product of `size`.
    Allocate { size: Vec<Value>, align: Option<Value>, contents: Contents },
    /// `free` or a function like it.
    Free { address: Value },
}

impl LibraryCall {
    /// What `inst` is, if it is such a call.
    pub fn of(symbols: &Symbols, body: &Body, inst: Inst) -> Option<Self> {
        let model = model_of_call(symbols, body, inst)?;
        let args = body.call(inst)?.args;
        let arg = |index: &u8| body.func().dfg.resolve_aliases(args[usize::from(*index)]);
        let returns_only =
            |rest: &[Effect], to: &u8| rest.is_empty() || rest == [Effect::Returns(*to)];
        // What is done another way cannot run out of memory.
        let effects = model.effects();
        match effects.strip_suffix(&[Effect::SetsErrno]).unwrap_or(effects) {
            [Effect::Copies([to, from, length]), rest @ ..] if returns_only(rest, to) => {
                Some(Self::Copy { to: arg(to), from: arg(from), length: arg(length) })
            }
            [Effect::Fills([to, byte, length]), rest @ ..] if returns_only(rest, to) => {
                Some(Self::Fill { to: arg(to), byte: arg(byte), length: arg(length) })
            }
            [Effect::Allocates(contents), Effect::Size(factors), rest @ ..] => {
                let align = match rest {
                    [] => None,
                    [Effect::Align(align)] => Some(arg(align)),
                    _ => return None,
                };
                Some(Self::Allocate {
                    size: factors.iter().map(arg).collect(),
                    align,
                    contents: *contents,
                })
            }
            [Effect::Frees(address)] => Some(Self::Free { address: arg(address) }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_names_only_arguments_that_its_signature_has() {
        assert!(LIBRARY.len() > 200);
        for (name, row) in LIBRARY.iter() {
            assert!(row.model_with(true, true).arity() <= row.params.len(), "{name}");
        }
    }

    #[test]
    fn the_mangled_allocator_is_recognized() {
        assert_eq!(without_rust_mangling("_RNvCs1a2B_7___rustc12___rust_alloc"), "__rust_alloc");
        assert_eq!(without_rust_mangling("malloc"), "malloc");
    }
}
