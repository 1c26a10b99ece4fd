//! A module compiled into this process.

#![expect(unsafe_code, reason = "calls compiled code")]

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use clipo::ir::{Module, Symbol, Target};
use cranelift_codegen::Context;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::Configurable;
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{FuncOrDataId, Module as _, default_libcall_names};
use target_lexicon::Triple;

use super::compile::Home;
use super::define::{Ids, MAX_DATA_BYTES, define_all};
use super::error::{CompileError, catch_panic};
use super::settings::flags;

/// Functions that keep a handler for as long as the process lives, so that its code must stay.
const TAKE_HANDLERS: [&str; 2] = ["atexit", "pthread_atfork"];

/// The place of one argument or result, which holds any value.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Slot([u8; 16]);

/// Calls the function at an address with the arguments in some slots, and leaves its results there.
type Trampoline = unsafe extern "C" fn(*const u8, *mut Slot);

/// A module's code and data in memory, which are freed when it is dropped, unless it may have
/// registered a handler with `atexit` or `pthread_atfork`.
///
/// The code runs unchecked in this process, as any native program would.
pub struct Jit<'m> {
    module: &'m Module,
    /// Absent only while it is dropped.
    output: Option<JITModule>,
    ids: Ids,
    trampolines: HashMap<&'m Signature, Trampoline>,
    missing: Vec<String>,
}

impl<'m> Jit<'m> {
    /// Compiles `module` for this machine, with only the features that its target names if it names
    /// this processor. Its imports come from the C library.
    pub fn new(module: &'m Module) -> Result<Self, CompileError> {
        Self::with_imports(module, &[])
    }

    /// Like [`new`](Self::new), with addresses for some imports, by their names for the linker.
    pub fn with_imports(
        module: &'m Module,
        imports: &[(&str, *const u8)],
    ) -> Result<Self, CompileError> {
        if !has_host_layout(module) {
            let cause = "the module's pointer width or byte order is not this machine's";
            if module.symbols().data_objects().next().is_some() {
                return Err(CompileError::new(format!("cannot lay out its data here: {cause}")));
            }
            tracing::warn!("{cause}, so code that depends on them will fail here");
        }
        let mut builder = JITBuilder::with_isa(isa(module)?, default_libcall_names());
        #[cfg(target_arch = "x86_64")]
        builder.symbol("__cranelift_x86_pshufb", pshufb as *const u8);
        builder.symbols(static_part_of_c_library());
        builder.symbols(imports.iter().copied());
        let missing = Arc::new(Mutex::new(Vec::new()));
        builder.symbol_lookup_fn(Box::new({
            let missing = missing.clone();
            move |name| {
                // An import that is never used must not stop the rest. This address faults.
                c_library_symbol(name).or_else(|| {
                    let mut missing = missing.lock().ok()?;
                    missing.push(name.to_owned());
                    Some(std::ptr::without_provenance(missing.len()))
                })
            }
        }));
        // One reservation keeps all code and data within reach of each other.
        let arena = ArenaMemoryProvider::new_with_size(arena_size(module));
        builder.memory_provider(Box::new(arena.map_err(CompileError::new)?));

        let mut output = JITModule::new(builder);
        let ids = catch_panic(|| {
            let (ids, _) = define_all(module, &mut output, Home::Memory)?;
            output.finalize_definitions().map_err(CompileError::new).map(|()| ids)
        });
        let ids = ids.map_err(CompileError::new)??;
        let missing = missing.lock().map_or_else(|_| Vec::new(), |names| names.clone());
        Ok(Self { module, output: Some(output), ids, trampolines: HashMap::new(), missing })
    }

    /// The imports that nothing defines. To use one is a fault.
    pub fn missing_imports(&self) -> &[String] {
        &self.missing
    }

    /// The address of a function or data object that the module defines.
    pub fn address(&self, symbol: Symbol) -> Option<*const u8> {
        let id = self.ids[symbol].filter(|_| !self.module.symbols().is_import(symbol))?;
        Some(match id {
            FuncOrDataId::Func(id) => self.output.as_ref()?.get_finalized_function(id),
            FuncOrDataId::Data(id) => self.output.as_ref()?.get_finalized_data(id).0,
        })
    }

