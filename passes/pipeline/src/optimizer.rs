//! A pipeline, and how to run it.

use std::sync::Arc;

use clipo_ir::Module;
use clipo_manager::{PassManager, Pipeline, Settings};
use rayon::ThreadPool;

use crate::{Error, registry};

/// Runs a pipeline on any number of modules. The default is the pipeline `default`, as `driver -O`.
///
/// To ask queries, read remarks or keep analyses between runs, use a [`PassManager`] instead.
#[derive(Clone, Debug)]
pub struct Optimizer {
    pipeline: Pipeline,
    settings: Settings,
    pool: Option<Arc<ThreadPool>>,
}

impl Optimizer {
    /// An optimizer for a list of clipo's passes, such as `bu-dsa,ipsccp`.
    pub fn new(passes: &str) -> Result<Self, Error> {
        Ok(Pipeline::parse(passes, &registry())?.into())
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
        self.on_pool(|| module.verify()).map_err(|fault| Error::Invalid(Box::new(fault)))?;
        self.run_on_valid(module)
    }

    pub(crate) fn run_on_valid(&self, module: Module) -> Result<Module, Error> {
        self.on_pool(|| {
            let mut manager = PassManager::with_settings(module, self.settings.clone());
            manager.run(&self.pipeline)?;
            Ok(manager.into_module())
        })
    }

    fn on_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

impl Default for Optimizer {
    fn default() -> Self {
        Self::new("default").expect("`default` names only passes of the registry")
    }
}

/// For a pipeline that has passes of your own.
impl From<Pipeline> for Optimizer {
    fn from(pipeline: Pipeline) -> Self {
        Self { pipeline, settings: Settings::default(), pool: None }
    }
}
