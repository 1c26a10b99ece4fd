//! Integers that move by one step with the outer loop, and by another with an inner one.

use clipo_analysis::{Atom, Evolution, Linear, Recurrence, constant_bits, int_constant, is_word};
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

use super::trace::{Event, Place, Trace};

/// The most atoms in one of them. Each costs the guard an instruction or two.
const MAX_ATOMS: usize = 16;

/// A recurrence of the outer loop, to which each iteration of an inner loop adds a step.
#[derive(Clone, Debug)]
pub(super) struct NestRecurrence {
    /// What it is when the inner loop starts. Its extensions are those of the whole.
    pub(super) outer: Recurrence,
    pub(super) inner_step: Linear,
}

/// An extension, which is affine as long as its operand does not wrap.
pub(super) struct Extension {
    /// Its value if it never does, in 64 bits.
    pub(super) wide: NestRecurrence,
    pub(super) bits: u32,
    pub(super) is_signed: bool,
    pub(super) place: Place,
}

pub(super) struct NestEvolution<'a> {
    func: &'a Function,
    evolution: &'a Evolution,
    trace: &'a Trace,
    known: FxHashMap<Value, NestRecurrence>,
    pub(super) extensions: FxHashMap<Value, Extension>,
}

impl NestRecurrence {
    fn of(outer: Recurrence) -> Self {
        Self { inner_step: Linear::constant(0, outer.start.bits()), outer }
    }

    pub(super) fn moves_inside(&self) -> bool {
        self.inner_step.as_unsigned() != Some(0)
    }

    pub(super) fn is_invariant(&self) -> bool {
        self.outer.is_invariant() && !self.moves_inside()
    }

    /// Whether the two differ by a constant.
    pub(super) fn is_parallel_to(&self, other: &Self) -> bool {
        (&self.outer.step, &self.inner_step) == (&other.outer.step, &other.inner_step)
            && self.outer.start.terms().eq(other.outer.start.terms())
    }

    fn map(&self, map: impl Fn(&Linear) -> Linear) -> Self {
        Self { inner_step: map(&self.inner_step), outer: self.outer.map(map) }
    }

    fn plus(&self, other: &Self) -> Self {
        Self {
            outer: self.outer.plus(&other.outer),
            inner_step: &self.inner_step + &other.inner_step,
        }
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let [moving, factor] = if other.is_invariant() { [self, other] } else { [other, self] };
        let is_plain = factor.is_invariant() && factor.outer.extensions.is_empty();
        is_plain.then(|| moving.map(|part| part * &factor.outer.start))
    }

    /// It in 64 bits. That is its extension wherever it lies within the narrow type, since the two are
    /// congruent whichever sign the steps are given.
    pub(super) fn widened(&self, is_signed: bool) -> Self {
        let mut wide = self.map(|part| part.extended(true, 64));
        wide.outer.start = self.outer.start.extended(is_signed, 64);
        wide
    }
}

impl<'a> NestEvolution<'a> {
    pub(super) fn of(func: &'a Function, evolution: &'a Evolution, trace: &'a Trace) -> Self {
        let (known, extensions) = Default::default();
        let mut this = Self { func, evolution, trace, known, extensions };
        for &(event, place) in &trace.events {
            match event {
                Event::Enter(number) => {
                    for [param, first, _] in trace.params(func, number) {
                        let counter = this.counter(number, param, first);
                        this.known.extend(counter.map(|it| (param, it)));
                    }
                }
                Event::Inst(inst) if let &[result] = func.dfg.inst_results(inst) => {
                    let size = |it: &NestRecurrence| {
                        it.outer.start.size() + it.outer.step.size() + it.inner_step.size()
                    };
                    let derived =
                        this.derive(inst, result, place).filter(|it| size(it) <= MAX_ATOMS);
                    this.known.extend(derived.map(|it| (result, it)));
                }
                _ => {}
            }
        }
        this
    }

