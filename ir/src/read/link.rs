//! Gives each name of each file its symbol.
//!
//! A `local` definition is seen by its own file alone. Any other name stands for the one definition
//! that is spelled the same, or else for whatever has its linker's name. Where two symbols end up
//! with one spelling, the later or the `local` one gets a fresh name.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::directive::{Directive, Says};
use super::error::ReadError;
use super::function::ReadFunction;
use super::outline::Outline;
use super::source::At;
use crate::{Attributes, Declaration, Definition, Linkage, Module, Name, Position, Symbol};

pub(super) struct Linker<'m> {
    pub(super) module: &'m mut Module,
    scopes: Vec<Scope>,
    /// What is not `local`, by its name for the linker.
    by_link_name: FxHashMap<Name, Symbol>,
    /// The definitions that are not `local`, by their names in CLIF. `None` is more than one.
    by_spelling: FxHashMap<Name, Option<Symbol>>,
    /// The body of each import that has one.
    stand_ins: FxHashMap<Symbol, Symbol>,
}

/// What one file says of its names.
#[derive(Default)]
struct Scope {
    linkage: FxHashMap<Name, Linkage>,
    link_names: FxHashMap<Name, Arc<str>>,
    /// `None` is a `preemptible` definition that another replaces.
    defined: FxHashMap<Name, Option<Symbol>>,
}

impl Scope {
    fn of(outline: &Outline) -> Result<Self, ReadError> {
        let mut scope = Self::default();
        for (at, Directive { name, says }) in &outline.directives {
            let conflicts = match says {
                Says::Linkage(new) => {
                    scope.linkage.insert(name.clone(), *new).is_some_and(|old| old != *new)
                }
                Says::LinkName(new) => {
                    let old = scope.link_names.insert(name.clone(), new.clone());
                    old.is_some_and(|old| old != *new)
                }
                _ => false,
            };
            if conflicts {
                return Err(at.error(format!("an earlier line says otherwise of {name}")));
            }
        }
        Ok(scope)
    }
}

/// A function or a data object, before it is known whether it gets its name.
struct Claim<'t> {
    at: At<'t>,
    file: usize,
    declaration: Declaration,
    /// Other functions may have the same name.
    is_anonymous: bool,
}

