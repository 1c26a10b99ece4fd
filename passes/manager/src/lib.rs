//! A parallel, dependency-tracking pass manager. It names no pass.
//!
//! An *analysis* is a pure function of what it asks its [`Context`] for. The manager records each
//! request, and after a change recomputes only the results whose inputs differ. A *transform* changes
//! the module through its [`PassContext`]. Its log is replayed to the results that have
//! [`Hooks`] when they are next asked for; the others are dropped. A [`FunctionPass`] changes one
//! function at a time, and a row of them runs as one task for each function.
//!
//! Invariants:
//! - A result is consistent, stale or absent, and a stale one is never handed out.
//! - Analyses see only exact results. Transforms also see those that hooks kept, until the pipeline
//!   names the analysis again, so the output depends on the pipeline alone.
//! - A transform gets no function that forbids the [changes](Transform::changes) that it declares.
//! - Nothing depends on the number of threads.

mod analysis;
mod bottom_up;
mod cache;
mod callgraph;
mod condensation;
mod context;
mod error;
mod frames;
mod function_pass;
mod guard;
mod hooks;
mod manager;
mod notes;
mod options;
mod order;
mod parallel;
mod pipeline;
mod preserved;
mod registry;
mod report;
mod runtime;
mod schedule;
mod state;
mod stats;
mod task;
mod transform;
mod visibility;

pub use analysis::{FunctionAnalysis, ModuleAnalysis};
pub use bottom_up::{SccAnalysis, SccContext, SccResults};
pub use callgraph::CallGraph;
pub use condensation::{Condensation, Scc};
pub use context::{Context, FunctionResults};
pub use error::{PipelineError, RunError};
pub use frames::{FrameLimits, within_frame};
pub use function_pass::{FunctionPass, FunctionRewrite};
pub use guard::{MAX_BLOCKS, within_limits};
pub use hooks::{Hooks, Upkeep};
pub use manager::{Observer, PassManager, Settings};
pub use notes::{Notes, Remark, RemarkKind};
pub use options::Options;
pub use order::OrderRule;
pub use parallel::{is_small, map_bodies};
pub use pipeline::Pipeline;
pub use registry::{PassInfo, PassKind, Progress, Registry};
pub use report::{Format, ReportRequest, dot_escape};
pub use runtime::migrating_functions;
pub use stats::{AnalysisStats, PassStats, ScheduleStats, Stats};
pub use transform::{ALIASING, Finished, PassContext, Transform};
