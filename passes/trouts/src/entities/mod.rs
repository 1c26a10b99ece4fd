//! The table from entities to their users, gathered from the scans of all functions.

mod report;

use std::sync::{Arc, OnceLock};

use clipo_ir::{Item, Module, Symbol, Symbols};
use clipo_manager::{Context, Hooks, ModuleAnalysis, ReportRequest, Upkeep, map_bodies};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::Inst;

use crate::scan::FunctionUses;
use crate::users::Finding;
use crate::{Entity, Escape, EscapeCause, Site, Users};

/// The users of every entity.
#[derive(Clone, Debug)]
pub struct Trouts {
    functions: SecondaryMap<Symbol, Option<Arc<FunctionUses>>>,
    declarations: Declarations,
    /// Gathered from those two when first read, since a pipeline makes more edits than requests.
    symbols: OnceLock<SecondaryMap<Symbol, Users>>,
}

/// What the symbol table says of the users of symbols.
#[derive(Clone, Debug)]
struct Declarations {
    visible_outside: EntitySet<Symbol>,
    immutable: EntitySet<Symbol>,
    capacity: usize,
    relocs: Vec<(Symbol, Site)>,
}

impl Declarations {
    fn of(symbols: &Symbols) -> Self {
        let is_immutable = |&symbol: &Symbol| {
            symbols.is_exact(symbol) && symbols.data(symbol).is_none_or(|data| data.readonly)
        };
        let mut visible_outside = EntitySet::new();
        let mut immutable = EntitySet::new();
        visible_outside.extend(symbols.iter().filter(|&it| symbols.is_visible_outside(it)));
        immutable.extend(symbols.iter().filter(is_immutable));
        let relocs = symbols.data_objects().flat_map(|(holder, data)| {
            data.relocs().iter().map(move |it| (it.target, Site::Reloc(holder, it.offset)))
        });
        Self { visible_outside, immutable, capacity: symbols.capacity(), relocs: relocs.collect() }
    }

    /// Each symbol as it would be if nothing in the module used it.
    fn unused(&self) -> SecondaryMap<Symbol, Users> {
        let mut users = SecondaryMap::with_default(Users::NONE);
        users.resize(self.capacity);
        for (symbol, users) in users.iter_mut() {
            *users =
                Users::new(self.visible_outside.contains(symbol), self.immutable.contains(symbol));
        }
        users
    }
}

impl Trouts {
    /// All that uses `entity`.
    pub fn users(&self, entity: impl Into<Entity>) -> &Users {
        static NONE: Users = Users::NONE;
        match entity.into() {
            Entity::Symbol(symbol) => &self.symbols()[symbol],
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

    fn symbols(&self) -> &SecondaryMap<Symbol, Users> {
        self.symbols.get_or_init(|| {
            let mut users = self.declarations.unused();
            let functions = self.functions.values().flatten();
            for &(symbol, finding) in functions.flat_map(|uses| &uses.of_symbols) {
                users[symbol].add(finding);
            }
            for &(target, site) in &self.declarations.relocs {
                users[target].add(Finding::Reference(site));
                users[target].add(Finding::Escape(Escape::at(EscapeCause::Stored, site)));
            }
            users.values_mut().for_each(Users::finish);
            users
        })
    }
}

impl ModuleAnalysis for Trouts {
    const NAME: &'static str = "trouts";

    fn compute(cx: &Context<'_>) -> Self {
        let mut functions = SecondaryMap::new();
        for (function, uses) in cx.functions::<FunctionUses>().iter() {
            functions[function] = Some(uses.clone());
        }
        let declarations = Declarations::of(cx.symbols());
        let trouts = Self { functions, declarations, symbols: OnceLock::new() };
        // Whoever names the analysis, and times it, gets all of it.
        trouts.symbols();
        trouts
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let functions = || self.functions.values().flatten();
        let all =
            || self.symbols().values().chain(functions().flat_map(|uses| uses.slots.values()));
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
        // Only copies of writable data are listed as such, and the data may have become `readonly`.
        let has_changed = |symbol: Symbol| changed.binary_search(&symbol).is_ok();
        let is_any_data = changed.iter().any(|&symbol| symbols.data(symbol).is_some());
        let copies_changed_data = |uses: &Arc<FunctionUses>| uses.copied().any(has_changed);
        let stale = symbols.functions().filter(|&function| {
            has_changed(function)
                || is_any_data && self.functions[function].as_ref().is_some_and(copies_changed_data)
        });
        let scan = |function, body| Arc::new(FunctionUses::scan(symbols, function, body));
        for (function, uses) in map_bodies(module, stale, scan) {
            self.functions[function] = Some(uses);
        }
        self.declarations = Declarations::of(symbols);
        self.symbols = OnceLock::new();
    }

    fn check(&self, fresh: &Self, module: &Module) -> Result<(), String> {
        let differs = |&symbol: &Symbol| {
            self.users(symbol) != fresh.users(symbol)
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
