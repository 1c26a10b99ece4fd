//! Math calls that repeat an earlier one, or themselves in a loop.
//!
//! A call that may set `errno` cannot simply go, since the program may have cleared that in between.
//! But one that did set it gave a NaN, an infinity or next to nothing. So any other result is used again,
//! and the call stays as a fallback.

use clipo_analysis::{
    Cfg, Effects, Versions, defining_block, is_pure, map_operands, model_of_call, set_of,
    split_edge, terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, MemFlagsData, Value, types};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::fallback::{self, Fallback};
use super::math::constant;

/// How many instructions between two calls are searched for a write of `errno`.
const MAX_DISTANCE: usize = 64;
/// How many instructions of a loop may go to compute the invariant operands of a call.
const MAX_OPERAND_WORK: usize = 16;

/// Gives each call the result of an equal one that dominates it. Says whether there were any.
pub(super) fn share(editor: &mut FunctionEditor<'_>, calls: &[Inst], notes: &mut Notes) -> bool {
    if calls.len() < 2 {
        return false;
    }
    let cfg = Cfg::of(editor.body());
    let wanted = set_of(calls.iter().copied());
    let func = editor.func();
    let insts =
        cfg.dominators().preorder().iter().flat_map(|&block| func.layout.block_insts(block));
    let in_preorder: Vec<_> = insts.filter(|&inst| wanted.contains(inst)).collect();
    // One that does not dominate this call will dominate no later one.
    let mut newest = FxHashMap::default();
    let mut fallbacks = Vec::new();
    let mut changed = false;
    for call in in_preorder {
        let func = editor.func();
        let args: SmallVec<[_; 3]> =
            func.dfg.inst_args(call).iter().map(|&arg| func.dfg.resolve_aliases(arg)).collect();
        let key = (editor.body().direct_callee(call), args);
        let earlier = newest.entry(key).or_insert(call);
        let result = func.dfg.first_result(*earlier);
        let describe = || "used the result of an equal call".into();
        if *earlier == call
            || !cfg.dominators().dominates(block_of(func, *earlier), block_of(func, call))
            || func.dfg.value_type(result) != func.dfg.value_type(func.dfg.first_result(call))
            || !notes.rewrite("math calls shared", editor.symbol(), Some(call), describe)
        {
            *earlier = call;
            continue;
        }
        changed = true;
        if !sets_errno(editor, call) || keeps_errno(func, *earlier, call) {
            editor.replace_inst_with(call, &[result]);
        } else {
            let is_right = is_ordinary(&mut editor.before(call), result);
            fallbacks.push(Fallback::new(call, result, is_right));
        }
    }
    fallback::install(editor, fallbacks);
    changed
}

/// Makes each call with invariant operands run once for its loop. Says whether there were any.
pub(super) fn leave_loops(
    editor: &mut FunctionEditor<'_>,
    calls: &[Inst],
    notes: &mut Notes,
) -> bool {
    let cfg = Cfg::of(editor.body());
    if calls.is_empty() || !cfg.has_cycle() {
        return false;
    }
    let mut preheaders = FxHashMap::default();
    // `cfg` lacks the new blocks. Each is in the loops of the header that it leads to, but for that one.
    let mut headers = FxHashMap::default();
    let mut remembered = Vec::new();
    let mut changed = false;
    for &call in calls {
        let func = editor.func();
        let block = func.layout.inst_block(call).filter(|&block| !func.layout.is_cold(block));
        let Some((block, id)) = block.and_then(|it| Some((it, cfg.loops().innermost(it)?))) else {
            continue;
        };
        let is_inside = |block| match headers.get(&block) {
            Some(&header) => cfg.loops().contains(id, header) && cfg.loops().header(id) != header,
            None => cfg.loops().contains(id, block),
        };
        let Some(work) = invariant_work(func, is_inside, call) else { continue };
        let header = cfg.loops().header(id);
        let describe = || format!("made the call once for the loop at {header}");
        if !notes.rewrite("math calls hoisted", editor.symbol(), Some(call), describe) {
            continue;
        }
        changed = true;
        let mut latches =
            cfg.preds(header).iter().filter(|edge| cfg.loops().contains(id, edge.from));
        let always_runs = latches.all(|edge| cfg.dominators().dominates(block, edge.from));
        match cfg.only_entrance(header).filter(|edge| !edge.leaves_call(func)) {
            // A safepoint's stack map is true only where it stands.
            Some(entrance)
                if always_runs
                    && !sets_errno(editor, call)
                    && func.dfg.user_stack_map_entries(call).is_none() =>
            {
                let jump = *preheaders.entry(id).or_insert_with(|| split_edge(editor, entrance));
                let layout = &mut editor.func_mut().layout;
                headers.extend(layout.inst_block(jump).map(|new| (new, header)));
                for inst in work {
                    layout.remove_inst(inst);
                    layout.insert_inst(inst, jump);
                }
            }
            _ if func.dfg.value_type(func.dfg.first_result(call)).is_float() => {
                remembered.extend(cfg.dominators().parent(header).map(|before| (call, before)));
            }
            _ => {}
        }
    }
    remember(editor, &remembered);
    changed
}

