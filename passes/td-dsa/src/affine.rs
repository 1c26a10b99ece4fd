//! Alias answers that need no graph. Each address is a sum of scaled atoms and a constant; two with
//! the same atoms are a known distance apart, and two in different named objects never meet.

use clipo_analysis::{
    Access, Affine, Arithmetic, Base, Cfg, StridedInterval, call_returns_twice, int_constant,
    model_of_call, returns_twice,
};
use clipo_ir::{Assumption, Body, Call, Callee, Position, Symbol, Symbols};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::{
    ArgumentPurpose, Function, Inst, InstructionData, Opcode, Type, Value,
};
use rustc_hash::FxHashMap;

use crate::bounds::ObjectBounds;

/// A sum of more atoms than this is an atom itself.
const MAX_TERMS: usize = 4;
/// Sums have this width on any target. A distance is cut to the width of a pointer at the end.
const BITS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Atom(u32);
entity_impl!(Atom, "atom");

/// What makes atoms that different instructions compute the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    Named(Base),
    Extension(Opcode, Value),
}

/// What an atom is the address of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// Nothing: it cannot carry an address.
    Number,
    /// A slot or an allocation of this activation.
    Fresh,
    /// A function or data object that nothing can replace.
    Static,
    /// Something that was there before this activation.
    Parameter,
    Any,
}

#[derive(Clone, Copy, Debug)]
struct AtomFacts {
    kind: Kind,
    interval: StridedInterval,
    /// It has one value for a whole activation.
    is_invariant: bool,
    bounds: ObjectBounds,
    /// The distances from it of the first and the end of the bytes that are sure to be accessed.
    touched: Option<(i64, i64)>,
}

type Sum = Affine<Atom>;

/// The exprs of one function's values of pointer type.
#[derive(Debug)]
pub(crate) struct AffineExprs {
    atoms: PrimaryMap<Atom, AtomFacts>,
    exprs: SecondaryMap<Value, Option<Sum>>,
    pointer: Type,
    may_wrap: bool,
}

/// The atom of a sum that is that atom plus a constant.
fn only_atom(sum: &Sum) -> Option<Atom> {
    let mut terms = sum.scaled_atoms();
    let (&atom, factor) = terms.next()?;
    (factor == 1 && terms.next().is_none()).then_some(atom)
}

/// The pass that gives each value its sum.
struct Builder<'a> {
    exprs: AffineExprs,
    body: &'a Body,
    symbols: &'a Symbols,
    arithmetic: &'a Arithmetic,
    known: FxHashMap<Identity, Atom>,
    /// The atoms that stand for instructions in several blocks, of which only some may run.
    extensions: EntitySet<Atom>,
    /// The current block runs at most once in an activation.
    runs_once: bool,
    /// The first atom since the last point where control could have stopped or turned off.
    stretch_start: Atom,
}

