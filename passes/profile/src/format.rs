//! The layout of the counters, in words of 64 bits. `docs/profiles.md` describes it.

/// The bytes of a word.
pub(crate) const WORD: usize = 8;
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"clipoprf");
pub(crate) const VERSION: u64 = 1;
/// The magic number, the version, and the number of words in all.
pub(crate) const HEADER: usize = 3;

/// A function's record starts with its key, its shape, its address, its numbers of edges and of indirect
/// calls, and its count of entries. The counts of the edges follow, and then those of the calls.
pub(crate) const RECORD_HEADER: usize = 6;
pub(crate) const ADDRESS: usize = 2;
pub(crate) const EDGES: usize = 3;
pub(crate) const CALLS: usize = 4;
pub(crate) const ENTRIES: usize = 5;

/// How many targets of one call are counted at a time.
pub(crate) const TARGETS: usize = 4;
/// A call has its count, and then an address and a count for each target.
pub(crate) const CALL: usize = 1 + 2 * TARGETS;

/// FNV-1a, by words or by bytes. It is spelt out here because files hold its results.
#[derive(Clone, Copy)]
pub(crate) struct Hash(pub(crate) u64);

impl Hash {
    pub(crate) const START: Self = Self(0xcbf2_9ce4_8422_2325);
    pub(crate) const PRIME: u64 = 0x100_0000_01b3;

    pub(crate) fn word(self, word: u64) -> Self {
        Self((self.0 ^ word).wrapping_mul(Self::PRIME))
    }

    pub(crate) fn text(self, text: &str) -> Self {
        text.bytes().map(u64::from).fold(self, Self::word)
    }
}
