//! The module: symbols and bodies.

use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::{Function, GlobalValueData};

use crate::dialect::is_understood;
use crate::header::Header;
use crate::symbols::Reach;
use crate::trivia::Trivia;
use crate::{Body, Declaration, Edit, FunctionAttribute, RunLine, Symbol, Symbols, Target, labels};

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

    /// Those of [`bodies`](Self::bodies) that are to be compiled: all but the bodies of imports.
    pub fn emitted_bodies(&self) -> impl Iterator<Item = (Symbol, &Body)> {
        self.bodies().filter(|&(symbol, _)| self.symbols[symbol].stands_for.is_none())
    }

    /// The number of instructions in all functions.
    pub fn inst_count(&self) -> usize {
        self.bodies().map(|(_, body)| body.insts().count()).sum()
    }

    /// The `; run:` and `; print:` lines of the text that the module was read from.
    pub fn run_lines(&self) -> &[RunLine] {
        &self.trivia.run_lines
    }

    /// The edits since the last call, in an order that does not depend on threads.
    pub fn take_log(&mut self) -> Vec<Edit> {
        self.collect_body_logs();
        std::mem::take(&mut self.log)
    }

    /// Takes the module apart into its symbols and the functions that are to be compiled.
    pub fn into_parts(self) -> (Symbols, Vec<(Symbol, Function)>) {
        let finish = |(symbol, body): (Symbol, Option<Box<Body>>)| {
            let Body { mut func, given_values, .. } =
                *body.filter(|_| self.symbols[symbol].stands_for.is_none())?;
            if !self.symbols.has_attribute(symbol, FunctionAttribute::LeaveAlone) {
                labels::settle(&mut func, given_values);
            }
            Some((symbol, func))
        };
        let functions = self.bodies.into_iter().filter_map(finish).collect();
        (self.symbols, functions)
    }

    /// Adds a symbol, which cannot be found by name until the caller enters it.
    pub(crate) fn push_symbol(&mut self, declaration: Declaration) -> Symbol {
        self.bodies.push(None);
        self.symbols.declarations.push(declaration)
    }

    /// Makes `body`, whose names are resolved, that of `symbol`, and notes what it shows of others.
    pub(crate) fn install(&mut self, symbol: Symbol, body: Box<Body>) {
        let declarations = &mut self.symbols.declarations;
        let func = body.func();
        let callees =
            body.callees.iter().map(|(it, &used)| (used, func.dfg.ext_funcs[it].colocated));
        let globals = body.globals.iter().filter_map(|(it, used)| match func.global_values[it] {
            GlobalValueData::Symbol { colocated, .. } => Some((used.expand()?, colocated)),
            _ => None,
        });
        for (used, colocated) in callees.chain(globals) {
            let reach = &mut declarations[used].reach;
            *reach = if colocated { Reach::Near } else { Reach::Far }.max(*reach);
        }
        for (callee, &used) in &body.callees {
            let signature = &func.dfg.signatures[func.dfg.ext_funcs[callee].signature];
            declarations[used].declared_signature.get_or_insert_with(|| signature.clone());
        }
        if !is_understood(&body) {
            declarations[symbol].function_attributes.insert(FunctionAttribute::LeaveAlone);
        }
        self.symbols.has_lost_symbols |= body.has_lost_symbol();
        self.bodies[symbol] = Some(body);
        self.pin_if_left_alone(symbol);
    }

    /// No pass can mend a function that is left alone, so it and all that it names must stay usable.
    pub(crate) fn pin_if_left_alone(&mut self, symbol: Symbol) {
        if let Some(body) = &self.bodies[symbol]
            && self.symbols.has_attribute(symbol, FunctionAttribute::LeaveAlone)
        {
            for used in body.declared_symbols().chain([symbol]) {
                self.symbols.declarations[used].is_pinned = true;
            }
        }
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
