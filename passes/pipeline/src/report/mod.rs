//! One HTML page that shows what the passes did, and needs nothing but a browser.
//!
//! The page is a fixed frame, a script, and data as JSON. Each function's data is in an element of
//! its own, which the script parses only when the function is shown, so a large program opens at
//! once. The script puts data into the page only as text, never as markup.

mod snapshot;

use std::collections::{BTreeMap, HashMap};

use clipo_ir::{Module, Name, Symbol};
use clipo_manager::{Observer, PassManager, Remark, RemarkKind};
use serde_json::{Value, json};

use snapshot::Snapshot;

/// The HTML page of one run of a pipeline. As its [`Observer`], it collects what only shows then.
#[derive(Debug)]
pub struct Report {
    input: Module,
    /// The number of instructions after each pass.
    sizes: Vec<usize>,
    /// The steps that changed each symbol.
    changes: BTreeMap<Symbol, Vec<usize>>,
}

impl Report {
    /// A report on what is about to be done to `input`.
    pub fn new(input: &Module) -> Self {
        Self { input: input.clone(), sizes: Vec::new(), changes: BTreeMap::new() }
    }

    /// The page, once `manager` has run the pipeline.
    pub fn page(self, title: &str, manager: &PassManager) -> String {
        let registry = &crate::passes::registry();
        let input_size = self.input.inst_count();
        let symbols = manager.module().symbols();
        let (mut before, mut after) = clipo_ir::parallel::join(
            || Snapshot::of_all(self.input, registry),
            || Snapshot::of_all(manager.module().clone(), registry),
        );
        let mut remarks = HashMap::<&Name, Vec<Value>>::default();
        for remark in manager.remarks() {
            remarks.entry(&remark.symbol).or_default().push(remark_row(remark));
        }

        let mut index = Vec::new();
        let mut data = String::new();
        for symbol in (0..symbols.capacity() as u32).map(Symbol::from_u32) {
            let before = before.remove(&symbol);
            let after = after.remove(&symbol);
            if before.is_none() && after.is_none() {
                continue;
            }
            let name = symbols.name(symbol);
            index.push(json!({
                "name": name.to_string(),
                "link": symbols[symbol].link_name.as_deref(),
                "before": before.as_ref().map(|snapshot| snapshot.size),
                "after": after.as_ref().map(|snapshot| snapshot.size),
                "steps": self.changes.get(&symbol).map_or(&[][..], Vec::as_slice),
            }));
            let [before, after] = [before, after].map(|snapshot| snapshot.map(Snapshot::into_json));
            let remarks = remarks.remove(name).unwrap_or_default();
            let details = json!({ "before": before, "after": after, "remarks": remarks });
            data += &embed(&format!("function-{}", index.len() - 1), &details);
        }

        let passes = manager.stats().passes.into_iter().zip(self.sizes).map(|(pass, size)| {
            json!({
                "name": pass.name,
                "ms": pass.time.as_secs_f64() * 1e3,
                "changed": pass.changed,
                "size": size,
                "counters": pass.counters,
            })
        });
        let passes: Value = passes.collect();
        let summary =
            json!({ "title": title, "size": input_size, "passes": passes, "functions": index });
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            data = embed("summary", &summary) + &data,
            script = concat!(include_str!("graph.js"), include_str!("page.js")),
        )
    }
}

impl Observer for Report {
    fn after_pass(&mut self, _pass: &'static str, module: &Module, changed: &[Symbol]) {
        for &symbol in changed {
            self.changes.entry(symbol).or_default().push(self.sizes.len());
        }
        self.sizes.push(module.inst_count());
    }
}

fn remark_row(remark: &Remark) -> Value {
    json!({
        "pass": remark.pass,
        "applied": remark.kind == RemarkKind::Applied,
        "place": remark.place.as_ref().map(ToString::to_string),
        "message": remark.message,
    })
}

/// An element that holds `value`. With no `<` in it, no text can end the element.
fn embed(id: &str, value: &Value) -> String {
    let text = value.to_string().replace('<', "\\u003c");
    format!("<script type=\"application/json\" id=\"{id}\">{text}</script>\n")
}
