//! The top-down phase of Data Structure Analysis, and the questions that it answers: alias, mod/ref,
//! callees and escape.
//!
//! The bottom-up phase recorded where each node of a summary landed in each caller. This phase reads
//! those records the other way: two nodes that land together become one, and each takes on the
//! flags, stride and functions of where it lands. So nothing is copied that a callee cannot reach.
//!
//! Every answer is safe under the contract on programs. A result that was kept through transforms
//! gives the most conservative answer for any value or instruction that it has not seen.

mod affine;
mod alias_eval;
mod bounds;
mod callers;
mod classes;
mod effects;
mod inclusion;
mod modref;
mod program;
mod promises;
mod provider;
mod report;
mod target;
mod upkeep;
mod view;
mod visibility;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use clipo_bu_dsa::BuDsa;
use clipo_dsgraph::{Flags, Node};
use clipo_ir::{Body, Module, Symbol, Symbols};
use clipo_local_dsa::{Ancestry, LocalDsa};
use clipo_manager::{Context, ModuleAnalysis, PassContext, ReportRequest, Upkeep};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;

pub use alias_eval::AliasEval;
pub use classes::{ClassFacts, ObjectClass, ObjectClasses};
pub use clipo_analysis::{Alias, Location, ModRef};
pub use view::FunctionView;

use inclusion::{Inclusion, PointsTo};
use modref::modref_of;
use program::{Program, Scope};

/// What each value of each function may point to, given all its callers.
#[derive(Clone, Debug)]
pub struct TdDsa {
    program: Arc<Program>,
    ancestry: Ancestry,
    /// What refines the answers, if that was asked for and finished.
    inclusion: Option<Arc<Inclusion>>,
    /// The same, kept for all the copies that ask.
    solved: Arc<OnceLock<Refinement>>,
    /// The functions that have changed since the graphs were made.
    rewritten: EntitySet<Symbol>,
    /// One of those calls through a value that the graphs do not know.
    has_lost_calls: bool,
    /// The functions of nodes of the globals graph. Many calls may go through one large table.
    global_callees: Arc<Mutex<FxHashMap<Node, Arc<[Symbol]>>>>,
}

#[derive(Debug)]
enum Refinement {
    Off,
    OutOfSteps,
    Solved(Arc<Inclusion>),
}

/// The functions that a value may hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callees {
    /// Functions and imports that the module names, in order. Values of one node share the list.
    pub known: Arc<[Symbol]>,
    /// There are no others. Otherwise it may hold outside code, or any function that has escaped.
    pub is_complete: bool,
}

impl ModuleAnalysis for TdDsa {
    const NAME: &'static str = "td-dsa";

    fn compute(cx: &Context<'_>) -> Self {
        let graphs = cx.analysis::<BuDsa>().graphs().clone();
        let program = Arc::new(Program::new(cx, graphs, cx.is_recomputing::<Self>()));
        // That option is there to show what an analysis without fields finds.
        let has_fields = !cx.options(LocalDsa::NAME).has("no-fields");
        let solved = if has_fields { OnceLock::new() } else { OnceLock::from(Refinement::Off) };
        let this = Self {
            program,
            inclusion: None,
            solved: Arc::new(solved),
            ancestry: Ancestry::default(),
            rewritten: EntitySet::new(),
            has_lost_calls: false,
            global_callees: Arc::default(),
        };
        if cx.options(Self::NAME).has("refine") { this.refined(cx.module()) } else { this }
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }

    fn limits_reached(&self) -> Vec<(Symbol, String)> {
        let mut limits = self.program.graphs.limits();
        if let Some((Refinement::OutOfSteps, (first, _))) =
            self.solved.get().zip(self.program.graphs.locals.iter().next())
        {
            limits.push((
                first,
                "the inclusion-based solver ran out of steps, and refines nothing".into(),
            ));
        }
        limits
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut all = 0;
        let mut complete = 0;
        for (function, local) in self.program.graphs.locals.iter() {
            let Some(scope) = self.program.scope(function) else { continue };
            for call in local.shape().calls.iter().filter(|call| call.signature.is_some()) {
                all += 1;
                complete += u64::from(!scope.local_target(call.target).is_unknown());
            }
        }
        vec![("indirect calls", all), ("indirect calls with complete targets", complete)]
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        report::render(&self.program, module, request)
    }
}

impl TdDsa {
    /// Whether the pipeline has turned pointer analysis on, by naming `bu-dsa` or `td-dsa`.
    pub fn is_on(cx: &PassContext<'_>) -> bool {
        cx.is_on(BuDsa::NAME) || cx.is_on(Self::NAME)
    }

