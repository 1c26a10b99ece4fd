//! clipo as an embedder sees it.

mod batches;
mod corpus;
mod definitions;
mod misuse;
mod plain;
mod support;
