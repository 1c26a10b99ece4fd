//! In a loop, a call of the C library's `sqrt` becomes an instruction.
//!
//! ```text
//!                               brif (fcmp lt v1, 0.0), block1, block2(sqrt v1)
//! v2 = call %sqrt(v1)    =>  block1 cold:  jump block2(call %sqrt(v1))
//!                            block2(v2):
//! ```
//!
//! The call differs only in that it sets `errno` for a negative number. Where the operand cannot be
//! one, as with a sum of squares, no call is left, and the loop may then be vectorized.

use clipo_analysis::{Cfg, Frequencies, definition, model_of_call, split_after, zero};
use clipo_ir::{FunctionEditor, Symbol, Symbols};
use clipo_manager::Notes;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, Value};

/// How many instructions are followed back from an operand.
const MAX_DEPTH: u32 = 6;

/// The imports that are the C library's roots.
pub(crate) fn library_roots(symbols: &Symbols) -> Vec<Symbol> {
    let is_root = |&symbol: &Symbol| {
        symbols.is_import(symbol)
            && symbols[symbol].model.is_none()
            && matches!(symbols.link_name(symbol), Some("sqrt" | "sqrtf"))
    };
    symbols.iter().filter(is_root).collect()
}

pub(crate) fn inline_roots(editor: &mut FunctionEditor<'_>, notes: &mut Notes, roots: &[Symbol]) {
    let body = editor.body();
    if roots.is_empty() || !body.declared_symbols().any(|symbol| roots.contains(&symbol)) {
        return;
    }
    let func = body.func();
    let (cfg, frequencies) = (Cfg::of(body), Frequencies::of(body));
    let is_hot = |&&block: &&_| cfg.may_repeat(block) && !frequencies.is_rare(body, block);
    let insts = cfg.order().iter().filter(is_hot).flat_map(|&it| func.layout.block_insts(it));
    // With a built-in model, the call has the library's signature.
    let is_root = |&inst: &Inst| {
        func.dfg.insts[inst].opcode() == Opcode::Call
            && body.direct_callee(inst).is_some_and(|callee| roots.contains(&callee))
            && model_of_call(editor.symbols(), body, inst).is_some()
            && matches!((func.dfg.inst_args(inst), func.dfg.inst_results(inst)),
                (&[x], &[root]) if func.dfg.value_type(x) == func.dfg.value_type(root))
    };
    let calls: Vec<_> = insts.filter(is_root).collect();
    for call in calls.into_iter().rev() {
        let describe = || "made the square root an instruction".into();
        if notes.rewrite("roots inlined", editor.symbol(), Some(call), describe) {
            inline(editor, call);
        }
    }
}

fn inline(editor: &mut FunctionEditor<'_>, call: Inst) {
    let operand = editor.func().dfg.inst_args(call)[0];
    let root = editor.before(call).ins().sqrt(operand);
    if !may_be_negative(editor.func(), operand, MAX_DEPTH) {
        return editor.replace_inst_with(call, &[root]);
    }
    let copy = editor.copy_inst(call);
    let func = editor.func_mut();
    let block = func.layout.inst_block(call).expect("it is in the layout");
    let (negative, rest) = (func.dfg.make_block(), split_after(func, call));
    func.layout.insert_block(negative, rest);
    func.layout.set_cold(negative);
    func.layout.append_inst(copy, negative);
    let (ty, called) = (func.dfg.value_type(operand), func.dfg.first_result(copy));
    let either = func.dfg.append_block_param(rest, ty);
    let mut cursor = FuncCursor::new(func).at_bottom(block);
    let zero = zero(&mut cursor, ty);
    let is_negative = cursor.ins().fcmp(FloatCC::LessThan, operand, zero);
    cursor.ins().brif(is_negative, negative, &[], rest, &[root.into()]);
    cursor.at_bottom(negative).ins().jump(rest, &[called.into()]);
    editor.replace_inst_with(call, &[either]);
}

/// A NaN and a zero with a sign are not negative, to the library either.
fn may_be_negative(func: &Function, value: Value, depth: u32) -> bool {
    use Opcode::{Fabs, Fadd, FcvtFromUint, Fdemote, Fmul, Fpromote, Sqrt};
    let may_be = |operand| depth == 0 || may_be_negative(func, operand, depth - 1);
    let is_same = |[x, y]: [Value; 2]| func.dfg.resolve_aliases(x) == func.dfg.resolve_aliases(y);
    match definition(func, value).copied() {
        Some(InstructionData::UnaryIeee32 { imm, .. }) => imm.is_negative(),
        Some(InstructionData::UnaryIeee64 { imm, .. }) => imm.is_negative(),
        Some(InstructionData::Unary { opcode: Fabs | Sqrt | FcvtFromUint, .. }) => false,
        Some(InstructionData::Unary { opcode: Fpromote | Fdemote, arg }) => may_be(arg),
        Some(InstructionData::Binary { opcode: Fmul, args }) if is_same(args) => false,
        Some(InstructionData::Binary { opcode: Fadd | Fmul, args }) => args.into_iter().any(may_be),
        _ => true,
    }
}
