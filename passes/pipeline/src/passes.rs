//! The table of clipo's passes.

use clipo_bu_dsa::BuDsa;
use clipo_local_dsa::LocalDsa;
use clipo_manager::{CallGraph, Registry};
use clipo_td_dsa::TdDsa;
use clipo_trouts::Trouts;

/// What `-O` runs.
const DEFAULT: &str = "";

/// A registry of all of clipo's passes, to which others can be added.
pub fn registry() -> Registry {
    let mut passes = Registry::new();
    passes.add_pipeline("default", "all that makes programs faster; what -O runs", DEFAULT);

    passes.add_analysis::<CallGraph>("direct calls and taken addresses", &[]);
    passes
        .add_analysis::<LocalDsa>("a DS graph for each function", &["no-fields", "indirect-calls"]);
    passes.add_analysis::<BuDsa>("DS graphs with their callees' effects", &["budget=N"]);
    passes.add_analysis::<TdDsa>("DS graphs with their callers' facts; answers queries", &[]);

    // Reverse edges.
    passes.add_analysis::<Trouts>("the users of each function, data object and slot", &[]);

    // Constants.

    // Rewrites across functions.

    // Rewrites of memory.

    // Inlining and rewrites within a function.

    passes
}
