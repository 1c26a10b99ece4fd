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
mod link;
mod numbering;
mod outline;
mod promises;
mod source;
mod upgrade;

pub use error::ReadError;

use crate::Module;
use crate::verify::Verifier;
use function::{ReadFunction, Shared};
use link::Linker;
use outline::Outline;
use source::{File, try_each};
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
        numbering::check_entity_numbers(&texts)?;
        let shared = Shared {
            pointer_type: target.pointer_type(),
            verifier: Verifier::new(&target),
            trap_codes: TrapCodes::of(&texts),
        };
        let functions = try_each(&texts, |text| function::read(text, &shared))?;

        let mut module = Self::new(target);
        module.trivia.header = header;
        module.symbols.assumptions = promises::common(&outlines);
        let choices = outlines.iter().map(|outline| outline.library_models);
        module.symbols.library_models = choices.min().unwrap_or_default();
        link_all(&mut module, &outlines, functions)?;
        Ok(module)
    }
}

/// `functions` are those of all the outlines, in order.
fn link_all<'t>(
    module: &mut Module,
    outlines: &[Outline<'t>],
    mut functions: Vec<ReadFunction<'t>>,
) -> Result<(), ReadError> {
    let mut linker = Linker::new(module, outlines)?;
    let symbols = linker.define_all(outlines, &functions)?;

    let files = outlines.iter().enumerate().flat_map(|(file, o)| vec![file; o.functions.len()]);
    for ((function, symbol), file) in functions.iter_mut().zip(&symbols).zip(files) {
        if symbol.is_some() {
            function.body.resolve_names(|name| linker.resolve(file, name));
        }
    }
    for (file, outline) in outlines.iter().enumerate() {
        linker.apply_directives(file, outline)?;
        data::initialize(&mut linker, file, outline)?;
    }
    linker.make_spellings_unique();
    comments::attach(&mut linker, outlines, &functions, &symbols);

    let texts = outlines.iter().flat_map(|outline| &outline.functions);
    let places: Vec<_> = texts.map(|text| text.at).zip(symbols.iter().copied()).collect();
    for (mut function, symbol) in functions.into_iter().zip(symbols) {
        let Some(symbol) = symbol else { continue };
        function.body.respell_names(symbol, &module.symbols);
        module.install(symbol, function.body);
    }
    let named = module.named_stand_in();
    match places.into_iter().find(|&(_, symbol)| named.is_some() && symbol == named) {
        Some((at, Some(function))) => {
            let name = module.symbols.name(function);
            Err(at.error(format!(
                "{name} is the body of an import, so only that import may be named"
            )))
        }
        _ => Ok(()),
    }
}
