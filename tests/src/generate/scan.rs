//! Accesses at offsets that arbitrary arithmetic gives, to try an analysis's strides and ranges.
//!
//! A test of the finished offset keeps each access in bounds. Narrow arithmetic wraps freely, while at
//! pointer width the numbers stay far too small to.

use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Type, Value};

use super::builder::Builder;
use super::types::{Form, Kind};

impl Builder<'_> {
    /// Loops with a narrow counter that may wrap, and accesses a union wherever it leads.
    pub(super) fn scan(&mut self) -> Option<()> {
        let place = self.find_form(true, |form| matches!(form, Form::Union))?;
        let (base, size) = (self.address(place), self.shape(place.pointer.to).size);
        let ty = self.dice().pick(&[I8, I8, I16, I32]);
        let (start, step) = (self.small_constant(ty), self.small_constant(ty));
        let start = if self.dice().chance(30) { self.number(ty) } else { start };
        let (header, done, trips) = (self.new_block(), self.new_block(), self.word(12));
        emit!(self, "jump {header}({start}, {trips}, {})", self.sum);
        self.scoped(|this| {
            this.context.loops.push(12);
            let params = this.start(header, &[ty, I64, I64]);
            this.sum = params[2];
            this.hold(params[0], Kind::Number(ty));
            let mut terms = vec![(params[0], ty), (params[1], I64)];
            for _ in 0..this.dice().between(2, 4) {
                for _ in 0..this.dice().between(1, 3) {
                    let term = this.term(&terms);
                    terms.push(term);
                }
                let (offset, ty) = terms[terms.len() - 1];
                let offset = this.convert(offset, ty, I64);
                this.access_if_inside(base, offset, size);
            }
            let next = op!(this, "iadd {}, {step}", params[0]);
            let left = op!(this, "iadd {}, {}", params[1], this.word(-1));
            emit!(this, "brif {left}, {header}({next}, {left}, {}), {done}", this.sum);
        });
        self.start(done, &[]);
        Some(())
    }

    fn small_constant(&mut self, ty: Type) -> Value {
        let number =
            self.dice().pick(&[0, 1, 1, 2, 3, 4, 6, 8, 12, 24, 85, 127, 128, -1, -3, -4, -8]);
        self.constant(ty, number)
    }

    /// One more step of arithmetic on `terms`.
    fn term(&mut self, terms: &[(Value, Type)]) -> (Value, Type) {
        let [(x, ty), (y, other)] =
            [(); 2].map(|()| self.dice().recent(terms.iter().copied()).unwrap_or(terms[0]));
        let value = match self.dice().below(12) {
            0..3 => {
                let to = self.dice().pick(&[I8, I16, I32, I64, I64]);
                return (self.convert(x, ty, to), to);
            }
            3 | 4 => {
                let opcode = self.dice().pick(&["iadd", "iadd", "isub", "band", "umin"]);
                op!(self, "{opcode} {x}, {}", self.convert(y, other, ty))
            }
            5 => op!(self, "select {y}, {x}, {}", self.small_constant(ty)),
            6 | 7 => {
                let shifts = if ty == I64 { ["sshr", "sshr"] } else { ["ushr", "ishl"] };
                let opcode = self.dice().pick(&["imul", "urem", shifts[0], shifts[1]]);
                let amount = self.dice().between(1, 6);
                op!(self, "{opcode} {x}, {}", self.constant(ty, amount.into()))
            }
            _ => {
                let scale = if ty == I64 { "iadd" } else { "imul" };
                let opcode =
                    self.dice().pick(&["iadd", "isub", scale, scale, "band", "bor", "bxor"]);
                op!(self, "{opcode} {x}, {}", self.small_constant(ty))
            }
        };
        (value, ty)
    }

    fn access_if_inside(&mut self, base: Value, offset: Value, size: u32) {
        let (ty, bias) =
            (self.dice().pick(&[I8, I8, I16, I32]), self.dice().pick(&[0, 0, 1, 4, 9]));
        let biased = op!(self, "iadd {offset}, {}", self.word(bias));
        let is_inside = op!(self, "icmp ule {biased}, {}", self.word(size - ty.bytes()));
        let (access, done) = (self.new_block(), self.new_block());
        emit!(self, "brif {is_inside}, {access}, {done}({})", self.sum);
        self.start(access, &[]);
        let address = op!(self, "iadd {base}, {offset}");
        if self.dice().chance(55) {
            emit!(self, "store notrap {}, {address}+{bias}", self.number(ty));
        } else {
            let value = op!(self, "load.{ty} notrap {address}+{bias}");
            self.observe(value, ty);
        }
        emit!(self, "jump {done}({})", self.sum);
        self.sum = self.start(done, &[I64])[0];
    }
}
