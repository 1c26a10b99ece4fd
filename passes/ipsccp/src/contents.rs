//! The initial contents of data objects, as facts.

use clipo_analysis::{Access, fits};
use clipo_ir::{DataObject, Symbols, Target};
use cranelift_codegen::ir::{Endianness, Type};

use crate::lattice::{DataAddress, Fact};

/// A load that may read at more places than this gives anything.
const MAX_PLACES: u64 = 256;

/// How an access turns bytes into a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub(crate) ty: Type,
    is_big_endian: bool,
}

impl Encoding {
    pub(crate) fn of(access: &Access, target: &Target) -> Self {
        let order = access.flags.explicit_endianness().unwrap_or_else(|| target.endianness());
        Self { ty: access.ty, is_big_endian: order == Endianness::Big }
    }

    /// What zero bytes read as.
    pub(crate) fn zero(self) -> Fact {
        if fits(self.ty) { Fact::constant(0, self.ty) } else { Fact::Any }
    }

    /// What `data` starts with at `offset`, where the access is in bounds.
    fn read(self, symbols: &Symbols, data: &DataObject, offset: u64) -> Fact {
        let target = symbols.target();
        let size = self.ty.bytes() as usize;
        let pointer = target.pointer_type();
        match data.relocs_overlapping(offset, size as u64, pointer.bytes().into()) {
            [] if fits(self.ty) && !(self.is_big_endian && self.ty.is_vector()) => {}
            [reloc]
                if (reloc.offset, self.ty) == (offset, pointer)
                    && self.is_big_endian == (target.endianness() == Endianness::Big) =>
            {
                return Fact::address(symbols, reloc.target, reloc.addend);
            }
            _ => return Fact::Any,
        }
        let mut bytes = [0; 16];
        data.read_bytes(offset, &mut bytes[..size]);
        if self.is_big_endian {
            bytes[..size].reverse();
        }
        Fact::constant(u128::from_le_bytes(bytes), self.ty)
    }

    /// What `data` starts with at `first`, `first + step` and so on up to `last`.
    pub(crate) fn read_each(
        self,
        symbols: &Symbols,
        data: &DataObject,
        (first, last): (u64, u64),
        step: u64,
    ) -> Fact {
        if data.relocs().is_empty() && data.byte_runs().next().is_none() {
            return self.zero();
        }
        if (last - first) / step >= MAX_PLACES {
            return Fact::Any;
        }
        let width = symbols.target().pointer_type().bits();
        let mut all = Fact::Unreached;
        for index in 0..=(last - first) / step {
            all = all.join(&self.read(symbols, data, first + index * step), width);
            if all == Fact::Any {
                break;
            }
        }
        all
    }

    /// What a load at `address + offset` gives while the object is as it started.
    pub(crate) fn load(self, symbols: &Symbols, address: &DataAddress, offset: i64) -> Fact {
        match (symbols.data(address.symbol), address.reach(offset, self.ty.bytes())) {
            (Some(data), Some(places)) => self.read_each(symbols, data, places, address.step()),
            _ => Fact::Any,
        }
    }
}
