//! `tail-recursion`: a function that ends by calling itself jumps back to its start instead.
//!
//! ```text
//! function %gcd                     block9(v8, v9): jump block0(v8, v9)
//! block0(v0, v1):                   block0(v0, v1):
//!     ...                      =>       ...
//!     v3 = call %gcd(v1, v2)            jump block0(v1, v2)
//!     return v3
//! ```

use clipo_analysis::{
    Args, BodySummary, Changes, Edge, Features, drop_all_regions, remove_dead_code,
};
use clipo_ir::{Assumption, Callee, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::compat::stack_limit;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    ArgumentPurpose, Function, Inst, InstBuilder, Opcode, Value, ValueDef,
};
use smallvec::SmallVec;

type Values = SmallVec<[Value; 8]>;

/// Turns a function's tail calls of itself into a loop.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TailRecursion;

impl FunctionPass for TailRecursion {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(eliminate))
    }

    fn needs(&self) -> Features {
        Features::CALL
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::FRAME | Changes::ACCESSES
    }
}

fn eliminate(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let body = editor.body();
    let func = editor.func();
    let symbol = editor.symbol();
    if !BodySummary::of(body).callees.contains(&symbol) {
        return;
    }
    let calls_itself = |&inst: &Inst| {
        body.call(inst).is_some_and(|call| {
            call.callee == Callee::Direct(symbol)
                && !call.is_patchable
                && *call.signature == func.signature
        })
    };
    let mut calls: Vec<_> =
        body.insts().filter(calls_itself).filter(|&call| is_last(func, call)).collect();
    if let Some(reason) = calls.first().and_then(|_| obstacle(editor)) {
        return notes.missed(symbol, Some(calls[0]), || format!("the call stays: {reason}"));
    }
    calls.retain(|&call| {
        notes
            .rewrite("calls made jumps", symbol, Some(call), || "made a loop of a tail call".into())
    });
    if calls.is_empty() {
        return;
    }
    // The old parameters stay with the old entry, where they now hold those of any activation.
    let func = editor.func_mut();
    let header = func.layout.entry_block().expect("the function has calls");
    let entry = func.dfg.make_block();
    func.layout.insert_block(entry, header);
    let old = Values::from_slice(func.dfg.block_params(header));
    let types: Vec<_> = func.dfg.block_param_types(header).collect();
    let new: Values = types.into_iter().map(|ty| func.dfg.append_block_param(entry, ty)).collect();
    FuncCursor::new(func).at_bottom(entry).ins().jump(header, &as_args(&new));
    old.into_iter().zip(new).for_each(|(old, new)| editor.copy_value(old, new));
    for call in calls {
        if let Some(next) = editor.func().layout.next_inst(call) {
            editor.remove_inst(next);
        }
        let args = as_args(editor.func().dfg.inst_args(call));
        editor.before(call).ins().jump(header, &args);
        editor.remove_inst(call);
    }
    if !editor.symbols().assumes(Assumption::GlobalRegions) {
        drop_all_regions(editor);
    }
    remove_dead_code(editor);
}

fn as_args(values: &[Value]) -> Args {
    values.iter().map(|&value| value.into()).collect()
}

/// Whether the function does nothing after `call` but return its results.
fn is_last(func: &Function, call: Inst) -> bool {
    let dfg = &func.dfg;
    let Some(next) = func.layout.next_inst(call) else {
        return dfg.insts[call].opcode() == Opcode::ReturnCall;
    };
    let from = func.layout.inst_block(call).expect("the call is in the layout");
    let edge =
        (dfg.insts[next].opcode() == Opcode::Jump).then_some(Edge { from, branch: next, index: 0 });
    let last = edge.and_then(|edge| func.layout.first_inst(edge.to(func))).unwrap_or(next);
    let source = |&value: &Value| match (edge, dfg.value_def(value)) {
        (Some(edge), ValueDef::Param(block, position)) if block == edge.to(func) => {
            edge.arg(func, position).as_value()
        }
        _ => Some(dfg.resolve_aliases(value)),
    };
    dfg.insts[last].opcode() == Opcode::Return
        && dfg.inst_args(last).iter().map(source).eq(dfg
            .inst_results(call)
            .iter()
            .copied()
            .map(Some))
}

/// Why activations of the function cannot share a frame.
fn obstacle(editor: &FunctionEditor<'_>) -> Option<&'static str> {
    let symbols = editor.symbols();
    let body = editor.body();
    let func = editor.func();
    let relies_on_activation = |inst: Inst| {
        let flags = func.dfg.insts[inst].memflags_data(&func.dfg);
        flags.is_some_and(|flags| flags.readonly() || flags.can_move()) || func.debug_tags.has(inst)
    };
    let obstacles = [
        (!symbols.is_exact(editor.symbol()), "the linker may replace the function"),
        (symbols[editor.symbol()].model.is_some(), "the function has a declared model"),
        (
            !func.sized_stack_slots.is_empty() || !func.dynamic_stack_slots.is_empty(),
            "each call has slots of its own",
        ),
        (stack_limit(func).is_some(), "each call checks the stack"),
        (
            func.signature.params.iter().any(|it| it.purpose != ArgumentPurpose::Normal),
            "a parameter is special",
        ),
        (
            body.insts().any(|inst| func.dfg.insts[inst].opcode() == Opcode::TlsValue),
            "each call may be on another thread",
        ),
        (
            body.insts().any(relies_on_activation),
            "an access or a debug tag holds for one call only",
        ),
    ];
    obstacles.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}
