//! The accesses to a slot become uses and definitions of its fields.
//!
//! Accesses that cover the same bytes share one field. Where accesses overlap in other ways, the bytes
//! are held in integers that end at multiples of 8, and each access shifts its part in or out.

use clipo_analysis::{SsaBuilder, low_bits, zero};
use clipo_ir::FunctionEditor;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, InstBuilder, MemFlagsData, Opcode, StackSlot, Type, Value, types,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::usage::{SlotAccess, Usage, int_of_size};

/// Bytes of a slot that one value holds.
struct Field {
    slot: StackSlot,
    start: u32,
    end: u32,
    ty: Type,
    /// Its value at the end of each block that uses it, so far.
    last: SmallVec<[Version; 2]>,
}

#[derive(Clone, Copy)]
struct Version {
    block: Block,
    value: Value,
    is_assigned: bool,
}

/// A stand-in for the value of a field at the start of a block.
struct Placeholder {
    field: usize,
    block: Block,
    value: Value,
}

struct Promotion {
    /// In order of slot and offset.
    fields: Vec<Field>,
    placeholders: Vec<Placeholder>,
    /// A block outside the layout, whose parameters the placeholders are.
    limbo: Block,
}

/// Replaces the accesses to the `chosen` slots, and says whether there were any.
pub(super) fn promote(
    editor: &mut FunctionEditor<'_>,
    usage: &Usage,
    chosen: &SecondaryMap<StackSlot, bool>,
    ssa: SsaBuilder<'_>,
) -> bool {
    let accesses: Vec<_> =
        usage.accesses.iter().copied().filter(|access| chosen[access.slot]).collect();
    if accesses.is_empty() {
        return false;
    }
    let limbo = editor.func_mut().dfg.make_block();
    let mut promotion = Promotion { fields: fields(&accesses), placeholders: Vec::new(), limbo };
    accesses.into_iter().for_each(|access| promotion.replace(editor, access));
    promotion.connect(editor, ssa);
    true
}

fn fields(accesses: &[SlotAccess]) -> Vec<Field> {
    let mut shapes: Vec<_> = accesses.iter().map(|it| (it.slot, it.offset, it.ty)).collect();
    shapes.sort_unstable_by_key(|&(slot, offset, ty)| {
        (slot, offset, ty.bytes(), ty.lane_count(), ty.lane_type().is_int())
    });
    shapes.dedup();
    let mut fields = Vec::new();
    let mut shapes = shapes.into_iter().peekable();
    while let Some((slot, mut start, mut ty)) = shapes.next() {
        let mut end = start + ty.bytes();
        let mut is_uniform = true;
        while let Some((_, offset, other)) = shapes.next_if(|next| next.0 == slot && next.1 < end) {
            is_uniform &= (offset, other.bytes()) == (start, ty.bytes());
            end = end.max(offset + other.bytes());
            ty = if other.is_float() { other } else { ty };
        }
        while start < end {
            let stop = if is_uniform || end - start <= 8 { end } else { (start | 7) + 1 };
            let ty = if is_uniform { ty } else { int_of_size(stop - start) };
            fields.push(Field { slot, start, end: stop, ty, last: SmallVec::new() });
            start = stop;
        }
    }
    fields
}

impl Promotion {
    fn replace(&mut self, editor: &mut FunctionEditor<'_>, access: SlotAccess) {
        let SlotAccess { inst, slot, offset, ty, .. } = access;
        let first = self.fields.partition_point(|field| (field.slot, field.end) <= (slot, offset));
        let overlaps = |field: &&Field| field.slot == slot && field.start < offset + ty.bytes();
        let parts = first..first + self.fields[first..].iter().take_while(overlaps).count();
        debug_assert!(!parts.is_empty(), "every byte that is accessed is in a field");
        let mut cursor = editor.before(inst);
        let opcode = cursor.func.dfg.insts[inst].opcode();
        if opcode.can_store() {
            let stored = cursor.func.dfg.resolve_aliases(cursor.func.dfg.inst_args(inst)[0]);
            let stored = resized(&mut cursor, stored, ty);
            parts.for_each(|field| self.write(&mut cursor, field, access, stored));
            return editor.remove_inst(inst);
        }
        let parts: SmallVec<[_; 3]> =
            parts.map(|field| self.read(&mut cursor, field, access)).collect();
        let whole = parts.into_iter().reduce(|low, high| cursor.ins().bor(low, high));
        let loaded =
            cast(&mut cursor, whole.expect("every byte that is accessed is in a field"), ty);
        let wanted = cursor.func.dfg.value_type(cursor.func.dfg.first_result(inst));
        let result = match opcode {
            Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32 => {
                cursor.ins().sextend(wanted, loaded)
            }
            _ => resized(&mut cursor, loaded, wanted),
        };
        editor.replace_inst_with(inst, &[result]);
    }

    fn current(&mut self, cursor: &mut FuncCursor<'_>, field: usize, block: Block) -> Value {
        let Field { last, ty, .. } = &mut self.fields[field];
        if let Some(version) = last.last().filter(|version| version.block == block) {
            return version.value;
        }
        let value = cursor.func.dfg.append_block_param(self.limbo, *ty);
        self.placeholders.push(Placeholder { field, block, value });
        last.push(Version { block, value, is_assigned: false });
        value
    }

