//! The symbol table: all of a module but its function bodies.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::Signature;
use rustc_hash::FxHashMap;

use crate::{Assumption, Attributes, DataObject, Hosting, Model, Name, Position, Target};

/// The namespace of numbered names that clipo makes up, far from those that front ends use.
const FRESH_NAMESPACE: u32 = 0xc11f;

/// A function, a data object or an import of one module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(u32);
entity_impl!(Symbol, "symbol");

/// Who may use a definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Linkage {
    /// Every use is inside the module.
    Local,
    /// Other objects of the same link may use it.
    Hidden,
    /// Anything may use it.
    #[default]
    Export,
    /// Anything may use it, and the linker may replace it.
    Preemptible,
}

impl Linkage {
    const WORDS: [(&str, Self); 4] = [
        ("local", Self::Local),
        ("hidden", Self::Hidden),
        ("export", Self::Export),
        ("preemptible", Self::Preemptible),
    ];

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::WORDS.into_iter().find(|&(word, _)| word == text).map(|(_, linkage)| linkage)
    }
}

impl fmt::Display for Linkage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::WORDS[*self as usize].0)
    }
}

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
    /// What it stands for.
    pub definition: Definition,
}

impl Declaration {
    pub(crate) fn set_attributes(&mut self, position: Position, attributes: Attributes) {
        self.attributes.retain(|&(other, _)| other != position);
        if attributes != Attributes::default() {
            let at = self.attributes.partition_point(|&(other, _)| other < position);
            self.attributes.insert(at, (position, attributes));
        }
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
            definition: Definition::Import,
        }
    }
}

/// The symbols of a module, and its target.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub(crate) target: Target,
    pub(crate) assumptions: BTreeSet<Assumption>,
    pub(crate) ignores_library_models: bool,
    /// Some function uses a symbol whose name is lost, and which may be any of these.
    pub(crate) has_lost_symbols: bool,
    pub(crate) declarations: PrimaryMap<Symbol, Declaration>,
    pub(crate) by_name: FxHashMap<Name, Symbol>,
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
        !self.ignores_library_models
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
        self.by_name.get(name).copied().filter(|&symbol| !self.is_deleted(symbol))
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
    pub fn is_exact(&self, symbol: Symbol) -> bool {
        matches!(self[symbol].definition, Definition::Function(_) | Definition::Data(_))
            && self[symbol].linkage != Linkage::Preemptible
    }

    /// Whether `symbol` is the function that a program starts in. Unknown code calls it on one
    /// thread at a time, and never from inside itself.
    pub fn is_main(&self, symbol: Symbol) -> bool {
        self.link_name(symbol) == Some("main")
    }

    /// Whether code outside the module can name `symbol`.
    pub fn is_visible_outside(&self, symbol: Symbol) -> bool {
        self.is_import(symbol)
            || self[symbol].is_root
            || self[symbol].linkage != Linkage::Local
            || self.has_lost_symbols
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
