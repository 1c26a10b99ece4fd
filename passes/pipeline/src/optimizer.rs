//! A pipeline, and how to run it.

use std::borrow::Cow;
use std::sync::Arc;

use clipo_ir::{Module, Symbol};
use clipo_manager::{
    Observer, PassKind, PassManager, Pipeline, PipelineError, Remark, Settings, Stats, is_small,
};
use clipo_profile::{Profile, ProfileUse};
use rayon::ThreadPool;

use crate::advice::{self, Advice};
use crate::effort::{Effort, Shortcuts};
use crate::error::Error;
use crate::inspect::{Inspection, Inspector};
use crate::level::Level;
use crate::lint::{Finding, lint};
use crate::passes::registry;
use crate::threads::{Threads, Work};

/// Runs a pipeline on any number of modules. The default is the pipeline `default`, as `driver -O`.
///
/// To ask queries or keep analyses between runs, use a [`PassManager`] instead.
#[derive(Clone, Debug)]
pub struct Optimizer {
    pipeline: Pipeline,
    /// For one small function, if this is a level that may do less there.
    shortcuts: Option<Shortcuts>,
    settings: Settings,
    threads: Threads,
    /// The profile that the pipeline starts with.
    profile: Option<Arc<Profile>>,
    /// A name that `without` was given, and that no pass has.
    unknown_pass: Option<String>,
    /// Each run gets a copy.
    inspector: Option<Arc<Inspector>>,
}

/// What the passes said of one run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Log {
    /// What each pass did and could not do, as `driver --remarks` shows it.
    pub remarks: Vec<Remark>,
    /// The counters and the time of each pass.
    pub stats: Stats,
    /// How many rewrites came up, made or not. They are counted only under a bisection's limit.
    pub rewrites: u64,
    /// What [`lint`](crate::lint) finds in the module as it was given.
    pub findings: Vec<Finding>,
    /// What the front end could say, if an [`Inspection`] asked for that.
    pub advice: Vec<Advice>,
    /// The page of `driver --report`, if one was asked for.
    pub page: Option<String>,
}

impl Optimizer {
    /// An optimizer for one of the levels that the driver has as `-O1`, `-O2`, `-O3` and `-Os`.
    pub fn at(level: Level) -> Self {
        let registry = registry();
        let pipeline = Pipeline::parse(&level.to_string(), &registry)
            .expect("a level names only known passes");
        let shortcuts =
            matches!(level, Level::O1 | Level::O2).then(|| Shortcuts::new(&pipeline, &registry));
        Self { shortcuts, ..pipeline.into() }
    }

    /// An optimizer for a list of clipo's passes, such as `bu-dsa,ipsccp`.
    pub fn new(passes: &str) -> Result<Self, Error> {
        Ok(Pipeline::parse(passes, &registry())?.into())
    }

    /// Leaves out `pass`. Without `specialize`, no function is added to the module.
    ///
    /// If neither clipo nor the pipeline has such a pass, each run fails with [`Error::NoSuchPass`].
    #[must_use]
    pub fn without(mut self, pass: &str) -> Self {
        let is_known = [ProfileUse::NAME, "repeat"].contains(&pass)
            || self.pipeline.contains(pass)
            || registry().passes().any(|it| it.name == pass && it.kind != PassKind::Pipeline);
        if !is_known {
            self.unknown_pass.get_or_insert(pass.to_owned());
        }
        self.profile.take_if(|_| pass == ProfileUse::NAME);
        self.pipeline.remove(pass);
        self.shortcuts.iter_mut().for_each(|shortcuts| shortcuts.remove(pass));
        self
    }

    /// Lets the passes go by `profile`, in place of any other, where they would estimate.
    #[must_use]
    pub fn with_profile(mut self, profile: Profile) -> Self {
        self.pipeline.remove(ProfileUse::NAME);
        self.pipeline.prepend(ProfileUse::NAME, ProfileUse(profile.clone()));
        self.profile = Some(Arc::new(profile));
        self.shortcuts = None;
        self
    }

    /// Works on `pool`. Otherwise it works on rayon's current pool.
    #[must_use]
    pub fn with_pool(self, pool: Arc<ThreadPool>) -> Self {
        Self { threads: Threads::of(pool), ..self }
    }

    /// Verifies or bisects as `settings` say.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Shows what each run does, or limits it. Each module is dumped on its own, and a limit counts
    /// over all runs, which should then not overlap.
    #[must_use]
    pub fn with_inspection(self, inspection: Inspection) -> Self {
        let mut inspector = Inspector::default();
        inspector.set(inspection);
        Self { inspector: Some(Arc::new(inspector)), ..self }
    }

    /// Verifies `module`, and optimizes it.
    pub fn run(&self, module: Module) -> Result<Module, Error> {
        self.verify(&module)?;
        let mut inspector = self.inspector().unwrap_or_default();
        inspector.before(&module, self)?;
        inspector.optimize(module, self, None)
    }

