//! What the model of a library function means for a graph.

use clipo_analysis::StridedInterval;
use clipo_dsgraph::{AccessTypes, CallId, Cell, Flags, Graph, IndirectCall, Interface, TO_THE_END};
use clipo_ir::{Contents, Effect, Model, Operand, Root};
use cranelift_codegen::ir::Type;
use smallvec::SmallVec;

use crate::format::{Conversion, are_in_order, conversions};
use crate::globals::library_cell;
use crate::{CallSite, IndexedCell};

/// A copy of no more words than this keeps each apart from the others.
const WORDS_KEPT_APART: u64 = 32;
/// A program that asks for more bytes than this at once may be counting on a failure.
const MODEST_SIZE: u64 = 1 << 20;
const WRITTEN: Flags = Flags::MODIFIED.union(Flags::OVERWRITTEN);

/// One argument of a modelled call.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// Where it points, if the model cares.
    pub place: Option<IndexedCell>,
    /// The integers that it may be.
    pub value: StridedInterval,
    /// It may be computed from an address.
    pub may_carry: bool,
    /// Its type.
    pub ty: Type,
}

/// A call of a function that has a model.
#[derive(Clone, Copy, Debug)]
pub struct ModelledCall<'a> {
    /// The instructions that it stands for.
    pub sites: &'a [CallId],
    /// At least as many arguments as the model names.
    pub args: &'a [Argument],
    /// The results that are of use.
    pub results: &'a [Option<Cell>],
    /// The `printf` format, if it is a constant.
    pub format: Option<&'a [u8]>,
    /// The caller writes all of a new block before anything can read it.
    pub is_written_first: bool,
}

/// Whether a clause of `model` says what its first result is.
pub fn says_what_is_returned(model: &Model) -> bool {
    model.effects().iter().any(|effect| match effect {
        Effect::Allocates(_)
        | Effect::Reallocates(_)
        | Effect::Returns(_)
        | Effect::ReturnsNumber => true,
        Effect::Derives(operands) => operands[0].root == Root::Result && operands[0].depth == 0,
        _ => false,
    })
}

/// Whether `model` lets an address in the argument at `index` go anywhere. A length does not.
pub(crate) fn uses_argument(model: &Model, index: usize) -> bool {
    let is = |position: &u8| usize::from(*position) == index;
    let names = |operand: &Operand| match operand.root {
        Root::Arg(position) => is(&position),
        Root::ArgsFrom(first) => usize::from(first) <= index,
        _ => false,
    };
    let uses = |effect: &Effect| match effect {
        Effect::Size(_) | Effect::Align(_) => false,
        Effect::AllocatesAt(arg) | Effect::Reallocates(arg) => is(arg),
        Effect::Frees(arg) | Effect::Returns(arg) => is(arg),
        Effect::Copies([to, other, _]) | Effect::Fills([to, other, _]) => is(to) || is(other),
        Effect::Reads(all) | Effect::Writes(all) | Effect::Keeps(all) | Effect::Derives(all) => {
            all.iter().any(names)
        }
        Effect::Calls(args) => args.iter().any(is),
        Effect::Formats(format, values) => is(format) || names(values),
        _ => false,
    };
    !says_what_is_returned(model) || model.effects().iter().any(uses)
}

pub(crate) fn allocation_flags(contents: Contents) -> Flags {
    let held = match contents {
        Contents::Uninitialized => Flags::UNINITIALIZED | Flags::READ_UNWRITTEN,
        Contents::Zeroed => Flags::HOLDS_ZEROS,
        _ => Flags::HOLDS_UNKNOWN | Flags::OVERWRITTEN,
    };
    Flags::HEAP | Flags::MEMORY | held
}

