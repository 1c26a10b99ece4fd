//! The accesses of a nest, and why several outer iterations may make them side by side.
//!
//! Each iteration keeps its own order, so it is enough that no two of them meet at a byte that one
//! stores. Any of these shows that for a pair of accesses:
//!
//! | proof | as in |
//! | --- | --- |
//! | all that one covers is apart from all that the other does | `c[i][j]` and `c[i][k]`, for `k < i <= j` |
//! | each outer iteration keeps to its own row | `p[j][k]` and `p[j][k - 1]` |
//! | each keeps to its own column | `b[i][j]` and `b[k][j]` |

use clipo_analysis::{Access, Footprint, Visibility};
use clipo_ir::Assumption;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst};

use super::conditions::{
    Conditions, MIN_INNER_ITERATIONS, Proof, Span, Test, constant, holds, magnitude,
};
use super::evolution::{NestEvolution, NestRecurrence};
use super::trace::{Place, Trace};
use crate::Obstacle;
use crate::dependence::{MAY_TRAP, REORDERS_UNKNOWN};
use crate::survey::Surroundings;

/// They are compared in pairs.
const MAX_ACCESSES: usize = 40;

const DEPENDS: Obstacle = "an iteration of the outer loop uses memory that another writes";

/// A load or a store of a nest.
pub(super) struct Reference {
    pub(super) inst: Inst,
    pub(super) place: Place,
    pub(super) access: Access,
    pub(super) footprint: Footprint,
    /// Where its first byte is.
    pub(super) address: Option<NestRecurrence>,
    /// If its element is a total that stays in a register while an inner loop runs, the position of the
    /// reference that stores it at the end.
    pub(super) total: Option<usize>,
}

impl Reference {
    pub(super) fn all(
        cx: &Surroundings<'_>,
        trace: &Trace,
        recurrences: &NestEvolution<'_>,
    ) -> Result<Vec<Self>, Obstacle> {
        let func = cx.code.func();
        let mut all = Vec::new();
        for (inst, place) in trace.insts() {
            let Some(access) = Access::of(func, inst) else { continue };
            let footprint = Footprint::of(cx.symbols, cx.code, access);
            let mut address = recurrences.at(access.address, place.inner);
            address = address.filter(|it| it.inner_step.bits() == 64);
            if let Some(address) = &mut address {
                address.outer.start = &address.outer.start + access.offset;
            }
            let extensions = address.iter().flat_map(|it| &it.outer.extensions);
            if !access.flags.notrap() && !cx.symbols.assumes(Assumption::NoFaults) {
                return Err(MAY_TRAP);
            } else if extensions.into_iter().any(|&it| cx.sandboxing.contains(it)) {
                return Err("an address must keep its index of 32 bits (mark the access notrap)");
            } else if footprint.visibility == Visibility::Unknown {
                return Err(REORDERS_UNKNOWN);
            }
            all.push(Self { inst, place, access, footprint, address, total: None });
        }
        if all.len() > MAX_ACCESSES { Err("it is too large") } else { Ok(all) }
    }

    pub(super) fn is_private(&self) -> bool {
        self.footprint.visibility == Visibility::Private
    }

    /// Whether it neither extends nor truncates.
    pub(super) fn is_whole(&self, func: &Function) -> bool {
        let value = self.access.loaded.or(self.access.stored);
        value.is_some_and(|it| func.dfg.value_type(it) == self.access.ty)
    }

    /// Whether one outer iteration after another takes the next element.
    pub(super) fn is_consecutive(&self) -> bool {
        let step = self.address.as_ref().and_then(|it| it.outer.step.as_signed());
        step == Some(self.access.size.into())
    }

    /// How many bytes lead from here to `other`, if that is always the same.
    pub(super) fn distance_to(&self, other: &Self) -> Option<i64> {
        let (own, theirs) = self.address.as_ref().zip(other.address.as_ref())?;
        let distance = theirs.outer.start.offset().wrapping_sub(own.outer.start.offset());
        own.is_parallel_to(theirs).then_some(distance)
    }

    fn may_meet(&self, cx: &Surroundings<'_>, other: &Self) -> bool {
        (self.access.writes() || other.access.writes())
            && cx.aliasing.get().may_ever_overlap(&self.footprint, &other.footprint)
    }

    /// Its bytes from the outer iteration `first` on or, with none, in iteration 0 alone.
    fn bytes(&self, conditions: &mut Conditions, first: Option<i64>) -> Option<Span> {
        let address = self.address.as_ref()?;
        let Span { low, high } = match first {
            Some(first) => conditions.span_from(first, address, self.place)?,
            None => conditions.first_span(address, self.place)?,
        };
        Some(Span { low, high: &high + i64::from(self.access.size) })
    }
}

/// Differences of addresses are compared as unsigned numbers, so one that is negative counts as far.
fn apart(a: &Span, b: &Span) -> Proof {
    let test = |[from, to]: [&Span; 2]| {
        holds(IntCC::UnsignedGreaterThanOrEqual, &(&to.low - &from.low), &(&from.high - &from.low))
    };
    vec![test([a, b]), test([b, a])]
}