    /// Like [`run`](Self::run), and gives the remarks and the statistics too.
    pub fn run_logged(&self, module: Module) -> Result<(Module, Log), Error> {
        self.verify(&module)?;
        let mut inspector = self.inspector().unwrap_or_default();
        inspector.keep_log();
        inspector.before(&module, self)?;
        Ok((inspector.optimize(module, self, None)?, inspector.log))
    }

    /// What the front end could say of `module` to make it faster, from what gains most.
    ///
    /// Each statement is tried on a copy, so this takes as long as ten to thirty runs.
    pub fn advise(&self, module: &Module) -> Result<Vec<Advice>, Error> {
        self.verify(module)?;
        self.advise_on_valid(module)
    }

    pub(crate) fn advise_on_valid(&self, module: &Module) -> Result<Vec<Advice>, Error> {
        let profile = self.profile.as_deref();
        Ok(self
            .threads
            .run(Work::on(module), || advice::advise(module, &self.pipeline, profile))?)
    }

    /// Reports what a method that returns no error has found wrong.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Some(name) = self.unknown_pass.clone() else { return Ok(()) };
        let suggestion = match Pipeline::parse(&name, &registry()) {
            Err(PipelineError::UnknownPass { suggestion, .. }) => suggestion,
            _ => None,
        };
        Err(Error::NoSuchPass { name, suggestion })
    }

    pub(crate) fn inspector(&self) -> Option<Inspector> {
        self.inspector.as_deref().cloned()
    }

    pub(crate) fn threads(&self) -> &Threads {
        &self.threads
    }

    /// What is worth running on a small `module` whose one new definition is `function`, if anything.
    pub(crate) fn for_one_function(
        &self,
        module: &Module,
        function: Symbol,
    ) -> Option<Cow<'_, Self>> {
        let Some(shortcuts) = self.shortcuts.as_ref().filter(|_| is_small(module)) else {
            return Some(Cow::Borrowed(self));
        };
        let pipeline = shortcuts.get(Effort::of(module, function))?.clone();
        // No other thread is needed, so the work need not go to the pool.
        Some(Cow::Owned(Self { settings: self.settings.clone(), ..pipeline.into() }))
    }

    fn verify(&self, module: &Module) -> Result<(), Error> {
        self.check()?;
        let verdict = self.threads.run(Work::on(module), || module.verify());
        verdict.map_err(|fault| Error::Invalid(Box::new(fault)))
    }

    /// The page is made if it is given a title.
    pub(crate) fn log_on_valid(
        &self,
        module: Module,
        bisect_limit: Option<u64>,
        title: Option<&str>,
        observer: &mut (impl Observer + Send),
    ) -> Result<(Module, Log), Error> {
        let mut settings = self.settings.clone();
        settings.remarks = true;
        settings.bisect_limit = bisect_limit.or(settings.bisect_limit);
        self.threads.run(Work::on(&module), || {
            let findings = lint(&module);
            let mut manager = PassManager::with_settings(module, settings);
            let page = match title {
                #[cfg(feature = "reports")]
                Some(title) => {
                    let mut report = crate::report::Report::new(manager.module());
                    manager.run_observed(&self.pipeline, &mut Both(&mut report, observer))?;
                    Some(report.page(title, &manager))
                }
                _ => manager.run_observed(&self.pipeline, observer).map(|()| None)?,
            };
            let log = Log {
                remarks: manager.remarks().to_vec(),
                stats: manager.stats(),
                rewrites: manager.rewrites_seen(),
                findings,
                advice: Vec::new(),
                page,
            };
            Ok((manager.into_module(), log))
        })
    }

    pub(crate) fn run_on_valid(&self, module: Module) -> Result<Module, Error> {
        self.threads.run(Work::on(&module), || {
            let mut manager = PassManager::with_settings(module, self.settings.clone());
            manager.run(&self.pipeline)?;
            Ok(manager.into_module())
        })
    }
}

/// Two observers as one.
#[cfg(feature = "reports")]
struct Both<'o>(&'o mut dyn Observer, &'o mut dyn Observer);

#[cfg(feature = "reports")]
impl Observer for Both<'_> {
    fn before_pass(&mut self, pass: &'static str, module: &Module) {
        self.0.before_pass(pass, module);
        self.1.before_pass(pass, module);
    }

    fn after_pass(&mut self, pass: &'static str, module: &Module, changed: &[Symbol]) {
        self.0.after_pass(pass, module, changed);
        self.1.after_pass(pass, module, changed);
    }
}

impl Default for Optimizer {
    fn default() -> Self {
        Self::at(Level::default())
    }
}

/// For a pipeline that has passes of your own.
impl From<Pipeline> for Optimizer {
    fn from(pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            shortcuts: None,
            settings: Settings::default(),
            threads: Threads::default(),
            profile: None,
            unknown_pass: None,
            inspector: None,
        }
    }
}
