//! `small-copies`: a `memcpy`, `memmove` or `memset` of a few bytes becomes loads and stores.
//!
//! ```text
//! call %memcpy(v0, v1, 12)   =>   v2 = load.i64 v1;  v3 = load.i32 v1+8
//!                                 store v2, v0;      store v3, v0+8
//! ```

use clipo_analysis::{
    BodySummary, Changes, Features, Pieces, Source, Transfer, constant_bits, has_foreign_regions,
    imports_that, pieces,
};
use clipo_ir::{Effect, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::types;

/// The most loads or stores that are better than a call.
const MAX_PIECES: usize = 8;
/// Up to this length the pieces are integers, which later passes can forward to loads of fields.
const MAX_SCALAR_LENGTH: u32 = 32;

/// Turns small copies and fills of constant size into loads and stores.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SmallCopies;

impl FunctionPass for SmallCopies {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let is_transfer = |effect: &Effect| matches!(effect, Effect::Copies(_) | Effect::Fills(_));
        let transfers = imports_that(cx.module().symbols(), is_transfer);
        transfers.iter().next()?;
        Some(Box::new(move |editor, notes| {
            if BodySummary::of(editor.body()).calls_any(&transfers) {
                expand_small_copies(editor, Width::Vectors, notes);
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::CALL
    }

    fn changes(&self) -> Changes {
        Changes::VALUES | Changes::ACCESSES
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
    let symbols = editor.symbols();
    let body = editor.body();
    // Most functions call no import at all.
    if !body.declared_symbols().any(|symbol| symbols.is_import(symbol)) {
        return;
    }
    let transfers: Vec<_> =
        body.insts().filter_map(|inst| Transfer::of(symbols, body, inst)).collect();
    let word = symbols.target().pointer_type();
    let has_vectors = width == Width::Vectors
        && !symbols.target().is_bare_metal()
        && symbols
            .target()
            .triple()
            .is_some_and(|triple| matches!(&*triple.architecture.into_str(), "x86_64" | "aarch64"));
    for transfer in transfers {
        let is_zero = |byte| constant_bits(editor.func(), byte).is_some_and(|bits| bits as u8 == 0);
        let widest = match transfer.source {
            // Its loads would be in no region, which would cost the function all of its regions.
            Source::Memory(_) if has_foreign_regions(editor.func()) => continue,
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
