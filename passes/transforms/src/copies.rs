//! `small-copies`: a `memcpy`, `memmove` or `memset` of a few bytes becomes loads and stores.

use clipo_analysis::LibraryCall;
use clipo_ir::{Body, FunctionEditor, Symbols};
use clipo_manager::{Notes, PassContext, Transform};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, types,
};
use smallvec::SmallVec;

use crate::shared::{Quirks, constant_bits, drop_own_regions, has_foreign_regions, low_bits};

/// The most loads or stores that are better than a call.
const MAX_PIECES: usize = 8;
/// Up to this length the pieces are integers, which later passes can forward to loads of fields.
const MAX_SCALAR_LENGTH: u32 = 32;

/// Turns small copies and fills of constant size into loads and stores.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SmallCopies;

impl Transform for SmallCopies {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|editor, notes| {
            if !Quirks::of(editor.symbols(), editor.body()).has_hidden_edges() {
                expand_small_copies(editor, Width::Vectors, notes);
            }
        });
    }

    fn may_use(&self, _analysis: &str) -> bool {
        false
    }
}

/// Which transfers to expand.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Width {
    /// Only the shortest, which need no vectors.
    Scalars,
    /// Longer ones too, if the target has vectors.
    Vectors,
}

/// Expands the transfers of one function.
pub(crate) fn expand_small_copies(
    editor: &mut FunctionEditor<'_>,
    width: Width,
    notes: &mut Notes,
) {
    let (symbols, body) = (editor.symbols(), editor.body());
    let transfers: Vec<_> =
        body.insts().filter_map(|inst| Transfer::of(symbols, body, inst)).collect();
    // The call orders all regions, and an access in none would not see the stores in them.
    if transfers.is_empty() || has_foreign_regions(body.func()) {
        return;
    }
    let word = symbols.target().pointer_type();
    let has_vectors = width == Width::Vectors
        && symbols
            .target()
            .triple()
            .is_some_and(|triple| matches!(&*triple.architecture.into_str(), "x86_64" | "aarch64"));
    for transfer in transfers {
        let is_zero = |byte| constant_bits(editor.func(), byte).is_some_and(|bits| bits as u8 == 0);
        let widest = match transfer.source {
            _ if transfer.length <= MAX_SCALAR_LENGTH => word,
            Source::Byte(byte) if !is_zero(byte) => word,
            _ if has_vectors => types::I8X16,
            _ => continue,
        };
        let pieces: Pieces = pieces(transfer.length, widest).take(MAX_PIECES + 1).collect();
        let describe =
            || format!("made loads and stores of a transfer of {} bytes", transfer.length);
        if pieces.len() <= MAX_PIECES
            && notes.rewrite("transfers expanded", editor.symbol(), Some(transfer.call), describe)
        {
            transfer.expand(editor, &pieces);
        }
    }
}

/// Offsets and types that tile a range of bytes.
pub(crate) type Pieces = SmallVec<[(u32, Type); 16]>;

/// The fewest pieces, none wider than `widest`, that tile `length` bytes.
pub(crate) fn pieces(length: u32, widest: Type) -> impl Iterator<Item = (u32, Type)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let fits = |ty: &Type| ty.bytes() <= widest.bytes().min(length - offset);
        let ty = [widest, types::I64, types::I32, types::I16, types::I8].into_iter().find(fits)?;
        offset += ty.bytes();
        Some((offset - ty.bytes(), ty))
    })
}

/// What a transfer writes.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The bytes at this address.
    Memory(Value),
    /// The low byte of this value, over and over.
    Byte(Value),
}

/// A plain call that copies or fills a constant number of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) call: Inst,
    pub(crate) to: Value,
    pub(crate) source: Source,
    pub(crate) length: u32,
}

impl Transfer {
    pub(crate) fn of(symbols: &Symbols, body: &Body, call: Inst) -> Option<Self> {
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
            Source::Byte(byte) => matches!(
                func.dfg.value_type(byte),
                types::I8 | types::I16 | types::I32 | types::I64
            ),
        };
        let results = func.dfg.inst_results(call);
        let fits =
            source_fits && is_pointer(&to) && results.len() <= 1 && results.iter().all(is_pointer);
        let length = u32::try_from(constant_bits(func, length)?).ok()?;
        fits.then_some(Self { call, to, source, length })
    }

    /// Replaces the call with accesses to `pieces`.
    pub(crate) fn expand(self, editor: &mut FunctionEditor<'_>, pieces: &[(u32, Type)]) {
        drop_own_regions(editor);
        write_pieces(&mut editor.before(self.call), self.to, self.source, pieces);
        editor.replace_inst_with(self.call, &[self.to]);
    }
}

/// Writes `pieces` at `to`. All loads come before the first store, as the ranges may overlap.
pub(crate) fn write_pieces(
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
    let (wide, ones) = (cursor.ins().uextend(ty, byte), cursor.ins().iconst(ty, ones as i64));
    cursor.ins().imul(wide, ones)
}
