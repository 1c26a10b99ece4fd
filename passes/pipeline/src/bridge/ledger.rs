//! What the bridge remembers of each declaration from one flush to the next.

use std::ops::{Index, IndexMut};

use clipo_ir::{Attributes, FunctionAttribute, Model, Name, Position, TypeTag};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, UserExternalName};
use cranelift_module::{
    DataId, FuncId, FuncOrDataId, Linkage, ModuleDeclarations, ModuleRelocTarget,
};

/// The namespaces in which `cranelift-module` numbers its declarations.
const FUNCTIONS: u32 = 0;
const DATA: u32 = 1;

/// A declaration of the wrapped module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Id {
    Function(FuncId),
    Data(DataId),
}

/// How far a definition has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// There is none yet.
    #[default]
    Declared,
    /// It is in the batch.
    Waiting,
    /// It went to the wrapped module as it was given.
    Opaque,
    /// It was flushed, and anything may use it.
    Kept,
    /// It was flushed on the promise that nothing else would use it.
    Sealed,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub(super) stage: Stage,
    /// The host, or something outside its batch, uses it.
    pub(super) is_root: bool,
    /// A batch has named it, with all models of the library on.
    pub(super) was_flushed_with_models: bool,
    pub(super) model: Option<Model>,
    pub(super) attributes: Vec<(Position, Attributes)>,
    /// Those of the definition that waits, or is yet to come.
    pub(super) type_tags: Vec<(Inst, TypeTag)>,
    pub(super) function_attributes: Vec<FunctionAttribute>,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    functions: SecondaryMap<FuncId, Entry>,
    data: SecondaryMap<DataId, Entry>,
}

impl Id {
    pub(super) fn of_user_name(name: &UserExternalName) -> Option<Self> {
        match name.namespace {
            FUNCTIONS => Some(FuncId::from_u32(name.index).into()),
            DATA => Some(DataId::from_u32(name.index).into()),
            _ => None,
        }
    }

    pub(super) fn of_name(name: &Name) -> Option<Self> {
        match name {
            Name::User(name) => Self::of_user_name(name),
            _ => None,
        }
    }

    pub(super) fn of_target(target: &ModuleRelocTarget) -> Option<Self> {
        match *target {
            ModuleRelocTarget::User { namespace, index } => {
                Self::of_user_name(&UserExternalName { namespace, index })
            }
            ModuleRelocTarget::FunctionOffset(function, _) => Some(function.into()),
            _ => None,
        }
    }

    pub(super) fn user_name(self) -> UserExternalName {
        match self {
            Self::Function(id) => UserExternalName::new(FUNCTIONS, id.as_u32()),
            Self::Data(id) => UserExternalName::new(DATA, id.as_u32()),
        }
    }

    /// The linker's name.
    pub(super) fn name(self, declarations: &ModuleDeclarations) -> String {
        match self {
            Self::Function(id) => declarations.get_function_decl(id).linkage_name(id).into_owned(),
            Self::Data(id) => declarations.get_data_decl(id).linkage_name(id).into_owned(),
        }
    }

    pub(super) fn linkage(self, declarations: &ModuleDeclarations) -> Linkage {
        match self {
            Self::Function(id) => declarations.get_function_decl(id).linkage,
            Self::Data(id) => declarations.get_data_decl(id).linkage,
        }
    }
}

impl From<FuncId> for Id {
    fn from(id: FuncId) -> Self {
        Self::Function(id)
    }
}

impl From<DataId> for Id {
    fn from(id: DataId) -> Self {
        Self::Data(id)
    }
}

impl From<FuncOrDataId> for Id {
    fn from(id: FuncOrDataId) -> Self {
        match id {
            FuncOrDataId::Func(id) => id.into(),
            FuncOrDataId::Data(id) => id.into(),
        }
    }
}

impl Index<Id> for Ledger {
    type Output = Entry;

    fn index(&self, id: Id) -> &Entry {
        match id {
            Id::Function(id) => &self.functions[id],
            Id::Data(id) => &self.data[id],
        }
    }
}

impl IndexMut<Id> for Ledger {
    fn index_mut(&mut self, id: Id) -> &mut Entry {
        match id {
            Id::Function(id) => &mut self.functions[id],
            Id::Data(id) => &mut self.data[id],
        }
    }
}
