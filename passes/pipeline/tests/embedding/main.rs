//! clipo as an embedder sees it.

mod attributes;
mod batches;
mod debug_info;
mod definitions;
mod inspection;
mod lint;
mod misuse;
mod parallel;
mod plain;
mod support;
