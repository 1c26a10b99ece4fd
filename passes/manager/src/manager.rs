//! Runs pipelines on a module, and keeps its analyses between runs.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clipo_analysis::BodySummary;
use clipo_ir::{Editor, Module, Name, Symbol};

use crate::cache::lock;
use crate::notes::Gate;
use crate::pipeline::{Step, Test};
use crate::runtime::Precautions;
use crate::state::State;
use crate::task::{Stage, run_tasks};
use crate::{
    Context, ModuleAnalysis, Notes, PassContext, PassStats, Pipeline, Progress, Registry, Remark,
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
    /// Whether it looks at the module between passes. If not, [function passes](crate::FunctionPass)
    /// run in a row, and it is told of each when all are done. The output is the same.
    fn sees_each_pass(&self) -> bool {
        true
    }

    /// Called before each pass.
    fn before_pass(&mut self, _pass: &'static str, _module: &Module) {}

    /// Called after each pass, with the symbols that it changed, added or deleted.
    fn after_pass(&mut self, _pass: &'static str, _module: &Module, _changed: &[Symbol]) {}
}

impl Observer for () {
    fn sees_each_pass(&self) -> bool {
        false
    }
}

/// Owns a module and what is known of it. Work runs on the current rayon pool.
pub struct PassManager {
    state: State,
    settings: Settings,
    gate: Arc<Gate>,
    passes: Vec<PassStats>,
    /// The wall time of all runs.
    time: Duration,
    /// How many functions the module had when the current pipeline started.
    given_functions: usize,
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
        Self {
            state,
            settings,
            gate,
            passes: Vec::new(),
            time: Duration::ZERO,
            given_functions: 0,
            remarks: Vec::new(),
            lent: None,
        }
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
        let held = self.state.preserved.peek::<A>(&self.state.module);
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
        let start = Instant::now();
        self.lent = None;
        self.state.cache.change_named(Vec::clear);
        self.state.skipped.clear();
        self.state.constraints = None;
        self.given_functions = self.state.module.bodies().count();
        let symbols = self.state.module.symbols();
        let names_addresses = symbols.iter().any(|it| matches!(symbols.name(it), Name::Address(_)));
        let has_stand_ins = symbols.stand_ins().next().is_some();
        if names_addresses {
            self.edit(|editor| editor.name_address_calls());
        }
        if has_stand_ins {
            self.edit(|editor| editor.call_stand_ins());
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
        self.time += start.elapsed();
        outcome?;
        if has_stand_ins {
            self.edit(|editor| editor.restore_import_calls());
        }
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
        let between_passes = self.time.saturating_sub(self.passes.iter().map(|it| it.time).sum());
        Stats { passes: self.passes.clone(), between_passes, analyses, schedules }
    }

    /// Runs `steps`, and says whether they changed the module.
    fn run_steps(
        &mut self,
        steps: &[Step],
        later: Later<'_>,
        observer: &mut dyn Observer,
    ) -> Result<bool, RunError> {
        let mut changed = false;
        let is_local = |step: &Step| matches!(step, Step::EachFunction { .. });
        let mut rest = steps;
        for row in steps.chunk_by(|a, b| is_local(a) && is_local(b)) {
            let step = &row[0];
            rest = &rest[row.len()..];
            let after = |name: &str| later(name) || rest.iter().any(|s| s.may_use(name));
            let from_here = |name: &str| step.may_use(name) || after(name);
            match step {
                Step::Analyse { name, options, analysis } => {
                    let mut notes = Notes::new(self.gate.clone());
                    self.run_pass(name, observer, |state, remarks| {
                        state.cache.set_options(name, options);
                        state.preserved.retain(|held| held != *name);
                        state.is_classified = false;
                        state.skipped.retain(|skipped| skipped != name);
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
                Step::EachFunction { .. } => changed |= self.run_row(row, &after, observer)?,
                Step::Repeat { max_rounds, max_insts, steps } => {
                    for _ in 0..*max_rounds {
                        let is_too_large =
                            max_insts.is_some_and(|limit| self.size() as u64 > limit);
                        if is_too_large || !self.run_steps(steps, &from_here, observer)? {
                            break;
                        }
                        changed = true;
                    }
                }
                Step::If { test, then, otherwise } => {
                    let (taken, skipped) = match self.passes_test(*test) {
                        true => (then, otherwise),
                        false => (otherwise, then),
                    };
                    skipped.iter().for_each(|step| step.list_names(&mut self.state.skipped));
                    changed |= self.run_steps(taken, &after, observer)?;
                }
            }
        }
        Ok(changed)
    }

    fn size(&self) -> usize {
        self.state.module.bodies().map(|(_, body)| BodySummary::of(body).inst_count).sum()
    }

    fn passes_test(&self, test: Test) -> bool {
        match test {
            Test::AtMostInsts(limit) => self.size() as u64 <= limit,
            Test::Named(holds) => holds(Progress {
                module: &self.state.module,
                given_functions: self.given_functions,
                has_just_changed: self.passes.last().is_some_and(|pass| pass.changed > 0),
            }),
        }
    }

    /// Runs a row of function passes, and says whether they changed the module.
    fn run_row(
        &mut self,
        row: &[Step],
        later: Later<'_>,
        observer: &mut dyn Observer,
    ) -> Result<bool, RunError> {
        let mut stages =
            row.iter().map(|step| self.prepare(step)).collect::<Result<Vec<_>, _>>()?;
        if !self.settings.verify_analyses {
            self.state.preserved.retain(later);
            self.state.cache.retain_for(later);
        }
        // Either way no analysis sees an edit before the row ends, so the output is the same.
        let is_watched = observer.sees_each_pass()
            || self.settings.verify_each
            || self.settings.bisect_limit.is_some();
        let length = if is_watched { 1 } else { row.len() };
        let mut last_to_change = None;
        while !stages.is_empty() {
            let mut batch: Vec<_> = stages.drain(..length).collect();
            let first = batch[0].name;
            let _span = tracing::info_span!("pass", name = first).entered();
            observer.before_pass(first, &self.state.module);
            catch_unwind(AssertUnwindSafe(|| run_tasks(&mut self.state, &mut batch)))
                .map_err(|panic| self.panicked(first, &*panic))?;
            for Stage { name, notes, time, mut changed, .. } in batch {
                if name != first {
                    observer.before_pass(name, &self.state.module);
                }
                let counters = notes.finish(name, &self.state.module, &mut self.remarks);
                changed.sort_unstable();
                self.record(name, time, &changed, counters, observer)?;
                last_to_change = (!changed.is_empty()).then_some(name).or(last_to_change);
            }
        }
        self.state.synchronize();
        last_to_change.map_or(Ok(false), |pass| self.verify_analyses(pass).map(|()| true))
    }

    fn prepare(&mut self, step: &Step) -> Result<Stage, RunError> {
        let &Step::EachFunction { name, ref pass, aliasing } = step else {
            unreachable!("a row has only function passes")
        };
        let start = Instant::now();
        self.state.changed.clear();
        let (notes, changes) = (Notes::new(self.gate.clone()), pass.changes());
        let mut cx = PassContext { state: &mut self.state, notes, name, changes, aliasing };
        let rewrite = catch_unwind(AssertUnwindSafe(|| pass.prepare(&mut cx)));
        let guard = cx.guard();
        let notes = cx.notes;
        let rewrite = rewrite.map_err(|panic| self.panicked(name, &*panic))?;
        self.state.synchronize();
        let changed = std::mem::take(&mut self.state.changed);
        let needs = pass.needs();
        Ok(Stage { name, needs, guard, rewrite, notes, time: start.elapsed(), changed })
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
        self.record(pass, time, &changed, counters, observer)?;
        if !changed.is_empty() {
            self.verify_analyses(pass)?;
        }
        Ok(!changed.is_empty())
    }

    /// Tells the statistics and the observer of a pass that has ended, and verifies what it left.
    fn record(
        &mut self,
        pass: &'static str,
        time: Duration,
        changed: &[Symbol],
        counters: Vec<(&'static str, u64)>,
        observer: &mut dyn Observer,
    ) -> Result<(), RunError> {
        tracing::info!(pass, ?time, changed = changed.len(), "finished");
        self.passes.push(PassStats { name: pass, time, changed: changed.len(), counters });
        observer.after_pass(pass, &self.state.module, changed);
        if self.settings.verify_each && !changed.is_empty() {
            let verdict = self.state.module.verify();
            verdict.map_err(|fault| RunError::BrokeVerifier { pass, fault: Box::new(fault) })?;
        }
        Ok(())
    }

    fn verify_analyses(&self, pass: &'static str) -> Result<(), RunError> {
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
        let place = lock(&self.state.panicked_in).take();
        let pass = place.map_or(pass, |(_, pass)| pass);
        let function = place.map(|(symbol, _)| self.state.module.symbols().name(symbol).clone());
        RunError::Panicked { pass, function, message: message.to_owned() }
    }
}

impl fmt::Debug for PassManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PassManager").field("settings", &self.settings).finish_non_exhaustive()
    }
}
