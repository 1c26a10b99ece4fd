//! Mistakes get errors that say what to do, and leave the module usable.

use clipo::manager::{PassContext, Pipeline, Transform};
use clipo::{Error, Optimizer};
use cranelift_codegen::CodegenError;
use cranelift_jit::JITModule;
use cranelift_module::{DataDescription, Linkage, Module, ModuleError, ModuleRelocTarget};
use cranelift_object::ObjectModule;

use crate::support::*;

on_both_backends!(
    bad_definitions_are_refused_at_once,
    a_definition_that_was_not_kept_cannot_be_used,
    a_relocation_into_clif_code_is_refused,
    a_function_that_does_not_compile_spares_the_rest,
    a_failed_pass_lets_the_batch_be_defined_again,
);

fn bad_definitions_are_refused_at_once<M: Backend>() {
    let mut module = module_with::<M>("default");
    let refusal = |module: &mut _, linkage, text| *try_define(module, linkage, text).unwrap_err();
    let import = refusal(&mut module, Linkage::Import, DOUBLE);
    assert!(matches!(import, ModuleError::InvalidImportDefinition(name) if name == "double"));
    let no_result = DOUBLE.replace("return v1", "return");
    let invalid = refusal(&mut module, Linkage::Local, &no_result);
    assert!(matches!(invalid, ModuleError::Compilation(CodegenError::Verifier(_))));

    local(&mut module, DOUBLE);
    for _before_and_after_a_flush in 0..2 {
        let twice = refusal(&mut module, Linkage::Local, DOUBLE);
        assert!(matches!(twice, ModuleError::DuplicateDefinition(name) if name == "double"));
        module.flush().unwrap();
    }

    let data = module.declare_data("blank", Linkage::Local, true, false).unwrap();
    let blank = module.define_data(data, &DataDescription::new()).unwrap_err();
    assert!(blank.to_string().contains("`define_zeroinit`"), "{blank}");
    module.define_data(data, &words(&[])).unwrap();

    export(&mut module, &caller("entry", "double"));
    assert_eq!(run(module, 1), 11);
}

fn a_definition_that_was_not_kept_cannot_be_used<M: Backend>() {
    // Whether or not the passes remove it.
    for passes in ["default", ""] {
        let mut module = module_with::<M>(passes);
        let double = local(&mut module, DOUBLE);
        export(&mut module, &caller("entry", "double"));
        module.keep_only([]);
        module.flush().unwrap();

        let signature = module.declarations().get_function_decl(double).signature.clone();
        let table = module.declare_data("table", Linkage::Preemptible, true, false).unwrap();
        let mut contents = words(&[0]);
        module.declare_func_in_data(double, &mut contents);
        for error in [
            *try_define(&mut module, Linkage::Preemptible, &caller("late", "double")).unwrap_err(),
            module.define_data(table, &contents).unwrap_err(),
            module.declare_function("double", Linkage::Export, &signature).unwrap_err(),
        ] {
            let message = error.to_string();
            assert!(message.contains("`double`") && message.contains("`keep_only`"), "{message}");
        }
        assert_eq!(run(module, 1), 11);
    }
}

fn a_relocation_into_clif_code_is_refused<M: Backend>() {
    let mut module = module_with::<M>("default");
    let double = local(&mut module, DOUBLE);
    let mut contents = words(&[0]);
    let middle = contents.import_function(ModuleRelocTarget::FunctionOffset(double, 4));
    contents.write_function_addr(0, middle);
    let data = module.declare_anonymous_data(false, false).unwrap();
    let error = module.define_data(data, &contents).unwrap_err();
    assert!(error.to_string().contains("`define_function_bytes`"), "{error}");
}

fn a_function_that_does_not_compile_spares_the_rest<M: Backend>() {
    let mut module = module_with::<M>("");
    local(
        &mut module,
        "function %double(i64) -> i64 {
            ss0 = explicit_slot 4000000000
            ss1 = explicit_slot 4000000000
        block0(v0: i64):
            return v0
        }",
    );
    export(&mut module, &caller("entry", "double"));
    let error = module.flush().err().unwrap();
    assert!(matches!(&error, Error::Define { name, .. } if name == "double"), "{error}");
    local(&mut module, DOUBLE);
    assert_eq!(run(module, 1), 11);
}

#[test]
fn a_failed_flush_names_all_that_it_left_undefined() {
    let mut module = module_with::<JITModule>("inline");
    let body = "v2 = sextend.i128 v0\n v3 = sdiv v2, v2\n v1 = ireduce.i64 v3";
    local(
        &mut module,
        &format!("function %wide(i64) -> i64 {{\n block0(v0: i64):\n {body}\n return v1\n }}"),
    );
    export(&mut module, &caller("entry", "wide"));
    let error = module.flush().err().unwrap().to_string();
    assert!(error.starts_with("cannot define `wide`, nor `entry`: "), "{error}");
}

#[test]
fn what_was_taken_for_the_library_cannot_become_private() {
    for has_models in [true, false] {
        let mut module = module_with::<ObjectModule>("default");
        module.use_library_models(has_models);
        export(&mut module, &caller("entry", "strlen"));
        module.flush().unwrap();
        let signature = module.declarations().get_function_decl(function(&module, "strlen"));
        let signature = signature.signature.clone();
        let outcome = module.declare_function("strlen", Linkage::Local, &signature);
        assert_eq!(outcome.is_err_and(|it| it.to_string().contains("C library")), has_models);
    }
}

struct Broken;

impl Transform for Broken {
    fn run(&self, _: &mut PassContext<'_>) {
        panic!("out of order");
    }
}

fn a_failed_pass_lets_the_batch_be_defined_again<M: Backend>() {
    let mut registry = clipo::registry();
    registry.add_transform("broken", "panics", &[], |_| Broken);
    let mut module = M::wrapped();
    module.set_optimizer(Pipeline::parse("broken", &registry).unwrap().into());
    let text = DOUBLE.replace("%double", "%entry");
    export(&mut module, &text);
    let message = module.flush().err().unwrap().to_string();
    assert!(message.contains("`broken`") && message.contains("out of order"), "{message}");

    module.set_optimizer(Optimizer::default());
    export(&mut module, &text);
    assert_eq!(run(module, 21), 42);
}
