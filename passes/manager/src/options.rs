//! The options of a pass.

/// The options that a pipeline gives one pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options(pub(crate) Vec<(String, Option<u64>)>);

impl Options {
    /// Whether the option `name` was given.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    /// The number of the option `name=N`.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.0.iter().rfind(|(given, _)| given == name)?.1
    }
}
