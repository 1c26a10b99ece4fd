//! Random choices, and the mix of features that a seed draws.
//!
//! A program with every feature would fold into one escaped node and test nothing. Each seed
//! therefore leaves many features out, which keeps the analyses precise about the rest.

use crate::Arch;

/// What a program may contain or lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feature {
    /// Allocation goes through a function of the program.
    Allocators,
    Arrays,
    Atomics,
    ByValue,
    /// Stack maps, and objects that move.
    Collector,
    Copies,
    /// Cells sometimes get another value than their usual one.
    Deviations,
    Disguises,
    Exceptions,
    Exports,
    Floats,
    FunctionPointers,
    Heap,
    /// What JITs emit.
    Hosted,
    Longjmp,
    /// Calls whose signature is not their callee's.
    Misfits,
    /// Slots that are declared shorter than the words that are kept in them.
    OddSlots,
    Outside,
    /// Promises that a front end of a JIT would make.
    Promises,
    Recursion,
    Sorting,
    TailCalls,
    Tangles,
    Traps,
    Unions,
    WideIntegers,
}

/// The percentage of programs that have each feature.
const ODDS: [(Feature, u32); 24] = {
    use Feature::*;
    [
        (Allocators, 25),
        (Arrays, 60),
        (Atomics, 15),
        (ByValue, 25),
        (Collector, 20),
        (Copies, 50),
        (Deviations, 60),
        (Disguises, 40),
        (Exceptions, 25),
        (Exports, 25),
        (Floats, 35),
        (FunctionPointers, 55),
        (Heap, 65),
        (Longjmp, 12),
        (Misfits, 20),
        (OddSlots, 25),
        (Outside, 35),
        (Recursion, 45),
        (Sorting, 30),
        (TailCalls, 30),
        (Tangles, 25),
        (Traps, 20),
        (Unions, 30),
        (WideIntegers, 25),
    ]
};

#[derive(Clone)]
pub(super) struct Dice {
    rng: fastrand::Rng,
    features: Vec<Feature>,
}

impl Dice {
    pub(super) fn new(seed: u64, arch: Option<Arch>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let drawn = ODDS.iter().filter(|(_, percent)| rng.u32(..100) < *percent);
        let mut features: Vec<_> = drawn.map(|&(feature, _)| feature).collect();
        // Cranelift has `sarg` only there, and takes its copy for a second safepoint.
        if arch != Some(Arch::X86_64) || features.contains(&Feature::Collector) {
            features.retain(|&feature| feature != Feature::ByValue);
        }
        // A program has one way to leave a function early.
        let ways = [Feature::Longjmp, Feature::Traps, Feature::Exceptions];
        let way = ways.into_iter().find(|way| features.contains(way));
        features.retain(|&feature| !ways.contains(&feature) || Some(feature) == way);
        // These go by the seed, so that any short range of seeds has them.
        features.extend((seed % 3 == 1).then_some(Feature::Hosted));
        features.extend((seed % 9 == 4).then_some(Feature::Promises));
        Self { rng, features }
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub(super) fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    /// True `percent` times in 100 if the program has `feature`, and otherwise never.
    pub(super) fn uses(&mut self, feature: Feature, percent: u32) -> bool {
        self.has(feature) && self.chance(percent)
    }

    pub(super) fn below(&mut self, bound: u32) -> u32 {
        self.rng.u32(..bound)
    }

    pub(super) fn between(&mut self, low: u32, high: u32) -> u32 {
        self.rng.u32(low..=high)
    }

    pub(super) fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u32) as usize]
    }

    /// One of `items`, if there is any, and more likely a late one.
    pub(super) fn recent<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        let count = u32::try_from(items.len()).ok().filter(|&count| count > 0)?;
        Some(items.swap_remove(self.below(count).max(self.below(count)) as usize))
    }

    /// An integer, most often small or at the edge of some width.
    pub(super) fn integer(&mut self) -> i64 {
        match self.below(10) {
            0..6 => i64::from(self.below(12)) - 2,
            6..9 => {
                let edge = 1i64 << self.pick(&[4, 7, 8, 15, 16, 31, 32, 63]);
                edge.wrapping_mul(self.pick(&[1, 1, -1])).wrapping_add(self.pick(&[-1, 0, 1]))
            }
            _ => self.rng.i64(..),
        }
    }
}
