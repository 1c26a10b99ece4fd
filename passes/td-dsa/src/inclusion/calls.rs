//! The constraints of a call, once it is known what it calls.

use clipo_analysis::{StridedInterval, model_of};
use clipo_ir::{Contents, Effect, Model, Operand, Root, Symbol, Symbols};
use clipo_local_dsa::{says_what_is_returned, signatures_agree};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{AbiParam, Signature};
use smallvec::SmallVec;

use super::sets::{FAR, Object};
use super::solver::{Event, Extent, Kind, Solver, Use, Var};

/// A copy of no more words than this keeps each apart from the others.
const WORDS_KEPT_APART: u64 = 32;

/// All from an address on, in pieces of any size.
const REST: Extent<'static> = Extent { offsets: StridedInterval::ZERO, size: FAR + 1, tag: None };

type Vars = SmallVec<[Var; 4]>;

#[derive(Clone)]
pub(super) struct Call<'m> {
    /// Each argument, unless it is a plain number, and the integers that it may be.
    pub(super) args: Vec<(Option<Var>, StridedInterval)>,
    pub(super) results: Vars,
    /// A library's callback has none.
    pub(super) signature: Option<&'m Signature>,
    /// Its target may be code in data.
    pub(super) is_open: bool,
}

#[derive(Clone, Default)]
pub(super) struct Interface {
    pub(super) params: Vars,
    pub(super) results: Vars,
}

/// A solver, with the calls and functions that it joins up.
pub(super) struct Linker<'m> {
    pub(super) solver: Solver<'m>,
    pub(super) interfaces: SecondaryMap<Symbol, Interface>,
    /// A variable that has the pool and nothing else.
    pub(super) outside: Var,
    symbols: &'m Symbols,
    calls: Vec<Call<'m>>,
    entry_points: EntitySet<Symbol>,
}

impl<'m> Linker<'m> {
    pub(super) fn new(symbols: &'m Symbols, mut solver: Solver<'m>) -> Self {
        let outside = solver.var();
        solver.add_pool(outside);
        let interfaces = SecondaryMap::new();
        Self {
            solver,
            interfaces,
            outside,
            symbols,
            calls: Vec::new(),
            entry_points: EntitySet::new(),
        }
    }

    /// Solves, and says whether that took fewer than `limit` steps.
    pub(super) fn solve(&mut self, limit: usize) -> bool {
        while let Some(event) = self.solver.next_event(limit) {
            match event {
                Event::Escapes(function) => self.call_from_outside(function),
                Event::Calls(number, target) => {
                    let call = self.calls[number as usize].clone();
                    match target.map(|object| self.solver.kind(object)) {
                        Some(Kind::Function(callee)) => self.call(&call, callee),
                        Some(_) if !call.is_open => {}
                        _ => self.call_unknown(&call),
                    }
                }
            }
        }
        self.solver.work < limit
    }

    pub(super) fn call_through(&mut self, target: Var, call: Call<'m>) {
        self.solver.add_use(target, Use::Call(self.calls.len() as u32));
        self.calls.push(call);
    }

    pub(super) fn call_from_outside(&mut self, function: Symbol) {
        if self.entry_points.insert(function) {
            let Interface { params, results } = &self.interfaces[function];
            params.iter().for_each(|&param| self.solver.add_pool(param));
            results.iter().for_each(|&result| self.solver.escape(result));
        }
    }

    fn call_unknown(&mut self, call: &Call<'m>) {
        call.args.iter().filter_map(|arg| arg.0).for_each(|arg| self.solver.escape(arg));
        call.results.iter().for_each(|&result| self.solver.add_pool(result));
    }

