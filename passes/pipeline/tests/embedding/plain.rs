//! Handing functions over, with no `cranelift-module`.

use std::sync::{Arc, Mutex};

use clipo::ir::{Linkage, Module, Name};
use clipo::manager::{PassContext, Pipeline, Transform};
use clipo::{Error, Optimizer};
use cranelift_codegen::ir::Opcode;

use crate::support::{DOUBLE, caller};

/// Every function is `Local`, and `%entry` is the root.
fn module_of(text: &str) -> Module {
    let mut module = Module::default();
    let mut editor = module.edit();
    for func in cranelift_reader::parse_functions(text).unwrap() {
        let symbol = editor.declare(Name::of_function(&func));
        editor.define_function(symbol, func);
        editor.set_linkage(symbol, Linkage::Local);
    }
    let entry = editor.declare(Name::text("entry"));
    editor.set_root(entry);
    module
}

#[test]
fn only_the_root_comes_back_and_it_calls_nothing() {
    let module = module_of(&(caller("entry", "double") + DOUBLE));
    let (symbols, functions) = Optimizer::default().run(module).unwrap().into_parts();
    let [(symbol, func)] = functions.as_slice() else { panic!("{functions:?}") };
    assert_eq!(symbols.name(*symbol), &Name::text("entry"));
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    assert!(insts.all(|inst| func.dfg.insts[inst].opcode() != Opcode::Call));
}

#[test]
fn invalid_functions_and_unknown_passes_are_named() {
    let invalid = Optimizer::default().run(module_of(&DOUBLE.replace("return v1", "return")));
    assert!(
        matches!(invalid, Err(Error::Invalid(fault)) if fault.function == Name::text("double"))
    );
    let unknown = Optimizer::new("defualt").unwrap_err();
    assert!(unknown.to_string().contains("did you mean `default`"), "{unknown}");
}

/// Notes the name of the thread that edits each function.
struct NoteThreads(Arc<Mutex<Vec<String>>>);

impl Transform for NoteThreads {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|_, _| {
            let name = std::thread::current().name().unwrap_or_default().to_owned();
            self.0.lock().unwrap().push(name);
        });
    }
}

#[test]
fn passes_run_on_the_callers_pool() {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let mut registry = clipo::registry();
    let notes = threads.clone();
    registry.add_transform("note", "notes threads", &[], move |_| NoteThreads(notes.clone()));
    let optimizer = Optimizer::from(Pipeline::parse("note", &registry).unwrap());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).thread_name(|_| "mine".to_owned());
    let pool = Arc::new(pool.build().unwrap());

    pool.install(|| optimizer.run(module_of(DOUBLE))).unwrap();
    optimizer.with_pool(pool).run(module_of(DOUBLE)).unwrap();
    assert_eq!(*threads.lock().unwrap(), ["mine", "mine"]);
}

#[test]
fn one_optimizer_serves_several_threads_at_once() {
    let optimizer = Optimizer::default();
    let optimize = |factor: i64| {
        let entry = caller("entry", "double").replace("i64 5", &format!("i64 {factor}"));
        optimizer.run(module_of(&(entry + DOUBLE))).unwrap().to_text()
    };
    let together = std::thread::scope(|scope| {
        [1, 2, 3].map(|factor| scope.spawn(move || optimize(factor))).map(|t| t.join().unwrap())
    });
    assert_eq!(together, [1, 2, 3].map(optimize));
}
