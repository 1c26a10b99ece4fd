//! The results of calls that a function only hands on, as a wrapper of an allocator does.
//!
//! ```text
//! v1 = call %malloc(v0)
//! brif v1, block1, block2       v1 is tested and returned, so each caller gets a block of its own
//! block1: return v1
//! ```

use clipo_analysis::{Arithmetic, LibraryCall, for_each_resolved_operand};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Opcode, Value};

/// The values that are put to any use but to be compared, filled with a constant, or returned alone.
pub(super) fn values_in_use(
    symbols: &Symbols,
    body: &Body,
    arithmetic: &Arithmetic,
) -> EntitySet<Value> {
    let func = body.func();
    let mut pending = Vec::new();
    for inst in body.insts() {
        let only_clears = || {
            matches!(LibraryCall::of(symbols, body, inst), Some(LibraryCall::Fill { byte, length, to })
                if !arithmetic.may_carry(byte) && length != to)
        };
        match func.dfg.insts[inst].opcode() {
            Opcode::Icmp | Opcode::Brif | Opcode::Jump | Opcode::Trapz | Opcode::Trapnz => {}
            // A block in two results would get two names.
            Opcode::Return if func.signature.returns.len() == 1 => {}
            // Its result is the same block, and is judged like a block parameter below.
            Opcode::Call if only_clears() => {}
            _ => for_each_resolved_operand(func, inst, |value| pending.push(value)),
        }
    }
    let mut in_use = EntitySet::new();
    while let Some(value) = pending.pop() {
        if !in_use.insert(value) {
            continue;
        }
        pending.extend(arithmetic.arguments(value).filter_map(|(arg, _)| arg.as_value()));
        let call = func.dfg.value_def(value).inst();
        if let Some(LibraryCall::Fill { to, .. }) =
            call.and_then(|c| LibraryCall::of(symbols, body, c))
        {
            pending.push(to);
        }
    }
    in_use
}
