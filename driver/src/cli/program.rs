//! The module, with what the flags say of it.

use clipo::ir::{Model, Module, Name, Symbol, Symbols};

use super::args::{Args, Emit};
use super::failure::Failure;
use super::input::Source;
use crate::native::{target_jit, target_object};

pub(crate) fn load(args: &Args, sources: &[Source]) -> Result<Module, Failure> {
    let files = sources.iter().map(|source| (source.name.as_str(), source.text.as_str()));
    let mut module = Module::parse_files(files).map_err(Failure::input)?;

    if let Some(names) = &args.export {
        let names = names.iter().filter(|name| !name.trim().is_empty());
        let symbols = module.symbols();
        let defined = |name: &String| find(symbols, "--export", name, |s| !symbols.is_import(s));
        let exports = names.map(defined).collect::<Result<Vec<_>, _>>()?;
        module.edit().export_only(&exports);
    }
    let allocators =
        args.allocator.iter().map(|name| ("--allocator", &**name, "allocates(unknown)"));
    let models = args.model.iter().map(|text| {
        let (name, clauses) = first_word(text);
        ("--model", name, clauses)
    });
    for (flag, name, clauses) in allocators.chain(models) {
        let model: Model = clauses.parse().map_err(|e| Failure::usage(format!("{flag}: {e}")))?;
        let function = match Name::parse_address(name) {
            Some(address) => module.edit().declare(address),
            None => find_function(module.symbols(), flag, name)?,
        };
        module.edit().set_model(function, model);
    }
    for text in &args.attribute {
        let (name, attributes) = first_word(text);
        let function = find_function(module.symbols(), "--attribute", name)?;
        for word in attributes
            .trim()
            .split([' ', ','])
            .filter(|word| attributes.is_empty() || !word.is_empty())
        {
            let attribute =
                word.parse().map_err(|e| Failure::usage(format!("--attribute: {e}")))?;
            module.edit().set_attribute(function, attribute);
        }
    }
    if args.no_library_models {
        module.edit().use_library_models(false);
    }
    for &assumption in &args.assume {
        module.edit().assume(assumption);
    }
    // Text is compiled by someone else, of whom only the header tells.
    match args.emit() {
        Emit::Obj => target_object(&mut module),
        Emit::None if args.run => target_jit(&mut module),
        // Advice is on the code that will run, here if the module names no other machine.
        Emit::None if args.advise => target_object(&mut module).or(Ok(())),
        _ => Ok(()),
    }
    .map_err(Failure::input)?;
    if let Some(path) = &args.profile_generate {
        clipo::profile::instrument_for_file(&mut module, path.as_os_str().as_encoded_bytes())
            .map_err(|error| {
                Failure::input(format!("the module cannot be instrumented: {error}"))
            })?;
    }
    Ok(module)
}

fn first_word(text: &str) -> (&str, &str) {
    text.trim().split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn find_function(symbols: &Symbols, flag: &str, text: &str) -> Result<Symbol, Failure> {
    find(symbols, flag, text, |symbol| symbols.data(symbol).is_none())
}

/// The symbol that `fits` and that `text` names: as in CLIF, without its `%`, or as the linker does.
pub(crate) fn find(
    symbols: &Symbols,
    flag: &str,
    text: &str,
    fits: impl Fn(Symbol) -> bool,
) -> Result<Symbol, Failure> {
    let text = text.trim();
    let name = Name::parse(text).unwrap_or_else(|| Name::text(text));
    let candidates = || symbols.iter().filter(|&symbol| fits(symbol));
    (symbols.find(&name).filter(|&symbol| fits(symbol)))
        .or_else(|| candidates().find(|&symbol| symbols.link_name(symbol) == Some(text)))
        .ok_or_else(|| {
            if symbols.find(&name).is_some_and(|symbol| symbols.data(symbol).is_some()) {
                return Failure::usage(format!("{flag}: `{text}` is data, and not a function"));
            }
            let wanted = name.to_string();
            let nearest = (candidates().map(|symbol| symbols.name(symbol).to_string()))
                .map(|known| (strsim::damerau_levenshtein(&known, &wanted), known))
                .min()
                .filter(|(distance, _)| *distance <= wanted.len().div_ceil(3));
            let hint = nearest.map(|(_, known)| format!("; did you mean `{known}`?"));
            let hint = hint.unwrap_or_default();
            Failure::usage(format!("{flag}: the module does not define `{text}`{hint}"))
        })
}
