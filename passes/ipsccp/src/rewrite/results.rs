//! Stops functions from computing results that no caller uses.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clipo_analysis::returns_twice;
use clipo_ir::{Body, FunctionEditor, Symbol, Symbols};
use clipo_manager::Notes;
use clipo_trouts::Trouts;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{ArgumentPurpose, BlockArg, Inst, Opcode, Value};

use super::sweep;
use super::values::{Constant, has_literals, is_literal};

/// Who uses the results of each function. Tables are indexed by symbol.
pub(crate) struct Demand {
    /// A bit for each result that some caller uses. The last one stands for all the rest too.
    used: Vec<AtomicU64>,
    /// Nothing in the module calls it or takes its address.
    is_outermost: Vec<bool>,
}

fn bit(result: usize) -> u64 {
    1 << result.min(63)
}

impl Demand {
    /// The demand of callers other than the module's direct calls.
    pub(crate) fn new(symbols: &Symbols, trouts: &Trouts) -> Self {
        let all = || (0..symbols.capacity()).map(Symbol::new);
        // A model speaks of a function's result, whoever uses it.
        let is_private = |f| trouts.users(f).is_only_called() && symbols[f].model.is_none();
        let used = |f| AtomicU64::new(if is_private(f) { 0 } else { u64::MAX });
        let is_outermost =
            |f| trouts.users(f).accesses().is_empty() && trouts.users(f).references().is_empty();
        Self { used: all().map(used).collect(), is_outermost: all().map(is_outermost).collect() }
    }

    pub(super) fn is_outermost(&self, function: Symbol) -> bool {
        self.is_outermost[function.index()]
    }

    /// Adds the results that one function uses. Threads may do so in any order.
    pub(super) fn add_calls(&self, body: &Body, calls: &[Inst], is_used: impl Fn(Value) -> bool) {
        let dfg = &body.func().dfg;
        for &inst in calls.iter().filter(|&&call| body.func().layout.inst_block(call).is_some()) {
            let Some(callee) = body.direct_callee(inst) else { continue };
            let data = &dfg.insts[inst];
            let results = dfg.inst_results(inst).iter().enumerate();
            let plain = results.filter(|&(_, &value)| is_used(value)).map(|(index, _)| bit(index));
            let edges = data.branch_destination(&dfg.jump_tables, &dfg.exception_tables).iter();
            let passed = edges.flat_map(|edge| edge.args(&dfg.value_lists)).map(|arg| match arg {
                BlockArg::TryCallRet(index) => bit(index as usize),
                _ => 0,
            });
            let returned = if data.opcode().is_return() { u64::MAX } else { 0 };
            let bits = plain.chain(passed).fold(returned, |all, bit| all | bit);
            let used = &self.used[callee.index()];
            if bits & !used.load(Relaxed) != 0 {
                used.fetch_or(bits, Relaxed);
            }
        }
    }

    /// Returns zero for each result that nothing uses, once every function has added its demand.
    pub(crate) fn drop_unused_results(&self, editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
        let function = editor.symbol();
        let func = editor.func();
        let used = self.used[function.index()].load(Relaxed);
        let unused: Vec<_> = (func.signature.returns.iter().enumerate())
            .filter(|&(index, result)| {
                used & bit(index) == 0
                    && result.purpose == ArgumentPurpose::Normal
                    && has_literals(result.value_type)
            })
            .map(|(index, result)| (index, result.value_type))
            .collect();
        if unused.is_empty() || returns_twice(editor.symbols(), function) {
            return;
        }
        let ends = func.layout.blocks().filter_map(|block| func.layout.last_inst(block));
        let returns: Vec<_> =
            ends.filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::Return).collect();
        let mut has_changed = false;
        for inst in returns {
            for &(index, ty) in &unused {
                let describe = || format!("no caller uses result {index}");
                if !is_literal(editor.func(), editor.func().dfg.inst_args(inst)[index])
                    && notes.rewrite("unused results", function, Some(inst), describe)
                {
                    let zero = Constant::Bits(0).emit(editor, inst, ty, None);
                    editor.func_mut().dfg.inst_args_mut(inst)[index] = zero;
                    has_changed = true;
                }
            }
        }
        if has_changed {
            sweep(editor, notes);
        }
    }
}
