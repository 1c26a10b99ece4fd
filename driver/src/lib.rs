//! The command line of clipo, the whole-program middle-end for Cranelift.
