//! A `cranelift_module::Module` that optimizes what is defined in it.
//!
//! Declarations go straight to the wrapped module, so its ids are the only ones. Definitions wait in
//! a batch. A flush turns the batch into a [`clipo_ir::Module`] (`gather`), optimizes that, and
//! defines the result in the wrapped module (`emit`).
//!
//! Invariants:
//! - To a batch, all that is defined elsewhere is an import: earlier and later batches, machine
//!   code, and data that the linker places or keeps.
//! - Whatever those use, and whatever the host may use, is a root: it keeps its id, its signature and
//!   its behaviour.
//! - Any other definition is sealed by its flush, and a later use of it is an error.

mod emit;
mod gather;
mod ledger;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;

use clipo_ir::{Assumption, Model, Target};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, Signature};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Init, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleRelocTarget, ModuleResult,
};

use self::ledger::{Id, Ledger, Stage};
use crate::{Error, Optimizer};

/// Wraps a `JITModule` or an `ObjectModule`, and optimizes its definitions together.
///
/// Unlike theirs, its `define_function` only collects: **the `Context` holds no compiled code when it
/// returns.** Code is compiled by a [`flush`](Self::flush) or by [`finish`](Self::finish). To read
/// unwind information, line tables or stack maps, use [`flush_with`](Self::flush_with).
///
/// It dereferences to the wrapped module, but only a flush gives mutable access to that, so nothing
/// can be finalized before it is compiled. Make every definition through the wrapper: it cannot see
/// what any other uses.
pub struct OptimizingModule<M> {
    inner: M,
    output: Output,
    optimizer: Optimizer,
    target: Target,
    assumptions: BTreeSet<Assumption>,
    uses_library_models: bool,
    ledger: Ledger,
    batch: Batch,
}

/// A function that a flush has just compiled and defined.
#[non_exhaustive]
pub struct Compiled<'a> {
    /// Its id in the wrapped module.
    pub id: FuncId,
    /// The function that it was made from. That is `id`, except for a specialized copy or a function
    /// whose signature changed, which are declared anew.
    pub original: FuncId,
    /// The context as the wrapped module's `define_function` left it, with the compiled code.
    pub context: &'a Context,
}

/// What becomes of the wrapped module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Output {
    Jit,
    Object,
}

/// What was defined since the last flush.
#[derive(Default)]
struct Batch {
    functions: BTreeMap<FuncId, Function>,
    options: BTreeMap<FuncId, CompileOptions>,
    data: BTreeMap<DataId, DataDescription>,
    /// The host has named all the `Local` definitions that will be used after the flush.
    is_closed: bool,
}

/// How the embedder asked for a function to be compiled.
#[derive(Clone, Default)]
struct CompileOptions {
    want_disasm: bool,
    control_plane: ControlPlane,
}

impl<M: Module> OptimizingModule<M> {
    /// Wraps a JIT, whose host may use any definition, `Local` or not.
    pub fn for_jit(inner: M) -> Self {
        Self::new(inner, Output::Jit)
    }

    /// Wraps a module that writes an object file, in which `Local` definitions are private.
    pub fn for_object(inner: M) -> Self {
        Self::new(inner, Output::Object)
    }

    fn new(inner: M, output: Output) -> Self {
        Self {
            target: Target::for_isa(inner.isa()),
            inner,
            output,
            assumptions: BTreeSet::new(),
            optimizer: Optimizer::default(),
            uses_library_models: true,
            ledger: Ledger::default(),
            batch: Batch::default(),
        }
    }

    /// Uses `optimizer` from the next flush on.
    pub fn set_optimizer(&mut self, optimizer: Optimizer) {
        self.optimizer = optimizer;
    }

    /// Declares what a call of an import or of machine code does, or that a function is an allocator.
    pub fn set_model(&mut self, function: FuncId, model: Model) {
        self.ledger[function.into()].model = Some(model);
    }

    /// Promises `attributes` of one parameter or result of a definition or an import.
    pub fn set_attributes(
        &mut self,
        function: FuncId,
        position: clipo_ir::Position,
        attributes: clipo_ir::Attributes,
    ) {
        self.ledger[function.into()].attributes.push((position, attributes));
    }

    /// Promises the type of `access`, a load or store in the definition of `function` that the next
    /// flush takes.
    pub fn set_type_tag(
        &mut self,
        function: FuncId,
        access: cranelift_codegen::ir::Inst,
        tag: clipo_ir::TypeTag,
    ) {
        self.ledger[function.into()].type_tags.push((access, tag));
    }

    /// Promises `assumption` of all that is defined, from the next flush on.
    pub fn assume(&mut self, assumption: Assumption) {
        self.assumptions.insert(assumption);
    }

    /// Whether an import named like a function of the C library is taken to be that function. Turn
    /// this off if the host gives such a name another meaning.
    pub fn use_library_models(&mut self, enabled: bool) {
        self.uses_library_models = enabled;
    }

    /// Promises that, of the `Local` definitions in the next flush, the host and later definitions
    /// will use only these. The others may be specialized for their callers or removed.
    pub fn keep_only(&mut self, kept: impl IntoIterator<Item = FuncOrDataId>) {
        self.batch.is_closed = true;
        for id in kept {
            self.ledger[id.into()].is_root = true;
        }
    }

    /// Optimizes and compiles all that was defined since the last flush, and gives the wrapped module.
    pub fn flush(&mut self) -> Result<&mut M, Error> {
        self.flush_with(|_, _| {})
    }

