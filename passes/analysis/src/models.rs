//! Which model, if any, describes a call. The built-in ones are the rows of `library.models`.

use std::sync::LazyLock;

use clipo_ir::{Body, Callee, Contents, Effect, Model, Name, Symbol, Symbols, Target};
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Inst, Signature, Value, types};
use rustc_hash::FxHashMap;
use target_lexicon::{Architecture, OperatingSystem};

/// A row of the table. Each type is a letter, as the table's header says.
struct Row {
    params: &'static str,
    is_variadic: bool,
    results: &'static str,
    model: Model,
}

static LIBRARY: LazyLock<FxHashMap<&'static str, Row>> = LazyLock::new(|| {
    let mut rows = FxHashMap::default();
    for line in include_str!("library.models").lines() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let columns: Vec<_> = line.split('|').map(str::trim).collect();
        let (params, results) = columns[1].split_once('>').expect("a signature has a `>`");
        let model: Model = columns[2].parse().expect("the table's models are well formed");
        for name in columns[0].split_whitespace() {
            let (is_variadic, params) = (params.ends_with('.'), params.trim_end_matches('.'));
            rows.insert(name, Row { params, is_variadic, results, model: model.clone() });
        }
    }
    rows
});

const RETURNS_TWICE: [&str; 10] = [
    "setjmp",
    "_setjmp",
    "__setjmp",
    "_setjmpex",
    "sigsetjmp",
    "__sigsetjmp",
    "savectx",
    "getcontext",
    "swapcontext",
    "vfork",
];

impl Row {
    /// A caller may leave the result out, as many do for `memcpy`.
    fn fits(&self, signature: &Signature, target: &Target) -> bool {
        let pointer = target.pointer_type();
        let agree = |letters: &str, declared: &[AbiParam]| {
            letters.bytes().zip(declared).all(|(letter, param)| match letter {
                b'p' => param.value_type == pointer,
                b'v' => param.value_type == pointer && passes_va_list_by_address(target),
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
    if let Some(model) = &symbols[callee].model {
        let is_copied =
            |param: &AbiParam| matches!(param.purpose, ArgumentPurpose::StructArgument(_));
        return (model.arity() <= signature.params.len()
            && !signature.params.iter().any(is_copied))
        .then_some(&**model);
    }
    let row = library_row(symbols, callee)?;
    row.fits(signature, symbols.target()).then_some(&row.model)
}

/// Whether some signature would give `symbol` a model, so that it is known to be a function.
pub fn has_model(symbols: &Symbols, symbol: Symbol) -> bool {
    symbols[symbol].model.is_some() || library_row(symbols, symbol).is_some()
}

fn library_row(symbols: &Symbols, symbol: Symbol) -> Option<&'static Row> {
    if !symbols.is_import(symbol) || !symbols.uses_library_models() {
        return None;
    }
    match symbols.name(symbol) {
        Name::LibCall(libcall) => LIBRARY.get(&*libcall.to_string()),
        _ => LIBRARY.get(without_rust_mangling(symbols.link_name(symbol)?)),
    }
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

/// Whether `callee` is `setjmp` or its kin. This holds whatever its signature, even with models off.
pub fn returns_twice(symbols: &Symbols, callee: Symbol) -> bool {
    symbols[callee].model.as_ref().is_some_and(|model| model.has(&Effect::ReturnsTwice))
        || symbols.link_name(callee).is_some_and(|name| RETURNS_TWICE.contains(&name))
}

/// Whether `symbol` is one of the C library's standard streams.
pub fn is_library_data(symbols: &Symbols, symbol: Symbol) -> bool {
    symbols.is_import(symbol)
        && symbols.uses_library_models()
        && matches!(symbols.link_name(symbol), Some("stdin" | "stdout" | "stderr"))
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
    /// `free` or its kin.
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
        match model.effects() {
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
            assert!(row.model.arity() <= row.params.len(), "{name}");
        }
    }

    #[test]
    fn the_mangled_allocator_is_recognized() {
        assert_eq!(without_rust_mangling("_RNvCs1a2B_7___rustc12___rust_alloc"), "__rust_alloc");
        assert_eq!(without_rust_mangling("malloc"), "malloc");
    }
}
