//! Reverse edges from entities and types to their users.
