//! The table of passes that pipelines can name.

use std::fmt;
use std::sync::Arc;

use clipo_analysis::AliasSource;
use clipo_ir::Module;

use crate::state::State;
use crate::transform::ErasedAliasSource;
use crate::{
    Context, FunctionPass, ModuleAnalysis, Notes, Options, OrderRule, PipelineError, ReportRequest,
    Transform,
};

/// What a name in a pipeline stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PassKind {
    /// Naming it computes it, and turns it on for later passes.
    Analysis,
    /// It rewrites the module.
    Transform,
    /// It stands for a list of other passes.
    Pipeline,
}

/// A pass, as a listing shows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PassInfo {
    /// Its name.
    pub name: &'static str,
    /// What it is.
    pub kind: PassKind,
    /// What it does, in a line.
    pub summary: &'static str,
    /// Its options. One that takes a number is written `name=N`.
    pub options: &'static [&'static str],
}

/// A module analysis, with its type erased.
#[derive(Clone, Copy)]
pub(crate) struct ErasedAnalysis {
    /// Computes and holds the result, and gives its counters.
    pub(crate) hold: fn(&mut State, &mut Notes) -> Vec<(&'static str, u64)>,
    pub(crate) report: fn(&State, &ReportRequest) -> Option<String>,
}

type Factory = dyn Fn(&Options) -> Arc<dyn Transform> + Send + Sync;

type FunctionPassFactory = dyn Fn(&Options) -> Arc<dyn FunctionPass> + Send + Sync;

/// What the condition of an `if` in a pipeline may look at.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The module as it stands.
    pub module: &'a Module,
    /// How many functions it had when the pipeline started.
    pub given_functions: usize,
    /// Whether the last pass changed it.
    pub has_just_changed: bool,
}

pub(crate) type Condition = fn(Progress<'_>) -> bool;

#[derive(Clone)]
pub(crate) enum Action {
    Analyse(ErasedAnalysis),
    Transform(Arc<Factory>),
    EachFunction(Arc<FunctionPassFactory>),
    Expand(&'static str),
}

/// Passes by name. A later pass of the same name replaces an earlier one.
#[derive(Clone, Default)]
pub struct Registry {
    passes: Vec<(PassInfo, Action)>,
    pub(crate) conditions: Vec<(&'static str, Condition)>,
    pub(crate) alias_source: ErasedAliasSource,
    pub(crate) order_rules: Vec<OrderRule>,
    pub(crate) prologue: &'static str,
    pub(crate) epilogue: &'static str,
}

impl Registry {
    /// A registry with no passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an analysis under its own name.
    pub fn add_analysis<A: ModuleAnalysis>(
        &mut self,
        summary: &'static str,
        options: &'static [&'static str],
    ) -> &mut Self {
        let analysis = ErasedAnalysis {
            hold: |state, notes| {
                let result = state.hold::<A>();
                if notes.wants_remarks() {
                    for (symbol, limit) in result.limits_reached() {
                        notes.missed(symbol, None, || limit);
                    }
                }
                result.counters()
            },
            report: |state, request| {
                Context::new(state.session()).analysis::<A>().report(&state.module, request)
            },
        };
        let info = PassInfo { name: A::NAME, kind: PassKind::Analysis, summary, options };
        self.add(info, Action::Analyse(analysis))
    }

    /// Adds a transform, which `make` builds from the options that a pipeline gives it.
    pub fn add_transform<T: Transform + 'static>(
        &mut self,
        name: &'static str,
        summary: &'static str,
        options: &'static [&'static str],
        make: impl Fn(&Options) -> T + Send + Sync + 'static,
    ) -> &mut Self {
        let info = PassInfo { name, kind: PassKind::Transform, summary, options };
        self.add(info, Action::Transform(Arc::new(move |options| Arc::new(make(options)))))
    }

    /// Adds a function pass in the same way.
    pub fn add_function_pass<P: FunctionPass + 'static>(
        &mut self,
        name: &'static str,
        summary: &'static str,
        options: &'static [&'static str],
        make: impl Fn(&Options) -> P + Send + Sync + 'static,
    ) -> &mut Self {
        let info = PassInfo { name, kind: PassKind::Transform, summary, options };
        self.add(info, Action::EachFunction(Arc::new(move |options| Arc::new(make(options)))))
    }

    /// Lets pipelines say `if<NAME>(LIST)`.
    pub fn add_condition(
        &mut self,
        name: &'static str,
        holds: fn(Progress<'_>) -> bool,
    ) -> &mut Self {
        self.conditions.push((name, holds));
        self
    }

    /// Adds a name for the pipeline `text`.
    pub fn add_pipeline(
        &mut self,
        name: &'static str,
        summary: &'static str,
        text: &'static str,
    ) -> &mut Self {
        self.add(
            PassInfo { name, kind: PassKind::Pipeline, summary, options: &[] },
            Action::Expand(text),
        )
    }

    /// Makes `A` the analysis behind [`PassContext::aliasing`](crate::PassContext::aliasing).
    pub fn set_alias_source<A: ModuleAnalysis + AliasSource>(&mut self) -> &mut Self {
        self.alias_source = ErasedAliasSource { name: A::NAME, hold: |state| state.hold::<A>() };
        self
    }

    /// Says that each of `others` undoes the work of `pass`, which should therefore come after them.
    pub fn add_order(&mut self, pass: &'static str, others: &[&'static str]) -> &mut Self {
        self.order_rules.extend(others.iter().map(|&after| OrderRule { pass, after }));
        self
    }

    /// Names the passes that start every pipeline which has a transform.
    pub fn set_prologue(&mut self, text: &'static str) -> &mut Self {
        self.prologue = text;
        self
    }

    /// Names the passes that end every pipeline which has changed the module.
    pub fn set_epilogue(&mut self, text: &'static str) -> &mut Self {
        self.epilogue = text;
        self
    }

    /// The passes, in the order added.
    pub fn passes(&self) -> impl Iterator<Item = &PassInfo> {
        self.passes.iter().map(|(info, _)| info)
    }

    fn add(&mut self, info: PassInfo, action: Action) -> &mut Self {
        // An analysis and a transform may share a name: the one reports what the other acts on.
        let is_analysis = |info: &PassInfo| info.kind == PassKind::Analysis;
        self.passes
            .retain(|(old, _)| old.name != info.name || is_analysis(old) != is_analysis(&info));
        self.passes.push((info, action));
        self
    }

    /// What a pipeline means by `name`.
    pub(crate) fn find(&self, name: &str) -> Result<&(PassInfo, Action), PipelineError> {
        let named = self.passes.iter().filter(|(info, _)| info.name == name);
        named
            .min_by_key(|(info, _)| info.kind == PassKind::Analysis)
            .ok_or_else(|| self.unknown(name))
    }

    pub(crate) fn find_analysis(&self, name: &str) -> Option<ErasedAnalysis> {
        self.passes.iter().find_map(|(info, action)| match action {
            Action::Analyse(analysis) if info.name == name => Some(*analysis),
            _ => None,
        })
    }

    fn unknown(&self, name: &str) -> PipelineError {
        let distances =
            self.passes().map(|info| (strsim::damerau_levenshtein(name, info.name), info.name));
        let nearest = distances.min_by_key(|&(distance, _)| distance);
        let suggestion = nearest.filter(|&(distance, known)| distance <= known.len().div_ceil(2));
        PipelineError::UnknownPass { name: name.to_owned(), suggestion: suggestion.map(|(_, n)| n) }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.passes().map(|info| info.name)).finish()
    }
}
