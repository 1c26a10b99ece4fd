//! Alias answers that need no graph. Each address is a sum of scaled atoms and a constant; two with
//! the same atoms are a known distance apart, and two in different named objects never meet.

use clipo_ir::{Body, Callee, Symbol, Symbols};
use clipo_memory::{Arithmetic, Steps, int_constant, model_of_call, returns_twice};
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, Function, Inst, InstructionData, Opcode, StackSlot, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// A sum of more atoms than this is an atom itself.
const MAX_TERMS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Atom(u32);
entity_impl!(Atom, "atom");

/// What makes atoms that different instructions compute the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    Slot(StackSlot),
    Symbol(Symbol),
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
    steps: Steps,
    /// It has one value for a whole activation.
    is_invariant: bool,
}

#[derive(Clone, Debug)]
struct Form {
    offset: i64,
    terms: SmallVec<[(Atom, i64); 2]>,
}

/// The forms of one function's values of pointer type.
#[derive(Debug)]
pub(crate) struct Forms {
    atoms: PrimaryMap<Atom, AtomFacts>,
    forms: SecondaryMap<Value, Option<Form>>,
    pointer: Type,
}

impl Form {
    fn plus(&self, other: &Self, factor: i64) -> Option<Self> {
        let mut sum = Self {
            offset: self.offset.wrapping_add(other.offset.wrapping_mul(factor)),
            ..self.clone()
        };
        for &(atom, scale) in &other.terms {
            let scale = scale.checked_mul(factor)?;
            match sum.terms.iter_mut().find(|(known, _)| *known == atom) {
                Some((_, total)) => *total = total.checked_add(scale)?,
                None => sum.terms.push((atom, scale)),
            }
        }
        sum.terms.retain(|&mut (_, scale)| scale != 0);
        (sum.terms.len() <= MAX_TERMS).then_some(sum)
    }

    fn constant(offset: i64) -> Self {
        Self { offset, terms: SmallVec::new() }
    }
}

/// The blocks that may run twice in one activation: those that some backward edge spans.
fn blocks_in_cycles(func: &Function, order: &[Block]) -> EntitySet<Block> {
    let mut position = SecondaryMap::<Block, usize>::new();
    order.iter().enumerate().for_each(|(index, &block)| position[block] = index);
    let (mut cyclic, mut earliest) = (EntitySet::new(), usize::MAX);
    for (index, &block) in order.iter().enumerate().rev() {
        earliest =
            func.block_successors(block).map(|next| position[next]).fold(earliest, usize::min);
        if earliest <= index {
            cyclic.insert(block);
        }
    }
    cyclic
}

impl Forms {
    pub(crate) fn new(body: &Body, symbols: &Symbols) -> Self {
        let pointer = symbols.target().pointer_type();
        let (func, dfg) = (body.func(), &body.func().dfg);
        let arithmetic = Arithmetic::new(body, pointer);
        let cyclic = blocks_in_cycles(func, arithmetic.blocks());
        let reruns = (body.insts().filter_map(|inst| body.call(inst))).any(
            |call| matches!(call.callee, Callee::Direct(callee) if returns_twice(symbols, callee)),
        );
        let mut this = Self { atoms: PrimaryMap::new(), forms: SecondaryMap::new(), pointer };
        let mut known = FxHashMap::default();
        let facts = |value: Value, kind, is_invariant| AtomFacts {
            kind: if arithmetic.may_carry(value) { kind } else { Kind::Number },
            steps: arithmetic.steps(value),
            is_invariant,
        };
        for (position, &block) in arithmetic.blocks().iter().enumerate() {
            let runs_once = !reruns && !cyclic.contains(block);
            for (index, &param) in dfg
                .block_params(block)
                .iter()
                .enumerate()
                .filter(|&(_, &p)| dfg.value_type(p) == pointer)
            {
                let kind = match (position == 0).then(|| func.signature.params[index].purpose) {
                    Some(ArgumentPurpose::StructArgument(_)) => Kind::Fresh,
                    Some(_) => Kind::Parameter,
                    None => Kind::Any,
                };
                let atom = this.atoms.push(facts(param, kind, position == 0 || runs_once));
                this.forms[param] = Some(Form { offset: 0, terms: smallvec![(atom, 1)] });
            }
            for inst in func.layout.block_insts(block) {
                for (index, &result) in dfg
                    .inst_results(inst)
                    .iter()
                    .enumerate()
                    .filter(|&(_, &r)| dfg.value_type(r) == pointer)
                {
                    let form =
                        this.combine(func, inst, arithmetic.steps(result)).unwrap_or_else(|| {
                            let (identity, kind, offset) = describe(body, inst, index, symbols);
                            let is_fixed =
                                matches!(identity, Some(Identity::Slot(_) | Identity::Symbol(_)));
                            let mut add =
                                || this.atoms.push(facts(result, kind, is_fixed || runs_once));
                            let atom = match identity {
                                Some(identity) => *known.entry(identity).or_insert_with(add),
                                None => add(),
                            };
                            this.atoms[atom].is_invariant &= is_fixed || runs_once;
                            Form { offset, terms: smallvec![(atom, 1)] }
                        });
                    this.forms[result] = Some(form);
                }
            }
        }
        this
    }

