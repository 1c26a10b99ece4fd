//! `deadargs`: the parameters and results that no effect depends on are dropped.
//!
//! ```text
//! function %f(i64, i64) -> i64, i8        function %f(i64) -> i64
//! block0(v0, v1):                    =>   block0(v0):
//!     return v0, 1                            return v0
//! ... v4, v5 = call %f(v2, v3)            ... v4 = call %f(v2)
//! ```
//!
//! A signature changes only if every use of its function is a direct call that agrees with it.
//! Parameters with a special purpose stay, and so do the results of a tail call unless both its ends
//! lose them.

mod liveness;

use clipo_analysis::{Changes, ModuleConstraints, remove_dead_code, set_of};
use clipo_ir::{FunctionEditor, Module, Symbol};
use clipo_manager::{Notes, PassContext, Transform, map_bodies};
use clipo_trouts::{Site, Trouts, UseKind};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    BlockArg, ExceptionTableData, FuncRef, Function, Inst, InstructionData, Opcode, SigRef,
    Signature, Value, ValueList, types,
};

use self::liveness::{Liveness, Needed};

/// The pass `deadargs`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DeadArgs;

/// What stays of each signature.
type Plan = SecondaryMap<Symbol, Needed>;

impl Transform for DeadArgs {
    fn run(&self, cx: &mut PassContext<'_>) {
        let trouts = cx.analysis::<Trouts>();
        let (mut editor, notes) = cx.edit();
        let plan = plan(editor.module(), &trouts, notes);
        let mut affected = EntitySet::new();
        for (function, needed) in plan.iter().filter(|(_, needed)| !needed.is_all()) {
            affected.insert(function);
            affected.extend(trouts.users(function).accesses().iter().map(|call| call.function));
            if let Some(signature) = editor.module().symbols().signature(function) {
                editor.set_signature(function, narrowed(signature, needed));
            }
        }
        drop(trouts);
        cx.edit_functions(|editor, _| {
            if affected.contains(editor.symbol()) {
                rewrite(editor, &plan);
            }
        });
    }
}

fn plan(module: &Module, trouts: &Trouts, notes: &mut Notes) -> Plan {
    let symbols = module.symbols();
    let constraints = ModuleConstraints::of(module);
    // A model counts arguments by position, and a function that reads its frame may find them there.
    let changeable = map_bodies(module, symbols.functions(), |function, body| {
        trouts.users(function).is_only_called()
            && symbols[function].model.is_none()
            && constraints.obstacle(body, Changes::FRAME).is_none()
    });
    let changeable = set_of(changeable.into_iter().filter_map(|(it, is_so)| is_so.then_some(it)));
    let mut liveness = Liveness::new(module, trouts, &changeable);
    for (function, body) in module.bodies() {
        let needed = liveness.needed(function);
        let dead = |flags: &[bool]| flags.iter().filter(|&&is_needed| !is_needed).count();
        let params = dead(&needed.params);
        let results = dead(&needed.results);
        let describe =
            || format!("dropped {params} of its parameters and {results} of its results");
        if params + results == 0 {
            if notes.wants_remarks()
                && !changeable.contains(function)
                && has_unused_param(body.func())
            {
                let reason = why_unchangeable(module, trouts, function);
                notes.missed(function, None, || format!("an unused parameter stays: {reason}"));
            }
        } else if notes.rewrite("signatures narrowed", function, None, describe) {
            notes.count("parameters dropped", params as u64);
            notes.count("results dropped", results as u64);
        } else {
            liveness.keep(function);
        }
    }
    liveness.into_needed()
}

fn has_unused_param(func: &Function) -> bool {
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let operands = insts.flat_map(|inst| func.dfg.inst_values(inst));
    let used = set_of(operands.map(|value| func.dfg.resolve_aliases(value)));
    let params = func.layout.entry_block().map_or(&[][..], |entry| func.dfg.block_params(entry));
    params.iter().any(|&param| !used.contains(param))
}

fn why_unchangeable(module: &Module, trouts: &Trouts, function: Symbol) -> String {
    let users = trouts.users(function);
    if let Some(escape) = users.escape() {
        escape.describe_with_remedy(module)
    } else if let Some(site) = users.references().first() {
        format!("its address is taken at {}", site.describe(module))
    } else if let Some(call) = users.accesses().iter().find(|call| call.kind != UseKind::Call) {
        let place = Site::Inst(call.function, call.inst).describe(module);
        format!("the call at {place} is patchable or has another signature")
    } else {
        "it has a model, or depends on its frame".to_owned()
    }
}

