//! Making objects, finding places in them, and reading and writing those.

use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, Type, Value};

use super::builder::{Builder, Held};
use super::dice::Feature;
use super::types::{Cell, Form, Habit, Kind, Life, Pointer, ShapeId};

/// An object or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) base: Value,
    pub(super) offset: i64,
    /// What a pointer to it would be.
    pub(super) pointer: Pointer,
    /// It may borrow from anything in scope.
    pub(super) is_own: bool,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:+}", self.base, self.offset)
    }
}

impl Place {
    pub(super) fn new(base: Value, pointer: Pointer) -> Self {
        Self { base, offset: 0, pointer, is_own: false }
    }

    pub(super) fn part(self, offset: u32, to: ShapeId) -> Self {
        Self {
            offset: self.offset + i64::from(offset),
            pointer: Pointer { to, ..self.pointer },
            ..self
        }
    }
}

impl Builder<'_> {
    /// A pointer that fits `wanted`: one in scope, a part of one, null, or a new object.
    pub(super) fn pointer(&mut self, wanted: Pointer) -> Value {
        if let Some((value, _)) = self.find_pointer(|pointer| pointer.fits(wanted))
            && (self.is_full() || self.dice().chance(70))
        {
            return value;
        }
        if let Some(place) = self.find_place(|pointer| pointer.fits(wanted), 2) {
            return self.address(place);
        }
        if wanted.nullable && (self.context.nesting > 2 || self.dice().chance(55)) {
            return self.word(0);
        }
        self.new_object(wanted)
    }

    /// Brings into scope a pointer that fits `wanted`, to an object of any storage.
    pub(super) fn new_object(&mut self, wanted: Pointer) -> Value {
        let has_room = !self.is_full() && self.context.nesting < 4;
        let (size, life) = (self.shape(wanted.to).size, wanted.life);
        if has_room && life == Life::Extent && self.dice().chance(65) {
            let slot = self.new_slot(size);
            self.construct(slot, Pointer::new(wanted.to, life));
            return slot;
        }
        if has_room && self.dice().uses(Feature::Heap, 60) {
            return self.allocate(Pointer::new(wanted.to, Life::Lasting));
        }
        let global = self.world.global(wanted, self.function.home);
        let address = self.data_address(&global.name);
        let pointer =
            Pointer { readonly: global.readonly, ..Pointer::new(wanted.to, Life::Lasting) };
        self.hold(address, Kind::Pointer(pointer));
        address
    }

    /// Initializes the memory at `address`, and brings it into scope.
    pub(super) fn construct(&mut self, address: Value, pointer: Pointer) {
        let shape = self.shape(pointer.to);
        let is_own = pointer.life == Life::Extent;
        if shape.zeroable && self.dice().uses(Feature::Copies, 20) {
            self.clear(address, shape.size);
        } else if (is_own || !shape.borrows)
            && self.dice().uses(Feature::Copies, 35)
            && let Some((from, _)) =
                self.find_pointer(|from| from.to == pointer.to && !from.nullable)
        {
            // Round a loop, a slot may be its own source.
            self.copy(address, from, shape.size, self.context.loops.is_empty());
        } else {
            self.scoped(|this| this.fill(Place { is_own, ..Place::new(address, pointer) }));
        }
        self.hold_new(address, pointer);
    }

    pub(super) fn hold_new(&mut self, value: Value, pointer: Pointer) {
        let made_in = (pointer.life == Life::Extent).then_some(self.context.extent);
        self.scope.push(Held { value, kind: Kind::Pointer(pointer), made_in });
    }

    /// Writes all of `place`.
    fn fill(&mut self, place: Place) {
        let shape = self.shape(place.pointer.to);
        match shape.form {
            Form::Cell(cell) => self.store(place, cell),
            Form::Union => {
                let word = self.number(I64);
                for offset in (0..shape.size).step_by(8) {
                    emit!(self, "store {word}, {}", place.part(offset, place.pointer.to));
                }
            }
            Form::Record(fields) => {
                fields.into_iter().for_each(|(offset, field)| self.fill(place.part(offset, field)));
            }
            Form::Array(element, 2) => {
                self.fill(place.part(0, element));
                self.fill(place.part(shape.size / 2, element));
            }
            Form::Array(..) => self.for_each_element(place, Self::fill),
        }
    }

    pub(super) fn address(&mut self, place: Place) -> Value {
        match place.offset {
            0 => place.base,
            offset => op!(self, "iadd {}, {}", place.base, self.word(offset)),
        }
    }

    /// A part of an object in scope that `accept` takes, if one of a few random descents finds it.
    pub(super) fn find_place(
        &mut self,
        accept: impl Fn(Pointer) -> bool,
        tries: u32,
    ) -> Option<Place> {
        for _ in 0..tries {
            let extent = self.context.extent;
            let (base, (pointer, is_own)) = self.find(|held| match held.kind {
                Kind::Pointer(to) if !to.nullable => Some((to, held.made_in == Some(extent))),
                _ => None,
            })?;
            // The path is settled before any code is written for it.
            let (mut path, mut to) = (Vec::new(), pointer.to);
            while !accept(Pointer { to, ..pointer }) {
                let step = match self.shape(to).form {
                    Form::Record(fields) => self.dice().pick(&fields),
                    Form::Array(element, _) => (0, element),
                    Form::Cell(_) | Form::Union => break,
                };
                path.push(step);
                to = step.1;
            }
            if accept(Pointer { to, ..pointer }) {
                let whole = Place { is_own, ..Place::new(base, pointer) };
                return Some(path.into_iter().fold(whole, |place, (offset, part)| {
                    match self.shape(place.pointer.to).form {
                        Form::Array(_, count) => {
                            let index = self.index(count);
                            self.element(place, index)
                        }
                        _ => place.part(offset, part),
                    }
                }));
            }
        }
        None
    }

    /// A place whose form `accept` takes.
    pub(super) fn find_form(
        &mut self,
        to_write: bool,
        accept: impl Fn(&Form) -> bool,
    ) -> Option<Place> {
        let shapes = self.world.types.shapes.iter();
        let fit: Vec<_> =
            shapes.filter(|(_, shape)| accept(&shape.form)).map(|(id, _)| id).collect();
        self.find_place(|pointer| fit.contains(&pointer.to) && !(to_write && pointer.readonly), 4)
    }

    /// The element shape, the count and the stride of an array.
    pub(super) fn elements(&self, array: Place) -> (ShapeId, u32, u32) {
        let shape = self.shape(array.pointer.to);
        match shape.form {
            Form::Array(element, count) => (element, count, shape.size / count),
            _ => (array.pointer.to, 1, shape.size),
        }
    }

    /// One element for each `index` in range, counted from the start or back from the end.
    pub(super) fn element(&mut self, array: Place, index: Value) -> Place {
        let (element, count, stride) = self.elements(array);
        let mut first = array.part(0, element);
        let distance = match self.dice().below(6) {
            0 if stride.is_power_of_two() => {
                op!(self, "ishl {index}, {}", self.word(stride.ilog2()))
            }
            1 => {
                // Narrow arithmetic that wraps on the way.
                let narrow = op!(self, "ireduce.i32 {index}");
                let far = op!(self, "iadd {narrow}, {}", self.constant(I32, 0x7fff_ffff));
                let scaled = op!(self, "imul {far}, {}", self.constant(I32, stride.into()));
                let excess = self.constant(I32, 0x7fff_ffff * i64::from(stride));
                op!(self, "uextend.i64 {}", op!(self, "isub {scaled}, {excess}"))
            }
            2 => {
                let end = self.address(array.part(count * stride, element));
                first = Place { base: end, offset: 0, ..first };
                op!(self, "imul {}, {}", op!(self, "bnot {index}"), self.word(stride))
            }
            _ => op!(self, "imul {index}, {}", self.word(stride)),
        };
        let (x, y) = self.dice().pick(&[(first.base, distance), (distance, first.base)]);
        Place { base: op!(self, "iadd {x}, {y}"), ..first }
    }

    /// Loops over an array, by index or by a pointer that moves up or down.
    pub(super) fn for_each_element(&mut self, array: Place, visit: impl FnOnce(&mut Self, Place)) {
        let (element, count, stride) = self.elements(array);
        let (start, end) = (array.part(0, element), array.part(count * stride, element));
        let (from, to, step) = match self.dice().below(4) {
            0 => (start, end, i64::from(stride)),
            1 => (end, start, -i64::from(stride)),
            _ => {
                let (from, to) = (self.word(0), self.word(count));
                return self.count(from, to, 1, count, |this, index| {
                    let place = this.element(array, index);
                    visit(this, place);
                });
            }
        };
        let (from, to) = (self.address(from), self.address(to));
        self.count(from, to, step, count, |this, base| {
            visit(this, Place { base, offset: step.min(0), ..start });
        });
    }

    fn flags(&mut self) -> &'static str {
        self.dice().pick(&["notrap ", "notrap ", "notrap ", ""])
    }

    pub(super) fn store(&mut self, place: Place, cell: Cell) {
        let value =
            self.supply(cell.borrowing(if place.is_own { Life::Extent } else { Life::Lasting }));
        match cell.ty() {
            ty @ (I8 | I16 | I32) if self.dice().chance(15) => {
                let wide = self.convert(value, ty, I64);
                emit!(self, "istore{} {}{wide}, {place}", ty.bits(), self.flags());
            }
            I8 | I16 | I32 | I64 if self.dice().uses(Feature::Atomics, 25) => {
                let address = self.address(place);
                emit!(self, "atomic_store {value}, {address}");
            }
            _ => emit!(self, "store {}{value}, {place}", self.flags()),
        }
    }

    /// Reads and writes a word in one atomic step.
    pub(super) fn exchange(&mut self) -> Option<()> {
        let (place, cell) =
            self.find_cell(true).filter(|(_, cell)| matches!(cell.ty(), I8 | I16 | I32 | I64))?;
        let (address, new) = (self.address(place), self.supply(cell.borrowing(Life::Lasting)));
        let old = match cell.kind {
            Kind::Number(ty) if self.dice().chance(40) => {
                op!(self, "atomic_cas {address}, {}, {new}", self.habitual_number(ty, cell.habit))
            }
            Kind::Number(ty) => {
                let operation = self.dice().pick(AtomicRmwOp::all());
                op!(self, "atomic_rmw.{ty} {operation} {address}, {new}")
            }
            _ => op!(self, "atomic_rmw.i64 xchg {address}, {new}"),
        };
        self.receive(cell.borrowing(Life::Extent), old);
        Some(())
    }

    pub(super) fn load(&mut self, place: Place, cell: Cell) {
        let (cell, value) = match cell.ty() {
            ty @ (I8 | I16 | I32) if self.dice().chance(25) => {
                let sign = self.dice().pick(&['s', 'u']);
                let suffix = if ty == I32 { "" } else { ".i64" };
                let value = op!(self, "{sign}load{}{suffix} {}{place}", ty.bits(), self.flags());
                (Cell::plain(Kind::Number(I64)), value)
            }
            ty @ (I8 | I16 | I32 | I64) if self.dice().uses(Feature::Atomics, 20) => {
                (cell, op!(self, "atomic_load.{ty} {}", self.address(place)))
            }
            ty => (cell, op!(self, "load.{ty} {}{place}", self.flags())),
        };
        self.receive(cell.borrowing(place.pointer.life.max(Life::Caller)), value);
    }

    /// Reads a vector from a union, with its lanes extended or not, and perhaps stores it there.
    pub(super) fn access_lanes(&mut self) -> Option<()> {
        let place = self.find_form(false, |form| matches!(form, Form::Union))?;
        let words = self.shape(place.pointer.to).size / 8;
        let from = place.part(8 * self.dice().below(words), place.pointer.to);
        let (lanes, ty) = self.dice().pick(&[("8x8", I16), ("16x4", I32), ("32x2", I64)]);
        let count = 16 / ty.bytes();
        let vector = match self.dice().pick(&["uload", "sload", "load"]) {
            "load" if words > 1 => op!(self, "load.{ty}x{count} {}{place}", self.flags()),
            "sload" => op!(self, "sload{lanes} {}{from}", self.flags()),
            _ => op!(self, "uload{lanes} {}{from}", self.flags()),
        };
        if words > 1 && !place.pointer.readonly && self.dice().chance(40) {
            emit!(self, "store {}{vector}, {place}", self.flags());
        }
        let lane = op!(self, "extractlane {vector}, {}", self.dice().below(count));
        self.receive(Cell::plain(Kind::Number(ty)), lane);
        Some(())
    }

    /// A cell of an object in scope. A union has one of each width at each offset.
    pub(super) fn find_cell(&mut self, to_write: bool) -> Option<(Place, Cell)> {
        let place = self.find_form(to_write, |form| matches!(form, Form::Cell(_) | Form::Union))?;
        let shape = self.shape(place.pointer.to);
        if let Form::Cell(cell) = shape.form {
            return Some((place, cell));
        }
        let ty: Type = self.dice().pick(&[I8, I16, I32, I64]);
        let offset = self.dice().below(shape.size / ty.bytes()) * ty.bytes();
        let habit = self.dice().pick(&[Habit::Anything, Habit::Constant(0x0102_0304_0506_0708)]);
        Some((
            place.part(offset, place.pointer.to),
            Cell { habit, ..Cell::plain(Kind::Number(ty)) },
        ))
    }

    /// Adds all the numbers in `place` to the checksum.
    pub(super) fn observe_all(&mut self, place: Place) {
        match self.shape(place.pointer.to).form {
            Form::Cell(Cell { kind: Kind::Number(ty), .. }) => {
                let value = op!(self, "load.{ty} notrap {place}");
                self.observe(value, ty);
            }
            Form::Cell(cell) => self.load(place, cell),
            Form::Union => {
                let value = op!(self, "load.i64 notrap {place}");
                self.observe(value, I64);
            }
            Form::Record(fields) => {
                for (offset, field) in fields {
                    self.observe_all(place.part(offset, field));
                }
            }
            Form::Array(..) => self.for_each_element(place, Self::observe_all),
        }
    }
}
