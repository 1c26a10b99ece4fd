//! Machine code from a module, in an object file or in memory. Cranelift does the compiling.

mod compile;
mod define;
mod jit;
mod object;
mod run;
mod trap;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use clipo::ir::{Module, Place, Symbol};
use cranelift_codegen::settings::{self, Configurable};

pub use jit::{Jit, target_jit};
pub use object::{emit_object, target_object};
pub use run::{RunFailure, run_lines};
pub use trap::exit_on_trap;

/// A module that cannot become machine code.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", .place.as_ref().map_or_else(String::new, |place| format!("{place}: ")))]
pub struct CompileError {
    place: Option<Place>,
    cause: String,
}

impl CompileError {
    fn new(cause: impl fmt::Display) -> Self {
        Self { place: None, cause: cause.to_string() }
    }

    fn of(module: &Module, symbol: Symbol, cause: impl fmt::Display) -> Self {
        Self {
            place: module.body(symbol).and_then(|body| body.place(None)),
            cause: format!("cannot compile {}: {cause}", module.symbols().name(symbol)),
        }
    }
}

/// Our defaults, then what the module's header says, then what the caller cannot do without.
fn flags(module: &Module, defaults: &[(&str, &str)], needs: &[(&str, &str)]) -> settings::Flags {
    let set_all = |builder: &mut settings::Builder, values: &[(&str, &str)]| {
        for (name, value) in values {
            builder.set(name, value).expect("Cranelift has this setting");
        }
    };
    let uses_pinned_register = module.bodies().any(|(_, body)| {
        use cranelift_codegen::ir::Opcode::{GetPinnedReg, SetPinnedReg};
        let opcode = |inst| body.func().dfg.insts[inst].opcode();
        body.insts().any(|inst| matches!(opcode(inst), GetPinnedReg | SetPinnedReg))
    });
    let builder = &mut settings::builder();
    set_all(builder, &DEFAULTS);
    set_all(builder, defaults);
    set_all(builder, &[("enable_pinned_reg", &uses_pinned_register.to_string())]);
    module.symbols().target().apply_settings(builder);
    set_all(builder, needs);
    settings::Flags::new(builder.clone())
}

const DEFAULTS: [(&str, &str); 6] = [
    ("opt_level", "speed"),
    // A module is verified when it is read and after its passes.
    ("enable_verifier", "false"),
    // Without the rest, Cranelift refuses tail calls, `i128` arguments and many results.
    ("preserve_frame_pointers", "true"),
    ("enable_llvm_abi_extensions", "true"),
    ("enable_multi_ret_implicit_sret", "true"),
    ("probestack_strategy", "inline"),
];

/// The result of `work`, or the text that it panicked with.
///
/// Cranelift's back ends panic on much that they do not support.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"no cause given").to_string(),
    })
}
