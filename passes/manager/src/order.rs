//! Rules on the order of passes. Any order is correct, but some waste a pass.

use std::fmt;

/// A pass whose work another one undoes, and which should therefore come after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OrderRule {
    /// The pass that should come later.
    pub pass: &'static str,
    /// The pass that undoes its work.
    pub after: &'static str,
}

impl OrderRule {
    /// Whether `after` follows the last run of `pass` among `names`.
    pub(crate) fn is_broken_by(&self, names: &[&str]) -> bool {
        let last = |wanted| names.iter().rposition(|&name| name == wanted);
        last(self.pass).is_some_and(|position| Some(position) < last(self.after))
    }
}

impl fmt::Display for OrderRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pass, after } = self;
        write!(f, "`{after}` undoes the work of `{pass}`, so `{pass}` should come after it")
    }
}
