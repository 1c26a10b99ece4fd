//! The constant parts of an address move into the offset of its access.
//!
//! ```text
//! v3 = iadd v0, 800                    v6 = iadd v0, (ishl v1, 3)
//! v5 = imul (iadd v1, 2), 8      =>    v7 = load.f64 v6+816
//! v7 = load.f64 (iadd v3, v5)
//! ```
//!
//! One instruction then does it all, and the tables of one record share the register of its address.

use clipo_analysis::{definition, int_constant, remove_dead_code};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types,
};

/// An address may scale its index by up to 8.
const MAX_SHIFT: i64 = 3;
/// How many operations of each operand are looked through.
const MAX_STEPS: usize = 4;

/// `(value << shift) + offset`.
#[derive(Clone, Copy)]
struct Term {
    value: Value,
    shift: i64,
    offset: i64,
}

impl Term {
    fn of(func: &Function, value: Value) -> Self {
        let whole = Self { value, shift: 0, offset: 0 };
        std::iter::successors(Some(whole), |term| term.peeled(func))
            .take(MAX_STEPS)
            .last()
            .unwrap_or(whole)
    }

    fn peeled(self, func: &Function) -> Option<Self> {
        let &InstructionData::Binary { opcode, args: [value, right] } =
            definition(func, self.value)?
        else {
            return None;
        };
        let constant = int_constant(func, right)?;
        let shift = match opcode {
            Opcode::Iadd => {
                return Some(Self {
                    value,
                    offset: self.offset.wrapping_add(constant << self.shift),
                    ..self
                });
            }
            Opcode::Ishl => constant & 63,
            Opcode::Imul if constant.count_ones() == 1 => constant.trailing_zeros().into(),
            _ => return None,
        };
        (self.shift + shift <= MAX_SHIFT).then_some(Self {
            value,
            shift: self.shift + shift,
            ..self
        })
    }
}

pub(super) fn fold(editor: &mut FunctionEditor<'_>, blocks: &[Block], notes: &mut Notes) {
    let func = editor.func();
    let insts = blocks.iter().flat_map(|&block| func.layout.block_insts(block));
    let folds: Vec<_> = insts.filter_map(|inst| Fold::of(func, inst)).collect();
    let describe = || format!("moved constants into the offsets of {} accesses", folds.len());
    if !folds.is_empty()
        && notes.rewrite("functions with offsets folded", editor.symbol(), None, describe)
    {
        folds.into_iter().for_each(|fold| fold.apply(editor));
        remove_dead_code(editor);
    }
}

struct Fold {
    access: Inst,
    base: Value,
    index: Term,
    offset: i32,
}

impl Fold {
    fn of(func: &Function, access: Inst) -> Option<Self> {
        let (InstructionData::Load { arg: address, offset, .. }
        | InstructionData::Store { args: [_, address], offset, .. }) = func.dfg.insts[access]
        else {
            return None;
        };
        let &InstructionData::Binary { opcode: Opcode::Iadd, args } = definition(func, address)?
        else {
            return None;
        };
        let mut terms = args.map(|arg| Term::of(func, arg));
        terms.sort_by_key(|term| term.shift);
        let [base, index] = terms;
        let moved = base.offset.wrapping_add(index.offset);
        // `keep-volatile` adds a constant to an address on purpose.
        let is_sum_of_variables = terms.iter().all(|term| int_constant(func, term.value).is_none());
        // Cranelift adds a slot's own place to the offset, and gives up if that overflows.
        let offset = i32::try_from(moved.checked_add(offset.into())?)
            .ok()
            .filter(|it| it.unsigned_abs() < 1 << 30)?;
        (moved != 0
            && base.shift == 0
            && is_sum_of_variables
            && func.dfg.value_type(address) == types::I64)
            .then_some(Self { access, base: base.value, index, offset })
    }

    fn apply(self, editor: &mut FunctionEditor<'_>) {
        let mut cursor = editor.before(self.access);
        let mut index = self.index.value;
        if self.index.shift > 0 {
            let amount = cursor.ins().iconst(types::I64, self.index.shift);
            index = cursor.ins().ishl(index, amount);
        }
        let sum = cursor.ins().iadd(self.base, index);
        if let InstructionData::Load { arg: address, offset, .. }
        | InstructionData::Store { args: [_, address], offset, .. } =
            &mut cursor.func.dfg.insts[self.access]
        {
            (*address, *offset) = (sum, self.offset.into());
        }
    }
}
