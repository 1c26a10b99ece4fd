//! Defines an optimized batch in the wrapped module.
//!
//! A declaration there cannot change or go away. So copies and functions with a new signature get new
//! declarations, and in an object file those left without a definition get a placeholder.

use std::collections::{BTreeMap, VecDeque};

use clipo_ir::{self as ir, DataObject, FunctionAttribute, Name, Symbol, Symbols};
use cranelift_codegen::Context;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, InstBuilder, TrapCode, UserFuncName};
use cranelift_module::{DataDescription, FuncId, Linkage, Module, ModuleError, ModuleRelocTarget};

use super::batch::{CompileOptions, Output};
use super::compile::{self, Code, Compiled, Job};
use super::gather::{Origin, Origins};
use super::ledger::{Id, Ledger, Stage};
use super::memory::{self, Definition, Memory};
use crate::error::Error;
use crate::threads::Threads;

/// Where each definition of the optimized batch goes.
type Homes = SecondaryMap<Symbol, Option<Id>>;

pub(super) struct Emitter<'a, M> {
    pub(super) inner: &'a mut M,
    pub(super) output: Output,
    pub(super) ledger: &'a mut Ledger,
    /// Absent if no batch follows.
    pub(super) memory: Option<&'a mut Memory>,
    pub(super) scratch: &'a mut Context,
    /// Those that compile. Without any, the wrapped module does.
    pub(super) threads: Option<&'a Threads>,
}

impl<M: Module> Emitter<'_, M> {
    /// Defines all that can be defined, and reports the first failure.
    pub(super) fn emit(
        &mut self,
        module: ir::Module,
        origins: &Origins,
        options: &BTreeMap<FuncId, CompileOptions>,
        on_compiled: &mut dyn FnMut(&mut M, Compiled<'_>),
    ) -> Result<(), Error> {
        let is_new = |symbol: Symbol| !origins[symbol].as_ref().is_some_and(|it| it.is_recalled);
        let provenances: Vec<_> =
            module.emitted_bodies().map(|(_, it)| it.provenance().cloned()).collect();
        let (symbols, functions) = module.into_parts();
        let homes = self.find_homes(&symbols, origins)?;
        let mut outcome = Ok(());

        for (symbol, data) in symbols.data_objects().filter(|&(symbol, _)| is_new(symbol)) {
            let Some(Id::Data(id)) = homes[symbol] else { continue };
            let description = describe(data, self.output, &symbols, &homes);
            let defined = self.inner.define_data(id, &description).map_err(Box::new);
            let is_constant = symbols.is_exact(symbol) && data.readonly && !data.tls;
            let copy = (is_constant && data.size <= memory::MAX_DATA_BYTES)
                .then_some(Definition::Constant(description));
            Error::gather(
                &mut outcome,
                self.record(id.into(), origins[symbol].as_ref(), defined, copy),
            );
        }

        let mut jobs = VecDeque::new();
        let mut records = Vec::new();
        for ((symbol, mut func), provenance) in functions.into_iter().zip(provenances) {
            let Some(Id::Function(id)) = homes[symbol].filter(|_| is_new(symbol)) else { continue };
            let original = match origins[symbols[symbol].copy_of.unwrap_or(symbol)] {
                Some(Origin { id: Id::Function(original), .. }) => original,
                _ => id,
            };
            redirect_names(&mut func, &symbols, &homes);
            let copy = (self.memory.is_some() && may_inline_later(&symbols, symbol, &func))
                .then(|| Definition::Function(Box::new(func.clone()), provenance.clone()));
            records.push((id, origins[symbol].as_ref(), copy));
            let options = options.get(&original).cloned().unwrap_or_default();
            let code = Code::Source(Box::new(func));
            jobs.push_back(Job { id, original, options, provenance, code });
        }
        for (index, (id, origin, copy)) in records.into_iter().enumerate() {
            if let Some(threads) = self.threads.filter(|_| index % compile::WINDOW == 0) {
                compile::compile_ahead(&mut jobs, index == 0, self.inner.isa(), threads);
            }
            let job = jobs.pop_front().expect("each record has a job");
            let defined = job.define(self.inner, self.scratch, on_compiled);
            Error::gather(&mut outcome, self.record(id.into(), origin, defined, copy));
        }

        let vacated = origins.iter().filter_map(|(symbol, origin)| {
            origin.as_ref().map(|origin| origin.id).filter(|&id| homes[symbol] != Some(id))
        });
        outcome.and(self.retire(vacated))
    }

    fn find_homes(&mut self, symbols: &Symbols, origins: &Origins) -> Result<Homes, Error> {
        let mut homes = Homes::new();
        let is_emitted =
            |&symbol: &Symbol| !symbols.is_import(symbol) && symbols[symbol].stands_for.is_none();
        for symbol in symbols.iter().filter(is_emitted) {
            homes[symbol] = Some(match &origins[symbol] {
                Some(origin) if origin.signature.as_ref() == symbols.signature(symbol) => origin.id,
                _ => self.declare_anew(symbols, symbol)?,
            });
        }
        Ok(homes)
    }

    /// Declares `symbol` under a name that shows in a profile where it came from.
    fn declare_anew(&mut self, symbols: &Symbols, symbol: Symbol) -> Result<Id, Error> {
        let stem = symbols.link_name(symbols[symbol].copy_of.unwrap_or(symbol)).unwrap_or("new");
        let name = (1..)
            .map(|number| format!("{stem}.clipo.{number}"))
            .find(|name| self.inner.get_name(name).is_none())
            .expect("there are more numbers than names");
        let declared = match (symbols.signature(symbol), symbols.data(symbol)) {
            (Some(signature), _) => {
                self.inner.declare_function(&name, Linkage::Local, signature).map(Id::from)
            }
            (None, data) => {
                let (writable, tls) = data.map_or((true, false), |data| (!data.readonly, data.tls));
                self.inner.declare_data(&name, Linkage::Local, writable, tls).map(Id::from)
            }
        };
        declared.map_err(|cause| Error::Define { name, cause: Box::new(cause), others: Vec::new() })
    }

    fn record(
        &mut self,
        id: Id,
        origin: Option<&Origin>,
        defined: Result<(), Box<ModuleError>>,
        copy: Option<Definition>,
    ) -> Result<(), Error> {
        let name = || id.name(self.inner.declarations());
        defined.map_err(|cause| Error::Define { name: name(), cause, others: Vec::new() })?;
        if let Some((memory, copy)) = self.memory.as_mut().zip(copy) {
            memory.remember(id, copy);
        }
        let is_kept = origin.is_some_and(|origin| origin.is_kept);
        self.ledger[id].stage = if is_kept { Stage::Kept } else { Stage::Sealed };
        Ok(())
    }

    /// Seals declarations whose definitions are gone or have moved. A JIT needs nothing in their
    /// place, and so tells a host that asks for one. An object file must define what it declares.
    fn retire(&mut self, vacated: impl Iterator<Item = Id>) -> Result<(), Error> {
        let mut nothing = DataDescription::new();
        // Not zeros, for which COFF has no thread-local section.
        nothing.define(Box::default());
        let mut trap = None;
        for id in vacated {
            let defined = match (self.output, id) {
                (Output::Jit, _) => Ok(()),
                (Output::Object, Id::Data(id)) => {
                    self.inner.define_data(id, &nothing).map_err(Box::new)
                }
                (Output::Object, Id::Function(id)) => self.define_trap(id, &mut trap),
            };
            self.record(id, None, defined, None)?;
        }
        Ok(())
    }

    /// Defines a function that only traps. If the wrapped module takes machine code, that of the
    /// first such function is kept in `code` for the others.
    fn define_trap(
        &mut self,
        id: FuncId,
        code: &mut Option<Vec<u8>>,
    ) -> Result<(), Box<ModuleError>> {
        if let Some(code) = code {
            let alignment = self.inner.isa().function_alignment().minimum.into();
            return Ok(self.inner.define_function_bytes(id, alignment, code, &[])?);
        }
        self.scratch.clear();
        self.scratch.func.name = UserFuncName::User(Id::from(id).user_name());
        self.scratch.func.signature =
            self.inner.declarations().get_function_decl(id).signature.clone();
        let mut cursor = FuncCursor::new(&mut self.scratch.func);
        let entry = cursor.func.dfg.make_block();
        for param in cursor.func.signature.params.clone() {
            cursor.func.dfg.append_block_param(entry, param.value_type);
        }
        cursor.insert_block(entry);
        cursor.ins().trap(TrapCode::unwrap_user(1));
        self.inner.define_function(id, self.scratch)?;
        let compiled = self.threads.and(self.scratch.compiled_code());
        let reusable = compiled.filter(|compiled| compiled.buffer.relocs().is_empty());
        *code = reusable.map(|compiled| compiled.code_buffer().to_vec());
        Ok(())
    }
}

