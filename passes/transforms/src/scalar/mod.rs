//! Rewrites of the values and branches of one function.

mod if_convert;
mod no_faults;
mod simplify;
mod slow_paths;

pub use if_convert::IfConvert;
pub use no_faults::NoFaults;
pub(crate) use simplify::halve_params;
pub use simplify::{Simplify, merge_blocks, simplify};
pub use slow_paths::SlowPaths;
