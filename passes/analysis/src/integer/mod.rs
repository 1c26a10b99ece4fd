//! Sets of integers.
//!
//! [`IntRange`] is the domain of machine integers, which wrap. [`StridedInterval`] is a second because distances
//! between addresses are mathematical integers with any stride, such as 12, which known bits cannot say.

mod range;
mod strided;
mod transfer;

pub use range::{IntRange, Interval, KnownBits, is_word, low_bits};
pub use strided::{StridedInterval, gcd};
