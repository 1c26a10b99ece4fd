//! The table from entities to their users, gathered from the scans of all functions.

use std::sync::Arc;

use clipo_ir::{Item, Module, Symbol, Symbols};
use clipo_manager::{Context, Hooks, ModuleAnalysis, ReportRequest, Upkeep};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, StackSlot};
use rayon::prelude::*;

use crate::scan::FunctionUses;
use crate::users::Finding;
use crate::{Escape, EscapeCause, Site, Users, report};

/// Something that has an address. A [`Symbol`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Entity {
    /// A function, a data object or an import.
    Symbol(Symbol),
    /// A sized stack slot of a function.
    Slot(Symbol, StackSlot),
}

impl From<Symbol> for Entity {
    fn from(symbol: Symbol) -> Self {
        Self::Symbol(symbol)
    }
}

/// The users of every entity.
#[derive(Clone, Debug)]
pub struct Trouts {
    functions: SecondaryMap<Symbol, Option<Arc<FunctionUses>>>,
    symbols: SecondaryMap<Symbol, Users>,
}

impl Trouts {
    /// All that uses `entity`.
    pub fn users(&self, entity: impl Into<Entity>) -> &Users {
        static NONE: Users = Users::NONE;
        match entity.into() {
            Entity::Symbol(symbol) => &self.symbols[symbol],
            Entity::Slot(function, slot) => {
                self.functions[function].as_ref().and_then(|f| f.slots.get(slot)).unwrap_or(&NONE)
            }
        }
    }

    /// The loads, stores, atomics and indirect calls of `function` that go to no entity in sight.
    /// They can reach only those that escape.
    pub fn unattributed(&self, function: Symbol) -> &[Inst] {
        self.functions[function].as_ref().map_or(&[], |uses| &uses.unattributed)
    }

    /// The symbols that the code of `function` calls, accesses or takes the address of, with repeats.
    pub fn symbols_used_by(&self, function: Symbol) -> impl Iterator<Item = Symbol> {
        self.functions[function].iter().flat_map(|uses| &uses.of_symbols).map(|&(used, _)| used)
    }

    fn gather(
        functions: SecondaryMap<Symbol, Option<Arc<FunctionUses>>>,
        symbols: &Symbols,
    ) -> Self {
        let mut users = SecondaryMap::with_default(Users::NONE);
        users.resize(symbols.capacity());
        for symbol in symbols.iter() {
            let is_immutable =
                symbols.is_exact(symbol) && symbols.data(symbol).is_none_or(|data| data.readonly);
            users[symbol] = Users::new(symbols.is_visible_outside(symbol), is_immutable);
        }
        for &(symbol, finding) in functions.values().flatten().flat_map(|uses| &uses.of_symbols) {
            users[symbol].add(finding);
        }
        for (holder, data) in symbols.data_objects() {
            for reloc in data.relocs() {
                let site = Site::Reloc(holder, reloc.offset);
                users[reloc.target].add(Finding::Reference(site));
                users[reloc.target].add(Finding::Escape(Escape::at(EscapeCause::Stored, site)));
            }
        }
        users.values_mut().for_each(Users::finish);
        Self { functions, symbols: users }
    }
}

impl ModuleAnalysis for Trouts {
    const NAME: &'static str = "trouts";

    fn compute(cx: &Context<'_>) -> Self {
        let mut functions = SecondaryMap::new();
        for (function, uses) in cx.functions::<FunctionUses>().iter() {
            functions[function] = Some(uses.clone());
        }
        Self::gather(functions, cx.symbols())
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let functions = || self.functions.values().flatten();
        let all = || self.symbols.values().chain(functions().flat_map(|uses| uses.slots.values()));
        vec![
            ("accesses", all().map(|users| users.accesses().len() as u64).sum()),
            ("references", all().map(|users| users.references().len() as u64).sum()),
            ("unattributed", functions().map(|uses| uses.unattributed.len() as u64).sum()),
        ]
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        report::entities(self, module, request)
    }
}

impl Hooks for Trouts {
    fn delete_value(&mut self, item: Item) {
        if let Item::Function(function) = item {
            self.functions[function] = None;
        }
    }

    /// A copy has uses of its own, which `catch_up` finds.
    fn copy_value(&mut self, _from: Item, _to: Item) {}

    fn catch_up(&mut self, module: &Module, changed: &[Symbol]) {
        let symbols = module.symbols();
        let scan =
            |&f: &Symbol| Some((f, Arc::new(FunctionUses::scan(symbols, f, module.body(f)?))));
        // Only copies of writable data are listed as such, and the data may have become `readonly`.
        let copies = changed.iter().flat_map(|&symbol| self.symbols[symbol].copies());
        let mut stale: Vec<_> =
            copies.map(|copy| copy.function).chain(changed.iter().copied()).collect();
        stale.sort_unstable();
        stale.dedup();
        let scans: Vec<_> = stale.par_iter().filter_map(scan).collect();
        let mut functions = std::mem::take(&mut self.functions);
        for (function, uses) in scans {
            functions[function] = Some(uses);
        }
        *self = Self::gather(functions, symbols);
    }

    fn check(&self, fresh: &Self, module: &Module) -> Result<(), String> {
        let differs = |&symbol: &Symbol| {
            self.symbols[symbol] != fresh.symbols[symbol]
                || self.functions[symbol] != fresh.functions[symbol]
        };
        match module.symbols().iter().find(differs) {
            Some(symbol) => {
                Err(format!("the uses of or in {} are out of date", module.symbols().name(symbol)))
            }
            None => Ok(()),
        }
    }
}
