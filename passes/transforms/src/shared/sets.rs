//! Sets of entities.

use cranelift_codegen::entity::{EntityRef, EntitySet};

/// The set of `members`, which Cranelift's type cannot be collected from.
pub(crate) fn set_of<K: EntityRef>(members: impl IntoIterator<Item = K>) -> EntitySet<K> {
    let mut set = EntitySet::new();
    set.extend(members);
    set
}
