//! A float constant that is needed in a register is taken from a vector constant.
//!
//! Cranelift builds a scalar one from an integer, in two instructions and again in each block. A lane
//! of a vector is one load, and can be hoisted like any other value.

use clipo_analysis::{definition, map_operands};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

pub(super) fn pool(editor: &mut FunctionEditor<'_>, blocks: &[Block], notes: &mut Notes) {
    for &block in blocks {
        let mut pooled = FxHashMap::default();
        let mut next = editor.func().layout.first_inst(block);
        while let Some(inst) = next {
            let func = editor.func();
            next = func.layout.next_inst(inst);
            let Some((constant, bits)) = needed_in_register(func, inst) else { continue };
            let describe = || "took a float constant from memory".into();
            if !notes.rewrite("float constants pooled", editor.symbol(), Some(inst), describe) {
                return;
            }
            let lane = *pooled.entry(constant).or_insert_with(|| {
                let mut cursor = editor.before(inst);
                let ty = cursor.func.dfg.value_type(constant);
                let bytes =
                    cursor.func.dfg.constants.insert(u128::from(bits).to_le_bytes()[..].into());
                let vector =
                    cursor.ins().vconst(ty.by(128 / ty.bits()).expect("it has lanes"), bytes);
                cursor.ins().extractlane(vector, 0)
            });
            map_operands(
                editor.func_mut(),
                inst,
                |value| if value == constant { lane } else { value },
            );
        }
    }
}

/// The first operand of `inst` with its bits, if it is a constant. Only the last can come from memory.
fn needed_in_register(func: &Function, inst: Inst) -> Option<(Value, u64)> {
    use Opcode::{Fadd, Fcopysign, Fdiv, Fma, Fmul, Fsub, Store};
    if !matches!(func.dfg.insts[inst].opcode(), Fadd | Fsub | Fmul | Fdiv | Fma | Fcopysign | Store)
    {
        return None;
    }
    let first = func.dfg.resolve_aliases(func.dfg.inst_args(inst)[0]);
    let bits = match *definition(func, first)? {
        InstructionData::UnaryIeee32 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryIeee64 { imm, .. } => imm.bits(),
        _ => return None,
    };
    // Zero takes one instruction.
    (bits != 0).then_some((first, bits))
}
