//! Profiles: how often a training run took each edge, and what its indirect calls called.
//!
//! [`instrument`] makes a module count into a data object, and [`instrument_for_file`] makes it write
//! that out too. A [`Profile`] reads either, and the pass [`ProfileUse`] hands it to the other passes.
//! Both must see the module as the front end made it, before any other pass.

mod annotate;
mod format;
mod instrument;
mod profile;
mod runtime;
mod sites;

pub use annotate::{Misfit, ProfileUse};
pub use instrument::instrument;
pub use profile::{Profile, ProfileError};
pub use runtime::{NameTaken, instrument_for_file};