    /// Calls a function that the module defines. A trap ends the process.
    pub fn call(
        &mut self,
        function: Symbol,
        args: &[DataValue],
    ) -> Result<Vec<DataValue>, CompileError> {
        let module = self.module;
        let fault =
            |cause: &str| CompileError::of(module, function, format!("a call of it {cause}"));
        let (signature, address) = (module.symbols().signature(function))
            .zip(self.address(function))
            .ok_or_else(|| fault("needs its definition"))?;
        let sizes = signature.params.iter().map(|param| param.value_type.bytes());
        if !sizes.eq(args.iter().map(|arg| arg.ty().bytes())) {
            return Err(fault("has arguments that do not fit its signature"));
        }
        let fits = |result: &AbiParam| (1..=16).contains(&result.value_type.bytes());
        if !signature.returns.iter().all(fits) {
            return Err(fault("gives more than 128 bits in one result"));
        }
        let trampoline = self.trampoline(signature).map_err(|e| fault(&format!("fails: {e}")))?;

        let mut slots = vec![Slot::default(); args.len().max(signature.returns.len())];
        slots.iter_mut().zip(args).for_each(|(slot, arg)| arg.write_to_slice_ne(&mut slot.0));
        // SAFETY: the trampoline was made for this function's signature, and there is a slot for
        // each argument and result. What the function then does is the module's own affair.
        unsafe { trampoline(address, slots.as_mut_ptr()) };
        let results = slots.iter().zip(&signature.returns);
        Ok(results
            .map(|(slot, abi)| DataValue::read_from_slice_ne(&slot.0, abi.value_type))
            .collect())
    }

    fn trampoline(&mut self, signature: &'m Signature) -> Result<Trampoline, String> {
        if let Some(&trampoline) = self.trampolines.get(signature) {
            return Ok(trampoline);
        }
        let output = self.output.as_mut().expect("it is not dropped");
        let address = catch_panic(|| {
            let mut context = Context::for_function(trampoline_code(output, signature));
            let id =
                output.declare_anonymous_function(&context.func.signature).map_err(Box::new)?;
            output.define_function(id, &mut context).map_err(Box::new)?;
            output.finalize_definitions().map_err(Box::new)?;
            Ok(output.get_finalized_function(id))
        });
        let address =
            address?.map_err(|error: Box<cranelift_module::ModuleError>| error.to_string())?;
        // SAFETY: the code takes two pointers in the host's convention, and lives as long as `self`.
        let trampoline = unsafe { std::mem::transmute::<*const u8, Trampoline>(address) };
        self.trampolines.insert(signature, trampoline);
        Ok(trampoline)
    }
}

impl Drop for Jit<'_> {
    fn drop(&mut self) {
        let symbols = self.module.symbols();
        let is_lasting =
            |it| symbols.link_name(it).is_some_and(|name| TAKE_HANDLERS.contains(&name));
        if symbols.iter().any(is_lasting) {
            std::mem::forget(self.output.take());
        }
        if let Some(output) = self.output.take() {
            // SAFETY: no call is under way, and the trampolines go with `self`.
            unsafe { output.free_memory() };
        }
    }
}

impl fmt::Debug for Jit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit").field("missing", &self.missing).finish_non_exhaustive()
    }
}

/// Tells the passes the features and settings that a [`Jit`] will compile `module` with.
pub fn target_jit(module: &mut Module) -> Result<(), CompileError> {
    // Another pointer width or byte order is part of what the module means, so it stays.
    if has_host_layout(module) {
        let target = Target::for_isa(&*isa(module)?);
        module.edit().set_target(target);
    }
    Ok(())
}

fn has_host_layout(module: &Module) -> bool {
    let layout = |target: &Target| (target.pointer_type(), target.endianness());
    layout(module.symbols().target()) == layout(&Target::new(Triple::host()))
}

