//! Functions that are compiled on all threads.

use cranelift_jit::JITModule;
use cranelift_module::{FuncId, Linkage, Module};
use cranelift_object::ObjectModule;

use crate::support::*;

on_both_backends!(the_callback_sees_the_same_code_in_the_same_order);

const LINKS: usize = 600;

fn compile<M: Backend>(is_parallel: bool) -> Vec<(FuncId, Vec<u8>)> {
    let mut module = module_with::<M>("");
    module.compile_in_parallel(is_parallel);
    local(&mut module, &DOUBLE.replace("double", "link0"));
    for link in 1..LINKS {
        local(&mut module, &caller(&format!("link{link}"), &format!("link{}", link - 1)));
    }
    export(&mut module, &caller("entry", &format!("link{}", LINKS - 1)));
    let mut seen = Vec::new();
    let flushed = module.flush_with(|_, compiled| {
        seen.push((compiled.id, compiled.context.compiled_code().unwrap().code_buffer().to_vec()));
    });
    flushed.unwrap();
    assert_eq!(run(module, 0), 5 + 5 * LINKS as i64);
    seen
}

fn the_callback_sees_the_same_code_in_the_same_order<M: Backend>() {
    assert!(compile::<M>(true) == compile::<M>(false));
}

#[test]
fn the_callback_goes_by_ids_and_not_by_calls() {
    let mut module = module_with::<JITModule>("");
    let signature = prepare(&mut module, Linkage::Local, &DOUBLE.replace("double", "first"))
        .1
        .func
        .signature
        .clone();
    module.declare_function("second", Linkage::Local, &signature).unwrap();
    local(&mut module, &caller("first", "double"));
    local(&mut module, &caller("second", "double"));
    local(&mut module, DOUBLE);
    let mut seen = Vec::new();
    module.flush_with(|_, compiled| seen.push(compiled.id.as_u32())).unwrap();
    assert_eq!(seen, [0, 1, 2]);
}

/// An `ObjectModule` drops the unwind tables of machine code, so it gets none unasked.
#[test]
fn only_a_jit_does_so_by_default() {
    let mut jit = JITModule::new(jit_builder());
    assert!(format!("{:?}", clipo::OptimizingModule::for_jit(&mut jit)).contains("parallel: true"));
    assert!(format!("{:?}", JITModule::wrapped()).contains("compiles_in_parallel: true"));
    assert!(format!("{:?}", ObjectModule::wrapped()).contains("compiles_in_parallel: false"));
}
