//! `split-pairs`: an `i128` in the signature of a private function becomes two `i64`s.
//!
//! ```text
//! function %f(i128) -> i128          function %f(i64, i64) -> i64, i64
//! ... v3 = call %f(v2)          =>   ... v6, v7 = call %f(v4, v5)
//! ```
//!
//! `simplify` does the same within a function. `ipsccp` can then follow a tag through calls, and
//! `deadargs` can drop one that is always the same.

use clipo_analysis::{Changes, ModuleConstraints};
use clipo_ir::{FunctionEditor, Module, Symbol};
use clipo_manager::{PassContext, Transform};
use clipo_trouts::Trouts;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{
    AbiParam, ExceptionTableData, Inst, InstBuilder, InstructionData, Opcode, Signature, Value,
    ValueList, types,
};

use crate::scalar::{halve_params, simplify};

/// The pass `split-pairs`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SplitPairs;

impl Transform for SplitPairs {
    fn run(&self, cx: &mut PassContext<'_>) {
        let symbols = cx.module().symbols();
        let has_pair = |&function: &Symbol| {
            let signature = symbols.signature(function).expect("it is a function");
            signature.params.iter().chain(&signature.returns).any(is_pair)
                && !symbols.is_visible_outside(function)
        };
        let candidates: Vec<_> = symbols.functions().filter(has_pair).collect();
        if candidates.is_empty() || symbols.target().pointer_type() != I64 {
            return;
        }
        let trouts = cx.analysis::<Trouts>();
        let constraints = cx.constraints();
        let (mut editor, notes) = cx.edit();
        let mut signatures = SecondaryMap::new();
        let mut affected = EntitySet::new();
        for function in candidates {
            let describe = || "split the pairs of its signature".into();
            if let Some(signature) =
                split_signature(editor.module(), &trouts, &constraints, function)
                && notes.rewrite("signatures split", function, None, describe)
            {
                affected.insert(function);
                affected.extend(trouts.users(function).accesses().iter().map(|call| call.function));
                signatures[function] = Some(signature);
            }
        }
        for (function, signature) in signatures.iter() {
            signature.iter().for_each(|it| editor.set_signature(function, it.clone()));
        }
        drop(trouts);
        cx.edit_functions(|editor, notes| {
            if affected.contains(editor.symbol()) {
                rewrite(editor, &signatures);
                if constraints.obstacle(editor.body(), CLEAN_UP).is_none() {
                    simplify(editor, 1, notes);
                }
            }
        });
    }
}

/// What `simplify` changes. The pass does not declare it, since every caller must be mended.
const CLEAN_UP: Changes = Changes::CONTROL_FLOW.union(Changes::VALUES);

fn is_pair(param: &AbiParam) -> bool {
    param.value_type == I128
}

fn halved(params: &[AbiParam]) -> Vec<AbiParam> {
    let halves =
        |param: &AbiParam| if is_pair(param) { vec![AbiParam::new(I64); 2] } else { vec![*param] };
    params.iter().flat_map(halves).collect()
}

/// The new signature of `function`, if it may have one.
fn split_signature(
    module: &Module,
    trouts: &Trouts,
    constraints: &ModuleConstraints,
    function: Symbol,
) -> Option<Signature> {
    let body = module.body(function)?;
    let old = &body.func().signature;
    let users = trouts.users(function);
    let opcode_in = |function, inst| Some(module.body(function)?.func().dfg.insts[inst].opcode());
    let is_changeable = users.is_only_called()
        && module.symbols()[function].model.is_none()
        && constraints.obstacle(body, Changes::FRAME).is_none();
    // The two ends of a tail call must have the same results, and every target can return two words.
    let splits_results = matches!(&old.returns[..], [only] if is_pair(only))
        && users
            .accesses()
            .iter()
            .all(|call| opcode_in(call.function, call.inst) == Some(Opcode::Call))
        && !body.insts().any(|inst| {
            matches!(
                opcode_in(function, inst),
                Some(Opcode::ReturnCall | Opcode::ReturnCallIndirect)
            )
        });
    let new = Signature {
        params: halved(&old.params),
        returns: if splits_results { halved(&old.returns) } else { old.returns.clone() },
        call_conv: old.call_conv,
    };
    (is_changeable && new != *old).then_some(new)
}

fn rewrite(editor: &mut FunctionEditor<'_>, signatures: &SecondaryMap<Symbol, Option<Signature>>) {
    let own = signatures[editor.symbol()].as_ref();
    if let Some(entry) = own.and(editor.func().layout.entry_block()) {
        halve_params(editor, entry);
    }
    for inst in editor.body().insts().collect::<Vec<_>>() {
        if let Some(callee) = editor.body().direct_callee(inst) {
            signatures[callee].iter().for_each(|signature| split_call(editor, inst, signature));
        } else if editor.func().dfg.insts[inst].opcode() == Opcode::Return
            && own.is_some_and(|own| own.returns.len() > editor.func().dfg.inst_args(inst).len())
        {
            split_operands(editor, inst);
        }
    }
}

fn split_operands(editor: &mut FunctionEditor<'_>, inst: Inst) {
    let mut cursor = editor.before(inst);
    let mut operands = Vec::<Value>::new();
    for operand in cursor.func.dfg.inst_args(inst).to_vec() {
        match cursor.func.dfg.value_type(operand) {
            I128 => operands.extend(<[Value; 2]>::from(cursor.ins().isplit(operand))),
            _ => operands.push(operand),
        }
    }
    let dfg = &mut cursor.func.stencil.dfg;
    if let InstructionData::Call { args, .. }
    | InstructionData::TryCall { args, .. }
    | InstructionData::MultiAry { args, .. } = &mut dfg.insts[inst]
    {
        *args = ValueList::from_slice(&operands, &mut dfg.value_lists);
    }
}

fn split_call(editor: &mut FunctionEditor<'_>, call: Inst, signature: &Signature) {
    split_operands(editor, call);
    let sig_ref = editor.import_signature(signature);
    let dfg = &mut editor.func_mut().stencil.dfg;
    if let InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } =
        dfg.insts[call]
    {
        dfg.ext_funcs[func_ref].signature = sig_ref;
    }
    if let Some(table) = dfg.insts[call].exception_table() {
        let old = &dfg.exception_tables[table];
        dfg.exception_tables[table] =
            ExceptionTableData::new(sig_ref, *old.normal_return(), old.items().collect::<Vec<_>>());
    } else if let (&[whole], 2) = (dfg.inst_results(call), signature.returns.len()) {
        dfg.detach_inst_results(call);
        dfg.make_inst_results(call, types::INVALID);
        let &[low, high] = dfg.inst_results(call) else { unreachable!("the signature has two") };
        let next = editor.func().layout.next_inst(call).expect("a terminator follows");
        editor.before(next).ins().with_result(whole).iconcat(low, high);
    }
}
