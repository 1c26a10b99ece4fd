//! Answers that rest on what the front end says of one function: the type tags and alias regions of its
//! accesses, and its `noalias` parameters.

use clipo_analysis::{
    Access, Arithmetic, LibraryCall, Location, ModRef, for_each_resolved_operand,
    has_foreign_regions, is_own_region,
};
use clipo_ir::{Body, Position, Symbol, Symbols, TypeTag};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AliasRegion, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

/// How often addresses are followed round loops before the parameters are given up.
const MAX_ROUNDS: usize = 8;

/// A bit for each of a function's first 32 parameters.
type Params = u32;

/// What holds for every access of one location.
#[derive(Clone, Debug)]
struct AccessFacts {
    tag: Option<TypeTag>,
    region: Option<AliasRegion>,
    /// This one holds if it does for any.
    writes: bool,
}

/// Which `noalias` parameters a value is computed from.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Basis {
    surely: Params,
    perhaps: Params,
}

#[derive(Debug, Default)]
pub(crate) struct Promises {
    accesses: FxHashMap<Location, AccessFacts>,
    bases: SecondaryMap<Value, Option<Basis>>,
    readonly: Params,
    /// Those that the function stores or hands to a call.
    captured: Params,
}

impl Promises {
    pub(crate) fn of(symbols: &Symbols, function: Symbol, body: &Body) -> Self {
        let mut this = Self::default();
        let mut noalias = 0;
        for index in 0..Params::BITS.min(body.params().len() as u32) {
            let attributes = symbols.attributes(function, Position::Param(index));
            noalias |= Params::from(attributes.noalias) << index;
            this.readonly |= Params::from(attributes.readonly) << index;
        }
        if noalias != 0 {
            this.follow_params(body, &Arithmetic::of(symbols, function, body), noalias);
        }
        if noalias != 0 || body.has_type_tags() || has_foreign_regions(body.func()) {
            this.gather_accesses(symbols, body);
        }
        this
    }

    fn gather_accesses(&mut self, symbols: &Symbols, body: &Body) {
        let func = body.func();
        let mut copied = Vec::new();
        for inst in body.insts() {
            match LibraryCall::of(symbols, body, inst) {
                Some(LibraryCall::Copy { to, from, .. }) => copied.extend([to, from]),
                Some(LibraryCall::Fill { to, .. }) => copied.push(to),
                _ => {}
            }
            let Some(access) = Access::of(func, inst) else { continue };
            let own = AccessFacts {
                tag: body.type_tag(inst).cloned(),
                region: access.flags.alias_region().filter(|&region| !is_own_region(func, region)),
                writes: access.writes(),
            };
            let all = self.accesses.entry(access.into()).or_insert_with(|| own.clone());
            all.tag = all.tag.as_ref().zip(own.tag).and_then(|(a, b)| a.common_ancestor(&b));
            all.region = all.region.filter(|_| all.region == own.region);
            all.writes |= own.writes;
        }
        // A question about the bytes of a copy must not get the answer for a typed access of them.
        copied.sort_unstable();
        for (location, facts) in &mut self.accesses {
            if location.offset == 0 && copied.binary_search(&location.address).is_ok() {
                facts.tag = None;
                facts.region = None;
            }
        }
    }

    fn follow_params(&mut self, body: &Body, arithmetic: &Arithmetic, noalias: Params) {
        let func = body.func();
        for (index, &param) in (0..).zip(body.params()) {
            let own = noalias & Params::checked_shl(1, index).unwrap_or(0);
            self.bases[param] = Some(Basis { surely: own, perhaps: own });
        }
        for _ in 0..MAX_ROUNDS {
            let captured = self.captured;
            let mut changed = false;
            for (position, &block) in arithmetic.blocks().iter().enumerate() {
                for &param in func.dfg.block_params(block).iter().filter(|_| position != 0) {
                    // An argument that has not been met yet is taken to agree, until the next round.
                    let args =
                        arithmetic.arguments(param).filter_map(|(arg, _)| match arg.as_value() {
                            Some(value) => self.bases[value],
                            None => Some(self.foreign()),
                        });
                    let basis = args.reduce(Basis::or);
                    changed |= std::mem::replace(&mut self.bases[param], basis) != basis;
                }
                func.layout.block_insts(block).for_each(|inst| self.visit(body, inst));
            }
            if !changed && captured == self.captured {
                return;
            }
        }
        self.bases.clear();
    }

