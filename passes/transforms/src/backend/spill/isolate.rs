//! Keeps the demand for a particular register, as of a call's argument, from spreading to a whole web.
//!
//! The allocator gives a web one register, and splits it where that cannot be. After two splits it gives
//! up, and keeps the web in memory. A copy at each such place is the move that it needed anyway.

use clipo_analysis::{Cfg, Frequencies, Liveness, Versions, definition, has_zero, opaque_copies};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::webs::{Web, Webs};

/// How often the allocator splits a web.
const MAX_SPLITS: u32 = 2;
/// More arguments than this are passed on the stack.
const MAX_IN_REGISTERS: usize = 8;

/// Where a value must be in a particular register.
#[derive(Clone, Copy)]
struct Demand {
    /// The instruction before which the copy goes.
    inst: Inst,
    value: Value,
    /// The position of the operand, or none if `value` has just been defined.
    operand: Option<usize>,
    /// The value is still live after its copy.
    lives_on: bool,
}

/// `known` has the live ranges and the webs, if they are still true.
pub(super) fn isolate(
    editor: &mut FunctionEditor<'_>,
    known: Option<(Liveness, Webs)>,
    notes: &mut Notes,
) {
    let chosen = choose(editor, known);
    let describe = || format!("copied {} values to or from particular registers", chosen.len());
    if chosen.is_empty() || !notes.rewrite("functions with copies", editor.symbol(), None, describe)
    {
        return;
    }
    let mut versions = Versions::default();
    for group in
        chosen.chunk_by(|a, b| (a.inst, a.operand.is_some()) == (b.inst, b.operand.is_some())).rev()
    {
        let func = editor.func_mut();
        let copies = separate_copies(func, group);
        for (demand, copy) in group.iter().zip(copies) {
            match demand.operand {
                Some(position) => func.dfg.inst_args_mut(demand.inst)[position] = copy,
                None => versions.add(demand.value, copy),
            }
        }
    }
    versions.rename_uses(editor);
}

/// The demands on webs that would be split too often, in the order of their blocks.
fn choose(editor: &FunctionEditor<'_>, known: Option<(Liveness, Webs)>) -> Vec<Demand> {
    let func = editor.func();
    let cfg = Cfg::of(editor.body());
    let find = || {
        let live = Liveness::new(func, &cfg)?;
        let webs = Webs::new(editor, &cfg, &Frequencies::of(editor.body()), &live);
        Some((live, webs))
    };
    let Some((live, webs)) = known.or_else(find) else { return Vec::new() };
    let is_x86 = editor.symbols().target().is_x86_64();
    let mut demands = Vec::new();
    for &block in cfg.order() {
        let mut defined = if block == cfg.order()[0] { func.dfg.block_params(block) } else { &[] };
        for inst in func.layout.block_insts(block) {
            let demand = |value, operand: Option<_>| {
                let lives_on =
                    operand.is_some() && outlives(&live, register_of(func, value), block, inst);
                Demand { inst, value, operand, lives_on }
            };
            demands.extend(defined.iter().map(|&value| demand(value, None)));
            let args = func.dfg.inst_args(inst);
            let (operands, has_fixed_results) = fixed_operands(func, inst, is_x86);
            demands.extend(operands.map(|position| demand(args[position], Some(position))));
            defined = if has_fixed_results { func.dfg.inst_results(inst) } else { &[] };
        }
    }
    let web_of = |demand: &Demand| webs.index_of(register_of(func, demand.value));
    let mut counts = vec![0; webs.all.len()];
    demands.iter().filter_map(web_of).for_each(|web| counts[web] += 1);
    let is_doomed =
        |(web, &count): (&Web, &u32)| count + u32::from(web.outlives_call(&live)) > MAX_SPLITS;
    let doomed: Vec<_> = webs.all.iter().zip(&counts).map(is_doomed).collect();
    demands.retain(|it| {
        has_zero(func.dfg.value_type(it.value)) && web_of(it).is_some_and(|web| doomed[web])
    });
    demands
}

/// Whether `value`, which is live before `inst`, is after it too.
fn outlives(live: &Liveness, value: Value, block: Block, inst: Inst) -> bool {
    let spans = live.spans(value);
    let span = spans.get(spans.partition_point(|span| span.to < live.start(block)));
    span.is_some_and(|span| {
        span.block == block && (live.inst(span.to) != inst || live.is_in_call(span.to))
    })
}

/// The value whose register `value` shares, since `ireduce` is no instruction.
fn register_of(func: &Function, value: Value) -> Value {
    match definition(func, value) {
        Some(&InstructionData::Unary { opcode: Opcode::Ireduce, arg }) => {
            func.dfg.resolve_aliases(arg)
        }
        _ => value,
    }
}

/// The operands of `inst` that need particular registers, and whether its results do.
fn fixed_operands(func: &Function, inst: Inst, is_x86: bool) -> (std::ops::Range<usize>, bool) {
    use Opcode::{Ishl, Return, Rotl, Rotr, Sdiv, Smulhi, Srem, Sshr, Udiv, Umulhi, Urem, Ushr};
    let args = func.dfg.inst_args(inst);
    match func.dfg.insts[inst].opcode() {
        opcode if opcode.is_call() || opcode == Return => {
            let first = func.dfg.inst_fixed_args(inst).len();
            (first..args.len().min(first + MAX_IN_REGISTERS), true)
        }
        Ishl | Ushr | Sshr | Rotl | Rotr if is_x86 => (1..2, false),
        Udiv | Sdiv | Urem | Srem | Umulhi | Smulhi if is_x86 => (0..1, true),
        _ => (0..0, false),
    }
}

/// Copies for the `demands` of one instruction, that the allocator cannot join with their values.
///
/// It joins a block's argument with the first parameter that gets it, unless the argument lives on. So
/// only one that does not is passed twice. For any other, the unused parameter would cost a move.
fn separate_copies(func: &mut Function, demands: &[Demand]) -> SmallVec<[Value; 8]> {
    let decoys = demands.iter().filter(|demand| !demand.lives_on);
    let values: SmallVec<[_; 16]> = decoys.chain(demands).map(|demand| demand.value).collect();
    let marker = FuncCursor::new(func).at_inst(demands[0].inst).ins().nop();
    let rest = opaque_copies(func, marker, &values);
    func.layout.remove_inst(marker);
    func.dfg.block_params(rest)[values.len() - demands.len()..].into()
}
