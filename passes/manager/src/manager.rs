//! Runs pipelines on a module, and keeps its analyses between runs.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clipo_ir::{Editor, Module, Name, Symbol};

use crate::cache::lock;
use crate::notes::Gate;
use crate::pipeline::Step;
use crate::runtime::Precautions;
use crate::state::State;
use crate::{
    Context, ModuleAnalysis, Notes, PassContext, PassStats, Pipeline, Registry, Remark,
    ReportRequest, RunError, Stats,
};

/// How a manager runs its passes. None of these but `bisect_limit` changes the output.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Verify the module after each pass that changes it.
    pub verify_each: bool,
    /// After each such pass, compare the results that hooks kept with fresh ones.
    pub verify_analyses: bool,
    /// Collect remarks.
    pub remarks: bool,
    /// Allow only this many rewrites.
    pub bisect_limit: Option<u64>,
}

/// Watches a pipeline run.
pub trait Observer {
    /// Called before each pass.
    fn before_pass(&mut self, _pass: &'static str, _module: &Module) {}

    /// Called after each pass, with the symbols that it changed, added or deleted.
    fn after_pass(&mut self, _pass: &'static str, _module: &Module, _changed: &[Symbol]) {}
}

impl Observer for () {}

/// Owns a module and what is known of it. Work runs on the current rayon pool.
pub struct PassManager {
    state: State,
    settings: Settings,
    gate: Arc<Gate>,
    passes: Vec<PassStats>,
    remarks: Vec<Remark>,
    /// The result that [`Self::analysis`] last lent out.
    lent: Option<Arc<dyn Any + Send + Sync>>,
}

/// Whether any step that is yet to run may use the analysis of a given name.
type Later<'a> = &'a dyn Fn(&str) -> bool;

impl PassManager {
    /// A manager with the default settings.
    pub fn new(module: Module) -> Self {
        Self::with_settings(module, Settings::default())
    }

    /// A manager with these settings.
    pub fn with_settings(mut module: Module, settings: Settings) -> Self {
        module.take_log();
        let gate = Arc::new(Gate {
            wants_remarks: settings.remarks,
            bisect_limit: settings.bisect_limit,
            rewrites: AtomicU64::new(0),
        });
        let state = State { module, ..State::default() };
        Self { state, settings, gate, passes: Vec::new(), remarks: Vec::new(), lent: None }
    }

    /// The module as it stands.
    pub fn module(&self) -> &Module {
        &self.state.module
    }

    /// Gives the module back.
    pub fn into_module(self) -> Module {
        self.state.module
    }

    /// Changes the module in any way. Later requests recompute only what the change affects.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Editor<'_>) -> T) -> T {
        self.state.preserved.retain(|_| false);
        let result = change(&mut self.state.module.edit());
        self.state.synchronize();
        result
    }

    /// The result of an analysis as the next transform would see it, with the module that it is for.
    /// The borrow ends before the module can change, so the result cannot go stale.
    pub fn analysis<A: ModuleAnalysis>(&mut self) -> (&A, &Module) {
        let held = self.state.preserved.peek::<A>();
        let result = held.unwrap_or_else(|| Context::new(self.state.session()).analysis());
        Self::lend(&mut self.lent, result, &self.state.module)
    }

    /// Like [`analysis`](Self::analysis), but never a coarser result that hooks have kept.
    pub fn exact_analysis<A: ModuleAnalysis>(&mut self) -> (&A, &Module) {
        let result = Context::new(self.state.session()).analysis();
        Self::lend(&mut self.lent, result, &self.state.module)
    }

    fn lend<'a, A: ModuleAnalysis>(
        lent: &'a mut Option<Arc<dyn Any + Send + Sync>>,
        result: Arc<A>,
        module: &'a Module,
    ) -> (&'a A, &'a Module) {
        (lent.insert(result).downcast_ref().expect("it was just stored"), module)
    }

    /// The report of the analysis that `registry` calls `name`, if there is one in that format.
    pub fn report(
        &self,
        registry: &Registry,
        name: &str,
        request: &ReportRequest,
    ) -> Option<String> {
        (registry.find_analysis(name)?.report)(&self.state, request)
    }

    /// Runs `pipeline`.
    pub fn run(&mut self, pipeline: &Pipeline) -> Result<(), RunError> {
        self.run_observed(pipeline, &mut ())
    }

    /// Runs `pipeline`, and tells `observer` of each pass.
    pub fn run_observed(
        &mut self,
        pipeline: &Pipeline,
        observer: &mut dyn Observer,
    ) -> Result<(), RunError> {
        self.lent = None;
        self.state.cache.change_named(Vec::clear);
        let symbols = self.state.module.symbols();
        let names_addresses = symbols.iter().any(|it| matches!(symbols.name(it), Name::Address(_)));
        if names_addresses {
            self.edit(|editor| editor.name_address_calls());
        }
        let rewrites = pipeline.steps.iter().any(Step::rewrites);
        let aftercare = Precautions::take(&mut self.state, rewrites);
        let outcome = self.run_steps(&pipeline.steps, &|_| false, observer);
        aftercare.give(&mut self.state);
        let outcome = outcome.and_then(|changed| {
            Ok(changed && self.run_steps(&pipeline.epilogue, &|_| false, observer)?)
        });
        self.state.module.edit().forget_visibility();
        self.state.is_classified = false;
        outcome?;
        if names_addresses {
            self.edit(|editor| editor.restore_address_calls());
        }
        Ok(())
    }

