//! Regions that are closed classes of objects, which pointer analysis finds.

use clipo_analysis::Access;
use clipo_ir::{DataObject, Module, Symbol, Symbols};
use clipo_manager::map_bodies;
use clipo_td_dsa::{ClassFacts, ObjectClass, ObjectClasses};
use cranelift_codegen::ir::Inst;
use rustc_hash::FxHashSet;

use super::{Field, Fields, Touch};
use crate::contents::Encoding;
use crate::lattice::Fact;

/// The fields of a class with more data objects than this start as anything.
const MAX_DATA_IN_CLASS: usize = 64;

impl Fields {
    /// Adds the closed classes. The `private` accesses go to regions that no others reach.
    pub(super) fn add_classes(
        &mut self,
        module: &Module,
        private: &FxHashSet<(Symbol, Inst)>,
        classes: &ObjectClasses,
        assumes_written: bool,
    ) {
        let symbols = module.symbols();
        let touches_in = |function: Symbol, inst: Inst| -> Option<(ObjectClass, Touch)> {
            let access = Access::of(module.body(function)?.func(), inst)?;
            let (class, base, slack) = classes.place(function, access.address)?;
            let stride = i128::from(classes.closed(class)?.stride);
            let start = i128::from(base) + i128::from(access.offset);
            let start = start.checked_rem_euclid(stride).unwrap_or(start);
            let end = start + i128::from(slack) + i128::from(access.size);
            let touch = Touch::new(symbols, function, inst, &access);
            Some((
                class,
                if stride != 0 && end > stride { touch } else { Touch { start, end, ..touch } },
            ))
        };
        let found = map_bodies(module, module.symbols().functions(), |function, body| {
            let touches = body.insts().filter_map(|inst| touches_in(function, inst));
            touches.filter(|(_, it)| !private.contains(&(it.function, it.inst))).collect::<Vec<_>>()
        });
        let mut touches: Vec<_> = found.into_iter().flat_map(|(_, touches)| touches).collect();
        touches.sort_by_key(|&(class, _)| class);
        for group in touches.chunk_by(|a, b| a.0 == b.0) {
            let Some(class) = classes.closed(group[0].0) else { continue };
            let touches: Vec<_> = group.iter().map(|&(_, touch)| touch).collect();
            self.add_region(
                &touches,
                |touch| !touch.writes,
                |offset, encoding| {
                    let initial = initial_in_class(symbols, class, offset, encoding);
                    Field {
                        data: None,
                        offset,
                        encoding,
                        initial,
                        may_hold_garbage: class.may_read_uninitialized && !assumes_written,
                        may_be_cleared: class.has_zeros,
                    }
                },
            );
        }
    }
}

/// What the objects of `class` hold at `offset` before any store.
fn initial_in_class(
    symbols: &Symbols,
    class: &ClassFacts,
    offset: i64,
    encoding: Encoding,
) -> Fact {
    if class.data.len() > MAX_DATA_IN_CLASS {
        return Fact::Any;
    }
    let width = symbols.target().pointer_type().bits();
    let zeros = if class.has_zeros { encoding.zero() } else { Fact::Unreached };
    class.data.iter().fold(zeros, |all, &(symbol, start)| {
        let Some(data) = symbols.data(symbol) else { return all };
        let first = i128::from(offset) - i128::from(start);
        let first = first.checked_rem_euclid(class.stride.into()).unwrap_or(first);
        let size = encoding.ty.bytes();
        if overhangs(symbols, data, first, size, class.stride) {
            return Fact::Any;
        }
        let last_place = data.size.checked_sub(size.into());
        match (u64::try_from(first), last_place) {
            (Ok(first), Some(last)) if first <= last => {
                let places = (first, if class.stride == 0 { first } else { last });
                all.join(&encoding.read_each(symbols, data, places, class.stride.max(1)), width)
            }
            _ => all,
        }
    })
}

/// Whether `size` bytes at `first`, or at a later multiple of `stride`, reach past an end of `data`
/// without surely lying in another object: they take in some of its own bytes or of its padding.
fn overhangs(symbols: &Symbols, data: &DataObject, first: i128, size: u32, stride: u64) -> bool {
    let word = symbols.target().pointer_type().bytes();
    let padded = i128::from(data.size.next_multiple_of(data.align.max(word.into())));
    let size = i128::from(size);
    let starts_within =
        |from: i128, to: i128| match (first - from).checked_rem_euclid(stride.into()) {
            Some(distance) => from + distance < to,
            None => (from..to).contains(&first),
        };
    starts_within(1 - size, 0) || starts_within(i128::from(data.size) - size + 1, padded)
}