/// Unifies what two ranges hold, and not the objects that they are in.
pub(crate) fn copy(graph: &mut Graph, to: IndexedCell, from: IndexedCell, length: StridedInterval) {
    let word = u64::from(graph.word());
    let unit = length.divisor();
    let is_few = unit <= WORDS_KEPT_APART * word;
    let copy_range = |graph: &mut Graph, start: u64, size: u64| {
        let size = i32::try_from(size).unwrap_or(TO_THE_END);
        let [to, from] =
            [to, from].map(|place| place.plus(graph, StridedInterval::constant(start as i64)));
        let held = from.link(graph, size, AccessTypes::NONE, None);
        to.link(graph, size, AccessTypes::NONE, Some(held))
    };
    let is_records = length.stride != 0 && is_few && unit > word && unit.is_multiple_of(word);
    if is_records {
        graph.add_stride(to.cell, unit);
        graph.add_stride(from.cell, unit);
    }
    let last = if is_records || length.stride == 0 && is_few {
        (0..unit)
            .step_by(word as usize)
            .map(|start| copy_range(graph, start, word.min(unit - start)))
            .last()
    } else {
        Some(copy_range(graph, 0, length.unsigned_max().unwrap_or(u64::MAX)))
    };
    if let Some(last) = last.filter(|_| !unit.is_multiple_of(word)) {
        graph.mark(last, graph.torn());
    }
}

impl ModelledCall<'_> {
    /// Adds what the call does to `graph`, and its callbacks to `calls`.
    pub fn apply(
        &self,
        model: &Model,
        graph: &mut Graph,
        calls: &mut Vec<IndirectCall>,
    ) -> CallSite {
        let mut applier = Applier {
            call: self,
            graph,
            site: CallSite::default(),
            result: self.results.first().copied().flatten(),
            formatted: None,
        };
        for effect in model.effects() {
            if let Effect::Formats(format, values) = effect {
                applier.format(*format, *values);
            }
        }
        model.effects().iter().for_each(|effect| applier.apply(effect, calls));
        if model.has(&Effect::SetsErrno) && self.may_ask_too_much(model) {
            applier.change_library();
        }
        let explained = usize::from(says_what_is_returned(model));
        for &result in self.results.iter().skip(explained).flatten() {
            applier.derive_from_all(result);
        }
        applier.site
    }

    /// Whether it allocates a size that may be too large. Then `errno` is an effect to be kept, even if
    /// nothing uses the block.
    fn may_ask_too_much(&self, model: &Model) -> bool {
        let greatest = |factors: &[u8]| {
            factors.iter().try_fold(1_u64, |product, &factor| {
                product.checked_mul(self.args[usize::from(factor)].value.unsigned_max()?)
            })
        };
        let is_modest = |effect: &Effect| matches!(effect, Effect::Size(factors) if greatest(factors).is_some_and(|size| size <= MODEST_SIZE));
        model.allocates().is_some() && !model.effects().iter().any(is_modest)
    }
}

struct Applier<'a> {
    call: &'a ModelledCall<'a>,
    graph: &'a mut Graph,
    site: CallSite,
    result: Option<Cell>,
    /// The operand that a format prints, with each value or string that ends up in the text.
    formatted: Option<(Operand, Vec<(IndexedCell, Conversion)>)>,
}

type Places = SmallVec<[IndexedCell; 2]>;

