//! `keep-volatile`: Cranelift does not merge accesses that a loop may be polling.
//!
//! CLIF has no volatile access, so front ends use a plain one. Cranelift repeats it only because a call
//! or a store lies between it and the last access of its address, and rewrites delete those. So such an
//! access gets an offset that no other has, and an address that makes up for it. Cranelift's alias
//! analysis then sees two locations, and its instruction selection adds the two parts up again.
//!
//! ```text
//!     store v1, v0                        store v1, v0
//! block1:                             block1:
//!     v2 = load.i32 v0          =>        v3 = iadd v0, 1
//!     brif v2, block2, block1             v2 = load.i32 v3-1
//! ```
//!
//! The same keeps Cranelift from a mistake in deleting dead stores, which rewrites could lead it into.
//! The manager runs this pass after every pipeline that changed something.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clipo_analysis::{
    Access, AffineAddress, Aliasing, Base, Cfg, Footprint, Role, definition, edges_of, is_fence,
    low_bits, slots_used, terminator,
};
use clipo_ir::{Body, Derived, FunctionEditor, Symbols};
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, ValueDef};
use rustc_hash::FxHashSet;

/// How many instructions are searched for an earlier access. Beyond them there is taken to be one.
const MAX_STEPS: usize = 128;

/// The pass `keep-volatile`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KeepVolatile;

