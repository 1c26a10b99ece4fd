//! An object file for the system's linker.

use clipo::ir::{Module, Target};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};
use target_lexicon::{Architecture, BinaryFormat, Triple};

use super::compile::Home;
use super::define::define_all;
use super::error::{CompileError, catch_panic};
use super::settings::flags;
use super::unwind;

/// Compiles `module` to the bytes of an object file, for its target or else for this machine.
///
/// Unless its header says otherwise, the code is position-independent and optimized for speed.
pub fn emit_object(module: &Module) -> Result<Vec<u8>, CompileError> {
    let isa = isa(module)?;
    let builder = ObjectBuilder::new(isa.clone(), "clipo", default_libcall_names());
    let mut output = ObjectModule::new(builder.map_err(CompileError::new)?);
    let bytes = catch_panic(|| {
        let (_, frames) = define_all(module, &mut output, Home::File)?;
        let mut product = output.finish();
        unwind::add_tables(&mut product, &*isa, &frames)?;
        product.emit().map_err(CompileError::new)
    });
    bytes.map_err(|cause| CompileError::new(format!("cannot write an object file: {cause}")))?
}

/// Tells the passes the features and settings that [`emit_object`] will compile `module` with.
pub fn target_object(module: &mut Module) -> Result<(), CompileError> {
    let target = Target::for_isa(&*isa(module)?);
    module.edit().set_target(target);
    Ok(())
}

fn isa(module: &Module) -> Result<OwnedTargetIsa, CompileError> {
    let target = module.symbols().target();
    let mut builder = match target.triple() {
        None => cranelift_native::builder().map_err(CompileError::new)?,
        Some(triple) => isa::lookup(complete(triple)).map_err(|_| {
            CompileError::new(format!("Cranelift has no back end for {}", triple.architecture))
        })?,
    };
    target.apply_features(&mut builder);
    let tls_model = match builder.triple().binary_format {
        BinaryFormat::Macho => "macho",
        BinaryFormat::Coff => "coff",
        _ => "elf_gd",
    };
    // On AArch64, COFF has no relocations for a table of addresses, and its loader needs none.
    let triple = builder.triple();
    let is_pic =
        triple.binary_format != BinaryFormat::Coff || triple.architecture == Architecture::X86_64;
    let flags = flags(module, &[("is_pic", &is_pic.to_string()), ("tls_model", tls_model)], &[]);
    builder.finish(flags).map_err(CompileError::new)
}

/// `target x86_64` names no system, so this machine's is meant.
fn complete(triple: &Triple) -> Triple {
    match triple.binary_format {
        BinaryFormat::Unknown => Triple { architecture: triple.architecture, ..Triple::host() },
        _ => triple.clone(),
    }
}
