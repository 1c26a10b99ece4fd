//! What the manager counts and times.

use std::time::Duration;

/// Figures for all that a manager has run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Each step, in the order run.
    pub passes: Vec<PassStats>,
    /// The rest of the wall time: the search for a runtime's hazards, conditions, observers and checks.
    pub between_passes: Duration,
    /// Each analysis, by name.
    pub analyses: Vec<AnalysisStats>,
    /// Each run of the scheduler.
    pub schedules: Vec<ScheduleStats>,
}

/// One step of a pipeline.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PassStats {
    /// The pass.
    pub name: &'static str,
    /// Wall time, with the analyses that it asked for.
    pub time: Duration,
    /// How many functions and data objects it changed.
    pub changed: usize,
    /// Its own counters.
    pub counters: Vec<(&'static str, u64)>,
}

/// What happened to the results of one analysis. Each function or SCC counts on its own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AnalysisStats {
    /// The analysis.
    pub name: &'static str,
    /// Computed from its inputs.
    pub computed: u64,
    /// Handed to a later pass as it was, or found to be untouched by a change.
    pub reused: u64,
    /// Carried through a transform by its hooks.
    pub updated: u64,
    /// Thrown away, as stale or no longer needed.
    pub dropped: u64,
}

/// One run of the scheduler. `work / critical_path` bounds its speed-up on any number of cores.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScheduleStats {
    /// What ran.
    pub name: &'static str,
    /// The number of tasks.
    pub tasks: usize,
    /// The time of all tasks together.
    pub work: Duration,
    /// The time of the longest chain of tasks that wait for each other.
    pub critical_path: Duration,
}
