//! Which values need a node.
//!
//! A value that is only compared has none, so testing a pointer's alignment, or a length that is a
//! difference of two, costs its node nothing.

use clipo_analysis::{Access, Arithmetic, Base, Pointer, model_of_call};
use clipo_ir::{Body, Symbols, for_each_operand};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    BlockArg, ExceptionTableData, ExceptionTableItem, Opcode, Value, ValueDef,
};

use crate::library::uses_argument;

#[derive(Clone, Copy, Default)]
struct Uses {
    is_used: bool,
    is_needed: bool,
    is_dereferenced: bool,
}

pub(crate) struct Demand {
    uses: SecondaryMap<Value, Uses>,
    selects: Vec<Value>,
}

/// The values that an unwinder reads to choose a handler.
pub fn contexts(table: &ExceptionTableData) -> impl Iterator<Item = Value> {
    table.items().filter_map(|item| match item {
        ExceptionTableItem::Context(value) => Some(value),
        _ => None,
    })
}

impl Demand {
    pub(crate) fn new(body: &Body, symbols: &Symbols, arithmetic: &Arithmetic) -> Self {
        let func = body.func();
        let dfg = &body.func().dfg;
        let mut uses = SecondaryMap::<Value, Uses>::new();
        uses.resize(dfg.num_values());
        let mut pending = body.params().to_vec();
        let is_wide = |value| dfg.value_type(value) == symbols.target().pointer_type();
        pending.retain(|&param| is_wide(param));
        let mut computed = Vec::new();
        let mut selects = Vec::new();
        for &block in arithmetic.blocks() {
            computed.extend(dfg.block_params(block));
            for inst in func.layout.block_insts(block) {
                for_each_operand(func, inst, |value| {
                    uses[dfg.resolve_aliases(value)].is_used = true
                });
                let opcode = dfg.insts[inst].opcode();
                if Arithmetic::sources(func, inst).is_some() && !opcode.is_return() {
                    computed.extend(dfg.inst_results(inst));
                    selects.extend((opcode == Opcode::Select).then(|| dfg.first_result(inst)));
                    continue;
                }
                pending.extend(dfg.inst_results(inst).iter().filter(|&&result| is_wide(result)));
                match model_of_call(symbols, body, inst) {
                    Some(model) => {
                        let args = dfg.inst_args(inst).iter().enumerate();
                        pending.extend(
                            args.filter(|&(index, _)| uses_argument(model, index))
                                .map(|(_, arg)| arg),
                        );
                    }
                    None => pending.extend(dfg.inst_args(inst)),
                }
                if let Some(table) = dfg.insts[inst].exception_table() {
                    pending.extend(contexts(&dfg.exception_tables[table]));
                }
                if let Some(access) = Access::of(func, inst)
                    && let Base::Value(base) = Pointer::of(body, access.address).base
                {
                    uses[base].is_dereferenced = true;
                }
            }
        }
        // An address that nothing uses is there to be asked about.
        pending
            .extend(computed.into_iter().filter(|&value| is_wide(value) && !uses[value].is_used));
        while let Some(value) = pending.pop() {
            let value = dfg.resolve_aliases(value);
            if !arithmetic.may_carry(value) || std::mem::replace(&mut uses[value].is_needed, true) {
                continue;
            }
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => {
                    pending.extend(Arithmetic::sources(func, inst).unwrap_or_default())
                }
                _ => pending.extend(arithmetic.arguments(value).filter_map(|(arg, _)| match arg {
                    BlockArg::Value(value) => Some(value),
                    _ => None,
                })),
            }
        }
        Self { uses, selects }
    }

    /// The results of `select` instructions.
    pub(crate) fn selects(&self) -> &[Value] {
        &self.selects
    }

    /// Whether `value` may carry an address to somewhere that matters.
    pub(crate) fn is_needed(&self, value: Value) -> bool {
        self.uses[value].is_needed
    }

    /// Whether some access is at a constant distance from `value`.
    pub(crate) fn is_dereferenced(&self, value: Value) -> bool {
        self.uses[value].is_dereferenced
    }
}
