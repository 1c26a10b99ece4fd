//! The range of a counter that a comparison stops before it can wrap.
//!
//! ```text
//! block1(v1: i32):  v2 = icmp slt v1, v9         v1 starts at 0, so it is from 0 to the most that
//!                   brif v2, block2, block3      v9 may be, and an index made of it is not negative
//! block2:           jump block1(v1 + 1)
//! ```

use clipo_ir::Body;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{InstructionData, Opcode, Value, ValueDef};

use crate::{Base, Cfg, Edge, Pointer, StridedInterval, definition, gcd, int_constant};

/// How many dominators of a latch are searched for the comparison.
const MAX_DEPTH: usize = 32;

/// What the block parameter `counter` may be, if it starts at one of `starts` and only goes up.
pub(super) fn bounded(
    body: &Body,
    cfg: &Cfg,
    counter: Value,
    starts: StridedInterval,
    interval_of: impl Fn(Value) -> StridedInterval,
) -> Option<StridedInterval> {
    let func = body.func();
    let ValueDef::Param(header, position) = func.dfg.value_def(counter) else { return None };
    let bits = func.dfg.value_type(counter).bits();
    let mut greatest = starts.unsigned_max().filter(|_| bits <= 64)?;
    let mut stride = starts.stride;
    let mut ceiling = u64::MAX;
    // The most that is added before a comparison has had its say.
    let mut unchecked = 0;
    for &edge in cfg.preds(header) {
        let next = Pointer::of(body, edge.arg(func, position).as_value()?);
        if next.base != Base::Value(counter) || next.offset == 0 {
            continue;
        }
        let step = u64::try_from(next.offset).ok().filter(|&step| step < 1 << 24)?;
        let above = std::iter::successors(Some(edge.from), |&block| cfg.dominators().parent(block));
        let above = above.take_while(|&block| block != header).take(MAX_DEPTH);
        let mut guards =
            [edge].into_iter().chain(above.filter_map(|block| cfg.only_entrance(block)));
        let (condition, tested, bound) =
            guards.find_map(|guard| upper_bound(body, guard, counter))?;
        let is_signed = condition.unsigned() != condition;
        let bound = int_constant(func, bound).map_or(interval_of(bound), StridedInterval::constant);
        let bound = bound.extended(bits, is_signed);
        let most = u64::try_from(bound.first.checked_add_unsigned(bound.span?)?).ok()?;
        let is_strict = condition.without_equal() == condition;
        let tested = u64::try_from(tested).ok().filter(|&tested| tested <= step)?;
        if bound.first < 0 && !is_signed {
            return None;
        }
        greatest = greatest.max(most.checked_sub(is_strict.into())? + step - tested);
        unchecked = unchecked.max(tested);
        ceiling = ceiling.min(u64::MAX >> (64 - bits + u32::from(is_signed)));
        stride = gcd(stride, step);
    }
    let range = StridedInterval::up_to(greatest - starts.first as u64, stride);
    (greatest.checked_add(unchecked)? <= ceiling)
        .then(|| range.plus(StridedInterval::constant(starts.first)))
}

/// If `edge` is taken only when `counter + k` is below a value or at most that: the condition, `k` and
/// the value.
fn upper_bound(body: &Body, edge: Edge, counter: Value) -> Option<(IntCC, i64, Value)> {
    let func = body.func();
    let InstructionData::Brif { arg, .. } = func.dfg.insts[edge.branch] else { return None };
    let &InstructionData::IntCompare { opcode: Opcode::Icmp, cond, args } = definition(func, arg)?
    else {
        return None;
    };
    let holds = if edge.index == 0 { cond } else { cond.complement() };
    let [a, b] = args.map(|arg| func.dfg.resolve_aliases(arg));
    [(holds, a, b), (holds.swap_args(), b, a)].into_iter().find_map(|(condition, tested, bound)| {
        let tested = Pointer::of(body, tested);
        let is_below = condition.unsigned().without_equal() == IntCC::UnsignedLessThan;
        (is_below && tested.base == Base::Value(counter)).then_some((
            condition,
            tested.offset,
            bound,
        ))
    })
}
