//! Several flushes of one module.

use clipo::{Optimizer, OptimizingModule};
use cranelift_jit::JITModule;
use cranelift_module::{Linkage, Module};

use crate::support::*;

on_both_backends!(
    a_later_batch_calls_an_earlier_one_with_other_arguments,
    an_earlier_batch_calls_a_later_one,
    small_functions_and_constants_of_earlier_batches_fold_into_later_ones,
    what_the_linker_may_replace_is_not_recalled,
    a_recalled_function_is_not_rewritten,
    a_later_batch_writes_earlier_data,
    an_earlier_batch_writes_later_data,
    an_own_function_is_not_the_library_function_of_its_name,
    the_model_of_an_own_allocator_does_not_hide_its_effects,
);

const SET: &str = "
    function %set(i64) {
        gv0 = symbol %cell
    block0(v0: i64):
        v1 = symbol_value.i64 gv0
        store notrap v0, v1
        return
    }";

const SET_THEN_GET: &str = "
    function %entry(i64) -> i64 {
        fn0 = %set(i64)
        fn1 = %get(i64) -> i64
    block0(v0: i64):
        call fn0(v0)
        v1 = call fn1(v0)
        return v1
    }";

fn a_later_batch_calls_an_earlier_one_with_other_arguments<M: Backend>() {
    let mut module = module_with::<M>("default");
    local(&mut module, DOUBLE);
    export(&mut module, &caller("first", "double"));
    module.flush().unwrap();
    let text = caller("entry", "double").replace("iconst.i64 5", "iconst.i64 20");
    export(&mut module, &text);
    assert_eq!(run(module, 2), 42);
}

fn small_functions_and_constants_of_earlier_batches_fold_into_later_ones<M: Backend>() {
    let mut module = module_with::<M>("default");
    let constant = module.declare_data("constant", Linkage::Local, false, false).unwrap();
    module.define_data(constant, &words(&[30])).unwrap();
    local(&mut module, DOUBLE);
    module.flush().unwrap();
    local(&mut module, &reader("get", "constant"));
    local(&mut module, &caller("middle", "double"));
    let mut compiled = 0;
    let flushed = module.flush_with(|_, function| {
        assert!(function.context.compiled_code().unwrap().buffer.relocs().is_empty());
        compiled += 1;
    });
    flushed.unwrap();
    assert_eq!(compiled, 2);
    export(&mut module, &caller("entry", "get"));
    assert_eq!(flush_counting_calls(&mut module), 0);
    assert_eq!(run(module, 7), 42);
}

fn what_the_linker_may_replace_is_not_recalled<M: Backend>() {
    let mut module = module_with::<M>("default");
    try_define(&mut module, Linkage::Preemptible, DOUBLE).unwrap();
    module.flush().unwrap();
    export(&mut module, &caller("entry", "double"));
    assert_eq!(flush_counting_calls(&mut module), 1);
}

fn an_earlier_batch_calls_a_later_one<M: Backend>() {
    let mut module = module_with::<M>("default");
    export(&mut module, &caller("entry", "double"));
    module.flush().unwrap();
    local(&mut module, DOUBLE);
    assert_eq!(run(module, 1), 11);
}

fn a_later_batch_writes_earlier_data<M: Backend>() {
    let mut module = module_with::<M>("default");
    variable(&mut module, "cell", &words(&[1]));
    local(&mut module, &reader("get", "cell"));
    module.flush().unwrap();
    local(&mut module, SET);
    export(&mut module, SET_THEN_GET);
    assert_eq!(run(module, 21), 42);
}

fn an_earlier_batch_writes_later_data<M: Backend>() {
    let mut module = module_with::<M>("default");
    local(&mut module, SET);
    module.flush().unwrap();
    variable(&mut module, "cell", &words(&[1]));
    local(&mut module, &reader("get", "cell"));
    export(&mut module, SET_THEN_GET);
    assert_eq!(run(module, 21), 42);
}