impl Applier<'_> {
    fn apply(&mut self, effect: &Effect, calls: &mut Vec<IndirectCall>) {
        match effect {
            Effect::Allocates(contents) if self.call.is_written_first => {
                self.mark_result(allocation_flags(*contents) - Flags::READ_UNWRITTEN)
            }
            Effect::Allocates(contents) => self.mark_result(allocation_flags(*contents)),
            Effect::AllocatesAt(arg) => {
                let out = self.arg(*arg);
                self.touch(out, WRITTEN);
                let word = self.graph.word() as i32;
                let block = out.link(self.graph, word, AccessTypes::NONE, None);
                // A call that fails may store null.
                self.graph.mark(block, allocation_flags(Contents::Uninitialized) | Flags::NUMBER);
            }
            Effect::Reallocates(arg) => {
                let old = self.arg(*arg);
                self.touch(old, Flags::EFFECTS);
                self.graph.mark(old.cell, allocation_flags(Contents::Uninitialized));
                self.give_back(*arg);
            }
            Effect::Frees(arg) => {
                let freed = self.arg(*arg);
                self.touch(freed, Flags::MODIFIED | Flags::FREED);
            }
            Effect::Reads(operands) => self.touch_all(operands, Flags::READ),
            Effect::Writes(operands) => self.touch_all(operands, WRITTEN | self.graph.smeared()),
            Effect::Keeps(operands) => {
                for place in
                    operands.iter().flat_map(|&operand| self.places(operand)).collect::<Places>()
                {
                    self.graph.mark(place.cell, Flags::ESCAPED);
                }
                self.change_library();
            }
            Effect::Copies([to, from, length]) => {
                let to = self.arg(*to);
                let from = self.arg(*from);
                self.touch(to, WRITTEN);
                self.touch(from, Flags::READ);
                copy(self.graph, to, from, self.call.args[usize::from(*length)].value);
            }
            Effect::Fills([to, byte, length]) => self.fill(*to, *byte, *length),
            Effect::Returns(arg) => self.give_back(*arg),
            Effect::ReturnsNumber => self.mark_result(Flags::TORN),
            Effect::Derives(operands) => self.derive(operands[0], &operands[1..]),
            Effect::Calls(args) => calls.push(self.callback(args[0], &args[1..])),
            Effect::Size(_) | Effect::Align(_) | Effect::Formats(..) | Effect::ReturnsTwice => {}
            Effect::SetsErrno => self.site.sets_errno = true,
            Effect::NoReturn | Effect::Unwinds => {
                self.site.runs_handlers = true;
                self.change_library();
            }
            // A collector runs.
            _ => self.site.runs_outside = true,
        }
    }

    fn arg(&mut self, index: u8) -> IndexedCell {
        self.place_of(self.call.args[usize::from(index)])
    }

    fn place_of(&mut self, argument: Argument) -> IndexedCell {
        argument.place.unwrap_or_else(|| self.graph.add_node(Flags::NUMBER).into())
    }

    fn places(&mut self, operand: Operand) -> Places {
        let mut places = Places::new();
        match operand.root {
            Root::Arg(index) => places.push(self.arg(index)),
            Root::ArgsFrom(first) => {
                places.extend(self.call.args.iter().skip(first.into()).filter_map(|arg| arg.place))
            }
            Root::Result => places.extend(self.result.map(IndexedCell::from)),
            _ => places.push(library_cell(self.graph).into()),
        }
        for _ in 0..operand.depth {
            places.iter_mut().for_each(|place| *place = place.contents(self.graph).into());
        }
        places
    }

    fn touch(&mut self, place: IndexedCell, flags: Flags) {
        self.graph.mark(place.cell, flags);
        self.site.touches.push((place.cell, flags & Flags::EFFECTS));
    }

    /// Records an effect that is on none of the program's memory, so that the call is not dropped.
    fn change_library(&mut self) {
        let library = library_cell(self.graph);
        self.touch(library.into(), Flags::MODIFIED);
    }

    fn touch_all(&mut self, operands: &[Operand], flags: Flags) {
        for &operand in operands {
            self.places(operand).into_iter().for_each(|place| self.touch(place, flags));
        }
    }

    fn mark_result(&mut self, flags: Flags) {
        self.result.inspect(|&result| self.graph.mark(result, flags));
    }

    fn give_back(&mut self, arg: u8) {
        if let Some(result) = self.result {
            let cell = self.arg(arg).settle(self.graph);
            self.graph.unify(result, cell);
        }
    }

    fn fill(&mut self, to: u8, byte: u8, length: u8) {
        let to = self.arg(to);
        let args = self.call.args;
        let byte = args[usize::from(byte)];
        let length = args[usize::from(length)].value;
        let is_zero = byte.value.as_constant() == Some(0);
        self.touch(
            to,
            if is_zero {
                Flags::MODIFIED | Flags::HOLDS_ZEROS
            } else {
                WRITTEN | Flags::HOLDS_NUMBERS
            },
        );
        if byte.may_carry {
            let held = to.contents(self.graph);
            let byte = self.place_of(byte);
            self.graph.unify(held, byte.cell);
        }
        // An address that lies across either end is changed in part. A field at each end tears it.
        let word = i64::from(self.graph.word());
        let mut cut = |distance: i64, size: i64| {
            let held = to.plus(self.graph, StridedInterval::constant(distance)).link(
                self.graph,
                size as i32,
                AccessTypes::NONE,
                None,
            );
            if size < word {
                self.graph.mark(held, self.graph.torn());
            }
        };
        match (length.as_constant(), length.divisor().is_multiple_of(word as u64)) {
            (Some(..=0), _) => {}
            (Some(length), _) if to.spread == StridedInterval::ZERO => {
                let last = (length - 1) / word * word;
                cut(0, word.min(length));
                cut(last, length - last);
            }
            (_, true) if to.spread.stride.is_multiple_of(word as u64) => cut(0, word),
            _ => self.graph.mark(to.cell, self.graph.smeared()),
        }
    }

    fn derive(&mut self, target: Operand, sources: &[Operand]) {
        for target in self.places(target) {
            // The model does not say at what distance, so the offsets are lost.
            self.graph.mark(target.cell, Flags::TORN);
            for &source in sources {
                let cells: Places =
                    match self.formatted.clone().filter(|(operand, _)| *operand == source) {
                        Some((_, printed)) => (printed.into_iter())
                            .map(|(place, conversion)| match conversion {
                                Conversion::String => place.contents(self.graph).into(),
                                _ => place,
                            })
                            .collect(),
                        None => self.places(source),
                    };
                cells.into_iter().for_each(|source| self.graph.unify(target.cell, source.cell));
            }
        }
    }

    fn derive_from_all(&mut self, result: Cell) {
        self.graph.mark(result, Flags::TORN);
        for place in self.call.args.iter().filter_map(|arg| arg.place) {
            self.graph.unify(result, place.cell);
        }
        for (cell, flags) in self.site.touches.clone() {
            if flags.contains(Flags::READ) {
                let held = IndexedCell { cell, spread: StridedInterval::ANY }.contents(self.graph);
                self.graph.unify(result, held);
            }
        }
    }

    fn callback(&mut self, target: u8, args: &[u8]) -> IndirectCall {
        self.site.is_indirect = true;
        let input = |&index: &u8| {
            let cell = self.arg(index).cell;
            self.graph.mark(cell, Flags::FOLDED);
            Some(cell)
        };
        let operands =
            Interface { inputs: args.iter().map(input).collect(), outputs: SmallVec::new() };
        IndirectCall {
            sites: self.call.sites.into(),
            target: self.arg(target).cell,
            operands,
            signature: None,
        }
    }

    fn format(&mut self, format: u8, values: Operand) {
        let format = self.arg(format);
        self.touch(format, Flags::READ);
        let known = self.call.format.and_then(conversions);
        // Behind a `va_list` all arguments are one cell, of no one type.
        let args = match (values.root, values.depth) {
            (Root::ArgsFrom(first), 0) => self.call.args.get(first.into()..),
            _ => None,
        };
        let word = self.graph.word();
        let is_in_order = (known.as_deref().zip(args))
            .is_some_and(|(known, args)| are_in_order(known, args.iter().map(|arg| arg.ty), word));
        let mut printed = Vec::new();
        for (position, place) in self.places(values).into_iter().enumerate() {
            let candidates = known
                .as_deref()
                .map(|known| if is_in_order { &known[position..=position] } else { known });
            let may_be = |is_string: bool| {
                candidates
                    .is_none_or(|all| all.iter().any(|&c| (c == Conversion::String) == is_string))
            };
            if may_be(false) {
                printed.push((place, Conversion::Integer));
            }
            if may_be(true) && args.is_none_or(|args| args[position].ty.bytes() >= word) {
                // An unknown format may have a `%n`.
                let written =
                    if known.is_none() { WRITTEN | self.graph.smeared() } else { Flags::empty() };
                self.touch(place, Flags::READ | written);
                printed.push((place, Conversion::String));
            }
        }
        self.formatted = Some((values, printed));
    }
}
