//! A module as one block of memory, with the tables that a run-time system keeps beside the code.
//!
//! `runner.c` reads the format: three sizes, the bytes, and a line for each entry of a table.

use std::fmt::Write;

use clipo::ir::{Body, Module, Name, Symbol};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserExternalName};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, OptLevel};
use cranelift_codegen::{
    CompiledCode, Context, FinalizedMachExceptionHandler, FinalizedRelocTarget, binemit,
};

use super::Fallible;
use crate::watch::HANDLERS_DATA;

/// No page is larger.
const PAGE: usize = 1 << 16;

/// What a word of the image points to.
enum Pointee {
    Symbol(Symbol),
    Library(String),
}

#[derive(Default)]
struct Image {
    bytes: Vec<u8>,
    places: SecondaryMap<Symbol, Option<usize>>,
    /// The place of each word, what it points to, and its addend.
    pointers: Vec<(usize, Pointee, i64)>,
    tables: String,
}

/// The image of `module`, which asks for `%main` to be called with each of `arguments`.
pub(super) fn of(module: &Module, arguments: &[i64], level: OptLevel) -> Fallible<Vec<u8>> {
    let symbols = module.symbols();
    let isa = isa(module, level)?;
    let mut image = Image::default();
    for (symbol, body) in module.bodies() {
        let mut context = Context::for_function(with_far_references(body));
        let code = context.compile(&*isa, &mut ControlPlane::default()).cloned();
        let code = code.map_err(|error| format!("{}: {:?}", symbols.name(symbol), error.inner))?;
        image.add_code(symbol, &code, &context.func)?;
    }
    image.add_data(module, true);
    let constant = image.bytes.len().next_multiple_of(PAGE);
    let gap = image.bytes.len()..constant;
    image.bytes.resize(constant, 0);
    image.add_data(module, false);

    for (at, pointee, addend) in &image.pointers {
        let name = match *pointee {
            Pointee::Symbol(symbol) if let Some(place) = image.places[symbol] => {
                writeln!(image.tables, "address {at} {}", place as i64 + addend)?;
                continue;
            }
            Pointee::Symbol(symbol) => &symbols.name(symbol).to_string(),
            Pointee::Library(ref name) => name,
        };
        writeln!(image.tables, "import {at} {addend} {}", name.trim_start_matches('%'))?;
    }
    let main = symbols.find(&Name::text("main")).and_then(|main| image.places[main]);
    for argument in arguments {
        writeln!(image.tables, "call {} {argument}", main.ok_or("%main is gone")?)?;
    }
    let sizes = format!("{} {} {}:", gap.start, gap.end, image.bytes.len());
    image.bytes.drain(gap);
    Ok([sizes.as_bytes(), &image.bytes, image.tables.as_bytes()].concat())
}

fn isa(module: &Module, level: OptLevel) -> Fallible<OwnedTargetIsa> {
    let target = module.symbols().target();
    let mut builder = match target.triple() {
        Some(triple) => isa::lookup_by_name(&format!("{}-linux-gnu", triple.architecture))?,
        None => cranelift_native::builder()?,
    };
    target.apply_features(&mut builder);
    let mut flags = settings::builder();
    flags.set("opt_level", &level.to_string())?;
    flags.set("enable_verifier", "false")?;
    flags.enable("preserve_frame_pointers")?;
    flags.enable("enable_llvm_abi_extensions")?;
    flags.enable("enable_multi_ret_implicit_sret")?;
    Ok(builder.finish(settings::Flags::new(flags))?)
}

/// A copy that names symbols by number, and whose relocations are all whole words.
fn with_far_references(body: &Body) -> Function {
    let mut func = body.func().clone();
    let number = |func: &mut Function, symbol: Symbol| {
        let name = UserExternalName::new(u32::MAX, symbol.as_u32());
        ExternalName::User(func.declare_imported_user_function(name))
    };
    for callee in body.func().dfg.ext_funcs.keys() {
        if !matches!(func.dfg.ext_funcs[callee].name, ExternalName::LibCall(_)) {
            func.dfg.ext_funcs[callee].name = number(&mut func, body.callee_symbol(callee));
        }
        func.dfg.ext_funcs[callee].colocated = false;
    }
    for (global, data) in &body.func().global_values {
        if let (Some(symbol), &GlobalValueData::Symbol { offset, tls, .. }) =
            (body.global_symbol(global), data)
        {
            let name = number(&mut func, symbol);
            func.global_values[global] =
                GlobalValueData::Symbol { name, offset, colocated: false, tls };
        }
    }
    func
}

impl Image {
    /// Makes room for `symbol`, and gives its place.
    fn place(&mut self, symbol: Symbol, size: usize, alignment: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(alignment);
        self.bytes.resize(start + size.max(1), 0);
        self.places[symbol] = Some(start);
        start
    }

    fn add_code(&mut self, symbol: Symbol, code: &CompiledCode, func: &Function) -> Fallible<()> {
        let buffer = &code.buffer;
        let start = self.place(symbol, buffer.data().len(), 64);
        self.bytes[start..].copy_from_slice(buffer.data());
        let at = |offset: u32| start + offset as usize;

        for reloc in buffer.relocs() {
            let pointee = match (reloc.kind, &reloc.target) {
                (binemit::Reloc::Abs8, FinalizedRelocTarget::ExternalName(name)) => match *name {
                    ExternalName::User(name) => Pointee::Symbol(Symbol::from_u32(
                        func.params.user_named_funcs()[name].index,
                    )),
                    ExternalName::LibCall(libcall) => {
                        Pointee::Library(cranelift_module::default_libcall_names()(libcall))
                    }
                    _ => return Err(format!("cannot find {name:?}").into()),
                },
                _ => return Err(format!("cannot apply {reloc:?}").into()),
            };
            self.pointers.push((at(reloc.offset), pointee, reloc.addend));
        }
        for trap in buffer.traps() {
            writeln!(self.tables, "trap {} {}", at(trap.offset), trap.code.as_raw())?;
        }
        for site in buffer.call_sites() {
            for handler in site.exception_handlers {
                let (tag, to) = match *handler {
                    FinalizedMachExceptionHandler::Tag(tag, to) => (i64::from(tag.as_u32()), to),
                    FinalizedMachExceptionHandler::Default(to) => (-1, to),
                    FinalizedMachExceptionHandler::Context(_) => continue,
                };
                let frame = site.frame_offset.ok_or("a handler has no frame")?;
                writeln!(self.tables, "handler {} {frame} {tag} {}", at(site.ret_addr), at(to))?;
            }
        }
        for (return_address, frame, map) in buffer.user_stack_maps() {
            for (_, offset) in map.entries() {
                writeln!(self.tables, "root {} {}", at(*return_address), frame - offset)?;
            }
        }
        Ok(())
    }

    fn add_data(&mut self, module: &Module, readonly: bool) {
        for (symbol, data) in module.symbols().data_objects() {
            // The runner keeps that one in the device, so to the image it is an import.
            let is_in_device = module.symbols().link_name(symbol) == Some(HANDLERS_DATA);
            if data.readonly == readonly && !is_in_device {
                let start = self.place(symbol, data.size as usize, data.align as usize);
                data.read_bytes(0, &mut self.bytes[start..]);
                self.pointers.extend(data.relocs().iter().map(|reloc| {
                    (start + reloc.offset as usize, Pointee::Symbol(reloc.target), reloc.addend)
                }));
            }
        }
    }
}