    fn combine(&self, func: &Function, inst: Inst, steps: Steps) -> Option<Form> {
        if let Some(constant) = steps.as_constant() {
            return Some(Form::constant(constant));
        }
        let InstructionData::Binary { opcode, args } = func.dfg.insts[inst] else { return None };
        let [a, b] = args.map(|arg| func.dfg.resolve_aliases(arg));
        let form = |value: Value| self.forms[value].as_ref();
        let constant =
            |value| form(value).filter(|form| form.terms.is_empty()).map(|form| form.offset);
        // A large factor is a hash, which wraps.
        let scaled = |value, factor: i64| {
            Form::constant(0)
                .plus(form(value)?, Some(factor).filter(|f| f.unsigned_abs() < 1 << 24)?)
        };
        match opcode {
            Opcode::Iadd => form(a)?.plus(form(b)?, 1),
            Opcode::Isub => form(a)?.plus(form(b)?, -1),
            Opcode::Imul => {
                constant(b).map_or_else(|| scaled(b, constant(a)?), |factor| scaled(a, factor))
            }
            Opcode::Ishl => {
                scaled(a, 1 << (int_constant(func, b)? & i64::from(self.pointer.bits() - 1)))
            }
            _ => None,
        }
    }

    /// The one atom that gives an address its object.
    fn base(&self, form: &Form) -> Option<(Atom, Kind)> {
        let mut carriers =
            form.terms.iter().filter(|&&(atom, _)| self.atoms[atom].kind != Kind::Number);
        match (carriers.next()?, carriers.next()) {
            (&(atom, 1), None) => Some((atom, self.atoms[atom].kind)),
            _ => None,
        }
    }

    /// Whether `a` and `b` are surely in different objects.
    pub(crate) fn are_in_distinct_objects(&self, a: Value, b: Value) -> bool {
        let base = |value: Value| self.base(self.forms[value].as_ref()?);
        let Some(((a, a_kind), (b, b_kind))) = base(a).zip(base(b)) else { return false };
        a != b
            && matches!(
                (a_kind, b_kind),
                (Kind::Fresh | Kind::Static, Kind::Fresh | Kind::Static)
                    | (Kind::Fresh, Kind::Parameter)
                    | (Kind::Parameter, Kind::Fresh)
            )
    }

    /// What `b - a` may be, at one moment or with each taken at any moment.
    pub(crate) fn distance(&self, a: Value, b: Value, at_one_moment: bool) -> Steps {
        let (Some(a), Some(b)) = (&self.forms[a], &self.forms[b]) else { return Steps::ANY };
        let scale_in = |form: &Form, atom: Atom| {
            let cancels = at_one_moment || self.atoms[atom].is_invariant;
            form.terms.iter().find(|&&(other, _)| cancels && other == atom).map(|&(_, scale)| scale)
        };
        let of_b = b
            .terms
            .iter()
            .map(|&(atom, scale)| (atom, scale.wrapping_sub(scale_in(a, atom).unwrap_or(0))));
        let of_a = a.terms.iter().filter(|&&(atom, _)| scale_in(b, atom).is_none());
        let terms = of_b.chain(of_a.map(|&(atom, scale)| (atom, scale.wrapping_neg())));
        let offset =
            Steps::constant(b.offset.wrapping_sub(a.offset)).extended(self.pointer.bits(), true);
        let distance =
            terms.fold(offset, |sum, (atom, scale)| sum.plus(self.atoms[atom].steps.times(scale)));
        if distance.span.is_some() {
            distance.extended(self.pointer.bits(), true)
        } else {
            distance
        }
    }
}

/// What result `index` of `inst` is as an atom, and its distance from that.
fn describe(
    body: &Body,
    inst: Inst,
    index: usize,
    symbols: &Symbols,
) -> (Option<Identity>, Kind, i64) {
    let dfg = &body.func().dfg;
    match (dfg.insts[inst], body.address_taken(inst)) {
        (InstructionData::StackAddr { stack_slot, offset, .. }, _) => {
            (Some(Identity::Slot(stack_slot)), Kind::Fresh, offset.into())
        }
        (_, Some((symbol, offset))) => (
            Some(Identity::Symbol(symbol)),
            if symbols.is_exact(symbol) { Kind::Static } else { Kind::Any },
            offset,
        ),
        (
            InstructionData::Unary { opcode: opcode @ (Opcode::Uextend | Opcode::Sextend), arg },
            _,
        ) => (Some(Identity::Extension(opcode, dfg.resolve_aliases(arg))), Kind::Any, 0),
        _ if index == 0
            && model_of_call(symbols, body, inst)
                .is_some_and(|model| model.allocates().is_some()) =>
        {
            (None, Kind::Fresh, 0)
        }
        _ => (None, Kind::Any, 0),
    }
}
