//! What is shown while the passes run: `--print-after`, `--print-changed`, `--report` and progress.

use std::collections::HashMap;
use std::time::Duration;

use clipo::Report;
use clipo::ir::{Module, Symbol};
use clipo::manager::Observer;
use similar::TextDiff;

use super::args::Args;
use super::output::say;
use super::progress::Progress;

/// After this long, a diff of one function settles for being longer than it need be.
const DIFF_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Watcher<'a> {
    args: &'a Args,
    progress: &'a Progress,
    /// The one function to show, or all.
    only: Option<Symbol>,
    /// The text of each definition as the last pass left it, for diffs.
    texts: HashMap<Symbol, String>,
    report: Option<Report>,
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(
        args: &'a Args,
        progress: &'a Progress,
        module: &Module,
        only: Option<Symbol>,
    ) -> Self {
        let shown = module.symbols().iter().filter(|_| args.print_changed);
        let texts = shown.filter_map(|symbol| Some((symbol, module.definition_text(symbol)?)));
        let report = args.report.is_some().then(|| Report::new(module));
        Self { args, progress, only, texts: texts.collect(), report }
    }

    pub(crate) fn into_report(self) -> Option<Report> {
        self.report
    }

    fn show_change(&mut self, pass: &str, module: &Module, symbol: Symbol) {
        let old = self.texts.remove(&symbol).unwrap_or_default();
        let new = module.definition_text(symbol).unwrap_or_default();
        let name = module.symbols().name(symbol);
        let before = format!("{name} before {pass}");
        let after = format!("{name} after {pass}");
        let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(&old, &new);
        say(diff.unified_diff().header(&before, &after));
        self.texts.insert(symbol, new);
    }
}

impl Observer for Watcher<'_> {
    fn sees_each_pass(&self) -> bool {
        self.report.is_some() || self.args.print_changed || !self.args.print_after.is_empty()
    }

    fn before_pass(&mut self, pass: &'static str, _module: &Module) {
        self.progress.show(pass);
    }

    fn after_pass(&mut self, pass: &'static str, module: &Module, changed: &[Symbol]) {
        if let Some(report) = &mut self.report {
            report.after_pass(pass, module, changed);
        }
        for &symbol in changed {
            if self.args.print_changed && self.only.is_none_or(|only| only == symbol) {
                self.show_change(pass, module, symbol);
            }
        }
        if self.args.print_after.iter().any(|name| name == pass || name == "all") {
            let text = match self.only {
                Some(function) => module.definition_text(function).unwrap_or_default(),
                None => module.to_text(),
            };
            say(format_args!("; after {pass}\n{text}\n"));
        }
    }
}
