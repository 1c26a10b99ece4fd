//! When two accesses of a loop may change places, and the tests at run time that show it.

use std::cell::LazyCell;
use std::ops::RangeInclusive;

use clipo_analysis::{Aliasing, Linear};

use crate::Obstacle;
use crate::stream::Stream;

/// The most tests before one loop.
pub(crate) const MAX_OVERLAP_TESTS: usize = 8;
/// With a larger step, the length of an extent could wrap.
pub(crate) const MAX_STEP_BITS: u32 = 20;
/// A vector load that straddles two stores waits some twenty cycles for both to reach the cache.
/// Scalars take as long for this many iterations, so an older store does no harm.
const RECENT_ITERATIONS: u32 = 32;

pub(crate) const MAY_TRAP: Obstacle = "an access may trap, and memory must then be as the earlier iterations left it \
             (mark it notrap, or promise no-faults)";
pub(crate) const RECURRENT: Obstacle = "an iteration uses memory that a recent one writes";
pub(crate) const REORDERS_UNKNOWN: Obstacle =
    "it would reorder accesses to memory of unknown origin (promise no-volatile)";

/// Answers about memory take a pass over the function, and many loops never ask for one.
pub(crate) trait LazyAliasing {
    fn get(&self) -> &Aliasing<'_>;
}

impl<'a, F: FnOnce() -> Aliasing<'a>> LazyAliasing for LazyCell<Aliasing<'a>, F> {
    fn get(&self) -> &Aliasing<'_> {
        self
    }
}

/// All the bytes that an access touches, over the iterations of a guard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: Linear,
    pub(crate) step: i64,
    pub(crate) size: i64,
}

/// An overlap of two accesses that a guard must rule out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Overlap {
    /// They move together by `stride` bytes. Their `distance` is at least `from`, and less than they
    /// move in `iterations`, or in all that there are.
    Near { distance: Linear, from: i64, stride: i64, iterations: Option<u32> },
    /// Their extents share a byte.
    Anywhere(Extent, Extent),
}

/// The order that two accesses need, when each is made for several iterations at once.
pub(crate) enum Order {
    Any,
    /// That of one iteration.
    Kept,
    /// The later one must go first: it takes an element before the other comes to it.
    Swapped,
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

/// Each `t` for which `first` touches, `t` iterations later, a byte that `second` touches now. It is
/// known if both move by one constant step, a constant distance apart.
pub(crate) fn lags(first: &Stream, second: &Stream) -> Option<RangeInclusive<i64>> {
    let step = first.step().filter(|&it| it != 0 && it.unsigned_abs() >> MAX_STEP_BITS == 0)?;
    // Two that are farther apart are as good as that far.
    let distance = first.distance_to(second)?.clamp(-1 << 60, 1 << 60);
    let [own, other] = [first, second].map(|it| i64::from(it.access.size));
    // `-other < distance - t * step < own`.
    let least = (distance - own).div_euclid(step.abs()) + 1;
    let most = (distance + other - 1).div_euclid(step.abs());
    Some(if step > 0 { least..=most } else { -most..=-least })
}

/// Whether two ranges share a number.
pub(crate) fn meet(a: &RangeInclusive<i64>, b: RangeInclusive<i64>) -> bool {
    *a.start().max(b.start()) <= *a.end().min(b.end())
}

impl Order {
    /// That of `first` and `second`, for `lanes` iterations at once, with the test that it rests on.
    /// `second` follows `first` in an iteration, unless they stand for accesses that `alternate`.
    pub(crate) fn of(
        aliasing: &dyn LazyAliasing,
        [first, second]: [&Stream; 2],
        lanes: u32,
        alternate: bool,
    ) -> Result<(Self, Option<Overlap>), Obstacle> {
        let both_read = !first.access.writes() && !second.access.writes();
        if both_read || !aliasing.get().may_ever_overlap(&first.footprint, &second.footprint) {
            return Ok((Self::Any, None));
        } else if let Some(lags) = lags(first, second) {
            return Ok((Self::by_lags([first, second], &lags, lanes.into(), alternate)?, None));
        }
        let [a, b] = [Extent::of(first)?, Extent::of(second)?];
        let stride = a.step.abs();
        if (a.step, a.size) != (b.step, b.size) || stride < a.size {
            return Ok((Self::Any, Some(Overlap::anywhere(first, second)?)));
        }
        let ahead = &(&b.start - &a.start) * a.step.signum();
        let either_side = 1 - stride * i64::from(lanes);
        let from = if alternate { either_side } else { 1 };
        // What is ahead by less than a vector would give a wrong result, and a store that is a little
        // farther ahead of a load would stall it.
        let (distance, from, iterations) = match [first, second].map(|it| it.access.writes()) {
            [true, true] => (ahead, from, lanes),
            [true, false] => (-&ahead, either_side, RECENT_ITERATIONS),
            [false, _] => (ahead, from, RECENT_ITERATIONS),
        };
        let iterations = Some(iterations);
        Ok((Self::Kept, Some(Overlap::Near { distance, from, stride, iterations })))
    }

    fn by_lags(
        [first, second]: [&Stream; 2],
        lags: &RangeInclusive<i64>,
        lanes: i64,
        alternate: bool,
    ) -> Result<Self, Obstacle> {
        let recent = i64::from(RECENT_ITERATIONS);
        let loads_recent_store = first.access.reads() && meet(lags, 1..=recent - 1)
            || second.access.reads() && meet(lags, 1 - recent..=-1);
        let is_whole_vector = [first, second].iter().all(|it| it.is_consecutive())
            && first.distance_to(second).is_some_and(|it| it % 16 == 0)
            && !meet(lags, 1 - lanes..=lanes - 1);
        match [meet(lags, 1 - lanes..=0), meet(lags, 1..=lanes - 1)] {
            _ if loads_recent_store && !is_whole_vector => Err(RECURRENT),
            _ if alternate && lags.contains(&0) => Err(RECURRENT),
            [true, true] => Err(RECURRENT),
            [true, false] => Ok(Self::Kept),
            [false, true] => Ok(Self::Swapped),
            [false, false] => Ok(Self::Any),
        }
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

    /// Adds this test, or widens one of `tests` to cover it.
    pub(crate) fn add_to(self, tests: &mut Vec<Self>) {
        if !tests.iter_mut().any(|test| test.absorb(&self)) {
            tests.push(self);
        }
    }

    fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Anywhere(a, b), Self::Anywhere(c, d)) => {
                b == d && a.absorb(c) || a == c && b.absorb(d)
            }
            (test, new) => test == new,
        }
    }

    /// Roughly its machine instructions.
    pub(crate) fn cost(&self) -> u32 {
        if matches!(self, Self::Near { .. }) { 5 } else { 9 }
    }
}