    /// The bytes that `field` gives to a load, in their place in the result.
    fn read(&mut self, cursor: &mut FuncCursor<'_>, field: usize, access: SlotAccess) -> Value {
        let value = self.current(cursor, field, access.block);
        let Field { start, end, .. } = self.fields[field];
        if (start, end) == (access.offset, access.offset + access.ty.bytes()) {
            return value;
        }
        moved(cursor, value, start, access.offset, int_of_size(access.ty.bytes()))
    }

    fn write(
        &mut self,
        cursor: &mut FuncCursor<'_>,
        field: usize,
        access: SlotAccess,
        stored: Value,
    ) {
        let Field { start, end, ty, .. } = self.fields[field];
        let access_end = access.offset + access.ty.bytes();
        let value = if (start, end) == (access.offset, access_end) {
            cast(cursor, stored, ty)
        } else {
            // Bytes of the type that lie beyond the field stay zero, so that a load can join fields.
            let bytes =
                |from: u32, to: u32| low_bits(8 * (to - start)) & !low_bits(8 * (from - start));
            let written = bytes(access.offset.max(start), access_end.min(end));
            let stored = cast(cursor, stored, int_of_size(access.ty.bytes()));
            let new = moved(cursor, stored, access.offset, start, ty);
            let new = masked(cursor, new, written);
            match bytes(start, end) & !written {
                0 => new,
                kept => {
                    let old = self.current(cursor, field, access.block);
                    let old = masked(cursor, old, kept);
                    cursor.ins().bor(old, new)
                }
            }
        };
        let last = &mut self.fields[field].last;
        if last.last().is_some_and(|version| version.block == access.block) {
            last.pop();
        }
        last.push(Version { block: access.block, value, is_assigned: true });
    }

    /// Replaces the placeholders with the definitions that reach them.
    fn connect(self, editor: &mut FunctionEditor<'_>, mut ssa: SsaBuilder<'_>) {
        let func = editor.func_mut();
        let entry = func.layout.entry_block().expect("the function has accesses");
        let mut by_field: Vec<_> = (0..self.placeholders.len()).collect();
        by_field.sort_by_key(|&index| self.placeholders[index].field);
        let mut sources: Vec<_> = self.placeholders.iter().map(|it| it.value).collect();
        let mut zeros = FxHashMap::default();
        for group in
            by_field.chunk_by(|&a, &b| self.placeholders[a].field == self.placeholders[b].field)
        {
            let field = &self.fields[self.placeholders[group[0]].field];
            // A new slot holds arbitrary bytes, so zero will do.
            let unwritten = *(zeros.entry(field.ty))
                .or_insert_with(|| zero(&mut FuncCursor::new(func).at_first_inst(entry), field.ty));
            ssa.start(field.last.iter().filter(|it| it.is_assigned).map(|it| (it.block, it.value)));
            for &index in group {
                sources[index] = ssa.value_before(func, self.placeholders[index].block, unwritten);
            }
            ssa.finish(func, unwritten);
        }
        // In reverse postorder, each source is already resolved, so no long chain of aliases forms.
        func.dfg.detach_block_params(self.limbo);
        for (placeholder, source) in self.placeholders.iter().zip(sources) {
            func.dfg.change_to_alias(placeholder.value, source);
        }
    }
}

/// `value` as a scalar of the same size.
fn cast(cursor: &mut FuncCursor<'_>, value: Value, ty: Type) -> Value {
    match cursor.func.dfg.value_type(value) == ty {
        true => value,
        false => cursor.ins().bitcast(ty, MemFlagsData::new(), value),
    }
}

/// An integer, cut or extended with zeros.
fn resized(cursor: &mut FuncCursor<'_>, value: Value, ty: Type) -> Value {
    match cursor.func.dfg.value_type(value).bits() {
        bits if bits < ty.bits() => cursor.ins().uextend(ty, value),
        bits if bits > ty.bits() => cursor.ins().ireduce(ty, value),
        _ => value,
    }
}

/// An integer that starts at byte `from`, as seen through one of type `ty` that starts at byte `to`.
fn moved(cursor: &mut FuncCursor<'_>, value: Value, from: u32, to: u32, ty: Type) -> Value {
    if from == to {
        return resized(cursor, value, ty);
    }
    let distance = cursor.ins().iconst(types::I32, i64::from(8 * from.abs_diff(to)));
    if from < to {
        let shifted = cursor.ins().ushr(value, distance);
        resized(cursor, shifted, ty)
    } else {
        let value = resized(cursor, value, ty);
        cursor.ins().ishl(value, distance)
    }
}

fn masked(cursor: &mut FuncCursor<'_>, value: Value, mask: u64) -> Value {
    let ty = cursor.func.dfg.value_type(value);
    let mask = cursor.ins().iconst(ty, mask as i64);
    cursor.ins().band(value, mask)
}
