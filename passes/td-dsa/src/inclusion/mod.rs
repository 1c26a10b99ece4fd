//! An inclusion-based points-to analysis (after Andersen), which refines the answers of the graphs.
//!
//! Unification is symmetric: two addresses that are stored in one word become one node, though nothing
//! reads them back. Here values flow one way, and each keeps its own objects and offsets.
//!
//! ```text
//! store v0, v2        the graphs: v0 and v1 are one node
//! store v1, v2        here:       v0 = {ss0+0}, v1 = {ss1+0}, *v2 = {ss0+0, ss1+0}
//! ```
//!
//! It has no context but for wrappers of allocators, so the graphs often know more. Both are sound, and
//! an answer is the better of the two. A set that grows large gives its objects to one *pool*, which
//! also has outside memory, and so the cost stays in proportion to the module.

mod arguments;
mod calls;
mod constraints;
mod sets;
mod solver;
mod wrappers;

use clipo_analysis::StridedInterval;
use clipo_ir::{Module, Symbol};
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::Value;

pub(crate) use sets::PointsTo;

use crate::program::Program;
use constraints::Constraints;
use sets::Object;
use solver::Kind;

/// How many steps the solver may take for each instruction, and how many in any case.
const STEPS_PER_INST: usize = 256;
const STEPS_ANYWAY: usize = 1 << 22;

/// The points-to set of each value.
#[derive(Debug)]
pub(crate) struct Inclusion {
    /// For each function, where its values start among the sets, and how many it has.
    values: SecondaryMap<Symbol, (u32, u32)>,
    sets: Vec<PointsTo>,
    kinds: Vec<Kind>,
    pooled: EntitySet<Object>,
}

impl Inclusion {
    /// Solves for the module that `program` was made from, unless that takes too long.
    pub(crate) fn solve(module: &Module, program: &Program) -> Option<Self> {
        let Constraints { mut linker, values, .. } = Constraints::of(module, program);
        linker.solve(STEPS_ANYWAY + STEPS_PER_INST * module.inst_count()).then(|| {
            let (sets, kinds, pooled) = linker.solver.finish();
            Self { values, sets, kinds, pooled }
        })
    }

    /// Where `value` points. A number, or a value of code that never runs, has no set.
    pub(crate) fn points_to(&self, function: Symbol, value: Value) -> Option<&PointsTo> {
        let (first, count) = self.values[function];
        let set = self.sets[first as usize..][..count as usize].get(value.index())?;
        let is_known = set.has_pool || !set.members.is_empty();
        (is_known && set.find(Object::FRESH).is_err()).then_some(set)
    }

    /// Whether both may point into one object, with `b` at a distance from `a` that `is_near`.
    pub(crate) fn may_meet(
        &self,
        a: &PointsTo,
        b: &PointsTo,
        is_near: impl Fn(StridedInterval) -> bool,
    ) -> bool {
        let reaches = |a: &PointsTo, b: &PointsTo| {
            a.has_pool && (b.has_pool || b.members.iter().any(|it| self.pooled.contains(it.object)))
        };
        reaches(a, b)
            || reaches(b, a)
            || a.members.iter().any(|own| {
                let theirs = b.find(own.object).map(|at| b.members[at].offsets);
                theirs.is_ok_and(|theirs| is_near(theirs.plus(own.offsets.times(-1))))
            })
    }

    /// The functions of `set` in order, and whether it has nothing else. The pool is not listed.
    pub(crate) fn functions(&self, set: &PointsTo) -> Option<(Vec<Symbol>, bool)> {
        let functions =
            set.members.iter().filter_map(|member| match self.kinds[member.object.index()] {
                Kind::Function(function) => Some(function),
                _ => None,
            });
        let functions: Vec<_> = functions.collect();
        let is_all = functions.len() == set.members.len();
        (!set.has_pool).then_some((functions, is_all))
    }
}