fn may_inline_later(symbols: &Symbols, symbol: Symbol, func: &Function) -> bool {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    symbols.is_exact(symbol)
        && symbols.is_visible_outside(symbol)
        && !symbols.has_attribute(symbol, FunctionAttribute::NeverInline)
        && (symbols.has_attribute(symbol, FunctionAttribute::AlwaysInline)
            || insts.nth(memory::MAX_INSTS).is_none())
}

/// Points the numbered names of `func` at the declarations that their symbols now have.
fn redirect_names(func: &mut Function, symbols: &Symbols, homes: &Homes) {
    let moved: Vec<_> = (func.params.user_named_funcs().iter())
        .filter_map(|(entry, name)| {
            let home = homes[symbols.find(&Name::User(name.clone()))?]?.user_name();
            (home != *name).then_some((entry, home))
        })
        .collect();
    for (entry, home) in moved {
        func.params.reset_user_func_name(entry, home);
    }
}

fn describe(
    data: &DataObject,
    output: Output,
    symbols: &Symbols,
    homes: &Homes,
) -> DataDescription {
    let mut description = DataDescription::new();
    // With no alignment stated, the wrapped module picks its own.
    description.align = (data.align > 1).then_some(data.align);
    // In a file it may get another neighbour. A JIT tells its host the size, so that must stay.
    let size = if output == Output::Object { data.padded_size() } else { data.size } as usize;
    if data.is_zeroed() && !symbols.target().lacks_section_for(data) {
        description.define_zeroinit(size);
    } else {
        let mut bytes = vec![0; size];
        data.read_bytes(0, &mut bytes);
        description.define(bytes.into());
    }
    for reloc in data.relocs() {
        let home = homes[reloc.target].map(|id| Name::User(id.user_name()));
        let target = match home.as_ref().unwrap_or(symbols.name(reloc.target)) {
            Name::User(name) => ModuleRelocTarget::user(name.namespace, name.index),
            &Name::LibCall(libcall) => ModuleRelocTarget::LibCall(libcall),
            &Name::Known(known) => ModuleRelocTarget::KnownSymbol(known),
            other => unreachable!("a relocation of the wrapped module cannot name {other}"),
        };
        // This is the one form that takes an addend, and its target may be a function too.
        let target = description.import_global_value(target);
        description.write_data_addr(reloc.offset as u32, target, reloc.addend);
    }
    description
}
