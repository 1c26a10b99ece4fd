//! Keeps the roots of a conservative collector, which frees what no word of the stack points into.
//!
//! ```text
//! call %GC_malloc(v0)               call %GC_malloc(v0)
//! v2 = isub v1, v9           =>     keep v1
//! v3 = load.i64 v2+800              v2 = isub v1, v9       it may now leave its loop
//! ```
//!
//! A slot that may hold a pointer stays in memory. A pointer that is live across a call gets a use
//! after it, so that no address that is computed from it can take its place.
//!
//! While passes run, that use is an atomic store to outside memory, which none removes or moves. It then
//! becomes an argument for a block parameter that nothing reads, which costs at most a move.

use clipo_analysis::{
    Access, Arithmetic, Base, Cfg, Liveness, Pointer, Role, defining_block, definition, edges_of,
    find_insts, is_collector, opaque_copies, set_of, slots_used,
};
use clipo_ir::{Body, Callee, Editor, FunctionAttribute, FunctionEditor, Module, Symbol, Symbols};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    BlockArg, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, StackSlot,
    StackSlotKey, TrapCode, Value,
};
use smallvec::{SmallVec, smallvec};

use super::fibers::{is_runtime, reaching_runtime};
use crate::{CallGraph, map_bodies};

/// A slot with a key stays in memory. This one is taken off again after the passes.
const ROOT_KEY: u64 = u64::from_be_bytes(*b"clipo gc");
/// Where the stores seem to go: an address that a host could have given.
const OUTSIDE: i64 = 0x7000_0000;
/// How often pointers are followed round loops before every word is taken for one.
const MAX_ROUNDS: usize = 8;
/// How many sums are taken apart in search of the pointers that an address is computed from.
const MAX_SUMS: usize = 16;
/// For a moment each parameter needs a register of its own, beside its argument's.
const USES_AT_ONCE: usize = 4;

/// The roots of each function during which a collector may run. Those of one that is too large to
/// analyse are `None`.
pub(super) struct Roots {
    functions: Vec<(Symbol, Option<FunctionRoots>)>,
    keeper: Keeper,
}

struct FunctionRoots {
    slots: Vec<StackSlot>,
    /// Each value with the instruction before which it is to be used.
    uses: Vec<(Inst, Value)>,
}

/// Makes the uses, and knows them again by a trap code that no other atomic store of the module has.
#[derive(Clone, Copy)]
pub(super) struct Keeper(TrapCode);

impl Roots {
    /// `None` unless the module has a collector. One that stack maps serve needs no more than those.
    pub(super) fn of(module: &Module, calls: &CallGraph) -> Option<Self> {
        let symbols = module.symbols();
        let has_stack_map = |(_, body): (_, &Body)| {
            body.insts().any(|inst| body.func().dfg.user_stack_map_entries(inst).is_some())
        };
        if !symbols.iter().any(|it| is_collector(symbols, it)) || module.bodies().any(has_stack_map)
        {
            return None;
        }
        let collecting = reaching_runtime(module, calls);
        let functions = map_bodies(module, collecting.iter(), |_, body| {
            let may_collect = |inst| match body.call(inst).map(|call| call.callee) {
                Some(Callee::Direct(it)) => collecting.contains(it) || is_runtime(module, it),
                other => other.is_some(),
            };
            FunctionRoots::of(symbols, body, may_collect)
        });
        Some(Self { functions, keeper: Keeper::new(module) })
    }

    pub(super) fn protect(self, editor: &mut Editor<'_>) -> Keeper {
        for (function, roots) in self.functions {
            match (editor.function(function), roots) {
                (_, Some(roots)) if roots.slots.is_empty() && roots.uses.is_empty() => {}
                (Some(mut editor), Some(roots)) => self.keeper.add(&mut editor, &roots),
                // A function that is compiled already must not be inlined without its uses.
                _ => editor.set_attribute(function, FunctionAttribute::LeaveAlone),
            }
        }
        self.keeper
    }
}

