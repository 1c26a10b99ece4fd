//! Regions that are single data objects, whose address goes only to accesses, copies and fills.

use clipo_analysis::{Access, LibraryCall, int_constant};
use clipo_ir::{DataObject, Module, Symbol};
use clipo_trouts::{EscapeCause, Trouts, Use, UseKind, Users};
use cranelift_codegen::ir::Inst;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Field, Fields, Touch};
use crate::lattice::Fact;
use crate::uses::Uses;

/// An object that more calls than this write has no fields.
const MAX_COPIES: usize = 64;

/// The bytes `start..end`, which a copy or fill may write.
struct BlockWrite {
    start: i128,
    end: i128,
    /// It writes all of them, with zeros.
    clears: bool,
}

impl BlockWrite {
    fn of(module: &Module, copy: &Use) -> Option<Self> {
        let body = module.body(copy.function)?;
        let number = |value| int_constant(body.func(), value);
        let (length, byte) = match LibraryCall::of(module.symbols(), body, copy.inst)? {
            LibraryCall::Copy { length, .. } => (number(length), None),
            LibraryCall::Fill { byte, length, .. } => (number(length), number(byte)),
            _ => return None,
        };
        let start = i128::from(copy.offset?);
        Some(match length.filter(|&length| length >= 0) {
            Some(length) => {
                Self { start, end: start + i128::from(length), clears: byte == Some(0) }
            }
            None => Self { start, end: i128::MAX, clears: false },
        })
    }
}

impl Fields {
    /// Adds the private objects that something writes, and gives their accesses.
    pub(super) fn add_private_data(
        &mut self,
        module: &Module,
        trouts: &Trouts,
    ) -> FxHashSet<(Symbol, Inst)> {
        let mut accesses = FxHashSet::default();
        let mut uses = FxHashMap::default();
        // A copy returns the address that it wrote to.
        let mut drops_result = |copy: &Use| {
            module.body(copy.function).is_some_and(|body| {
                let uses = uses.entry(copy.function).or_insert_with(|| Uses::of(body));
                body.func().dfg.inst_results(copy.inst).iter().all(|&value| uses.counts[value] == 0)
            })
        };
        for (symbol, data) in module.symbols().data_objects() {
            let users = trouts.users(symbol);
            let writes = || users.copies().iter().filter(|copy| copy.kind == UseKind::Store);
            if users.is_written()
                && !data.readonly
                && users.escape().is_none_or(|escape| escape.cause == EscapeCause::Copied)
                && writes().count() <= MAX_COPIES
                && writes().all(&mut drops_result)
                && let Some(blocks) =
                    writes().map(|c| BlockWrite::of(module, c)).collect::<Option<Vec<_>>>()
                && let Some(touches) = touches(module, data, users)
            {
                accesses.extend(touches.iter().map(|touch| (touch.function, touch.inst)));
                self.add_object(module, (symbol, data), &touches, &blocks);
            }
        }
        accesses
    }

    fn add_object(
        &mut self,
        module: &Module,
        (symbol, data): (Symbol, &DataObject),
        touches: &[Touch],
        blocks: &[BlockWrite],
    ) {
        let symbols = module.symbols();
        let width = symbols.target().pointer_type().bits();
        self.add_region(
            touches,
            |_| true,
            |offset, encoding| {
                let start = i128::from(offset);
                let end = start + i128::from(encoding.ty.bytes());
                let mut initial =
                    encoding.read_each(symbols, data, (offset as u64, offset as u64), 1);
                for block in blocks.iter().filter(|block| block.start < end && start < block.end) {
                    let is_cleared = block.clears && block.start <= start && end <= block.end;
                    initial =
                        initial.join(&if is_cleared { encoding.zero() } else { Fact::Any }, width);
                }
                Field {
                    data: Some(symbol),
                    offset,
                    encoding,
                    initial,
                    may_hold_garbage: false,
                    may_be_cleared: false,
                }
            },
        );
    }
}

fn touches(module: &Module, data: &DataObject, users: &Users) -> Option<Vec<Touch>> {
    let touch = |used: &Use| {
        let access = Access::of(module.body(used.function)?.func(), used.inst)?;
        let anywhere = Touch::new(module.symbols(), used.function, used.inst, &access);
        let place = used.offset.map(i128::from).map(|at| (at, at + i128::from(used.size)));
        let place = place.filter(|&(start, end)| start >= 0 && end <= data.size.into());
        Some(place.map_or(anywhere, |(start, end)| Touch { start, end, ..anywhere }))
    };
    users.accesses().iter().map(touch).collect()
}
