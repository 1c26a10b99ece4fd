//! The loop optimizer and the vectorizer. `docs/loops.md` says what they do.
//!
//! | module | job |
//! | --- | --- |
//! | `unswitch`, `indvars` | two small passes that rewrite a loop where it stands |
//! | `payoff`, `budget` | where a rewrite would cost more than it gains, or grow a function too much |
//! | `pass`, `plan` | the pass `loops`: one decision and one remark for each loop |
//! | `survey`, `stream`, `dependence` | what an innermost loop does, and what can be tested before it |
//! | `forward` | the loads that take what the last iteration stored |
//! | `sandbox` | the addresses whose form must stay |
//! | `emitter`, `stage`, `copy` | new code: before a loop, in a counted loop, and by copying |
//! | `removal` | closed forms and whole unrolling, which leave no loop |
//! | `fast` | a guard, and a fast path through the iterations that it vouches for |
//! | `vector` | that path in vectors |
//! | `nest` | that path for an outer loop, several of whose iterations run side by side |

mod budget;
mod copy;
mod dependence;
mod emitter;
mod fast;
mod forward;
mod indvars;
mod nest;
mod pass;
mod payoff;
mod plan;
mod removal;
mod sandbox;
mod stage;
mod stream;
mod survey;
mod unswitch;
mod vector;

pub use indvars::IndVars;
pub use pass::LoopOptimizer;
pub use unswitch::Unswitch;

/// Why a loop stays as it is, for a remark.
type Obstacle = &'static str;