fn isa(module: &Module) -> Result<OwnedTargetIsa, CompileError> {
    let flags = flags(module, &[], &[("is_pic", "false"), ("use_colocated_libcalls", "false")]);
    let mut builder = cranelift_native::builder().map_err(CompileError::new)?;
    let native = builder.finish(flags.clone()).map_err(CompileError::new)?;
    let target = module.symbols().target();
    if target.architecture() != Some(native.triple().architecture) {
        return Ok(native);
    }
    // The code is then that of an object file, unless this machine lacks a feature.
    for flag in native.isa_flags() {
        if flag.as_bool() == Some(true) && !target.has_feature(flag.name) {
            builder.set(flag.name, "false").map_err(CompileError::new)?;
        }
    }
    builder.finish(flags).map_err(CompileError::new)
}

/// The libcall by which Cranelift shuffles bytes without SSSE3. No C library has it.
#[cfg(target_arch = "x86_64")]
#[expect(improper_ctypes_definitions, reason = "Cranelift passes vectors in their registers")]
extern "C" fn pshufb(
    bytes: std::arch::x86_64::__m128i,
    picks: std::arch::x86_64::__m128i,
) -> std::arch::x86_64::__m128i {
    // SAFETY: a vector is sixteen bytes, of any value.
    let [bytes, picks]: [[u8; 16]; 2] = unsafe { std::mem::transmute([bytes, picks]) };
    let picked = picks.map(|pick| if pick < 0x80 { bytes[usize::from(pick % 16)] } else { 0 });
    // SAFETY: as above.
    unsafe { std::mem::transmute(picked) }
}

/// Address space, not memory: far more than the module can need.
fn arena_size(module: &Module) -> usize {
    const SPARE: u64 = 1 << 28;
    let data = module.symbols().data_objects().map(|(_, data)| data.size + data.align);
    let code = module.inst_count() as u64 * 256;
    (data.fold(0, u64::saturating_add).min(MAX_DATA_BYTES) + code + SPARE) as usize
}

fn trampoline_code(output: &JITModule, callee: &Signature) -> Function {
    let pointer = output.isa().pointer_type();
    let mut func = Function::new();
    func.signature = output.make_signature();
    func.signature.params = vec![AbiParam::new(pointer); 2];
    let signature = func.import_signature(callee.clone());
    let entry = func.dfg.make_block();
    let [address, slots] = [(); 2].map(|()| func.dfg.append_block_param(entry, pointer));

    let mut cursor = FuncCursor::new(&mut func);
    cursor.insert_block(entry);
    let flags = MemFlagsData::trusted();
    let offsets = (0..).step_by(size_of::<Slot>());
    let args: Vec<_> = (callee.params.iter().zip(offsets.clone()))
        .map(|(param, offset)| cursor.ins().load(param.value_type, flags, slots, offset))
        .collect();
    let call = cursor.ins().call_indirect(signature, address, &args);
    for (result, offset) in cursor.func.dfg.inst_results(call).to_vec().into_iter().zip(offsets) {
        cursor.ins().store(flags, result, slots, offset);
    }
    cursor.ins().return_(&[]);
    func
}

/// What the linker puts into each program, and `dlsym` therefore cannot find.
fn static_part_of_c_library() -> Vec<(&'static str, *const u8)> {
    cfg_select! {
        unix => {
            static HANDLE: usize = 0;
            vec![
                ("__dso_handle", (&raw const HANDLE).cast()),
                ("atexit", libc::atexit as *const u8),
                ("pthread_atfork", libc::pthread_atfork as *const u8),
            ]
        }
        _ => Vec::new(),
    }
}

#[cfg(unix)]
fn c_library_symbol(name: &str) -> Option<*const u8> {
    static LOAD_MATH: std::sync::Once = std::sync::Once::new();
    let name = std::ffi::CString::new(name).ok()?;
    // SAFETY: both names are C strings, and the math library has no initializer that matters here.
    let address = unsafe {
        // Where `math.h` has a library of its own, this process may not have loaded it.
        LOAD_MATH.call_once(|| {
            libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
        });
        libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())
    };
    (!address.is_null()).then_some(address.cast_const().cast())
}

#[cfg(not(unix))]
fn c_library_symbol(_name: &str) -> Option<*const u8> {
    None
}