impl Claim<'_> {
    /// The names that no other definition may have, each with the file that it is confined to.
    fn keys(&self) -> impl Iterator<Item = (Option<usize>, Name)> {
        let Declaration { name, link_name, linkage, .. } = &self.declaration;
        let is_shared = *linkage != Linkage::Local;
        let number = matches!(name, Name::User(_)).then(|| name.clone());
        let shared = [Some(linker_name(name, link_name.as_ref())), number];
        let shared = shared.into_iter().flatten().filter(move |_| is_shared);
        shared.map(|name| (None, name)).chain([(Some(self.file), name.clone())])
    }

    fn clash_with(&self, first: &Self) -> ReadError {
        let name = &self.declaration.name;
        let place = first.at.place();
        let advice = match (name, &self.declaration.link_name, &first.declaration.link_name) {
            (Name::User(_), Some(ours), Some(theirs)) if ours != theirs => {
                ". Each codegen unit numbers its functions anew: dump with -Ccodegen-units=1"
            }
            _ => "",
        };
        self.at.error(format!("{name} is defined twice: here and at {place}{advice}"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Named,
    /// It shares its name, so a use of that name may mean any of them, and counts as an import.
    Anonymous,
    Preempted,
}

fn settle(claims: &[Claim]) -> Result<Vec<Outcome>, ReadError> {
    let mut outcomes = vec![Outcome::Named; claims.len()];
    let mut holders = FxHashMap::with_capacity_and_hasher(claims.len(), Default::default());
    for (index, claim) in claims.iter().enumerate() {
        for key in claim.keys() {
            let holder = holders.entry(key).or_insert(index);
            let rival = &claims[*holder];
            let yields = |loser: &Claim| {
                loser.declaration.linkage == Linkage::Preemptible
                    && claim.file != rival.file
                    && !matches!(loser.declaration.name, Name::User(_))
            };
            if *holder == index {
                continue;
            } else if claim.is_anonymous && rival.is_anonymous {
                outcomes[index] = Outcome::Anonymous;
                outcomes[*holder] = Outcome::Anonymous;
            } else if yields(claim) {
                outcomes[index] = Outcome::Preempted;
            } else if yields(rival) {
                outcomes[std::mem::replace(holder, index)] = Outcome::Preempted;
            } else {
                return Err(claim.clash_with(rival));
            }
        }
    }
    Ok(outcomes)
}

fn linker_name(name: &Name, link_name: Option<&Arc<str>>) -> Name {
    link_name.map_or_else(|| name.clone(), |text| Name::Text(text.clone()))
}

impl<'m> Linker<'m> {
    pub(super) fn new(module: &'m mut Module, outlines: &[Outline]) -> Result<Self, ReadError> {
        let scopes = outlines.iter().map(Scope::of).collect::<Result<_, _>>()?;
        Ok(Self {
            module,
            scopes,
            by_link_name: Default::default(),
            by_spelling: Default::default(),
            stand_ins: Default::default(),
        })
    }

    /// Adds a symbol for each definition, and returns those of `functions`.
    pub(super) fn define_all<'t>(
        &mut self,
        outlines: &[Outline<'t>],
        functions: &[ReadFunction<'t>],
    ) -> Result<Vec<Option<Symbol>>, ReadError> {
        let mut claims = Vec::new();
        let files = outlines.iter().enumerate();
        let texts = files.clone().flat_map(|(file, o)| o.functions.iter().map(move |f| (file, f)));
        for ((file, text), function) in texts.zip(functions) {
            if !function.is_defined() {
                self.module.trivia.declarations += &function.body.func.to_string();
                continue;
            }
            let mut declaration = self.declaration_in(file, &function.name);
            declaration.definition = Definition::Function(function.body.func.signature.clone());
            declaration.link_name = declaration.link_name.or_else(|| function.link_name.clone());
            // A function that nobody named has the number 0.
            let is_anonymous = declaration.link_name.is_none()
                && (text.stands_alone || function.name == Name::user(0, 0));
            claims.push(Claim { at: text.at, file, declaration, is_anonymous });
        }
        for (file, outline) in files {
            for (at, Directive { name, says }) in &outline.directives {
                if let Says::Data(data) = says {
                    let mut declaration = self.declaration_in(file, name);
                    declaration.definition = Definition::Data(data.clone());
                    claims.push(Claim { at: *at, file, declaration, is_anonymous: false });
                }
            }
        }
        let outcomes = settle(&claims)?;
        let defined = claims.into_iter().zip(outcomes);
        let symbols: Vec<_> = defined.map(|(claim, fate)| self.define(claim, fate)).collect();
        let mut symbols = symbols.into_iter();
        Ok(functions.iter().map(|f| f.is_defined().then(|| symbols.next()?)?).collect())
    }

    fn declaration_in(&self, file: usize, name: &Name) -> Declaration {
        let scope = &self.scopes[file];
        Declaration {
            link_name: scope.link_names.get(name).cloned(),
            linkage: scope.linkage.get(name).copied().unwrap_or_default(),
            ..Declaration::import(name.clone())
        }
    }

    fn define(&mut self, claim: Claim, outcome: Outcome) -> Option<Symbol> {
        let Claim { file, mut declaration, .. } = claim;
        let name = declaration.name.clone();
        if outcome == Outcome::Anonymous {
            declaration.is_root = true;
            declaration.linkage = Linkage::Export;
            let symbol = self.module.push_symbol(declaration);
            self.module.trivia.anonymous.insert(symbol, name);
            return Some(symbol);
        }
        let link_name = linker_name(&name, declaration.link_name.as_ref());
        let is_shared = declaration.linkage != Linkage::Local;
        let symbol = (outcome == Outcome::Named).then(|| self.module.push_symbol(declaration));
        if let Some(symbol) = symbol.filter(|_| is_shared) {
            self.by_link_name.insert(link_name, symbol);
            self.by_spelling.entry(name.clone()).and_modify(|s| *s = None).or_insert(Some(symbol));
        }
        self.scopes[file].defined.insert(name, symbol);
        symbol
    }

    /// The symbol that `name` means in `file`, if there is one yet.
    pub(super) fn find(&self, file: usize, name: &Name) -> Option<Symbol> {
        let scope = &self.scopes[file];
        scope.defined.get(name).copied().flatten().or_else(|| {
            let link_name = scope.link_names.get(name);
            let by_spelling = self.by_spelling.get(name).copied().flatten();
            (by_spelling.filter(|_| link_name.is_none()))
                .or_else(|| self.by_link_name.get(&linker_name(name, link_name)).copied())
        })
    }

    /// The symbol that `name` means in `file`, which is a new import if there was none.
    pub(super) fn resolve(&mut self, file: usize, name: Name) -> Symbol {
        self.find(file, &name).unwrap_or_else(|| {
            let link_name = self.scopes[file].link_names.get(&name).cloned();
            let key = linker_name(&name, link_name.as_ref());
            let import = Declaration { link_name, ..Declaration::import(name) };
            let symbol = self.module.push_symbol(import);
            self.by_link_name.insert(key, symbol);
            symbol
        })
    }

    /// Whether `file` defines `name`, but the definition of another file replaces it.
    pub(super) fn is_preempted(&self, file: usize, name: &Name) -> bool {
        self.scopes[file].defined.get(name) == Some(&None)
    }

    /// Applies models, attributes, and linkage that one file gives to another's definition.
    pub(super) fn apply_directives(
        &mut self,
        file: usize,
        outline: &Outline,
    ) -> Result<(), ReadError> {
        for (at, Directive { name, says }) in &outline.directives {
            match says {
                Says::Linkage(linkage) if !self.scopes[file].defined.contains_key(name) => {
                    let symbol = (self.find(file, name))
                        .filter(|&symbol| !self.module.symbols.is_import(symbol))
                        .ok_or_else(|| at.error(format!("{name} has linkage but no definition")))?;
                    self.module.symbols.declarations[symbol].linkage = *linkage;
                }
                &Says::Attributes(position, attributes) => {
                    let symbol = self.resolve(file, name.clone());
                    let symbols = &mut self.module.symbols;
                    let exists = match (symbols.signature(symbol), position) {
                        (Some(own), Position::Param(index)) => (index as usize) < own.params.len(),
                        (Some(own), Position::Result(index)) => {
                            (index as usize) < own.returns.len()
                        }
                        (None, _) => symbols.is_import(symbol),
                    };
                    if !exists {
                        return Err(at.error(format!("{name} has no such parameter or result")));
                    }
                    if ![attributes, Attributes::default()]
                        .contains(&symbols.attributes(symbol, position))
                    {
                        return Err(at.error(format!("{name} has other attributes there already")));
                    }
                    symbols.declarations[symbol].set_attributes(position, attributes);
                }
                Says::Model(model) => {
                    let symbol = self.resolve(file, name.clone());
                    if self.module.symbols.data(symbol).is_some() {
                        return Err(at.error(format!("{name} is data, and has no model")));
                    }
                    let old = self.module.symbols.declarations[symbol].model.replace(model.clone());
                    if old.is_some_and(|old| old != *model) {
                        return Err(at.error(format!("{name} has another model already")));
                    }
                }
                Says::Body(function) => {
                    self.give_body(file, name, function).map_err(|it| at.error(it))?
                }
                Says::FunctionAttributes(_) if self.is_preempted(file, name) => {}
                Says::FunctionAttributes(attributes) => {
                    let symbol = self.resolve(file, name.clone());
                    if self.module.symbols.data(symbol).is_some() {
                        return Err(at.error(format!("{name} is data, and has no attributes")));
                    }
                    let known = &mut self.module.symbols.declarations[symbol].function_attributes;
                    for &attribute in attributes {
                        if let Some(other) = known.insert(attribute) {
                            return Err(at.error(format!("{name} is `{other}` already")));
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn give_body(&mut self, file: usize, name: &Name, function: &Name) -> Result<(), String> {
        let import = self.resolve(file, name.clone());
        let stand_in = self.find(file, function);
        let symbols = &mut self.module.symbols;
        let stand_in = (stand_in.filter(|&it| symbols.signature(it).is_some()))
            .ok_or_else(|| format!("{function} is not a defined function"))?;
        if !symbols.is_import(import) {
            return Err(format!("{name} is defined, and only an import is given a body"));
        }
        if symbols[stand_in].stands_for.is_some_and(|other| other != import) {
            return Err(format!("{function} is the body of another import already"));
        }
        if self.stand_ins.insert(import, stand_in).is_some_and(|other| other != stand_in) {
            return Err(format!("{name} has another body already"));
        }
        symbols.declarations[stand_in].stand_for(import);
        Ok(())
    }

    pub(super) fn make_spellings_unique(&mut self) {
        let Module { symbols, trivia, .. } = &mut *self.module;
        let is_anonymous = |symbol| trivia.anonymous.contains_key(&symbol);
        let mut order: Vec<_> = symbols.declarations.keys().collect();
        order.sort_by_key(|&symbol| symbols[symbol].linkage == Linkage::Local);
        symbols.by_name.reserve(order.len());
        order.retain(|&symbol| {
            let name = symbols[symbol].name.clone();
            is_anonymous(symbol) || *symbols.by_name.entry(name).or_insert(symbol) != symbol
        });
        for symbol in order {
            let fresh = symbols.fresh_name(symbols.name(symbol), symbol);
            if symbols[symbol].linkage != Linkage::Local && !is_anonymous(symbol) {
                symbols.declarations[symbol].link_name = symbols.link_name(symbol).map(Arc::from);
            }
            symbols.declarations[symbol].name = fresh.clone();
            symbols.by_name.insert(fresh, symbol);
        }
    }
}
