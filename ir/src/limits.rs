//! Limits on text, far above real use. The reader refuses what is past them, and the writer keeps
//! its output within them.

/// The most bytes that one input file may have.
pub const MAX_FILE_SIZE: u64 = 1 << 30;
/// Cranelift's reader takes block numbers below this.
pub(crate) const MAX_BLOCKS: u32 = 100_000;
pub(crate) const MAX_VALUES: u32 = 1 << 24;
/// For stack slots, callees and every other kind of declaration.
pub(crate) const MAX_DECLARATIONS: u32 = 1 << 20;

/// The bytes of tables that gaps in numbering may cost, over all functions.
pub(crate) const MAX_GAP_BYTES: u64 = 1 << 29;
/// About what the reader spends on one value, and on one block or slot.
pub(crate) const VALUE_BYTES: u64 = 16;
pub(crate) const BLOCK_BYTES: u64 = 32;

/// `userextnameN` is read as this entry plus N of a function's table of names, which no table has.
/// Cranelift's reader would take it for the function's Nth name, which is some other symbol.
pub(crate) const LOST_NAMES: u32 = 1 << 30;
