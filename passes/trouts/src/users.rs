//! All that uses one entity.

use std::fmt;

use clipo_ir::{Module, Symbol};
use cranelift_codegen::ir::{Inst, StackSlot};

/// Something that has an address. A [`Symbol`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Entity {
    /// A function, a data object or an import.
    Symbol(Symbol),
    /// A sized stack slot of a function.
    Slot(Symbol, StackSlot),
}

impl From<Symbol> for Entity {
    fn from(symbol: Symbol) -> Self {
        Self::Symbol(symbol)
    }
}

/// What an access does to its entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UseKind {
    /// A load that is not atomic.
    Load,
    /// A store that is not atomic.
    Store,
    /// `atomic_load`.
    AtomicLoad,
    /// `atomic_store`.
    AtomicStore,
    /// `atomic_rmw` or `atomic_cas`.
    AtomicUpdate,
    /// A direct call of any form: plain, tail or `try_call`.
    Call,
    /// A direct call that is patchable, or whose signature is not that of the definition.
    IrregularCall,
    /// An indirect call of an address that the caller took itself.
    IndirectCall,
}

impl UseKind {
    /// Whether it reads the entity's bytes as data.
    pub fn reads(self) -> bool {
        matches!(self, Self::Load | Self::AtomicLoad | Self::AtomicUpdate)
    }

    /// Whether it writes them.
    pub fn writes(self) -> bool {
        matches!(self, Self::Store | Self::AtomicStore | Self::AtomicUpdate)
    }

    /// Whether it is a call.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IrregularCall | Self::IndirectCall)
    }
}

/// A load, store, atomic or call that goes to an entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Use {
    /// The function that it is in.
    pub function: Symbol,
    /// The instruction.
    pub inst: Inst,
    /// What it does.
    pub kind: UseKind,
    /// Its distance from the entity's start, or `None` if that varies. It may be out of bounds.
    pub offset: Option<i64>,
    /// The number of bytes, or 0 for a call.
    pub size: u32,
}

/// A place in the module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Site {
    /// An instruction of a function.
    Inst(Symbol, Inst),
    /// The relocation at an offset of a data object.
    Reloc(Symbol, u64),
    /// The declarations of a function: its stack limit or a slot's key.
    Preamble(Symbol),
}

impl Site {
    /// The function or data object that it is in.
    pub fn holder(self) -> Symbol {
        match self {
            Self::Inst(holder, _) | Self::Reloc(holder, _) | Self::Preamble(holder) => holder,
        }
    }

    /// The place for people to read, such as `a.clif:12 in %f` or `%table+8`.
    pub fn describe(self, module: &Module) -> String {
        let name = module.symbols().name(self.holder());
        let inst = match self {
            Self::Inst(_, inst) => Some(inst),
            Self::Reloc(_, offset) => return format!("{name}+{offset}"),
            Self::Preamble(_) => None,
        };
        match (module.body(self.holder()).and_then(|body| body.place(inst)), inst) {
            (Some(place), _) => format!("{place} in {name}"),
            (None, Some(inst)) => format!("{inst} in {name}"),
            (None, None) => name.to_string(),
        }
    }
}

/// How an address gets out of sight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EscapeCause {
    /// It is an import, a root, or not `local`.
    VisibleOutside,
    /// It is put in memory, by a store or a relocation.
    Stored,
    /// It is an argument of a call.
    Passed,
    /// It is writable data, and its address goes to nothing worse than the calls in [`Users::copies`].
    Copied,
    /// It is a result.
    Returned,
    /// It goes into a block parameter, or into more than the addition of an offset.
    Computed,
    /// A collector, a debugger, a stack check or a walk of the frame uses it.
    Runtime,
}

/// The first way in which an entity's address escapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Escape {
    /// How.
    pub cause: EscapeCause,
    /// Where, unless the cause is its linkage.
    pub site: Option<Site>,
}

impl Escape {
    /// [`describe`](Self::describe), with what the front end could do about it.
    pub fn describe_with_remedy(&self, module: &Module) -> String {
        let is_export = self.cause == EscapeCause::VisibleOutside;
        self.describe(module) + if is_export { " (export only the entry points)" } else { "" }
    }

    pub(crate) fn at(cause: EscapeCause, site: Site) -> Self {
        Self { cause, site: Some(site) }
    }

