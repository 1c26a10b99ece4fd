//! What can be known of a value.
//!
//! ```text
//!                          Any
//!          ┌────────────────┼──────────────┐
//!     Int (interval         │           SomeNan
//!      and bits)            │              │
//!      │        │           │              │
//!    Data    Targets      Bits       Bits of a NaN
//!      └────────┴───────────┼──────────────┘
//!                       Unreached
//! ```
//!
//! A join is an upper bound, but not always the least, and chains are long. The solver ends because
//! it [widens](Fact::widened) a fact that keeps growing, and at last gives it up.
//!
//! A number may carry an address: after `d = q - p`, `p + d` points to `q`'s object. Finding that
//! `d == 16` does not change that, but writing `16` for `d` would. So what comparisons teach is marked
//! as *inferred*. It decides other comparisons, and is not written into the code.

mod address;

use std::fmt;

use clipo_analysis::{IntRange, Interval, KnownBits, is_nan, is_word};
use clipo_ir::{Symbol, Symbols};
use cranelift_codegen::ir::Type;

pub(crate) use address::{DataAddress, Targets};

/// All that a value may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fact {
    /// No execution has been found that gives it a value.
    Unreached,
    /// One of some integers of up to 64 bits, but not of all.
    Int(IntRange),
    /// A constant float, `i128` or vector.
    Bits(Bits),
    /// A NaN with unknown bits.
    SomeNan,
    Data(DataAddress),
    Targets(Targets),
    Any,
}

/// A constant that is not an [`IntRange`]. Two halves, because a `u128` would pad every [`Fact`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bits {
    halves: [u64; 2],
    ty: Type,
    is_inferred: bool,
}

impl From<IntRange> for Fact {
    fn from(int: IntRange) -> Self {
        if int.is_full() { Self::Any } else { Self::Int(int) }
    }
}

impl Fact {
    /// The constant of type `ty` with these bits.
    pub(crate) fn constant(bits: u128, ty: Type) -> Self {
        match is_word(ty) {
            true => Self::Int(IntRange::constant(bits as u64, ty.bits())),
            false => Self::Bits(Bits {
                halves: [bits as u64, (bits >> 64) as u64],
                ty,
                is_inferred: false,
            }),
        }
    }

    /// The address of `symbol` plus `offset`.
    pub(crate) fn address(symbols: &Symbols, symbol: Symbol, offset: i64) -> Self {
        let is_exact = symbols.is_exact(symbol);
        match symbols.data(symbol) {
            Some(data) if data.tls || !is_exact => Self::Any,
            Some(data) => {
                let offsets = IntRange::constant(offset as u64, 64);
                DataAddress::new(symbol, data.size, &offsets).map_or(Self::Any, Self::Data)
            }
            None if offset == 0 => Self::Targets(Targets::one(symbol, !is_exact)),
            None => Self::Any,
        }
    }

    pub(crate) fn is_reached(&self) -> bool {
        !matches!(self, Self::Unreached)
    }

    /// The bits, if they are all known.
    pub(crate) fn as_constant(&self) -> Option<u128> {
        match self {
            Self::Int(int) => int.as_constant().map(u128::from),
            Self::Bits(Bits { halves, .. }) => {
                Some(u128::from(halves[1]) << 64 | halves[0] as u128)
            }
            _ => None,
        }
    }

    /// Whether it leaves one possibility.
    pub(crate) fn is_one_value(&self) -> bool {
        match self {
            Self::Data(address) => address.first == address.last,
            Self::Targets(targets) => targets.only().is_some(),
            _ => self.as_constant().is_some(),
        }
    }

    pub(crate) fn is_inferred(&self) -> bool {
        match self {
            Self::Int(IntRange { is_inferred, .. })
            | Self::Bits(Bits { is_inferred, .. })
            | Self::Data(DataAddress { is_inferred, .. }) => *is_inferred,
            _ => false,
        }
    }

    pub(crate) fn inferred_if(mut self, condition: bool) -> Self {
        if let Self::Int(IntRange { is_inferred, .. })
        | Self::Bits(Bits { is_inferred, .. })
        | Self::Data(DataAddress { is_inferred, .. }) = &mut self
        {
            *is_inferred |= condition;
        }
        self
    }

    pub(crate) fn is_nan(&self) -> bool {
        match self {
            Self::Bits(bits) => is_nan(bits.halves[0].into(), bits.ty),
            _ => matches!(self, Self::SomeNan),
        }
    }

