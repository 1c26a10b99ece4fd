//! Cells: the facts that functions share.
//!
//! There is one for each symbol, which is reached once live code can hold its address; one for each
//! parameter and result; and one for each tracked field of memory.

use clipo_analysis::returns_twice;
use clipo_ir::{Symbol, Symbols};
use cranelift_codegen::entity::{EntityRef, SecondaryMap, entity_impl};
use cranelift_codegen::ir::Signature;

/// A fact that several functions read or write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Cell(u32);
entity_impl!(Cell, "cell");

/// The cells of a function. Even with no parameters or no results it has one cell of each kind,
/// which then says only whether it is called, or returns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interface {
    function: Symbol,
    first_param: u32,
    first_result: u32,
    end: u32,
}

impl Interface {
    pub(crate) fn params(self) -> impl Iterator<Item = Cell> {
        (self.first_param..self.first_result).map(Cell)
    }

    pub(crate) fn results(self) -> impl Iterator<Item = Cell> {
        (self.first_result..self.end).map(Cell)
    }

    /// Which result `cell` is for, if any.
    pub(crate) fn result_index(self, cell: Cell) -> Option<usize> {
        (self.first_result..self.end)
            .contains(&cell.0)
            .then(|| (cell.0 - self.first_result) as usize)
    }

    /// Whether a call with `signature` runs this very body, once, with its arguments as the parameters.
    pub(crate) fn serves(self, symbols: &Symbols, signature: &Signature) -> bool {
        symbols.is_exact(self.function)
            && symbols.signature(self.function) == Some(signature)
            && !returns_twice(symbols, self.function)
    }
}

/// The numbering of the cells of symbols and functions. Those of fields come after.
#[derive(Debug)]
pub(crate) struct Layout {
    interfaces: SecondaryMap<Symbol, Option<Interface>>,
    symbol_count: usize,
    len: usize,
}

impl Layout {
    pub(crate) fn of(symbols: &Symbols) -> Self {
        let mut interfaces = SecondaryMap::with_capacity(symbols.capacity());
        let mut end = symbols.capacity() as u32;
        for function in symbols.iter() {
            let Some(signature) = symbols.signature(function) else { continue };
            let first_param = end;
            let first_result = end + signature.params.len().max(1) as u32;
            end = first_result + signature.returns.len().max(1) as u32;
            interfaces[function] = Some(Interface { function, first_param, first_result, end });
        }
        Self { interfaces, symbol_count: symbols.capacity(), len: end as usize }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The cell that says whether the program can hold the address of `symbol`.
    pub(crate) fn taken(symbol: Symbol) -> Cell {
        Cell::new(symbol.index())
    }

    /// The inverse of [`taken`](Self::taken).
    pub(crate) fn symbol_of(&self, cell: Cell) -> Option<Symbol> {
        (cell.index() < self.symbol_count).then(|| Symbol::new(cell.index()))
    }

    /// The cells of `function`, if it is defined.
    pub(crate) fn interface(&self, function: Symbol) -> Option<Interface> {
        self.interfaces[function]
    }
}
