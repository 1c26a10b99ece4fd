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
//! The manager runs this pass after every pipeline that changed something.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clipo_analysis::{
    Access, AffineAddress, Aliasing, Base, Cfg, Footprint, Place, Places, PointerUse, Role,
    definition, is_fence, low_bits, observed_slots, terminator,
};
use clipo_ir::{Assumption, Body, Derived, FunctionEditor, Symbols};
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, StackSlot, ValueDef};

/// How many instructions are searched for an earlier access. Beyond them there is taken to be one.
const MAX_STEPS: usize = 128;

/// The pass `keep-volatile`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KeepVolatile;

impl Transform for KeepVolatile {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(keep_apart);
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

pub(super) fn keep_apart(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let symbols = editor.symbols();
    let body = editor.body();
    if symbols.assumes(Assumption::NoVolatile) || body.derived::<IsKept>().0.load(Relaxed) {
        return;
    }
    let func = body.func();
    let cfg = Cfg::of(body);
    let aliasing = Aliasing::of(&(), editor);
    let shared = LazyCell::new(|| shared_slots(symbols, body));
    let is_private = |at: &Footprint| matches!(at.address.fixed_base(), Some(Base::Slot(slot)) if !shared.contains(slot));
    let mut exposed = Vec::new();
    for &block in cfg.order().iter().filter(|&&block| cfg.may_repeat(block)) {
        for inst in func.layout.block_insts(block) {
            let Some(access) = Access::of(func, inst).filter(|it| !it.is_atomic) else { continue };
            let at = Footprint::of(symbols, body, access);
            if aliasing.may_be_volatile(func, &cfg, block, &at)
                && may_merge(symbols, body, &cfg, inst, &at)
                && !is_private(&at)
            {
                exposed.push(inst);
            }
        }
    }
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

/// The slots whose address is used other than as that of an access, or that something else names.
fn shared_slots(symbols: &Symbols, body: &Body) -> EntitySet<StackSlot> {
    let mut shared = observed_slots(body);
    let root_of =
        |inst| Some(Place { root: body.func().dfg.insts[inst].stack_slot()?, offset: None });
    Places::walk(symbols, body, root_of, |PointerUse { place, role, .. }| {
        if !matches!(role, Role::Makes | Role::Accesses(_)) {
            shared.insert(place.root);
        }
    });
    shared
}

/// Whether an access that dominates `inst`, with no fence after it, may be the same to Cranelift.
fn may_merge(symbols: &Symbols, body: &Body, cfg: &Cfg, inst: Inst, at: &Footprint) -> bool {
    let func = body.func();
    let before = |&inst: &Inst| {
        let dominator = || cfg.dominators().parent(func.layout.inst_block(inst)?);
        func.layout.prev_inst(inst).or_else(|| Some(terminator(func, dominator()?)))
    };
    // A load makes a store needless only if that writes its result back. Others must keep their
    // address, so that `x += 1` stays one instruction.
    let stored = func.dfg.insts[inst].opcode().can_store().then(|| func.dfg.inst_args(inst)[0]);
    let stored = stored.map(|value| func.dfg.resolve_aliases(value));
    for (steps, earlier) in std::iter::successors(before(&inst), before).enumerate() {
        let access = Access::of(func, earlier);
        let is_twin = access.is_some_and(|access| {
            (access.offset, access.size) == (at.location.offset, at.location.size)
                && (access.writes()
                    || stored.is_none_or(|it| func.dfg.inst_results(earlier) == [it]))
                && may_be_equal(func, Footprint::of(symbols, body, access).address, at.address)
        });
        if is_twin || steps == MAX_STEPS {
            return true;
        }
        if is_fence(func, earlier) {
            break;
        }
    }
    false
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
            if let Some(offset) = offset.try_add_i64(distance) =>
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
