//! Figures as Markdown.

use std::fmt;

use super::jobs::{Absent, Figure};

/// A titled table.
pub(super) struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new(title: impl Into<String>, columns: &[&str]) -> Self {
        Self { title: title.into(), rows: vec![columns.iter().map(ToString::to_string).collect()] }
    }

    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column| {
            let cells = self.rows.iter().filter_map(|row: &Vec<String>| row.get(column));
            cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0).max(3)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
        writeln!(f, "## {}\n", self.title)?;
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (column, width) in widths.iter().enumerate() {
                write!(f, "| {:width$} ", row.get(column).map_or("", String::as_str))?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// `figure` with `decimals` places and a unit, or why there is none.
pub(super) fn show(figure: Figure, decimals: usize, unit: &str) -> String {
    match figure {
        Ok(value) => format!("{value:.decimals$}{unit}"),
        Err(Absent::Missing) => "missing".to_owned(),
        Err(Absent::Failed) => "failed".to_owned(),
        Err(Absent::Refused) => "not lowered".to_owned(),
    }
}

pub(super) fn time(seconds: Figure) -> String {
    let decimals = if seconds.is_ok_and(|seconds| seconds < 0.01) { 2 } else { 0 };
    show(seconds.map(|seconds| seconds * 1000.0), decimals, " ms")
}

pub(super) fn memory(megabytes: Figure) -> String {
    show(megabytes, 0, " MB")
}

pub(super) fn times(ratio: Figure) -> String {
    show(ratio, 2, "×")
}

pub(super) fn percent(share: Figure) -> String {
    show(share.map(|share| share * 100.0), 1, "%")
}
