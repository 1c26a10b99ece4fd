//! The order of a round's accesses, in which each is made for all lanes before the next.
//!
//! It is that of one iteration, except that a load moves up if a store would otherwise overwrite
//! its element, and that the fields of one record are taken together.

use smallvec::{SmallVec, smallvec};

use super::elements::Effect;
use super::flatten::Flattened;
use crate::Obstacle;
use crate::dependence::{Order, Overlap, RECURRENT, REORDERS_UNKNOWN};
use crate::stream::Stream;
use crate::survey::Surroundings;

/// Larger records need more shuffles than they save accesses.
const MAX_FIELDS: i64 = 4;
/// A store that is this many bytes from a load may still be on its way to the cache.
const NEAR: i64 = 256;

pub(super) const NOT_CONSECUTIVE: Obstacle = "an access does not go from one element to the next";

/// How the lanes of a [`Group`] get to or from memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    /// Whole vectors, of consecutive elements or of records whose fields are shuffled apart.
    Vectors,
    /// One scalar for each lane: a gather or a scatter.
    Lanes,
    /// One scalar for all, from an address that does not move.
    Once,
}

/// Accesses that are made together: one, or several fields in the order of their addresses.
pub(super) struct Group {
    pub(super) effects: SmallVec<[Effect; 4]>,
    pub(super) pattern: Pattern,
}

/// `effects` in an order that gives the same results for `lanes` iterations, and the tests that it needs.
pub(super) fn schedule(
    cx: &Surroundings<'_>,
    flat: &Flattened,
    effects: &[Effect],
    lanes: u32,
) -> Result<(Vec<Group>, Vec<Overlap>), Obstacle> {
    let streams = &flat.accesses.streams;
    let groups = groups(streams, effects)?;
    let group_of = |effect: &Effect| {
        let is_it = |it: &Effect| it.stream == effect.stream;
        groups.iter().position(|group| group.effects.iter().any(is_it)).expect("each is in one")
    };
    let owners: Vec<_> = effects.iter().map(group_of).collect();
    let mut overlaps = Vec::new();
    // For each group, those that must come before it.
    let mut needs = vec![Vec::new(); groups.len()];
    for (position, (first, &earlier)) in effects.iter().zip(&owners).enumerate() {
        for (second, &later) in effects.iter().zip(&owners).skip(position + 1) {
            let pair = [first, second].map(|it| &streams[it.stream]);
            let (order, overlap) = match first.element == second.element {
                // With a step that is not known, or is too short, the next iteration may load it again.
                true if pair[0]
                    .step()
                    .is_none_or(|it| it.unsigned_abs() < pair[0].access.size.into()) =>
                {
                    return Err(RECURRENT);
                }
                true if pair[0].access.reads() => (Order::Kept, None),
                true => (Order::Swapped, None),
                false => Order::of(cx.aliasing, pair, lanes, first.span[1] > second.span[0])?,
            };
            overlaps.extend(overlap);
            let is_watched = pair.iter().all(|it| it.is_counted());
            match order {
                Order::Swapped if is_watched => return Err(REORDERS_UNKNOWN),
                Order::Swapped => needs[earlier].push(later),
                Order::Any if !is_watched || earlier == later => {}
                Order::Kept | Order::Any => needs[later].push(earlier),
            }
        }
        if streams[first.stream].access.writes() {
            let used = flat.nodes_under([first.node].into_iter().chain(first.mask));
            let loads =
                effects.iter().zip(&owners).filter(|it| streams[it.0.stream].access.reads());
            needs[earlier].extend(loads.filter(|(it, _)| used.contains(it.node)).map(|it| *it.1));
        }
    }
    let mut waiting: Vec<_> = groups.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while ordered.len() < waiting.len() {
        let is_ready = |&at: &usize| {
            waiting[at].is_some() && needs[at].iter().all(|&it| waiting[it].is_none())
        };
        let ready = (0..waiting.len()).find(is_ready).ok_or(RECURRENT)?;
        ordered.extend(waiting[ready].take());
    }
    Ok((ordered, overlaps))
}

fn groups(streams: &[Stream], effects: &[Effect]) -> Result<Vec<Group>, Obstacle> {
    let mut records: Vec<SmallVec<[Effect; 4]>> = Vec::new();
    for &effect in effects {
        let is_sibling = |other: &Effect| are_fields(streams, other, &effect);
        match records.iter_mut().find(|record| record.iter().all(is_sibling)) {
            Some(record) => record.push(effect),
            None => records.push(smallvec![effect]),
        }
    }
    let mut groups = Vec::new();
    for mut record in records {
        let first = &streams[record[0].stream];
        record.sort_by_key(|it| first.distance_to(&streams[it.stream]));
        let fields = fields_in(streams, &record[0]);
        let has_gaps = fields != Some(record.len() as i64);
        let pattern = match first.step() {
            Some(0) => Pattern::Once,
            _ if first.is_consecutive() || !has_gaps => Pattern::Vectors,
            _ if first.is_counted() => return Err(REORDERS_UNKNOWN),
            // The gaps lie between two elements that are loaded, so they exist.
            _ if fields.is_some() && first.access.reads() && !would_stall(streams, first) => {
                Pattern::Vectors
            }
            _ => Pattern::Lanes,
        };
        match pattern {
            Pattern::Vectors => groups.push(Group { effects: record, pattern }),
            _ => groups.extend(record.iter().map(|&it| Group { effects: smallvec![it], pattern })),
        }
    }
    Ok(groups)
}

/// How many fields of its size the records have that `effect` walks through, if they are few.
fn fields_in(streams: &[Stream], effect: &Effect) -> Option<i64> {
    let stream = &streams[effect.stream];
    let stride = stream.step().filter(|_| effect.mask.is_none() && stream.sandboxed.is_none())?;
    let size = i64::from(stream.access.size);
    (2..=MAX_FIELDS).find(|fields| (fields * size).unsigned_abs() == stride.unsigned_abs())
}

/// Whether two accesses are different fields of one record, and one instruction could make both.
fn are_fields(streams: &[Stream], a: &Effect, b: &Effect) -> bool {
    let [own, other] = [a, b].map(|it| &streams[it.stream]);
    let size = i64::from(own.access.size);
    let is_inside = |(fields, distance): (i64, i64)| {
        (1 - fields..fields).any(|field| field != 0 && field * size == distance)
    };
    fields_in(streams, a)
        .and(fields_in(streams, b))
        .zip(own.distance_to(other))
        .is_some_and(is_inside)
        && own.access.writes() == other.access.writes()
        && own.is_alike(other)
        && own.has_same_flags(other)
}

/// Whether a vector that takes in the gaps of `load` would have to wait for a store to them.
fn would_stall(streams: &[Stream], load: &Stream) -> bool {
    let step = load.step().expect("it walks through records");
    let mut is_later = false;
    streams.iter().any(|other| {
        is_later |= other.inst == load.inst;
        let distance = load.distance_to(other).filter(|_| other.access.writes());
        let least = if is_later { step.abs() } else { -NEAR };
        distance.is_some_and(|it| (least..NEAR).contains(&it.wrapping_mul(step.signum())))
    })
}
