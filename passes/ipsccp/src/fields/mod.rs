//! Fields: the pieces of writable memory whose every store is known.
//!
//! A *region* is a data object whose address does not escape, or a closed class of objects from
//! pointer analysis. Its fields are disjoint byte ranges, each of the shape in which some load reads
//! it. A field has one cell for all moments and all objects, which holds what it starts with and what
//! any live store puts there.

use clipo_ir::{Module, Symbol, Symbols};
use clipo_memory::Access;
use clipo_td_dsa::{ClassFacts, ObjectClass, ObjectClasses};
use clipo_trouts::Trouts;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::Inst;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cells::Cell;
use crate::contents::Encoding;
use crate::lattice::Fact;

/// A store that may hit more fields than this is taken to fill them with anything, live or not.
const MAX_OVERWRITTEN: usize = 16;
/// The fields of a class with more data objects than this start as anything.
const MAX_DATA_IN_CLASS: usize = 64;

/// What an access has to do with fields.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// It reads or writes exactly this one.
    Field(Cell),
    /// It writes some bytes of some of these consecutive ones.
    Overwrites { first: Cell, count: u32 },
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
    /// It is an element of an array that may be read before it is written. A program may test such
    /// bytes and then use them, so they are in no range but the full one.
    may_hold_garbage: bool,
    /// A fill with zeros may cover any part of it.
    may_be_cleared: bool,
}

impl Field {
    /// What a load may find, when `stored` is what the field starts with and stores put there.
    pub(crate) fn as_loaded(&self, stored: Fact) -> Fact {
        let fact = if self.may_be_cleared { stored.with_bytes_cleared() } else { stored };
        if self.may_hold_garbage { fact.unless_range() } else { fact }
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
        let ((start, end), encoding) = (Self::EVERYWHERE, Encoding::of(access, symbols.target()));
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
        first_cell: usize,
    ) -> Self {
        let mut this = Self { first_cell, fields: Vec::new(), roles: SecondaryMap::new() };
        this.add_private_data(module, trouts);
        if let Some(classes) = classes {
            this.add_classes(module, trouts, classes);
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

    fn add_private_data(&mut self, module: &Module, trouts: &Trouts) {
        let symbols = module.symbols();
        for (symbol, data) in symbols.data_objects() {
            let users = trouts.users(symbol);
            if users.escape().is_some() || !users.is_written() {
                continue;
            }
            let touches = users.accesses().iter().map(|used| {
                let access = Access::of(module.body(used.function)?.func(), used.inst)?;
                let touch = Touch::new(symbols, used.function, used.inst, &access);
                let place = used.offset.map(i128::from).map(|at| (at, at + i128::from(used.size)));
                Some(match place.filter(|&(start, end)| start >= 0 && end <= data.size.into()) {
                    Some((start, end)) => Touch { start, end, ..touch },
                    None => touch,
                })
            });
            let Some(touches) = touches.collect::<Option<Vec<_>>>() else { continue };
            self.add_region(
                &touches,
                |_| true,
                |offset, encoding| {
                    let initial =
                        encoding.read_each(symbols, data, (offset as u64, offset as u64), 1);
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

    fn add_classes(&mut self, module: &Module, trouts: &Trouts, classes: &ObjectClasses) {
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
        // A private object has a region of its own, which no other access reaches.
        let is_private = |&(symbol, _): &(Symbol, _)| trouts.users(symbol).escape().is_none();
        let private = symbols.data_objects().filter(is_private);
        let private: FxHashSet<_> = private
            .flat_map(|(symbol, _)| trouts.users(symbol).accesses())
            .map(|used| (used.function, used.inst))
            .collect();
        let bodies: Vec<_> = module.bodies().collect();
        let mut touches: Vec<_> = (bodies.par_iter())
            .flat_map_iter(|&(f, body)| body.insts().filter_map(move |inst| touches_in(f, inst)))
            .filter(|(_, touch)| !private.contains(&(touch.function, touch.inst)))
            .collect();
        touches.par_sort_by_key(|&(class, _)| class);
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
                        may_hold_garbage: class.has_uninitialized && class.stride != 0,
                        may_be_cleared: class.has_zeros,
                    }
                },
            );
        }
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
                _ => Role::Overwrites { first: cell, count: (to - from) as u32 },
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
        let last_place = data.size.checked_sub(encoding.ty.bytes().into());
        match (u64::try_from(first), last_place) {
            (Ok(first), Some(last)) if first <= last => {
                let places = (first, if class.stride == 0 { first } else { last });
                all.join(&encoding.read_each(symbols, data, places, class.stride.max(1)), width)
            }
            _ => all,
        }
    })
}
