//! Loop-invariant code motion (LICM) for arithmetic, by frequencies.

use clipo_analysis::{
    Cfg, Frequencies, Hoisting, Loop, constant_bits, defining_block, is_pure, set_of, split_edge,
    terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{Notes, within_frame};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};

/// An instruction leaves a loop if it then runs at most this share of the times.
const WORTH_HOISTING: f32 = 0.4;
/// And if it runs on at least this share of the iterations. Rarer work is not worth a register.
const LEAST_SHARE: f32 = 0.1;
/// How many loops it may leave.
const MAX_LEVELS: usize = 8;

/// How many values that are hoisted may be live in a loop. The others would only be spilled,
const MAX_VALUES: u32 = 16;
/// and nearly all would in a loop that makes calls.
const MAX_ACROSS_CALLS: u32 = 3;

/// Moves each pure instruction out of the loops in which it is invariant, as far as that saves runs.
pub(super) fn hoist_invariants(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    if !Cfg::of(editor.body()).has_cycle() {
        return;
    }
    add_preheaders(editor, notes);
    // In a cycle of calls, the frame may have no room for them all.
    [MAX_VALUES, MAX_ACROSS_CALLS - 1].into_iter().any(|most| {
        within_frame(editor, notes, Hoisting::AsWritten, |editor, notes| hoist(editor, most, notes))
    });
}

/// Hoists at `most` so many values out of each loop.
fn hoist(editor: &mut FunctionEditor<'_>, most: u32, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let frequencies = Frequencies::of(editor.body());
    let mut room = room_in_loops(editor.func(), &cfg, &frequencies, most);
    let mut hoisted = EntitySet::new();
    for &block in cfg.order() {
        let Some(own) = cfg.loops().innermost(block) else { continue };
        let mut next = editor.func().layout.first_inst(block);
        while let Some(inst) = next {
            let func = editor.func();
            next = func.layout.next_inst(inst);
            // Its operands are defined outside the loop and dominate a block of it, so they dominate
            // the header too.
            let places = invariant_loops(func, &cfg, inst)
                .take_while(|&id| {
                    frequencies.block(block)
                        >= LEAST_SHARE * frequencies.block(cfg.loops().header(id))
                })
                .filter_map(|id| cfg.dominators().parent(cfg.loops().header(id)));
            let best =
                places.min_by(|&a, &b| frequencies.block(a).total_cmp(&frequencies.block(b)));
            let pays =
                |&place: &_| frequencies.block(place) <= WORTH_HOISTING * frequencies.block(block);
            // It takes over the register of an operand that was hoisted for its sake.
            let heir_of =
                func.dfg.inst_args(inst).iter().copied().find(|&arg| hoisted.contains(arg));
            let needed = u32::from(heir_of.is_none() && !is_made_at_each_use(func, inst));
            if let Some(place) = best.filter(|place| pays(place) && needed <= room[own])
                && notes.rewrite("instructions hoisted", editor.symbol(), Some(inst), || {
                    "hoisted an invariant instruction out of its loop".into()
                })
            {
                let func = editor.func_mut();
                room[own] -= needed;
                if heir_of.is_some_and(|arg| hoisted.remove(arg)) || needed > 0 {
                    hoisted.extend(func.dfg.inst_results(inst).iter().copied());
                }
                func.layout.remove_inst(inst);
                let last = terminator(func, place);
                func.layout.insert_inst(inst, last);
            }
        }
    }
}

/// Gives a block to the way into each loop that a test may skip, so that what is hoisted is skipped too.
fn add_preheaders(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    for id in loops_with_invariants(editor.func(), &cfg).iter() {
        let describe = || "made a block before a loop, for its invariants".into();
        if let Some(edge) = cfg.only_entrance(cfg.loops().header(id))
            && editor.func().dfg.insts[edge.branch].opcode() == Opcode::Brif
            && notes.rewrite("preheaders", editor.symbol(), Some(edge.branch), describe)
        {
            split_edge(editor, edge);
        }
    }
}

/// The loops that have work which could leave them.
pub(super) fn loops_with_invariants(func: &Function, cfg: &Cfg) -> EntitySet<Loop> {
    let in_loops = cfg.order().iter().filter(|&&block| cfg.loops().innermost(block).is_some());
    let insts = in_loops.flat_map(|&block| func.layout.block_insts(block));
    let insts = insts.filter(|&inst| !is_made_at_each_use(func, inst));
    set_of(insts.flat_map(|inst| invariant_loops(func, cfg, inst)))
}

/// How many more values each loop has registers for.
fn room_in_loops(
    func: &Function,
    cfg: &Cfg,
    frequencies: &Frequencies,
    most: u32,
) -> SecondaryMap<Loop, u32> {
    let mut room = SecondaryMap::with_default(most);
    for &block in cfg.order() {
        if let Some(id) = cfg.loops().innermost(block)
            && frequencies.block(block) >= LEAST_SHARE * frequencies.block(cfg.loops().header(id))
            && func.layout.block_insts(block).any(|inst| func.dfg.insts[inst].opcode().is_call())
        {
            room[id] = MAX_ACROSS_CALLS.min(most);
        }
    }
    room
}

/// The loops round `inst` that it could leave, innermost first.
fn invariant_loops<'a>(
    func: &'a Function,
    cfg: &'a Cfg,
    inst: Inst,
) -> impl Iterator<Item = Loop> + 'a {
    let loops = cfg.loops();
    let innermost = func.layout.inst_block(inst).and_then(|block| loops.innermost(block));
    let innermost = innermost.filter(|_| is_pure(func, inst));
    let is_outside = move |id, value| !loops.contains(id, defining_block(func, value));
    std::iter::successors(innermost, |&id| loops.parent(id))
        .take(MAX_LEVELS)
        .take_while(move |&id| func.dfg.inst_args(inst).iter().all(|&arg| is_outside(id, arg)))
}

/// Whether Cranelift computes `inst` again in each block that uses it.
pub(super) fn is_rematerialized(func: &Function, inst: Inst) -> bool {
    use Opcode::{Band, Bnot, Bor, Bxor, Iadd, Isub};
    match func.dfg.insts[inst] {
        InstructionData::Binary { opcode: Iadd | Isub | Band | Bor | Bxor, args } => {
            args.iter().any(|&arg| constant_bits(func, arg).is_some())
        }
        data => data.opcode() == Bnot,
    }
}

/// Whether Cranelift computes the result again wherever it is used, or folds it into the user.
pub(super) fn is_made_at_each_use(func: &Function, inst: Inst) -> bool {
    use Opcode::{F32const, F64const, Iconst, Ireduce, StackAddr};
    match func.dfg.insts[inst] {
        InstructionData::IntCompare { args: [left, _], .. }
        | InstructionData::FloatCompare { args: [left, _], .. } => {
            !func.dfg.value_type(left).is_vector()
        }
        data => {
            matches!(data.opcode(), Ireduce | Iconst | F32const | F64const | StackAddr)
                || is_rematerialized(func, inst)
        }
    }
}