    pub(super) fn call(&mut self, call: &Call<'m>, callee: Symbol) {
        let symbols = self.symbols;
        let signature = call.signature.filter(|_| symbols.is_import(callee));
        if let Some(model) = signature.and_then(|signature| model_of(symbols, callee, signature)) {
            return self.call_model(call, model);
        }
        let pointer = AbiParam::new(symbols.target().pointer_type());
        let fits = |own: &Signature| match call.signature {
            Some(signature) => signatures_agree(own, signature),
            None => own.params.len() == call.args.len() && own.params.iter().all(|&p| p == pointer),
        };
        if !(symbols.is_exact(callee) && symbols.signature(callee).is_some_and(fits)) {
            // To each side, the other is unknown code.
            self.call_unknown(call);
            return self.call_from_outside(callee);
        }
        let Interface { params, results } = &self.interfaces[callee];
        let args = call.args.iter().zip(params).filter_map(|(arg, &param)| Some((arg.0?, param)));
        for (from, to) in args.chain(results.iter().copied().zip(call.results.iter().copied())) {
            self.solver.connect(from, to, false);
        }
    }

    fn call_model(&mut self, call: &Call<'m>, model: &Model) {
        let result = self.solver.var();
        call.results.first().inspect(|&&first| self.solver.connect(result, first, false));
        let arg = |index: &u8| call.args[usize::from(*index)];
        let is_plain = |effect: &Effect| {
            use Effect::{Align, Allocates, Collected, Reallocates, SetsErrno, Size};
            *effect != Allocates(Contents::Unknown)
                && matches!(
                    effect,
                    Allocates(_) | Reallocates(_) | Size(_) | Align(_) | Collected | SetsErrno
                )
        };
        // A block that the model does more with needs its name now.
        if !model.effects().iter().all(is_plain) {
            self.solver.name_fresh_blocks(result);
        }
        let mut read = Vars::new();
        for effect in model.effects() {
            match effect {
                Effect::Allocates(Contents::Unknown) => self.solver.add_pool(result),
                Effect::Allocates(_) => {
                    self.solver.add_member(result, Object::FRESH, StridedInterval::ZERO)
                }
                Effect::AllocatesAt(out) => {
                    let block = self.solver.var();
                    self.solver.name_fresh_blocks(block);
                    self.solver.add_member(block, Object::FRESH, StridedInterval::ZERO);
                    let size = self.symbols.target().pointer_type().bytes().into();
                    let store = Use::Store(Some(block), Extent { size, ..REST });
                    self.solver.add_use(arg(out).0.unwrap_or(self.outside), store);
                }
                // A block that moves keeps its name, and with that its contents.
                Effect::Reallocates(old) => {
                    self.solver.add_member(result, Object::FRESH, StridedInterval::ZERO);
                    arg(old).0.inspect(|&old| self.solver.connect(old, result, false));
                }
                Effect::Returns(index) => {
                    arg(index).0.inspect(|&from| self.solver.connect(from, result, false));
                }
                Effect::Copies([to, from, length]) => {
                    let [to, from] = [to, from].map(|index| arg(index).0.unwrap_or(self.outside));
                    self.copy(to, from, arg(length).1);
                    read.push(from);
                }
                Effect::Fills([to, byte, length]) => {
                    let length = arg(length).1;
                    let size = length
                        .as_constant()
                        .map_or(self.rest_size(length), |n| (n as u64).min(FAR));
                    let store = Use::Store(arg(byte).0, Extent { size, ..REST });
                    self.solver.add_use(arg(to).0.unwrap_or(self.outside), store);
                }
                Effect::Reads(all) => {
                    all.iter().for_each(|&operand| read.extend(self.values(call, result, operand)));
                }
                Effect::Writes(all) => {
                    all.iter().for_each(|&operand| self.overwrite(call, result, operand, None));
                }
                // A `%n` writes a number.
                Effect::Formats(_, values) => self.overwrite(call, result, *values, None),
                Effect::Keeps(all) => {
                    for &operand in all {
                        self.values(call, result, operand)
                            .iter()
                            .for_each(|&v| self.solver.escape(v));
                    }
                }
                Effect::Derives(all) => self.derive(call, model, result, all),
                Effect::Calls(indices) => {
                    let args = indices[1..].iter().map(|index| {
                        let inside = self.solver.var();
                        arg(index).0.inspect(|&from| self.solver.connect(from, inside, true));
                        (Some(inside), StridedInterval::ANY)
                    });
                    let callback = Call {
                        args: args.collect(),
                        results: Vars::new(),
                        signature: None,
                        is_open: true,
                    };
                    self.call_through(arg(&indices[0]).0.unwrap_or(self.outside), callback);
                }
                _ => {}
            }
        }
        for &unexplained in call.results.iter().skip(says_what_is_returned(model).into()) {
            let held: Vars = read.iter().map(|&address| self.contents(address)).collect();
            for source in call.args.iter().filter_map(|arg| arg.0).chain(held) {
                self.solver.connect(source, unexplained, true);
            }
        }
    }

