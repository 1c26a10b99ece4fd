//! Uses clipo only as an analysis: which stores may change what each load reads?
//!
//! ```text
//! cargo run --example alias_queries
//! ```

use std::error::Error;

use clipo::ir::{Linkage, Module, Name};
use clipo::manager::PassManager;
use clipo::memory::Access;
use clipo::td_dsa::{Alias, TdDsa};
use cranelift_codegen::ir::{Function, Inst};

/// Stands in for a front end's output. `u0:2` is the runtime's allocator.
const FUNCTIONS: &str = "
function u0:0(i64, i64) -> i64 {
block0(v0: i64, v1: i64):
    v2 = iconst.i64 7
    store notrap v2, v0
    store notrap v2, v1
    v3 = load.i64 notrap v0
    return v3
}

function u0:1() -> i64 {
    fn0 = u0:0(i64, i64) -> i64
    fn1 = u0:2(i64) -> i64
block0:
    v0 = iconst.i64 8
    v1 = call fn1(v0)
    v2 = call fn1(v0)
    v3 = call fn0(v1, v2)
    return v3
}";

fn main() -> Result<(), Box<dyn Error>> {
    for linkage in [Linkage::Local, Linkage::Export] {
        println!("with u0:0 as {linkage:?}:");
        for (question, answer) in ask(cranelift_reader::parse_functions(FUNCTIONS)?, linkage)? {
            println!("  {question}: {answer}");
        }
    }
    Ok(())
}

/// Compares each load of `u0:0` with each of its stores.
fn ask(functions: Vec<Function>, linkage: Linkage) -> Result<Vec<(String, Alias)>, Box<dyn Error>> {
    let mut module = Module::default();
    let mut editor = module.edit();
    for func in functions {
        let symbol = editor.declare(Name::of_function(&func));
        editor.define_function(symbol, func);
    }
    let [asked, allocator] = [0, 2].map(|index| editor.declare(Name::user(0, index)));
    editor.set_linkage(asked, linkage);
    editor.set_model(allocator, "allocates(zeroed) size(0)".parse()?);

    let mut manager = PassManager::new(module);
    let (pointers, module) = manager.analysis::<TdDsa>();
    let body = module.body(asked).ok_or("u0:0 is not defined")?;
    let view = pointers.function(module.symbols(), asked, body);
    let dfg = &body.func().dfg;
    let accesses: Vec<(Inst, Access)> =
        body.insts().filter_map(|inst| Some((inst, Access::of(body.func(), inst)?))).collect();

    let mut answers = Vec::new();
    for &(load, read) in accesses.iter().filter(|(_, access)| access.reads()) {
        for &(store, written) in accesses.iter().filter(|(_, access)| access.writes()) {
            let question =
                format!("`{}` and `{}`", dfg.display_inst(load), dfg.display_inst(store));
            answers.push((question, view.alias(read.into(), written.into())));
        }
    }
    Ok(answers)
}

#[test]
fn parameters_are_apart_only_when_all_callers_are_known() {
    let answers = |linkage| -> Vec<Alias> {
        let functions = cranelift_reader::parse_functions(FUNCTIONS).unwrap();
        ask(functions, linkage).unwrap().into_iter().map(|(_, answer)| answer).collect()
    };
    assert_eq!(answers(Linkage::Local), [Alias::Must, Alias::No]);
    assert_eq!(answers(Linkage::Export), [Alias::Must, Alias::May]);
}