    /// The basis of a value from memory or from a call.
    fn foreign(&self) -> Basis {
        Basis { surely: 0, perhaps: self.captured }
    }

    fn visit(&mut self, body: &Body, inst: Inst) {
        let func = body.func();
        let opcode = func.dfg.insts[inst].opcode();
        let foreign = self.foreign();
        let bases = &self.bases;
        let of = |value: Value| bases[func.dfg.resolve_aliases(value)].unwrap_or(foreign);
        let basis = match (opcode, Arithmetic::sources(func, inst)) {
            (Opcode::Select, Some(&[a, b])) => of(a).or(of(b)),
            (Opcode::Iadd, Some(&[a, b])) => {
                // `p + (q - p)` is in the object of `q`.
                let [a, b] = [a, b].map(of);
                Basis { surely: a.surely & !b.perhaps | b.surely & !a.perhaps, ..a.or(b) }
            }
            (Opcode::Isub, Some(&[a, b])) => {
                Basis { surely: of(a).surely & !of(b).perhaps, ..of(a).or(of(b)) }
            }
            (_, Some(sources)) => {
                Basis { surely: 0, perhaps: sources.iter().fold(0, |all, &v| all | of(v).perhaps) }
            }
            (Opcode::StackAddr | Opcode::SymbolValue | Opcode::TlsValue, _) => {
                Basis { surely: 0, perhaps: 0 }
            }
            (Opcode::Jump | Opcode::Brif | Opcode::BrTable | Opcode::Return, _) => return,
            _ => {
                match Access::of(func, inst) {
                    Some(access) => {
                        self.captured |= access.stored.map_or(0, |value| of(value).perhaps)
                    }
                    None => for_each_resolved_operand(func, inst, |value| {
                        self.captured |= of(value).perhaps
                    }),
                }
                foreign
            }
        };
        func.dfg.inst_results(inst).iter().for_each(|&result| self.bases[result] = Some(basis));
    }

    /// The `noalias` parameters that `address` is surely computed from.
    fn owners(&self, address: Value) -> Params {
        self.bases[address].map_or(0, |basis| basis.surely)
    }

    /// Whether accesses of `a` and of `b` are promised never to share a byte in one activation.
    pub(crate) fn keep_apart(&self, a: Location, b: Location) -> bool {
        let Some((own, other)) = self.accesses.get(&a).zip(self.accesses.get(&b)) else {
            return false;
        };
        let excludes = |a: Location, b: Location| {
            self.bases[b.address].is_some_and(|basis| self.owners(a.address) & !basis.perhaps != 0)
        };
        own.tag.as_ref().zip(other.tag.as_ref()).is_some_and(|(a, b)| !a.may_alias(b))
            || own.region.zip(other.region).is_some_and(|(a, b)| a != b)
            || (own.writes || other.writes) && (excludes(a, b) || excludes(b, a))
    }

    /// The most that any call, or any other thread, may do to an accessed `location`.
    pub(crate) fn limit_on_others(&self, location: Location) -> ModRef {
        let Some(facts) = self.accesses.get(&location) else { return ModRef::BOTH };
        let owners = self.owners(location.address);
        let is_private = owners & !self.captured != 0;
        ModRef {
            modifies: !is_private && owners & self.readonly == 0,
            reads: !(is_private && facts.writes),
        }
    }
}

impl Basis {
    /// That of a value which is one of two.
    fn or(self, other: Self) -> Self {
        Self { surely: self.surely & other.surely, perhaps: self.perhaps | other.perhaps }
    }
}
