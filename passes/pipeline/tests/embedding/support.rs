//! Modules of both kinds, and a way to fill them from CLIF text.

use std::process::Command;

use clipo::manager::Settings;
use clipo::{Optimizer, OptimizingModule};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserExternalName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleError,
    default_libcall_names,
};
use cranelift_object::{ObjectBuilder, ObjectModule};

/// Makes tests of a function that is generic in its [`Backend`].
macro_rules! on_both_backends {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn jit() {
                super::$test::<cranelift_jit::JITModule>();
            }

            #[test]
            fn object() {
                super::$test::<cranelift_object::ObjectModule>();
            }
        }
    )*};
}
pub(crate) use on_both_backends;

pub(crate) trait Backend: Module + Sized {
    fn wrapped() -> OptimizingModule<Self>;

    /// Calls the exported function `%entry(i64) -> i64`.
    fn call_entry(self, argument: i64) -> i64;
}

impl Backend for JITModule {
    fn wrapped() -> OptimizingModule<Self> {
        OptimizingModule::for_jit(Self::new(jit_builder()))
    }

    fn call_entry(mut self, argument: i64) -> i64 {
        self.finalize_definitions().unwrap();
        call(&self, "entry", argument)
    }
}

impl Backend for ObjectModule {
    fn wrapped() -> OptimizingModule<Self> {
        let builder = ObjectBuilder::new(isa(true), "test", default_libcall_names()).unwrap();
        OptimizingModule::for_object(Self::new(builder))
    }

    fn call_entry(self, argument: i64) -> i64 {
        link_and_run(self, "", argument)
    }
}

fn isa(is_pic: bool) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    flags.set("tls_model", "elf_gd").unwrap();
    flags.set("is_pic", &is_pic.to_string()).unwrap();
    cranelift_native::builder().unwrap().finish(settings::Flags::new(flags)).unwrap()
}

pub(crate) fn jit_builder() -> JITBuilder {
    JITBuilder::with_isa(isa(false), default_libcall_names())
}

/// A wrapped module that runs `passes`, and verifies after each.
pub(crate) fn module_with<M: Backend>(passes: &str) -> OptimizingModule<M> {
    let mut settings = Settings::default();
    settings.verify_each = true;
    let mut module = M::wrapped();
    module.set_optimizer(Optimizer::new(passes).unwrap().with_settings(settings));
    module
}

/// Closes the world as far as the backend can, and runs `%entry`.
pub(crate) fn run<M: Backend>(mut module: OptimizingModule<M>, argument: i64) -> i64 {
    module.keep_only([]);
    module.finish().unwrap().call_entry(argument)
}

/// Flushes, and gives the number of calls in all the code.
pub(crate) fn flush_counting_calls<M: Backend>(module: &mut OptimizingModule<M>) -> usize {
    let mut calls = 0;
    let flushed = module.flush_with(|_, compiled| {
        calls += compiled.context.compiled_code().unwrap().buffer.call_sites().count();
    });
    flushed.unwrap();
    calls
}

/// Calls a finalized function from `i64` to `i64`.
#[expect(unsafe_code, reason = "it calls compiled code")]
pub(crate) fn call(module: &JITModule, name: &str, argument: i64) -> i64 {
    let code = module.get_finalized_function(function(module, name));
    // SAFETY: the tests only call functions of this signature.
    let code: extern "C" fn(i64) -> i64 = unsafe { std::mem::transmute(code) };
    code(argument)
}

/// Links the object with more C source, and runs `%entry`.
pub(crate) fn link_and_run(module: ObjectModule, more_c: &str, argument: i64) -> i64 {
    let folder = tempfile::tempdir().unwrap();
    let main = format!(
        "#include <stdio.h>\n{more_c}\nlong entry(long);\n\
         int main(void) {{ printf(\"%ld\", entry({argument})); }}"
    );
    std::fs::write(folder.path().join("main.c"), main).unwrap();
    std::fs::write(folder.path().join("test.o"), module.finish().emit().unwrap()).unwrap();
    output_of(Command::new("cc").args(["main.c", "test.o"]).current_dir(&folder));
    output_of(&mut Command::new(folder.path().join("a.out"))).parse().unwrap()
}

