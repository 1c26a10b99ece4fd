//! A parallel, dependency-tracking pass manager for Cranelift modules.
