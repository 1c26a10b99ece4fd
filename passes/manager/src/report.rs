//! How a result is asked to show itself.

use clipo_ir::Symbol;

/// The form of a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For people.
    #[default]
    Text,
    /// One JSON document. There is none without the feature `reports`.
    Json,
    /// One graph for Graphviz.
    Dot,
}

/// What to show of a result, and how.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ReportRequest {
    /// The form.
    pub format: Format,
    /// The one function to show, or all.
    pub function: Option<Symbol>,
}

impl ReportRequest {
    /// A request for one function, or for all.
    pub fn new(format: Format, function: Option<Symbol>) -> Self {
        Self { format, function }
    }

    /// Whether `function` is to be shown.
    pub fn includes(&self, function: Symbol) -> bool {
        self.function.is_none_or(|only| only == function)
    }
}

/// Makes `text` plain text inside a quoted DOT string, record labels included.
pub fn dot_escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '"' | '\\' | '{' | '}' | '|' | '<' | '>') {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}
