//! The `test`, `set`, `target` and `feature` lines of a module's text.

use std::fmt;

use cranelift_codegen::isa::{self, LookupError};
use cranelift_codegen::settings::{self, Flags};
use target_lexicon::Triple;

use crate::Target;

/// A header, ready to write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    pub(crate) tests: Vec<String>,
    /// `set` and `target` lines. A setting holds for the targets after it.
    pub(crate) machines: Vec<String>,
    pub(crate) features: Vec<String>,
    /// It stands in for `machines`. A JIT makes a module at each flush, and hardly ever writes one.
    made_for: Option<Target>,
}

impl Header {
    /// The header of a module that was not read from text.
    pub(crate) fn for_target(target: &Target) -> Self {
        Self { made_for: Some(target.clone()), ..Self::default() }
    }
}

/// The `set` and `target` lines that describe `target`.
fn machine_lines(target: &Target) -> Vec<String> {
    // A reader may well default to `opt_level=speed`, so that one is stated in any case.
    let defaults = Flags::new(settings::builder());
    let defaults: Vec<_> = defaults.iter().map(|value| value.to_string()).collect();
    let is_telling = |word: &&String| word.starts_with("opt_level=") || !defaults.contains(word);
    let settings = target.settings().unwrap_or_default().iter().filter(is_telling);
    let line = |triple: &Triple| target_line(&triple.to_string(), triple, target.features());
    settings.map(|word| format!("set {word}")).chain(target.triple().map(line)).collect()
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let made = self.made_for.as_ref().map(machine_lines).unwrap_or_default();
        let mut lines = self.tests.iter().chain(&self.machines).chain(&made).chain(&self.features);
        lines.try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// Cranelift's reader refuses a target that has no back end, so such a one becomes a directive.
pub(crate) fn target_line(spelling: &str, triple: &Triple, features: &[String]) -> String {
    let keyword = match isa::lookup(triple.clone()) {
        Err(LookupError::Unsupported) => ";! target",
        _ => "target",
    };
    let words = [keyword, spelling].into_iter().chain(features.iter().map(String::as_str));
    words.collect::<Vec<_>>().join(" ")
}
