//! What an embedder says of its functions, and what holds when it says nothing.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use clipo::OptimizingModule;
use clipo::ir::FunctionAttribute;
use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::JITModule;
use cranelift_module::{DataDescription, FuncOrDataId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

use crate::support::*;

on_both_backends!(
    attributes_keep_a_call,
    a_body_serves_every_later_flush,
    export_only_closes_the_world
);

fn attributes_keep_a_call<M: Backend>() {
    for (attribute, calls) in [
        (FunctionAttribute::AlwaysInline, 0),
        (FunctionAttribute::NeverInline, 1),
        (FunctionAttribute::LeaveAlone, 1),
    ] {
        let mut module = module_with::<M>("O1");
        let double = local(&mut module, DOUBLE);
        module.set_attribute(double, attribute);
        export(&mut module, &caller("entry", "double"));
        assert_eq!(flush_counting_calls(&mut module), calls, "{attribute}");
        assert_eq!(run(module, 1), 11);
    }
}

fn export_only_closes_the_world<M: Backend>() {
    let mut module = module_with::<M>("default");
    export(&mut module, DOUBLE);
    let entry = export(&mut module, &caller("entry", "double"));
    module.export_only([FuncOrDataId::Func(entry)]);
    let mut compiled = Vec::new();
    module.flush_with(|_, function| compiled.push(function.id)).unwrap();
    assert_eq!(compiled, [entry]);
    assert!(try_define(&mut module, Linkage::Preemptible, &caller("late", "double")).is_err());
    assert_eq!(run(module, 1), 11);
}

#[test]
fn a_model_describes_a_call_through_a_constant_address() {
    extern "C" fn negate(number: i64) -> i64 {
        -number
    }
    let address = negate as *const () as u64;
    let text = format!(
        "function %entry(i64) -> i64 {{
            sig0 = (i64) -> i64
        block0(v0: i64):
            v1 = iconst.i64 {address}
            v2 = call_indirect sig0, v1(v0)
            v3 = call_indirect sig0, v1(v0)
            return v3
        }}"
    );
    for (modelled, calls) in [(address, 1), (address + 1, 2)] {
        let mut module = module_with::<JITModule>("default");
        module.set_address_model(modelled, "pure".parse().unwrap());
        export(&mut module, &text);
        assert_eq!(flush_counting_calls(&mut module), calls);
        assert_eq!(run(module, 4), -4);
    }
}

/// What `%labs` does, with the host's own for a negative number.
const LABS_BODY: &str = "
    function %labs(i64) -> i64 {
        fn0 = %labs(i64) -> i64
    block0(v0: i64):
        v1 = iconst.i64 0
        v2 = icmp slt v0, v1
        brif v2, block2, block1
    block1:
        return v0
    block2 cold:
        v3 = call fn0(v0)
        return v3
    }";

fn a_body_serves_every_later_flush<M: Backend>() {
    let mut module = module_with::<M>("default");
    let (labs, body) = prepare(&mut module, Linkage::Import, LABS_BODY);
    module.set_body(labs, body.func).unwrap();
    export(&mut module, &caller("constant", "labs"));
    assert_eq!(flush_counting_calls(&mut module), 0);
    export(&mut module, &caller("entry", "labs").replace("fn0(v1)", "fn0(v0)"));
    assert_eq!(flush_counting_calls(&mut module), 1);
    assert_eq!(run(module, -4), 0);
}

#[test]
fn only_an_import_of_its_signature_takes_a_body() {
    let mut module = module_with::<JITModule>("default");
    let (double, body) = prepare(&mut module, Linkage::Local, DOUBLE);
    assert!(module.set_body(double, body.func).is_err());
    let (labs, mut body) = prepare(&mut module, Linkage::Import, LABS_BODY);
    body.func.signature.returns.clear();
    assert!(module.set_body(labs, body.func).is_err());
}

