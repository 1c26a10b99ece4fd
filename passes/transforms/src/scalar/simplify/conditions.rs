//! What taking an edge proves, and which comparisons that decides.

use clipo_analysis::{Dominators, Edge, constant_bits, definition};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Function, InstructionData, Value};
use rustc_hash::FxHashMap;

/// How many of the conditions that are known of a value are consulted.
const MAX_CONDITIONS: usize = 6;

/// One side of a comparison.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Value(Value),
    Constant(u64),
}

impl Term {
    pub(super) fn of(func: &Function, value: Value) -> Self {
        constant_bits(func, value)
            .map_or_else(|| Self::Value(func.dfg.resolve_aliases(value)), Self::Constant)
    }
}

/// A comparison of two scalar integers.
#[derive(Clone, Copy)]
pub(super) struct Condition {
    pub(super) cond: IntCC,
    pub(super) left: Value,
    pub(super) right: Term,
}

impl Condition {
    /// The condition that `value` is not zero.
    pub(super) fn of(func: &Function, value: Value) -> Self {
        match definition(func, value) {
            Some(&InstructionData::IntCompare { cond, args: [left, right], .. }) => {
                Self { cond, left: func.dfg.resolve_aliases(left), right: Term::of(func, right) }
            }
            _ => {
                let left = func.dfg.resolve_aliases(value);
                Self { cond: IntCC::NotEqual, left, right: Term::Constant(0) }
            }
        }
    }

    /// What holds when `edge` is taken, if it leaves a `brif`.
    pub(super) fn on_edge(func: &Function, edge: Edge) -> Option<Self> {
        let InstructionData::Brif { arg, .. } = func.dfg.insts[edge.branch] else { return None };
        let tested = Self::of(func, arg);
        Some(if edge.index == 0 {
            tested
        } else {
            Self { cond: tested.cond.complement(), ..tested }
        })
    }

    /// The constant that `left` must be.
    pub(super) fn fixed_value(self) -> Option<u64> {
        match (self.cond, self.right) {
            (IntCC::Equal, Term::Constant(bits)) => Some(bits),
            _ => None,
        }
    }

    /// Whether `asked` holds, if this condition settles it.
    pub(super) fn decides(self, asked: Self) -> Option<bool> {
        let cond = match (asked.left, asked.right) {
            (left, right) if (left, right) == (self.left, self.right) => asked.cond,
            (left, Term::Value(right)) if (right, Term::Value(left)) == (self.left, self.right) => {
                asked.cond.swap_args()
            }
            _ => return None,
        };
        match outcomes(self.cond) & outcomes(cond) {
            0 => Some(false),
            common => (common == outcomes(self.cond)).then_some(true),
        }
    }
}

/// The ways in which two integers can relate that satisfy `cond`, a bit each: equal, then the four
/// pairs of a signed and an unsigned order.
fn outcomes(cond: IntCC) -> u8 {
    match cond {
        IntCC::Equal => 0b00001,
        IntCC::SignedLessThan => 0b00110,
        IntCC::SignedGreaterThan => 0b11000,
        IntCC::UnsignedLessThan => 0b01010,
        IntCC::UnsignedGreaterThan => 0b10100,
        _ => 0b11111 ^ outcomes(cond.complement()),
    }
}

/// A condition that holds in all that `block` dominates.
struct Known {
    block: Block,
    condition: Condition,
    /// The one before it on the same value, which holds wherever this does.
    older: Option<u32>,
}

/// The conditions that a walk down the dominator tree has met.
pub(super) struct Knowledge<'a> {
    dominators: &'a Dominators,
    known: Vec<Known>,
    newest: FxHashMap<Value, u32>,
}

impl<'a> Knowledge<'a> {
    pub(super) fn new(dominators: &'a Dominators) -> Self {
        Self { dominators, known: Vec::new(), newest: FxHashMap::default() }
    }

    /// Notes that `condition` holds in all that `block` dominates.
    pub(super) fn learn(&mut self, block: Block, condition: Condition) {
        let older = self.newest_at(block, condition.left);
        self.newest.insert(condition.left, self.known.len() as u32);
        self.known.push(Known { block, condition, older });
    }

    /// The newest condition on `value` that holds in `block`. Those after it never will again.
    fn newest_at(&self, block: Block, value: Value) -> Option<u32> {
        let older = |&index: &u32| self.known[index as usize].older;
        let holds =
            |&index: &u32| self.dominators.dominates(self.known[index as usize].block, block);
        std::iter::successors(self.newest.get(&value).copied(), older)
            .take(MAX_CONDITIONS)
            .find(holds)
    }

    /// What holds in `block` with `value` on its left.
    pub(super) fn of(&self, block: Block, value: Value) -> impl Iterator<Item = Condition> {
        let known = |index: Option<u32>| Some(&self.known[index? as usize]);
        std::iter::successors(known(self.newest_at(block, value)), move |newer| known(newer.older))
            .take(MAX_CONDITIONS)
            .map(|known| known.condition)
    }

    /// Whether `asked` holds in `block`, if that is settled.
    pub(super) fn decide(&self, block: Block, asked: Condition) -> Option<bool> {
        let by = |value| self.of(block, value).find_map(|known| known.decides(asked));
        by(asked.left).or_else(|| match asked.right {
            Term::Value(right) => by(right),
            Term::Constant(_) => None,
        })
    }
}
