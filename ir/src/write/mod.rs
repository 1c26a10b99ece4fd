//! From a [`Module`] to CLIF text that Cranelift's reader takes back.
//!
//! Cranelift's own printer will not do: it loses the names of data, the flags of atomic operations
//! and dynamic types.

mod function;
mod inst;
mod numbering;
mod printer;
mod spelling;

use std::fmt::{self, Write};

use rustc_hash::FxHashSet;

use crate::trivia::Trivia;
use crate::{DataObject, FUNCTIONS_PER_TASK, LibraryModels, Linkage, Module, Position, Symbol};
use numbering::Numbering;
use spelling::Spelling;

/// How many bytes go on one `;! bytes` line.
const BYTES_PER_LINE: usize = 64;

impl Module {
    /// The module as CLIF text, with its header, directives and the comments between functions.
    ///
    /// Values keep their numbers, unless the reader would refuse those. A rewritten function loses its aliases and unused declarations.
    pub fn to_text(&self) -> String {
        let bodies: Vec<_> = self.bodies().collect();
        let numbering = Numbering::for_all(bodies.iter().map(|&(_, body)| body));
        let (directives, functions) = crate::parallel::join(
            || Directives(self).to_string(),
            || {
                crate::parallel::map(&bodies, FUNCTIONS_PER_TASK, |&(symbol, body)| {
                    let mut text = self.trivia.above.get(&symbol).cloned().unwrap_or_default();
                    function::write(&mut text, self, symbol, body, numbering);
                    text + self.trivia.below.get(&symbol).map_or("", String::as_str)
                })
            },
        );
        let Trivia { top, header, declarations, .. } = &self.trivia;
        let head = [top, &header.to_string(), &directives, declarations];
        let paragraphs = head.into_iter().chain(&functions).filter(|text| !text.is_empty());
        paragraphs.map(String::as_str).collect::<Vec<_>>().join("\n")
    }

    /// The text of one function or data object, as [`to_text`](Self::to_text) gives it.
    pub fn definition_text(&self, symbol: Symbol) -> Option<String> {
        if let Some(data) = self.symbols.data(symbol) {
            let name = Spelling(&self.symbols, symbol);
            return Some(fmt::from_fn(|f| write_data(f, &name, data)).to_string());
        }
        let mut text = String::new();
        function::write(&mut text, self, symbol, self.body(symbol)?, Numbering::Kept);
        Some(text)
    }
}

/// All the `;!` lines of a module.
struct Directives<'m>(&'m Module);

impl fmt::Display for Directives<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Module { symbols, trivia, .. } = self.0;
        for assumption in &symbols.assumptions {
            writeln!(f, ";! assume {assumption}")?;
        }
        if symbols.library_models != LibraryModels::All {
            writeln!(f, ";! library {}", symbols.library_models)?;
        }
        let is_run: FxHashSet<_> = trivia.run_lines.iter().map(|line| line.function).collect();
        // The order must not depend on how symbols are numbered, which reading changes.
        let mut imports: Vec<_> = symbols.iter().filter(|&s| symbols.is_import(s)).collect();
        imports.sort_by_cached_key(|&symbol| symbols.name(symbol).to_string());
        let data = symbols.data_objects().map(|(symbol, _)| symbol);
        let functions = symbols.functions().filter(|s| !trivia.anonymous.contains_key(s));

        for symbol in data.chain(functions).chain(imports) {
            let name = Spelling(symbols, symbol);
            let declaration = &symbols[symbol];
            if let Some(data) = symbols.data(symbol) {
                write_data(f, &name, data)?;
            }
            if let Some(link_name) = symbols.link_name(symbol)
                && (declaration.link_name.is_some() || name.is_made_up())
            {
                writeln!(f, ";! symbol {name} \"{}\"", link_name.replace(['\n', '\r', '\0'], "_"))?;
            }
            let linkage = match declaration.linkage {
                // Text has no other way to say that the host uses it.
                Linkage::Local if declaration.is_root && !is_run.contains(&symbol) => {
                    Linkage::Hidden
                }
                linkage => linkage,
            };
            if linkage != Linkage::Export && !symbols.is_import(symbol) {
                writeln!(f, ";! linkage {name} {linkage}")?;
            }
            for (position, attributes) in &declaration.attributes {
                match position {
                    Position::Param(index) => writeln!(f, ";! param {name} {index} {attributes}")?,
                    Position::Result(index) => {
                        writeln!(f, ";! result {name} {index} {attributes}")?
                    }
                }
            }
            for attribute in declaration.function_attributes.iter() {
                writeln!(f, ";! attribute {name} {attribute}")?;
            }
            if let Some(import) = declaration.stands_for {
                writeln!(f, ";! body {} {name}", Spelling(symbols, import))?;
            }
            if let Some(model) = &declaration.model {
                writeln!(f, ";! model {name} {model}")?;
            }
        }
        Ok(())
    }
}

fn write_data(f: &mut fmt::Formatter<'_>, name: &Spelling, data: &DataObject) -> fmt::Result {
    let readonly = if data.is_protected() { " readonly" } else { "" };
    let tls = if data.tls { " tls" } else { "" };
    writeln!(f, ";! data {name} size={} align={}{readonly}{tls}", data.size, data.align)?;
    for (start, run) in data.byte_runs() {
        for (offset, bytes) in (start..).step_by(BYTES_PER_LINE).zip(run.chunks(BYTES_PER_LINE)) {
            let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let hex: String = digits.filter_map(|d| char::from_digit(d.into(), 16)).collect();
            writeln!(f, ";! bytes {name}+{offset} {hex}")?;
        }
    }
    for reloc in data.relocs() {
        write!(f, ";! reloc {name}+{} {}", reloc.offset, Spelling(name.0, reloc.target))?;
        if reloc.addend != 0 {
            write!(f, "{:+}", reloc.addend)?;
        }
        f.write_char('\n')?;
    }
    Ok(())
}
