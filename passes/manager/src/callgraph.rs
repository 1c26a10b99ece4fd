//! The call graph that the code shows, without pointer analysis.

use std::fmt::Write;
use std::sync::OnceLock;

use clipo_analysis::{BodySummary, Features};
use clipo_ir::{Module, Symbol, Symbols};
#[cfg(feature = "json")]
use serde_json::json;

use crate::{
    Condensation, Context, Format, FunctionAnalysis, FunctionResults, ModuleAnalysis,
    ReportRequest, dot_escape,
};

/// The symbols that one function's instructions name, sorted.
#[derive(Debug, Default, PartialEq)]
struct Edges {
    callees: Vec<Symbol>,
    references: Vec<Symbol>,
    calls_indirectly: bool,
}

impl FunctionAnalysis for Edges {
    const NAME: &'static str = "call-edges";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        let named = BodySummary::of(cx.body(function));
        let symbols = cx.symbols();
        let is_function = |symbol: &Symbol| symbols.signature(*symbol).is_some();
        let mut edges = Self {
            callees: named.callees.clone(),
            references: named.addresses.iter().copied().filter(is_function).collect(),
            calls_indirectly: named.features.contains(Features::INDIRECT_CALL),
        };
        for list in [&mut edges.callees, &mut edges.references] {
            list.sort_unstable();
            list.dedup();
        }
        edges
    }

    fn same_as(&self, old: &Self) -> bool {
        self == old
    }
}

/// Who calls whom directly, and who takes whose address.
#[derive(Debug)]
pub struct CallGraph {
    edges: FunctionResults<Edges>,
    call_sccs: OnceLock<Condensation>,
    reference_sccs: OnceLock<Condensation>,
}

impl CallGraph {
    /// What `function` calls directly, imports included, in order.
    pub fn callees(&self, function: Symbol) -> &[Symbol] {
        self.edges.get(function).map_or(&[], |edges| &edges.callees)
    }

    /// The defined functions whose address `function` takes, in order.
    pub fn references(&self, function: Symbol) -> &[Symbol] {
        self.edges.get(function).map_or(&[], |edges| &edges.references)
    }

    /// Whether `function` has an indirect call.
    pub fn calls_indirectly(&self, function: Symbol) -> bool {
        self.edges.get(function).is_some_and(|edges| edges.calls_indirectly)
    }

    /// The defined functions whose address code or data takes, with repeats.
    pub fn taken_addresses<'a>(&'a self, symbols: &'a Symbols) -> impl Iterator<Item = Symbol> {
        let in_data = symbols.data_objects().flat_map(|(_, data)| data.relocs());
        let in_data = in_data.map(|it| it.target).filter(|&it| symbols.signature(it).is_some());
        in_data.chain(self.functions().flat_map(|function| self.references(function)).copied())
    }

    /// The SCCs of direct calls.
    pub fn call_sccs(&self) -> &Condensation {
        let callees = |function| self.callees(function).iter().copied();
        self.call_sccs.get_or_init(|| Condensation::new(self.functions(), callees))
    }

    /// The SCCs of direct calls and taken addresses together. An address that a function can get
    /// without reading data belongs to a function of its own SCC or of one below, or to a caller.
    pub fn reference_sccs(&self) -> &Condensation {
        let named =
            |function| self.callees(function).iter().chain(self.references(function)).copied();
        self.reference_sccs.get_or_init(|| Condensation::new(self.functions(), named))
    }

    fn functions(&self) -> impl Iterator<Item = Symbol> {
        self.edges.iter().map(|(function, _)| function)
    }
}

impl ModuleAnalysis for CallGraph {
    const NAME: &'static str = "callgraph";

    fn compute(cx: &Context<'_>) -> Self {
        Self { edges: cx.functions(), call_sccs: OnceLock::new(), reference_sccs: OnceLock::new() }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let edges = self.functions().map(|function| self.callees(function).len() as u64).sum();
        vec![("call edges", edges), ("largest SCC", self.call_sccs().largest() as u64)]
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        let name = |symbol: &Symbol| module.symbols().name(*symbol).to_string();
        let names = |symbols: &[Symbol]| symbols.iter().map(name).collect::<Vec<_>>();
        let shown = self.functions().filter(|&function| request.includes(function));
        let mut out = String::new();
        match request.format {
            Format::Text => {
                for function in shown {
                    let mut callees = names(self.callees(function));
                    callees
                        .extend(self.calls_indirectly(function).then(|| "(indirect)".to_owned()));
                    writeln!(out, "{}", name(&function)).ok()?;
                    for (label, list) in
                        [("calls", callees), ("takes", names(self.references(function)))]
                    {
                        if !list.is_empty() {
                            writeln!(out, "  {label} {}", list.join(" ")).ok()?;
                        }
                    }
                }
            }
            #[cfg(not(feature = "json"))]
            Format::Json => return None,
            #[cfg(feature = "json")]
            Format::Json => {
                let row = |function| {
                    json!({
                        "name": name(&function),
                        "calls": names(self.callees(function)),
                        "takes": names(self.references(function)),
                        "calls_indirectly": self.calls_indirectly(function),
                        "scc": self.call_sccs().scc_of(function).map(|scc| scc.as_u32()),
                    })
                };
                writeln!(out, "{:#}", json!({ "functions": shown.map(row).collect::<Vec<_>>() }))
                    .ok()?;
            }
            Format::Dot => {
                out.push_str("digraph callgraph {\n  node [shape=box, fontname=monospace];\n");
                for function in shown {
                    let from = dot_escape(&name(&function));
                    writeln!(out, "  \"{from}\";").ok()?;
                    let kinds =
                        [(self.callees(function), "solid"), (self.references(function), "dashed")];
                    for (targets, style) in kinds {
                        for to in names(targets) {
                            writeln!(
                                out,
                                "  \"{from}\" -> \"{}\" [style={style}];",
                                dot_escape(&to)
                            )
                            .ok()?;
                        }
                    }
                }
                out.push_str("}\n");
            }
        }
        Some(out)
    }
}
