//! What waits for the next flush, and what holds for all flushes.

use std::collections::{BTreeMap, BTreeSet};

use clipo_ir::{Assumption, LibraryModels, Model, Name, Target};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_module::{DataDescription, DataId, FuncId};
use rustc_hash::FxHashMap;

/// What was defined since the last flush.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) functions: BTreeMap<FuncId, Function>,
    pub(super) options: BTreeMap<FuncId, CompileOptions>,
    pub(super) data: BTreeMap<DataId, DataDescription>,
    pub(super) privacy: Privacy,
    /// Where its functions are to count.
    pub(super) counters: Option<DataId>,
}

/// Which definitions of a batch are private to it, unless the host has named them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Privacy {
    #[default]
    None,
    Local,
    /// All but those that the linker may replace.
    All,
}

/// How the embedder asked for a function to be compiled.
#[derive(Clone, Default)]
pub(super) struct CompileOptions {
    pub(super) want_disasm: bool,
    pub(super) control_plane: ControlPlane,
}

/// What becomes of the wrapped module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Output {
    Jit,
    Object,
}

/// What the embedder has said of the program as a whole.
#[derive(Debug)]
pub(super) struct Program {
    pub(super) output: Output,
    pub(super) target: Target,
    pub(super) assumptions: BTreeSet<Assumption>,
    pub(super) library_models: LibraryModels,
    /// Its own functions that are named like the C library's.
    pub(super) namesakes: BTreeSet<FuncId>,
    /// The functions that every batch must know of, such as `fesetround` or a collector's allocator.
    pub(super) far_reaching: BTreeSet<FuncId>,
    pub(super) address_models: FxHashMap<u64, Model>,
    /// The bodies of imports and of addresses.
    pub(super) stand_ins: FxHashMap<Name, Function>,
    pub(super) traces_inlining: bool,
}