    /// That of `value`, for a use in the loop `inner` or, with none, between the inner loops.
    pub(super) fn at(&self, value: Value, inner: Option<usize>) -> Option<NestRecurrence> {
        let value = self.trace.resolve(self.func, value);
        let Some(place) = self.trace.place_of(value) else {
            return self.evolution.recurrence(self.func, value).map(NestRecurrence::of);
        };
        let found = self.known.get(&value).filter(|it| place.inner == inner || !it.moves_inside());
        let is_atom = || self.evolution.is_invariant(self.func, value);
        let atom = || self.evolution.recurrence(self.func, value).map(NestRecurrence::of);
        found.cloned().or_else(|| is_atom().then(atom)?)
    }

    /// What an invariant of the inner loop `number` is.
    pub(super) fn of_invariant(&self, linear: &Linear, number: usize) -> Option<NestRecurrence> {
        let bits = linear.bits();
        let mut sum =
            NestRecurrence::of(Recurrence::invariant(Linear::constant(linear.offset(), bits)));
        for (atom, factor) in linear.terms() {
            let term = match atom {
                &Atom::Value(value) => {
                    // A parameter of the header stands for its first value.
                    let first = self.trace.params(self.func, number).find(|it| it[0] == value);
                    self.at(first.map_or(value, |it| it[1]), Some(number))?
                }
                Atom::Extended { is_signed, narrow } => {
                    let narrow =
                        self.of_invariant(narrow, number).filter(NestRecurrence::is_invariant)?;
                    narrow.widened(*is_signed)
                }
                Atom::Product(a, b) => {
                    self.of_invariant(a, number)?.times(&self.of_invariant(b, number)?)?
                }
            };
            sum = sum.plus(&term.map(|part| &part.truncated(bits) * factor));
        }
        Some(sum).filter(|it| it.outer.extensions.is_empty() && !it.moves_inside())
    }

    fn counter(&self, number: usize, param: Value, first: Value) -> Option<NestRecurrence> {
        let step = self.trace.inner[number].counted.evolution.recurrence(self.func, param)?.step;
        let step = self.of_invariant(&step, number).filter(NestRecurrence::is_invariant)?;
        Some(NestRecurrence { outer: self.at(first, None)?.outer, inner_step: step.outer.start })
    }

    fn derive(&mut self, inst: Inst, result: Value, place: Place) -> Option<NestRecurrence> {
        let func = self.func;
        let bits = Some(func.dfg.value_type(result)).filter(|&ty| is_word(ty))?.bits();
        if let Some(number) = int_constant(func, result) {
            return Some(NestRecurrence::of(Recurrence::invariant(Linear::constant(number, bits))));
        }
        let args = func.dfg.inst_args(inst);
        let operand = |index: usize| self.at(args[index], place.inner);
        Some(match func.dfg.insts[inst].opcode() {
            Opcode::Iadd => operand(0)?.plus(&operand(1)?),
            Opcode::Isub => operand(0)?.plus(&operand(1)?.map(|part| -part)),
            Opcode::Imul => operand(0)?.times(&operand(1)?)?,
            Opcode::Ineg => operand(0)?.map(|part| -part),
            Opcode::Ishl => {
                let factor = 1 << (constant_bits(func, args[1])? % u64::from(bits));
                operand(0)?.map(|part| part * factor)
            }
            Opcode::Ireduce => operand(0)?.map(|part| part.truncated(bits)),
            opcode @ (Opcode::Uextend | Opcode::Sextend) => {
                let is_signed = opcode == Opcode::Sextend;
                let narrow = operand(0)?;
                let wide = narrow.widened(is_signed);
                let mut extended = wide.map(|part| part.truncated(bits));
                if !narrow.is_invariant() {
                    let bits = narrow.inner_step.bits();
                    self.extensions.insert(result, Extension { wide, bits, is_signed, place });
                    extended.outer.extensions.push(result);
                }
                extended
            }
            _ => return None,
        })
    }
}
