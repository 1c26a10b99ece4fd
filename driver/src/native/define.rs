//! Defines all of a module in a `cranelift_module::Module`, compiling its functions in parallel.

use std::cmp::Reverse;
use std::sync::LazyLock;

use clipo::ir::{DataObject, Linkage, Module, Name, Symbol, Symbols};
use cranelift_codegen::Context;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{GlobalValueData, KnownSymbol, LibCall};
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_module::{self as output, DataDescription, FuncId, FuncOrDataId, ModuleRelocTarget};
use rayon::prelude::*;

use super::compile::{Code, Home, compile, symbol_of};
use super::error::CompileError;

/// The most bytes of data that are written out, to memory or to a file. A file omits writable zeros.
pub(super) const MAX_DATA_BYTES: u64 = 1 << 30;

/// The symbols that were declared. An import that nothing uses is not.
pub(super) type Ids = SecondaryMap<Symbol, Option<FuncOrDataId>>;

pub(super) type Frames = Vec<(FuncId, UnwindInfo)>;

pub(super) fn define_all(
    module: &Module,
    output: &mut dyn output::Module,
    home: Home,
) -> Result<(Ids, Frames), CompileError> {
    let symbols = module.symbols();
    let fault = |symbol| move |cause| CompileError::of(module, symbol, cause);
    let is_written = |data: &DataObject| home == Home::Memory || has_bytes(symbols, data);
    let mut total = 0;
    for (symbol, data) in symbols.data_objects().filter(|(_, data)| is_written(data)) {
        total += data.size + data.align;
        if total > MAX_DATA_BYTES {
            return Err(fault(symbol)(format!("data is limited to {MAX_DATA_BYTES} bytes in all")));
        }
    }

    // The largest go first, so that no thread is left alone at the end.
    let mut bodies: Vec<_> = module.emitted_bodies().collect();
    bodies.sort_by_key(|(_, body)| Reverse(body.func().dfg.num_insts()));
    let isa = output.isa();
    let mut compiled: Vec<_> = (bodies.into_iter().par_bridge())
        .map_init(Context::new, |context, (symbol, body)| {
            (symbol, compile(module, body, isa, home, context))
        })
        .collect();
    compiled.sort_unstable_by_key(|&(symbol, _)| symbol);
    let compiled =
        compiled.into_iter().map(|(symbol, code)| Ok((symbol, code.map_err(fault(symbol))?)));
    let compiled = compiled.collect::<Result<Vec<_>, CompileError>>()?;

    let mut ids = Ids::new();
    let own_libcalls = own_libcalls(symbols);
    for (symbol, role) in roles(module, &compiled) {
        if own_libcalls.iter().all(|&(libcall, _)| libcall != symbol) {
            ids[symbol] =
                Some(declare(symbols, output, symbol, role, home).map_err(fault(symbol))?);
        }
    }
    for (libcall, function) in own_libcalls {
        ids[libcall] = ids[function];
    }
    let mut frames = Frames::new();
    for (symbol, code) in compiled {
        let Some(FuncOrDataId::Func(id)) = ids[symbol] else { unreachable!("it is a function") };
        define_function(output, &ids, id, &code).map_err(fault(symbol))?;
        frames.extend(code.unwind.map(|info| (id, info)));
    }
    for (symbol, data) in symbols.data_objects() {
        define_data(output, &ids, symbol, data, has_bytes(symbols, data)).map_err(fault(symbol))?;
    }
    Ok((ids, frames))
}

/// Each libcall that the module names, such as `%Memset`, with the module's own function of that name.
fn own_libcalls(symbols: &Symbols) -> Vec<(Symbol, Symbol)> {
    let pair = |function| {
        let libcall = symbols.find(&Name::LibCall(symbols.libcall_defined_by(function)?))?;
        symbols.is_import(libcall).then_some((libcall, function))
    };
    symbols.functions().filter_map(pair).collect()
}

/// The name that the linker knows `symbol` by.
fn linker_name(symbols: &Symbols, symbol: Symbol) -> String {
    match (symbols.link_name(symbol), symbols.name(symbol)) {
        (Some(text), _) => text.to_owned(),
        (None, Name::LibCall(libcall)) => output::default_libcall_names()(*libcall),
        (None, Name::Known(KnownSymbol::ElfGlobalOffsetTable)) => "_GLOBAL_OFFSET_TABLE_".into(),
        (None, Name::Known(KnownSymbol::CoffTlsIndex)) => "_tls_index".into(),
        (None, name) => name.to_string(),
    }
}

fn is_libcall_name(name: &str) -> bool {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        LibCall::all_libcalls().iter().copied().map(output::default_libcall_names()).collect()
    });
    NAMES.iter().any(|known| known == name)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Function,
    Data { tls: bool },
}

