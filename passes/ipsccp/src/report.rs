//! What is known of arguments, results and data, for people and tools.

use std::fmt::Write;

use clipo_ir::{Module, Symbol};
use clipo_manager::{Context, Format, ModuleAnalysis, ReportRequest};
use clipo_td_dsa::TdDsa;
use clipo_trouts::Trouts;
use cranelift_codegen::entity::EntityRef;
#[cfg(feature = "json")]
use serde_json::{Value as Json, json};

use crate::cells::Cell;
use crate::solve::Solution;

/// What [`Ipsccp`](crate::Ipsccp) would find of each argument, result and data object. It serves reports.
#[derive(Debug)]
pub struct Findings(Solution);

impl ModuleAnalysis for Findings {
    const NAME: &'static str = "ipsccp";

    fn compute(cx: &Context<'_>) -> Self {
        let dsa = (cx.is_on("bu-dsa") || cx.is_on(TdDsa::NAME)).then(|| cx.analysis::<TdDsa>());
        let mut solution =
            Solution::of(cx.module(), &cx.analysis::<Trouts>(), dsa.as_deref(), false);
        solution.discard_flows();
        Self(solution)
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        let functions = module.symbols().functions().filter(|&f| request.includes(f));
        let functions: Vec<_> = functions.filter_map(|f| self.function(module, f)).collect();
        let data = if request.function.is_none() { self.data(module) } else { Vec::new() };
        match request.format {
            Format::Text => text(&functions, &data),
            #[cfg(feature = "json")]
            Format::Json => Some(json(&functions, &data)),
            _ => None,
        }
    }
}

struct FunctionRow {
    name: String,
    is_called: bool,
    /// Each parameter's value and what is known of it.
    arguments: Vec<(String, String)>,
    /// `None` if it never returns.
    results: Option<Vec<String>>,
}

struct DataRow {
    name: String,
    is_constant: bool,
    /// Each field's offset, its type and what is known of it.
    fields: Vec<(i64, String, String)>,
}

impl Findings {
    fn show(&self, module: &Module, cell: Cell) -> String {
        self.0.cells[cell].display(module.symbols()).to_string()
    }

    fn function(&self, module: &Module, function: Symbol) -> Option<FunctionRow> {
        let interface = self.0.layout.interface(function)?;
        let body = module.body(function)?;
        let params = body.params().iter().zip(interface.params());
        let results = interface.results().take(body.func().signature.returns.len());
        let returns = interface.results().all(|cell| self.0.cells[cell].is_reached());
        Some(FunctionRow {
            name: module.symbols().name(function).to_string(),
            is_called: self.0.is_called(function),
            arguments: params.map(|(v, cell)| (v.to_string(), self.show(module, cell))).collect(),
            results: returns.then(|| results.map(|cell| self.show(module, cell)).collect()),
        })
    }

    fn data(&self, module: &Module) -> Vec<DataRow> {
        let mut fields = self.0.fields.iter().peekable();
        let row = |(symbol, _): (Symbol, _)| {
            let own =
                std::iter::from_fn(|| fields.next_if(|(_, field)| field.data == Some(symbol)));
            DataRow {
                name: module.symbols().name(symbol).to_string(),
                is_constant: self.0.is_unwritten[symbol.index()],
                fields: own
                    .map(|(cell, f)| (f.offset, f.encoding.ty.to_string(), self.show(module, cell)))
                    .collect(),
            }
        };
        module.symbols().data_objects().map(row).collect()
    }
}

fn text(functions: &[FunctionRow], data: &[DataRow]) -> Option<String> {
    let mut out = String::new();
    for FunctionRow { name, is_called, arguments, results } in functions {
        let remark = match (is_called, results) {
            (false, _) => ": never called",
            (true, None) => ": never returns",
            (true, Some(_)) => "",
        };
        writeln!(out, "function {name}{remark}").ok()?;
        for (value, fact) in arguments.iter().filter(|_| *is_called) {
            writeln!(out, "  argument {value}: {fact}").ok()?;
        }
        for (index, fact) in results.iter().flatten().enumerate() {
            writeln!(out, "  result {index}: {fact}").ok()?;
        }
    }
    for DataRow { name, is_constant, fields } in data {
        let remark = match (is_constant, fields.is_empty()) {
            (true, _) => ": never written",
            (false, true) => ": any",
            (false, false) => "",
        };
        writeln!(out, "data {name}{remark}").ok()?;
        for (offset, ty, fact) in fields {
            writeln!(out, "  {ty} at {offset}: {fact}").ok()?;
        }
    }
    Some(out)
}

#[cfg(feature = "json")]
fn json(functions: &[FunctionRow], data: &[DataRow]) -> String {
    let functions = functions.iter().map(|row| {
        let arguments: Vec<_> = row.arguments.iter().map(|(_, fact)| fact).collect();
        json!({"name": row.name, "called": row.is_called, "arguments": arguments, "results": row.results})
    });
    let data = data.iter().map(|row| {
        let field = |(offset, ty, fact): &_| json!({"offset": offset, "type": ty, "value": fact});
        let fields: Json = row.fields.iter().map(field).collect();
        json!({"name": row.name, "never_written": row.is_constant, "fields": fields})
    });
    format!(
        "{:#}\n",
        json!({"functions": Json::from_iter(functions), "data": Json::from_iter(data)})
    )
}
