//! Turns a small allocation of fixed size into a stack slot, where it dies with its frame.
//!
//! Three things must hold:
//! - DSA shows that nothing reaches the block once the function has left, by a tail call too.
//! - Every call that may free it is a plain `free` of exactly the allocation's result. Those go.
//! - If the allocation is in a cycle, the block of one trip is out of reach when the next is made: its
//!   address is not in memory, and only in block parameters that the allocation dominates.

use clipo_analysis::{Base, LibraryCall, Pointer, int_constant};
use clipo_ir::{Body, Contents, FunctionEditor, Symbols};
use clipo_manager::{CallGraph, ModuleAnalysis, Notes, PassContext, Transform, map_bodies};
use clipo_td_dsa::{FunctionView, Location, ModRef, TdDsa};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, Inst, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind, Value, ValueDef,
    types,
};

use crate::shared::{Cfg, Dominators, Quirks, Setjmp, edges_of, has_foreign_regions, set_of};

/// The largest block that is moved.
const MAX_SIZE: u32 = 256;
/// How many bytes a frame may gain. In a recursive function it is one block of the largest size.
pub(crate) const MAX_FRAME_GROWTH: u32 = 1024;
/// What `malloc` promises, and the most that a slot is given.
const ALIGN: u32 = 16;
/// How many allocations of a function are looked at, since each costs a sweep over it.
const MAX_CANDIDATES: usize = 32;

/// The pass `heap2stack`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HeapToStack;

impl Transform for HeapToStack {
    fn run(&self, cx: &mut PassContext<'_>) {
        let calls = cx.analysis::<CallGraph>();
        let symbols = cx.module().symbols();
        let importers = (symbols.functions())
            .filter(|&f| calls.callees(f).iter().any(|&callee| symbols.is_import(callee)));
        let scans = map_bodies(cx.module(), importers, |_, body| {
            body.insts().any(|inst| Allocation::of(symbols, body, inst).is_some())
        });
        let allocating = set_of(scans.into_iter().filter_map(|(f, does)| does.then_some(f)));
        if allocating.is_empty() {
            return;
        }
        let (dsa, sccs) = (cx.analysis::<TdDsa>(), calls.call_sccs());
        let setjmp = Setjmp::in_module(cx.module());
        cx.edit_functions(|editor, notes| {
            if allocating.contains(editor.symbol()) {
                let is_recursive = sccs.scc_of(editor.symbol()).is_some_and(|s| sccs.is_cyclic(s));
                let room = if is_recursive { MAX_SIZE } else { MAX_FRAME_GROWTH };
                promote_all(editor, notes, &dsa, setjmp, room);
            }
        });
    }

    fn may_use(&self, analysis: &str) -> bool {
        [CallGraph::NAME, TdDsa::NAME].contains(&analysis)
    }
}

/// A plain call that allocates a small constant number of bytes.
pub(crate) struct Allocation {
    pub(crate) call: Inst,
    pub(crate) address: Value,
    /// Rounded up to a whole number of words.
    pub(crate) size: u32,
    is_zeroed: bool,
}

impl Allocation {
    pub(crate) fn of(symbols: &Symbols, body: &Body, call: Inst) -> Option<Self> {
        let func = body.func();
        if func.dfg.insts[call].opcode() != Opcode::Call {
            return None;
        }
        let &[address] = func.dfg.inst_results(call) else { return None };
        let LibraryCall::Allocate { size, align, contents } = LibraryCall::of(symbols, body, call)?
        else {
            return None;
        };
        let number = |value| u32::try_from(int_constant(func, value)?).ok();
        let size =
            size.into_iter().try_fold(1_u32, |size, factor| size.checked_mul(number(factor)?))?;
        let align = align.map_or(Some(ALIGN), number)?;
        let is_suitable = (1..=MAX_SIZE).contains(&size)
            && ALIGN.is_multiple_of(align)
            && contents != Contents::Unknown
            && func.dfg.value_type(address) == symbols.target().pointer_type();
        let is_zeroed = contents == Contents::Zeroed;
        is_suitable.then(|| Self { call, address, size: size.next_multiple_of(8), is_zeroed })
    }

    pub(crate) fn promote(&self, editor: &mut FunctionEditor<'_>) {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, self.size, ALIGN.ilog2() as u8);
        let func = editor.func_mut();
        let (slot, ty) = (func.create_sized_stack_slot(data), func.dfg.value_type(self.address));
        func.dfg.detach_inst_results(self.call);
        let mut cursor = editor.before(self.call);
        cursor.ins().with_result(self.address).stack_addr(ty, slot, 0);
        if self.is_zeroed {
            let zero = cursor.ins().iconst(types::I64, 0);
            for offset in (0..self.size as i32).step_by(8) {
                cursor.ins().store(MemFlagsData::trusted(), zero, self.address, offset);
            }
        }
        editor.remove_inst(self.call);
    }
}

