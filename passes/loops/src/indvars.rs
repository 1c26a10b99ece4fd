//! `indvars`: checks that a counter's range decides go, and a narrow counter that cannot wrap is widened.
//!
//! ```text
//! block1(v1: i32):                          block1(v2: i64):
//!     brif (icmp slt v1, v0), block2, ..        brif (icmp slt v2, (sextend v0)), block2, ..
//! block2:                             =>    block2:
//!     trapz (icmp ult v1, v0), user1            ...
//!     v2 = sextend.i64 v1                       jump block1(iadd v2, 1)
//!     jump block1(iadd v1, 1)
//! ```
//!
//! Both rest on a *limit*: a test that every iteration makes, and that ends the loop on a known iteration. No code
//! is copied and nothing is tested at run time, so this applies to any loop, also one with calls.

use std::cell::LazyCell;

use clipo_analysis::{
    Bound, Cfg, Changes, Condition, Edge, Evolution, Features, LoopBody, Recurrence, constant_bits,
    defining_block, definition, int_constant, low_bits, remove_dead_code, replace_params,
    replace_with_jump,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value,
};
use rustc_hash::FxHashSet;

use crate::payoff::{is_crowded, is_large, seems_hot};
use crate::sandbox::sandboxing_extensions;
use crate::survey::Check;

/// How many limits of one loop are used, and how many of its counters are tried.
const MAX_LIMITS: usize = 4;
const MAX_COUNTERS: usize = 8;
/// In a larger function, a wider register may cost every call more than one loop gains.
const SMALL_FUNCTION: usize = 150;
/// Unless the loop is known to make this many iterations.
const MANY_ITERATIONS: u64 = 16;

/// The pass `indvars`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct IndVars;

impl FunctionPass for IndVars {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(rewrite_loops))
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

fn rewrite_loops(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let word = editor.symbols().target().pointer_type();
    let mut decided = Vec::new();
    let mut widenings = Vec::new();
    let bodies = LoopBody::all(&cfg);
    for body in bodies.iter().filter(|body| !is_large(body)) {
        let counters = Counters::of(editor.func(), body);
        decided.extend(counters.decided_checks(editor.func()));
        let is_hot = || counters.runs_long() || seems_hot(editor.body(), body, SMALL_FUNCTION);
        if !is_crowded(&bodies, body) && is_hot() {
            widenings.extend(counters.widenings(editor.func(), word));
        }
    }
    let sandboxing = LazyCell::new(|| sandboxing_extensions(editor.func()));
    // One counter may be a multiple of another, and only one of them may rewrite an instruction.
    let mut claimed = FxHashSet::default();
    widenings.retain_mut(|widening| {
        let stays = |inst| sandboxing.contains(editor.func().dfg.first_result(inst));
        widening.extensions.retain(|it| !stays(it.inst) && claimed.insert(it.inst));
        let is_wanted = !widening.extensions.is_empty();
        widening.comparisons.retain(|it| is_wanted && claimed.insert(it.inst));
        is_wanted
    });
    let symbol = editor.symbol();
    widenings.retain(|widening| {
        let describe = || format!("widened the counter {} to {word}", widening.counter);
        notes.rewrite("counters widened", symbol, Some(widening.extensions[0].inst), describe)
    });
    decided.retain(|check| {
        let describe = || "removed a check that the loop's own test decides".into();
        notes.rewrite("checks removed", symbol, Some(check.inst), describe)
    });
    // Widening goes first, since it needs the edges as they were.
    widenings.iter().for_each(|widening| widening.apply(editor, &cfg, word));
    for check in &decided {
        match check.exit {
            Some(exit) => {
                replace_with_jump(editor.func_mut(), Edge { index: 1 - exit.index, ..exit })
            }
            None => editor.remove_inst(check.inst),
        }
    }
    if !decided.is_empty() || !widenings.is_empty() {
        remove_dead_code(editor);
    }
}

struct Counters {
    evolution: Evolution,
    /// The checks that every iteration makes, each with the exact bounds among its conditions.
    limits: Vec<(Check, Vec<Bound>)>,
}

/// A counter, and the extensions that are computed from a wide one in its place.
struct Widening {
    body: LoopBody,
    counter: Value,
    step: i64,
    opcode: Opcode,
    extensions: Vec<WideExtension>,
    comparisons: Vec<WideComparison>,
    /// The instructions that give the counter's next value.
    increments: Vec<Inst>,
}

