//! The loop optimizer and the vectorizer. `docs/loops.md` says what they do.
//!
//! | module | job |
//! | --- | --- |
//! | `unswitch`, `indvars` | two small passes that rewrite a loop where it stands |
//! | `payoff` | where a rewrite would cost more than it gains |
//! | `pass` | the pass `loops`: one decision and one remark for each loop |
//! | `survey`, `dependence` | what an innermost loop does, and what can be tested before it |
//! | `removal` | closed forms and whole unrolling, which leave no loop |
//! | `fast` | a guard, and a faster way through the trips that it vouches for |
//! | `vector` | that way in vectors |

mod copy;
mod dependence;
mod emitter;
mod fast;
mod indvars;
mod pass;
mod payoff;
mod removal;
mod survey;
mod unswitch;
mod vector;

pub use indvars::IndVars;
pub use pass::LoopOptimizer;
pub use unswitch::Unswitch;

/// Why a loop stays as it is, for a remark.
type Obstacle = &'static str;