/// The instructions inside its loop that `call` needs, each after its operands, and then `call`.
/// There are none unless all are pure, and so give the same on every iteration.
fn invariant_work(
    func: &Function,
    is_inside: impl Fn(Block) -> bool,
    call: Inst,
) -> Option<Vec<Inst>> {
    let mut work = vec![call];
    let mut next = 0;
    while let Some(&user) = work.get(next) {
        next += 1;
        for &arg in func.dfg.inst_args(user) {
            if is_inside(defining_block(func, arg)) {
                let maker = func.dfg.value_def(arg).inst().filter(|&it| is_pure(func, it))?;
                work.push(maker);
            }
        }
        if work.len() > MAX_OPERAND_WORK {
            return None;
        }
    }
    // One that is listed twice keeps its last place, which comes after all its users.
    let mut listed = EntitySet::new();
    Some(work.into_iter().rev().filter(|&inst| listed.insert(inst)).collect())
}

/// Carries the result of each call round its loop, from the block before that loop on. A NaN stands
/// for no result yet, so the first iteration that needs it makes the call, in its own place.
fn remember(editor: &mut FunctionEditor<'_>, calls: &[(Inst, Block)]) {
    if calls.is_empty() {
        return;
    }
    let mut versions = Versions::default();
    let mut unknowns = Vec::new();
    // The blocks are still whole, so each start comes after all that its block defines.
    for &(call, before) in calls {
        let func = editor.func();
        let ty = func.dfg.value_type(func.dfg.first_result(call));
        let last = terminator(func, before);
        unknowns.push(constant(&mut editor.before(last), ty, f64::NAN));
    }
    for (&(call, _), unknown) in calls.iter().zip(unknowns).rev() {
        let is_known = editor.before(call).ins().fcmp(FloatCC::Ordered, unknown, unknown);
        Fallback::new(call, unknown, is_known).install(editor);
        let func = editor.func();
        let result = func.dfg.first_result(call);
        let ty = func.dfg.value_type(result);
        let jump = func.layout.next_inst(call).expect("a jump follows a fallback");
        let mut cursor = editor.before(jump);
        let is_reusable = is_ordinary(&mut cursor, result);
        let nan = constant(&mut cursor, ty, f64::NAN);
        let kept = cursor.ins().select(is_reusable, result, nan);
        // Analyses take each version to hold what the original may, so the constant is not that.
        versions.add(kept, unknown);
        let func = editor.func_mut();
        let test = func.dfg.value_def(is_known).unwrap_inst();
        let branch = terminator(func, block_of(func, test));
        for inst in [test, branch] {
            map_operands(func, inst, |value| if value == unknown { kept } else { value });
        }
    }
    versions.rename_uses(editor);
}

fn block_of(func: &Function, inst: Inst) -> Block {
    func.layout.inst_block(inst).expect("it is in the layout")
}

fn sets_errno(editor: &FunctionEditor<'_>, call: Inst) -> bool {
    model_of_call(editor.symbols(), editor.body(), call).is_none_or(|it| !it.effects().is_empty())
}

/// Whether nothing can write `errno` on the way from `earlier` to `call`.
fn keeps_errno(func: &Function, earlier: Inst, call: Inst) -> bool {
    let before =
        std::iter::successors(func.layout.prev_inst(call), |&it| func.layout.prev_inst(it));
    let mut writers =
        before.take(MAX_DISTANCE).filter(|&it| Effects::of(func, it).contains(Effects::WRITES));
    writers.next() == Some(earlier)
}

/// Whether the float `result` is finite and too large to have underflowed.
fn is_ordinary(cursor: &mut FuncCursor<'_>, result: Value) -> Value {
    let ty = cursor.func.dfg.value_type(result);
    let (fraction_bits, all_ones) = if ty == types::F32 { (23, 0xff) } else { (52, 0x7ff) };
    let bits = cursor.ins().bitcast(ty.as_int(), MemFlagsData::new(), result);
    let [shift, mask, least, span] =
        [fraction_bits, all_ones, 2, all_ones - 2].map(|it| cursor.ins().iconst(ty.as_int(), it));
    let high = cursor.ins().ushr(bits, shift);
    let exponent = cursor.ins().band(high, mask);
    // A result that underflows may round up to the least normal number, whose exponent is 1.
    let distance = cursor.ins().isub(exponent, least);
    cursor.ins().icmp(IntCC::UnsignedLessThan, distance, span)
}