    /// Whether the value is nonzero, if that is settled.
    pub(crate) fn truth(&self) -> Option<bool> {
        match self {
            Self::Int(int) if !int.contains(0) => Some(true),
            Self::Data(_) => Some(true),
            Self::Targets(targets) => (!targets.has_null && !targets.is_inexact).then_some(true),
            _ => self.as_constant().map(|bits| bits != 0),
        }
    }

    /// The numbers that a value of `width` bits may be.
    pub(crate) fn to_int(self, width: u32) -> IntRange {
        match self {
            Self::Int(int) => int,
            Self::Data(_) | Self::Targets(_) if self.truth() == Some(true) => {
                IntRange::nonzero(width)
            }
            _ => IntRange::full(width),
        }
    }

    /// A fact that holds of both. Addresses have `pointer_width` bits.
    pub(crate) fn join(&self, other: &Self, pointer_width: u32) -> Self {
        let as_numbers = || self.to_int(pointer_width).join(&other.to_int(pointer_width)).into();
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => Self::Any,
            (Self::Unreached, only) | (only, Self::Unreached) => *only,
            _ if self == other => *self,
            (Self::Int(a), Self::Int(b)) => a.join(b).into(),
            (Self::Bits(a), Self::Bits(b)) if a.halves == b.halves => self.inferred_if(true),
            _ if self.is_nan() && other.is_nan() => Self::SomeNan,
            (Self::Bits(_) | Self::SomeNan, _) | (_, Self::Bits(_) | Self::SomeNan) => Self::Any,
            (Self::Data(a), Self::Data(b)) if a.symbol == b.symbol => {
                let offsets = a.offsets(64).join(&b.offsets(64));
                a.with_offsets(&offsets).map_or_else(as_numbers, Self::Data)
            }
            (Self::Targets(a), Self::Targets(b)) => {
                a.join(b).map_or_else(as_numbers, Self::Targets)
            }
            (Self::Targets(targets), number) | (number, Self::Targets(targets))
                if number.as_constant() == Some(0) =>
            {
                let mut targets = *targets;
                targets.has_null = true;
                Self::Targets(targets)
            }
            _ => as_numbers(),
        }
    }

    /// `self` has grown from `old`, and may go on doing so. This leaps ahead.
    pub(crate) fn widened(&self, old: &Self, pointer_width: u32) -> Self {
        match (self, old) {
            (Self::Int(new), Self::Int(old)) => new.widened(old).into(),
            (Self::Data(_), Self::Data(_)) => Self::Int(IntRange::nonzero(pointer_width)),
            _ => *self,
        }
    }

    /// What may be taken to hold of a load that finds either this or arbitrary bytes.
    pub(crate) fn or_garbage(self) -> Self {
        match self {
            Self::Unreached => self,
            _ if self.is_one_value() && !self.is_inferred() => self,
            Self::Targets(mut targets) => {
                targets.is_inexact = true;
                Self::Targets(targets)
            }
            _ => Self::Any,
        }
    }

    /// What holds once any of the value's bytes may have been cleared.
    pub(crate) fn with_bytes_cleared(self) -> Self {
        match self {
            Self::Int(int) => {
                let at_most = Interval::between(0, int.unsigned_bounds().1);
                let cleared =
                    IntRange::new(at_most, KnownBits { ones: 0, ..int.bits }, int.width());
                cleared.inferred_if(int.is_inferred).into()
            }
            Self::Targets(mut targets) => {
                targets.has_null = true;
                targets.is_inexact = true;
                Self::Targets(targets)
            }
            _ if !self.is_reached() || self.as_constant() == Some(0) => self,
            _ => Self::Any,
        }
    }

    /// The fact in words.
    pub(crate) fn display<'a>(&'a self, symbols: &'a Symbols) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| match self {
            Self::Unreached => write!(f, "never"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Bits(bits) => write!(f, "{} {:#x}", bits.ty, self.as_constant().unwrap_or(0)),
            Self::SomeNan => write!(f, "some NaN"),
            Self::Data(address) if address.last == 0 => {
                write!(f, "{}", symbols.name(address.symbol))
            }
            Self::Data(address) => {
                write!(f, "{} + {}", symbols.name(address.symbol), address.offsets(64))
            }
            Self::Targets(targets) => {
                let names = targets.members().iter().map(|&to| symbols.name(to).to_string());
                let null = targets.has_null.then(|| "0".to_owned());
                write!(f, "{}", names.chain(null).collect::<Vec<_>>().join(" or "))
            }
            Self::Any => write!(f, "any"),
        })
    }
}
