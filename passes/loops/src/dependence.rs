//! When two accesses of a loop may change places, and the tests at run time that show it.

use clipo_analysis::{Aliasing, Linear};

use crate::Obstacle;
use crate::stream::Stream;

/// The most tests before one loop.
pub(crate) const MAX_OVERLAP_TESTS: usize = 8;
/// With a larger step, the length of an extent could wrap.
pub(crate) const MAX_STEP_BITS: u32 = 20;

/// All the bytes that an access touches, over the iterations of a guard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: Linear,
    pub(crate) step: i64,
    pub(crate) size: i64,
}

/// A way in which two accesses must not overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Overlap {
    /// Two that move together: the later is ahead of the earlier, by less than `lanes` elements. With
    /// no lanes it is by less than the whole count of iterations.
    Ahead { distance: Linear, size: i64, lanes: Option<u32> },
    /// Their extents share a byte.
    Anywhere(Extent, Extent),
}

impl Extent {
    fn of(stream: &Stream) -> Result<Self, Obstacle> {
        let step = stream.step().filter(|step| step.unsigned_abs() >> MAX_STEP_BITS == 0);
        let (address, step) =
            stream.address.as_ref().zip(step).ok_or("an address cannot be foreseen")?;
        Ok(Self { start: address.start.clone(), step, size: stream.access.size.into() })
    }

    /// Grows to hold `other` too, if they move together and lie near each other.
    fn absorb(&mut self, other: &Self) -> bool {
        let distance = (&other.start - &self.start).as_signed();
        let Some(distance) =
            distance.filter(|d| self.step == other.step && d.unsigned_abs() <= 256)
        else {
            return false;
        };
        self.size = self.size.max(distance + other.size) - distance.min(0);
        self.start = &self.start + distance.min(0);
        true
    }
}

impl Overlap {
    /// The test that two accesses never meet. It fails if they are sure to, or cannot be followed.
    pub(crate) fn anywhere(a: &Stream, b: &Stream) -> Result<Self, Obstacle> {
        let [a, b] = [Extent::of(a)?, Extent::of(b)?];
        let distance = (&b.start - &a.start).as_signed();
        match distance.is_some_and(|distance| (1 - b.size..a.size).contains(&distance)) {
            true => Err("an iteration uses memory that another writes"),
            false => Ok(Self::Anywhere(a, b)),
        }
    }

    /// The test, if any is needed, that `first` may run for `lanes` iterations before `second`, which follows it
    /// in an iteration, runs for any of them. With no lanes that is for all iterations.
    pub(crate) fn between(
        aliasing: &Aliasing<'_>,
        first: &Stream,
        second: &Stream,
        lanes: Option<u32>,
    ) -> Result<Option<Self>, Obstacle> {
        let both_read = !first.access.writes() && !second.access.writes();
        if both_read || !aliasing.may_ever_overlap(&first.footprint, &second.footprint) {
            return Ok(None);
        }
        let [a, b] = [Extent::of(first)?, Extent::of(second)?];
        if a.step != b.step || !first.is_consecutive() || !second.is_consecutive() {
            return Self::anywhere(first, second).map(Some);
        }
        let distance = &(&b.start - &a.start) * a.step.signum();
        match (distance.as_signed(), lanes) {
            (Some(..=0), _) => Ok(None),
            (Some(distance), Some(lanes)) if distance >= a.size * i64::from(lanes) => Ok(None),
            (Some(_), Some(_)) => Err("an iteration uses memory that a recent one writes"),
            _ => Ok(Some(Self::Ahead { distance, size: a.size, lanes })),
        }
    }

    /// Adds this test, or widens one of `tests` to cover it.
    pub(crate) fn add_to(self, tests: &mut Vec<Self>) {
        let covers = |test: &mut Self| match (test, &self) {
            (Self::Anywhere(a, b), Self::Anywhere(c, d)) => {
                b == d && a.absorb(c) || a == c && b.absorb(d)
            }
            (test, new) => test == new,
        };
        if !tests.iter_mut().any(covers) {
            tests.push(self);
        }
    }

    /// Roughly its machine instructions.
    pub(crate) fn cost(&self) -> u32 {
        if matches!(self, Self::Ahead { .. }) { 4 } else { 9 }
    }
}
