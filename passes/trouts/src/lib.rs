//! Reverse edges from entities and types to their users.
//!
//! [`Trouts`] goes from a function, data object, import or stack slot to its [`Users`]. It needs no
//! pointer analysis, and stays exact through transforms by scanning again the functions that changed.
//! [`Types`] goes from a type to its [`TypeUsers`]. It is an analysis of its own, since it needs local DSA.
//!
//! Invariant: if an entity's address does not [escape](Users::escape), its accesses are all the
//! instructions that can touch it, and they touch nothing else.

mod entities;
mod scan;
mod types;
mod users;

pub use entities::Trouts;
pub use types::{Allocation, Cast, Direction, Layout, TypeId, TypeUsers, Types};
pub use users::{Entity, Escape, EscapeCause, Field, Site, Use, UseKind, Users};
