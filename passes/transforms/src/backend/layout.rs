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
    Cfg, Changes, Edge, Features, Frequencies, cold_blocks, defining_block, definition, edges_of,
    for_each_resolved_operand, is_pure, set_of, split_edge, terminator,
};
use clipo_ir::{Body, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types,
};

use super::hoist::is_made_at_each_use;

/// A block that is entered with less than this probability moves out of the way.
const ASIDE: f32 = 0.3;

/// Marks cold blocks, and turns branches so that the likely edge falls through.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Layout;

impl FunctionPass for Layout {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(lay_out))
    }

    fn needs(&self) -> Features {
        Features::empty()
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW
    }
}

fn lay_out(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let symbol = editor.symbol();
    let cfg = Cfg::of(editor.body());
    if cfg.order().len() < 2 {
        return;
    }
    let frequencies = Frequencies::of(editor.body());
    let aside = blocks_aside(editor.func(), &cfg, &frequencies);
    let mut shared = SharedArguments::default();
    let odds = Odds { cfg: &cfg, frequencies: &frequencies, aside };
    for &block in cfg.order() {
        let branch = terminator(editor.func(), block);
        let mut may =
            |counter, remark: &str| notes.rewrite(counter, symbol, Some(branch), || remark.into());
        if odds.aside.contains(block)
            && !editor.func().is_effectively_cold(block)
            && may("blocks marked cold", "marked a block as cold")
        {
            editor.func_mut().layout.set_cold(block);
        }
        let InstructionData::Brif { arg, .. } = editor.func().dfg.insts[branch] else { continue };
        let edges = [0, 1].map(|index| Edge { from: block, branch, index });
        let mut is_rare = edges.map(|edge| frequencies.probability(edge) < 0.5);
        if odds.first_should_follow(editor.func(), edges)
            && may("branches turned", "turned a branch round")
            && turn(editor, branch, arg)
        {
            is_rare.reverse();
        }
        for (edge, is_rare) in edges.into_iter().zip(is_rare) {
            // Cranelift would put the moves of such an edge right after the branch.
            let is_critical = edge.index == 0 && cfg.preds(edge.to(editor.func())).len() > 1;
            if (is_critical || is_rare && has_own_work(editor.func(), edge))
                && !shared.is_passed_by(editor.body(), edge)
                && may("edges split", "gave an edge's arguments a block")
            {
                let is_exit = cfg
                    .loops()
                    .innermost(block)
                    .is_some_and(|id| !cfg.loops().contains(id, edge.to(editor.func())));
                let jump = split_edge(editor, edge);
                let layout = &mut editor.func_mut().layout;
                if let Some(middle) = layout.inst_block(jump).filter(|_| is_rare && !is_exit) {
                    layout.set_cold(middle);
                }
            }
        }
    }
}

/// Gives a block to each unlikely edge whose arguments are computed, so that they are computed there.
pub(super) fn sink_arguments(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let frequencies = Frequencies::of(editor.body());
    let mut shared = SharedArguments::default();
    for &block in cfg.order() {
        let describe = || "gave an edge's arguments a block".into();
        for edge in edges_of(editor.func(), block) {
            if !edge.leaves_call(editor.func())
                && frequencies.probability(edge) <= 0.5
                && has_own_work(editor.func(), edge)
                && !shared.is_passed_by(editor.body(), edge)
                && notes.rewrite("edges split", editor.symbol(), Some(edge.branch), describe)
            {
                split_edge(editor, edge);
            }
        }
    }
}

/// The cold blocks, and those that the path through their loop or function mostly goes round.
fn blocks_aside(func: &Function, cfg: &Cfg, frequencies: &Frequencies) -> EntitySet<Block> {
    let mut aside = cold_blocks(func, cfg);
    for &block in &cfg.order()[1..] {
        let is_detour = |edge: &Edge| {
            let stays =
                cfg.loops().innermost(edge.from).is_none_or(|id| cfg.loops().contains(id, block));
            let is_brif = func.dfg.insts[edge.branch].opcode() == Opcode::Brif;
            stays && is_brif && frequencies.probability(*edge) < ASIDE
        };
        let mut entrances =
            cfg.preds(block).iter().filter(|edge| cfg.rank(edge.from) < cfg.rank(block));
        // A loop makes up for being seldom entered, and its own layout is what counts.
        let is_repeated =
            |edge: &Edge| frequencies.block(block) > 2.0 * frequencies.block(edge.from);
        if entrances.all(|edge| {
            (aside.contains(edge.from) || is_detour(edge))
                && !(cfg.starts_cycle(block) && is_repeated(edge))
        }) {
            aside.insert(block);
        }
    }
    aside
}

