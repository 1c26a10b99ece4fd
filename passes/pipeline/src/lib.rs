//! The whole-program middle-end for Cranelift.