/// The definitions and the imports in use. `local` ones come last, since their names must give way.
fn roles(module: &Module, compiled: &[(Symbol, Code)]) -> Vec<(Symbol, Role)> {
    let symbols = module.symbols();
    let mut roles = SecondaryMap::<Symbol, Option<Role>>::new();
    let in_code = compiled.iter().flat_map(|(_, code)| &code.relocs).filter_map(symbol_of);
    let in_data = symbols.data_objects().flat_map(|(_, data)| data.relocs()).map(|r| r.target);
    for symbol in in_code.chain(in_data).chain(compiled.iter().map(|&(symbol, _)| symbol)) {
        roles[symbol] = Some(Role::Function);
    }
    // An object file does not say whether an import is code or data, unless it is thread-local.
    for (_, body) in module.bodies() {
        for (global, data) in &body.func().global_values {
            if let (Some(symbol), GlobalValueData::Symbol { tls: true, .. }) =
                (body.global_symbol(global), data)
                && symbols.is_import(symbol)
            {
                roles[symbol] = roles[symbol].and(Some(Role::Data { tls: true }));
            }
        }
    }
    for (symbol, data) in symbols.data_objects() {
        roles[symbol] = Some(Role::Data { tls: data.tls });
    }
    let mut roles: Vec<_> = symbols.iter().filter_map(|s| Some((s, roles[s]?))).collect();
    roles.sort_by_key(|&(symbol, _)| symbols[symbol].linkage == Linkage::Local);
    roles
}

fn declare(
    symbols: &Symbols,
    output: &mut dyn output::Module,
    symbol: Symbol,
    role: Role,
    home: Home,
) -> Result<FuncOrDataId, String> {
    let linkage = match symbols[symbol].linkage {
        _ if symbols.is_import(symbol) => output::Linkage::Import,
        Linkage::Local => output::Linkage::Local,
        Linkage::Hidden => output::Linkage::Hidden,
        Linkage::Preemptible => output::Linkage::Preemptible,
        _ => output::Linkage::Export,
    };
    let mut name = linker_name(symbols, symbol);
    let known = output.get_name(&name);
    match (linkage, known) {
        // As `%Memcpy` and `%memcpy` are.
        (output::Linkage::Import, Some(id)) => return Ok(id),
        // A `local` `%floor` must not catch the calls that the back end makes up.
        (output::Linkage::Local, _) if known.is_some() || is_libcall_name(&name) => {
            name = format!("{name}.{}", symbol.as_u32());
        }
        _ => {}
    }
    let id = match role {
        // The code is compiled already, so no signature matters.
        Role::Function => output
            .declare_function(&name, linkage, &output.make_signature())
            .map(FuncOrDataId::Func),
        Role::Data { tls } => {
            let writable = symbols.data(symbol).is_none_or(|data| !data.is_protected());
            let tls = tls && home == Home::File;
            output.declare_data(&name, linkage, writable, tls).map(FuncOrDataId::Data)
        }
    };
    id.map_err(|error| error.to_string())
}

fn target(ids: &Ids, symbol: Symbol) -> ModuleRelocTarget {
    ids[symbol].expect("every symbol in use is declared").into()
}

fn define_function(
    output: &mut dyn output::Module,
    ids: &Ids,
    id: FuncId,
    code: &Code,
) -> Result<(), String> {
    let relocs = code.relocs.iter().map(|reloc| {
        let name = match (symbol_of(reloc), &reloc.name) {
            (Some(symbol), _) => target(ids, symbol),
            (_, &ModuleRelocTarget::FunctionOffset(_, offset)) => {
                ModuleRelocTarget::FunctionOffset(id, offset)
            }
            (_, other) => other.clone(),
        };
        output::ModuleReloc { name, ..*reloc }
    });
    let relocs: Vec<_> = relocs.collect();
    output
        .define_function_bytes(id, code.alignment, &code.bytes, &relocs)
        .map_err(|e| e.to_string())
}

/// Whether its bytes are spelled out. `cranelift-object` puts all other data in writable memory.
fn has_bytes(symbols: &Symbols, data: &DataObject) -> bool {
    !data.is_zeroed() || data.is_protected() || symbols.target().lacks_section_for(data)
}

fn define_data(
    output: &mut dyn output::Module,
    ids: &Ids,
    symbol: Symbol,
    data: &DataObject,
    has_bytes: bool,
) -> Result<(), String> {
    let Some(FuncOrDataId::Data(id)) = ids[symbol] else { unreachable!("it is data") };
    let mut description = DataDescription::new();
    description.set_align(data.align);
    // Distinct objects have distinct addresses, even empty ones.
    let size = data.padded_size().max(1) as usize;
    if has_bytes {
        let mut bytes = vec![0; size];
        data.read_bytes(0, &mut bytes);
        description.define(bytes.into());
    } else {
        description.define_zeroinit(size);
    }
    for reloc in data.relocs() {
        let global = description.import_global_value(target(ids, reloc.target));
        description.write_data_addr(reloc.offset as u32, global, reloc.addend);
    }
    output.define_data(id, &description).map_err(|error| error.to_string())
}