impl Builder<'_> {
    fn add_atom(&mut self, value: Value, kind: Kind, bounds: ObjectBounds) -> Atom {
        self.exprs.atoms.push(AtomFacts {
            kind: if self.arithmetic.may_carry(value) { kind } else { Kind::Number },
            interval: self.arithmetic.interval(value),
            is_invariant: self.runs_once || kind == Kind::Parameter,
            bounds,
            touched: None,
        })
    }

    fn add_param(&mut self, param: Value, kind: Kind, bounds: ObjectBounds) {
        if self.body.func().dfg.value_type(param) == self.exprs.pointer {
            let atom = self.add_atom(param, kind, bounds);
            self.exprs.exprs[param] = Some(Sum::atom(atom, BITS));
        }
    }

    fn visit(&mut self, inst: Inst) {
        let func = self.body.func();
        let opcode = func.dfg.insts[inst].opcode();
        match Access::of(func, inst) {
            Some(access) if access.flags.notrap() && !access.ty.is_dynamic_vector() => {
                self.touch(access)
            }
            None if !opcode.is_call() && !opcode.can_trap() && !opcode.other_side_effects() => {}
            _ => self.stretch_start = self.exprs.atoms.next_key(),
        }
        for &result in func.dfg.inst_results(inst) {
            if func.dfg.value_type(result) == self.exprs.pointer {
                let sum = self.exprs.combine(func, inst, self.arithmetic.interval(result));
                self.exprs.exprs[result] =
                    Some(sum.unwrap_or_else(|| self.atom_expr(inst, result)));
            }
        }
    }

    /// Notes an access that is sure to follow the definition of its base.
    fn touch(&mut self, access: Access) {
        if let Some(sum) = &self.exprs.exprs[access.address]
            && let Some(atom) = only_atom(sum)
            && atom >= self.stretch_start
            && !self.extensions.contains(atom)
            && let Ok(start) = i32::try_from(sum.offset().wrapping_add(access.offset))
        {
            let start = i64::from(start);
            let touched = &mut self.exprs.atoms[atom].touched;
            // A word may overhang the end of its object, so only its first byte counts.
            let end = start + 1;
            *touched =
                Some(touched.map_or((start, end), |(low, high)| (low.min(start), high.max(end))));
        }
    }

    fn atom_expr(&mut self, inst: Inst, result: Value) -> Sum {
        let body = self.body;
        let symbols = self.symbols;
        let dfg = &self.body.func().dfg;
        let allocates = || match (model_of_call(symbols, body, inst), body.call(inst)) {
            (Some(model), _) => model.allocates().is_some(),
            (None, Some(Call { callee: Callee::Direct(callee), .. })) => {
                symbols.attributes(callee, Position::Result(0)).noalias
            }
            _ => false,
        };
        let (base, kind, offset) = match (dfg.insts[inst], body.address_taken(inst)) {
            (InstructionData::StackAddr { stack_slot, offset, .. }, _) => {
                (Base::Slot(stack_slot), Kind::Fresh, offset.into())
            }
            (_, Some((symbol, offset))) => (
                Base::Symbol(symbol),
                if symbols.is_exact(symbol) { Kind::Static } else { Kind::Any },
                offset,
            ),
            _ if result == dfg.first_result(inst) && allocates() => {
                (Base::Value(result), Kind::Fresh, 0)
            }
            _ => (Base::Value(result), Kind::Any, 0),
        };
        let identity = match (base, dfg.insts[inst]) {
            (
                Base::Value(_),
                InstructionData::Unary {
                    opcode: opcode @ (Opcode::Uextend | Opcode::Sextend),
                    arg,
                },
            ) => Some(Identity::Extension(opcode, dfg.resolve_aliases(arg))),
            (Base::Value(_), _) => None,
            _ => Some(Identity::Named(base)),
        };
        let atom =
            identity.and_then(|identity| self.known.get(&identity).copied()).unwrap_or_else(|| {
                let bounds = if kind == Kind::Any {
                    ObjectBounds::UNBOUNDED
                } else {
                    ObjectBounds::of(base, body, symbols)
                };
                let atom = self.add_atom(result, kind, bounds);
                self.known.extend(identity.map(|identity| (identity, atom)));
                atom
            });
        if matches!(identity, Some(Identity::Extension(..))) {
            self.extensions.insert(atom);
        }
        let is_invariant = &mut self.exprs.atoms[atom].is_invariant;
        *is_invariant =
            matches!(identity, Some(Identity::Named(_))) || *is_invariant && self.runs_once;
        &Sum::atom(atom, BITS) + offset
    }
}

impl AffineExprs {
    pub(crate) fn new(
        function: Symbol,
        body: &Body,
        symbols: &Symbols,
        bounds_of_parameter: impl Fn(Value) -> ObjectBounds,
    ) -> Self {
        let func = body.func();
        let pointer = symbols.target().pointer_type();
        let arithmetic = Arithmetic::of(symbols, function, body);
        let cfg = Cfg::of(body);
        // After a second return of `setjmp`, any block may run again.
        let reruns = body.hazards().calls_setjmp
            || body.declared_symbols().any(|callee| returns_twice(symbols, callee))
                && body.insts().any(|inst| call_returns_twice(symbols, body, inst));
        let mut exprs = SecondaryMap::new();
        exprs.resize(func.dfg.num_values());
        let mut builder = Builder {
            exprs: Self {
                atoms: PrimaryMap::new(),
                exprs,
                pointer,
                may_wrap: !symbols.assumes(Assumption::NoIndexWrap),
            },
            body,
            symbols,
            arithmetic: &arithmetic,
            known: FxHashMap::default(),
            extensions: EntitySet::new(),
            runs_once: true,
            stretch_start: Atom(0),
        };
        for (&param, abi) in body.params().iter().zip(&func.signature.params) {
            let is_copy = matches!(abi.purpose, ArgumentPurpose::StructArgument(_));
            builder.add_param(
                param,
                if is_copy { Kind::Fresh } else { Kind::Parameter },
                bounds_of_parameter(param),
            );
        }
        for (index, &param) in (0..).zip(body.params()) {
            let size = symbols.attributes(function, Position::Param(index)).dereferenceable;
            if let Some(atom) = builder.exprs.exprs[param].as_ref().and_then(only_atom)
                && size > 0
            {
                builder.exprs.atoms[atom].touched = Some((0, size.into()));
            }
        }
        for (position, &block) in arithmetic.blocks().iter().enumerate() {
            builder.runs_once = !reruns && !cfg.may_repeat(block);
            if position != 0 {
                builder.stretch_start = builder.exprs.atoms.next_key();
                func.dfg.block_params(block).iter().for_each(|&param| {
                    builder.add_param(param, Kind::Any, ObjectBounds::UNBOUNDED)
                });
            }
            func.layout.block_insts(block).for_each(|inst| builder.visit(inst));
        }
        builder.exprs
    }

