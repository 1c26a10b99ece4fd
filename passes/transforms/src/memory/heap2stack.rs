//! `heap2stack`: a small allocation of fixed size that dies with its frame becomes a stack slot.
//!
//! ```text
//! v1 = call %malloc(16)        v1 = stack_addr.i64 ss0
//! call %fill(v1)          =>   call %fill(v1)
//! call %free(v1)
//! ```
//!
//! Three things must hold:
//! - DSA shows that nothing reaches the block once the function has left, by a tail call too.
//! - Every call that may free it is a plain `free` of exactly the allocation's result. Those go.
//! - If the allocation is in a cycle, the block of one iteration is out of reach when the next is made: its
//!   address is not in memory, and only in block parameters that the allocation dominates.

use std::sync::Arc;

use clipo_analysis::{AliasSource, Aliasing, Cfg, Changes, Features, Location, ModRef, set_of};
use clipo_ir::{Body, FunctionEditor, Symbols};
use clipo_manager::{
    CallGraph, FrameLimits, FunctionPass, FunctionRewrite, Notes, PassContext, map_bodies,
};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, ValueDef};

use super::allocation::{Allocation, MAX_FRAME_GROWTH, allocators};

/// How many allocations of a function are looked at, since each costs a sweep over it.
const MAX_CANDIDATES: usize = 32;

/// The pass `heap2stack`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HeapToStack;

impl FunctionPass for HeapToStack {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let calls = cx.analysis::<CallGraph>();
        let symbols = cx.module().symbols();
        let allocators = allocators(symbols);
        let importers = (symbols.functions())
            .filter(|&f| calls.callees(f).iter().any(|&callee| allocators.contains(callee)));
        let scans = map_bodies(cx.module(), importers, |_, body| {
            body.insts().any(|inst| Allocation::of(symbols, body, inst).is_some())
        });
        let allocating = set_of(scans.into_iter().filter_map(|(f, does)| does.then_some(f)));
        if allocating.is_empty() {
            return None;
        }
        let frames = FrameLimits::new(cx.module(), &calls);
        let source = cx.aliasing();
        Some(Box::new(move |editor, notes| {
            if allocating.contains(editor.symbol()) {
                promote_all(editor, notes, &*source, frames.room(editor).min(MAX_FRAME_GROWTH));
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::CALL
    }

    fn changes(&self) -> Changes {
        Changes::FRAME | Changes::VALUES | Changes::ACCESSES
    }
}

fn promote_all(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    source: &dyn AliasSource,
    mut room: u64,
) {
    let function = editor.symbol();
    let symbols = editor.symbols();
    let body = editor.body();
    let frame = Frame { symbols, body, aliasing: Aliasing::of(source, editor), cfg: Cfg::of(body) };
    let allocations = body.insts().filter_map(|inst| Allocation::of(symbols, body, inst));
    let mut chosen = Vec::new();
    for allocation in allocations.take(MAX_CANDIDATES) {
        let call = Some(allocation.call);
        let size = allocation.size;
        let verdict = if allocation.frame_size() <= room {
            frame.frees_of(&allocation)
        } else {
            Err("the frame may not grow")
        };
        match verdict {
            Err(reason) => {
                notes.missed(function, call, || format!("the block stays on the heap: {reason}"));
            }
            Ok(frees) => {
                let describe = || format!("moved a block of {size} bytes to the stack");
                if notes.rewrite("allocations moved", function, call, describe) {
                    room -= allocation.frame_size();
                    chosen.push((allocation, frees));
                }
            }
        }
    }
    drop(frame);
    for (allocation, frees) in chosen {
        allocation.promote(editor);
        frees.into_iter().for_each(|free| editor.remove_inst(free));
    }
}

/// A function, with what is needed to judge its allocations.
struct Frame<'a> {
    symbols: &'a Symbols,
    body: &'a Body,
    aliasing: Aliasing<'a>,
    cfg: Arc<Cfg>,
}

impl Frame<'_> {
    /// The calls that free `allocation`, or why it cannot become a slot.
    fn frees_of(&self, allocation: &Allocation) -> Result<Vec<Inst>, &'static str> {
        let func = self.body.func();
        let address = allocation.address;
        if self.aliasing.outlives_frame(address) {
            return Err("it may outlive the function (give a model to any import that gets it)");
        }
        let home = func.layout.inst_block(allocation.call).filter(|&home| self.cfg.reaches(home));
        let home = home.ok_or("it is never allocated")?;
        if self.cfg.may_repeat(home) && self.outlives_iteration(home, address) {
            return Err("it may still be in use on the next iteration of the loop");
        }
        let whole = Location::new(address, allocation.size);
        let mut frees = Vec::new();
        for call in self.body.insts().filter(|&inst| func.dfg.insts[inst].opcode().is_call()) {
            if allocation.is_freed_by(self.symbols, self.body, call) {
                frees.push(call);
            } else if self.aliasing.may_free(call, address) {
                return Err("a call that cannot be deleted may free it");
            } else if func.dfg.insts[call].opcode().is_return()
                && (self.aliasing.modref(call, whole) != ModRef::NONE
                    // The callee's frame takes this one's place, so the address would be given out twice.
                    || self.may_reach(address, func.dfg.inst_args(call).iter().copied()))
            {
                return Err("a tail call may get it");
            }
        }
        Ok(frees)
    }

    /// Whether the address may still be at hand when the allocation in `home` runs again. A value whose
    /// definition that dominates cannot be, so it would be in memory or in another block parameter.
    fn outlives_iteration(&self, home: Block, address: Value) -> bool {
        let dfg = &self.body.func().dfg;
        let is_below = |block| block != home && self.cfg.dominators().dominates(home, block);
        let others = self.cfg.order().iter().filter(|&&block| !is_below(block));
        self.may_reach(address, others.flat_map(|&block| dfg.block_params(block)).copied())
    }

    /// Whether `address` may be in memory, or in one of `values`.
    fn may_reach(&self, address: Value, values: impl Iterator<Item = Value>) -> bool {
        let func = self.body.func();
        let dfg = &func.dfg;
        // DSA has no answer for plain numbers, so see what its suspects are computed from.
        let mut pending: Vec<_> = values
            .filter(|&it| self.aliasing.same_object(dfg.resolve_aliases(it), address))
            .collect();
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
                    let inst = def.unwrap_inst();
                    let opcode = dfg.insts[def.unwrap_inst()].opcode();
                    if !opcode.can_load() && opcode != Opcode::Icmp {
                        pending.extend(dfg.inst_args(inst));
                    }
                }
            }
        }
        seen.contains(address) || self.aliasing.is_stored(address)
    }
}
