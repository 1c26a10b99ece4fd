//! What real hosts do round the module: they fork, and they wrap it in a module of their own.

#![cfg_attr(unix, expect(unsafe_code, reason = "it forks"))]

use clipo::OptimizingModule;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Signature;
use cranelift_codegen::isa::TargetIsa;
use cranelift_jit::JITModule;
use cranelift_module::{
    DataDescription, DataId, FuncId, Linkage, Module, ModuleDeclarations, ModuleReloc, ModuleResult,
};
use cranelift_object::ObjectModule;

use crate::support::*;

/// Defines enough functions for a flush to use threads, from `%f{first}` on. Each gives 1 for 1.
fn define_many(module: &mut impl Module, first: usize) {
    let body: String = (1..=20).map(|n| format!("v{n} = imul v{}, v0\n", n - 1)).collect();
    for number in first..first + 60 {
        export(
            module,
            &format!("function %f{number}(i64) -> i64 {{ block0(v0: i64):\n{body} return v20 }}"),
        );
    }
}

/// Whether `work` gives true in a forked process, and does not hang there.
#[cfg(unix)]
fn holds_in_a_child(work: impl FnOnce() -> bool) -> bool {
    unsafe extern "C" {
        safe fn fork() -> i32;
        safe fn alarm(seconds: u32) -> u32;
        safe fn _exit(status: i32) -> !;
        safe fn waitpid(process: i32, status: &mut i32, options: i32) -> i32;
    }
    let (child, mut status) = (fork(), -1);
    if child == 0 {
        alarm(60);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        _exit(i32::from(!outcome.unwrap_or(false)));
    }
    waitpid(child, &mut status, 0);
    status == 0
}

#[test]
#[cfg(unix)]
fn a_jit_flushes_after_fork() {
    let large_flush = |module: &mut OptimizingModule<JITModule>, first| {
        define_many(module, first);
        module.flush().unwrap().finalize_definitions().unwrap();
        call(module, &format!("f{first}"), 1) == 1
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let optimizer = clipo::Optimizer::default();
    for optimizer in [optimizer.clone(), optimizer.with_pool(pool.into())] {
        let mut module = JITModule::wrapped();
        module.set_optimizer(optimizer);
        assert!(large_flush(&mut module, 0));
        assert!(holds_in_a_child(|| {
            large_flush(&mut module, 100) && holds_in_a_child(|| large_flush(&mut module, 200))
        }));
        assert!(large_flush(&mut module, 100));
    }
}

/// A module that reads the code of each function that it compiles, and so takes no machine code.
struct Tables<M> {
    inner: M,
    compiled: usize,
}

impl<M: Module> Module for Tables<M> {
    fn isa(&self) -> &dyn TargetIsa {
        self.inner.isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner.declarations()
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        self.inner.declare_function(name, linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner.declare_anonymous_function(signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_anonymous_data(writable, tls)
    }

    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        plane: &mut ControlPlane,
    ) -> ModuleResult<()> {
        assert_eq!(context.func.signature, self.declarations().get_function_decl(id).signature);
        self.compiled += 1;
        self.inner.define_function_with_control_plane(id, context, plane)
    }

    fn define_function_bytes(
        &mut self,
        _: FuncId,
        _: u64,
        _: &[u8],
        _: &[ModuleReloc],
    ) -> ModuleResult<()> {
        panic!("this module takes no machine code")
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        self.inner.define_data(id, data)
    }
}

#[test]
fn a_module_that_takes_no_machine_code_compiles_what_stands_for_a_removed_function() {
    let inner = ObjectModule::wrapped().finish().unwrap();
    let mut module = OptimizingModule::for_object(Tables { inner, compiled: 0 });
    local(&mut module, DOUBLE);
    local(&mut module, &caller("middle", "double"));
    export(&mut module, &caller("entry", "middle"));
    let tables = module.finish().unwrap();
    assert_eq!(tables.compiled, 3);
    assert_eq!(tables.inner.call_entry(2), 17);
}

#[test]
fn a_module_round_a_jit_compiles_a_large_batch_itself() {
    let inner = JITModule::new(jit_builder());
    let mut module = OptimizingModule::for_jit(Tables { inner, compiled: 0 });
    define_many(&mut module, 0);
    assert_eq!(module.finish().unwrap().compiled, 60);
}
