//! `if-convert`: a branch whose arms only compute a few values becomes `select`s.
//!
//! ```text
//!     brif v0, block1, block2(v1)        v2 = ineg v1
//! block1:                           =>   v3 = select v0, v2, v1
//!     v2 = ineg v1                       jump block2(v3)
//!     jump block2(v2)
//! ```
//!
//! Both arms then always run, which costs less than one branch that is mispredicted now and then. A
//! branch that is easy to predict stays, if the `select` would lengthen a chain from one iteration to the next.

use clipo_analysis::{
    Args, Cfg, Changes, Edge, Features, Frequencies, definition, edges_of, is_pure, is_word,
    replace_with_jump, size_of,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef,
};
use smallvec::SmallVec;

use crate::scalar::merge_blocks;

/// The most instructions, `select`s included, that take the place of a branch.
const MAX_COST: u32 = 4;
/// A branch is taken to be predicted well if one edge has less than this probability, by a profile
const MEASURED_RARE: f32 = 0.03;
/// or by an estimate.
const ESTIMATED_RARE: f32 = 0.3;
/// How many instructions are searched for a value that the loop carries.
const MAX_SEARCHED: usize = 16;

/// Replaces small diamonds and triangles with `select`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct IfConvert;

impl FunctionPass for IfConvert {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(|editor, notes| {
            if convert_all(editor, notes) {
                merge_blocks(editor, notes);
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::BRANCH
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

/// One side of a branch, up to where it may meet the other.
struct Arm {
    /// What it computes, in a block that nothing else enters.
    work: SmallVec<[Inst; 4]>,
    join: Block,
    args: Args,
}

impl Arm {
    fn of(func: &Function, cfg: &Cfg, edge: Edge) -> Self {
        let block = edge.to(func);
        let mut work: SmallVec<_> =
            func.layout.block_insts(block).take(2 * MAX_COST as usize).collect();
        let is_private = cfg.preds(block).len() == 1 && func.dfg.num_block_params(block) == 0;
        match work.pop() {
            Some(branch)
                if is_private
                    && !func.layout.is_cold(block)
                    && func.dfg.insts[branch].opcode() == Opcode::Jump
                    && work.iter().all(|&inst| is_cheap(func, inst)) =>
            {
                let onward = Edge { from: block, branch, index: 0 };
                Self { work, join: onward.to(func), args: onward.args(func) }
            }
            _ => Self { work: SmallVec::new(), join: block, args: edge.args(func) },
        }
    }
}

fn is_cheap(func: &Function, inst: Inst) -> bool {
    is_pure(func, inst)
        && func.dfg.inst_results(inst).iter().all(|&result| is_selectable(func, result.into()))
}

/// A `select` of anything else may itself be compiled to a branch.
fn is_selectable(func: &Function, arg: BlockArg) -> bool {
    arg.as_value().is_some_and(|value| is_word(func.dfg.value_type(value)))
}

/// Whether the branch that `edge` leaves by is likely to be faster than a `select`.
fn is_better_predicted(
    func: &Function,
    cfg: &Cfg,
    frequencies: &Frequencies,
    edge: Edge,
    arms: [&Arm; 2],
) -> bool {
    let rarer = frequencies.probability(edge).min(1.0 - frequencies.probability(edge));
    let latency = |&inst: &Inst| match func.dfg.insts[inst].opcode() {
        Opcode::Imul
        | Opcode::Umulhi
        | Opcode::Smulhi
        | Opcode::Popcnt
        | Opcode::Clz
        | Opcode::Ctz => 3,
        _ => size_of(func, inst),
    };
    let [then, otherwise] = arms.map(|arm| arm.work.iter().map(latency).sum::<u32>());
    if frequencies.is_measured(edge.from) {
        return rarer < MEASURED_RARE && then + otherwise > 0 || rarer < MEASURED_RARE / 8.0;
    }
    let differing = arms[0].args.iter().zip(&arms[1].args).filter(|(a, b)| a != b);
    let inputs = differing.flat_map(|(a, b)| [a, b]).filter_map(BlockArg::as_value);
    (rarer < ESTIMATED_RARE || then.abs_diff(otherwise) > 2 && !tests_bits(func, edge.branch))
        && cfg
            .loops()
            .innermost(edge.from)
            .is_some_and(|id| depends_on(func, inputs.collect(), cfg.loops().header(id)))
}

/// A test of a few bits, as in a checksum, is seldom predictable.
fn tests_bits(func: &Function, branch: Inst) -> bool {
    let tested = match definition(func, func.dfg.inst_args(branch)[0]) {
        Some(&InstructionData::IntCompare { args: [left, _], .. }) => definition(func, left),
        other => other,
    };
    tested.is_some_and(|data| data.opcode() == Opcode::Band)
}

/// Whether any of `values` is computed from a parameter of `header`, without a load between.
fn depends_on(func: &Function, mut values: Vec<Value>, header: Block) -> bool {
    let mut next = 0;
    while let Some(&value) = values.get(next).filter(|_| next < MAX_SEARCHED) {
        next += 1;
        match func.dfg.value_def(value) {
            ValueDef::Param(block, _) if block == header => return true,
            ValueDef::Result(inst, _) if is_pure(func, inst) => {
                values.extend(func.dfg.inst_args(inst))
            }
            _ => {}
        }
    }
    false
}

fn convert_all(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> bool {
    let cfg = Cfg::of(editor.body());
    // Few branches come so far. The first that does is before any edit.
    let mut frequencies = None;
    let mut changed = false;
    // In postorder an inner diamond is converted first, and may then be the arm of an outer one.
    for &block in cfg.order().iter().rev() {
        let func = editor.func();
        let mut edges = edges_of(func, block);
        let (Some(first), Some(second)) = (edges.next(), edges.next()) else { continue };
        let InstructionData::Brif { arg: tested, .. } = func.dfg.insts[first.branch] else {
            continue;
        };
        let [then, otherwise] = [first, second].map(|edge| Arm::of(func, &cfg, edge));
        let differing = || then.args.iter().zip(&otherwise.args).filter(|(a, b)| a != b);
        let work = || then.work.iter().chain(&otherwise.work).copied();
        let describe = || "replaced a branch with select".into();
        if then.join != otherwise.join
            || differing().count() as u32 + work().map(|inst| size_of(func, inst)).sum::<u32>()
                > MAX_COST
            || !differing().all(|(&arg, _)| is_selectable(func, arg))
            || is_better_predicted(
                func,
                &cfg,
                frequencies.get_or_insert_with(|| Frequencies::of(editor.body())),
                first,
                [&then, &otherwise],
            )
            || !notes.rewrite("branches converted", editor.symbol(), Some(first.branch), describe)
        {
            continue;
        }
        let mut cursor = editor.before(first.branch);
        // Pure instructions may run on the other path too, and their operands dominate the branch.
        for inst in work() {
            debug_assert!(is_pure(cursor.func, inst));
            cursor.func.layout.remove_inst(inst);
            cursor.func.layout.insert_inst(inst, first.branch);
        }
        let merge = |(&a, &b): (&BlockArg, &BlockArg)| match a.as_value().zip(b.as_value()) {
            Some((a, b)) if a != b => cursor.ins().select(tested, a, b).into(),
            _ => a,
        };
        let args: Args = then.args.iter().zip(&otherwise.args).map(merge).collect();
        first.redirect(cursor.func, then.join, &args);
        replace_with_jump(cursor.func, first);
        changed = true;
    }
    changed
}
