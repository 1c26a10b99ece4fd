//! A program as the calls that a compiler would make on a `cranelift_module::Module`.

use anyhow::{Context as _, Result, anyhow};
use clipo::ir::{self, DataObject, Name, Symbol};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserExternalName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations,
    ModuleRelocTarget, default_libcall_names,
};
use cranelift_object::{ObjectBuilder, ObjectModule};

/// A function or a data object, in the terms of the module that declared it.
#[derive(Debug)]
pub enum Definition {
    /// For `define_function`.
    Function(FuncId, Box<Function>),
    /// For `define_data`.
    Data(DataId, Box<DataDescription>),
}

impl Definition {
    /// Defines it in `module`.
    pub fn define(self, module: &mut impl Module, context: &mut Context) -> Result<()> {
        match self {
            Self::Function(id, func) => {
                context.clear();
                context.func = *func;
                module.define_function(id, context)?;
            }
            Self::Data(id, data) => module.define_data(id, &data)?,
        }
        Ok(())
    }
}

/// An empty object file for this machine, with the settings of a compiler's release build.
pub fn object_module() -> Result<ObjectModule> {
    let isa = host_isa(&["is_pic"])?;
    Ok(ObjectModule::new(ObjectBuilder::new(isa, "replay", default_libcall_names())?))
}

/// This machine, for speed and with no verifier, and with these settings on.
pub(crate) fn host_isa(enabled: &[&str]) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.set("enable_verifier", "false")?;
    enabled.iter().try_for_each(|setting| flags.enable(setting))?;
    let isa = cranelift_native::builder().map_err(|cause| anyhow!(cause))?;
    Ok(isa.finish(settings::Flags::new(flags))?)
}

/// Declares all of `program` in `module`, and gives what is then to be defined.
pub fn declare(program: &ir::Module, module: &mut impl Module) -> Result<Vec<Definition>> {
    let symbols = program.symbols();
    for symbol in symbols.iter() {
        let linkage = match symbols[symbol].linkage {
            _ if symbols.is_import(symbol) => Linkage::Import,
            ir::Linkage::Local => Linkage::Local,
            _ => Linkage::Export,
        };
        let name = symbols.link_name(symbol).context("a symbol has no name for the linker")?;
        if let Some(data) = symbols.data(symbol) {
            module.declare_data(name, linkage, !data.readonly, false)?;
        } else {
            // To the linker, imported data is no different.
            let signature = symbols.signature(symbol).cloned().unwrap_or(module.make_signature());
            module.declare_function(name, linkage, &signature)?;
        }
    }
    let ids = Ids { program, declarations: module.declarations() };
    let definition = |symbol| match ids.of(symbol) {
        FuncOrDataId::Func(id) => {
            Some(Definition::Function(id, ids.function(program.body(symbol)?.func()).into()))
        }
        FuncOrDataId::Data(id) => {
            Some(Definition::Data(id, ids.data(symbols.data(symbol)?).into()))
        }
    };
    Ok(symbols.iter().filter_map(definition).collect())
}

/// Translates a program's names to the ids of its declarations.
struct Ids<'a> {
    program: &'a ir::Module,
    declarations: &'a ModuleDeclarations,
}

impl Ids<'_> {
    fn of(&self, symbol: Symbol) -> FuncOrDataId {
        let name = self.program.symbols().link_name(symbol);
        name.and_then(|name| self.declarations.get_name(name)).expect("every symbol is declared")
    }

    fn function(&self, original: &Function) -> Function {
        let mut func = original.clone();
        let globals = func.stencil.global_values.values_mut().filter_map(|global| match global {
            GlobalValueData::Symbol { name, .. } => Some(name),
            _ => None,
        });
        let callees = func.stencil.dfg.ext_funcs.values_mut().map(|callee| &mut callee.name);
        for name in globals.chain(callees) {
            let symbol = Name::of_external(original, name)
                .and_then(|name| self.program.symbols().find(&name));
            let id = self.of(symbol.expect("the module has a symbol for every name"));
            if let ModuleRelocTarget::User { namespace, index } = id.into() {
                let numbered = UserExternalName::new(namespace, index);
                *name = ExternalName::user(func.params.ensure_user_func_name(numbered));
            }
        }
        func
    }

    fn data(&self, data: &DataObject) -> DataDescription {
        let mut description = DataDescription::new();
        let mut bytes = vec![0; data.size as usize];
        data.read_bytes(0, &mut bytes);
        description.define(bytes.into());
        description.set_align(data.align);
        for reloc in data.relocs() {
            let target = description.import_global_value(self.of(reloc.target).into());
            description.write_data_addr(reloc.offset as u32, target, reloc.addend);
        }
        description
    }
}
