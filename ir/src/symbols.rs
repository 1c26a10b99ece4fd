//! The symbol table: all of a module but its function bodies.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{LibCall, Signature};
use rustc_hash::FxHashMap;

use crate::attribute::AttributeSet;
use crate::library::libcall_named;
use crate::{
    Assumption, Attributes, DataObject, FunctionAttribute, Hosting, LibraryModels, Linkage, Model,
    Name, Position, Symbol, Target,
};

/// The namespace of numbered names that clipo makes up, far from those that front ends use.
const FRESH_NAMESPACE: u32 = 0xc11f;

/// What a symbol stands for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Definition {
    /// Unknown code or unknown data.
    Import,
    /// A function with this signature.
    Function(Signature),
    /// A data object.
    Data(DataObject),
    /// A definition that was deleted. No instruction or relocation uses it.
    Deleted,
}

/// All that is known of a symbol, short of a function's body.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declaration {
    /// The name in CLIF.
    pub name: Name,
    /// The linker's name, where it differs.
    pub link_name: Option<Arc<str>>,
    /// Who may use the definition. It means nothing for an import.
    pub linkage: Linkage,
    /// The host uses it whatever its linkage, as a `; run:` line or a JIT does.
    pub is_root: bool,
    /// What the user declares that a call of it does.
    pub model: Option<Arc<Model>>,
    /// What the front end promises of its parameters and results, in order.
    pub attributes: Vec<(Position, Attributes)>,
    /// The symbol of the input that a pass copied to make this one.
    pub copy_of: Option<Symbol>,
    /// The import that this function is the body of. Such a *stand-in* is never compiled.
    pub stands_for: Option<Symbol>,
    /// The signature with which some body first declared it as a function.
    pub declared_signature: Option<Signature>,
    /// What it stands for.
    pub definition: Definition,
    pub(crate) function_attributes: AttributeSet,
    pub(crate) reach: Reach,
    /// A function that is left alone uses it, so it too must stay as that one expects it.
    pub(crate) is_pinned: bool,
    /// Its machine code exists already, and is what runs.
    pub(crate) is_compiled: bool,
}

/// The nearest reference to a symbol that the front end's code makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    None,
    Far,
    /// `colocated`, which promises that the symbol is within a short displacement of the code.
    Near,
}

impl Declaration {
    /// Whether a function that was given declares it, as against only data.
    pub fn is_named_by_code(&self) -> bool {
        self.reach != Reach::None
    }

    pub(crate) fn set_attributes(&mut self, position: Position, attributes: Attributes) {
        self.attributes.retain(|&(other, _)| other != position);
        if attributes != Attributes::default() {
            let at = self.attributes.partition_point(|&(other, _)| other < position);
            self.attributes.insert(at, (position, attributes));
        }
    }

    pub(crate) fn stand_for(&mut self, import: Symbol) {
        self.stands_for = Some(import);
        self.linkage = Linkage::Local;
        // What runs is the host's code, so no conclusion may rest on a rewrite of this.
        self.is_compiled = true;
    }

    pub(crate) fn import(name: Name) -> Self {
        Self {
            name,
            link_name: None,
            linkage: Linkage::Export,
            is_root: false,
            model: None,
            attributes: Vec::new(),
            copy_of: None,
            stands_for: None,
            declared_signature: None,
            definition: Definition::Import,
            function_attributes: AttributeSet::default(),
            reach: Reach::None,
            is_pinned: false,
            is_compiled: false,
        }
    }
}

/// The symbols of a module, and its target.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub(crate) target: Target,
    pub(crate) assumptions: BTreeSet<Assumption>,
    pub(crate) library_models: LibraryModels,
    /// Some function uses a symbol whose name is lost, and which may be any of these.
    pub(crate) has_lost_symbols: bool,
    pub(crate) declarations: PrimaryMap<Symbol, Declaration>,
    pub(crate) by_name: FxHashMap<Name, Symbol>,
    /// Emptied when a definition changes.
    pub(crate) functions_are_near: OnceLock<bool>,
    /// Each edit of a symbol empties it.
    pub(crate) hosting: OnceLock<Hosting>,
}

impl Symbols {
    /// The machine that the module is for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Whether the front end promises `assumption` of all the module's code.
    pub fn assumes(&self, assumption: Assumption) -> bool {
        self.assumptions.contains(&assumption)
    }

    /// Whether an import named like a function of the C library is taken to be that function.
    pub fn uses_library_models(&self) -> bool {
        self.library_models == LibraryModels::All
    }

    /// Whether `symbol` is an import that the built-in model of its name may describe.
    pub fn is_from_library(&self, symbol: Symbol) -> bool {
        self.is_import(symbol)
            && match self[symbol].name {
                Name::LibCall(_) => self.library_models >= LibraryModels::Libcalls,
                _ => self.uses_library_models(),
            }
    }

    /// Whether the function `symbol` has `attribute`.
    pub fn has_attribute(&self, symbol: Symbol, attribute: FunctionAttribute) -> bool {
        self[symbol].function_attributes.contains(attribute)
    }

    /// What `find` makes of these symbols. It runs once between edits, since it looks at them all.
    #[doc(hidden)]
    pub fn hosting(&self, find: fn(&Self) -> Hosting) -> Hosting {
        *self.hosting.get_or_init(|| find(self))
    }

    /// One more than the highest symbol number, for sizing tables.
    pub fn capacity(&self) -> usize {
        self.declarations.len()
    }

    /// The symbol called `name`.
    pub fn find(&self, name: &Name) -> Option<Symbol> {
        self.find_even_deleted(name).filter(|&symbol| !self.is_deleted(symbol))
    }

