//! How the result follows transforms, and how a kept one is checked.

use clipo_analysis::{Access, Base, Pointer};
use clipo_ir::{Body, Callee, Item, Module, Symbol};
use clipo_manager::{Hooks, map_bodies};

use crate::{Alias, Location, TdDsa};

/// How many later accesses each is compared with, when a kept result is checked.
const NEIGHBOURS: usize = 64;

impl Hooks for TdDsa {
    fn delete_value(&mut self, item: Item) {
        self.ancestry.delete(item);
    }

    fn copy_value(&mut self, from: Item, to: Item) {
        self.ancestry.copy(from, to);
    }

    fn catch_up(&mut self, module: &Module, changed: &[Symbol]) {
        self.global_callees = Default::default();
        self.rewritten.extend(changed.iter().copied());
        let has_lost_call = |function, body: &Body| {
            let calls = body.insts().filter_map(|inst| body.call(inst));
            let mut targets = calls.map(|call| call.callee);
            targets.any(|callee| matches!(callee, Callee::Indirect(value) if self.target(function, value).is_none()))
        };
        self.has_lost_calls = self.has_lost_calls
            || map_bodies(module, changed.iter().copied(), has_lost_call)
                .iter()
                .any(|found| found.1);
    }

    /// Either result may be the finer one, so a claim is refuted only by what is certain: that two
    /// accesses have one address, or that an instruction names a symbol.
    fn check(&self, fresh: &Self, module: &Module) -> Result<(), String> {
        let bodies: Vec<_> = module.bodies().collect();
        let faults = clipo_ir::parallel::map(&bodies, 1, |&(function, body)| {
            let claim = (self.check_aliases(fresh, module, function, body))
                .or_else(|| self.check_symbols(module, function, body))?;
            Some(format!("in {}, {claim}", module.symbols().name(function)))
        });
        faults.into_iter().flatten().next().map_or(Ok(()), Err)
    }
}

impl TdDsa {
    fn check_aliases(
        &self,
        fresh: &Self,
        module: &Module,
        function: Symbol,
        body: &Body,
    ) -> Option<String> {
        let [kept, fresh] =
            [self, fresh].map(|analysis| analysis.function(module.symbols(), function, body));
        let accesses = body.insts().filter_map(|inst| Access::of(body.func(), inst));
        let locations: Vec<_> = accesses.map(Location::from).collect();
        let later = |at: usize| locations[at + 1..].iter().take(NEIGHBOURS);
        let mut pairs =
            locations.iter().enumerate().flat_map(|(at, &a)| later(at).map(move |&b| (a, b)));
        let (a, b) = pairs.find(|&(a, b)| {
            fresh.alias(a, b) == Alias::Must && kept.graph_keeps_apart(a.address, b.address)
        })?;
        Some(format!("{} and {} point into different objects", a.address, b.address))
    }

    fn check_symbols(&self, module: &Module, function: Symbol, body: &Body) -> Option<String> {
        let symbols = module.symbols();
        let named = |value| match Pointer::of(body, value).base {
            Base::Symbol(symbol) => Some(symbol),
            _ => None,
        };
        // Code that cannot run may do anything, and only the entry block surely can.
        let layout = &body.func().layout;
        layout.block_insts(layout.entry_block()?).find_map(|inst| {
            if let Some(Callee::Indirect(value)) = body.call(inst).map(|call| call.callee) {
                let callee = named(value)?;
                let callees = self.callees(function, value);
                let is_left_out = callees.is_complete
                    && !callees.known.is_empty()
                    && !callees.known.contains(&callee);
                return is_left_out.then(|| format!("{value} cannot be {}", symbols.name(callee)));
            }
            let access = Access::of(body.func(), inst)?;
            let data = named(access.address)
                .filter(|&data| symbols.data(data).is_some_and(|data| !data.readonly))?;
            let is_left_out = access.writes() && !self.modref_data(function, data).modifies;
            is_left_out.then(|| format!("nothing writes {}", symbols.name(data)))
        })
    }
}
