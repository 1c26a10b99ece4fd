//! The one interface for questions about memory. A rewrite asks [`Aliasing`], and names no provider.

use std::ops::Deref;

use clipo_ir::{Body, FunctionEditor, Symbol, Symbols, Visibility};
use cranelift_codegen::ir::{Block, Function, Inst, MemFlagsData, Value};

use super::visibility::classify;
use super::{Access, AffineAddress, Alias, Base, Location, ModRef};
use crate::control::Cfg;
use crate::effects::Effects;

/// What a points-to analysis knows of one function. Each default is the conservative answer.
pub trait AliasProvider {
    /// Whether two locations overlap, with their values as they stand at one moment.
    fn alias(&self, _a: Location, _b: Location) -> Alias {
        Alias::May
    }

    /// Whether they overlap at any two moments of one activation, as on different iterations of a loop.
    fn alias_across_loops(&self, _a: Location, _b: Location) -> Alias {
        Alias::May
    }

    /// A number for each location, such that two with different numbers never overlap.
    fn partition(&self, locations: &[Location]) -> Vec<u32> {
        vec![0; locations.len()]
    }

    /// What the callee of `call` may do to `location` before it returns or unwinds.
    fn modref(&self, _call: Inst, _location: Location) -> ModRef {
        ModRef::BOTH
    }

    /// What it may do to any memory that outlives the call.
    fn effects(&self, _call: Inst) -> ModRef {
        ModRef::BOTH
    }

    /// Whether it may free or resize what `value` points to.
    fn may_free(&self, _call: Inst, _value: Value) -> bool {
        true
    }

    /// Whether anything but this activation and its calls may reach what `value` points to.
    fn outlives_frame(&self, _value: Value) -> bool {
        true
    }

    /// Whether another thread, a signal handler or a device may touch it meanwhile.
    fn is_concurrent(&self, _value: Value) -> bool {
        true
    }

    /// Whether it surely points into a stack slot or an allocation, which can be written.
    fn is_allocated(&self, _value: Value) -> bool {
        false
    }

    /// Whether an address into it may be held in memory.
    fn is_stored(&self, _value: Value) -> bool {
        true
    }

    /// Whether `a` and `b` may point into one object, or hold pieces of its address.
    fn same_object(&self, _a: Value, _b: Value) -> bool {
        true
    }
}

impl AliasProvider for () {}

/// An analysis of a module that has an [`AliasProvider`] for each function. `()` knows nothing.
pub trait AliasSource: Send + Sync {
    /// The provider for `function`. It may be kept while `body` is edited, and then knows nothing of
    /// what is new.
    fn provider<'a>(
        &'a self,
        symbols: &Symbols,
        function: Symbol,
        body: &Body,
    ) -> Box<dyn AliasProvider + 'a>;

    /// The class of the memory that `address`, a value of `function`, points to.
    fn visibility(&self, _function: Symbol, _body: &Body, _address: Value) -> Visibility {
        Visibility::Unknown
    }
}

impl AliasSource for () {
    fn provider<'a>(&'a self, _: &Symbols, _: Symbol, _: &Body) -> Box<dyn AliasProvider + 'a> {
        Box::new(())
    }
}

/// The bytes of an access, with what the function's own code says of them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// The bytes, as a provider knows them.
    pub location: Location,
    /// Where they start.
    pub address: AffineAddress,
    /// The slot or data object that they are known to lie in.
    pub object: Option<Base>,
    /// The flags of the access, with the front end's alias region.
    pub flags: MemFlagsData,
    /// Who can tell how often the access happens.
    pub visibility: Visibility,
}

impl Footprint {
    /// That of `access`.
    pub fn of(symbols: &Symbols, body: &Body, access: Access) -> Self {
        let address = AffineAddress::of(body, access.address, access.offset);
        Self {
            location: access.into(),
            address,
            object: address.object(symbols, body.func(), access.size),
            flags: access.flags,
            visibility: classify(symbols, body, access, || address),
        }
    }

    /// Takes the address apart again, if a value that it was computed from has since been replaced.
    pub fn refresh(&mut self, symbols: &Symbols, body: &Body) {
        if self.address.values().any(|value| body.func().dfg.value_is_alias(value)) {
            self.address = AffineAddress::of(body, self.location.address, self.location.offset);
            self.object = self.address.object(symbols, body.func(), self.location.size);
        }
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        let regions = self.flags.alias_region().zip(other.flags.alias_region());
        self.object.zip(other.object).is_some_and(|(a, b)| a != b)
            || regions.is_some_and(|(a, b)| a != b)
    }
}

/// Answers about one function's memory, from its own code, from the front end's facts and from a
/// provider. The provider's own questions are reached through `Deref`.
pub struct Aliasing<'a> {
    symbols: &'a Symbols,
    provider: Box<dyn AliasProvider + 'a>,
}

impl<'a> Deref for Aliasing<'a> {
    type Target = dyn AliasProvider + 'a;

    fn deref(&self) -> &Self::Target {
        &*self.provider
    }
}

impl<'a> Aliasing<'a> {
    /// The answers for the function of `editor`. They cost a pass over it, and may be kept while it
    /// is edited.
    pub fn of<'m: 'a>(source: &'a dyn AliasSource, editor: &FunctionEditor<'m>) -> Self {
        let symbols = editor.symbols();
        Self { symbols, provider: source.provider(symbols, editor.symbol(), editor.body()) }
    }

    /// Whether two accesses may share a byte, provided that no value of either address is defined
    /// again between them.
    pub fn may_overlap(&self, a: &Footprint, b: &Footprint) -> bool {
        match a.address.distance_to(b.address) {
            Some(distance) => {
                (1 - i64::from(b.location.size)..i64::from(a.location.size)).contains(&distance)
            }
            None => !a.is_apart_from(b) && self.alias(a.location, b.location) != Alias::No,
        }
    }

    /// Whether they may share a byte on any two iterations of a loop.
    pub fn may_ever_overlap(&self, a: &Footprint, b: &Footprint) -> bool {
        !a.is_apart_from(b) && self.alias_across_loops(a.location, b.location) != Alias::No
    }

    /// Whether any run of `inst` may change the bytes of `target`. A call may synchronize with a
    /// thread that writes them, so it leaves alone only what no such thread can reach.
    pub fn may_write(&self, body: &Body, inst: Inst, target: &Footprint) -> bool {
        let effects = Effects::of(body.func(), inst);
        if body.call(inst).is_some() {
            return self.is_concurrent(target.location.address)
                || self.modref(inst, target.location).modifies;
        }
        let overlaps =
            |store| self.may_ever_overlap(target, &Footprint::of(self.symbols, body, store));
        effects.contains(Effects::SYNCHRONIZES)
            || effects.contains(Effects::WRITES)
                && Access::of(body.func(), inst).is_none_or(overlaps)
    }

    /// Whether an access in `block` must happen on each iteration of the loops round it, since its
    /// memory is not [private](Visibility::Private).
    pub fn may_be_volatile(
        &self,
        _func: &Function,
        cfg: &Cfg,
        block: Block,
        access: &Footprint,
    ) -> bool {
        cfg.may_repeat(block) && access.visibility != Visibility::Private
    }
}
