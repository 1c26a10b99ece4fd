//! A folder of programs: `NAME.clif`, and for the peers `NAME.ll`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clipo::ir::{DataObject, Editor, Module, Name, Reloc, Symbol, Symbols};
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData};

/// One program of a folder.
#[derive(Clone, Debug)]
pub struct Program {
    /// The file's name, without its extension.
    pub name: String,
    /// Its CLIF text.
    pub clif: PathBuf,
}

impl Program {
    /// The programs of `folder`, smallest first. There is at least one.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let entries =
            folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
        let mut found = Vec::new();
        for entry in entries {
            let clif = entry?.path();
            if let Some(name) =
                clif.file_stem().filter(|_| clif.extension() == Some("clif".as_ref()))
            {
                found.push((clif.metadata()?.len(), name.to_string_lossy().into_owned(), clif));
            }
        }
        ensure!(!found.is_empty(), "{} has no `.clif` file; unpack any archives", folder.display());
        found.sort();
        Ok(found.into_iter().map(|(_, name, clif)| Self { name, clif }).collect())
    }

    /// The same program as LLVM IR, if the folder has it.
    pub fn llvm_ir(&self) -> Option<PathBuf> {
        Some(self.clif.with_extension("ll")).filter(|path| path.exists())
    }
}

/// Reads a file, and names it in an error.
pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a module from a file of CLIF text.
pub fn read_module(path: &Path) -> Result<Module> {
    Ok(Module::parse(&path.to_string_lossy(), &read_text(path)?)?)
}

/// A module with `count` copies of each definition of `module`. They share only its imports.
pub fn renamed_copies(module: &Module, count: usize) -> Module {
    let symbols = module.symbols();
    let mut copies = Module::new(symbols.target().clone());
    let mut editor = copies.edit();
    for copy in 0..count {
        let renamer = Renamer { symbols, copy };
        for symbol in symbols.iter() {
            let new = editor.declare(renamer.name(symbol));
            if let Some(body) = module.body(symbol) {
                editor.define_function(new, renamer.function(body.func()));
            } else if let Some(data) = symbols.data(symbol) {
                let data = renamer.data(data, &mut editor);
                editor.define_data(new, data);
            } else if let Some(link_name) = &symbols[symbol].link_name {
                editor.set_link_name(new, link_name);
            }
            editor.set_linkage(new, symbols[symbol].linkage);
            if let Some(model) = &symbols[symbol].model {
                editor.set_model(new, (**model).clone());
            }
        }
    }
    copies
}

struct Renamer<'m> {
    symbols: &'m Symbols,
    copy: usize,
}

impl Renamer<'_> {
    fn name(&self, symbol: Symbol) -> Name {
        match self.symbols.is_import(symbol) {
            true => self.symbols.name(symbol).clone(),
            false => Name::text(&self.spelling(symbol)),
        }
    }

    fn spelling(&self, symbol: Symbol) -> String {
        format!(
            "copy{}_{}",
            self.copy,
            self.symbols.name(symbol).to_string().replace(['%', ':'], "_")
        )
    }

    fn function(&self, original: &Function) -> Function {
        let rename = |name: &mut ExternalName| {
            let symbol =
                Name::of_external(original, name).and_then(|name| self.symbols.find(&name));
            if let Some(symbol) = symbol.filter(|&symbol| !self.symbols.is_import(symbol)) {
                *name = ExternalName::testcase(self.spelling(symbol));
            }
        };
        let mut func = original.clone();
        func.dfg.ext_funcs.values_mut().for_each(|callee| rename(&mut callee.name));
        for global in func.global_values.values_mut() {
            if let GlobalValueData::Symbol { name, .. } = global {
                rename(name);
            }
        }
        func
    }

    fn data(&self, original: &DataObject, editor: &mut Editor<'_>) -> DataObject {
        let mut data = DataObject::zeroed(original.size, original.align);
        (data.readonly, data.tls) = (original.readonly, original.tls);
        original.byte_runs().for_each(|(offset, bytes)| data.set_bytes(offset, bytes));
        for &reloc in original.relocs() {
            data.add_reloc(Reloc { target: editor.declare(self.name(reloc.target)), ..reloc });
        }
        data
    }
}