#[test]
fn an_address_may_have_a_body() {
    let mut module = module_with::<JITModule>("default");
    let (_, body) = prepare(&mut module, Linkage::Import, DOUBLE);
    // Nothing is there, so a call that stayed would crash.
    module.set_address_body(0x1000, body.func).unwrap();
    export(
        &mut module,
        "function %entry(i64) -> i64 {
            sig0 = (i64) -> i64
        block0(v0: i64):
            v1 = iconst.i64 0x1000
            v2 = call_indirect sig0, v1(v0)
            return v2
        }",
    );
    assert_eq!(flush_counting_calls(&mut module), 0);
    assert_eq!(run(module, 4), 8);
}

#[test]
fn a_host_function_is_not_the_library_function_of_its_name() {
    static TOTAL: AtomicI64 = AtomicI64::new(0);
    extern "C" fn not_labs(number: i64) -> i64 {
        TOTAL.fetch_add(number, Relaxed)
    }
    let mut builder = jit_builder();
    builder.symbol("labs", not_labs as *const u8);
    let mut module = OptimizingModule::for_jit(JITModule::new(builder));
    export(&mut module, &caller("entry", "labs").replace("return v3", "return v0"));
    assert_eq!(run(module, 1), 1);
    assert_eq!(TOTAL.load(Relaxed), 5);
}

/// On x86-64 Cranelift copies a struct argument with a call of `memcpy` that no instruction shows.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_local_function_that_a_libcall_reaches_stays() {
    let mut module = module_with::<ObjectModule>("default");
    local(
        &mut module,
        "function %memcpy(i64, i64, i64) -> i64 {
        block0(v0: i64, v1: i64, v2: i64):
            v3 = load.i64 notrap v1
            store notrap v3, v0
            return v0
        }",
    );
    let first = "function %first(i64 sarg(8)) -> i64 { block0(v0: i64): v1 = load.i64 notrap v0 return v1 }";
    try_define(&mut module, Linkage::Preemptible, first).unwrap();
    export(
        &mut module,
        "function %entry(i64) -> i64 {
            ss0 = explicit_slot 8
            fn0 = %first(i64 sarg(8)) -> i64
        block0(v0: i64):
            v1 = stack_addr.i64 ss0
            store notrap v0, v1
            v2 = call fn0(v1)
            return v2
        }",
    );
    assert_eq!(run(module, 42), 42);
}

#[test]
fn zeros_in_an_object_file_can_be_written_whatever_was_declared() {
    let mut module = module_with::<ObjectModule>("default");
    let cell = module.declare_data("cell", Linkage::Export, false, false).unwrap();
    let mut zeros = DataDescription::new();
    zeros.define_zeroinit(8);
    module.define_data(cell, &zeros).unwrap();
    export(&mut module, &reader("entry", "cell"));
    let writer =
        "extern long cell; __attribute__((constructor)) static void set(void) { cell = 40; }";
    assert_eq!(link_and_run(module.finish().unwrap(), writer, 2), 42);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn thread_local_data_goes_into_a_windows_object_used_or_not() {
    let mut flags = settings::builder();
    flags.set("tls_model", "coff").unwrap();
    let isa =
        isa::lookup_by_name("x86_64-pc-windows-msvc").unwrap().finish(settings::Flags::new(flags));
    let builder = ObjectBuilder::new(isa.unwrap(), "test", default_libcall_names()).unwrap();
    let mut module = OptimizingModule::for_object(ObjectModule::new(builder));
    let mut zeros = DataDescription::new();
    zeros.define_zeroinit(8);
    for (name, linkage) in [("unused", Linkage::Local), ("shared", Linkage::Export)] {
        let id = module.declare_data(name, linkage, true, true).unwrap();
        module.define_data(id, &zeros).unwrap();
    }
    let bytes = module.finish().unwrap().finish().emit().unwrap();
    assert!(bytes.windows(5).any(|name| name == b".tls$"));
}
