//! What `clipo` shows of the crates that it is made of. These names stay from release to release.

/// Whole programs of Cranelift functions.
///
/// A [`Module`](ir::Module) is a table of [`Symbols`](ir::Symbols), with linkage, data and signatures, and a
/// [`Body`](ir::Body) for each function that it defines. It changes only through an [`Editor`](ir::Editor).
pub mod ir {
    pub use clipo_ir::{
        Assumption, Attributes, Body, Call, Callee, Contents, Counts, DataObject, Declaration,
        Definition, Derived, Edit, Editor, Effect, FactError, Frame, FunctionAttribute,
        FunctionEditor, InlinedCall, Item, LibraryModels, Linkage, MAX_FILE_SIZE, Model,
        ModelError, Module, Name, Operand, Place, Position, Provenance, Reloc, Root, RunLine,
        Symbol, Symbols, Target, TypeTag, UnknownAssumption, UnknownAttribute, Variable,
        VerifyError, Visibility, for_each_operand,
    };

    #[cfg(feature = "text")]
    pub use clipo_ir::ReadError;
}

/// The pass manager: pipelines, cached analyses, and the traits that a pass of your own implements.
///
/// An analysis is a pure function of what it asks its [`Context`](manager::Context) for, and is recomputed only
/// when that changes. A [`Transform`](manager::Transform) changes the module through its
/// [`PassContext`](manager::PassContext). The output does not depend on the number of threads.
pub mod manager {
    pub use clipo_manager::{
        ALIASING, AnalysisStats, CallGraph, Condensation, Context, Finished, Format,
        FunctionAnalysis, FunctionPass, FunctionResults, FunctionRewrite, Hooks, MAX_BLOCKS,
        ModuleAnalysis, Notes, Observer, Options, OrderRule, PassContext, PassInfo, PassKind,
        PassManager, PassStats, Pipeline, PipelineError, Progress, Registry, Remark, RemarkKind,
        ReportRequest, RunError, Scc, SccAnalysis, SccContext, SccResults, ScheduleStats, Settings,
        Stats, Transform, Upkeep,
    };
}

/// Facts about one function, and common edits, for a pass of your own.
///
/// | to know or do | use |
/// | --- | --- |
/// | block order, predecessors, dominators, loops | [`Cfg`](analysis::Cfg) |
/// | how often a block runs; where a value is live | [`Frequencies`](analysis::Frequencies); [`Liveness`](analysis::Liveness) |
/// | what an instruction may do, and the bytes that it touches | [`Effects`](analysis::Effects); [`Access`](analysis::Access) |
/// | how an address is put together, and where it goes | [`AffineAddress`](analysis::AffineAddress); [`Places`](analysis::Places) |
/// | whether two accesses overlap | [`Aliasing`](analysis::Aliasing) |
/// | what an integer may be | [`IntRange`](analysis::IntRange); [`Operation`](analysis::Operation) for constants |
/// | induction variables and trip counts | [`Evolution`](analysis::Evolution); [`Bound`](analysis::Bound) |
/// | what a function forbids | [`FrameConstraints`](analysis::FrameConstraints), which the manager enforces |
/// | copy blocks and repair SSA form | [`Duplicates`](analysis::Duplicates); [`SsaBuilder`](analysis::SsaBuilder) |
/// | split edges, delete dead code | [`split_edge`](analysis::split_edge); [`remove_dead_code`](analysis::remove_dead_code) |
///
/// A fact whose constructor is `of(body)` and gives an `Arc` is cached with the body.
pub mod analysis {
    pub use clipo_analysis::{
        Access, Affine, AffineAddress, Alias, AliasProvider, AliasSource, Aliasing, Args, Atom,
        Base, BodySummary, Bound, Cfg, Changes, Comparison, Condition, Dominators, Duplicates,
        Edge, Effects, Evaluation, Evolution, Features, FlowGraph, Footprint, FrameConstraints,
        Frequencies, IntRange, Interval, KnownBits, LibraryCall, Linear, Liveness, Location, Loop,
        LoopBody, Loops, ModRef, ModuleConstraints, Operation, Place, Places, Point, Pointer,
        PointerUse, Pressure, Recurrence, RegisterClass, Registers, Role, Span, SsaBuilder,
        Visibility, defining_block, definition, edges_of, int_constant, is_pure, is_removable,
        literal, may_drop, model_of_call, remove_dead_code, remove_unreachable_blocks,
        returns_twice, split_edge, terminator, visibility_of, zero,
    };
}

/// Profiles: how often a training run took each edge, and what its indirect calls called.
///
/// [`instrument`](profile::instrument) makes a module count, and a [`Profile`](profile::Profile) reads the counts.
/// Both must see the module as the front end made it.
pub mod profile {
    pub use clipo_profile::{
        Misfit, NameTaken, Profile, ProfileError, ProfileUse, instrument, instrument_for_file,
    };
}

/// The local phase of pointer analysis.
pub mod local_dsa {
    pub use clipo_local_dsa::LocalDsa;
}

/// The bottom-up phase of pointer analysis.
pub mod bu_dsa {
    pub use clipo_bu_dsa::BuDsa;
}

/// The last phase of pointer analysis, and the questions that it answers: alias, mod/ref, callees and escape.
pub mod td_dsa {
    pub use clipo_td_dsa::{
        Alias, Callees, ClassFacts, FunctionView, Location, ModRef, ObjectClass, ObjectClasses,
        TdDsa,
    };
}

/// Reverse edges, from a function, data object, import, stack slot or type to its users.
pub mod trouts {
    pub use clipo_trouts::{
        Allocation, Cast, Direction, Entity, Escape, EscapeCause, Field, Layout, Site, Trouts,
        TypeId, TypeUsers, Types, Use, UseKind, Users,
    };
}

/// What passes share about memory. [`analysis`] has these and more.
pub mod memory {
    pub use clipo_analysis::{Access, Base, LibraryCall, Pointer, model_of_call};
}

/// Constant propagation, and its evaluator.
pub mod ipsccp {
    pub use clipo_analysis::{Evaluation, Operation, literal};
    pub use clipo_ipsccp::{Findings, Ranges, sccp};
}