/// An extension that becomes the wide counter times `scale`, plus `offset`.
struct WideExtension {
    inst: Inst,
    scale: i64,
    offset: i64,
}

/// An `icmp` whose operand on one `side` becomes the wide counter plus `offset`. The other is extended.
struct WideComparison {
    inst: Inst,
    side: usize,
    is_signed: bool,
    offset: i64,
}

impl Counters {
    fn of(func: &Function, body: &LoopBody) -> Self {
        let evolution = Evolution::new(func, body, &FxHashSet::default());
        let on_every_iteration =
            body.insts(func).filter(|&(block, _)| body.is_on_every_iteration(block));
        let checks =
            on_every_iteration.filter_map(|(block, inst)| Check::of(func, body, block, inst));
        let with_bounds = |check| {
            let mut bounds = bounds_of(func, &evolution, &check).unwrap_or_default();
            bounds.retain(|bound| bound.is_exact);
            (check, bounds)
        };
        let limits = checks.take(MAX_LIMITS).map(with_bounds).collect();
        Self { evolution, limits }
    }

    fn runs_long(&self) -> bool {
        let bounds = self.limits.iter().flat_map(|(_, bounds)| bounds);
        bounds.filter_map(Bound::constant_iterations).min().is_some_and(|it| it >= MANY_ITERATIONS)
    }

    /// The bounds that the current iteration is within when it comes to `inst`.
    fn passed_before(&self, func: &Function, block: Block, inst: Inst) -> Vec<&Bound> {
        // A path that has left the loop does not come back to it, so what a check dominates follows it.
        let has_passed = |check: &Check| match check.block == block {
            true => func.layout.pp_cmp(check.inst, inst).is_lt(),
            false => self.evolution.body().cfg.dominators().dominates(check.block, block),
        };
        let passed = self.limits.iter().filter(|(check, _)| has_passed(check));
        passed.flat_map(|(_, bounds)| bounds).collect()
    }

    fn decided_checks(&self, func: &Function) -> Vec<Check> {
        let body = self.evolution.body();
        let is_decided = |check: &Check| {
            let limits = self.passed_before(func, check.block, check.inst);
            let is_implied = |bound: &Bound| limits.iter().any(|limit| limit.implies(func, bound));
            !limits.is_empty()
                && bounds_of(func, &self.evolution, check)
                    .is_some_and(|all| all.iter().all(is_implied))
        };
        let checks =
            body.insts(func).filter_map(|(block, inst)| Check::of(func, body, block, inst));
        checks.filter(|check| check.tested.is_some()).filter(is_decided).collect()
    }

    fn widenings(&self, func: &Function, word: Type) -> Vec<Widening> {
        let body = self.evolution.body();
        let edges = || body.entries.iter().chain(&body.back_edges);
        if self.limits.is_empty() || edges().any(|edge| edge.leaves_call(func)) {
            return Vec::new();
        }
        let mut taken = FxHashSet::default();
        let widening = |&counter| {
            let narrow =
                self.evolution.recurrence(func, counter).filter(|it| !it.is_invariant())?;
            // Two counters that are equal must not both claim one extension.
            let is_new = narrow.start.bits() < word.bits()
                && taken.len() < MAX_COUNTERS
                && taken.insert((narrow.start.without_offset(), narrow.step.clone()));
            let mut opcodes = [Opcode::Sextend, Opcode::Uextend].into_iter().filter(|_| is_new);
            opcodes.find_map(|opcode| self.widening(func, counter, opcode, word))
        };
        func.dfg.block_params(body.header).iter().filter_map(widening).collect()
    }

