//! Keeps Cranelift from folding arithmetic on subnormals, which the host may have set to be flushed.
//!
//! The evaluator leaves such an operation alone. But once inlining has made its operands constants,
//! Cranelift's own optimizer would fold it.

use clipo_ir::{Body, FunctionEditor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, InstBuilder, Opcode, Value, types};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::opaque_copies;
use crate::control::Cfg;
use crate::eval::{Evaluation, Operation, literal};
use crate::memory::{Access, Pointer};
use crate::operands::find_insts;

/// The float operations that may get constant operands, and that the evaluator then refuses.
///
/// A parameter or a load is taken for the constant that first reaches it. To err that way is safe.
pub fn operations_on_subnormals(body: &Body) -> Vec<Inst> {
    let func = body.func();
    let dfg = &func.dfg;
    let mut found = Vec::new();
    let mut floats =
        find_insts(func, |it| matches!(it.opcode(), Opcode::F32const | Opcode::F64const));
    if floats.next().is_none() {
        return found;
    }
    let cfg = Cfg::of(body);
    let mut constants = SecondaryMap::<Value, Option<u128>>::new();
    let mut stored = FxHashMap::default();
    for &block in cfg.order() {
        for (position, &param) in dfg.block_params(block).iter().enumerate() {
            let entering = cfg.preds(block).iter().filter(|it| cfg.rank(it.from) < cfg.rank(block));
            let mut args = entering
                .map(|edge| constants[dfg.resolve_aliases(edge.arg(func, position).as_value()?)]);
            let first = args.next().flatten();
            constants[param] = first.filter(|_| args.all(|other| other == first));
        }
        for inst in func.layout.block_insts(block) {
            let known = |value| constants[dfg.resolve_aliases(value)];
            let mut result = literal(func, inst);
            if let Some(access) = Access::of(func, inst).filter(|it| it.ty.is_float()) {
                let at = Pointer::of(body, access.address).plus(access.offset);
                stored.extend(access.stored.map(|value| (at, known(value))));
                result = stored.get(&at).copied().flatten();
            } else if let Some(operands) = dfg
                .inst_args(inst)
                .iter()
                .map(|&arg| known(arg))
                .collect::<Option<SmallVec<[_; 3]>>>()
                && let Some(operation) = Operation::of(func, inst)
            {
                match (operation.apply(&operands), operation.from) {
                    (Evaluation::Value(bits), _) => result = Some(bits),
                    (Evaluation::Unknown, types::F32 | types::F64) => found.push(inst),
                    _ => {}
                }
            }
            if let (Some(_), &[value]) = (result, dfg.inst_results(inst)) {
                constants[value] = result;
            }
        }
    }
    found
}

/// Gives each of those operations a first operand that Cranelift does not know.
pub fn hide_subnormals(editor: &mut FunctionEditor<'_>) {
    for inst in operations_on_subnormals(editor.body()).into_iter().rev() {
        let marker = editor.before(inst).ins().nop();
        let func = editor.func_mut();
        let rest = opaque_copies(func, marker, &[func.dfg.inst_args(inst)[0]]);
        func.layout.remove_inst(marker);
        func.dfg.inst_args_mut(inst)[0] = func.dfg.block_params(rest)[0];
    }
}
