//! The counts of one or more training runs.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use crate::format::{ADDRESS, CALL, HEADER, Hash, MAGIC, RECORD_HEADER, VERSION, WORD};

/// The counts of training runs. `+=` adds those of another.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// By the key and the shape of the function.
    pub(crate) records: BTreeMap<(u64, u64), Record>,
}

/// The counts of one function.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) entries: u64,
    pub(crate) edges: Vec<u64>,
    pub(crate) calls: Vec<Call>,
}

/// The counts of one indirect call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    pub(crate) count: u64,
    /// By the key of the function that it called.
    pub(crate) targets: BTreeMap<u64, u64>,
}

/// Why some bytes are not a profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// They do not start as one does.
    #[error("this is not a profile of clipo's")]
    NotAProfile,
    /// A later release wrote them.
    #[error("the profile has format {0}, and this clipo reads format {VERSION}")]
    UnknownVersion(u64),
    /// There are more or fewer than the header says.
    #[error("the profile is damaged: it has {found} bytes, and its header says {expected}")]
    #[non_exhaustive]
    WrongSize {
        /// How many there are.
        found: u64,
        /// How many there should be.
        expected: u64,
    },
    /// They have changed since they were written.
    #[error("the profile is damaged: its checksum is wrong")]
    WrongChecksum,
    /// The record that starts at this byte does not end where they do.
    #[error("the profile is damaged: the record at byte {0} runs past its end")]
    BadRecord(usize),
}

impl Profile {
    /// Reads a file that an instrumented program wrote.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, ProfileError> {
        let mut words = words_of(bytes, 1)?;
        let checksum = words.pop();
        if checksum != Some(words.iter().copied().fold(Hash::START, Hash::word).0) {
            return Err(ProfileError::WrongChecksum);
        }
        Self::from_words(&words)
    }

    /// Reads the data object that an instrumented module counts into.
    pub fn from_counters(bytes: &[u8]) -> Result<Self, ProfileError> {
        Self::from_words(&words_of(bytes, 0)?)
    }

    fn from_words(words: &[u64]) -> Result<Self, ProfileError> {
        let mut raw = Vec::new();
        let mut rest = words.get(HEADER..).ok_or(ProfileError::NotAProfile)?;
        while !rest.is_empty() {
            let fault = ProfileError::BadRecord((words.len() - rest.len()) * WORD);
            raw.push(RawRecord::take(&mut rest).ok_or(fault)?);
        }
        let keys: FxHashMap<_, _> =
            raw.iter().map(|it| (it.header[ADDRESS], it.header[0])).collect();
        let call = |words: &[u64]| {
            let mut call = Call { count: words[0], targets: BTreeMap::new() };
            for &[address, count] in words[1..].as_chunks().0 {
                if let Some(&key) = keys.get(&address).filter(|_| count > 0) {
                    add(call.targets.entry(key).or_default(), count);
                }
            }
            call
        };
        let mut profile = Self::default();
        for RawRecord { header: &[key, shape, .., entries], edges, calls } in raw {
            let record = Record {
                entries,
                edges: edges.to_vec(),
                calls: calls.chunks(CALL).map(call).collect(),
            };
            *profile.records.entry((key, shape)).or_default() += record;
        }
        Ok(profile)
    }

    /// All the entries and edges that were counted.
    pub fn total(&self) -> u64 {
        let counts = self.records.values().flat_map(|it| it.edges.iter().chain([&it.entries]));
        counts.fold(0, |total, &count| total.saturating_add(count))
    }
}

/// The words of `bytes`, if they are those that the header says and `extra` more.
fn words_of(bytes: &[u8], extra: u64) -> Result<Vec<u64>, ProfileError> {
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let found = bytes.len() as u64;
    match words[..] {
        [MAGIC, VERSION, count, ..] => {
            match count.saturating_add(extra).saturating_mul(WORD as u64) {
                expected if expected == found => Ok(words),
                expected => Err(ProfileError::WrongSize { found, expected }),
            }
        }
        [MAGIC, version, _, ..] => Err(ProfileError::UnknownVersion(version)),
        _ => Err(ProfileError::NotAProfile),
    }
}

struct RawRecord<'a> {
    header: &'a [u64; RECORD_HEADER],
    edges: &'a [u64],
    calls: &'a [u64],
}

impl<'a> RawRecord<'a> {
    fn take(words: &mut &'a [u64]) -> Option<Self> {
        let (header @ &[.., edges, calls, _], rest) = words.split_first_chunk::<RECORD_HEADER>()?;
        let (edges, rest) = rest.split_at_checked(edges.try_into().ok()?)?;
        let (calls, rest) =
            rest.split_at_checked(usize::try_from(calls).ok()?.checked_mul(CALL)?)?;
        *words = rest;
        Some(Self { header, edges, calls })
    }
}

fn add(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

impl AddAssign for Record {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.entries, other.entries);
        self.edges.resize(self.edges.len().max(other.edges.len()), 0);
        self.edges.iter_mut().zip(other.edges).for_each(|(sum, count)| add(sum, count));
        self.calls.resize(self.calls.len().max(other.calls.len()), Call::default());
        for (sum, call) in self.calls.iter_mut().zip(other.calls) {
            add(&mut sum.count, call.count);
            call.targets
                .into_iter()
                .for_each(|(key, count)| add(sum.targets.entry(key).or_default(), count));
        }
    }
}

impl AddAssign for Profile {
    fn add_assign(&mut self, other: Self) {
        other
            .records
            .into_iter()
            .for_each(|(id, record)| *self.records.entry(id).or_default() += record);
    }
}