/// `%malloc` counts its calls, and `%entry` reads the count after a call whose result it drops.
fn count_allocations<M: Backend>(module: &mut OptimizingModule<M>, model: Option<&str>) {
    variable(module, "count", &words(&[0]));
    let malloc = local(
        module,
        "function %malloc(i64) -> i64 {
            gv0 = symbol %count
            fn0 = %calloc(i64, i64) -> i64
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = load.i64 notrap v1
            v3 = iconst.i64 1
            v4 = iadd v2, v3
            store notrap v4, v1
            v5 = call fn0(v0, v3)
            return v5
        }",
    );
    if let Some(model) = model {
        module.set_model(malloc, model.parse().unwrap());
    }
    module.flush().unwrap();
    export(
        module,
        "function %entry(i64) -> i64 {
            gv0 = symbol %count
            fn0 = %malloc(i64) -> i64
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            store notrap v0, v1
            v2 = iconst.i64 8
            v3 = call fn0(v2)
            v4 = load.i64 notrap v1
            return v4
        }",
    );
}

/// Its machine code still makes the loads that the passes would delete, and so needs their stores.
fn a_recalled_function_is_not_rewritten<M: Backend>() {
    let steps: String = (10..50).map(|n| format!("v{} = imul v{n}, v{n}\n", n + 1)).collect();
    let work = format!(
        "function %work(i64, i64) -> i64 {{
        block0(v0: i64, v10: i64):
            v1 = load.i64 notrap v0
            v2 = load.i64 notrap v1
            brif v10, block1(v2), block1(v10)
        block1(v3: i64):
            {steps}
            return v50
        }}"
    );
    let entry = "function %entry(i64) -> i64 {
        ss0 = explicit_slot 8
        ss1 = explicit_slot 8
        fn0 = %work(i64, i64) -> i64
    block0(v0: i64):
        v1 = stack_addr.i64 ss0
        v2 = stack_addr.i64 ss1
        store notrap v0, v2
        store notrap v2, v1
        v3 = call fn0(v1, v0)
        return v3
    }";
    let mut module = module_with::<M>("");
    local(&mut module, &work);
    module.flush().unwrap();
    module.set_optimizer(Optimizer::default());
    export(&mut module, entry);
    let flushed = module.flush_with(|_, compiled| {
        let text = compiled.context.func.to_string();
        assert!(text.contains("call") && text.matches("store").count() == 2, "{text}");
    });
    flushed.unwrap();
    assert_eq!(run(module, 1), 1);
}

fn an_own_function_is_not_the_library_function_of_its_name<M: Backend>() {
    let mut module = module_with::<M>("default");
    count_allocations(&mut module, None);
    assert_eq!(run(module, 7), 8);
}

fn the_model_of_an_own_allocator_does_not_hide_its_effects<M: Backend>() {
    let mut module = module_with::<M>("default");
    count_allocations(&mut module, Some("allocates(zeroed) size(0)"));
    assert_eq!(run(module, 7), 8);
}

#[test]
fn a_repl_runs_local_functions_between_batches() {
    let mut module = module_with::<JITModule>("default");
    local(&mut module, DOUBLE);
    local(&mut module, &caller("line0", "double"));
    module.flush().unwrap().finalize_definitions().unwrap();
    assert_eq!(call(&module, "double", 4), 8);
    for line in 1..4 {
        let name = format!("line{line}");
        local(&mut module, &caller(&name, &format!("line{}", line - 1)));
        module.flush().unwrap().finalize_definitions().unwrap();
        assert_eq!(call(&module, &name, 1), 11 + 5 * line);
    }
}

#[test]
#[expect(unsafe_code, reason = "it writes the data of compiled code")]
fn a_jit_host_may_write_local_data_even_after_finish() {
    let mut module = module_with::<JITModule>("default");
    let cell = variable(&mut module, "cell", &words(&[1]));
    local(&mut module, &reader("get", "cell"));
    let mut module = module.finish().unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: the object is writable, aligned, and one word long.
    unsafe { module.get_finalized_data(cell).0.cast::<i64>().cast_mut().write(40) };
    assert_eq!(call(&module, "get", 2), 42);
}

#[test]
fn keep_only_holds_for_one_flush_and_keeps_what_it_names() {
    let mut module = module_with::<JITModule>("default");
    let double = local(&mut module, DOUBLE);
    export(&mut module, &caller("first", "double"));
    module.keep_only([cranelift_module::FuncOrDataId::Func(double)]);
    module.flush().unwrap();
    local(&mut module, &caller("second", "double"));
    module.flush().unwrap().finalize_definitions().unwrap();
    assert_eq!((call(&module, "double", 4), call(&module, "second", 1)), (8, 11));
    assert_eq!(module.declarations().get_functions().count(), 3);
}