/// Requires that no two of `width` outer iterations in a row depend on each other.
pub(super) fn require_independence(
    cx: &Surroundings<'_>,
    references: &[Reference],
    conditions: &mut Conditions,
    width: u32,
) -> Result<(), Obstacle> {
    for (position, first) in references.iter().enumerate() {
        for second in references[position..].iter().filter(|it| first.may_meet(cx, it)) {
            let proofs = proofs(conditions, [first, second], width);
            conditions
                .require_any(proofs.ok_or("an address cannot be foreseen")?)
                .ok_or(DEPENDS)?;
        }
    }
    Ok(())
}

/// Those that could show it for `first` and for `second`, which is no earlier on the path.
fn proofs(
    conditions: &mut Conditions,
    [first, second]: [&Reference; 2],
    width: u32,
) -> Option<Vec<Proof>> {
    let [a, b] = [first.address.as_ref()?, second.address.as_ref()?];
    let [own, theirs] = [first.bytes(conditions, None)?, second.bytes(conditions, None)?];
    let (stride, _) = magnitude(&a.outer.step);
    let moving = [a, b].into_iter().filter(|it| it.moves_inside());
    let pitches: Vec<_> = moving.map(|it| magnitude(&it.inner_step).0).collect();
    let pitch = pitches.first().filter(|&it| pitches.last() == Some(it));
    // An inner loop covers at least this much, so a proof that needs less is not worth a test.
    let least = pitch.map_or(0, |it| it.as_signed().unwrap_or(4) * (MIN_INNER_ITERATIONS - 1));

    let mut proofs = Vec::new();
    // This also tests that the steps are what `magnitude` takes them for.
    let extents = [first.bytes(conditions, Some(0))?, second.bytes(conditions, Some(0))?];
    let is_near = first.distance_to(second).is_some_and(|it| it.unsigned_abs() < least as u64);
    if !is_near && a.outer.start != b.outer.start {
        proofs.push(apart(&extents[0], &extents[1]));
    }
    let size = i64::from(first.access.size.max(second.access.size));
    let narrowest =
        [a, b].iter().filter_map(|it| it.outer.step.as_signed()).min_by_key(|it| it.abs());
    if let Some((pitch, step)) = pitch.zip(narrowest.filter(|it| it.abs() >= size)) {
        // The addresses of one iteration are all a multiple of the pitch apart, and those of the next
        // few lie between them. A diagonal moves by one pitch more, and so keeps to its column too.
        let is_diagonal = |it: &&NestRecurrence| it.outer.step == pitch + step;
        if [a, b].iter().all(|it| it.outer.step == constant(step) || is_diagonal(it)) {
            proofs.push(vec![
                Test::Multiple(&b.outer.start - &a.outer.start, pitch.clone()),
                holds(
                    IntCC::SignedLessThanOrEqual,
                    &constant(step.abs() * i64::from(width)),
                    pitch,
                ),
            ]);
        }
    }
    if a.outer.step == b.outer.step {
        let within = |from: &Span, to: &Span| {
            holds(IntCC::SignedLessThanOrEqual, &(&to.high - &from.low), &stride)
        };
        let has_rows = stride.as_signed().is_none_or(|it| it > least && it > 0);
        proofs.extend(has_rows.then(|| vec![within(&own, &theirs), within(&theirs, &own)]));
    } else if second.place.inner.is_none() && !a.moves_inside() {
        // Only `first` of a later iteration overtakes `second`, unless one inner loop has both. So a
        // row and a column may cross at their start, as when a symmetric matrix is filled.
        let mut proof = apart(&first.bytes(conditions, Some(1))?, &theirs);
        proof
            .extend(apart(&first.bytes(conditions, Some(2))?, &second.bytes(conditions, Some(1))?));
        proofs.push(proof);
    }
    Some(proofs)
}

/// Finds the elements that an inner loop stores on each iteration, and that can wait in a register.
pub(super) fn find_totals(
    cx: &Surroundings<'_>,
    references: &mut [Reference],
    conditions: &mut Conditions,
) {
    let func = cx.code.func();
    for position in 0..references.len() {
        let store = &references[position];
        let is_fixed = store.address.as_ref().is_some_and(|it| !it.moves_inside());
        if !store.access.writes()
            || !is_fixed
            || store.place.inner.is_none()
            || store.total.is_some()
        {
            continue;
        }
        let is_member = |other: &Reference| {
            store.distance_to(other) == Some(0)
                && (other.access.ty, other.access.flags) == (store.access.ty, store.access.flags)
                && other.is_whole(func)
                && other.is_private()
        };
        let near =
            (0..references.len()).filter(|&at| references[at].place.inner == store.place.inner);
        let (members, others): (Vec<_>, Vec<_>) = near.partition(|&at| is_member(&references[at]));
        // Nothing else in the loop may touch the element in the same outer iteration.
        let mut others =
            others.into_iter().map(|at| &references[at]).filter(|it| store.may_meet(cx, it));
        let is_alone = members.contains(&position)
            && others.all(|other| require_apart(conditions, store, other).is_some());
        if is_alone {
            members.into_iter().for_each(|member| references[member].total = Some(position));
        }
    }
}

fn require_apart(conditions: &mut Conditions, a: &Reference, b: &Reference) -> Option<()> {
    // What moves together is apart on every outer iteration if it is on the first.
    let move_together = a.address.as_ref()?.outer.step == b.address.as_ref()?.outer.step;
    let from = (!move_together).then_some(0);
    let proof = apart(&a.bytes(conditions, from)?, &b.bytes(conditions, from)?);
    conditions.require_any(vec![proof])
}