    fn widening(
        &self,
        func: &Function,
        counter: Value,
        opcode: Opcode,
        word: Type,
    ) -> Option<Widening> {
        let body = self.evolution.body();
        let narrow = self.evolution.recurrence(func, counter)?;
        let step = narrow.step.as_signed()?;
        let start = narrow.start.extended(opcode == Opcode::Sextend, word.bits());
        let mut extensions = Vec::new();
        let mut comparisons = Vec::new();
        let mut increments = Vec::new();
        for (block, inst) in body.insts(func) {
            // The scale and the offset that make the extension of `value` of the wide counter, here.
            let affine = |value, is_signed| {
                let found = self.evolution.recurrence(func, value)?;
                let own_step = found.step.as_signed().filter(|&it| it != 0 && it % step == 0)?;
                let scale = own_step / step;
                let own_start = found.start.extended(is_signed, word.bits());
                let offset = (&own_start - &(&start * scale)).as_signed()?;
                (found.extensions.is_empty()
                    && self.never_wraps(func, (block, inst), value, &found, is_signed))
                .then_some((scale, offset))
            };
            let offset =
                |value, is_signed| Some(affine(value, is_signed).filter(|it| it.0 == 1)?.1);
            match func.dfg.insts[inst] {
                InstructionData::Unary {
                    opcode: opcode @ (Opcode::Sextend | Opcode::Uextend),
                    arg,
                } if func.dfg.ctrl_typevar(inst) == word => {
                    let found = affine(arg, opcode == Opcode::Sextend);
                    extensions.extend(found.map(|(scale, offset)| WideExtension {
                        inst,
                        scale,
                        offset,
                    }));
                }
                InstructionData::IntCompare { cond, args, .. }
                    if func.dfg.value_type(args[0]).bits() < word.bits() =>
                {
                    let is_outside = |side: usize| {
                        !body.contains(defining_block(func, args[side]))
                            || int_constant(func, args[side]).is_some()
                    };
                    // Sign extension keeps both orders, and zero extension the unsigned one.
                    let choices = [(0, true), (1, true), (0, false), (1, false)].into_iter();
                    let mut choices = choices.filter(|&(side, is_signed)| {
                        is_outside(1 - side) && (is_signed || cond == cond.unsigned())
                    });
                    comparisons.extend(choices.find_map(|(side, is_signed)| {
                        Some(WideComparison {
                            inst,
                            side,
                            is_signed,
                            offset: offset(args[side], is_signed)?,
                        })
                    }));
                }
                InstructionData::Binary { opcode: Opcode::Iadd, .. } => {
                    let sum = self.evolution.recurrence(func, func.dfg.first_result(inst));
                    let is_next = |sum: Recurrence| {
                        sum.step == narrow.step
                            && sum.start == &narrow.start + step
                            && sum.extensions.is_empty()
                    };
                    increments.extend(sum.is_some_and(is_next).then_some(inst));
                }
                _ => {}
            }
        }
        // A test that stays narrow needs a sum of its own, which costs as much as an extension.
        let gains = !extensions.is_empty() && !comparisons.is_empty();
        gains.then(|| Widening {
            body: body.clone(),
            counter,
            step,
            opcode,
            extensions,
            comparisons,
            increments,
        })
    }

    /// Whether `value`, whose recurrence is `moving`, has not wrapped on any iteration that comes to `place`.
    fn never_wraps(
        &self,
        func: &Function,
        (block, inst): (Block, Inst),
        value: Value,
        moving: &Recurrence,
        is_signed: bool,
    ) -> bool {
        let unwrapped = Bound::without_wrapping(func, moving, is_signed);
        let value = self.evolution.resolve(func, value);
        let is_counter = func.dfg.block_params(self.evolution.body().header).contains(&value);
        is_counter && self.is_fenced(func, value, moving, is_signed)
            || self.passed_before(func, block, inst).iter().any(|limit| limit.is_within(&unwrapped))
            || self
                .limits
                .iter()
                .flat_map(|(_, bounds)| bounds)
                .any(|limit| starts_within(limit, &unwrapped))
    }

    /// Whether each iteration that goes round has seen the counter, which moves by one, short of some value
    /// of its type. That value need not be invariant.
    fn is_fenced(
        &self,
        func: &Function,
        counter: Value,
        narrow: &Recurrence,
        is_signed: bool,
    ) -> bool {
        let wanted = match (narrow.step.as_signed(), is_signed) {
            (Some(1), true) => &[IntCC::SignedLessThan][..],
            (Some(1), false) if narrow.start.range(func).is_non_negative() => {
                &[IntCC::UnsignedLessThan, IntCC::SignedLessThan]
            }
            (Some(1), false) => &[IntCC::UnsignedLessThan],
            (Some(-1), true) => &[IntCC::SignedGreaterThan],
            (Some(-1), false) => &[IntCC::UnsignedGreaterThan],
            _ => &[],
        };
        self.limits.iter().filter_map(|(check, _)| check.tested).any(|(tested, holds)| {
            let Some(&InstructionData::IntCompare { cond, args, .. }) = definition(func, tested)
            else {
                return false;
            };
            let cond = if holds { cond } else { cond.complement() };
            let [left, right] = args.map(|arg| self.evolution.resolve(func, arg) == counter);
            left && wanted.contains(&cond) || right && wanted.contains(&cond.swap_args())
        })
    }
}

