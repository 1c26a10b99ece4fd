//! Interprocedural sparse conditional constant propagation for Cranelift.
