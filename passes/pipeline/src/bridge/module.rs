//! The wrapper that an embedder holds.

use std::fmt;
use std::ops::Deref;

use clipo_analysis::{bears_on_whole_program, is_library_name};
use clipo_ir::{
    Assumption, Attributes, Effect, FunctionAttribute, LibraryModels, Model, Name, Position,
    Target, TypeTag,
};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, Inst, Signature};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::compat::{has_custom_section, is_jit_module};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Init, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleRelocTarget, ModuleResult,
};

use super::batch::{Batch, CompileOptions, Output, Privacy, Program};
use super::compile::Compiled;
use super::emit::Emitter;
use super::gather::{self, Gatherer};
use super::ledger::{Id, Ledger, Stage};
use super::memory::Memory;
use crate::error::Error;
use crate::inspect::{Inspection, Inspector};
use crate::optimizer::{Log, Optimizer};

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
    program: Program,
    optimizer: Optimizer,
    compiles_in_parallel: bool,
    inspector: Inspector,
    ledger: Ledger,
    memory: Memory,
    batch: Batch,
    /// Kept from flush to flush, so that Cranelift need not allocate its tables anew.
    scratch: Box<Context>,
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
        let program = Program {
            output,
            target: Target::for_isa(inner.isa()),
            assumptions: Default::default(),
            library_models: match output {
                // The host chooses what each name means, and its `log` may well print.
                Output::Jit => LibraryModels::Libcalls,
                Output::Object => LibraryModels::All,
            },
            namesakes: Default::default(),
            far_reaching: Default::default(),
            address_models: Default::default(),
            stand_ins: Default::default(),
            traces_inlining: false,
        };
        Self {
            // Any other module may do more to a function that it compiles: write its unwind table, say.
            compiles_in_parallel: is_jit_module::<M>(),
            inner,
            program,
            optimizer: Optimizer::default(),
            inspector: Inspector::default(),
            ledger: Ledger::default(),
            memory: Memory::default(),
            batch: Batch::default(),
            scratch: Box::new(Context::new()),
        }
    }

    /// Uses `optimizer` from the next flush on, and its inspection if it has one.
    pub fn set_optimizer(&mut self, optimizer: Optimizer) {
        if let Some(inspector) = optimizer.inspector() {
            self.inspector = inspector;
        }
        self.optimizer = optimizer;
    }

    /// Declares what a call of an import or of machine code does, or that a function is an allocator.
    pub fn set_model(&mut self, function: FuncId, model: Model) {
        self.program.far_reaching.extend(model.has(&Effect::Collected).then_some(function));
        self.ledger[function.into()].model = Some(model);
    }

    /// Declares what an indirect call of the constant `address` does, such as one of a host function.
    pub fn set_address_model(&mut self, address: u64, model: Model) {
        self.program.address_models.insert(address, model);
    }

    /// Promises that a call of the import `function` does what `body` does, from the next flush on.
    ///
    /// Passes may inline `body` and conclude from it. It is never compiled: a call that is left goes to
    /// the import. So does a call of `function` inside `body`, which is how a fast path gives up.
    pub fn set_body(&mut self, function: FuncId, body: Function) -> Result<(), Box<ModuleError>> {
        let declaration = self.declarations().get_function_decl(function);
        let name = declaration.linkage_name(function).into_owned();
        if declaration.linkage != Linkage::Import {
            return Err(ModuleError::IncompatibleDeclaration(name).into());
        } else if declaration.signature != body.signature {
            let declared = declaration.signature.clone();
            return Err(
                ModuleError::IncompatibleSignature(name, declared, body.signature.clone()).into()
            );
        }
        self.add_stand_in(Name::User(Id::from(function).user_name()), body)
    }

    /// The same for each indirect call of the constant `address` that has the signature of `body`.
    pub fn set_address_body(
        &mut self,
        address: u64,
        body: Function,
    ) -> Result<(), Box<ModuleError>> {
        self.add_stand_in(Name::Address(address), body)
    }

    fn add_stand_in(&mut self, import: Name, body: Function) -> Result<(), Box<ModuleError>> {
        let context = Context::for_function(body);
        context.verify_if(self.isa()).map_err(ModuleError::from)?;
        for used in context.func.params.user_named_funcs().values().filter_map(Id::of_user_name) {
            self.check_usable(used).map_err(ModuleError::from)?;
            // Any later batch may come to name it.
            self.ledger[used].is_root = true;
        }
        self.program.stand_ins.insert(import, context.func);
        Ok(())
    }

    /// Gives a function an attribute. Do so before the flush that compiles it.
    pub fn set_attribute(&mut self, function: FuncId, attribute: FunctionAttribute) {
        self.ledger[function.into()].function_attributes.push(attribute);
    }

    /// Promises `attributes` of one parameter or result of a definition or an import.
    pub fn set_attributes(&mut self, function: FuncId, position: Position, attributes: Attributes) {
        self.ledger[function.into()].attributes.push((position, attributes));
    }

    /// Promises the type of `access`, a load or store in the definition of `function` that the next
    /// flush takes.
    pub fn set_type_tag(&mut self, function: FuncId, access: Inst, tag: TypeTag) {
        self.ledger[function.into()].type_tags.push((access, tag));
    }

    /// Promises `assumption` of all that is defined, in earlier batches too.
    pub fn assume(&mut self, assumption: Assumption) {
        self.program.assumptions.insert(assumption);
    }

    /// Whether an import named like a function of the C library is taken to be that function. By
    /// default it is in an object file, and in a JIT only Cranelift's own libcalls are.
    pub fn use_library_models(&mut self, enabled: bool) {
        self.program.library_models =
            if enabled { LibraryModels::All } else { LibraryModels::None };
    }

    /// From the next flush on, keeps track of where inlined code comes from. The source locations and
    /// value labels of compiled code are then numbers that only [`Compiled::frames`] and
    /// [`Compiled::variable`] explain.
    pub fn trace_inlining(&mut self) {
        if !std::mem::replace(&mut self.program.traces_inlining, true) {
            // Nothing says where the code in those functions came from.
            self.memory = Memory::default();
        }
    }

    /// Whether a flush compiles on all threads, and gives the wrapped module machine code.
    ///
    /// By default it does only for a `JITModule`. Turn it on for an `ObjectModule`, unless
    /// its builder was asked for `unwind_info`: it writes that only for what it compiles itself.
    pub fn compile_in_parallel(&mut self, enabled: bool) {
        self.compiles_in_parallel = enabled;
    }

    /// Makes the functions of the next flush count what they do, and gives the data object that they
    /// count into. [`Profile::from_counters`](crate::profile::Profile::from_counters) reads its bytes.
    pub fn generate_profile(&mut self) -> Result<DataId, Box<ModuleError>> {
        if let Some(counters) = self.batch.counters {
            return Ok(counters);
        }
        let counters = self.declare_anonymous_data(true, false)?;
        // Its size is known only at the flush.
        let mut placeholder = DataDescription::new();
        placeholder.define_zeroinit(1);
        self.define_data(counters, &placeholder)?;
        self.ledger[counters.into()].is_root = true;
        Ok(*self.batch.counters.insert(counters))
    }

    /// Shows what later flushes do, or limits it.
    pub fn inspect(&mut self, inspection: Inspection) {
        self.inspector.set(inspection);
    }

    /// What the passes said of the last flush, if an [`Inspection`] asked for that.
    pub fn log(&self) -> &Log {
        &self.inspector.log
    }

    /// Promises that, of the `Local` definitions in the next flush, the host and later definitions
    /// will use only these. The others may be specialized for their callers or removed.
    pub fn keep_only(&mut self, kept: impl IntoIterator<Item = FuncOrDataId>) {
        self.batch.privacy = self.batch.privacy.max(Privacy::Local);
        for id in kept {
            self.ledger[id.into()].is_root = true;
        }
    }

    /// Like [`keep_only`](Self::keep_only), for a compiler that exports everything: the promise covers
    /// `Export` and `Hidden` definitions too.
    pub fn export_only(&mut self, kept: impl IntoIterator<Item = FuncOrDataId>) {
        self.batch.privacy = Privacy::All;
        self.keep_only(kept);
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
        self.run(false, &mut on_compiled)?;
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
        mut on_compiled: impl FnMut(&mut M, Compiled<'_>),
    ) -> Result<M, Error> {
        if self.program.output == Output::Object {
            self.keep_only([]);
        }
        self.run(true, &mut on_compiled)?;
        Ok(self.inner)
    }

    fn run(
        &mut self,
        is_last: bool,
        on_compiled: &mut dyn FnMut(&mut M, Compiled<'_>),
    ) -> Result<(), Error> {
        self.optimizer.check()?;
        let mut batch = std::mem::take(&mut self.batch);
        if batch.functions.is_empty() && batch.data.is_empty() {
            return Ok(());
        }
        let options = std::mem::take(&mut batch.options);
        let counters = batch.counters.map(|id| Name::User(Id::from(id).user_name()));
        let mut gatherer = Gatherer {
            program: &self.program,
            declarations: self.inner.declarations(),
            ledger: &mut self.ledger,
        };
        let (mut module, mut origins) = gatherer.gather(batch);
        self.inspector.before(&module, &self.optimizer)?;
        let mut defined = origins.iter().filter_map(|(symbol, it)| Some((symbol, it.as_ref()?)));
        let only = match (defined.next(), defined.next()) {
            (Some((symbol, origin)), None) if origin.is_kept && origin.signature.is_some() => {
                Some(symbol)
            }
            _ => None,
        };
        if let Some(counters) = counters.and_then(|name| module.symbols().find(&name)) {
            clipo_profile::instrument(&mut module, counters);
        }
        gatherer.recall(&mut self.memory, &mut module.edit(), &mut origins);
        if self.program.traces_inlining {
            module.edit().trace_inlining();
        }
        let module = self.inspector.optimize(module, &self.optimizer, only)?;
        let mut emitter = Emitter {
            inner: &mut self.inner,
            output: self.program.output,
            ledger: &mut self.ledger,
            memory: (!is_last).then_some(&mut self.memory),
            scratch: &mut self.scratch,
            threads: self.compiles_in_parallel.then_some(self.optimizer.threads()),
        };
        emitter.emit(module, &origins, &options, on_compiled)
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

    /// Whether `name` is an import that a flush may have given the C library's model.
    fn was_taken_for_library(&self, name: &str) -> bool {
        let is_modelled = |id: Id| {
            id.linkage(self.declarations()) == Linkage::Import
                && self.ledger[id].was_flushed_with_models
        };
        is_library_name(name) && self.get_name(name).is_some_and(|id| is_modelled(id.into()))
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
        if linkage == Linkage::Local && self.was_taken_for_library(name) {
            return Err(Error::TakenForLibrary { name: name.to_owned() }.into());
        }
        let id = self.inner.declare_function(name, linkage, signature)?;
        if linkage.is_definable() && is_library_name(name) {
            self.program.namesakes.insert(id);
        }
        self.program.far_reaching.extend(bears_on_whole_program(name).then_some(id));
        Ok(id)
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
        let want_disasm = context.want_disasm;
        let control_plane = control_plane.clone();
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
        let belongs_to_linker = data.used || has_custom_section(data);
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
            .field("output", &self.program.output)
            .field("optimizer", &self.optimizer)
            .field("compiles_in_parallel", &self.compiles_in_parallel)
            .finish_non_exhaustive()
    }
}