    /// A reason for a remark, such as `its address is stored at a.clif:12 in %f`.
    pub fn describe(self, module: &Module) -> String {
        match self.site {
            Some(site) => format!("its address is {} at {}", self.cause, site.describe(module)),
            None => format!("it is {}", self.cause),
        }
    }
}

impl fmt::Display for EscapeCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::VisibleOutside => "visible outside the module",
            Self::Stored => "stored",
            Self::Passed => "passed to a call",
            Self::Copied => "passed to a copy or fill",
            Self::Returned => "returned",
            Self::Computed => "merged with other values",
            Self::Runtime => "known to the runtime",
        })
    }
}

/// The accesses that start at one offset of an entity.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Field<'a> {
    /// The offset, or `None` for the accesses whose offset varies.
    pub offset: Option<i64>,
    /// The accesses, of any size.
    pub accesses: &'a [Use],
}

/// All that uses one entity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Users {
    /// In order of offset once [`Self::finish`] has run.
    accesses: Vec<Use>,
    references: Vec<Site>,
    copies: Vec<Use>,
    escape: Option<Escape>,
    has_reads: bool,
    has_writes: bool,
    has_other_than_calls: bool,
    is_immutable: bool,
}

/// One fact that a scan finds about an entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Access(Use),
    Reference(Site),
    Copy(Use),
    Escape(Escape),
}

impl Users {
    pub(crate) const NONE: Self = Self {
        accesses: Vec::new(),
        references: Vec::new(),
        copies: Vec::new(),
        escape: None,
        has_reads: false,
        has_writes: false,
        has_other_than_calls: false,
        is_immutable: false,
    };

    pub(crate) fn new(is_visible_outside: bool, is_immutable: bool) -> Self {
        let outside = Escape { cause: EscapeCause::VisibleOutside, site: None };
        Self { escape: is_visible_outside.then_some(outside), is_immutable, ..Self::NONE }
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Access(access) => {
                self.has_reads |= access.kind.reads();
                self.has_writes |= access.kind.writes();
                self.has_other_than_calls |= access.kind != UseKind::Call;
                self.accesses.push(access);
            }
            Finding::Reference(site) => self.references.push(site),
            Finding::Copy(copy) => {
                self.copies.push(copy);
                let site = Site::Inst(copy.function, copy.inst);
                self.escape.get_or_insert(Escape::at(EscapeCause::Copied, site));
            }
            Finding::Escape(escape) => {
                let worse = self.escape.filter(|first| first.cause != EscapeCause::Copied);
                self.escape = worse.or(Some(escape));
            }
        }
    }

    pub(crate) fn finish(&mut self) {
        self.accesses.sort_by_key(|access| access.offset);
    }

    /// The loads, stores, atomics and calls that go to it, by offset and then in module order.
    pub fn accesses(&self) -> &[Use] {
        &self.accesses
    }

    /// The instructions, relocations and stack limits that take its address.
    pub fn references(&self) -> &[Site] {
        &self.references
    }

    /// For writable data, the plain calls of `memcpy`, `memmove` and `memset` that get its address: as
    /// a [`UseKind::Load`] or [`UseKind::Store`] of size 0. Such a call may return the address too.
    pub fn copies(&self) -> &[Use] {
        &self.copies
    }

    /// The accesses that start at `offset`.
    pub fn field(&self, offset: i64) -> &[Use] {
        let first = self.accesses.partition_point(|access| access.offset < Some(offset));
        let rest = &self.accesses[first..];
        &rest[..rest.partition_point(|access| access.offset == Some(offset))]
    }

    /// The accesses grouped by offset, with those whose offset varies first.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let groups = self.accesses.chunk_by(|a, b| a.offset == b.offset);
        groups.map(|accesses| Field { offset: accesses[0].offset, accesses })
    }

    /// Why there may be accesses besides those listed. Comparing an address does not let it escape.
    pub fn escape(&self) -> Option<Escape> {
        self.escape
    }

    /// Whether anything, listed or not, may read it.
    pub fn is_read(&self) -> bool {
        self.has_reads || self.escape.is_some()
    }

    /// Whether anything, listed or not, may write it.
    pub fn is_written(&self) -> bool {
        self.has_writes || (self.escape.is_some() && !self.is_immutable)
    }

    /// Whether its only uses, inside the module or out, are its accesses of the kind [`UseKind::Call`].
    pub fn is_only_called(&self) -> bool {
        self.escape.is_none() && self.references.is_empty() && !self.has_other_than_calls
    }
}