/// What is known of the ways that branches go.
struct Odds<'a> {
    cfg: &'a Cfg,
    frequencies: &'a Frequencies,
    aside: EntitySet<Block>,
}

impl Odds<'_> {
    /// Whether the first destination of a `brif` should come next.
    fn first_should_follow(&self, func: &Function, edges: [Edge; 2]) -> bool {
        let block = edges[0].from;
        let [first, second] = edges.map(|edge| edge.to(func));
        let loops = self.cfg.loops();
        let merit = |edge: Edge| {
            let target = edge.to(func);
            // The allocator takes all that lies between a loop's blocks for part of it.
            let stays = loops.innermost(block).is_none_or(|own| loops.contains(own, target));
            (stays, !self.aside.contains(target), self.frequencies.probability(edge) > 0.6)
        };
        // With nothing to tell them apart, the front end's order is likely the source's.
        let is_earlier = || {
            func.layout.next_block(block) == Some(first)
                || self.cfg.dominators().parent(second) != Some(block)
                    && self.cfg.preds(first).len() == 1
        };
        let [of_first, of_second] = edges.map(merit);
        of_first > of_second || of_first == of_second && is_earlier()
    }
}

/// Swaps the edges of a `brif` and negates its condition, and says whether it could.
fn turn(editor: &mut FunctionEditor<'_>, branch: Inst, tested: Value) -> bool {
    let is_x86 = editor.symbols().target().is_x86_64();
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
            types::I128 => return false,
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
    editor.counts_mut().edges.entry(branch).and_modify(|counts| counts.reverse());
    true
}

/// Whether Cranelift may compute an argument of `edge` before the branch, and so on the other path too.
fn has_own_work(func: &Function, edge: Edge) -> bool {
    let is_computed =
        |value| func.dfg.value_def(value).inst().is_some_and(|inst| is_pure(func, inst));
    edge.args(func).iter().filter_map(|arg| arg.as_value()).any(is_computed)
}

/// The values that their block computes only for its edges, and that other blocks use too.
/// If such an edge got a block, Cranelift would compute the value on both ways.
fn needed_beyond(body: &Body) -> EntitySet<Value> {
    let func = body.func();
    let (mut beyond, mut within) = (EntitySet::new(), EntitySet::new());
    for block in func.layout.blocks() {
        let last = terminator(func, block);
        for user in func.layout.block_insts(block) {
            for_each_resolved_operand(func, user, |value| {
                match func.dfg.value_def(value).inst().and_then(|it| func.layout.inst_block(it)) {
                    Some(home) if home != block => _ = beyond.insert(value),
                    Some(_) if user != last => _ = within.insert(value),
                    _ => {}
                }
            });
        }
    }
    set_of(beyond.iter().filter(|&value| !within.contains(value)))
}

/// Those values, found when an edge first passes one that may be among them.
#[derive(Default)]
struct SharedArguments(Option<EntitySet<Value>>);

impl SharedArguments {
    /// Whether `edge` passes one that its own block defines.
    fn is_passed_by(&mut self, body: &Body, edge: Edge) -> bool {
        let func = body.func();
        edge.each_arg(func).filter_map(|arg| arg.as_value()).any(|arg| {
            let arg = func.dfg.resolve_aliases(arg);
            is_computed_once(func, arg)
                && defining_block(func, arg) == edge.from
                && self.0.get_or_insert_with(|| needed_beyond(body)).contains(arg)
        })
    }
}

fn is_computed_once(func: &Function, value: Value) -> bool {
    let maker = func.dfg.value_def(value).inst();
    maker.is_some_and(|it| is_pure(func, it) && !is_made_at_each_use(func, it))
}