/// Whether every iteration that starts under `limit`, the one that fails it included, is within `bound`.
fn starts_within(limit: &Bound, bound: &Bound) -> bool {
    let spare = low_bits(limit.room.bits()) - limit.most;
    limit.stride.as_unsigned().is_some_and(|stride| stride <= spare)
        && limit.one_more().is_within(bound)
}

/// The conditions of `check`, if all are bounds that rely on no extension.
fn bounds_of(func: &Function, evolution: &Evolution, check: &Check) -> Option<Vec<Bound>> {
    let mut extensions = Vec::new();
    let conditions = check.conditions(func, evolution, &mut extensions)?;
    let bound = |condition| match condition {
        Condition::Bound(bound) if extensions.is_empty() => Some(bound),
        _ => None,
    };
    conditions.into_iter().map(bound).collect()
}

/// A constant stays one, so that later passes see how often the loop runs.
fn extend(cursor: &mut FuncCursor<'_>, is_signed: bool, word: Type, value: Value) -> Value {
    let unsigned = constant_bits(cursor.func, value).map(|bits| bits as i64);
    match if is_signed { int_constant(cursor.func, value) } else { unsigned } {
        Some(number) => cursor.ins().iconst(word, number & low_bits(word.bits()) as i64),
        None if is_signed => cursor.ins().sextend(word, value),
        None => cursor.ins().uextend(word, value),
    }
}

impl Widening {
    fn apply(&self, editor: &mut FunctionEditor<'_>, cfg: &Cfg, word: Type) {
        let header = self.body.header;
        let func = editor.func_mut();
        let ty = func.dfg.value_type(self.counter);
        let position = func.dfg.value_def(self.counter).num();
        let wide = func.dfg.append_block_param(header, word);
        let first = func.layout.first_inst(header).expect("a block has a terminator");
        let mut cursor = editor.before(first);
        let narrow = cursor.ins().ireduce(ty, wide);
        // Each use gets its own sum, which Cranelift shares. One in the header would be copied by `rotate`.
        let next_before = |editor: &mut FunctionEditor<'_>, inst| {
            let step = editor.before(inst).ins().iconst(word, self.step);
            editor.before(inst).ins().iadd(wide, step)
        };

        for edge in &self.body.entries {
            let start =
                edge.arg(editor.func(), position).as_value().expect("no entry leaves a call");
            let mut cursor = editor.before(edge.branch);
            let start = extend(&mut cursor, self.opcode == Opcode::Sextend, word, start);
            edge.push_arg(cursor.func, start);
        }
        for edge in &self.body.back_edges {
            let next = next_before(editor, edge.branch);
            edge.push_arg(editor.func_mut(), next);
        }
        for &inst in &self.increments {
            let next = next_before(editor, inst);
            editor.func_mut().replace(inst).ireduce(ty, next);
        }
        for &WideComparison { inst, side, is_signed, offset } in &self.comparisons {
            let mut cursor = editor.before(inst);
            let other = cursor.func.dfg.inst_args(inst)[1 - side];
            let other = extend(&mut cursor, is_signed, word, other);
            let amount = cursor.ins().iconst(word, offset);
            let own = if offset == 0 { wide } else { cursor.ins().iadd(wide, amount) };
            let operands = cursor.func.dfg.inst_args_mut(inst);
            operands[side] = own;
            operands[1 - side] = other;
        }
        for &WideExtension { inst, scale, offset } in &self.extensions {
            let mut cursor = editor.before(inst);
            let mut extended = wide;
            if scale != 1 {
                let scale = cursor.ins().iconst(word, scale);
                extended = cursor.ins().imul(extended, scale);
            }
            if offset != 0 {
                let offset = cursor.ins().iconst(word, offset);
                extended = cursor.ins().iadd(extended, offset);
            }
            if extended != wide {
                editor.copy_value(editor.func().dfg.first_result(inst), extended);
            }
            editor.replace_inst_with(inst, &[extended]);
        }
        editor.copy_value(self.counter, narrow);
        replace_params(editor, cfg, header, |param| (param == self.counter).then_some(narrow));
    }
}