    /// The remarks so far, if the settings ask for them. Bisection adds the two round its limit.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// How many rewrites were asked for so far, allowed or not. They are counted only when bisecting.
    pub fn rewrites_seen(&self) -> u64 {
        self.gate.rewrites.load(Ordering::Relaxed)
    }

    /// The figures so far.
    pub fn stats(&self) -> Stats {
        let mut analyses = self.state.cache.stats();
        analyses.iter_mut().for_each(|row| self.state.preserved.add_stats_to(row));
        analyses.sort_by_key(|row| row.name);
        let schedules = lock(&self.state.cache.schedules).clone();
        Stats { passes: self.passes.clone(), analyses, schedules }
    }

    /// Runs `steps`, and says whether they changed the module.
    fn run_steps(
        &mut self,
        steps: &[Step],
        later: Later<'_>,
        observer: &mut dyn Observer,
    ) -> Result<bool, RunError> {
        let mut changed = false;
        for (index, step) in steps.iter().enumerate() {
            let after =
                |name: &str| later(name) || steps[index + 1..].iter().any(|s| s.may_use(name));
            let from_here = |name: &str| step.may_use(name) || after(name);
            match step {
                Step::Analyse { name, options, analysis } => {
                    let mut notes = Notes::new(self.gate.clone());
                    self.run_pass(name, observer, |state, remarks| {
                        state.cache.set_options(name, options);
                        state.preserved.retain(|held| held != *name);
                        state.is_classified = false;
                        state.cache.change_named(|named| named.push(name));
                        let counters = (analysis.hold)(state, &mut notes);
                        notes.finish(name, &state.module, remarks);
                        counters
                    })?;
                }
                Step::Transform { name, transform, aliasing } => {
                    self.state.preserved.retain(from_here);
                    self.state.cache.retain_for(from_here);
                    let notes = Notes::new(self.gate.clone());
                    // What only this pass asked for need not follow its last edits.
                    let named = self.state.cache.named.clone();
                    let checks = self.settings.verify_analyses;
                    let is_wanted = |held| checks || named.contains(&held) || after(held);
                    changed |= self.run_pass(name, observer, |state, remarks| {
                        let changes = transform.changes();
                        let mut cx =
                            PassContext { state, notes, name, changes, aliasing: *aliasing };
                        transform.run(&mut cx);
                        cx.state.preserved.retain(is_wanted);
                        cx.state.synchronize();
                        cx.notes.finish(name, &cx.state.module, remarks)
                    })?;
                }
                Step::Repeat { max_rounds, max_insts, steps } => {
                    for _ in 0..*max_rounds {
                        let size = || self.state.module.inst_count() as u64;
                        let is_too_large = max_insts.is_some_and(|limit| size() > limit);
                        if is_too_large || !self.run_steps(steps, &from_here, observer)? {
                            break;
                        }
                        changed = true;
                    }
                }
                Step::If { max_insts, small, large } => {
                    let is_small = self.state.module.inst_count() as u64 <= *max_insts;
                    changed |=
                        self.run_steps(if is_small { small } else { large }, &after, observer)?;
                }
            }
        }
        Ok(changed)
    }

    /// Runs one pass with all the instrumentation, and says whether it changed the module.
    fn run_pass(
        &mut self,
        pass: &'static str,
        observer: &mut dyn Observer,
        run: impl FnOnce(&mut State, &mut Vec<Remark>) -> Vec<(&'static str, u64)>,
    ) -> Result<bool, RunError> {
        let _span = tracing::info_span!("pass", name = pass).entered();
        observer.before_pass(pass, &self.state.module);
        self.state.changed.clear();
        let start = Instant::now();
        let counters = catch_unwind(AssertUnwindSafe(|| run(&mut self.state, &mut self.remarks)))
            .map_err(|panic| self.panicked(pass, &*panic))?;
        let time = start.elapsed();
        let mut changed = std::mem::take(&mut self.state.changed);
        changed.sort_unstable();
        changed.dedup();
        tracing::info!(?time, changed = changed.len(), "finished");
        self.passes.push(PassStats { name: pass, time, changed: changed.len(), counters });
        observer.after_pass(pass, &self.state.module, &changed);
        if !changed.is_empty() {
            self.verify_after(pass)?;
        }
        Ok(!changed.is_empty())
    }

    fn verify_after(&self, pass: &'static str) -> Result<(), RunError> {
        if self.settings.verify_each {
            let verdict = self.state.module.verify();
            verdict.map_err(|fault| RunError::BrokeVerifier { pass, fault: Box::new(fault) })?;
        }
        if self.settings.verify_analyses {
            let verdict = self.state.preserved.check(self.state.session());
            verdict.map_err(|(analysis, claim)| RunError::WrongAnalysis {
                pass,
                analysis,
                claim,
            })?;
        }
        Ok(())
    }

    fn panicked(&mut self, pass: &'static str, panic: &(dyn Any + Send)) -> RunError {
        self.state.preserved.retain(|_| false);
        self.state.synchronize();
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let message = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let function = lock(&self.state.panicked_in).take();
        let function = function.map(|symbol| self.state.module.symbols().name(symbol).clone());
        RunError::Panicked { pass, function, message: message.to_owned() }
    }
}

impl fmt::Debug for PassManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PassManager").field("settings", &self.settings).finish_non_exhaustive()
    }
}
