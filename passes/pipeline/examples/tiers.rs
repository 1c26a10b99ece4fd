//! A JIT that compiles twice: first with counters, and then for what they have counted.

use std::error::Error;

use clipo::profile::Profile;
use clipo::{Inspection, Optimizer, OptimizingModule};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, InstBuilder, types::I64};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};

type Jit = OptimizingModule<JITModule>;
type Fallible<T> = Result<T, Box<dyn Error>>;

#[expect(unsafe_code, reason = "it reads the data of compiled code")]
fn main() -> Fallible<()> {
    let (mut first, function) = front_end()?;
    let counters = first.generate_profile()?;
    first.flush()?.finalize_definitions()?;
    assert_eq!((1..=100).map(|it| call(&first, function, it)).sum::<i64>(), 5050);
    let (address, size) = first.get_finalized_data(counters);
    // SAFETY: the object has this size, and no code that writes it is running.
    let profile = Profile::from_counters(unsafe { std::slice::from_raw_parts(address, size) })?;

    let (mut second, function) = front_end()?;
    second.set_optimizer(Optimizer::default().with_profile(profile));
    let mut inspection = Inspection::default();
    inspection.log = true;
    second.inspect(inspection);
    second.flush()?.finalize_definitions()?;
    assert_eq!(call(&second, function, -7), 7);
    assert_eq!(second.log().remarks[0].message, "was entered 100 times");
    second.log().remarks.iter().for_each(|remark| println!("{remark}"));
    Ok(())
}

/// A module with one function, which gives the magnitude of a number.
fn front_end() -> Fallible<(Jit, FuncId)> {
    let jit = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = OptimizingModule::for_jit(JITModule::new(jit));
    let mut context = module.make_context();
    context.func.signature.params.push(AbiParam::new(I64));
    context.func.signature.returns.push(AbiParam::new(I64));
    let id = module.declare_function("magnitude", Linkage::Export, &context.func.signature)?;
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let [entry, negative, positive] = [(); 3].map(|()| builder.create_block());
    let number = builder.append_block_param(entry, I64);
    builder.switch_to_block(entry);
    let zero = builder.ins().iconst(I64, 0);
    let is_negative = builder.ins().icmp(IntCC::SignedLessThan, number, zero);
    builder.ins().brif(is_negative, negative, &[], positive, &[]);
    builder.switch_to_block(negative);
    let negated = builder.ins().ineg(number);
    builder.ins().return_(&[negated]);
    builder.switch_to_block(positive);
    builder.ins().return_(&[number]);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());
    module.define_function(id, &mut context)?;
    Ok((module, id))
}

#[expect(unsafe_code, reason = "it calls compiled code")]
fn call(module: &Jit, function: FuncId, number: i64) -> i64 {
    // SAFETY: this is the signature that was declared.
    let code: extern "C" fn(i64) -> i64 =
        unsafe { std::mem::transmute(module.get_finalized_function(function)) };
    code(number)
}

#[test]
fn runs() {
    main().unwrap();
}
