//! What keeps the cost of a graph in proportion to the code that goes into it.

use std::fmt;

/// Any fixed point may take this many rounds, each of which visits the whole graph.
const ROUNDS: usize = 24;
/// A small graph may take more, until they have visited this much.
const FREE_WORK: usize = 1 << 15;

/// The rounds that one fixed point has taken.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rounds(usize);

impl Rounds {
    /// Counts a round over a graph of `size` items, and says whether it was one too many.
    pub(crate) fn run_out(&mut self, size: usize) -> bool {
        self.0 += 1;
        self.0 > ROUNDS + FREE_WORK / size.max(1)
    }
}

/// The default size of a summary. Every function may have one and every call clones one, so it
/// shrinks as modules grow.
pub(crate) fn default_budget(symbols: usize) -> usize {
    ((1 << 16) / symbols.max(1)).clamp(16, 128)
}

/// A bound that was reached, and past which the answer is coarser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A summary was too large.
    Summary,
    /// The clones in one graph were too many.
    Clones,
    /// Sums kept waiting for each other.
    Sums,
    /// Indirect calls kept finding targets.
    Calls,
    /// Functions that unknown code may call kept giving it more.
    EntryPoints,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Summary => "its summary is over the budget, so its callers share those objects",
            Self::Clones => "it has too many clones, so calls of one function share their objects",
            Self::Sums => "a chain of sums is too long, so either operand of a sum may be its base",
            Self::Calls => "a chain of indirect calls is too long, so they may call unknown code",
            Self::EntryPoints => {
                "a chain of callbacks is too long, so unknown code may call any function whose \
                 address is taken"
            }
        })
    }
}