impl FunctionRoots {
    fn of(symbols: &Symbols, body: &Body, may_collect: impl Fn(Inst) -> bool) -> Option<Self> {
        let func = body.func();
        let cfg = Cfg::of(body);
        let live = Liveness::new(func, &cfg)?;
        let (pointers, slots) = find_pointers(symbols, body, &cfg);
        let mut uses = Vec::new();
        for value in live.values().filter(|&value| pointers.contains(value)) {
            let spans = live.spans(value);
            for span in spans.iter().filter(|span| live.has_call(span)) {
                // A use after the last call keeps it through the earlier ones of the block too.
                let in_calls = (span.from..=span.to).rev().filter(|&it| live.is_in_call(it));
                let Some(call) = in_calls.map(|it| live.inst(it)).find(|&it| may_collect(it))
                else {
                    continue;
                };
                let places: SmallVec<[_; 2]> = match func.layout.next_inst(call) {
                    Some(next) => smallvec![next],
                    None => (edges_of(func, span.block).map(|edge| edge.to(func)))
                        .filter(|&to| {
                            spans.binary_search_by_key(&live.start(to), |it| it.from).is_ok()
                        })
                        .filter(|&to| defining_block(func, value) != to)
                        .filter_map(|to| func.layout.first_inst(to))
                        .collect(),
                };
                for base in bases(func, &pointers, value) {
                    uses.extend(places.iter().map(|&place| (place, base)));
                }
            }
        }
        uses.sort_unstable();
        uses.dedup();
        let has_no_key = |&slot: &StackSlot| func.sized_stack_slots[slot].key.is_none();
        Some(Self { slots: slots.iter().filter(has_no_key).collect(), uses })
    }
}

/// The pointers that `value` is a sum of. Cranelift may put off the sum, and keep those in its place.
fn bases(func: &Function, pointers: &EntitySet<Value>, value: Value) -> SmallVec<[Value; 2]> {
    let mut bases = SmallVec::new();
    let mut pending: SmallVec<[_; 4]> = smallvec![value];
    let mut sums = 0;
    while let Some(value) = pending.pop() {
        match definition(func, value) {
            Some(InstructionData::Binary { opcode: Opcode::Iadd | Opcode::Isub, args })
                if sums < MAX_SUMS =>
            {
                sums += 1;
                let args = args.map(|arg| func.dfg.resolve_aliases(arg));
                pending.extend(args.into_iter().filter(|&arg| pointers.contains(arg)));
            }
            _ => bases.push(value),
        }
    }
    bases
}

/// The values and the slots that may hold the address of a collected object.
fn find_pointers(
    symbols: &Symbols,
    body: &Body,
    cfg: &Cfg,
) -> (EntitySet<Value>, EntitySet<StackSlot>) {
    let func = body.func();
    let dfg = &func.dfg;
    let word = symbols.target().pointer_type();
    let slot_of = |access: Access| match Pointer::of(body, access.address).base {
        Base::Slot(slot) => Some(slot),
        _ => None,
    };
    // What goes into a slot by any other way than a store to a constant offset cannot be seen here.
    let mut slots = slots_used(
        symbols,
        body,
        |role| !matches!(role, Role::Accesses(access) if slot_of(access).is_some()),
    );
    let mut values = EntitySet::new();
    values.extend(body.params().iter().copied().filter(|&it| dfg.value_type(it) == word));
    for round in 0.. {
        let mut has_grown = false;
        for &block in cfg.order() {
            for inst in func.layout.block_insts(block) {
                let is_pointer =
                    |value| round >= MAX_ROUNDS || values.contains(dfg.resolve_aliases(value));
                let is_wide = |value| dfg.value_type(value).bits() > word.bits();
                let access = Access::of(func, inst).and_then(|it| Some((it, slot_of(it)?)));
                let gives_pointer = match (access, Arithmetic::sources(func, inst)) {
                    (Some((access, slot)), _) => {
                        let stores_one =
                            access.stored.is_some_and(|it| is_pointer(it) || is_wide(it));
                        has_grown |= stores_one && slots.insert(slot);
                        slots.contains(slot)
                    }
                    (_, Some(sources)) => sources.iter().any(|&it| is_pointer(it) || is_wide(it)),
                    _ => Access::of(func, inst).is_some() || dfg.insts[inst].opcode().is_call(),
                };
                let mut found: SmallVec<[Value; 4]> = SmallVec::new();
                found.extend(dfg.inst_results(inst).iter().copied().filter(|_| gives_pointer));
                if dfg.insts[inst].opcode().is_branch() {
                    for edge in edges_of(func, block) {
                        let passed = edge.each_arg(func).zip(dfg.block_params(edge.to(func)));
                        let is_passed = |arg: BlockArg| arg.as_value().is_none_or(is_pointer);
                        found.extend(passed.filter(|it| is_passed(it.0)).map(|it| *it.1));
                    }
                }
                for value in found.into_iter().filter(|&it| dfg.value_type(it) == word) {
                    has_grown |= values.insert(value);
                }
            }
        }
        if !has_grown {
            break;
        }
    }
    (values, slots)
}

