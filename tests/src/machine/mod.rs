//! Links a generated program with its outside, and runs it.

mod arch;
mod image;
mod runner;

use std::error::Error;

use clipo::ir::{DataObject, Module, Name, Reloc};
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;

pub use arch::{Arch, Features};

use crate::exceptions;
use runner::Runner;

pub(crate) type Fallible<T> = Result<T, Box<dyn Error>>;

/// `%main` is called with each of these in turn, and its data carries over.
const ARGUMENTS: [i64; 4] = [0, 5, -0x1234_5678_9abc, 2];

/// A copy of `module`, with all its numbers unchanged, in which `outside` defines the imports.
pub(crate) fn link(module: &Module, outside: &str) -> Fallible<Module> {
    let outside = Module::parse("outside", outside)?;
    let (symbols, mut linked) = (outside.symbols(), module.clone());
    let mut editor = linked.edit();
    for (symbol, body) in outside.bodies() {
        let symbol = editor.declare(symbols.name(symbol).clone());
        editor.define_function(symbol, body.func().clone());
    }
    for (symbol, data) in symbols.data_objects() {
        let mut copy = DataObject::zeroed(data.size, data.align);
        data.byte_runs().for_each(|(offset, bytes)| copy.set_bytes(offset, bytes));
        for &reloc in data.relocs() {
            let target = editor.declare(symbols.name(reloc.target).clone());
            copy.add_reloc(Reloc { target, ..reloc });
        }
        let symbol = editor.declare(symbols.name(symbol).clone());
        editor.define_data(symbol, copy);
    }
    Ok(linked)
}

/// Where a program runs.
#[derive(Debug)]
pub(crate) enum Machine {
    /// In this process, on any host. Traps and exceptions are lowered to a flag, and no object moves.
    Jit,
    Runner(Runner),
}

impl Machine {
    pub(crate) fn new(arch: Option<Arch>) -> Fallible<Self> {
        Ok(arch.map(Runner::build).transpose()?.map_or(Self::Jit, Self::Runner))
    }

    /// The checksums and trap codes that a generated program gives.
    pub(crate) fn checksums(&self, module: &Module, outside: &str) -> Fallible<Vec<DataValue>> {
        let mut linked = link(module, outside)?;
        match self {
            Self::Runner(runner) => runner.run(&linked),
            Self::Jit => {
                exceptions::lower(&mut linked, &["_setjmp"]);
                call_main(&linked, &mut Jit::new(&linked)?, || ())
            }
        }
    }
}

/// Calls the `%main` of a generated program a few times.
pub(crate) fn call_main(
    module: &Module,
    jit: &mut Jit<'_>,
    after_each: fn(),
) -> Fallible<Vec<DataValue>> {
    let main = module.symbols().find(&Name::text("main")).ok_or("%main is gone")?;
    let mut results = Vec::new();
    for argument in ARGUMENTS {
        results.extend(jit.call(main, &[DataValue::I64(argument)])?);
        after_each();
        if let Some(take_trap) = module.symbols().find(&Name::text(exceptions::TAKE_TRAP)) {
            results.extend(jit.call(take_trap, &[])?);
        }
    }
    Ok(results)
}
