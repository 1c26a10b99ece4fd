//! Which stores may be there for a collector to see.
//!
//! A conservative one scans the program's data, so a pointer that no instruction reads again still keeps its
//! object alive.

use clipo_analysis::{
    Access, Arithmetic, Base, Features, Pointer, constant_bits, has_model, is_collector,
    is_library_data, is_standalone,
};
use clipo_ir::{Body, Module, Symbol, Symbols};
use cranelift_codegen::ir::Inst;

/// Whether unknown code can give the module a pointer, other than as an argument of `main`.
pub(super) fn may_be_scanned(module: &Module) -> bool {
    let symbols = module.symbols();
    let is_way_in = |symbol| match symbols.is_import(symbol) {
        true => !has_model(symbols, symbol) && !is_library_data(symbols, symbol),
        false => symbols.is_visible_outside(symbol) && !symbols.is_main(symbol),
    };
    symbols.iter().any(|symbol| is_collector(symbols, symbol) || is_way_in(symbol))
        || !is_standalone(symbols)
            && module.bodies().any(|(_, body)| Features::INDIRECT_CALL.are_in(body))
}

/// Whether `store` writes a null pointer, as one does to let go of an object.
pub(super) fn may_clear_root(symbols: &Symbols, body: &Body, store: Inst) -> bool {
    let stored = Access::of(body.func(), store).and_then(|access| access.stored);
    stored.is_some_and(|value| {
        body.func().dfg.value_type(value) == symbols.target().pointer_type()
            && constant_bits(body.func(), value) == Some(0)
    })
}

/// Whether `store` may write a pointer that unknown code gave.
pub(super) fn may_store_root(
    symbols: &Symbols,
    function: Symbol,
    body: &Body,
    store: Inst,
) -> bool {
    let func = body.func();
    let is_whole = |access: &Access| {
        access.size >= symbols.target().pointer_type().bytes() && !access.ty.lane_type().is_float()
    };
    let stored = Access::of(func, store).filter(is_whole).and_then(|access| access.stored);
    stored.is_some_and(|value| {
        matches!(Pointer::of(body, value).base, Base::Value(_))
            && Arithmetic::of(symbols, function, body).may_carry(func.dfg.resolve_aliases(value))
    })
}
