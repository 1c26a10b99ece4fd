//! Lanes that change places.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::{I16X8, I32X4, I64X2};

use super::{Parts, Selector};
use crate::vector::kernel::{Op, Register, lane_order};

/// A lane of a vector.
pub(super) type Pick = (Register, u32);

impl Selector<'_> {
    /// The vector whose lanes are `picks`.
    pub(super) fn permute(&mut self, picks: &[Pick]) -> Register {
        let mut sources: Parts = Parts::new();
        for &(source, _) in picks {
            sources.extend((!sources.contains(&source)).then_some(source));
        }
        let is_in_place = picks.iter().zip(0..).all(|(pick, lane)| pick.1 == lane);
        let direct = (sources.len() <= 2).then(|| self.shuffle_of(picks, &sources));
        match (direct, picks) {
            _ if sources.len() == 1 && is_in_place => sources[0],
            (Some(op), _) if picks.len() != 4 || self.machine.is_one_shuffle(&op) => {
                self.add(op, self.ty(sources[0]))
            }
            // x86-64 takes the two low lanes from one vector and the two high ones from another.
            (_, &[a, b, c, d]) => {
                let [low, high] = [[a, b], [c, d]].map(|[x, y]| match x.0 == y.0 {
                    true => [x, y],
                    false => {
                        let both = self.permute(&[x, x, y, y]);
                        [(both, 0), (both, 2)]
                    }
                });
                let op = self.shuffle_of(&[low, high].concat(), &[low[0].0, high[0].0]);
                self.add(op, self.ty(sources[0]))
            }
            // Two sources become one, whose lanes are already in their places.
            _ => {
                let is_joined = |pick: &Pick| sources[..2].contains(&pick.0);
                let or_any = |pick| if is_joined(pick) { *pick } else { picks[0] };
                let joined = self.permute(&picks.iter().map(or_any).collect::<Vec<_>>());
                let rest = |(pick, lane)| if is_joined(pick) { (joined, lane) } else { *pick };
                self.permute(&picks.iter().zip(0..).map(rest).collect::<Vec<_>>())
            }
        }
    }

    fn shuffle_of(&self, picks: &[Pick], sources: &[Register]) -> Op {
        let ty = self.ty(sources[0]);
        let order = lane_order(ty.lane_type().bytes(), |lane| {
            let (source, index) = picks[lane as usize];
            if source == sources[0] { index } else { ty.lane_count() + index }
        });
        Op::Shuffle(sources[0], sources[sources.len() - 1], order)
    }

    /// The lanes of `low` and then those of `high`, from the lane `first` on. That is the second or the
    /// last of `low`.
    pub(super) fn splice(&mut self, low: Register, high: Register, first: u32) -> Register {
        let ty = self.ty(low);
        let count = ty.lane_count();
        if count <= 4 || self.machine.shuffles_bytes() {
            let pick = |lane| if lane < count { (low, lane) } else { (high, lane - count) };
            return self.permute(&(first..first + count).map(pick).collect::<Vec<_>>());
        }
        // Each half is shifted by one lane, and gets the missing one from the half beside it.
        let [low, high] = [low, high].map(|it| self.cast(it, I64X2));
        let middle = self.permute(&[(low, 1), (high, 0)]);
        let (below, above, by) = match first {
            1 => (low, middle, ty.lane_bits()),
            _ => (middle, high, 64 - ty.lane_bits()),
        };
        let below = self.shift(Opcode::Ushr, below, by);
        let above = self.shift(Opcode::Ishl, above, 64 - by);
        let both = self.binary(Opcode::Bor, below, above);
        self.cast(both, ty)
    }

    /// Reverses the bytes of each lane.
    pub(super) fn swap_bytes(&mut self, mut lanes: Register) -> Register {
        let ty = self.ty(lanes);
        let last = ty.lane_type().bytes() - 1;
        if self.machine.shuffles_bytes() {
            return self.add(Op::Shuffle(lanes, lanes, lane_order(1, |byte| byte ^ last)), ty);
        }
        for wider in [I16X8, I32X4].into_iter().filter(|it| it.lane_bits() <= ty.lane_bits()) {
            let cast = self.cast(lanes, wider);
            let [high, low] =
                [Opcode::Ishl, Opcode::Ushr].map(|it| self.shift(it, cast, wider.lane_bits() / 2));
            lanes = self.binary(Opcode::Bor, high, low);
        }
        if ty == I64X2 {
            lanes = self.permute(&[1, 0, 3, 2].map(|lane| (lanes, lane)));
        }
        self.cast(lanes, ty)
    }
}
