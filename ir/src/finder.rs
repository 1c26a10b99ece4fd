//! Finds a declaration of a function without a search through all of them.

use std::hash::{BuildHasher, Hash};

use cranelift_codegen::entity::EntityRef;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// A table this short is quicker to search than to index.
const SHORT: usize = 32;

/// An index of a table that grows. It may miss an entry that changed, but is never wrong.
#[derive(Debug, Default)]
pub(crate) struct Finder {
    by_hash: FxHashMap<u64, usize>,
    indexed: usize,
}

impl Finder {
    /// Which of the table's `len` entries has `key`.
    pub(crate) fn find<E: EntityRef, K: Hash + PartialEq>(
        &mut self,
        len: usize,
        key_of: impl Fn(E) -> K,
        key: K,
    ) -> Option<E> {
        let has_key = |&entry: &E| entry.index() < len && key_of(entry) == key;
        if len <= SHORT {
            return (0..len).map(E::new).find(has_key);
        }
        for index in std::mem::replace(&mut self.indexed, len)..len {
            self.by_hash.entry(FxBuildHasher.hash_one(key_of(E::new(index)))).or_insert(index);
        }
        self.by_hash.get(&FxBuildHasher.hash_one(&key)).copied().map(E::new).filter(has_key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Symbol;

    #[test]
    fn finds_the_first_entry_as_the_table_grows_and_never_a_changed_one() {
        let mut finder = Finder::default();
        let mut table = Vec::new();
        let mut find = |table: &[usize], key| {
            finder.find(table.len(), |entry: Symbol| table[entry.index()], key).map(Symbol::index)
        };
        for key in 0..SHORT * 2 {
            assert_eq!(find(&table, key), None);
            table.extend([key, key]);
            assert_eq!(find(&table, key), Some(key * 2));
        }
        table[..2].fill(1000);
        assert_eq!(find(&table, 0), None);
    }
}
