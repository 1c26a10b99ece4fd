//! Turns a batch into a module for the passes. It has only the symbols that the batch names, so a
//! flush costs the same however many came before it.

use clipo_analysis::returns_twice;
use clipo_ir::{self as ir, DataObject, Editor, Effect, Name, Reloc, Symbol};
use cranelift_codegen::binemit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Signature;
use cranelift_module::{DataDescription, Init, Linkage, Module, ModuleRelocTarget};

use super::ledger::{Id, Stage};
use super::{Batch, OptimizingModule};

/// A definition of the batch, as it was before the passes.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) id: Id,
    pub(super) signature: Option<Signature>,
    /// It may be used from outside the batch.
    pub(super) is_kept: bool,
}

pub(super) type Origins = SecondaryMap<Symbol, Option<Origin>>;

impl<M: Module> OptimizingModule<M> {
    /// The batch's definitions count as missing again until they are emitted, so that after a failed
    /// flush they can be given anew.
    pub(super) fn gather(&mut self, batch: Batch) -> (ir::Module, Origins) {
        let mut module = ir::Module::new(self.target.clone());
        let mut editor = module.edit();
        editor.use_library_models(self.uses_library_models);
        for &assumption in &self.assumptions {
            editor.assume(assumption);
        }
        for (id, func) in batch.functions {
            let symbol = editor.declare(Name::User(Id::from(id).user_name()));
            editor.define_function(symbol, func);
            for (access, tag) in std::mem::take(&mut self.ledger[id.into()].type_tags) {
                editor.set_type_tag(symbol, access, tag);
            }
        }
        for (id, description) in batch.data {
            let symbol = editor.declare(Name::User(Id::from(id).user_name()));
            let declaration = self.declarations().get_data_decl(id);
            let mut data = data_object(&description, &mut editor);
            (data.readonly, data.tls) = (!declaration.writable, declaration.tls);
            editor.define_data(symbol, data);
        }

        let mut origins = Origins::new();
        for symbol in editor.module().symbols().iter().collect::<Vec<_>>() {
            let Name::User(name) = editor.module().symbols().name(symbol) else { continue };
            let Some(id) = Id::of_user_name(name) else { continue };
            self.name_and_model(id, symbol, &mut editor);
            let linkage = id.linkage(self.declarations());
            let entry = &mut self.ledger[id];
            for &(position, attributes) in &entry.attributes {
                editor.set_attributes(symbol, position, attributes);
            }
            if entry.stage != Stage::Waiting {
                // If a later batch defines it, that one cannot see this use.
                entry.is_root = true;
                continue;
            }
            entry.stage = Stage::Declared;
            editor.set_linkage(symbol, linkage_of(linkage));
            if entry.is_root || !batch.is_closed {
                editor.set_root(symbol);
            }
            let symbols = editor.module().symbols();
            let signature = symbols.signature(symbol).cloned();
            let is_kept = symbols.is_visible_outside(symbol);
            origins[symbol] = Some(Origin { id, signature, is_kept });
        }
        (module, origins)
    }

    /// Gives `symbol` the name and the declared model by which passes know what a call of it does.
    fn name_and_model(&self, id: Id, symbol: Symbol, editor: &mut Editor<'_>) {
        let entry = &self.ledger[id];
        let is_foreign = id.linkage(self.declarations()) == Linkage::Import;
        editor.set_link_name(symbol, &id.name(self.declarations()));
        let is_like_setjmp = returns_twice(editor.module().symbols(), symbol)
            || entry.model.as_ref().is_some_and(|model| model.has(&Effect::ReturnsTwice));

        // The embedder's own `free` looks like an import to other batches, but is not the library's.
        if !is_foreign && entry.stage != Stage::Waiting {
            editor.set_link_name(symbol, &id.user_name().to_string());
        }
        // The model of a CLIF function leaves out what its body does, so it needs that body in sight.
        let model_holds = is_foreign || matches!(entry.stage, Stage::Waiting | Stage::Opaque);
        match &entry.model {
            Some(model) if model_holds => editor.set_model(symbol, model.clone()),
            _ if is_like_setjmp && !is_foreign => {
                let worst = "returns-twice unwinds keeps(0..)".parse().expect("it is a model");
                editor.set_model(symbol, worst);
            }
            _ => {}
        }
    }
}

fn data_object(description: &DataDescription, editor: &mut Editor<'_>) -> DataObject {
    let size = description.init.size() as u64;
    let mut data = DataObject::zeroed(size, description.align.unwrap_or(1));
    if let Init::Bytes { contents } = &description.init {
        data.set_bytes(0, contents);
    }
    // The kind is only copied into the answers, and is not read here.
    let mut relocs: Vec<_> = description.all_relocs(binemit::Reloc::Abs8).collect();
    relocs.sort_by_key(|reloc| reloc.offset);
    for reloc in relocs {
        let name = name_of(&reloc.name).expect("data with other targets is opaque");
        let (offset, addend) = (reloc.offset.into(), reloc.addend);
        data.add_reloc(Reloc { offset, target: editor.declare(name), addend });
    }
    data
}

/// The symbol that `target` is the start of, if any.
pub(super) fn name_of(target: &ModuleRelocTarget) -> Option<Name> {
    match *target {
        ModuleRelocTarget::User { namespace, index } => Some(Name::user(namespace, index)),
        ModuleRelocTarget::LibCall(libcall) => Some(Name::LibCall(libcall)),
        ModuleRelocTarget::KnownSymbol(known) => Some(Name::Known(known)),
        ModuleRelocTarget::FunctionOffset(..) => None,
    }
}

fn linkage_of(linkage: Linkage) -> ir::Linkage {
    match linkage {
        Linkage::Local => ir::Linkage::Local,
        Linkage::Hidden => ir::Linkage::Hidden,
        Linkage::Export => ir::Linkage::Export,
        Linkage::Preemptible | Linkage::Import => ir::Linkage::Preemptible,
    }
}
