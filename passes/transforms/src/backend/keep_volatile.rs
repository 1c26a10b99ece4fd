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
    Access, AffineAddress, Aliasing, Base, Cfg, Footprint, Role, definition, is_fence, low_bits,
    slots_used,
};
use clipo_ir::{Body, Derived, FunctionEditor};
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, ValueDef};

/// How many earlier accesses are searched for a twin. Beyond them there is taken to be one.
const MAX_STEPS: usize = 96;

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

/// An access, linked to the nearest one that dominates it with no fence after that.
struct Link {
    inst: Inst,
    block: Block,
    access: Access,
    previous: Option<u32>,
    is_fence: bool,
}

fn link_accesses(func: &Function, cfg: &Cfg) -> Vec<Link> {
    let mut links = Vec::new();
    let mut last_in = SecondaryMap::<Block, Option<u32>>::with_capacity(func.dfg.num_blocks());
    for &block in cfg.order() {
        let mut last = cfg.dominators().parent(block).and_then(|up| last_in[up]);
        for inst in func.layout.block_insts(block) {
            let is_fence = is_fence(func, inst);
            let previous = if is_fence { last.take() } else { last };
            if let Some(access) = Access::of(func, inst) {
                last = Some(links.len() as u32);
                links.push(Link { inst, block, access, previous, is_fence });
            }
        }
        last_in[block] = last;
    }
    links
}

/// The accesses that Cranelift must not take for an earlier one.
fn exposed_accesses(editor: &FunctionEditor<'_>) -> Vec<Inst> {
    let (symbols, body, func) = (editor.symbols(), editor.body(), editor.func());
    let cfg = Cfg::of(body);
    let links = link_accesses(func, &cfg);
    let aliasing = Aliasing::of(&(), editor);
    let shared =
        LazyCell::new(|| slots_used(symbols, body, |role| !matches!(role, Role::Accesses(_))));
    let is_private = |at: &Footprint| matches!(at.address.fixed_base(), Some(Base::Slot(slot)) if !shared.contains(slot));
    let is_volatile = |link: &Link| {
        let at = Footprint::of(symbols, body, link.access);
        aliasing.must_happen(body, &cfg, link.inst, &at) && !is_private(&at)
    };
    let is_exposed = |link: &&Link| match twin_of(body, &cfg, &links, link) {
        Twin::None => false,
        Twin::StoreInEarlierBlock if link.access.writes() && cfg.has_cycle() => true,
        _ => is_volatile(link),
    };
    let plain = links.iter().filter(|link| !link.access.is_atomic);
    plain.filter(is_exposed).map(|link| link.inst).collect()
}

/// An access that dominates that of `link`, with no fence after it, and may be the same to Cranelift.
fn twin_of(body: &Body, cfg: &Cfg, links: &[Link], link: &Link) -> Twin {
    let own = link.access;
    let address_of = |it: Access| AffineAddress::of(body, it.address, it.offset);
    // A load makes a store needless only if that writes its result back. Others must keep their
    // address, so that `x += 1` stays one instruction.
    let is_twin = |other: Access| {
        (other.offset, other.size) == (own.offset, own.size)
            && (other.writes() || own.reads() || other.loaded == own.stored)
            && may_be_equal(body.func(), address_of(other), address_of(own))
    };
    // Where the access has a loop to itself, Cranelift sees that it also comes before itself.
    let is_far = |block| {
        let loops = cfg.loops();
        block != link.block
            && loops.innermost(link.block).is_none_or(|id| loops.contains(id, block))
    };
    let before = |link: &Link| Some(&links[link.previous? as usize]);
    let mut found = Twin::None;
    let earlier = std::iter::successors(before(link), |it| before(it).filter(|_| !it.is_fence));
    for (steps, &Link { block, access, .. }) in earlier.enumerate() {
        match is_twin(access) {
            _ if steps == MAX_STEPS => return Twin::StoreInEarlierBlock,
            true if access.writes() && is_far(block) => return Twin::StoreInEarlierBlock,
            true if access.writes() || own.reads() => return Twin::Other,
            true => found = Twin::Other,
            false => {}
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
