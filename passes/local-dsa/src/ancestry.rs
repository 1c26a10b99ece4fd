//! How the three phases survive transforms: graphs stay as they are, and a copy is answered for by
//! what it was copied from. Classes and SCCs keep their leaders, deleted or not.

use clipo_analysis::{Access, Pointer};
use clipo_dsgraph::{Cell, Flags, Graph};
use clipo_ir::{Item, Module, Symbol};
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;

/// What each copy stands for in the analysed module.
#[derive(Clone, Debug, Default)]
pub struct Ancestry {
    /// `None` for a deleted symbol.
    symbols: FxHashMap<Symbol, Option<Symbol>>,
    values: FxHashMap<Symbol, FxHashMap<Value, Value>>,
}

impl Ancestry {
    /// The symbol whose facts hold for `symbol`, unless that was deleted.
    pub fn symbol(&self, symbol: Symbol) -> Option<Symbol> {
        self.symbols.get(&symbol).copied().unwrap_or(Some(symbol))
    }

    /// The value whose facts hold for `value` of `function`.
    pub fn value(&self, function: Symbol, value: Value) -> Value {
        self.values.get(&function).and_then(|copies| copies.get(&value)).copied().unwrap_or(value)
    }

    /// Forgets an item. A value's number is never used again, so only a copy leaves anything to drop.
    pub fn delete(&mut self, item: Item) {
        match item {
            Item::Value(function, value) => {
                self.values.get_mut(&function).and_then(|copies| copies.remove(&value));
            }
            Item::Function(symbol) | Item::Data(symbol) => {
                self.symbols.insert(symbol, None);
                self.values.remove(&symbol);
            }
            _ => {}
        }
    }

    /// Learns of a copy. One from another function stays unknown, since their graphs differ.
    pub fn copy(&mut self, from: Item, to: Item) {
        match (from, to) {
            (Item::Value(function, from), Item::Value(same, to)) if function == same => {
                let original = self.value(function, from);
                self.values.entry(function).or_default().insert(to, original);
            }
            (Item::Function(from), Item::Function(to)) | (Item::Data(from), Item::Data(to)) => {
                self.symbols.insert(to, self.symbol(from));
                if let Some(copies) = self.values.get(&from).cloned() {
                    self.values.insert(to, copies);
                }
            }
            _ => {}
        }
    }
}

/// Fails if `graph` calls a node private although the code shows that a value of another node
/// points into the same object.
pub fn check_private_nodes(
    module: &Module,
    function: Symbol,
    graph: &Graph,
    cell_of: impl Fn(Value) -> Option<Cell>,
) -> Result<(), String> {
    let Some(body) = module.body(function) else { return Ok(()) };
    let is_private = |node| {
        let flags = graph.flags(node);
        flags.contains(Flags::OBJECT)
            && !flags.intersects(Flags::INCOMPLETE | Flags::SHARED | Flags::EXPOSED)
    };
    let mut first_by_base = FxHashMap::default();
    for access in body.insts().filter_map(|inst| Access::of(body.func(), inst)) {
        let Some(cell) = cell_of(access.address) else { continue };
        let value = access.address;
        let node = graph.root(cell.node);
        let &mut (first, first_node) =
            first_by_base.entry(Pointer::of(body, value).base).or_insert((value, node));
        if node != first_node && is_private(node) && is_private(first_node) {
            let name = module.symbols().name(function);
            return Err(format!("in {name}, {first} and {value} point into different objects"));
        }
    }
    Ok(())
}
