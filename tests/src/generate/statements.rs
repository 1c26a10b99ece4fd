//! The choice of the next statement.

use super::builder::Builder;
use super::dice::Feature;
use super::objects::Place;
use super::types::{Cell, Form, Kind, Life, Pointer};

impl Builder<'_> {
    /// Writes from one to `most` statements, as far as there is room.
    pub(super) fn statements(&mut self, most: u32) {
        for _ in 0..self.dice().between(1, most) {
            if !self.is_full() || self.dice().chance(50) {
                self.statement();
            }
        }
    }

    pub(super) fn statement(&mut self) {
        if (0..8).all(|_| self.try_statement().is_none()) {
            self.declare_object();
        }
    }

    /// Gives `None` if the program lacks the feature or the values that the chosen statement needs.
    fn try_statement(&mut self) -> Option<()> {
        let may_nest = self.context.nesting < 3 && !self.is_full();
        let may_loop = may_nest && self.context.loops.len() < 2;
        if self.dice().uses(Feature::Hosted, 20) {
            return self.hosted_statement(may_loop);
        }
        let roll = self.dice().below(100);
        let has = |feature| self.world.dice.has(feature);
        match roll {
            0..4 if has(Feature::Atomics) => self.exchange()?,
            4..7 if has(Feature::Unions) => self.access_lanes()?,
            7..11 | 17..22 if !self.context.roots.is_empty() => self.touch_managed()?,
            11..14 | 37..40 if may_nest && has(Feature::Collector) => self.use_managed_object(),
            14..17 if may_loop && has(Feature::Unions) => self.scan()?,
            0..17 => self.find_cell(false).map(|(place, cell)| self.load(place, cell))?,
            17..32 => self.find_cell(true).map(|(place, cell)| self.store(place, cell))?,
            32..37 => self.store_then_reload()?,
            37..43 => self.arithmetic(),
            43..58 => self.call()?,
            58..61 if may_nest => self.declare_object(),
            61..63 => self.choose_pointer()?,
            63..65 => self.point_into_object()?,
            65..69 if has(Feature::Disguises) => self.launder()?,
            69..73 if has(Feature::Copies) => self.overwrite()?,
            73..75 if has(Feature::Sorting) => self.sort()?,
            75..78 if may_nest && has(Feature::Heap) => self.use_heap_object(),
            78..82 if may_nest => self.branch(),
            82 if may_nest => self.switch(),
            83..87 if may_nest => self.test_for_null()?,
            87..90 => self.leave_early()?,
            90..92 if may_nest => self.lend()?,
            92..95 if may_loop => self.repeat(),
            95..97 if may_loop => self.walk()?,
            97..99 if may_loop => self.visit_array()?,
            99 if may_loop && has(Feature::Tangles) => self.tangle(),
            _ => return None,
        }
        Some(())
    }

    pub(super) fn declare_object(&mut self) {
        let to = self.world.types.any_shape(&mut self.world.dice);
        let readonly = self.dice().chance(10);
        self.new_object(Pointer { readonly, ..Pointer::new(to, Life::Extent) });
    }

    /// Two accesses of one place with something between them: what forwarding and dead stores look for.
    fn store_then_reload(&mut self) -> Option<()> {
        let (place, cell) = self.find_cell(true)?;
        let access = |this: &mut Self, writes| {
            if writes { this.store(place, cell) } else { this.load(place, cell) }
        };
        let (first, second) = (self.dice().chance(75), self.dice().chance(25));
        access(self, first);
        if self.context.nesting < 3 && self.dice().chance(25) {
            self.slow_path();
        } else if self.dice().chance(50) || self.call().is_none() {
            self.statements(2);
        }
        access(self, second);
        Some(())
    }

    fn choose_pointer(&mut self) -> Option<()> {
        let (p, pointer) = self.find_pointer(|_| true)?;
        let pointer = Pointer { life: self.dice().pick(&[pointer.life, Life::Extent]), ..pointer };
        let chosen = op!(self, "select {}, {p}, {}", self.condition(), self.pointer(pointer));
        self.hold(chosen, Kind::Pointer(pointer));
        Some(())
    }

    fn point_into_object(&mut self) -> Option<()> {
        let to = self.world.types.any_shape(&mut self.world.dice);
        let place = self.find_place(|pointer| pointer.to == to, 4)?;
        let address = self.address(place);
        self.hold(address, Kind::Pointer(place.pointer));
        Some(())
    }

    fn test_for_null(&mut self) -> Option<()> {
        let (value, pointer) = self.find_pointer(|pointer| pointer.nullable)?;
        self.when(value, |this| {
            this.hold(value, Kind::Pointer(Pointer { nullable: false, ..pointer }));
            this.statements(3);
        });
        Some(())
    }

    fn visit_array(&mut self) -> Option<()> {
        let array = self.find_form(false, |form| matches!(form, Form::Array(..)))?;
        self.for_each_element(array, |this, element| {
            let address = this.address(element);
            this.hold(address, Kind::Pointer(element.pointer));
            this.statements(3);
        });
        Some(())
    }

    /// Lets an older object borrow a younger one for a while, then puts back what it held.
    fn lend(&mut self) -> Option<()> {
        let borrows =
            |cell: &Cell| matches!(cell.kind, Kind::Pointer(to) if to.life == Life::Caller);
        let place =
            self.find_form(true, |form| matches!(form, Form::Cell(cell) if borrows(cell)))?;
        let Form::Cell(cell) = self.shape(place.pointer.to).form else { return None };
        let old = op!(self, "load.{} {place}", cell.ty());
        self.extent(|this| {
            this.context.may_throw = false;
            this.store(Place { is_own: true, ..place }, cell);
            this.statements(2);
            this.call();
        });
        emit!(self, "store {old}, {place}");
        Some(())
    }
}
