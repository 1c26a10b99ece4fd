//! What a training run has counted in one function.

use cranelift_codegen::ir::Inst;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Symbol;

/// Counts from a profile. They are hints: no rewrite is correct only if they are true.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Counts {
    /// If the profile has the function: how often it was entered, as a share of all that was counted.
    pub entries: Option<f32>,
    /// For a branch, how often each of its edges was taken.
    pub edges: FxHashMap<Inst, SmallVec<[u64; 2]>>,
    /// For an indirect call, the functions that it called most, each with its share, largest first.
    pub callees: FxHashMap<Inst, SmallVec<[(Symbol, f32); 2]>>,
}

impl Counts {
    /// Whether the training run never entered the function.
    pub fn never_ran(&self) -> bool {
        self.entries == Some(0.0)
    }

    /// Gives `copy` the counts of `original`.
    pub fn copy(&mut self, original: Inst, copy: Inst) {
        self.edges.extend(self.edges.get(&original).map(|edges| (copy, edges.clone())));
        self.callees.extend(self.callees.get(&original).map(|callees| (copy, callees.clone())));
    }
}
