//! Writes a kernel once.

use clipo_analysis::opaque_copies;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value};

use super::kernel::{Kernel, Op, Place, Register};
use crate::emitter::Emitter;
use crate::stage::Stage;
use crate::stream::Stream;

pub(super) struct Round<'a> {
    pub(super) streams: &'a [Stream],
    pub(super) stage: &'a mut Stage,
    /// How many iterations it comes after the stage's index.
    pub(super) ahead: u32,
}

impl Round<'_> {
    /// Also advances `carried`.
    pub(super) fn emit(
        mut self,
        emitter: &mut Emitter<'_, '_>,
        kernel: &Kernel,
        carried: &mut [Value],
    ) {
        let mut values = SecondaryMap::<Register, Value>::with_default(self.stage.index);
        for (register, &(ref op, ty)) in &kernel.ops {
            match *op {
                Op::Carried(index) => values[register] = carried[index],
                Op::Load(place) => {
                    let address = self.address(emitter, place);
                    values[register] =
                        emitter.load_like(&self.streams[place.stream].access, ty, address);
                }
                Op::Store(place, value) => self.store(emitter, place, values[value]),
                Op::MaskedStore(place, value, mask) => {
                    self.store_under_mask(emitter, place, values[value], values[mask]);
                }
                _ => values[register] = op.emit(emitter, ty, &|register| values[register]),
            }
        }
        for (value, it) in carried.iter_mut().zip(&kernel.carried) {
            *value = values[it.next];
        }
    }

    fn address(&mut self, emitter: &mut Emitter<'_, '_>, place: Place) -> (Value, i32) {
        let stream = &self.streams[place.stream];
        self.stage.element(emitter, stream, self.ahead + place.ahead, place.offset)
    }

    fn store(&mut self, emitter: &mut Emitter<'_, '_>, place: Place, value: Value) {
        let address = self.address(emitter, place);
        emitter.store_like(&self.streams[place.stream].access, value, address);
    }

    /// CLIF has no such store. Most often all the lanes agree, and the rest are stored one by one.
    fn store_under_mask(
        &mut self,
        emitter: &mut Emitter<'_, '_>,
        place: Place,
        value: Value,
        mask: Value,
    ) {
        let ty = emitter.func().dfg.value_type(value);
        let [all, not_all, some, done] = [(); 4].map(|()| emitter.new_block(&[]).0);
        let lanes = emitter.cursor().ins().vhigh_bits(I32, mask);
        let every_lane = emitter.constant(I32, (1 << ty.lane_count()) - 1);
        let is_all = emitter.cursor().ins().icmp(IntCC::Equal, lanes, every_lane);
        emitter.branch(is_all, all, not_all);
        emitter.block = all;
        self.store(emitter, place, value);
        emitter.jump(done, &[]);
        emitter.block = not_all;
        emitter.branch(lanes, some, done);

        // Cranelift would compute the vector anew in the block of each lane, unless it is used before.
        emitter.block = some;
        let marker = emitter.constant(I32, 0);
        let mut next = emitter.new_block(&[]).0;
        emitter.jump(next, &[]);
        let func = emitter.editor.func_mut();
        opaque_copies(func, func.dfg.value_def(marker).unwrap_inst(), &[value]);
        for lane in 0..ty.lane_count() {
            emitter.block = next;
            let wanted = emitter.new_block(&[]).0;
            next = emitter.new_block(&[]).0;
            let is_wanted = emitter.with_constant(Opcode::Band, lanes, 1 << lane);
            emitter.branch(is_wanted, wanted, next);
            emitter.block = wanted;
            let element = emitter.cursor().ins().extractlane(value, lane as u8);
            let offset = place.offset + i64::from(lane * ty.lane_type().bytes());
            self.store(emitter, Place { offset, ..place }, element);
            emitter.jump(next, &[]);
        }
        emitter.block = next;
        emitter.jump(done, &[]);
        emitter.block = done;
    }
}
