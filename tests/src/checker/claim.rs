//! What an analysis may claim, and a run refute.

use clipo::ir::{Module, Symbol};
use clipo::td_dsa::Location;
use cranelift_codegen::entity::entity_impl;
use cranelift_codegen::ir::{Inst, Value};

use super::Trace;

/// The number of a [`Site`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u32);
entity_impl!(SiteId, "site");

/// A point of the program that has a probe.
#[derive(Clone, Debug)]
pub struct Site {
    /// The function that it is in.
    pub function: Symbol,
    /// The access or the call. A parameter has none.
    pub inst: Option<Inst>,
    /// What an access touches, or else the callee, parameter or result that the probe looks at.
    pub location: Option<Location>,
    pub(super) probe: super::probes::Probe,
    /// The function is unknown code: an import, or a body that the linker may replace.
    pub(super) is_foreign: bool,
    /// The nearest loop header above. Once control passes that again, the site's last run is stale.
    pub(super) header: Option<SiteId>,
}

impl Site {
    pub(super) fn value(&self) -> Option<Value> {
        self.location.map(|location| location.address)
    }
}

/// What is done to memory. To free is to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Touch {
    /// It is read.
    Read,
    /// It is written.
    Write,
}

/// A claim about all runs of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Claim {
    /// Two accesses never overlap, with their addresses as they stand at one moment.
    NoAlias(SiteId, SiteId),
    /// They never overlap in one activation.
    NoAliasAcrossLoops(SiteId, SiteId),
    /// They always start at the same byte.
    MustAlias(SiteId, SiteId),
    /// Two values of one function never point into one object.
    DistinctObjects(SiteId, SiteId),
    /// A call does not do this to the location of an access.
    CallSpares(SiteId, SiteId, Touch),
    /// A call does not free what a value points to.
    NeverFrees(SiteId, SiteId),
    /// A call does not do this to any memory that is older than the call.
    NoEffect(SiteId, Touch),
    /// A function does not do this to a data object.
    SparesData(Symbol, Symbol, Touch),
    /// A function does not do this to the object that one of its values points to.
    SparesPointee(SiteId, Touch),
    /// An indirect call does not go to this symbol, or to an address that the module has no name for.
    NotCallee(SiteId, Option<Symbol>),
    /// Unknown code never reaches what a value points to.
    NoEscape(SiteId),
    /// Unknown code never uses a function or data object.
    NoSymbolEscape(Symbol),
    /// The C library never calls a function.
    NoCallback(Symbol),
    /// What a value points to is used only during one activation.
    StaysInFrame(SiteId),
    /// No address into what a value points to is held in memory.
    NeverStored(SiteId),
    /// Only the module's own store instructions write what a value points to.
    OnlyStoresWrite(SiteId),
    /// What a value points to is never zeroed by the library.
    NeverZeroed(SiteId),
    /// What a value points to never starts out uninitialized.
    BornInitialized(SiteId),
    /// The second access never lies this many bytes after the first in one object, in any functions.
    NeverApartBy(SiteId, SiteId, i64),
    /// An access is never at this offset in a data object.
    NeverInData(SiteId, Symbol, i64),
    /// A parameter or a result is never null. Only a front end says this.
    NonNull(SiteId),
    /// It always has as many bytes as its front end says.
    Dereferenceable(SiteId),
}

impl Claim {
    /// The kind of query that would make the claim.
    pub fn kind(self) -> &'static str {
        match self {
            Self::NoAlias(..) => "no alias",
            Self::NoAliasAcrossLoops(..) => "no alias across loops",
            Self::MustAlias(..) => "must alias",
            Self::DistinctObjects(..) => "distinct objects",
            Self::CallSpares(..) => "modref of a call",
            Self::NeverFrees(..) => "never freed by a call",
            Self::BornInitialized(_) => "initialized class",
            Self::NoEffect(..) => "effects of a call",
            Self::SparesData(..) => "modref of data",
            Self::SparesPointee(..) => "modref of a pointee",
            Self::NotCallee(..) => "callees",
            Self::NoEscape(_) => "no escape",
            Self::NoSymbolEscape(_) => "no escape of a symbol",
            Self::NoCallback(_) => "no callback",
            Self::StaysInFrame(_) => "stays in its frame",
            Self::NeverStored(_) => "never stored",
            Self::OnlyStoresWrite(_) => "closed class",
            Self::NeverZeroed(_) => "class without zeros",
            Self::NeverApartBy(..) => "place in a class",
            Self::NeverInData(..) => "data of a class",
            Self::NonNull(_) => "nonnull",
            Self::Dereferenceable(_) => "dereferenceable",
        }
    }

    /// The sites that it speaks of.
    pub(super) fn sites(self) -> impl Iterator<Item = SiteId> {
        use Claim::*;
        let sites = match self {
            NeverFrees(a, b) | NoAlias(a, b) | NoAliasAcrossLoops(a, b) | MustAlias(a, b) => {
                [Some(a), Some(b)]
            }
            DistinctObjects(a, b) | CallSpares(a, b, _) | NeverApartBy(a, b, _) => {
                [Some(a), Some(b)]
            }
            NoEffect(a, _) | SparesPointee(a, _) | NotCallee(a, _) | NoEscape(a) => [Some(a), None],
            StaysInFrame(a) | NeverStored(a) | OnlyStoresWrite(a) => [Some(a), None],
            BornInitialized(a) | NeverZeroed(a) | NeverInData(a, ..) => [Some(a), None],
            NonNull(a) | Dereferenceable(a) => [Some(a), None],
            SparesData(..) | NoSymbolEscape(_) | NoCallback(_) => [None, None],
        };
        sites.into_iter().flatten()
    }

    pub(super) fn describe(self, trace: &Trace, module: &Module) -> String {
        use Claim::*;
        let name = |symbol: Symbol| match module.symbols().iter().any(|known| known == symbol) {
            true => module.symbols().name(symbol).to_string(),
            false => "outside code".into(),
        };
        let event = match self {
            CallSpares(.., touch) | NoEffect(_, touch) | SparesPointee(_, touch) => {
                format!(" ({touch:?})")
            }
            SparesData(function, data, touch) => {
                format!(" ({touch:?} of {} by {})", name(data), name(function))
            }
            NotCallee(_, Some(symbol)) | NoSymbolEscape(symbol) | NoCallback(symbol) => {
                format!(" ({})", name(symbol))
            }
            NeverApartBy(.., bytes) => format!(" ({bytes} bytes apart)"),
            NeverInData(_, data, offset) => format!(" ({}+{offset})", name(data)),
            _ => String::new(),
        };
        let sites = self.sites().map(|site| format!("\n    {}", trace.site(site).describe(module)));
        format!("the run refutes `{}`{event}{}", self.kind(), sites.collect::<String>())
    }
}

impl Site {
    /// The place, the function and the instruction or parameter.
    pub fn describe(&self, module: &Module) -> String {
        let Some(body) = module.body(self.function) else { return "outside code".into() };
        let place = body.place(self.inst).map_or_else(String::new, |place| format!("{place}: "));
        let code = match (self.inst, self.value()) {
            (Some(inst), _) => body.func().dfg.display_inst(inst).to_string(),
            (None, value) => format!("parameter {value:?}"),
        };
        format!("{place}in {}: {code}", module.symbols().name(self.function))
    }
}
