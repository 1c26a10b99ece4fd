//! Lowers the LLVM IR that clang writes for C on x86-64 Linux to a CLIF module.
//!
//! Functions and data objects correspond one to one, and nothing is optimized. Whatever is not
//! known here is refused with its line, never guessed at. `docs/benchmarks.md` has the conventions.

mod arithmetic;
mod call;
mod control;
mod facts;
mod function;
mod operand;
mod tokens;
mod types;

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use clipo::ir::{DataObject, Editor, Linkage, Module, Name, Symbol, Target};

use self::facts::Metadata;
use self::tokens::Tokens;
use self::types::Types;

/// An instruction, a label or a top-level line.
#[derive(Clone, Copy)]
struct Statement<'t> {
    line: usize,
    text: &'t str,
}

/// What every function needs to know of the module.
#[derive(Default)]
struct Program<'t> {
    types: Types<'t>,
    globals: HashMap<&'t str, Global<'t>>,
    metadata: Metadata<'t>,
}

#[derive(Clone, Copy)]
struct Global<'t> {
    declaration: Statement<'t>,
    symbol: Symbol,
    is_function: bool,
    is_defined: bool,
    /// A variadic definition, whose last parameter is the address of its other arguments.
    takes_va_area: bool,
}

/// The CLIF module for the text of an LLVM module.
pub fn lower(text: &str) -> Result<Module> {
    let statements = statements(text);
    let mut module = Module::new(Target::new("x86_64".parse().expect("it is a triple")));
    let mut editor = module.edit();
    let mut program = Program::default();
    for statement in statements.iter().filter(|statement| !statement.is_indented()) {
        statement.read(|tokens| program.declare(*statement, tokens, &mut editor))?;
    }
    for (index, statement) in statements.iter().enumerate() {
        if statement.text.starts_with('@') {
            statement.read(|tokens| program.define_data(tokens, &mut editor))?;
        } else if statement.text.starts_with("define ") {
            let rest = &statements[index + 1..];
            let end = rest.iter().position(|statement| statement.text == "}");
            let body = &rest[..end.context("the last function does not end")?];
            let header = statement.read(|tokens| program.header(tokens))?;
            let symbol = program.global(header.name)?.symbol;
            let (func, tags) = function::lower(&program, &header, body)?;
            editor.define_function(symbol, func);
            tags.into_iter().for_each(|(access, tag)| editor.set_type_tag(symbol, access, tag));
            for &(position, attributes) in &header.attributes {
                editor.set_attributes(symbol, position, attributes);
            }
            editor.set_linkage(symbol, header.linkage);
        } else if statement.text.starts_with("declare ")
            // A declaration that cannot be lowered is refused where it is called.
            && let Ok(header) = statement.read(|tokens| program.header(tokens))
            && let Ok(Global { symbol, .. }) = program.global(header.name)
        {
            for (position, attributes) in header.attributes {
                editor.set_attributes(symbol, position, attributes);
            }
        }
    }
    module.verify()?;
    Ok(module)
}

/// The lines that say something. A `switch` takes in the lines of its cases.
fn statements(text: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for (line, content) in (1..).zip(text.split_inclusive('\n')) {
        end += content.len();
        let statement = text[start..end].trim_end();
        if !statement.starts_with("  switch ") || content.contains(']') {
            start = end;
            if !Tokens::new(statement).peek().is_empty() {
                statements.push(Statement { line, text: statement });
            }
        }
    }
    statements
}

impl<'t> Statement<'t> {
    fn is_indented(&self) -> bool {
        self.text.starts_with(' ')
    }

    /// Runs `reader` on the statement, and names it in an error.
    fn read<T>(&self, reader: impl FnOnce(&mut Tokens<'t>) -> Result<T>) -> Result<T> {
        reader(&mut Tokens::new(self.text))
            .with_context(|| format!("line {}, `{:.120}`", self.line, self.text.trim_start()))
    }
}

impl<'t> Program<'t> {
    fn global(&self, name: &str) -> Result<Global<'t>> {
        self.globals.get(name).copied().with_context(|| format!("@{name} is not declared"))
    }

    /// Notes the name of a type or a symbol, which may be used above its definition.
    fn declare(
        &mut self,
        declaration: Statement<'t>,
        tokens: &mut Tokens<'t>,
        editor: &mut Editor<'_>,
    ) -> Result<()> {
        let all: Vec<_> = {
            let mut ahead = tokens.clone();
            std::iter::repeat_with(|| ahead.next()).take_while(|token| !token.is_empty()).collect()
        };
        let (is_function, is_defined) = match all.as_slice() {
            ["define", ..] => (true, true),
            ["declare", ..] => (true, false),
            [name, "=", kind, ..] if name.starts_with('@') => (false, *kind != "external"),
            [_, "=", "type", ..] => {
                let [name, ..] = [(); 3].map(|()| tokens.next());
                self.types.definitions.insert(name, tokens.clone());
                return Ok(());
            }
            ["target", "triple", "=", triple] => {
                let is_known = triple.starts_with("\"x86_64") && triple.contains("linux");
                ensure!(is_known, "only x86-64 Linux is supported");
                return Ok(());
            }
            ["target" | "source_filename" | "attributes" | "}", ..] | [_, ":"] => return Ok(()),
            [metadata, ..] if metadata.starts_with('!') => {
                let [name, _] = [(); 2].map(|()| tokens.next());
                self.metadata.0.insert(name, tokens.clone());
                return Ok(());
            }
            _ => bail!("this kind of definition is not supported"),
        };
        let name = all.iter().find_map(|token| token.strip_prefix('@')).context("no name")?;
        ensure!(!name.starts_with('"'), "quoted names are not supported");
        ensure!(!all.contains(&"extern_weak"), "weak symbols are not supported");
        if !(is_function && name.starts_with("llvm.")) {
            let symbol = editor.declare(Name::text(name));
            let takes_va_area = is_function && is_defined && all.contains(&"...");
            let global = Global { declaration, symbol, is_function, is_defined, takes_va_area };
            self.globals.insert(name, global);
        }
        Ok(())
    }

    fn define_data(&self, tokens: &mut Tokens<'t>, editor: &mut Editor<'_>) -> Result<()> {
        let global = self.global(&tokens.next()[1..])?;
        tokens.expect("=")?;
        tokens.eat("external");
        let linkage = linkage(tokens);
        let readonly = match tokens.next() {
            "constant" => true,
            "global" => false,
            other => bail!("`{other}` is not supported"),
        };
        if global.is_defined {
            let ty = self.types.parse(tokens)?;
            let mut data = DataObject::zeroed(ty.size(), 1);
            self.initialize(tokens, &ty, &mut data, 0)?;
            data.align = tokens.final_alignment()?.max(ty.align());
            data.readonly = readonly;
            editor.define_data(global.symbol, data);
            editor.set_linkage(global.symbol, linkage);
        }
        Ok(())
    }
}

fn linkage(tokens: &mut Tokens<'_>) -> Linkage {
    let is_local = tokens.eat("internal") || tokens.eat("private");
    tokens.skip_hints();
    if is_local { Linkage::Local } else { Linkage::Export }
}
