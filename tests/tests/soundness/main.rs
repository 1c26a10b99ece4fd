//! Programs keep their results under every pipeline, and the analyses say nothing that a run refutes.

mod checker;
mod corpus;
mod generated;
mod port;
mod promises;

use std::path::Path;

fn fuzz() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_fuzz"))
}
