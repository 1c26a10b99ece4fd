//! How often each value of a function is used.

use clipo_ir::{Body, for_each_operand};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Inst, Value};

/// What one scan of a function finds.
#[derive(Debug, Default)]
pub(crate) struct Uses {
    /// A use of an alias counts for the value that it stands for.
    pub(crate) counts: SecondaryMap<Value, u32>,
    pub(crate) calls: Vec<Inst>,
    /// The instructions with a result that nothing uses.
    pub(crate) unused: Vec<Inst>,
    pub(crate) inst_count: usize,
}

impl Uses {
    pub(crate) fn of(body: &Body) -> Self {
        let func = body.func();
        let mut this = Self::default();
        let dfg = &func.dfg;
        this.counts.resize(dfg.num_values());
        for block in func.layout.blocks() {
            for inst in func.layout.block_insts(block) {
                this.inst_count += 1;
                for_each_operand(func, inst, |value| this.counts[value] += 1);
                if dfg.insts[inst].opcode().is_call() {
                    this.calls.push(inst);
                }
            }
        }
        for value in (0..dfg.num_values()).map(Value::new) {
            if this.counts[value] > 0 && dfg.value_is_alias(value) {
                this.counts[dfg.resolve_aliases(value)] += this.counts[value];
            }
        }
        let unused = this.counts.iter().filter(|&(_, &count)| count == 0).map(|(value, _)| value);
        let defined = unused.filter(|&value| dfg.value_is_real(value));
        let defs = defined.filter_map(|value| dfg.value_def(value).inst());
        this.unused.extend(defs.filter(|&inst| func.layout.inst_block(inst).is_some()));
        this
    }
}
