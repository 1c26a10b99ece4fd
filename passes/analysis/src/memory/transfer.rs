//! Copies and fills of a constant number of bytes, and the loads and stores that do the same.

use clipo_ir::{Body, FunctionEditor, Symbols};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, types,
};
use smallvec::SmallVec;

use crate::integer::{is_word, low_bits};
use crate::models::LibraryCall;
use crate::operands::constant_bits;

/// Offsets and types that tile a range of bytes.
pub type Pieces = SmallVec<[(u32, Type); 16]>;

/// The fewest pieces, none wider than `widest`, that tile `length` bytes.
pub fn pieces(length: u32, widest: Type) -> impl Iterator<Item = (u32, Type)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let fits = |ty: &Type| ty.bytes() <= widest.bytes().min(length - offset);
        let ty = [widest, types::I64, types::I32, types::I16, types::I8].into_iter().find(fits)?;
        offset += ty.bytes();
        Some((offset - ty.bytes(), ty))
    })
}

/// What a transfer writes.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The bytes at this address.
    Memory(Value),
    /// The low byte of this value, over and over.
    Byte(Value),
}

/// A plain call that copies or fills a constant number of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The call.
    pub call: Inst,
    /// The address that it writes to, which is also its result.
    pub to: Value,
    /// What it writes.
    pub source: Source,
    /// The number of bytes.
    pub length: u32,
}

impl Transfer {
    /// What `call` transfers, if it is such a call.
    pub fn of(symbols: &Symbols, body: &Body, call: Inst) -> Option<Self> {
        let func = body.func();
        // Looking for a model is slow, and this rules out nearly all calls.
        if func.dfg.insts[call].opcode() != Opcode::Call || func.dfg.inst_args(call).len() < 3 {
            return None;
        }
        let (to, source, length) = match LibraryCall::of(symbols, body, call)? {
            LibraryCall::Copy { to, from, length } => (to, Source::Memory(from), length),
            LibraryCall::Fill { to, byte, length } => (to, Source::Byte(byte), length),
            _ => return None,
        };
        // A declared model may be given to a function of any signature.
        let pointer = symbols.target().pointer_type();
        let is_pointer = |value: &Value| func.dfg.value_type(*value) == pointer;
        let source_fits = match source {
            Source::Memory(from) => is_pointer(&from),
            Source::Byte(byte) => is_word(func.dfg.value_type(byte)),
        };
        let results = func.dfg.inst_results(call);
        let fits =
            source_fits && is_pointer(&to) && results.len() <= 1 && results.iter().all(is_pointer);
        let length = u32::try_from(constant_bits(func, length)?).ok()?;
        fits.then_some(Self { call, to, source, length })
    }

    /// Whether `value` is an address that it copies or fills at, and not the byte of a fill.
    pub fn has_address(self, value: Value) -> bool {
        match self.source {
            Source::Memory(from) => value == self.to || value == from,
            Source::Byte(byte) => value == self.to && value != byte,
        }
    }

    /// Replaces the call with accesses to `pieces`.
    pub fn expand(self, editor: &mut FunctionEditor<'_>, pieces: &[(u32, Type)]) {
        write_pieces(&mut editor.before(self.call), self.to, self.source, pieces);
        editor.replace_inst_with(self.call, &[self.to]);
    }
}

/// Writes `pieces` at `to`. All loads come before the first store, as the ranges may overlap.
pub fn write_pieces(
    cursor: &mut FuncCursor<'_>,
    to: Value,
    source: Source,
    pieces: &[(u32, Type)],
) {
    let flags = MemFlagsData::new().with_notrap();
    let read = |&(offset, ty): &(u32, Type)| match source {
        Source::Memory(from) => cursor.ins().load(ty, flags, from, offset as i32),
        Source::Byte(byte) => repeated(cursor, byte, ty),
    };
    let values: SmallVec<[Value; 16]> = pieces.iter().map(read).collect();
    for (value, &(offset, _)) in values.into_iter().zip(pieces) {
        cursor.ins().store(flags, value, to, offset as i32);
    }
}

/// A value of type `ty` with the low byte of `byte` in each of its own.
fn repeated(cursor: &mut FuncCursor<'_>, byte: Value, ty: Type) -> Value {
    let func: &Function = cursor.func;
    let ones = low_bits(ty.bits()) / 0xff;
    if let Some(bits) = constant_bits(func, byte) {
        return match ty.is_vector() {
            true => {
                let bytes = cursor.func.dfg.constants.insert(vec![bits as u8; 16].into());
                cursor.ins().vconst(ty, bytes)
            }
            false => cursor.ins().iconst(ty, ((bits & 0xff) * ones) as i64),
        };
    }
    let is_byte = func.dfg.value_type(byte) == types::I8;
    let byte = if is_byte { byte } else { cursor.ins().ireduce(types::I8, byte) };
    if ty == types::I8 {
        return byte;
    }
    let wide = cursor.ins().uextend(ty, byte);
    let ones = cursor.ins().iconst(ty, ones as i64);
    cursor.ins().imul(wide, ones)
}
