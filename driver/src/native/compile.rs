//! One function, through Cranelift's back end.

use clipo::ir::{Body, Module, Symbol};
use cranelift_codegen::Context;
use cranelift_codegen::compat::alignment;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{
    ExternalName, Function, GlobalValueData, InstructionData, Opcode, UserExternalName,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_module::{FuncId, ModuleReloc, ModuleRelocTarget};

use super::error::catch_panic;

/// The namespace in which a function names symbols by their numbers while it is compiled.
const SYMBOLS: u32 = u32::MAX;

/// Where the code goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    File,
    /// This process. One thread runs it there, so thread-local data is plain data.
    Memory,
}

pub(super) struct Code {
    pub(super) bytes: Vec<u8>,
    pub(super) alignment: u64,
    pub(super) unwind: Option<UnwindInfo>,
    /// They name symbols by number, and the function itself by any id.
    pub(super) relocs: Vec<ModuleReloc>,
}

/// The symbol that a relocation of compiled code names, unless the back end made up the target.
pub(super) fn symbol_of(reloc: &ModuleReloc) -> Option<Symbol> {
    match reloc.name {
        ModuleRelocTarget::User { index, .. } => Some(Symbol::from_u32(index)),
        _ => None,
    }
}

pub(super) fn compile(
    module: &Module,
    body: &Body,
    isa: &dyn TargetIsa,
    home: Home,
    context: &mut Context,
) -> Result<Code, String> {
    context.clear();
    context.func = prepare(module, body, home);
    let compiled = catch_panic(|| {
        context
            .compile(isa, &mut ControlPlane::default())
            .map(drop)
            .map_err(|e| e.inner.to_string())
    });
    compiled.inspect_err(|_| *context = Context::new())??;

    let code = context.compiled_code().expect("it was just compiled");
    let unwind = match home {
        Home::File if isa.flags().unwind_info() => {
            catch_panic(|| code.create_unwind_info(isa))?.map_err(|e| e.to_string())?
        }
        _ => None,
    };
    let buffer = &code.buffer;
    let reloc = |reloc| ModuleReloc::from_mach_reloc(reloc, &context.func, FuncId::from_u32(0));
    // It panics only on a name that is missing from the function's table.
    let relocs = catch_panic(|| buffer.relocs().iter().map(reloc).collect())
        .map_err(|_| "it uses a symbol whose name was lost in printing")?;
    Ok(Code {
        unwind,
        bytes: buffer.data().to_vec(),
        alignment: alignment(code).max(isa.function_alignment().preferred).into(),
        relocs,
    })
}

/// A copy of the function that names symbols by number, and is right about which ones are near.
fn prepare(module: &Module, body: &Body, home: Home) -> Function {
    let symbols = module.symbols();
    let mut func = body.func().clone();
    let name_of = |func: &mut Function, symbol: Symbol| {
        let name = UserExternalName::new(SYMBOLS, symbol.as_u32());
        ExternalName::User(func.declare_imported_user_function(name))
    };
    for callee in body.func().dfg.ext_funcs.keys() {
        let symbol = body.callee_symbol(callee);
        let name = name_of(&mut func, symbol);
        let data = &mut func.dfg.ext_funcs[callee];
        data.name = name;
        data.colocated &= symbols.is_final(symbol) || data.patchable;
    }
    for global in body.func().global_values.keys() {
        let Some(symbol) = body.global_symbol(global) else { continue };
        let numbered = name_of(&mut func, symbol);
        if let GlobalValueData::Symbol { name, colocated, tls, .. } =
            &mut func.global_values[global]
        {
            *name = numbered;
            *colocated &= symbols.is_final(symbol);
            *tls &= home == Home::File;
        }
    }
    if home == Home::Memory {
        for inst in body.insts() {
            if let InstructionData::UnaryGlobalValue { opcode, .. } = &mut func.dfg.insts[inst] {
                *opcode = Opcode::SymbolValue;
            }
        }
    }
    func
}
