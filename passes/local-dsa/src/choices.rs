//! Block parameters and `select`s that choose between fields, as `link = &node->left` or `&node->right` does.
//!
//! Unifying the two arguments would give the whole node a stride of 8, and merge its key with its
//! children. Instead the parameter gets a spread, like a value with a small index, and each argument
//! is laid at its own distance within it. Any choice of spread is sound, since an argument that does
//! not fit is unified as usual.

use clipo_analysis::{Arithmetic, Base, Pointer, StridedInterval};
use clipo_ir::Body;
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;

use crate::demand::Demand;

/// Fields further apart than this are not taken to be of one record.
const WIDEST: u64 = 128;

#[derive(Clone, Copy)]
struct Choice {
    /// The least of the arguments' own offsets.
    least: i64,
    spread: StridedInterval,
}

#[derive(Default)]
pub(crate) struct Choices(FxHashMap<Value, Choice>);

/// The arguments of a block parameter, or the two sides of a `select`, that may be addresses.
fn pointers<'a>(
    body: &'a Body,
    arithmetic: &'a Arithmetic,
    param: Value,
) -> impl Iterator<Item = Pointer> + 'a {
    let dfg = &body.func().dfg;
    let sides = dfg.value_def(param).inst().map_or(&[][..], |select| &dfg.inst_args(select)[1..]);
    let arguments = arithmetic.arguments(param).filter_map(|(arg, _)| arg.as_value());
    let values = arguments.chain(sides.iter().map(|&side| dfg.resolve_aliases(side)));
    values.filter(|&value| arithmetic.may_carry(value)).map(|value| Pointer::of(body, value))
}

impl Choices {
    pub(crate) fn new(body: &Body, arithmetic: &Arithmetic, demand: &Demand) -> Self {
        let params =
            arithmetic.blocks().iter().flat_map(|&block| body.func().dfg.block_params(block));
        let params =
            params.chain(demand.selects()).copied().filter(|&param| demand.is_needed(param));
        let mut choices = Self::default();
        for param in params.clone() {
            let fields = pointers(body, arithmetic, param).filter(|pointer| pointer.offset != 0);
            let offsets = fields.map(|field| {
                if field.base == Base::Value(param) {
                    StridedInterval::ANY
                } else {
                    StridedInterval::constant(field.offset)
                }
            });
            if let Some(mut spread) = offsets
                .reduce(StridedInterval::union)
                .filter(|steps| matches!(steps.span, Some(1..=WIDEST)))
            {
                let least = std::mem::take(&mut spread.first);
                choices.0.insert(param, Choice { least, spread });
            }
        }
        // A choice is passed on to the header of its loop, which comes earlier, and then to the exits.
        let passes = params.clone().rev().chain(params);
        for param in passes.take(if choices.0.is_empty() { 0 } else { usize::MAX }) {
            let passed = pointers(body, arithmetic, param).find_map(|pointer| match pointer {
                Pointer { base: Base::Value(base), offset: 0 } => choices.0.get(&base).copied(),
                _ => None,
            });
            if let Some(choice) = passed {
                choices.0.entry(param).or_insert(choice);
            }
        }
        choices
    }

    /// The distances from its cell at which `param` may point.
    pub(crate) fn spread(&self, param: Value) -> StridedInterval {
        self.0.get(&param).map_or(StridedInterval::ZERO, |choice| choice.spread)
    }

    /// Where in the spread of `param` to lay the argument `value`, which has a `spread` of its own.
    pub(crate) fn distance(
        &self,
        body: &Body,
        param: Value,
        value: Value,
        spread: StridedInterval,
    ) -> Option<i64> {
        let choice = self.0.get(&param)?;
        let fits = |distance: &i64| {
            choice.spread.union(spread.plus(StridedInterval::constant(*distance))) == choice.spread
        };
        [Pointer::of(body, value).offset.wrapping_sub(choice.least), 0].into_iter().find(fits)
    }
}
