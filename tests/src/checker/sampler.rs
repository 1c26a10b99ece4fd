//! Which accesses of a long run are followed.
//!
//! A hot loop repeats what its first trips showed. What is new is a site that meets another kind of
//! object, so each pair of a site and an object's origin is followed many times before it counts as
//! hot. Hot pairs are followed in bursts. Leaving an access out can lose a refutation, never make one.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::SiteId;

/// Pairs share this many counters.
const COUNTERS: usize = 1 << 20;
const HOT: u16 = 1000;
const BURST: u64 = 2000;
const PERIOD: u64 = 64 * BURST;

/// How much of a run to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every access.
    Full,
    /// Every call, but only a sample of the accesses that repeat a thousand others.
    Sampled,
}

pub(super) struct Sampler {
    /// Empty for full coverage.
    counters: Vec<u16>,
    pub(super) seen: u64,
    pub(super) followed: u64,
}

impl Sampler {
    pub(super) fn new(coverage: Coverage) -> Self {
        let counters = vec![0; if coverage == Coverage::Full { 0 } else { COUNTERS }];
        Self { counters, seen: 0, followed: 0 }
    }

    pub(super) fn follows(&mut self, site: SiteId, origin: u64) -> bool {
        self.seen += 1;
        let index = FxBuildHasher.hash_one((site, origin)) as usize % COUNTERS;
        match self.counters.get_mut(index) {
            Some(&mut HOT) if self.seen % PERIOD >= BURST => return false,
            Some(counter) => *counter = HOT.min(*counter + 1),
            None => {}
        }
        self.followed += 1;
        true
    }
}