    /// The same analysis, with `alias` and `callees` refined by an inclusion-based one, which costs about
    /// as much again. `module` must be the one that was analysed: once that has changed, nothing is gained.
    pub fn refined(&self, module: &Module) -> Self {
        if !self.rewritten.is_empty() {
            return self.clone();
        }
        let solve = || match Inclusion::solve(module, &self.program) {
            Some(inclusion) => Refinement::Solved(Arc::new(inclusion)),
            None => Refinement::OutOfSteps,
        };
        match self.solved.get_or_init(solve) {
            Refinement::Solved(inclusion) => {
                Self { inclusion: Some(inclusion.clone()), ..self.clone() }
            }
            Refinement::Off | Refinement::OutOfSteps => self.clone(),
        }
    }

    /// Questions about one function. The view does not borrow `body`, so it can be kept while the
    /// function is edited; it then knows nothing of new values and instructions.
    pub fn function(&self, symbols: &Symbols, function: Symbol, body: &Body) -> FunctionView<'_> {
        FunctionView::new(self, symbols, function, body)
    }

    /// The functions that `value` of `function` may hold.
    pub fn callees(&self, function: Symbol, value: Value) -> Callees {
        let Some((scope, target)) = self.target(function, value) else { return Callees::default() };
        let list = || {
            let functions = scope.functions(&target).into_iter();
            functions.filter(|&callee| self.ancestry.symbol(callee).is_some()).collect()
        };
        let known = match scope.only_home_of_functions(&target) {
            Some(home) => {
                let mut lists = self.global_callees.lock().unwrap_or_else(PoisonError::into_inner);
                lists.entry(home).or_insert_with(list).clone()
            }
            None => list(),
        };
        let is_complete = !target.is_unknown();
        let refined = self.inclusion.as_ref().zip(self.points_to(function, value));
        match refined.and_then(|(inclusion, set)| inclusion.functions(set)) {
            // Any other object in the set is data, which only the graphs can show not to be code.
            Some((mut functions, is_all)) if is_all || is_complete => {
                functions.retain(|callee| match is_complete {
                    true => known.binary_search(callee).is_ok(),
                    false => self.ancestry.symbol(*callee).is_some(),
                });
                Callees { known: functions.into(), is_complete: true }
            }
            _ => Callees { known, is_complete },
        }
    }

    fn points_to(&self, function: Symbol, value: Value) -> Option<&PointsTo> {
        let value = self.ancestry.value(function, value);
        self.inclusion.as_ref()?.points_to(self.ancestry.symbol(function)?, value)
    }

    /// Whether unknown code may get hold of this function or data object. If it may not, a function
    /// is called only directly, by the indirect calls that list it, and as a [callback](Self::is_callback).
    pub fn symbol_escapes(&self, symbol: Symbol) -> bool {
        let Some(symbol) = self.ancestry.symbol(symbol) else { return false };
        let graphs = &self.program.graphs;
        match graphs.locals.get(symbol) {
            Some(_) => self.has_lost_calls || graphs.globals.entry_points.contains(symbol),
            None => self
                .program
                .data_target(symbol)
                .is_none_or(|data| data.flags.contains(Flags::ESCAPED)),
        }
    }

    /// Whether a modelled import, such as `qsort`, may call `function`.
    pub fn is_callback(&self, function: Symbol) -> bool {
        self.ancestry
            .symbol(function)
            .is_some_and(|function| self.program.callbacks.contains(function))
    }

    /// What a call of `function` may do to a data object.
    pub fn modref_data(&self, function: Symbol, data: Symbol) -> ModRef {
        let target = self.ancestry.symbol(data).and_then(|data| self.program.data_target(data));
        let effects =
            self.scope(function).zip(target).map(|(scope, target)| scope.own_effects_on(&target));
        effects.map_or(ModRef::BOTH, modref_of)
    }

    /// What a call of `function` may do to the object that one of its values points to.
    pub fn modref_pointee(&self, function: Symbol, value: Value) -> ModRef {
        let effects =
            self.target(function, value).map(|(scope, target)| scope.own_effects_on(&target));
        effects.map_or(ModRef::BOTH, modref_of)
    }

    /// The objects of the whole program in classes, which unlike nodes mean the same in every function.
    pub fn object_classes(&self, module: &Module) -> ObjectClasses {
        ObjectClasses::new(self, module)
    }

    fn scope(&self, function: Symbol) -> Option<Scope<'_>> {
        self.program.scope(self.ancestry.symbol(function)?)
    }

    fn target(&self, function: Symbol, value: Value) -> Option<(Scope<'_>, target::Target<'_>)> {
        let scope = self.scope(function)?;
        Some((scope, scope.value_target(self.ancestry.value(function, value))?))
    }
}
