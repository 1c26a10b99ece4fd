//! Accesses at a constant distance from the start of an object of known size.

use clipo_analysis::{Access, Base, LibraryCall, Pointer, int_constant, slot_size};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::ir::Inst;

/// No allocator makes an object of fewer bytes than a multiple of this.
const HEAP_GRAIN: u64 = 8;

pub(super) fn check(symbols: &Symbols, body: &Body, inst: Inst) -> Option<String> {
    let func = body.func();
    let check = |address, offset, size, writes| {
        check_bytes(symbols, body, Pointer::of(body, address).plus(offset), size, writes)
    };
    if let Some(access) = Access::of(func, inst).filter(|it| !it.ty.is_dynamic_vector()) {
        return check(access.address, access.offset, access.size.into(), access.writes());
    }
    let length_of = |length| int_constant(func, length).filter(|&it| it != 0).map(|it| it as u64);
    match LibraryCall::of(symbols, body, inst)? {
        LibraryCall::Copy { to, from, length } => {
            let length = length_of(length)?;
            check(to, 0, length, true).or_else(|| check(from, 0, length, false))
        }
        LibraryCall::Fill { to, length, .. } => check(to, 0, length_of(length)?, true),
        _ => None,
    }
}

fn check_bytes(
    symbols: &Symbols,
    body: &Body,
    at: Pointer,
    size: u64,
    writes: bool,
) -> Option<String> {
    let func = body.func();
    let (object, declared, room) = match at.base {
        Base::Slot(slot) => {
            let declared = func.sized_stack_slots[slot].size.into();
            (slot.to_string(), declared, slot_size(func, slot, symbols.target()))
        }
        Base::Symbol(symbol) => {
            let data = symbols.data(symbol).filter(|_| symbols.is_final(symbol))?;
            if writes && data.readonly {
                return Some(format!("this writes {}, which is readonly", symbols.name(symbol)));
            }
            (symbols.name(symbol).to_string(), data.size, data.size)
        }
        Base::Value(value) => {
            let call = LibraryCall::of(symbols, body, func.dfg.value_def(value).inst()?)?;
            let LibraryCall::Allocate { size: factors, .. } = call else { return None };
            let times =
                |product: u64, &factor| product.checked_mul(int_constant(func, factor)? as u64);
            let declared = factors.iter().try_fold(1, times)?;
            (
                format!("the allocation {value}"),
                declared,
                declared.checked_next_multiple_of(HEAP_GRAIN)?,
            )
        }
    };
    let end = i128::from(at.offset) + i128::from(size);
    let verb = if writes { "writes" } else { "reads" };
    (at.offset < 0 || end > room.into()).then(|| {
        format!(
            "this {verb} {size} bytes at offset {}, outside {object}, whose size is {declared}",
            at.offset
        )
    })
}
