//! Data objects and their initial contents.

use std::collections::BTreeMap;

use crate::Symbol;

/// A pointer-sized word that starts as the address of a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reloc {
    /// Where the word is in its object.
    pub offset: u64,
    /// The function or data object whose address it holds.
    pub target: Symbol,
    /// Added to the address.
    pub addend: i64,
}

/// A data object. It is zero except where bytes or relocations are given, and zeros take no memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataObject {
    /// The size in bytes.
    pub size: u64,
    /// The alignment in bytes, a power of two.
    pub align: u64,
    /// Nothing writes it.
    pub readonly: bool,
    /// Each thread has its own copy.
    pub tls: bool,
    /// It is `readonly` only because a pass found that nothing writes it.
    was_writable: bool,
    /// Disjoint runs of bytes, by offset.
    runs: BTreeMap<u64, Vec<u8>>,
    /// Sorted by offset.
    relocs: Vec<Reloc>,
}

impl DataObject {
    /// A writable object of `size` zero bytes.
    pub fn zeroed(size: u64, align: u64) -> Self {
        Self {
            size,
            align,
            readonly: false,
            tls: false,
            was_writable: false,
            runs: BTreeMap::new(),
            relocs: Vec::new(),
        }
    }

    pub(crate) fn make_readonly(&mut self) {
        self.was_writable |= !self.readonly;
        self.readonly = true;
    }

    /// The size with the padding that a neighbour as well aligned leaves, and that a program may use.
    pub fn padded_size(&self) -> u64 {
        self.size.next_multiple_of(self.align.clamp(1, 16))
    }

    /// Whether it has no bytes and no relocations.
    pub fn is_zeroed(&self) -> bool {
        self.runs.is_empty() && self.relocs.is_empty()
    }

    /// Whether it belongs in memory that cannot be written. Zeros take room in a file only there, so
    /// a large object of them that the front end made writable is not moved.
    pub fn is_protected(&self) -> bool {
        const PAGE: u64 = 4096;
        self.readonly && !(self.was_writable && self.is_zeroed() && self.size > PAGE)
    }

    /// Sets the initial bytes at `offset`, over any that were there.
    pub fn set_bytes(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        let mut beyond = Vec::new();
        while let Some((&start, _)) = self.runs.range(offset + 1..end.max(offset + 1)).next() {
            let run = self.runs.remove(&start).unwrap_or_default();
            beyond = run.get((end - start) as usize..).unwrap_or_default().to_vec();
        }
        let start = match self.runs.range(..=offset).next_back() {
            Some((&start, run)) if start + run.len() as u64 >= offset => start,
            _ => offset,
        };
        let run = self.runs.entry(start).or_default();
        let from = (offset - start) as usize;
        let to = (end - start) as usize;
        run.resize(run.len().max(to), 0);
        run[from..to].copy_from_slice(bytes);
        run.extend(beyond);
    }

    /// Adds a relocation.
    pub fn add_reloc(&mut self, reloc: Reloc) {
        let at = self.relocs.partition_point(|other| other.offset <= reloc.offset);
        self.relocs.insert(at, reloc);
    }

    /// The bytes that were given, as disjoint runs in order of offset.
    pub fn byte_runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.runs.iter().map(|(&offset, run)| (offset, run.as_slice()))
    }

    /// The relocations, in order of offset.
    pub fn relocs(&self) -> &[Reloc] {
        &self.relocs
    }

    /// The relocations that overlap `size` bytes at `offset`, where a pointer has `pointer_size` bytes.
    pub fn relocs_overlapping(&self, offset: u64, size: u64, pointer_size: u64) -> &[Reloc] {
        let first = self.relocs.partition_point(|reloc| reloc.offset + pointer_size <= offset);
        let rest = &self.relocs[first..];
        &rest[..rest.partition_point(|reloc| reloc.offset < offset.saturating_add(size))]
    }

    /// Fills `buffer` with the initial bytes at `offset`. Relocations are not applied.
    pub fn read_bytes(&self, offset: u64, buffer: &mut [u8]) {
        buffer.fill(0);
        let end = offset.saturating_add(buffer.len() as u64);
        for (&start, run) in self.runs.range(..end).rev() {
            let from = start.max(offset);
            let to = (start + run.len() as u64).min(end);
            if from >= to {
                break;
            }
            buffer[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&run[(from - start) as usize..(to - start) as usize]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_bytes_win_and_gaps_are_zero() {
        let mut data = DataObject::zeroed(1 << 40, 8);
        data.set_bytes(5, &[5, 6, 7]);
        data.set_bytes(1, &[1, 2]);
        data.set_bytes(2, &[9, 9, 9, 9]);
        data.set_bytes(3, &[8]);
        let mut bytes = [0xff; 9];
        data.read_bytes(0, &mut bytes);
        assert_eq!(bytes, [0, 1, 9, 8, 9, 9, 6, 7, 0]);
    }
}