/// What a command that must succeed prints.
pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn function(module: &impl Module, name: &str) -> FuncId {
    match module.get_name(name) {
        Some(FuncOrDataId::Func(id)) => id,
        other => panic!("{name} is {other:?}"),
    }
}

/// Declares the one function of `text` and its callees, which are imports unless declared otherwise.
pub(crate) fn prepare(module: &mut impl Module, linkage: Linkage, text: &str) -> (FuncId, Context) {
    let mut func = cranelift_reader::parse_functions(text).unwrap().remove(0);
    let call_conv = module.isa().default_call_conv();
    func.signature.call_conv = call_conv;
    func.dfg.signatures.values_mut().for_each(|signature| signature.call_conv = call_conv);
    let id =
        module.declare_function(&func.name.to_string()[1..], linkage, &func.signature).unwrap();

    let text_of = |name: &ExternalName| name.display(None).to_string()[1..].to_owned();
    let numbered = |func: &mut Function, namespace, index| {
        let name = UserExternalName::new(namespace, index);
        ExternalName::user(func.declare_imported_user_function(name))
    };
    for (func_ref, callee) in func.dfg.ext_funcs.clone() {
        let signature = &func.dfg.signatures[callee.signature];
        let id = module.declare_function(&text_of(&callee.name), Linkage::Import, signature);
        func.dfg.ext_funcs[func_ref].name = numbered(&mut func, 0, id.unwrap().as_u32());
    }
    for (global, mut data) in func.global_values.clone() {
        if let GlobalValueData::Symbol { name, tls, .. } = &mut data {
            let id = module.declare_data(&text_of(name), Linkage::Import, false, *tls).unwrap();
            *name = numbered(&mut func, 1, id.as_u32());
            func.global_values[global] = data;
        }
    }
    (id, Context::for_function(func))
}

pub(crate) fn try_define(
    module: &mut impl Module,
    linkage: Linkage,
    text: &str,
) -> Result<FuncId, Box<ModuleError>> {
    let (id, mut context) = prepare(module, linkage, text);
    module.define_function(id, &mut context)?;
    Ok(id)
}

pub(crate) fn local(module: &mut impl Module, text: &str) -> FuncId {
    try_define(module, Linkage::Local, text).unwrap()
}

pub(crate) fn export(module: &mut impl Module, text: &str) -> FuncId {
    try_define(module, Linkage::Export, text).unwrap()
}

pub(crate) fn words(values: &[i64]) -> DataDescription {
    let mut data = DataDescription::new();
    data.define(values.iter().flat_map(|value| value.to_ne_bytes()).collect());
    data.set_align(8);
    data
}

/// Defines a writable `Local` object.
pub(crate) fn variable(module: &mut impl Module, name: &str, data: &DataDescription) -> DataId {
    let id = module.declare_data(name, Linkage::Local, true, false).unwrap();
    module.define_data(id, data).unwrap();
    id
}

pub(crate) const DOUBLE: &str = "
    function %double(i64) -> i64 {
    block0(v0: i64):
        v1 = iadd v0, v0
        return v1
    }";

/// `%NAME(x)` is `%CALLEE(5) + x`.
pub(crate) fn caller(name: &str, callee: &str) -> String {
    format!(
        "function %{name}(i64) -> i64 {{
            fn0 = %{callee}(i64) -> i64
        block0(v0: i64):
            v1 = iconst.i64 5
            v2 = call fn0(v1)
            v3 = iadd v2, v0
            return v3
        }}"
    )
}

/// `%NAME(x)` is the first word of `%DATA`, plus `x`.
pub(crate) fn reader(name: &str, data: &str) -> String {
    format!(
        "function %{name}(i64) -> i64 {{
            gv0 = symbol %{data}
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = load.i64 notrap v1
            v3 = iadd v2, v0
            return v3
        }}"
    )
}