    /// Like [`flush`](Self::flush), and calls `on_compiled` after each function is compiled.
    pub fn flush_with(
        &mut self,
        mut on_compiled: impl FnMut(&mut M, Compiled<'_>),
    ) -> Result<&mut M, Error> {
        let mut batch = std::mem::take(&mut self.batch);
        let options = std::mem::take(&mut batch.options);
        let (module, origins) = self.gather(batch);
        let module = self.optimizer.run_on_valid(module)?;
        self.emit(module, &origins, &options, &mut on_compiled)?;
        Ok(&mut self.inner)
    }

    /// Flushes for the last time, and unwraps the module. In an object file nothing more can use a
    /// `Local` definition, unless [`keep_only`](Self::keep_only) named it.
    pub fn finish(self) -> Result<M, Error> {
        self.finish_with(|_, _| {})
    }

    /// Like [`finish`](Self::finish), and calls `on_compiled` after each function is compiled.
    pub fn finish_with(
        mut self,
        on_compiled: impl FnMut(&mut M, Compiled<'_>),
    ) -> Result<M, Error> {
        self.batch.is_closed |= self.output == Output::Object;
        self.flush_with(on_compiled)?;
        Ok(self.inner)
    }

    /// Reports at once what the wrapped module would only report in the flush.
    fn check_definable(&self, id: Id) -> Result<(), Box<ModuleError>> {
        let name = || id.name(self.declarations());
        if !id.linkage(self.declarations()).is_definable() {
            Err(ModuleError::InvalidImportDefinition(name()).into())
        } else if self.ledger[id].stage != Stage::Declared {
            Err(ModuleError::DuplicateDefinition(name()).into())
        } else {
            Ok(())
        }
    }

    fn check_usable(&self, id: Id) -> Result<(), Error> {
        match self.ledger[id].stage {
            Stage::Sealed => Err(Error::NotKept { name: id.name(self.declarations()) }),
            _ => Ok(()),
        }
    }

    /// Declaring a name again may only look its id up, or may make it visible to the linker.
    fn check_redeclaration(&self, name: &str, linkage: Linkage) -> Result<(), Error> {
        match self.get_name(name) {
            Some(id) if !matches!(linkage, Linkage::Local | Linkage::Import) => {
                self.check_usable(id.into())
            }
            _ => Ok(()),
        }
    }

    fn check_targets<'t>(
        &self,
        user: Id,
        targets: impl IntoIterator<Item = &'t ModuleRelocTarget>,
    ) -> Result<(), Error> {
        for target in targets {
            let Some(id) = Id::of_target(target) else { continue };
            self.check_usable(id)?;
            if matches!(target, ModuleRelocTarget::FunctionOffset(..))
                && id != user
                && matches!(self.ledger[id].stage, Stage::Declared | Stage::Waiting)
            {
                return Err(Error::OffsetIntoFunction { name: id.name(self.declarations()) });
            }
        }
        Ok(())
    }

    /// Records a definition that went straight to the wrapped module, where no pass sees its uses.
    fn record_opaque<'t>(
        &mut self,
        id: Id,
        targets: impl IntoIterator<Item = &'t ModuleRelocTarget>,
    ) {
        self.ledger[id].stage = Stage::Opaque;
        for target in targets.into_iter().filter_map(Id::of_target) {
            self.ledger[target].is_root = true;
        }
    }
}

impl<M: Module> Module for OptimizingModule<M> {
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
        self.check_redeclaration(name, linkage)?;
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
        self.check_redeclaration(name, linkage)?;
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_anonymous_data(writable, tls)
    }

    fn declare_func_in_func(&mut self, id: FuncId, func: &mut Function) -> FuncRef {
        self.inner.declare_func_in_func(id, func)
    }

    fn declare_data_in_func(&self, id: DataId, func: &mut Function) -> GlobalValue {
        self.inner.declare_data_in_func(id, func)
    }

    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control_plane: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.check_definable(id.into()).map_err(|error| *error)?;
        context.verify_if(self.isa())?;
        for name in context.func.params.user_named_funcs().values() {
            Id::of_user_name(name).map_or(Ok(()), |used| self.check_usable(used))?;
        }
        // Code left from an earlier compile must not pass for this function's.
        context.take_compiled_code();
        let (want_disasm, control_plane) = (context.want_disasm, control_plane.clone());
        self.batch.options.insert(id, CompileOptions { want_disasm, control_plane });
        self.batch.functions.insert(id, context.func.clone());
        self.ledger[id.into()].stage = Stage::Waiting;
        Ok(())
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        let targets = || relocs.iter().map(|reloc| &reloc.name);
        self.check_definable(id.into()).map_err(|error| *error)?;
        self.check_targets(id.into(), targets())?;
        self.inner.define_function_bytes(id, alignment, bytes, relocs)?;
        self.record_opaque(id.into(), targets());
        Ok(())
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        let targets = || data.function_decls.values().chain(data.data_decls.values());
        self.check_definable(id.into()).map_err(|error| *error)?;
        self.check_targets(id.into(), targets())?;
        if data.init == Init::Uninitialized {
            return Err(Error::NoContents { name: Id::from(id).name(self.declarations()) }.into());
        }
        // A loader reads such objects, and a program may walk from one to the next in its section.
        let belongs_to_linker = data.used || data.custom_section.is_some();
        if belongs_to_linker || targets().any(|target| gather::name_of(target).is_none()) {
            self.inner.define_data(id, data)?;
            self.record_opaque(id.into(), targets());
        } else {
            self.batch.data.insert(id, data.clone());
            self.ledger[id.into()].stage = Stage::Waiting;
        }
        Ok(())
    }
}

impl<M> Deref for OptimizingModule<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.inner
    }
}

impl<M> fmt::Debug for OptimizingModule<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("OptimizingModule"))
            .field("output", &self.output)
            .field("optimizer", &self.optimizer)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Compiled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Compiled"))
            .field("id", &self.id)
            .field("original", &self.original)
            .finish_non_exhaustive()
    }
}