impl Transform for KeepVolatile {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(keep_apart_if_changed);
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// Whether the pass has nothing to do in a body as it stands.
struct IsKept(AtomicBool);

impl Derived for IsKept {
    fn derive(body: &Body) -> Self {
        Self((body.revision() == 0).into())
    }
}

/// Says that no edit since [`keep_apart`] has removed a fence or added an access.
pub(super) fn mark_kept(body: &Body) {
    body.derived::<IsKept>().0.store(true, Relaxed);
}

pub(super) fn keep_apart_if_changed(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    if !editor.body().derived::<IsKept>().0.load(Relaxed) {
        keep_apart(editor, notes);
    }
}

pub(super) fn keep_apart(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let body = editor.body();
    let func = body.func();
    let exposed = exposed_accesses(editor);
    if exposed.is_empty() {
        return;
    }
    let offsets = body.insts().filter_map(|inst| Some(Access::of(func, inst)?.offset));
    let lowest = offsets.fold(0, i64::min);
    // It asks no leave: it is part of every rewrite that came before.
    notes.count("accesses kept", exposed.len() as u64);
    for (inst, distance) in exposed.into_iter().zip(1..) {
        // Below the range of offsets, those at its other end are as good.
        move_offset(editor, inst, (lowest - distance) as i32);
    }
}

/// What Cranelift may take an access for a repetition of.
enum Twin {
    None,
    /// Cranelift deletes it if a later store post-dominates it, even if a call on another way round a
    /// loop reads it first.
    StoreInEarlierBlock,
    Other,
}

/// The accesses that Cranelift must not take for an earlier one.
fn exposed_accesses(editor: &FunctionEditor<'_>) -> Vec<Inst> {
    let (symbols, body, func) = (editor.symbols(), editor.body(), editor.func());
    let cfg = Cfg::of(body);
    if !cfg.has_cycle() && !body.is_run_in_loop() {
        return Vec::new();
    }
    let aliasing = Aliasing::of(&(), editor);
    let shared =
        LazyCell::new(|| slots_used(symbols, body, |role| !matches!(role, Role::Accesses(_))));
    let is_private = |at: &Footprint| matches!(at.address.fixed_base(), Some(Base::Slot(slot)) if !shared.contains(slot));
    let mut polled = FxHashSet::default();
    let mut exposed = Vec::new();
    for &block in cfg.order().iter().rev() {
        let is_guard = LazyCell::new(|| leads_to_loop(func, &cfg, block));
        for inst in func.layout.block_insts(block) {
            let Some(access) = Access::of(func, inst).filter(|it| !it.is_atomic) else { continue };
            let at = Footprint::of(symbols, body, access);
            let is_in_loop = aliasing.may_be_volatile(func, &cfg, block, &at);
            polled.extend((is_in_loop && access.reads()).then_some(at.address));
            let is_volatile = is_in_loop
                || aliasing.may_be_volatile_for_callers(body, inst, &at)
                // `rotate` has put the first trip's load here.
                || access.reads() && polled.contains(&at.address) && *is_guard;
            let may_overwrite = access.writes() && cfg.has_cycle();
            let is_exposed = (is_volatile || may_overwrite)
                && match twin_of(symbols, body, &cfg, inst, &at) {
                    Twin::None => false,
                    Twin::StoreInEarlierBlock if may_overwrite => true,
                    _ => is_volatile && !is_private(&at),
                };
            exposed.extend(is_exposed.then_some(inst));
        }
    }
    exposed
}

/// Whether `block` is outside a loop that it enters, at once or through one more block.
fn leads_to_loop(func: &Function, cfg: &Cfg, block: Block) -> bool {
    let next = |block| edges_of(func, block).take(2).map(|edge| edge.to(func));
    let is_entered = |to| cfg.starts_cycle(to) && cfg.rank(to) > cfg.rank(block);
    next(block).any(|to| is_entered(to) || next(to).any(is_entered))
}

/// An access that dominates `inst`, with no fence after it, and may be the same to Cranelift.
fn twin_of(symbols: &Symbols, body: &Body, cfg: &Cfg, inst: Inst, at: &Footprint) -> Twin {
    let func = body.func();
    let before = |&inst: &Inst| {
        let dominator = || cfg.dominators().parent(func.layout.inst_block(inst)?);
        func.layout.prev_inst(inst).or_else(|| Some(terminator(func, dominator()?)))
    };
    // A load makes a store needless only if that writes its result back. Others must keep their
    // address, so that `x += 1` stays one instruction.
    let stored = func.dfg.insts[inst].opcode().can_store().then(|| func.dfg.inst_args(inst)[0]);
    let stored = stored.map(|value| func.dfg.resolve_aliases(value));
    let home = func.layout.inst_block(inst);
    let own_loop = home.and_then(|home| cfg.loops().innermost(home));
    let mut found = Twin::None;
    for (steps, earlier) in std::iter::successors(before(&inst), before).enumerate() {
        let twin = Access::of(func, earlier).filter(|&access| {
            (access.offset, access.size) == (at.location.offset, at.location.size)
                && (access.writes()
                    || stored.is_none_or(|it| func.dfg.inst_results(earlier) == [it]))
                && may_be_equal(func, Footprint::of(symbols, body, access).address, at.address)
        });
        // Where `inst` has a loop to itself, Cranelift sees that it also comes before itself.
        let is_far = func.layout.inst_block(earlier).is_some_and(|block| {
            Some(block) != home && own_loop.is_none_or(|id| cfg.loops().contains(id, block))
        });
        match twin {
            _ if steps == MAX_STEPS => return Twin::StoreInEarlierBlock,
            Some(twin) if twin.writes() && is_far => return Twin::StoreInEarlierBlock,
            Some(twin) if twin.writes() || stored.is_none() => return Twin::Other,
            Some(_) => found = Twin::Other,
            None if is_fence(func, earlier) => break,
            None => {}
        }
    }
    found
}

/// Whether Cranelift may come to find that two addresses are one value.
fn may_be_equal(func: &Function, a: AffineAddress, b: AffineAddress) -> bool {
    let is_opaque = |address: AffineAddress| match address.fixed_base() {
        Some(Base::Value(value)) => match func.dfg.value_def(value) {
            ValueDef::Param(block, _) => func.layout.entry_block() == Some(block),
            def => func.dfg.insts[def.unwrap_inst()].opcode().is_call(),
        },
        base => base.is_some(),
    };
    a.distance_to(b).map_or(!is_opaque(a) || !is_opaque(b), |distance| distance == 0)
}

fn move_offset(editor: &mut FunctionEditor<'_>, inst: Inst, new: i32) {
    let access = Access::of(editor.func(), inst).expect("it was found as an access");
    let mut cursor = editor.before(inst);
    let ty = cursor.func.dfg.value_type(access.address);
    let distance = access.offset - i64::from(new);
    let moved = match definition(cursor.func, access.address) {
        // Instruction selection does not look through a sum for a slot.
        Some(&InstructionData::StackAddr { stack_slot, offset, .. })
            if distance >= 0
                && let Some(offset) = offset.try_add_i64(distance) =>
        {
            cursor.ins().stack_addr(ty, stack_slot, offset)
        }
        _ => {
            let distance = cursor.ins().iconst(ty, (distance as u64 & low_bits(ty.bits())) as i64);
            cursor.ins().iadd(access.address, distance)
        }
    };
    if let InstructionData::Load { arg: address, offset, .. }
    | InstructionData::Store { args: [_, address], offset, .. } =
        &mut cursor.func.dfg.insts[inst]
    {
        *address = moved;
        *offset = new.into();
    }
}
