//! The manager, driven by small passes of the tests' own.

mod caching;
mod instrumentation;
mod pipelines;

use std::fmt::Write;

use clipo_ir::{Item, Module, Name, Symbol};
use clipo_manager::{
    CallGraph, Context, FunctionAnalysis, Hooks, ModuleAnalysis, PassContext, PassManager,
    Pipeline, Registry, RunError, SccAnalysis, SccContext, Transform, Upkeep,
};
use cranelift_codegen::ir::Opcode;

/// How many `nop`s a function has.
struct Nops(usize);

impl FunctionAnalysis for Nops {
    const NAME: &'static str = "nops";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        let body = cx.body(function);
        Self(
            body.insts()
                .filter(|&inst| body.func().dfg.insts[inst].opcode() == Opcode::Nop)
                .count(),
        )
    }

    fn same_as(&self, old: &Self) -> bool {
        self.0 == old.0
    }
}

/// The most `nop`s in any function that an SCC reaches. Each `%fN` calls `%f(N-1)`.
struct Deepest(usize);

impl SccAnalysis for Deepest {
    const NAME: &'static str = "deepest";

    fn compute(cx: &SccContext<'_, Self>) -> Self {
        let first = cx.members()[0];
        let below =
            first.as_u32().checked_sub(1).map(|callee| cx.callee(Symbol::from_u32(callee)).0);
        Self(
            cx.members()
                .iter()
                .map(|&member| cx.function::<Nops>(member).0)
                .chain(below)
                .max()
                .unwrap(),
        )
    }

    fn same_summary_as(&self, old: &Self) -> bool {
        self.0 == old.0
    }
}

struct Most(usize);

impl ModuleAnalysis for Most {
    const NAME: &'static str = "most";

    fn compute(cx: &Context<'_>) -> Self {
        Self(cx.sccs::<Deepest>().iter().map(|(_, deepest)| deepest.0).max().unwrap())
    }
}

/// The number of functions, with hooks that are wrong if `FORGETFUL`.
#[derive(Clone)]
struct Census<const FORGETFUL: bool>(usize);

impl<const FORGETFUL: bool> ModuleAnalysis for Census<FORGETFUL> {
    const NAME: &'static str = if FORGETFUL { "bad-census" } else { "census" };

    fn compute(cx: &Context<'_>) -> Self {
        Self(cx.symbols().functions().count())
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }
}

impl<const FORGETFUL: bool> Hooks for Census<FORGETFUL> {
    fn delete_value(&mut self, item: Item) {
        self.0 -= usize::from(matches!(item, Item::Function(_)));
    }

    fn copy_value(&mut self, _from: Item, to: Item) {
        self.0 += usize::from(matches!(to, Item::Function(_)) && !FORGETFUL);
    }

    fn check(&self, fresh: &Self, _module: &Module) -> Result<(), String> {
        if self.0 == fresh.0 { Ok(()) } else { Err(format!("there are {} functions", self.0)) }
    }
}

/// A transform that runs a function, and uses no analysis.
struct Pass(fn(&mut PassContext<'_>));

impl Transform for Pass {
    fn run(&self, cx: &mut PassContext<'_>) {
        (self.0)(cx);
    }

    fn may_use(&self, analysis: &str) -> bool {
        analysis.ends_with("census")
    }
}

/// Deletes the first instruction with `opcode` from each function.
fn delete_first(cx: &mut PassContext<'_>, opcode: Opcode) {
    cx.edit_functions(|editor, notes| {
        let found =
            editor.body().insts().find(|&inst| editor.func().dfg.insts[inst].opcode() == opcode);
        if let Some(inst) = found
            && notes.rewrite("deleted", editor.symbol(), found, || format!("deleted a {opcode}"))
        {
            editor.remove_inst(inst);
        }
    });
}

fn registry() -> Registry {
    let mut passes = Registry::new();
    passes
        .add_analysis::<CallGraph>("", &[])
        .add_analysis::<Most>("", &["quick", "depth=N"])
        .add_analysis::<Census<false>>("", &[])
        .add_analysis::<Census<true>>("", &[])
        .add_transform("drop-nop", "", &[], |_| Pass(|cx| delete_first(cx, Opcode::Nop)))
        .add_transform("drop-return", "", &[], |_| Pass(|cx| delete_first(cx, Opcode::Return)))
        .add_transform("copy", "", &[], |_| Pass(|cx| _ = cx.edit().0.copy(Symbol::from_u32(0))))
        .add_transform("panic", "", &[], |_| {
            Pass(|cx| {
                cx.edit_functions(|editor, _| {
                    assert_ne!(editor.symbol().as_u32(), 1, "not this one")
                })
            })
        })
        .add_pipeline("twice", "", "drop-nop,drop-nop");
    passes
}

fn function_text(index: usize, nops: usize) -> String {
    let (declaration, call) = match index.checked_sub(1) {
        Some(callee) => (format!("fn0 = %f{callee}()\n"), "call fn0()\n"),
        None => Default::default(),
    };
    format!(
        "function %f{index}() {{\n{declaration}block0:\n{}{call}return\n}}\n",
        "nop\n".repeat(nops)
    )
}

/// A chain of functions with these numbers of `nop`s.
fn chain(nops: &[usize]) -> Module {
    let mut text = String::new();
    nops.iter()
        .enumerate()
        .for_each(|(index, &nops)| write!(text, "{}", function_text(index, nops)).unwrap());
    Module::parse("chain.clif", &text).unwrap()
}

fn replace(manager: &mut PassManager, index: usize, nops: usize) {
    let (_, mut functions) =
        Module::parse("new.clif", &function_text(index, nops)).unwrap().into_parts();
    manager.edit(|editor| {
        let symbol = editor.declare(Name::text(&format!("f{index}")));
        editor.define_function(symbol, functions.remove(0).1);
    });
}

fn run(manager: &mut PassManager, pipeline: &str) -> Result<(), RunError> {
    manager.run(&Pipeline::parse(pipeline, &registry()).unwrap())
}

/// How often `analysis` was computed, reused, updated and dropped.
fn counts(manager: &PassManager, analysis: &str) -> [u64; 4] {
    let row = manager.stats().analyses.into_iter().find(|row| row.name == analysis).unwrap();
    [row.computed, row.reused, row.updated, row.dropped]
}
