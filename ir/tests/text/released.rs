//! What a release has written opens, whole, in every later one.

use crate::{parse, written};

/// Written by 0.1.0, in format version 1. It has every directive of that version.
const VERSION_1: &str = include_str!("samples/version-1.clif");

#[test]
fn format_version_1_is_read_and_written_unchanged() {
    let module = parse(VERSION_1);
    assert_eq!(written(&module), VERSION_1);
    assert_eq!(module.run_lines().len(), 2);
}
