//! The module: symbols and bodies.

use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::Function;

use crate::read::Header;
use crate::trivia::Trivia;
use crate::{Body, Declaration, Edit, Editor, RunLine, Symbol, Symbols, Target};

/// A whole program, or as much of one as is known.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub(crate) symbols: Symbols,
    pub(crate) bodies: PrimaryMap<Symbol, Option<Box<Body>>>,
    pub(crate) trivia: Trivia,
    pub(crate) log: Vec<Edit>,
    /// Functions that were lent to editors since their logs were last collected.
    pub(crate) lent: Vec<Symbol>,
}

impl Module {
    /// An empty module for `target`.
    pub fn new(target: Target) -> Self {
        let trivia = Trivia { header: Header::for_target(&target), ..Trivia::default() };
        Self { symbols: Symbols { target, ..Symbols::default() }, trivia, ..Self::default() }
    }

    /// Names, linkage, data objects and signatures.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// The body of `symbol`, if it is a defined function.
    pub fn body(&self, symbol: Symbol) -> Option<&Body> {
        self.bodies.get(symbol)?.as_deref()
    }

    /// The defined functions with their bodies, in order.
    pub fn bodies(&self) -> impl Iterator<Item = (Symbol, &Body)> {
        self.bodies.iter().filter_map(|(symbol, body)| Some((symbol, body.as_deref()?)))
    }

    /// The number of instructions in all functions.
    pub fn inst_count(&self) -> usize {
        self.bodies().map(|(_, body)| body.insts().count()).sum()
    }

    /// The `; run:` and `; print:` lines of the text that the module was read from.
    pub fn run_lines(&self) -> &[RunLine] {
        &self.trivia.run_lines
    }

    /// The only way to change the module.
    pub fn edit(&mut self) -> Editor<'_> {
        Editor::new(self)
    }

    /// The edits since the last call, in an order that does not depend on threads.
    pub fn take_log(&mut self) -> Vec<Edit> {
        self.collect_body_logs();
        std::mem::take(&mut self.log)
    }

    /// Takes the module apart into its symbols and its functions.
    pub fn into_parts(self) -> (Symbols, Vec<(Symbol, Function)>) {
        let functions = (self.bodies.into_iter())
            .filter_map(|(symbol, body)| Some((symbol, body?.func)))
            .collect();
        (self.symbols, functions)
    }

    /// Adds a symbol, which cannot be found by name until the caller enters it.
    pub(crate) fn push_symbol(&mut self, declaration: Declaration) -> Symbol {
        self.bodies.push(None);
        self.symbols.declarations.push(declaration)
    }

    pub(crate) fn collect_body_logs(&mut self) {
        self.lent.sort_unstable_by_key(|symbol| symbol.index());
        for symbol in self.lent.drain(..) {
            if let Some(body) = &mut self.bodies[symbol]
                && std::mem::take(&mut body.is_rewritten)
            {
                self.log.extend(std::mem::take(&mut body.log));
                self.log.push(Edit::Rewrite(symbol));
            }
        }
    }
}
