//! The settings that the driver compiles with.

use clipo::ir::Module;
use cranelift_codegen::settings::{self, Configurable};

/// Our defaults, then what the module's header says, then what the caller cannot do without.
pub(super) fn flags(
    module: &Module,
    defaults: &[(&str, &str)],
    needs: &[(&str, &str)],
) -> settings::Flags {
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
