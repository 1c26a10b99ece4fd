//! The loads and stores of a group of accesses.

use cranelift_codegen::ir::Opcode;
use smallvec::smallvec;

use super::shuffles::Pick;
use super::{Parts, Selector};
use crate::Obstacle;
use crate::vector::elements::Effect;
use crate::vector::kernel::{Op, Place, VECTOR_BYTES, vector_of};
use crate::vector::schedule::{Group, NOT_CONSECUTIVE, Pattern};

/// Each lane of a store under a mask needs a branch, and each of a gather a load and a shuffle.
const MAX_SINGLE_LANES: u32 = 4;

impl Selector<'_> {
    pub(super) fn access(&mut self, group: &Group) -> Result<(), Obstacle> {
        let effect = &group.effects[0];
        let stream = &self.streams[effect.stream];
        let ty = stream.access.ty;
        let has_few_lanes = vector_of(ty).lane_count() <= MAX_SINGLE_LANES;
        if effect.mask.is_some() && !(stream.is_consecutive() && has_few_lanes) {
            return Err("only some iterations store, to memory that others may see");
        }
        match group.pattern {
            Pattern::Vectors => self.access_vectors(&group.effects),
            Pattern::Lanes if has_few_lanes => self.access_lanes(effect),
            Pattern::Lanes => return Err(NOT_CONSECUTIVE),
            Pattern::Once => {
                let loaded = self.add(Op::Load(Place::of(effect.stream)), ty);
                let all = self.add(Op::Unary(Opcode::Splat, loaded), vector_of(ty));
                self.parts[effect.node] = smallvec![all; self.part_count(ty)];
            }
        }
        Ok(())
    }

    /// Which of a round's iterations the lane of this number is for, counted through all parts.
    fn iteration_of(&self, lane: u32) -> u32 {
        if self.runs_downward { self.kernel.lanes - 1 - lane } else { lane }
    }

    fn access_vectors(&mut self, fields: &[Effect]) {
        let lowest = &self.streams[fields[0].stream];
        let (size, ty) = (i64::from(lowest.access.size), vector_of(lowest.access.ty));
        let step = lowest.step().expect("its step is a constant");
        // For each field and lane in turn, its distance in bytes from the first iteration's lowest field.
        let mut elements = Vec::new();
        for field in fields {
            let own = lowest.distance_to(&self.streams[field.stream]).expect("they are fields");
            let lanes = 0..self.kernel.lanes;
            elements.extend(lanes.map(|lane| own + step * i64::from(self.iteration_of(lane))));
        }
        let start = *elements.iter().min().expect("there are lanes");
        let end = elements.iter().max().expect("there are lanes") + size;
        // The last vector is moved back to end with the last element, since a gap after it may not exist.
        let width = i64::from(VECTOR_BYTES);
        let offsets = (start..end).step_by(width as usize).map(|it| it.min(end - width));
        let place = |offset| Place { offset, ..Place::of(fields[0].stream) };
        let count = ty.lane_count() as usize;

        if lowest.access.reads() {
            let vectors: Vec<_> =
                offsets.map(|at| (at, self.add(Op::Load(place(at)), ty))).collect();
            let pick = |&element: &i64| {
                let (at, vector) = vectors[((element - start) / width) as usize];
                (vector, ((element - at) / size) as u32)
            };
            let picks: Vec<Pick> = elements.iter().map(pick).collect();
            for (field, picks) in fields.iter().zip(picks.chunks(self.kernel.lanes as usize)) {
                self.parts[field.node] = picks.chunks(count).map(|it| self.permute(it)).collect();
            }
            return;
        }
        let values: Vec<_> = fields.iter().flat_map(|field| self.parts(field.node)).collect();
        let masks = fields[0].mask.map(|mask| self.mask(mask, ty.lane_type().as_int()));
        for offset in offsets {
            let mut take = |parts: &[_]| {
                let pick = |lane| {
                    let found = elements.iter().position(|&it| it == offset + lane * size);
                    let index = found.expect("a store leaves no gap");
                    (parts[index / count], (index % count) as u32)
                };
                self.permute(&(0..count as i64).map(pick).collect::<Vec<_>>())
            };
            let op = match &masks {
                Some(masks) => Op::MaskedStore(place(offset), take(&values), take(masks)),
                None => Op::Store(place(offset), take(&values)),
            };
            self.add(op, ty);
        }
    }

    fn access_lanes(&mut self, effect: &Effect) {
        let access = self.streams[effect.stream].access;
        let ty = vector_of(access.ty);
        let place = |ahead| Place { ahead, ..Place::of(effect.stream) };
        if access.writes() {
            let parts = self.parts(effect.node);
            // In the order of the iterations, since a step that is not known may be zero.
            for iteration in 0..self.kernel.lanes {
                let lane = self.iteration_of(iteration);
                let part = parts[(lane / ty.lane_count()) as usize];
                let value = self.add(Op::Extract(part, (lane % ty.lane_count()) as u8), access.ty);
                self.add(Op::Store(place(iteration), value), access.ty);
            }
            return;
        }
        let mut parts = Parts::new();
        for lane in 0..self.kernel.lanes {
            let loaded = self.add(Op::Load(place(self.iteration_of(lane))), access.ty);
            let op = match (lane % ty.lane_count()) as u8 {
                0 => Op::Unary(Opcode::Splat, loaded),
                index => Op::Insert(parts.pop().expect("lane 0 began it"), loaded, index),
            };
            parts.push(self.add(op, ty));
        }
        self.parts[effect.node] = parts;
    }
}