impl Keeper {
    fn new(module: &Module) -> Self {
        let used = module.bodies().flat_map(|(_, body)| atomic_stores(body.func()));
        let used: Vec<_> = used.filter_map(|(_, code)| code).collect();
        let mut codes = (1..=u8::MAX).filter_map(TrapCode::user);
        Self(codes.find(|code| !used.contains(code)).expect("atomic stores leave some code free"))
    }

    fn add(self, editor: &mut FunctionEditor<'_>, roots: &FunctionRoots) {
        for &slot in &roots.slots {
            editor.func_mut().sized_stack_slots[slot].key = Some(StackSlotKey::new(ROOT_KEY));
        }
        let word = editor.symbols().target().pointer_type();
        let flags = MemFlagsData::new().with_trap_code(Some(self.0));
        for group in roots.uses.chunk_by(|a, b| a.0 == b.0) {
            let mut cursor = editor.before(group[0].0);
            let outside = cursor.ins().iconst(word, OUTSIDE);
            for &(_, value) in group {
                cursor.ins().atomic_store(flags, value, outside);
            }
        }
    }

    /// Gives the uses their final form, and takes the keys off the slots.
    pub(super) fn lower(self, editor: &mut FunctionEditor<'_>) {
        let key = Some(StackSlotKey::new(ROOT_KEY));
        for slot in editor.func().sized_stack_slots.keys() {
            if editor.func().sized_stack_slots[slot].key == key {
                editor.func_mut().sized_stack_slots[slot].key = None;
            }
        }
        let stores = atomic_stores(editor.func()).filter(|&(_, code)| code == Some(self.0));
        let stores = set_of(stores.map(|(store, _)| store));
        if stores.is_empty() {
            return;
        }
        let stores: Vec<_> = editor.body().insts().filter(|&it| stores.contains(it)).collect();
        let layout = &editor.func().layout;
        let runs = stores.chunk_by(|&a, &b| layout.next_inst(a) == Some(b));
        let runs: Vec<_> = runs.flat_map(|run| run.chunks(USES_AT_ONCE)).collect();
        // From last to first, splitting a block moves each of its instructions once.
        for run in runs.into_iter().rev() {
            let func = editor.func_mut();
            let values: Vec<_> = run.iter().map(|&store| func.dfg.inst_args(store)[0]).collect();
            opaque_copies(func, run[run.len() - 1], &values);
            run.iter().for_each(|&store| editor.remove_inst(store));
        }
    }
}

fn atomic_stores(func: &Function) -> impl Iterator<Item = (Inst, Option<TrapCode>)> {
    let stores = find_insts(func, |data| data.opcode() == Opcode::AtomicStore);
    stores.map(|store| (store, Access::of(func, store).and_then(|it| it.flags.trap_code())))
}
