//! Removes loads, stores and calls with the help of DSA, where Cranelift would stop at every call and at
//! every store that it cannot tell apart.
//!
//! The work for each access is bounded, so a huge function costs linear time. A function that calls
//! `setjmp`, looks at its frame or takes a handler's address is left alone.

mod address;
mod behaviour;
mod events;
mod loads;
mod search;
mod stores;

use clipo_analysis::{Base, Pointer};
use clipo_ir::{Body, FunctionEditor};
use clipo_manager::{CallGraph, ModuleAnalysis, Notes, PassContext, Transform};
use clipo_td_dsa::TdDsa;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Opcode, Value, ValueDef};

use self::behaviour::Behaviours;
use self::events::{Action, Memory};
use crate::shared::{
    Setjmp, for_each_resolved_operand, has_foreign_regions, movable_address, remove_dead_code,
};

/// The pass `memopt`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemOpt;

impl Transform for MemOpt {
    fn run(&self, cx: &mut PassContext<'_>) {
        let (dsa, calls) = (cx.analysis::<TdDsa>(), cx.analysis::<CallGraph>());
        let behaviours = Behaviours::new(cx.module(), &calls);
        let setjmp = Setjmp::in_module(cx.module());
        cx.edit_functions(|editor, notes| {
            let (function, symbols, body) = (editor.symbol(), editor.symbols(), editor.body());
            let quirks = setjmp.quirks(symbols, body);
            if quirks.has_hidden_edges() || quirks.reads_frame {
                return notes.missed(function, None, || {
                    "it calls setjmp, or looks at its own frame or handlers".to_owned()
                });
            }
            if let Some(load) = body.insts().find(|&inst| is_held_by_its_address(body, inst)) {
                return notes.missed(function, Some(load), || {
                    "only the origin of its address keeps this `can_move` load in place".to_owned()
                });
            }
            let view = dsa.function(symbols, function, body);
            let mut memory = Memory::new(symbols, body, &behaviours, view);
            let (cfg, has_forwarded) = loads::forward(editor, notes, &mut memory);
            if stores::delete_dead(editor, notes, &mut memory, &cfg) || has_forwarded {
                remove_dead_code(editor);
            }
            // A front end's alias regions may rely on a call as a fence.
            if !has_foreign_regions(editor.func()) && delete_idle_calls(editor, notes, &memory) {
                remove_dead_code(editor);
            }
        });
    }

    fn may_use(&self, analysis: &str) -> bool {
        [CallGraph::NAME, TdDsa::NAME].contains(&analysis)
    }
}

/// Whether `inst` is a `can_move` load whose address may come from an ordinary load. Were that replaced
/// or hoisted, Cranelift could move `inst` above the branch that makes it safe.
fn is_held_by_its_address(body: &Body, inst: Inst) -> bool {
    let func = body.func();
    // A `can_move` load that gives the address answers for itself.
    let base = movable_address(func, inst).map(|address| Pointer::of(body, address).base);
    let Some(Base::Value(value)) = base else { return false };
    match func.dfg.value_def(value) {
        ValueDef::Result(source, _) => movable_address(func, source).is_none(),
        other => Some(other.unwrap_block()) != func.layout.entry_block(),
    }
}

/// Deletes the calls that always return, change nothing and have no used result. Says whether there were any.
fn delete_idle_calls(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    memory: &Memory<'_>,
) -> bool {
    let func = editor.func();
    let events = func.layout.blocks().flat_map(|block| &memory.events[block]);
    let idle: Vec<Inst> = events
        .filter(|event| matches!(event.action, Action::Call) && !event.behaviour.may_stop)
        .map(|event| event.inst)
        .filter(|&call| func.dfg.insts[call].opcode() == Opcode::Call)
        .filter(|&call| !memory.view.effects(call).modifies)
        .collect();
    if idle.is_empty() {
        return false;
    }
    let mut uses = SecondaryMap::<Value, u32>::with_capacity(func.dfg.num_values());
    for inst in editor.body().insts() {
        for_each_resolved_operand(func, inst, |value| uses[value] += 1);
    }
    let mut is_changed = false;
    for call in idle.into_iter().rev() {
        let dfg = &editor.func().dfg;
        let describe = || "deleted a call that has no effect".to_owned();
        if dfg.inst_results(call).iter().all(|&result| uses[result] == 0)
            && notes.rewrite("calls deleted", editor.symbol(), Some(call), describe)
        {
            dfg.inst_args(call).iter().for_each(|&arg| uses[dfg.resolve_aliases(arg)] -= 1);
            editor.remove_inst(call);
            is_changed = true;
        }
    }
    is_changed
}
