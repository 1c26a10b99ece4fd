//! Fields: the pieces of writable memory whose every store is known.
//!
//! A *region* is a data object whose address does not escape, or a closed class of objects from
//! pointer analysis. Its fields are disjoint byte ranges, each of the shape in which some load reads
//! it. A field has one cell for all moments and all objects, which holds what it starts with and what
//! any live store puts there.

mod classes;
mod private;

use clipo_analysis::Access;
use clipo_ir::{Module, Symbol, Symbols};
use clipo_td_dsa::ObjectClasses;
use clipo_trouts::Trouts;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::Inst;
use rustc_hash::FxHashMap;

use crate::cells::Cell;
use crate::contents::Encoding;
use crate::lattice::Fact;

/// A store that may hit more fields than this is taken to fill them with anything, live or not.
const MAX_OVERWRITTEN: usize = 16;

/// What an access has to do with fields.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// It reads or writes exactly this one.
    Field(Cell),
    /// It writes some bytes of some of these consecutive ones.
    /// If it `covers` them, it writes every byte of each.
    Overwrites { first: Cell, count: u32, covers: bool },
}

impl Role {
    pub(crate) fn field(self) -> Option<Cell> {
        match self {
            Self::Field(cell) => Some(cell),
            Self::Overwrites { .. } => None,
        }
    }
}

/// Some bytes of a region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    /// The data object, if the region is one.
    pub(crate) data: Option<Symbol>,
    pub(crate) offset: i64,
    pub(crate) encoding: Encoding,
    pub(crate) initial: Fact,
    /// It may be read before it is written. Such a load can be replaced by the one value that is ever
    /// stored, but if it stays, its bytes are in no range.
    may_hold_garbage: bool,
    /// A fill with zeros may cover any part of it.
    may_be_cleared: bool,
}

impl Field {
    /// What a load may find, when `stored` is what the field starts with and stores put there.
    pub(crate) fn as_loaded(&self, stored: Fact) -> Fact {
        let fact = if self.may_be_cleared { stored.with_bytes_cleared() } else { stored };
        if self.may_hold_garbage { fact.or_garbage() } else { fact }
    }
}

/// The fields of a module.
#[derive(Debug)]
pub(crate) struct Fields {
    first_cell: usize,
    fields: Vec<Field>,
    roles: SecondaryMap<Symbol, FxHashMap<Inst, Role>>,
}

/// An access to a region, somewhere within the bytes `start..end`.
#[derive(Clone, Copy)]
struct Touch {
    function: Symbol,
    inst: Inst,
    start: i128,
    end: i128,
    encoding: Encoding,
    writes: bool,
}

impl Touch {
    const EVERYWHERE: (i128, i128) = (i128::MIN / 2, i128::MAX / 2);

    fn new(symbols: &Symbols, function: Symbol, inst: Inst, access: &Access) -> Self {
        let (start, end) = Self::EVERYWHERE;
        let encoding = Encoding::of(access, symbols.target());
        Self { function, inst, start, end, encoding, writes: access.writes() }
    }

    fn is_exact(&self) -> bool {
        self.end - self.start == self.encoding.ty.bytes().into()
    }
}

impl Fields {
    /// Finds the fields, and numbers their cells from `first_cell` on.
    pub(crate) fn find(
        module: &Module,
        trouts: &Trouts,
        classes: Option<&ObjectClasses>,
        assumes_written: bool,
        first_cell: usize,
    ) -> Self {
        let mut this = Self { first_cell, fields: Vec::new(), roles: SecondaryMap::new() };
        let private = this.add_private_data(module, trouts);
        if let Some(classes) = classes {
            this.add_classes(module, &private, classes, assumes_written);
        }
        this
    }

    pub(crate) fn role(&self, function: Symbol, inst: Inst) -> Option<Role> {
        self.roles[function].get(&inst).copied()
    }

    pub(crate) fn get(&self, cell: Cell) -> Option<&Field> {
        self.fields.get(cell.index().checked_sub(self.first_cell)?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Cell, &Field)> {
        (self.first_cell..).map(Cell::new).zip(&self.fields)
    }

    /// The fields of a [`Role::Overwrites`].
    pub(crate) fn run(&self, first: Cell, count: u32) -> impl Iterator<Item = (Cell, Encoding)> {
        let fields = &self.fields[first.index() - self.first_cell..][..count as usize];
        (first.index()..).map(Cell::new).zip(fields.iter().map(|field| field.encoding))
    }

    /// Adds a field for as many of the exact `touches` that `are_worth` one as fit side by side.
    fn add_region(
        &mut self,
        touches: &[Touch],
        are_worth: impl Fn(&Touch) -> bool,
        make: impl Fn(i64, Encoding) -> Field,
    ) {
        let mut shapes: Vec<_> = touches.iter().filter(|t| t.is_exact() && are_worth(t)).collect();
        shapes.sort_by_key(|touch| (touch.end, -touch.start, touch.writes));
        shapes.dedup_by(|later, kept| later.start < kept.end);
        let first = self.fields.len();
        self.fields.extend(shapes.iter().map(|shape| make(shape.start as i64, shape.encoding)));
        // For each field, the end of the longest run of lost fields that starts there.
        let mut lost_until = vec![0; shapes.len()];
        for touch in touches {
            let from = shapes.partition_point(|shape| shape.end <= touch.start);
            let to = shapes.partition_point(|shape| shape.start < touch.end);
            let cell = Cell::new(self.first_cell + first + from);
            let role = match shapes[from..to] {
                [] => continue,
                [shape]
                    if (shape.start, shape.end, shape.encoding)
                        == (touch.start, touch.end, touch.encoding) =>
                {
                    Role::Field(cell)
                }
                _ if !touch.writes => continue,
                _ if to - from > MAX_OVERWRITTEN => {
                    lost_until[from] = to.max(lost_until[from]);
                    continue;
                }
                _ => {
                    let spans =
                        touch.start <= shapes[from].start && shapes[to - 1].end <= touch.end;
                    let covers = spans && touch.is_exact();
                    Role::Overwrites { first: cell, count: (to - from) as u32, covers }
                }
            };
            self.roles[touch.function].insert(touch.inst, role);
        }
        let mut end = 0;
        for (index, field) in self.fields[first..].iter_mut().enumerate() {
            end = lost_until[index].max(end);
            if index < end {
                field.initial = Fact::Any;
            }
        }
    }
}
