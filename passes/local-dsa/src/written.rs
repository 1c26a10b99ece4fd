//! The small slots and allocations whose every byte is stored before anything can read it.
//!
//! What is loaded from such an object is always something that was stored, never arbitrary bytes.
//! Unlike `Places::walk`, this asks when an address leaves, and so carries a state along the edges.

use clipo_analysis::{Access, Arithmetic, Base, LibraryCall, Pointer, int_constant};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;

/// How many of a function's objects are looked at.
const MAX_OBJECTS: usize = 8;

/// A bit for each byte of an object.
type Bytes = u64;
/// The bytes of each object that may not have been written yet.
type Unwritten = [Bytes; MAX_OBJECTS];

struct Object {
    base: Base,
    bytes: Bytes,
    may_be_read_early: bool,
}

fn bytes(offset: i64, size: i64) -> Option<Bytes> {
    let fits = offset >= 0 && (1..=i64::from(Bytes::BITS) - offset).contains(&size);
    fits.then(|| Bytes::MAX >> (i64::from(Bytes::BITS) - size) << offset)
}

fn allocation(symbols: &Symbols, body: &Body, inst: Inst) -> Option<(Base, i64)> {
    let LibraryCall::Allocate { size, .. } = LibraryCall::of(symbols, body, inst)? else {
        return None;
    };
    let ([size], [result]) = (&size[..], body.func().dfg.inst_results(inst)) else { return None };
    Some((Base::Value(*result), int_constant(body.func(), *size)?))
}

pub(crate) fn written_first(
    body: &Body,
    symbols: &Symbols,
    arithmetic: &Arithmetic,
) -> SmallVec<[Base; MAX_OBJECTS]> {
    let func = body.func();
    let slots =
        func.sized_stack_slots.iter().map(|(slot, data)| (Base::Slot(slot), data.size.into()));
    let calls_imports =
        func.dfg.ext_funcs.keys().any(|callee| symbols.is_import(body.callee_symbol(callee)));
    let blocks = body
        .insts()
        .take_while(|_| calls_imports)
        .filter_map(|inst| allocation(symbols, body, inst));
    let object =
        |(base, size)| Some(Object { base, bytes: bytes(0, size)?, may_be_read_early: false });
    let mut objects: SmallVec<[_; MAX_OBJECTS]> =
        slots.chain(blocks).filter_map(object).take(MAX_OBJECTS).collect();
    if objects.is_empty() {
        return SmallVec::new();
    }

    let mut on_entry = SecondaryMap::<Block, Unwritten>::new();
    let mut is_visited = SecondaryMap::<Block, bool>::new();
    for (unwritten, object) in on_entry[arithmetic.blocks()[0]].iter_mut().zip(&objects) {
        *unwritten = if matches!(object.base, Base::Slot(_)) { object.bytes } else { 0 };
    }
    for &block in arithmetic.blocks() {
        is_visited[block] = true;
        let mut unwritten = on_entry[block];
        func.layout
            .block_insts(block)
            .for_each(|inst| visit(body, inst, &mut objects, &mut unwritten));
        for next in func.block_successors(block) {
            for ((known, unwritten), object) in
                on_entry[next].iter_mut().zip(unwritten).zip(&mut objects)
            {
                // An edge back to a block that was taken to have more written spoils that object.
                object.may_be_read_early |= is_visited[next] && unwritten & !*known != 0;
                *known |= unwritten;
            }
        }
    }
    objects.iter().filter(|object| !object.may_be_read_early).map(|object| object.base).collect()
}

fn visit(body: &Body, inst: Inst, objects: &mut [Object], unwritten: &mut Unwritten) {
    let dfg = &body.func().dfg;
    let is_waiting = objects
        .iter()
        .zip(&*unwritten)
        .any(|(object, &left)| left != 0 && !object.may_be_read_early);
    let find = |objects: &[Object], value: Value| {
        let pointer = Pointer::of(body, value);
        Some((objects.iter().position(|object| object.base == pointer.base)?, pointer.offset))
    };
    let result = dfg.inst_results(inst).first().copied();
    // A comparison and a constant step leave the address where it can still be followed.
    let is_followed = || match dfg.insts[inst].opcode() {
        Opcode::Icmp => true,
        Opcode::Iadd | Opcode::Isub => result.is_some_and(|result| find(objects, result).is_some()),
        _ => false,
    };
    if is_waiting && !is_followed() {
        let access = Access::of(body.func(), inst).filter(|access| !access.is_atomic);
        let tested = usize::from(dfg.insts[inst].opcode() == Opcode::Brif);
        let leaving: SmallVec<[Value; 4]> = match access {
            Some(access) => access.stored.into_iter().collect(),
            None => dfg.inst_values(inst).skip(tested).collect(),
        };
        for value in leaving {
            if let Some((index, _)) = find(objects, value) {
                objects[index].may_be_read_early |= unwritten[index] != 0;
            }
        }
        if let Some(access) = access
            && let Some((index, offset)) = find(objects, access.address)
        {
            let touched = bytes(offset.wrapping_add(access.offset), access.size.into());
            match access.reads() {
                true => {
                    // The padding after the object is never taken to be written.
                    let arbitrary = unwritten[index] | !objects[index].bytes;
                    objects[index].may_be_read_early |=
                        touched.is_none_or(|read| read & arbitrary != 0)
                }
                false => unwritten[index] &= !touched.unwrap_or(0),
            }
        }
    }
    if let Some(index) = result
        .and_then(|result| objects.iter().position(|object| object.base == Base::Value(result)))
    {
        unwritten[index] = objects[index].bytes;
    }
}
