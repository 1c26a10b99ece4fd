//! A latch tests its counter after the step, and not before.
//!
//! Cranelift turns `n - 1 != 0` into `n != 1`. Both the old and the new counter are then live at the
//! branch, so each iteration needs a move, in a block of its own, and a jump.

use clipo_analysis::{Args, Cfg, Edge, constant_bits, definition, is_word, opaque_copies};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, Value};

/// A back edge that is taken if `counter + step` compares with `bound` as `condition` says.
struct Latch {
    edge: Edge,
    counter: Value,
    step: u64,
    condition: IntCC,
    bound: u64,
}

pub(super) fn test_stepped_counters(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let headers = cfg.loops().iter().map(|id| cfg.loops().header(id));
    let edges = headers.flat_map(|header| {
        cfg.preds(header)
            .iter()
            .filter(|edge| cfg.rank(edge.from) >= cfg.rank(edge.to(editor.func())))
    });
    let mut latches: Vec<_> = edges.filter_map(|&edge| Latch::of(editor.func(), edge)).collect();
    latches.dedup_by_key(|latch| latch.edge.branch);
    for latch in latches {
        let describe = || "tests the counter after its step".into();
        if notes.rewrite("counters tested late", editor.symbol(), Some(latch.edge.branch), describe)
        {
            latch.rewrite(editor);
        }
    }
}

/// `value` as a variable and a constant that is added to it.
fn as_sum(func: &Function, value: Value) -> (Value, u64) {
    match definition(func, value) {
        Some(&InstructionData::Binary { opcode: Opcode::Iadd, args: [left, right] })
            if let Some(constant) = constant_bits(func, right) =>
        {
            (func.dfg.resolve_aliases(left), constant)
        }
        _ => (func.dfg.resolve_aliases(value), 0),
    }
}

impl Latch {
    fn of(func: &Function, edge: Edge) -> Option<Self> {
        let InstructionData::Brif { arg, .. } = func.dfg.insts[edge.branch] else { return None };
        let (condition, tested, bound) = match definition(func, arg) {
            Some(&InstructionData::IntCompare { cond, args: [left, right], .. }) => {
                (cond, left, constant_bits(func, right)?)
            }
            _ => (IntCC::NotEqual, arg, 0),
        };
        let (counter, offset) = as_sum(func, tested);
        let mut sums = edge.each_arg(func).filter_map(|arg| Some(as_sum(func, arg.as_value()?)));
        let (_, step) = sums.find(|&(base, step)| base == counter && step != 0)?;
        let bound = bound.wrapping_sub(offset).wrapping_add(step);
        let is_exact = matches!(condition, IntCC::Equal | IntCC::NotEqual)
            && is_word(func.dfg.value_type(counter));
        is_exact.then_some(Self { edge, counter, step, condition, bound })
    }

    fn rewrite(&self, editor: &mut FunctionEditor<'_>) {
        let func = editor.func_mut();
        let ty = func.dfg.value_type(self.counter);
        let mut cursor = FuncCursor::new(func).at_inst(self.edge.branch);
        let step = cursor.ins().iconst(ty, self.step as i64);
        let sum = cursor.ins().iadd(self.counter, step);
        let rest = opaque_copies(func, func.dfg.value_def(sum).unwrap_inst(), &[sum]);
        let stepped = func.dfg.block_params(rest)[0];
        let is_stepped = |value| as_sum(func, value) == (self.counter, self.step);
        let sums: Vec<_> = self
            .edge
            .each_arg(func)
            .filter_map(|arg| arg.as_value())
            .filter(|&it| is_stepped(it))
            .collect();
        let args = self
            .edge
            .each_arg(func)
            .map(|arg| arg.map_value(|it| if is_stepped(it) { stepped } else { it }));
        let args: Args = args.collect();
        self.edge.redirect(func, self.edge.to(func), &args);
        let mut cursor = FuncCursor::new(func).at_inst(self.edge.branch);
        let bound = cursor.ins().iconst(ty, self.bound as i64);
        let test = cursor.ins().icmp(self.condition, stepped, bound);
        func.dfg.inst_args_mut(self.edge.branch)[0] = test;
        sums.into_iter().for_each(|sum| editor.copy_value(sum, stepped));
    }
}
