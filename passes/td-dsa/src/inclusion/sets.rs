//! Points-to sets: a few objects, each with the offsets in it.

use clipo_analysis::StridedInterval;
use cranelift_codegen::entity::entity_impl;

/// More than any object's size. A span of this length stands for all that lies above its start.
pub(super) const FAR: u64 = 1 << 44;
/// An offset further out than this may be on its way round, and so bounds nothing.
const NEAR: u64 = 1 << 36;
/// How often a member's offsets grow before they are widened.
const PATIENCE: u8 = 3;

/// A slot, a symbol, or all the blocks that one call allocates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Object(u32);
entity_impl!(Object, "object");

impl Object {
    /// A block on its way out of an allocator's wrappers. The call that first uses it names it.
    pub(super) const FRESH: Self = Self(0);
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub(super) object: Object,
    pub(super) offsets: StridedInterval,
    growths: u8,
}

/// Where a value may point, or what addresses it may hold pieces of.
#[derive(Clone, Debug, Default)]
pub(crate) struct PointsTo {
    /// In order of their objects.
    pub(super) members: Vec<Member>,
    /// It may also point anywhere in the pool: outside memory, and the objects that were given up on.
    pub(super) has_pool: bool,
}

/// `offsets` in a form of which there are only finitely many above any one.
fn normalized(offsets: StridedInterval, word: u32) -> StridedInterval {
    let StridedInterval { first, stride, span, .. } = offsets;
    // In a small address space, a long step forwards is one backwards.
    let near = if word < 8 { 1 << 24 } else { NEAR };
    match span {
        Some(span) if first.unsigned_abs() < near && span < near => offsets,
        Some(_) if first.unsigned_abs() < near && word == 8 && stride < near => {
            StridedInterval::up_to(FAR, stride).plus(StridedInterval::constant(first))
        }
        Some(0) => StridedInterval::ANY,
        _ => offsets.wrapped(),
    }
}

impl PointsTo {
    pub(super) fn find(&self, object: Object) -> Result<usize, usize> {
        self.members.binary_search_by_key(&object, |member| member.object)
    }

    /// Adds `offsets` of `object`, and says whether that is news.
    pub(super) fn add(&mut self, object: Object, offsets: StridedInterval, word: u32) -> bool {
        let offsets = normalized(offsets, word);
        let member = match self.find(object) {
            Ok(at) => &mut self.members[at],
            Err(at) => {
                self.members.insert(at, Member { object, offsets, growths: 0 });
                return true;
            }
        };
        let old = member.offsets;
        let mut new = normalized(old.union(offsets), word);
        if new == old {
            return false;
        }
        member.growths = member.growths.saturating_add(1);
        if member.growths > PATIENCE {
            // A cursor that only moves up keeps its lower bound.
            new = match new.first < old.first {
                true => new.wrapped(),
                false => normalized(new.plus(StridedInterval::up_to(FAR, new.stride)), word),
            };
        }
        member.offsets = new;
        true
    }
}
