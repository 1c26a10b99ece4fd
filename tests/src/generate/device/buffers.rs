//! Loops over a device's buffers, and small copies between them. Their elements may become vectors,
//! but each must be touched as often as before.

use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Type, Value};

use super::code::Code;
use super::{Scope, Writer};
use crate::watch::BUFFERS;

const BUFFER_SIZE: i64 = 512;

impl Writer {
    pub(super) fn use_buffers(&mut self, code: &mut Code, scope: &Scope) {
        let [from, to] = [0, self.dice.pick(&[1, 1, 1, 0])].map(|buffer| {
            let offset = code.constant(BUFFERS.start as i64 + buffer * BUFFER_SIZE);
            op!(code, "iadd {}, {offset}", scope.device)
        });
        if self.dice.chance(25) {
            return self.copy_or_fill(code, from, to);
        }
        let ty = self.dice.pick(&[I8, I32, I32, I64]);
        // Enough for a vector, and few enough to be quick to watch.
        let least = code.constant(i64::from(16 / ty.bytes()) * self.dice.pick(&[1, 1, 2]) - 1);
        let more = self.count(code, scope);
        let count = op!(code, "iadd {least}, {more}");
        code.repeat(count, self.dice.chance(50), |code, index| {
            let size = code.constant(ty.bytes().into());
            let offset = op!(code, "imul {index}, {size}");
            let [from, to] = [from, to].map(|buffer| op!(code, "iadd {buffer}, {offset}"));
            self.element(code, ty, from, to);
        });
    }

    fn element(&mut self, code: &mut Code, ty: Type, from: Value, to: Value) {
        let load = |code: &mut Code, address: Value| op!(code, "load.{ty} notrap {address}");
        let store = |code: &mut Code, value: Value| emit!(code, "store notrap {value}, {to}");
        let add_up = |code: &mut Code, value: Value| {
            let wide = if ty == I64 { value } else { op!(code, "uextend.i64 {value}") };
            let sum = op!(code, "iadd {}, {wide}", code.sum());
            code.set_sum(sum);
        };
        let constant = op!(code, "iconst.{ty} {}", self.dice.below(2));
        match self.dice.below(9) {
            0 => store(code, constant),
            1 => _ = load(code, from),
            2 => {
                let value = load(code, from);
                store(code, value);
            }
            3 => {
                let value = load(code, from);
                add_up(code, value);
            }
            4 => {
                let first = load(code, from);
                self.relax(code);
                let second = load(code, from);
                let sum = op!(code, "iadd {first}, {second}");
                store(code, sum);
            }
            5 => {
                load(code, from);
                store(code, constant);
            }
            6 => {
                store(code, constant);
                self.relax(code);
                let value = load(code, to);
                let value = op!(code, "bnot {value}");
                store(code, value);
            }
            // Only some elements are touched, which tempts a vectorizer to touch all.
            kind => {
                let value = load(code, from);
                let is_odd = op!(code, "iconst.{ty} 1");
                let is_odd = op!(code, "band {value}, {is_odd}");
                code.choose(is_odd, |code, is_then| match (is_then, kind) {
                    (false, _) => {}
                    (true, 7) => store(code, constant),
                    (true, _) => {
                        let value = load(code, to);
                        add_up(code, value);
                    }
                });
            }
        }
    }

    /// Once or twice. A copy may also go to a slot, which may never be read.
    fn copy_or_fill(&mut self, code: &mut Code, from: Value, to: Value) {
        let kind = self.dice.below(3);
        let size = code.constant(if kind == 0 { 8 } else { self.dice.pick(&[1, 4, 7, 8, 16, 24]) });
        let memmove = code.callee("%memmove(i64, i64, i64) -> i64 system_v");
        for _ in 0..self.dice.between(1, 2) {
            match kind {
                0 => {
                    let slot = code.slot();
                    op!(code, "call {memmove}({slot}, {from}, {size})");
                    if self.dice.chance(60) {
                        let value = op!(code, "load.i64 notrap {slot}");
                        code.mix(value);
                    }
                }
                1 => _ = op!(code, "call {memmove}({to}, {from}, {size})"),
                _ => {
                    let memset = code.callee("%memset(i64, i32, i64) -> i64 system_v");
                    let byte = op!(code, "iconst.i32 0");
                    op!(code, "call {memset}({to}, {byte}, {size})");
                }
            }
        }
    }
}
