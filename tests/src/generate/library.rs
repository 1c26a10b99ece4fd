//! Code that uses the C library: allocation, copies, sorting and text.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::{I8, I32, I64};

use super::builder::{Builder, list};
use super::dice::Feature;
use super::objects::Place;
use super::types::{Cell, Form, Kind, Life, Pointer, ShapeId};
use super::world::{Home, Role};
use crate::exceptions::THROW;

/// The bytes that an allocator hands out before it turns to `malloc`.
const ARENA: u32 = 400;

impl Builder<'_> {
    /// Calls a function of the library, now and then through its address.
    pub(super) fn call_library(&mut self, name: &str, args: &[Value]) -> Vec<Value> {
        let (results, signature) = match name {
            "malloc" => (1, "(i64) -> i64"),
            "calloc" | "realloc" => (1, "(i64, i64) -> i64"),
            "free" => (0, "(i64)"),
            "memcpy" | "memmove" => (1, "(i64, i64, i64) -> i64"),
            "memset" => (1, "(i64, i32, i64) -> i64"),
            "qsort" => (0, "(i64, i64, i64, i64)"),
            "snprintf" => (1, "(i64, i64, i64, i64) -> i32"),
            "strtoull" => (1, "(i64, i64, i32) -> i64"),
            "_setjmp" => (1, "(i64) -> i32"),
            "longjmp" => (0, "(i64, i32)"),
            _ => (0, "(i64, i64)"),
        };
        let convention = if name == THROW { "tail" } else { "system_v" };
        let signature = format!("{} {convention}", signature.replace("i32", self.world.c_int()));
        let callee = self.function_ref(&format!("%{name}"), &signature);
        if name == "_setjmp" || !self.dice().uses(Feature::FunctionPointers, 6) {
            return self.define_many(results, &format!("call {callee}({})", list(args)));
        }
        let (signature, callee) =
            (self.entity("sig", signature), op!(self, "func_addr.i64 {callee}"));
        self.define_many(results, &format!("call_indirect {signature}, {callee}({})", list(args)))
    }

    /// Brings a new heap object into scope.
    pub(super) fn allocate(&mut self, pointer: Pointer) -> Value {
        let shape = self.shape(pointer.to);
        let size = self.word(shape.size);
        if shape.zeroable && self.dice().chance(25) {
            let one = self.word(1);
            let object = self.call_library("calloc", &[one, size])[0];
            self.hold_new(object, pointer);
            return object;
        }
        let object = if self.dice().uses(Feature::Allocators, 80) {
            let arena = pointer.life == Life::Lasting && self.dice().chance(50);
            op!(self, "call {}({size})", self.helper(Role::Allocate { arena }))
        } else {
            self.call_library("malloc", &[size])[0]
        };
        if self.dice().chance(20) {
            emit!(self, "trapz {object}, user1");
        }
        self.construct(object, pointer);
        object
    }

    pub(super) fn write_allocator(&mut self, arena: bool) {
        let [entry, fits, full] = [(); 3].map(|()| self.new_block());
        let (size, name) = (self.start(entry, &[I64])[0], self.function.name.clone());
        if arena {
            // The first word counts the bytes in use.
            let data = format!("{name}_arena");
            let definition = format!(";! data {data} size={} align=8\n", ARENA + 8);
            self.world.define(&data, self.home(), &definition);
            let arena = self.data_address(&data);
            let used = op!(self, "load.i64 {arena}");
            let end = op!(self, "iadd {}, {}", op!(self, "iadd {used}, {size}"), self.word(7));
            let end = op!(self, "band {end}, {}", self.word(-8));
            emit!(
                self,
                "brif {}, {fits}, {full}",
                op!(self, "icmp ule {end}, {}", self.word(ARENA))
            );
            self.start(fits, &[]);
            emit!(self, "store {end}, {arena}");
            emit!(
                self,
                "return {}",
                op!(self, "iadd {}, {}", op!(self, "iadd {arena}, {used}"), self.word(8))
            );
            self.start(full, &[]);
        } else if self.home() == Home::Local && self.dice().chance(50) {
            self.world.declare_model(&name, "allocates(uninitialized) size(0)");
        }
        emit!(self, "return {}", self.call_library("malloc", &[size])[0]);
    }

    /// Allocates an object, uses it, perhaps moves it and uses it again, and frees it.
    pub(super) fn use_heap_object(&mut self) {
        let to = self.world.types.any_shape(&mut self.world.dice);
        let (pointer, shape) = (Pointer::new(to, Life::Extent), self.shape(to));
        let mut object = self.extent(|this| {
            let object = this.allocate(pointer);
            this.statements(4);
            object
        });
        if !shape.borrows && self.dice().chance(35) {
            let size = shape.size + self.dice().pick(&[0, 8, 200]);
            let size = self.word(size);
            object = self.call_library("realloc", &[object, size])[0];
            self.extent(|this| {
                this.hold_new(object, pointer);
                this.statements(3);
            });
        }
        self.call_library("free", &[object]);
    }

    pub(super) fn clear(&mut self, address: Value, size: u32) {
        let args = [address, self.constant(I32, 0), self.word(size)];
        self.call_library("memset", &args);
    }

    /// Copies between two objects that are the same or, surely if `are_distinct`, do not overlap.
    pub(super) fn copy(&mut self, to: Value, from: Value, size: u32, are_distinct: bool) {
        if self.dice().chance(25) {
            return self.copy_by_pieces(to, from, size);
        }
        let size = self.word(size);
        self.call_library(if are_distinct { "memcpy" } else { "memmove" }, &[to, from, size]);
    }

    pub(super) fn copy_by_pieces(&mut self, to: Value, from: Value, size: u32) {
        let pieces = [("i8", 1), ("i32", 4), ("i64", 8), ("f64", 8), ("i8x16", 16)];
        let piece = self.dice().pick(&pieces);
        let (ty, width) = if size.is_multiple_of(piece.1) { piece } else { pieces[0] };
        if size / width <= 4 {
            for offset in (0..size).step_by(width as usize) {
                emit!(self, "store {}, {to}+{offset}", op!(self, "load.{ty} {from}+{offset}"));
            }
            return;
        }
        let (start, end) = (self.word(0), self.word(size));
        self.count(start, end, width.into(), size, |this, offset| {
            let piece = op!(this, "load.{ty} notrap {}", op!(this, "iadd {from}, {offset}"));
            emit!(this, "store notrap {piece}, {}", op!(this, "iadd {to}, {offset}"));
        });
    }

    /// Overwrites a part of an object as a whole: with another, with zeros, or with its own elements.
    pub(super) fn overwrite(&mut self) -> Option<()> {
        let target = self.world.types.any_shape(&mut self.world.dice);
        let place = self.find_place(|pointer| pointer.to == target && !pointer.readonly, 4)?;
        let shape = self.shape(target);
        let (element, count, stride) = self.elements(place);
        let to = self.address(place);
        let is_numbers = matches!(
            self.shape(element).form,
            Form::Union | Form::Cell(Cell { kind: Kind::Number(_), .. })
        );
        match self.dice().below(5) {
            0 if shape.zeroable => self.clear(to, shape.size),
            1 if is_numbers => {
                let byte = self.number(I8);
                let length = op!(self, "imul {}, {}", self.index(count + 1), self.word(stride));
                let byte = self.convert(byte, I8, I32);
                self.call_library("memset", &[to, byte, length]);
            }
            _ if shape.borrows && !place.is_own => return None,
            2 | 3 if count > 1 => {
                let second = self.address(place.part(stride, element));
                let length = op!(self, "imul {}, {}", self.index(count), self.word(stride));
                let [to, from] = self.dice().pick(&[[to, second], [second, to]]);
                self.call_library("memmove", &[to, from, length]);
            }
            _ => {
                let from =
                    self.pointer(Pointer { readonly: true, ..Pointer::new(target, Life::Extent) });
                self.copy(to, from, shape.size, false);
            }
        }
        Some(())
    }

    pub(super) fn sort(&mut self) -> Option<()> {
        let array = self.find_form(true, |form| matches!(form, Form::Array(..)))?;
        let (element, count, stride) = self.elements(array);
        if self.shape(element).borrows {
            return None;
        }
        let compare = op!(self, "func_addr.i64 {}", self.helper(Role::Compare(element)));
        let args = [self.address(array), self.word(count), self.word(stride), compare];
        self.call_library("qsort", &args);
        Some(())
    }

    /// Orders two elements by their checksums, and perhaps counts its calls in the program's own.
    pub(super) fn write_comparison(&mut self, element: ShapeId) {
        let entry = self.new_block();
        let params = self.start(entry, &[I64, I64]);
        let dice = self.dice().clone();
        let keys = [params[0], params[1]].map(|param| {
            // The same choices for both sides make the order consistent.
            *self.dice() = dice.clone();
            self.sum = self.word(0);
            self.scoped(|this| {
                this.observe_all(Place::new(param, Pointer::new(element, Life::Caller)))
            });
            self.sum
        });
        if self.dice().chance(50) {
            self.sum = self.word(1);
            self.publish_sum();
        }
        let above = op!(self, "uextend.i32 {}", op!(self, "icmp sgt {}, {}", keys[0], keys[1]));
        let below = op!(self, "uextend.i32 {}", op!(self, "icmp slt {}, {}", keys[0], keys[1]));
        emit!(self, "return {}", op!(self, "isub {above}, {below}"));
    }

    /// Prints a value and reads it back.
    pub(super) fn pass_through_text(&mut self, value: Value) -> Value {
        let format = u64::from_le_bytes(*b"%lx\0\0\0\0\0");
        let format = if self.world.is_big_endian() { format.swap_bytes() } else { format };
        let format = self.world.word("%format", format);
        let (buffer, format) = (self.new_slot(24), self.data_address(format));
        let args = [buffer, self.word(24), format, value];
        self.call_library("snprintf", &args);
        let args = [buffer, self.word(0), self.constant(I32, 16)];
        self.call_library("strtoull", &args)[0]
    }
}