    /// The symbol that is or was called `name`.
    pub fn find_even_deleted(&self, name: &Name) -> Option<Symbol> {
        self.by_name.get(name).copied()
    }

    /// Every symbol that is not deleted, in order.
    pub fn iter(&self) -> impl Iterator<Item = Symbol> {
        self.declarations.keys().filter(|&symbol| !self.is_deleted(symbol))
    }

    /// The defined functions, in order.
    pub fn functions(&self) -> impl Iterator<Item = Symbol> {
        self.iter().filter(|&symbol| self.signature(symbol).is_some())
    }

    /// The defined data objects, in order.
    pub fn data_objects(&self) -> impl Iterator<Item = (Symbol, &DataObject)> {
        self.iter().filter_map(|symbol| Some((symbol, self.data(symbol)?)))
    }

    /// The name of `symbol` in CLIF.
    pub fn name(&self, symbol: Symbol) -> &Name {
        &self[symbol].name
    }

    /// The linker's name for `symbol`, unless it has only a number or is a libcall.
    pub fn link_name(&self, symbol: Symbol) -> Option<&str> {
        match (&self[symbol].link_name, &self[symbol].name) {
            (Some(text), _) | (None, Name::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// The signature of `symbol`, if it is a defined function.
    pub fn signature(&self, symbol: Symbol) -> Option<&Signature> {
        match &self[symbol].definition {
            Definition::Function(signature) => Some(signature),
            _ => None,
        }
    }

    /// What the front end promises of one parameter or result of `function`.
    pub fn attributes(&self, function: Symbol, position: Position) -> Attributes {
        let all = &self[function].attributes;
        all.binary_search_by_key(&position, |it| it.0)
            .map_or_else(|_| Attributes::default(), |at| all[at].1)
    }

    /// The contents of `symbol`, if it is a defined data object.
    pub fn data(&self, symbol: Symbol) -> Option<&DataObject> {
        match &self[symbol].definition {
            Definition::Data(data) => Some(data),
            _ => None,
        }
    }

    /// Whether the module uses `symbol` without defining it.
    pub fn is_import(&self, symbol: Symbol) -> bool {
        matches!(self[symbol].definition, Definition::Import)
    }

    /// Whether the definition of `symbol` was deleted.
    pub fn is_deleted(&self, symbol: Symbol) -> bool {
        matches!(self[symbol].definition, Definition::Deleted)
    }

    /// Whether the module's definition is the one that the program will use.
    pub fn is_final(&self, symbol: Symbol) -> bool {
        matches!(self[symbol].definition, Definition::Function(_) | Definition::Data(_))
            && self[symbol].linkage != Linkage::Preemptible
    }

    /// Whether `symbol` is the function that a program starts in. Unknown code calls it on one
    /// thread at a time, and never from inside itself.
    pub fn is_main(&self, symbol: Symbol) -> bool {
        self.link_name(symbol) == Some("main")
    }

    /// Whether passes may conclude from the definition: it is final, and is not to be left alone.
    pub fn is_exact(&self, symbol: Symbol) -> bool {
        self.is_final(symbol) && !self.has_attribute(symbol, FunctionAttribute::LeaveAlone)
    }

    /// Whether `symbol` may have uses that passes cannot see, or cannot change.
    pub fn is_visible_outside(&self, symbol: Symbol) -> bool {
        let declaration = &self[symbol];
        self.is_import(symbol)
            || declaration.is_root
            || declaration.is_pinned
            || declaration.stands_for.is_some()
            || declaration.linkage != Linkage::Local
            || self.has_lost_symbols
            // Cranelift adds libcalls as it lowers, and the linker binds them by name.
            || self.libcall_defined_by(symbol).is_some()
    }

    /// The libcall that has the same name for the linker as the function `symbol`.
    pub fn libcall_defined_by(&self, symbol: Symbol) -> Option<LibCall> {
        self.signature(symbol).and(self.link_name(symbol)).and_then(libcall_named)
    }

    /// Whether a new reference to `symbol` may be `colocated`. Only the front end knows where things
    /// will lie, so its own references decide.
    pub fn is_near(&self, symbol: Symbol) -> bool {
        match self[symbol].reach {
            Reach::Near => true,
            Reach::Far => false,
            // Only data names it, as a table of methods does.
            Reach::None => {
                self.signature(symbol).is_some()
                    && self.is_final(symbol)
                    && self.functions_are_near()
            }
        }
    }

    /// Whether the front end makes near references to its own functions, and no far one.
    fn functions_are_near(&self) -> bool {
        *self.functions_are_near.get_or_init(|| {
            let is_own = |&symbol: &Symbol| match self[symbol].definition {
                Definition::Function(_) => self.is_final(symbol),
                // It may have been a function.
                Definition::Deleted => true,
                Definition::Import | Definition::Data(_) => false,
            };
            let reaches = self.declarations.keys().filter(is_own).map(|it| self[it].reach);
            reaches.filter(|&reach| reach != Reach::None).min() == Some(Reach::Near)
        })
    }

    /// A name for `symbol`, of the same form as `like`, that no symbol has had.
    pub(crate) fn fresh_name(&self, like: &Name, symbol: Symbol) -> Name {
        let names = (symbol.as_u32()..).map(|number| match like {
            Name::Text(stem) => Name::text(&format!("{stem}__{number}")),
            _ => Name::user(FRESH_NAMESPACE, number),
        });
        let mut unused = names.filter(|name| !self.by_name.contains_key(name));
        unused.next().expect("there are more numbers than symbols")
    }
}

impl Index<Symbol> for Symbols {
    type Output = Declaration;

    fn index(&self, symbol: Symbol) -> &Declaration {
        &self.declarations[symbol]
    }
}
