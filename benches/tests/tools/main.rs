//! The benchmarks' inputs are what they claim to be, and the comparison reports what it could not do.

mod command;
mod inputs;
mod lowering;
mod raising;
mod replay;

use clipo::ir::{Module, Name};
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;

/// Runs a function from `i64` to `i64`.
fn call(module: &Module, name: &str, argument: i64) -> i64 {
    let function = module.symbols().find(&Name::text(name)).unwrap();
    match Jit::new(module).unwrap().call(function, &[DataValue::I64(argument)]).unwrap()[..] {
        [DataValue::I64(result)] => result,
        ref other => panic!("{other:?}"),
    }
}
