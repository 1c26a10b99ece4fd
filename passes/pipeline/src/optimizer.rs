//! A pipeline, and how to run it.

use std::borrow::Cow;
use std::sync::Arc;

use clipo_ir::{Module, Symbol};
use clipo_manager::{PassManager, Pipeline, Remark, Settings, Stats, is_small};
use clipo_profile::{Profile, ProfileUse};
use rayon::ThreadPool;

use crate::effort::{Effort, Shortcuts};
use crate::error::Error;
use crate::level::Level;
use crate::lint::{Finding, lint};
use crate::passes::registry;

/// Runs a pipeline on any number of modules. The default is the pipeline `default`, as `driver -O`.
///
/// To ask queries or keep analyses between runs, use a [`PassManager`] instead.
#[derive(Clone, Debug)]
pub struct Optimizer {
    pipeline: Pipeline,
    /// For one small function, if this is a level that may do less there.
    shortcuts: Option<Shortcuts>,
    settings: Settings,
    pool: Option<Arc<ThreadPool>>,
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
    #[must_use]
    pub fn without(mut self, pass: &str) -> Self {
        self.pipeline.remove(pass);
        self.shortcuts.iter_mut().for_each(|shortcuts| shortcuts.remove(pass));
        self
    }

    /// Lets the passes go by `profile`, in place of any other, where they would estimate.
    #[must_use]
    pub fn with_profile(mut self, profile: Profile) -> Self {
        self.pipeline.remove(ProfileUse::NAME);
        self.pipeline.prepend(ProfileUse::NAME, ProfileUse(profile));
        self.shortcuts = None;
        self
    }

    /// Works on `pool`. Otherwise it works on rayon's current pool.
    #[must_use]
    pub fn with_pool(self, pool: Arc<ThreadPool>) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Verifies or bisects as `settings` say.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Verifies `module`, and optimizes it.
    pub fn run(&self, module: Module) -> Result<Module, Error> {
        self.verify(&module)?;
        self.run_on_valid(module)
    }

    /// Like [`run`](Self::run), and gives the remarks and the statistics too.
    pub fn run_logged(&self, module: Module) -> Result<(Module, Log), Error> {
        self.verify(&module)?;
        self.log_on_valid(module, None, None)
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
        self.on_pool(|| module.verify()).map_err(|fault| Error::Invalid(Box::new(fault)))
    }

    /// The page is made if it is given a title.
    pub(crate) fn log_on_valid(
        &self,
        module: Module,
        bisect_limit: Option<u64>,
        title: Option<&str>,
    ) -> Result<(Module, Log), Error> {
        let mut settings = self.settings.clone();
        settings.remarks = true;
        settings.bisect_limit = bisect_limit.or(settings.bisect_limit);
        self.on_pool(|| {
            let findings = lint(&module);
            let mut manager = PassManager::with_settings(module, settings);
            let page = match title {
                #[cfg(feature = "reports")]
                Some(title) => {
                    let mut report = crate::report::Report::new(manager.module());
                    manager.run_observed(&self.pipeline, &mut report)?;
                    Some(report.page(title, &manager))
                }
                _ => manager.run(&self.pipeline).map(|()| None)?,
            };
            let log = Log {
                remarks: manager.remarks().to_vec(),
                stats: manager.stats(),
                rewrites: manager.rewrites_seen(),
                findings,
                page,
            };
            Ok((manager.into_module(), log))
        })
    }

    pub(crate) fn run_on_valid(&self, module: Module) -> Result<Module, Error> {
        self.on_pool(|| {
            let mut manager = PassManager::with_settings(module, self.settings.clone());
            manager.run(&self.pipeline)?;
            Ok(manager.into_module())
        })
    }

    pub(crate) fn on_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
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
        Self { pipeline, shortcuts: None, settings: Settings::default(), pool: None }
    }
}