fn kept<T: Copy>(items: &[T], needed: &[bool]) -> Vec<T> {
    items.iter().zip(needed).filter_map(|(&item, &is_needed)| is_needed.then_some(item)).collect()
}

fn narrowed(signature: &Signature, needed: &Needed) -> Signature {
    Signature {
        params: kept(&signature.params, &needed.params),
        returns: kept(&signature.returns, &needed.results),
        call_conv: signature.call_conv,
    }
}

/// Uses go first, then the code that only they needed, and then the definitions, which are unused by then.
fn rewrite(editor: &mut FunctionEditor<'_>, plan: &Plan) {
    let own = &plan[editor.symbol()];
    let mut calls = Vec::new();
    for inst in editor.body().insts().collect::<Vec<_>>() {
        match editor.func().dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => {
                let needed = &plan[editor.body().callee_symbol(func_ref)];
                if !needed.is_all() {
                    drop_operands(editor.func_mut(), inst, &needed.params);
                    calls.push((inst, func_ref, needed));
                }
            }
            InstructionData::MultiAry { opcode: Opcode::Return, .. } if !own.is_all() => {
                drop_operands(editor.func_mut(), inst, &own.results);
            }
            _ => {}
        }
    }
    // The liveness kept all that this keeps, so no use of a dropped parameter or result is left.
    remove_dead_code(editor);

    let mut signatures = SecondaryMap::<FuncRef, Option<SigRef>>::new();
    for (call, func_ref, needed) in calls {
        let func = editor.func_mut();
        let signature = *signatures[func_ref].get_or_insert_with(|| {
            let old = &func.dfg.signatures[func.dfg.ext_funcs[func_ref].signature];
            let new = narrowed(old, needed);
            func.import_signature(new)
        });
        func.dfg.ext_funcs[func_ref].signature = signature;
        if func.layout.inst_block(call).is_some() {
            drop_results(editor, call, signature, &needed.results);
        }
    }
    if let Some(entry) = editor.func().layout.entry_block().filter(|_| !own.is_all()) {
        let params = editor.body().params().to_vec();
        let dfg = &mut editor.func_mut().dfg;
        dfg.detach_block_params(entry);
        kept(&params, &own.params).into_iter().for_each(|p| dfg.attach_block_param(entry, p));
        delete_unneeded(editor, &params, &own.params);
    }
}

fn delete_unneeded(editor: &mut FunctionEditor<'_>, values: &[Value], needed: &[bool]) {
    let unneeded = values.iter().zip(needed).filter(|&(_, &is_needed)| !is_needed);
    unneeded.for_each(|(&value, _)| editor.delete_value(value));
}

fn drop_operands(func: &mut Function, inst: Inst, needed: &[bool]) {
    let dfg = &mut func.stencil.dfg;
    let operands = kept(dfg.inst_args(inst), needed);
    if let InstructionData::Call { args, .. }
    | InstructionData::TryCall { args, .. }
    | InstructionData::MultiAry { args, .. } = &mut dfg.insts[inst]
    {
        *args = ValueList::from_slice(&operands, &mut dfg.value_lists);
    }
}

fn drop_results(editor: &mut FunctionEditor<'_>, call: Inst, signature: SigRef, needed: &[bool]) {
    let results = editor.func().dfg.inst_results(call).to_vec();
    delete_unneeded(editor, &results, needed);
    let dfg = &mut editor.func_mut().stencil.dfg;
    if let Some(table) = dfg.insts[call].exception_table() {
        let mut normal = *dfg.exception_tables[table].normal_return();
        normal.update_args(&mut dfg.value_lists, |arg| match arg {
            BlockArg::TryCallRet(position) => {
                let before = needed[..position as usize].iter().filter(|&&is_needed| is_needed);
                BlockArg::TryCallRet(before.count() as u32)
            }
            other => other,
        });
        let handlers: Vec<_> = dfg.exception_tables[table].items().collect();
        dfg.exception_tables[table] = ExceptionTableData::new(signature, normal, handlers);
    } else {
        dfg.detach_inst_results(call);
        let results = kept(&results, needed).into_iter().map(Some);
        dfg.make_inst_results_reusing(call, types::INVALID, results);
    }
}