    fn combine(&self, func: &Function, inst: Inst, interval: StridedInterval) -> Option<Sum> {
        if let Some(constant) = interval.as_constant() {
            return Some(Sum::constant(constant, BITS));
        }
        let InstructionData::Binary { opcode, args } = func.dfg.insts[inst] else { return None };
        let [a, b] = args.map(|arg| func.dfg.resolve_aliases(arg));
        let expr = |value: Value| self.exprs[value].as_ref();
        let constant = |value| expr(value)?.as_signed();
        // A large factor is a hash, which wraps.
        let scaled = |value, factor: i64| {
            expr(value).filter(|_| factor.unsigned_abs() < 1 << 24).map(|sum| sum * factor)
        };
        let sum = match opcode {
            Opcode::Iadd => Some(expr(a)? + expr(b)?),
            Opcode::Isub => Some(expr(a)? - expr(b)?),
            Opcode::Imul => {
                constant(b).map_or_else(|| scaled(b, constant(a)?), |factor| scaled(a, factor))
            }
            Opcode::Ishl => {
                scaled(a, 1 << (int_constant(func, b)? & i64::from(self.pointer.bits() - 1)))
            }
            _ => None,
        };
        sum.filter(|sum| sum.scaled_atoms().len() <= MAX_TERMS)
    }

    /// The one atom that gives an address its object.
    fn base(&self, expr: &Sum) -> Option<(Atom, Kind)> {
        let mut carriers =
            expr.scaled_atoms().filter(|&(&atom, _)| self.atoms[atom].kind != Kind::Number);
        match (carriers.next()?, carriers.next()) {
            ((&atom, 1), None) => Some((atom, self.atoms[atom].kind)),
            _ => None,
        }
    }

    /// Whether `a` and `b` may be in one object, with `b - a` a distance that `is_near`.
    pub(crate) fn may_meet(
        &self,
        a: Value,
        b: Value,
        is_near: impl Fn(StridedInterval) -> bool,
    ) -> bool {
        let (Some(a), Some(b)) = (&self.exprs[a], &self.exprs[b]) else { return true };
        let Some(((a_base, a_kind), (b_base, b_kind))) = self.base(a).zip(self.base(b)) else {
            return true;
        };
        // What this activation makes cannot be what it was given, nor any other named object.
        let are_distinct = matches!(
            (a_kind, b_kind),
            (Kind::Fresh | Kind::Static, Kind::Fresh | Kind::Static)
                | (Kind::Fresh, Kind::Parameter)
                | (Kind::Parameter, Kind::Fresh)
        );
        if a_base == b_base || are_distinct {
            return a_base == b_base;
        }
        let rest = |expr: &Sum, base| {
            let indices = expr.scaled_atoms().filter(|&(&atom, _)| atom != base);
            indices.fold(StridedInterval::constant(expr.offset()), |sum, (&atom, scale)| {
                sum.plus(self.atoms[atom].interval.times(scale))
            })
        };
        // What one base surely touches must fit in the bounds round the other.
        let fits = |host: Atom, guest: Atom, sign| {
            let (bounds, Some((low, high))) = (self.atoms[host].bounds, self.atoms[guest].touched)
            else {
                return true;
            };
            let least = -bounds.before - low;
            // Accesses that seem not to fit may be what the program does, so then only the first counts.
            let most = if bounds.after - high < least {
                bounds.after - low - 1
            } else {
                bounds.after - high
            };
            let between_bases = || {
                StridedInterval::up_to((most - least) as u64, 1)
                    .plus(StridedInterval::constant(least))
                    .times(sign)
            };
            let between = || between_bases().plus(rest(b, b_base)).plus(rest(a, a_base).times(-1));
            bounds == ObjectBounds::UNBOUNDED || least > most || is_near(self.wrapped(between()))
        };
        fits(a_base, b_base, 1) && fits(b_base, a_base, -1)
    }

    /// A distance as the machine's addresses, which may be narrow, have it.
    fn wrapped(&self, distance: StridedInterval) -> StridedInterval {
        if distance.span.is_some() {
            distance.extended(self.pointer.bits(), true)
        } else if self.may_wrap {
            distance.wrapped()
        } else {
            distance
        }
    }

    /// What `b - a` may be, at one moment or with each taken at any moment.
    pub(crate) fn distance(&self, a: Value, b: Value, at_one_moment: bool) -> StridedInterval {
        let (Some(a), Some(b)) = (&self.exprs[a], &self.exprs[b]) else {
            return StridedInterval::ANY;
        };
        let scale_in = |expr: &Sum, atom: Atom| {
            let cancels = at_one_moment || self.atoms[atom].is_invariant;
            expr.scaled_atoms()
                .find(|&(&other, _)| cancels && other == atom)
                .map(|(_, scale)| scale)
        };
        let of_b = b
            .scaled_atoms()
            .map(|(&atom, scale)| (atom, scale.wrapping_sub(scale_in(a, atom).unwrap_or(0))));
        let of_a = a.scaled_atoms().filter(|&(&atom, _)| scale_in(b, atom).is_none());
        let terms = of_b.chain(of_a.map(|(&atom, scale)| (atom, scale.wrapping_neg())));
        let offset = StridedInterval::constant(b.offset().wrapping_sub(a.offset()))
            .extended(self.pointer.bits(), true);
        let distance = terms
            .fold(offset, |sum, (atom, scale)| sum.plus(self.atoms[atom].interval.times(scale)));
        self.wrapped(distance)
    }
}
