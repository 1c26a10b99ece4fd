//! Real programs, defined through the wrapper as a compiler would.

use std::path::{Path, PathBuf};
use std::process::Command;

use clipo::ir::{self, DataObject, Name, Symbol};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserExternalName};
use cranelift_module::{
    DataDescription, FuncOrDataId, Linkage, Module, ModuleDeclarations, ModuleRelocTarget,
};
use cranelift_object::ObjectModule;

use crate::support::{module_with, output_of};

#[test]
#[ignore = "needs the shared corpus and `xz`, and takes a while"]
fn programs_print_the_same_in_one_batch_and_in_several() {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let corpus = std::env::var_os("CLIPO_SHARED").map_or_else(beside, PathBuf::from).join("corpus");
    for name in ["shapes", "zlib", "collections", "lua"] {
        let text =
            output_of(Command::new("xz").arg("-dc").arg(corpus.join(format!("{name}.clif.xz"))));
        let program = ir::Module::parse(name, &text).unwrap();
        let expected =
            std::fs::read_to_string(corpus.join(format!("{name}.quick.expected"))).unwrap();
        for batches in [1, 3] {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("program.o"), compile(&program, batches)).unwrap();
            output_of(Command::new("cc").args(["program.o", "-lm"]).current_dir(&folder));
            let printed = output_of(Command::new(folder.path().join("a.out")).arg("1"));
            assert_eq!(printed, expected, "{name} in {batches} batches");
        }
    }
}

/// Deals the definitions out in turn, so that each batch uses both earlier and later ones.
fn compile(program: &ir::Module, batches: usize) -> Vec<u8> {
    let symbols = program.symbols();
    let mut module = module_with::<ObjectModule>("default");
    for symbol in symbols.iter() {
        let linkage = match symbols[symbol].linkage {
            _ if symbols.is_import(symbol) => Linkage::Import,
            ir::Linkage::Local => Linkage::Local,
            _ => Linkage::Export,
        };
        let name = symbols.link_name(symbol).unwrap();
        if let Some(data) = symbols.data(symbol) {
            module.declare_data(name, linkage, !data.readonly, false).unwrap();
        } else {
            // To the linker, imported data is no different.
            let signature = symbols.signature(symbol).cloned().unwrap_or(module.make_signature());
            module.declare_function(name, linkage, &signature).unwrap();
        }
    }
    for batch in 0..batches {
        module.flush().unwrap();
        for symbol in symbols.iter().skip(batch).step_by(batches) {
            let ids = Ids { program, declarations: module.declarations() };
            match (ids.of(symbol), program.body(symbol), symbols.data(symbol)) {
                (FuncOrDataId::Func(id), Some(body), _) => {
                    let mut context = Context::for_function(ids.function(body.func()));
                    module.define_function(id, &mut context).unwrap();
                }
                (FuncOrDataId::Data(id), _, Some(data)) => {
                    module.define_data(id, &ids.data(data)).unwrap();
                }
                _ => {}
            }
        }
    }
    module.finish().unwrap().finish().emit().unwrap()
}

/// Translates a program's names to the ids of its declarations.
struct Ids<'a> {
    program: &'a ir::Module,
    declarations: &'a ModuleDeclarations,
}

impl Ids<'_> {
    fn of(&self, symbol: Symbol) -> FuncOrDataId {
        self.declarations.get_name(self.program.symbols().link_name(symbol).unwrap()).unwrap()
    }

    fn function(&self, original: &Function) -> Function {
        let mut func = original.clone();
        let globals = func.stencil.global_values.values_mut().filter_map(|global| match global {
            GlobalValueData::Symbol { name, .. } => Some(name),
            _ => None,
        });
        let callees = func.stencil.dfg.ext_funcs.values_mut().map(|callee| &mut callee.name);
        for name in globals.chain(callees) {
            let symbol = self.program.symbols().find(&Name::of_external(original, name).unwrap());
            if let ModuleRelocTarget::User { namespace, index } = self.of(symbol.unwrap()).into() {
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
