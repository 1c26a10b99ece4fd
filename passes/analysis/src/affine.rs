//! Affine sums, in arithmetic that wraps. Loop analysis and pointer analysis differ only in their atoms.

use std::ops::{Add, Mul, Neg, Sub};

use smallvec::{SmallVec, smallvec};

use crate::integer::low_bits;

/// `constant + Σ factor * atom`, modulo `2^bits`. Sums that are equal as polynomials compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Affine<A> {
    bits: u32,
    constant: u64,
    /// Sorted by atom, and no factor is zero.
    terms: SmallVec<[(A, u64); 1]>,
}

impl<A: Clone + Ord> Affine<A> {
    /// The low `bits` of `number`.
    pub fn constant(number: i64, bits: u32) -> Self {
        Self { bits, constant: number as u64 & low_bits(bits), terms: SmallVec::new() }
    }

    /// The low `bits` of `atom`.
    pub fn atom(atom: impl Into<A>, bits: u32) -> Self {
        Self { bits, constant: 0, terms: smallvec![(atom.into(), 1)] }
    }

    /// The width.
    pub fn bits(&self) -> u32 {
        self.bits
    }

    /// Each atom, with its factor as a signed number.
    pub fn scaled_atoms(&self) -> impl ExactSizeIterator<Item = (&A, i64)> {
        self.terms.iter().map(|(atom, factor)| (atom, self.signed(*factor)))
    }

    /// The constant term, as a signed number.
    pub fn offset(&self) -> i64 {
        self.signed(self.constant)
    }

    /// The sum without its constant term.
    pub fn without_offset(&self) -> Self {
        Self { constant: 0, ..self.clone() }
    }

    /// Its value as a signed number, if it has no atoms.
    pub fn as_signed(&self) -> Option<i64> {
        self.terms.is_empty().then(|| self.offset())
    }

    /// The same as an unsigned number.
    pub fn as_unsigned(&self) -> Option<u64> {
        self.terms.is_empty().then_some(self.constant)
    }

    fn signed(&self, number: u64) -> i64 {
        (number as i64) << (64 - self.bits) >> (64 - self.bits)
    }
}

impl<A: Clone + Ord> Add for &Affine<A> {
    type Output = Affine<A>;

    fn add(self, other: Self) -> Affine<A> {
        debug_assert_eq!(self.bits, other.bits);
        let mut sum = self + other.offset();
        for (atom, factor) in &other.terms {
            match sum.terms.binary_search_by(|term| term.0.cmp(atom)) {
                Ok(at) => {
                    sum.terms[at].1 = sum.terms[at].1.wrapping_add(*factor) & low_bits(sum.bits)
                }
                Err(at) => sum.terms.insert(at, (atom.clone(), *factor)),
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }
}

impl<A: Clone + Ord> Add<i64> for &Affine<A> {
    type Output = Affine<A>;

    fn add(self, number: i64) -> Affine<A> {
        Affine {
            terms: self.terms.clone(),
            ..Affine::constant(self.offset().wrapping_add(number), self.bits)
        }
    }
}

impl<A: Clone + Ord> Mul<i64> for &Affine<A> {
    type Output = Affine<A>;

    fn mul(self, number: i64) -> Affine<A> {
        let scale = |factor: u64| factor.wrapping_mul(number as u64) & low_bits(self.bits);
        let terms = self.terms.iter().map(|(atom, factor)| (atom.clone(), scale(*factor)));
        let terms = terms.filter(|term| term.1 != 0).collect();
        Affine { bits: self.bits, constant: scale(self.constant), terms }
    }
}

impl<A: Clone + Ord> Neg for &Affine<A> {
    type Output = Affine<A>;

    fn neg(self) -> Affine<A> {
        self * -1
    }
}

impl<A: Clone + Ord> Sub for &Affine<A> {
    type Output = Affine<A>;

    fn sub(self, other: Self) -> Affine<A> {
        self + &-other
    }
}