fn promote_all(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    dsa: &TdDsa,
    setjmp: Setjmp,
    mut room: u32,
) {
    let (function, symbols, body) = (editor.symbol(), editor.symbols(), editor.body());
    let cfg = Cfg::new(body.func());
    let frame = Frame {
        symbols,
        body,
        view: dsa.function(editor.symbols(), function, body),
        quirks: setjmp.quirks(symbols, body),
        dominators: Dominators::new(&cfg),
        cfg,
    };
    let allocations = body.insts().filter_map(|inst| Allocation::of(symbols, body, inst));
    let mut chosen = Vec::new();
    for allocation in allocations.take(MAX_CANDIDATES) {
        let (call, size) = (Some(allocation.call), allocation.size);
        let verdict =
            if size <= room { frame.frees_of(&allocation) } else { Err("the frame is full") };
        match verdict {
            Err(reason) => {
                notes.missed(function, call, || format!("the block stays on the heap: {reason}"));
            }
            Ok(frees) => {
                let describe = || format!("moved a block of {size} bytes to the stack");
                if notes.rewrite("allocations moved", function, call, describe) {
                    room -= size;
                    chosen.push((allocation, frees));
                }
            }
        }
    }
    for (allocation, frees) in chosen {
        allocation.promote(editor);
        frees.into_iter().for_each(|free| editor.remove_inst(free));
    }
}

/// A function, with what is needed to judge its allocations.
struct Frame<'a> {
    symbols: &'a Symbols,
    body: &'a Body,
    view: FunctionView<'a>,
    quirks: Quirks,
    cfg: Cfg,
    dominators: Dominators,
}

impl Frame<'_> {
    /// The calls that free `allocation`, or why it cannot become a slot.
    fn frees_of(&self, allocation: &Allocation) -> Result<Vec<Inst>, &'static str> {
        let (func, address) = (self.body.func(), allocation.address);
        if self.quirks.has_hidden_edges() || self.quirks.reads_frame {
            return Err("the function calls setjmp or looks at its frame");
        }
        if has_foreign_regions(func) {
            return Err("its calls fence the function's alias regions");
        }
        if self.view.outlives_frame(address) {
            return Err("it may outlive the function");
        }
        let home = func.layout.inst_block(allocation.call).filter(|&home| self.cfg.reaches(home));
        let home = home.ok_or("it is never allocated")?;
        if self.is_in_cycle(home) && self.outlives_trip(home, address) {
            return Err("it may still be in use on the next trip round the loop");
        }
        let whole = Location::new(address, allocation.size);
        let mut frees = Vec::new();
        for call in self.body.insts().filter(|&inst| func.dfg.insts[inst].opcode().is_call()) {
            let opcode = func.dfg.insts[call].opcode();
            match LibraryCall::of(self.symbols, self.body, call) {
                Some(LibraryCall::Free { address: freed })
                    if opcode == Opcode::Call
                        && !func.dfg.has_results(call)
                        && Pointer::of(self.body, freed)
                            == (Pointer { base: Base::Value(address), offset: 0 }) =>
                {
                    frees.push(call);
                }
                _ if opcode.is_return() && self.view.modref(call, whole) != ModRef::NONE => {
                    return Err("a tail call uses it");
                }
                _ if self.view.may_free(call, address) => {
                    return Err("a call that cannot be deleted may free it");
                }
                _ => {}
            }
        }
        Ok(frees)
    }

    fn is_in_cycle(&self, home: Block) -> bool {
        let func = self.body.func();
        let (mut seen, mut pending) = (EntitySet::new(), vec![home]);
        while let Some(block) = pending.pop() {
            pending.extend(edges_of(func, block).map(|e| e.to(func)).filter(|&to| seen.insert(to)));
        }
        seen.contains(home)
    }

    /// Whether the address may still be at hand when the allocation in `home` runs again. A value whose
    /// definition that dominates cannot be, so it would be in memory or in another block parameter.
    fn outlives_trip(&self, home: Block, address: Value) -> bool {
        let (func, dfg) = (self.body.func(), &self.body.func().dfg);
        let is_below = |block| block != home && self.dominators.dominates(home, block);
        let others = self.cfg.order().iter().filter(|&&block| !is_below(block));
        let params = others.flat_map(|&block| dfg.block_params(block)).copied();
        // DSA has no answer for plain numbers, so see what its suspects are computed from.
        let mut pending: Vec<_> = params.filter(|&p| self.view.same_object(p, address)).collect();
        let mut seen = EntitySet::new();
        while let Some(value) = pending.pop().map(|value| dfg.resolve_aliases(value)) {
            match dfg.value_def(value) {
                _ if !seen.insert(value) => {}
                ValueDef::Param(block, position) => {
                    for edge in self.cfg.preds(block) {
                        match edge.arg(func, position).as_value() {
                            Some(arg) => pending.push(arg),
                            None => pending.extend(dfg.inst_args(edge.branch)),
                        }
                    }
                }
                def => {
                    let (inst, opcode) = (def.unwrap_inst(), dfg.insts[def.unwrap_inst()].opcode());
                    if !opcode.can_load() && opcode != Opcode::Icmp {
                        pending.extend(dfg.inst_args(inst));
                    }
                }
            }
        }
        seen.contains(address) || self.view.is_stored(address)
    }
}
