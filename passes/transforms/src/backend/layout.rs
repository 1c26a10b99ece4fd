//! `layout`: the likely path falls through, and cold code moves to the end.
//!
//! ```text
//! v2 = icmp ult v0, v1           v3 = icmp uge v0, v1
//! brif v2, block1, block2   =>   brif v3, block2, block1
//! block2:                        block2 cold:
//!     trap user1                     trap user1
//! ```
//!
//! Cranelift ignores the order of blocks in a function. It emits them in the reverse postorder of a
//! search that takes a `brif`'s first edge first, so the second edge is the one that falls through.
//! Left alone, `brif c, body, exit` puts a loop's body after all the code that follows the loop, which
//! costs jumps, and misleads the register allocator, which finds loops from that order.

use clipo_analysis::{
    Cfg, Changes, Edge, cold_blocks, definition, edges_of, is_pure, split_edge, terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Value, types};

/// Marks cold blocks, and turns branches so that the likely edge falls through.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Layout;

impl Transform for Layout {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(lay_out);
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

fn lay_out(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let symbol = editor.symbol();
    let cfg = Cfg::of(editor.body());
    let odds = Odds { cold: cold_blocks(editor.func(), &cfg), cfg: &cfg };
    for &block in cfg.order() {
        let branch = terminator(editor.func(), block);
        let mut may =
            |counter, remark: &str| notes.rewrite(counter, symbol, Some(branch), || remark.into());
        if odds.cold.contains(block)
            && !editor.func().is_effectively_cold(block)
            && may("blocks marked cold", "marked a block as cold")
        {
            editor.func_mut().layout.set_cold(block);
        }
        let InstructionData::Brif { arg, .. } = editor.func().dfg.insts[branch] else { continue };
        if odds.first_should_follow(editor.func(), block)
            && may("branches turned", "turned a branch round")
        {
            turn(editor, branch, arg);
        }
        for edge in edges_of(editor.func(), block) {
            // Cranelift would put the moves of such an edge right after the branch.
            let is_critical = edge.index == 0 && cfg.preds(edge.to(editor.func())).len() > 1;
            // A loop of one block would compute its next values after the branch, and then jump again.
            let repeats = edge.to(editor.func()) == block;
            if (is_critical || has_own_work(editor.func(), edge) && !repeats)
                && may("edges split", "gave an edge's arguments a block")
            {
                split_edge(editor, edge);
            }
        }
    }
}

/// Guesses which way branches go, after Ball and Larus.
struct Odds<'a> {
    cfg: &'a Cfg,
    cold: EntitySet<Block>,
}

impl Odds<'_> {
    /// Whether the first destination of the `brif` that ends `block` should come next.
    fn first_should_follow(&self, func: &Function, block: Block) -> bool {
        let mut targets = edges_of(func, block).map(|edge| edge.to(func));
        let (Some(first), Some(second)) = (targets.next(), targets.next()) else { return false };
        let merit = |target: Block| {
            let stays = self
                .cfg
                .loops()
                .innermost(block)
                .is_none_or(|own| self.cfg.loops().contains(own, target));
            (!self.cold.contains(target), stays)
        };
        // With nothing to tell them apart, the front end's order is likely the source's.
        let is_earlier = || {
            func.layout.next_block(block) == Some(first)
                || self.cfg.dominators().parent(second) != Some(block)
                    && self.cfg.preds(first).len() == 1
        };
        merit(first) > merit(second) || merit(first) == merit(second) && is_earlier()
    }
}

/// Swaps the edges of a `brif`, and negates its condition.
fn turn(editor: &mut FunctionEditor<'_>, branch: Inst, tested: Value) {
    let is_x86 =
        editor.symbols().target().triple().is_some_and(|it| it.architecture.into_str() == "x86_64");
    let mut cursor = editor.before(branch);
    let negated = match definition(cursor.func, tested).copied() {
        Some(InstructionData::IntCompare { cond, args: [a, b], .. }) => {
            cursor.ins().icmp(cond.complement(), a, b)
        }
        // Not every back end has the unordered comparisons.
        Some(InstructionData::FloatCompare { cond, args: [a, b], .. })
            if is_x86 || matches!(cond, FloatCC::Equal | FloatCC::NotEqual) =>
        {
            cursor.ins().fcmp(cond.complement(), a, b)
        }
        _ => match cursor.func.dfg.value_type(tested) {
            types::I128 => return,
            ty => {
                let zero = cursor.ins().iconst(ty, 0);
                cursor.ins().icmp(IntCC::Equal, tested, zero)
            }
        },
    };
    if let InstructionData::Brif { arg, blocks, .. } = &mut cursor.func.dfg.insts[branch] {
        *arg = negated;
        blocks.reverse();
    }
}

/// Whether Cranelift may compute an argument of `edge` before the branch, and so on the other path too.
fn has_own_work(func: &Function, edge: Edge) -> bool {
    let is_computed =
        |value| func.dfg.value_def(value).inst().is_some_and(|inst| is_pure(func, inst));
    edge.args(func).iter().filter_map(|arg| arg.as_value()).any(is_computed)
}
