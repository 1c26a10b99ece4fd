//! The cells of symbols, and the globals graph as the data initializers leave it.

use clipo_analysis::{Origin, has_model, is_library_data};
use clipo_dsgraph::{AccessTypes, Cell, Flags, Graph, Label};
use clipo_ir::{Assumption, DataObject, Symbol, Symbols};
use clipo_manager::{Context, ModuleAnalysis};
use cranelift_codegen::ir::Endianness;

use crate::IndexedCell;

/// Every data object, with a field for each relocation.
#[derive(Debug)]
pub struct InitialGlobals(pub Graph);

pub(crate) fn number_flags(origin: Origin) -> Flags {
    match origin {
        Origin::Number => Flags::NUMBER,
        Origin::Literal => Flags::NUMBER | Flags::LITERAL,
        _ => Flags::FROM_OUTSIDE,
    }
}

pub(crate) fn library_cell(graph: &mut Graph) -> Cell {
    let flags = Flags::LIBRARY | Flags::MEMORY | Flags::FOLDED | Flags::OVERWRITTEN;
    graph.label(Label::Library, flags)
}

/// The address of a function, data object or import.
pub(crate) fn symbol_cell(graph: &mut Graph, symbols: &Symbols, symbol: Symbol) -> Cell {
    if let Some(data) = symbols.data(symbol) {
        let mut flags = Flags::GLOBAL | Flags::OBJECT;
        flags.set(Flags::WRITABLE, !data.readonly);
        flags.set(Flags::ESCAPED, symbols.is_visible_outside(symbol));
        if !symbols.is_exact(symbol) {
            flags |= Flags::FROM_OUTSIDE;
        }
        graph.label(Label::Data(symbol), flags)
    } else if is_library_data(symbols, symbol) {
        library_cell(graph)
    } else if symbols.is_import(symbol) && !has_model(symbols, symbol) {
        graph.add_node(Flags::FROM_OUTSIDE)
    } else {
        let cell = graph.add_node(Flags::empty());
        graph.add_function(cell, symbol);
        cell
    }
}

/// The offsets of the words whose initial bytes could be an outside address.
pub fn literal_words<'a>(
    data: &'a DataObject,
    symbols: &'a Symbols,
) -> impl Iterator<Item = u64> + 'a {
    let pointer = symbols.target().pointer_type();
    let order = symbols.target().endianness();
    let word = u64::from(pointer.bytes());
    let runs = data.byte_runs().take_while(|_| !symbols.assumes(Assumption::NoConstantAddresses));
    let offsets = runs.flat_map(move |(start, run)| {
        (start / word * word..start + run.len() as u64).step_by(word as usize)
    });
    offsets.filter(move |&offset| {
        let mut bytes = [0; 8];
        data.read_bytes(offset, &mut bytes[..word as usize]);
        if order == Endianness::Big {
            bytes[..word as usize].reverse();
        }
        offset + word <= data.size
            && Origin::of_constant(i64::from_le_bytes(bytes), pointer) != Origin::Number
    })
}

impl ModuleAnalysis for InitialGlobals {
    const NAME: &'static str = "local-dsa.globals";

    fn compute(cx: &Context<'_>) -> Self {
        let symbols = cx.symbols();
        let word = symbols.target().pointer_type().bytes();
        let mut graph = Graph::for_module(symbols);
        let library = library_cell(&mut graph);
        let held = IndexedCell::from(library).contents(&mut graph);
        graph.unify(library, held);
        for (symbol, data) in symbols.data_objects() {
            let origin = symbol_cell(&mut graph, symbols, symbol);
            let hold = |graph: &mut Graph, offset: u64, value: Cell| {
                let cell = graph.shift(origin, offset as i64);
                graph.link(cell, word as i32, AccessTypes::NONE, Some(value));
            };
            for reloc in data.relocs() {
                let target = symbol_cell(&mut graph, symbols, reloc.target);
                let target = graph.shift(target, reloc.addend);
                hold(&mut graph, reloc.offset, target);
            }
            if data.relocs().is_empty() {
                if literal_words(data, symbols).next().is_some() {
                    graph.mark(origin, Flags::HOLDS_LITERALS);
                }
            } else {
                for offset in literal_words(data, symbols) {
                    let literal = graph.add_node(number_flags(Origin::Literal));
                    hold(&mut graph, offset, literal);
                }
            }
            if data.size > data.relocs().len() as u64 * u64::from(word) {
                graph.mark(origin, Flags::HOLDS_NUMBERS);
            }
        }
        Self(graph)
    }
}
