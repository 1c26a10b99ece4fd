//! Shows an embedder what the passes do, and lets it find the rewrite that breaks its program.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use clipo_ir::{self as ir, Name, Symbol, Symbols};
use clipo_manager::{Pipeline, Remark};

use crate::error::Error;
use crate::optimizer::{Log, Optimizer};

/// What an [`OptimizingModule`](crate::OptimizingModule) shows of its flushes. By default, nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inspection {
    /// Keep the remarks, the statistics and the findings of the lint of each flush, for [`log`](crate::OptimizingModule::log).
    pub log: bool,
    /// Keep the HTML page there too.
    #[cfg(feature = "reports")]
    pub page: bool,
    /// Write each batch to this folder as a module for `driver`, with all that is in its log.
    pub folder: Option<PathBuf>,
    /// Make only this many rewrites, over all flushes.
    pub limit: Option<u64>,
    /// Run this in place of the module's own optimizer.
    pub optimizer: Option<Optimizer>,
}

impl Inspection {
    /// Reads the variables `CLIPO_DUMP` (a folder), `CLIPO_LIMIT` (a number of rewrites) and
    /// `CLIPO_PASSES` (a pipeline, such as `O1`). If none is set, this is the default.
    pub fn from_env() -> Result<Self, Error> {
        let if_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let variable = |name| Some(if_set(name)?.to_string_lossy().into_owned());
        let limit =
            variable("CLIPO_LIMIT").map(|text| text.parse().map_err(|_| Error::BadLimit(text)));
        let folder = if_set("CLIPO_DUMP").map(PathBuf::from);
        Ok(Self {
            log: false,
            #[cfg(feature = "reports")]
            page: folder.is_some(),
            folder,
            limit: limit.transpose()?,
            optimizer: variable("CLIPO_PASSES")
                .map(|passes| Optimizer::new(&passes))
                .transpose()?,
        })
    }

    fn wants_page(&self) -> bool {
        cfg_select! {
            feature = "reports" => self.page,
            _ => false,
        }
    }
}

/// An inspection, and what it has seen so far.
#[derive(Debug, Default)]
pub(super) struct Inspector {
    pub(super) inspection: Inspection,
    pub(super) log: Log,
    batches: u32,
    /// Those of all flushes that came up under the limit, made or not.
    rewrites: u64,
    /// The last rewrite that was made, and the first that was not.
    at_limit: Vec<Remark>,
}

impl Inspector {
    /// Shows a batch as the embedder gave it. It is written first, in case a pass then fails on it.
    pub(super) fn before(&mut self, module: &ir::Module) -> Result<(), Error> {
        self.batches += 1;
        self.write(|| format!("batch-{}.clif", self.batches), || module.to_text())
    }

    /// `only` is the batch's one definition, if that is a function which the host may call.
    pub(super) fn optimize(
        &mut self,
        module: ir::Module,
        own: &Optimizer,
        only: Option<Symbol>,
    ) -> Result<ir::Module, Error> {
        let Inspection { log, folder, limit, optimizer, .. } = &self.inspection;
        let optimizer = optimizer.as_ref().unwrap_or(own);
        let optimizer = match only {
            Some(function) => optimizer.for_one_function(&module, function),
            None => Some(Cow::Borrowed(optimizer)),
        };
        if !(*log || self.inspection.wants_page() || folder.is_some() || limit.is_some()) {
            return match optimizer {
                Some(optimizer) => optimizer.run_on_valid(module),
                None => Ok(module),
            };
        }
        let optimizer = optimizer.unwrap_or_else(|| Cow::Owned(Pipeline::default().into()));
        let title = format!("batch-{}", self.batches);
        let left = limit.map(|limit| limit.saturating_sub(self.rewrites));
        let page_title = self.inspection.wants_page().then_some(&*title);
        let (module, mut log) = optimizer.log_on_valid(module, left, page_title)?;
        for remark in &mut log.remarks {
            use_link_names(&mut remark.symbol, &mut remark.message, module.symbols());
            remark.number = remark.number.map(|number| number + self.rewrites);
        }
        for finding in &mut log.findings {
            use_link_names(&mut finding.function, &mut finding.message, module.symbols());
        }
        self.rewrites += log.rewrites;
        self.log = log;
        self.write_log(&title, &module)?;
        Ok(module)
    }

    fn write_log(&mut self, title: &str, module: &ir::Module) -> Result<(), Error> {
        // Not `.clif`, so that the folder stands for the program that was given.
        self.write(|| format!("{title}.optimized.txt"), || module.to_text())?;
        self.write(|| format!("{title}.remarks.txt"), || lines(&self.log.remarks))?;
        self.write(|| format!("{title}.lint.txt"), || lines(&self.log.findings))?;
        if let Some(page) = &self.log.page {
            self.write(|| format!("{title}.html"), || page.clone())?;
        }
        let Some(limit) = self.inspection.limit else { return Ok(()) };
        let is_at_limit = |it: &&Remark| it.number.is_some_and(|n| n == limit || n - 1 == limit);
        self.at_limit.extend(self.log.remarks.iter().filter(is_at_limit).cloned());
        let seen = self.rewrites;
        let total = format!("made {} of the {seen} rewrites that came up\n", limit.min(seen));
        self.write(|| "limit.txt".into(), || lines(&self.at_limit) + &total)
    }

    fn write(
        &self,
        name: impl FnOnce() -> String,
        text: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        let Some(folder) = &self.inspection.folder else { return Ok(()) };
        let path = folder.join(name());
        let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, text()));
        written.map_err(|cause| Error::Write { path, cause })
    }
}

fn lines(items: &[impl Display]) -> String {
    items.iter().map(|item| format!("{item}\n")).collect()
}

/// Passes know a declaration by its number, such as `u0:7`, and the embedder knows it by its name.
fn use_link_names(subject: &mut Name, message: &mut String, symbols: &Symbols) {
    let link_name = |name: &Name| {
        let symbol = symbols.find_even_deleted(name)?;
        Some(Name::text(symbols.link_name(symbols[symbol].copy_of.unwrap_or(symbol))?))
    };
    let respell = |word: &str| {
        let bare = word.trim_end_matches(|c: char| !c.is_ascii_digit());
        match Name::parse(bare).as_ref().and_then(link_name) {
            Some(name) => format!("{name}{}", &word[bare.len()..]),
            None => word.to_owned(),
        }
    };
    *message = message.split(' ').map(respell).collect::<Vec<_>>().join(" ");
    if let Some(name) = link_name(subject) {
        *subject = name;
    }
}
