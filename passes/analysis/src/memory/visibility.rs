//! The class of an access: what pointer analysis has proved, or else what its own address shows.

use clipo_ir::{Assumption, Body, Symbols, Visibility};
use cranelift_codegen::compat::is_volatile;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

use super::{Access, AffineAddress, Base};
use crate::models::installs_handlers;

/// How many instructions after a load are searched for a comparison of its result.
const MAX_STEPS_TO_TEST: usize = 6;

/// Who can tell how often `access` happens.
pub fn visibility_of(symbols: &Symbols, body: &Body, access: Access) -> Visibility {
    classify(symbols, body, access, || AffineAddress::of(body, access.address, access.offset))
}

pub(super) fn classify(
    symbols: &Symbols,
    body: &Body,
    access: Access,
    address: impl FnOnce() -> AffineAddress,
) -> Visibility {
    if is_volatile(access.flags) {
        return Visibility::Unknown;
    }
    let proved = body.proved_visibility(access.inst);
    // With `readonly` or `can_move` the front end says that it does not count the load's runs.
    let is_uncounted = access.flags.readonly() || access.flags.can_move();
    if proved == Visibility::Private || is_uncounted || symbols.assumes(Assumption::NoVolatile) {
        return Visibility::Private;
    }
    // Only pointer analysis can tell which objects a handler touches.
    let own_object = match installs_handlers(symbols) {
        true => Visibility::Unknown,
        false => Visibility::Shared,
    };
    let by_address = match address().array() {
        Some(Base::Slot(_)) => own_object,
        // An import may be a device that the linker places, and so may what replaces a definition.
        Some(Base::Symbol(symbol)) if symbols.is_exact(symbol) => match symbols.data(symbol) {
            Some(data) if !data.readonly => own_object,
            _ => Visibility::Private,
        },
        _ => Visibility::Unknown,
    };
    proved.min(by_address)
}

/// Whether the result of `load`, from `address`, is soon compared with that of another load from there.
///
/// The program then waits for a change, in a loop that may be a caller's or unknown code's. So two
/// such loads of [shared](Visibility::Shared) memory do not merge, though no loop runs between them.
pub fn is_tested_for_change(body: &Body, load: Inst, address: AffineAddress) -> bool {
    let func = body.func();
    let source = |value| func.dfg.value_def(value).inst();
    let is_twin = |other: Inst| {
        let access = Access::of(func, other).filter(|_| other != load);
        access.is_some_and(|it| AffineAddress::of(body, it.address, it.offset) == address)
    };
    let later = std::iter::successors(func.layout.next_inst(load), |&it| func.layout.next_inst(it));
    later.take(MAX_STEPS_TO_TEST).any(|inst| match func.dfg.insts[inst] {
        InstructionData::IntCompare { args: [a, b], .. }
        | InstructionData::Binary { opcode: Opcode::Isub | Opcode::Bxor, args: [a, b] } => {
            let mut orders = [(a, b), (b, a)].into_iter();
            orders
                .any(|(own, other)| source(own) == Some(load) && source(other).is_some_and(is_twin))
        }
        _ => false,
    })
}
