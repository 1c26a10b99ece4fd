//! The benchmarks' inputs are what they claim to be, and the comparison reports what it could not do.

mod budget;
mod command;
mod inputs;
mod lowering;
mod raising;
mod replay;

use std::path::{Path, PathBuf};

use clipo::ir::{Module, Name};
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;

/// The folder of real programs.
fn shared() -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    std::env::var_os("CLIPO_SHARED").map_or_else(beside, PathBuf::from)
}

/// Runs a function from `i64` to `i64`.
fn call(module: &Module, name: &str, argument: i64) -> i64 {
    let function = module.symbols().find(&Name::text(name)).unwrap();
    match Jit::new(module).unwrap().call(function, &[DataValue::I64(argument)]).unwrap()[..] {
        [DataValue::I64(result)] => result,
        ref other => panic!("{other:?}"),
    }
}
