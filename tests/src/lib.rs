//! Program generator, execution checker and end-to-end tests.
