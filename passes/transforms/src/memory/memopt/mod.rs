//! `memopt`: loads, stores and calls go with the help of pointer analysis, where Cranelift would stop at
//! every call and at every store that it cannot tell apart.
//!
//! ```text
//! store v1, v0
//! call %log()        =>   call %log()
//! v2 = load.i64 v0        v2 -> v1
//! store v3, v0            store v3, v0
//! ```
//!
//! The work for each access is bounded, so a huge function costs linear time.

mod calls;
mod carried;
mod events;
mod licm;
mod loads;
mod search;
mod slow_paths;
mod stores;

use clipo_analysis::{
    Access, Aliasing, Changes, Effects, Features, Visibility, for_each_resolved_operand,
    has_foreign_regions, remove_dead_code, visibility_of,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{CallGraph, FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Opcode, Value};

use self::calls::CallEffects;
use self::events::{Action, Memory};

/// The pass `memopt`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemOpt;

impl FunctionPass for MemOpt {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let source = cx.aliasing();
        let call_graph = cx.analysis::<CallGraph>();
        let calls = CallEffects::new(cx.module(), &call_graph);
        Some(Box::new(move |editor, notes| {
            if !may_gain(editor, &calls) && !notes.wants_remarks() {
                return;
            }
            let aliasing = Aliasing::of(&*source, editor);
            let mut memory = Memory::new(editor.symbols(), editor.body(), &calls, aliasing);
            let has_forwarded = loads::forward(editor, notes, &mut memory);
            if stores::delete_dead(editor, notes, &mut memory) || has_forwarded {
                remove_dead_code(editor);
            }
            // A front end's alias regions may rely on a call as a fence.
            if !has_foreign_regions(editor.func()) && delete_dead_calls(editor, notes, &memory) {
                remove_dead_code(editor);
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::empty()
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::FRAME | Changes::VALUES
    }
}

/// Whether the function has an access that is not of unknown origin, or a call that could go.
fn may_gain(editor: &FunctionEditor<'_>, calls: &CallEffects) -> bool {
    let (symbols, body) = (editor.symbols(), editor.body());
    body.insts().any(|inst| match Access::of(body.func(), inst) {
        Some(access) => visibility_of(symbols, body, access) != Visibility::Unknown,
        None if body.func().dfg.insts[inst].opcode() == Opcode::Call => {
            !calls.of(symbols, body, inst).intersects(Effects::STOPS | Effects::OBSERVED)
        }
        None => false,
    })
}

/// Deletes the calls that always return, change nothing and have no used result. Says whether there were any.
fn delete_dead_calls(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    memory: &Memory<'_>,
) -> bool {
    let func = editor.func();
    let events = func.layout.blocks().flat_map(|block| &memory.events[block]);
    let unused: Vec<Inst> = events
        .filter(|event| matches!(event.action, Action::Call))
        .filter(|event| !event.effects.intersects(Effects::STOPS | Effects::OBSERVED))
        .map(|event| event.inst)
        .filter(|&call| func.dfg.insts[call].opcode() == Opcode::Call)
        .filter(|&call| !memory.aliasing.effects(call).modifies)
        .collect();
    if unused.is_empty() {
        return false;
    }
    let mut uses = SecondaryMap::<Value, u32>::with_capacity(func.dfg.num_values());
    for inst in editor.body().insts() {
        for_each_resolved_operand(func, inst, |value| uses[value] += 1);
    }
    let mut is_changed = false;
    for call in unused.into_iter().rev() {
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
