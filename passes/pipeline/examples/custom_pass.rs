//! An analysis with hooks and a transform that uses it, written with nothing but the crate `clipo`.
//! `docs/writing-a-pass.md` explains it.
//!
//! ```text
//! cargo run --example custom_pass
//! ```

use std::collections::BTreeMap;
use std::error::Error;

use clipo::codegen::ir::{InstructionData, Opcode, Value};
use clipo::ir::{Item, Module, Symbol};
use clipo::manager::{
    Context, FunctionAnalysis, Hooks, ModuleAnalysis, PassContext, PassManager, Pipeline, Settings,
    Transform, Upkeep,
};

/// For the values of one function of which it is known, whether they are null.
#[derive(Clone, PartialEq)]
struct LocalNulls(BTreeMap<Value, bool>);

impl FunctionAnalysis for LocalNulls {
    const NAME: &'static str = "local-nulls";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        let body = cx.body(function);
        let dfg = &body.func().dfg;
        let fact = |inst| match dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } => {
                Some((dfg.first_result(inst), imm.bits() == 0))
            }
            InstructionData::StackAddr { .. } => Some((dfg.first_result(inst), false)),
            _ => None,
        };
        Self(body.insts().filter_map(fact).collect())
    }

    fn same_as(&self, old: &Self) -> bool {
        self == old
    }
}

/// The same for every function.
#[derive(Clone)]
struct Nulls(BTreeMap<Symbol, LocalNulls>);

impl Nulls {
    fn is_null(&self, function: Symbol, value: Value) -> Option<bool> {
        self.0.get(&function)?.0.get(&value).copied()
    }
}

impl ModuleAnalysis for Nulls {
    const NAME: &'static str = "nulls";

    fn compute(cx: &Context<'_>) -> Self {
        let functions = cx.functions::<LocalNulls>();
        Self(functions.iter().map(|(f, facts)| (f, LocalNulls::clone(facts))).collect())
    }

    fn upkeep() -> Upkeep<Self> {
        Upkeep::by_hooks()
    }
}

impl Hooks for Nulls {
    fn delete_value(&mut self, item: Item) {
        match item {
            Item::Value(f, value) => drop(self.0.get_mut(&f).map(|facts| facts.0.remove(&value))),
            Item::Function(f) => drop(self.0.remove(&f)),
            _ => {}
        }
    }

    fn copy_value(&mut self, from: Item, to: Item) {
        match (from, to) {
            (Item::Value(f, from), Item::Value(g, to)) => {
                if let (Some(is_null), Some(facts)) = (self.is_null(f, from), self.0.get_mut(&g)) {
                    facts.0.insert(to, is_null);
                }
            }
            (Item::Function(from), Item::Function(to)) => {
                let facts = self.0.get(&from).cloned();
                self.0.extend(facts.map(|facts| (to, facts)));
            }
            _ => {}
        }
    }

    fn check(&self, fresh: &Self, module: &Module) -> Result<(), String> {
        for (&function, facts) in &self.0 {
            for (&value, &is_null) in &facts.0 {
                if fresh.is_null(function, value) == Some(!is_null) {
                    return Err(format!("{value} of {}", module.symbols().name(function)));
                }
            }
        }
        Ok(())
    }
}

/// Deletes each `trapz` of a value that is not null.
struct DropNullChecks;

impl Transform for DropNullChecks {
    fn run(&self, cx: &mut PassContext<'_>) {
        let nulls = cx.analysis::<Nulls>();
        cx.edit_functions(|editor, notes| {
            let function = editor.symbol();
            for inst in editor.body().insts().collect::<Vec<_>>() {
                let dfg = &editor.func().dfg;
                let InstructionData::CondTrap { opcode: Opcode::Trapz, arg, .. } = dfg.insts[inst]
                else {
                    continue;
                };
                if nulls.is_null(function, dfg.resolve_aliases(arg)) != Some(false) {
                    notes.missed(function, Some(inst), || format!("{arg} may be null"));
                } else if notes.rewrite("checks", function, Some(inst), || "dropped".into()) {
                    editor.remove_inst(inst);
                }
            }
        });
    }

    fn may_use(&self, analysis: &str) -> bool {
        analysis == Nulls::NAME
    }
}

/// `specialize` copies `%apply` for the function that `%main` passes.
const PROGRAM: &str = "\
;! linkage %apply local
function %apply(i64) {
    ss0 = explicit_slot 8
    sig0 = (i64)
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    trapz v0, user1
    trapz v1, user1
    call_indirect sig0, v0(v1)
    return
}

function %fill(i64) {
block0(v0: i64):
    store v0, v0
    return
}

function %main() {
    fn0 = %apply(i64)
    fn1 = %fill(i64)
block0:
    v0 = func_addr.i64 fn1
    call fn0(v0)
    return
}
";

fn optimize() -> Result<PassManager, Box<dyn Error>> {
    let mut registry = clipo::registry();
    registry.add_analysis::<Nulls>("which values are null", &[]);
    registry.add_transform("null-checks", "drops needless null checks", &[], |_| DropNullChecks);
    let pipeline = Pipeline::parse("nulls,specialize,globaldce,null-checks", &registry)?;

    let mut settings = Settings::default();
    (settings.verify_each, settings.verify_analyses, settings.remarks) = (true, true, true);
    let mut manager = PassManager::with_settings(Module::parse("example.clif", PROGRAM)?, settings);
    manager.run(&pipeline)?;
    Ok(manager)
}

fn main() -> Result<(), Box<dyn Error>> {
    let manager = optimize()?;
    for remark in manager.remarks() {
        println!("; {} in {}: {}", remark.pass, remark.symbol, remark.message);
    }
    print!("{}", manager.module().to_text());
    Ok(())
}

#[test]
fn the_kept_result_serves_a_function_that_it_never_saw() {
    let manager = optimize().unwrap();
    let text = manager.module().to_text();
    assert!(text.contains("function %apply__") && !text.contains("function %apply("), "{text}");
    assert!(text.contains("trapz v0") && !text.contains("trapz v1"), "{text}");
    let stats = manager.stats();
    let nulls = stats.analyses.iter().find(|row| row.name == Nulls::NAME).unwrap();
    assert_eq!((nulls.computed, nulls.updated), (1, 3));
}
