//! Links a generated program with its outside, and runs it.

mod arch;
mod image;
mod runner;

use std::error::Error;

use clipo::ir::{DataObject, Module, Name, Reloc};
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::settings::{self, Configurable, Flags, OptLevel};

pub use arch::{Arch, Features};

use crate::exceptions;
use crate::watch::Bounds;
use runner::{Run, Runner};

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

    /// Runs a program that drives the device, at the level that its header says.
    pub(crate) fn watch(&self, module: &Module) -> Fallible<Run> {
        self.watcher()?.watch(module, opt_level(module)?)
    }

    /// The results of such a program, and the bounds on its accesses.
    pub(crate) fn bounds(&self, module: &Module) -> Fallible<(Vec<DataValue>, Bounds)> {
        let Run { results, accesses: least } = self.watch(module)?;
        let most = match opt_level(module)? {
            OptLevel::None => least.clone(),
            _ => self.watcher()?.watch(module, OptLevel::None)?.accesses,
        };
        let bounds = Bounds { most, least };
        bounds.check(&bounds.least).map_err(|cause| format!("under stock Cranelift, {cause}"))?;
        Ok((results, bounds))
    }

    fn watcher(&self) -> Fallible<&Runner> {
        match self {
            Self::Runner(runner) if Arch::host() == Some(Arch::X86_64) => Ok(runner),
            _ => Err("only `compare` watches a device, and only on x86-64 Linux".into()),
        }
    }
}

/// It is `speed` unless the module says otherwise.
fn opt_level(module: &Module) -> Fallible<OptLevel> {
    let mut builder = settings::builder();
    builder.set("opt_level", "speed")?;
    module.symbols().target().apply_settings(&mut builder);
    Ok(Flags::new(builder).opt_level())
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
