//! Rewrites of the values and branches of one function.

mod if_convert;
mod simplify;

pub use if_convert::IfConvert;
pub use simplify::{Simplify, merge_blocks, simplify};
