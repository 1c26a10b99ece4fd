//! Induction variables and trip counts: scalar evolution, in arithmetic that wraps.
//!
//! [`Evolution`] gives a value of a loop as a [`Recurrence`], `start + iteration * step`, whose two parts are
//! [`Linear`] in what the loop leaves alone. A test of one against an invariant is a [`Bound`], which
//! says for how many iterations the test is sure to hold. Nothing is assumed about overflow: the extension
//! of a recurrence is one only within a bound of its own.

mod body;
mod bound;
mod evolution;
mod linear;

pub use body::LoopBody;
pub use bound::{Bound, Comparison, Condition};
pub use evolution::{Evolution, Recurrence};
pub use linear::{Atom, Linear, local_range};