    /// The size of an extent that covers any `length`, and lines up with words if that does.
    fn rest_size(&self, length: StridedInterval) -> u64 {
        let word = self.symbols.target().pointer_type().bytes().into();
        let size = length.unsigned_max().map_or(FAR, |max| max.min(FAR)).next_multiple_of(word);
        size + u64::from(!length.divisor().is_multiple_of(word))
    }

    pub(super) fn copy(&mut self, to: Var, from: Var, length: StridedInterval) {
        let word = u64::from(self.symbols.target().pointer_type().bytes());
        let extents = match length.as_constant().map(|length| length as u64) {
            Some(length) if length <= WORDS_KEPT_APART * word => {
                let starts = (0..length).step_by(word as usize);
                starts.map(|start| (start, word.min(length - start))).collect()
            }
            _ => vec![(0, self.rest_size(length))],
        };
        for (start, size) in extents {
            let extent =
                Extent { offsets: StridedInterval::constant(start as i64), size, tag: None };
            let moved = self.solver.var();
            self.solver.add_use(from, Use::Load(moved, extent));
            self.solver.add_use(to, Use::Store(Some(moved), extent));
        }
    }

    fn contents(&mut self, address: Var) -> Var {
        let held = self.solver.var();
        self.solver.add_use(address, Use::Load(held, REST));
        held
    }

    fn values(&mut self, call: &Call<'m>, result: Var, operand: Operand) -> Vars {
        let mut values: Vars = match operand.root {
            Root::Arg(index) => call.args[usize::from(index)].0.into_iter().collect(),
            Root::ArgsFrom(first) => {
                call.args.iter().skip(first.into()).filter_map(|arg| arg.0).collect()
            }
            Root::Result => [result].into_iter().collect(),
            _ => [self.outside].into_iter().collect(),
        };
        for _ in 0..operand.depth {
            values.iter_mut().for_each(|value| *value = self.contents(*value));
        }
        values
    }

    /// Stores `value` anywhere from each address of `operand` on.
    fn overwrite(&mut self, call: &Call<'m>, result: Var, operand: Operand, value: Option<Var>) {
        for address in self.values(call, result, operand) {
            self.solver.add_use(address, Use::Store(value, REST));
        }
    }

    fn derive(&mut self, call: &Call<'m>, model: &Model, result: Var, operands: &[Operand]) {
        let derived = self.solver.var();
        for &source in &operands[1..] {
            let is_text =
                model.effects().iter().any(|e| matches!(e, Effect::Formats(_, x) if *x == source));
            for value in self.values(call, result, source) {
                self.solver.connect(value, derived, true);
                if is_text {
                    let string = self.contents(value);
                    self.solver.connect(string, derived, true);
                }
            }
        }
        match operands[0] {
            target if target.depth > 0 => {
                let mut address = target;
                address.depth -= 1;
                self.overwrite(call, result, address, Some(derived));
            }
            Operand { root: Root::Result, .. } => self.solver.connect(derived, result, false),
            // It is the library's memory, or an argument, which only unification could give a meaning.
            _ => self.solver.escape(derived),
        }
    }
}
