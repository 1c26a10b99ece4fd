//! What the page shows of one function, before the passes or after them.

use std::collections::{BTreeMap, BTreeSet};

use clipo_ir::{Body, Callee, Module, Symbol};
use clipo_manager::{Format, PassManager, Registry, ReportRequest};
use clipo_td_dsa::TdDsa;
use serde_json::{Value, json};

/// A drawing of more nodes than this is not legible. `--print=td-dsa` has them all.
const MAX_NODES: usize = 40;
/// The most fields, symbols or values that a node lists.
const MAX_ROWS: usize = 12;

#[derive(Default)]
pub(super) struct Snapshot {
    /// The number of instructions.
    pub(super) size: usize,
    code: String,
    /// Each with whether the call is indirect.
    callees: BTreeSet<(Symbol, bool)>,
    callee_names: Vec<(String, bool)>,
    caller_names: Vec<(String, bool)>,
    /// An indirect call may go to code that is not listed.
    calls_unknown: bool,
    graph: Value,
}

impl Snapshot {
    pub(super) fn of_all(module: Module, registry: &Registry) -> BTreeMap<Symbol, Self> {
        let mut manager = PassManager::new(module);
        let graphs = manager.report(registry, "td-dsa", &ReportRequest::new(Format::Json, None));
        let graphs = graphs.unwrap_or_default();
        // The report has a line for each function, in order, so it need never be one huge tree.
        let graphs: Vec<_> = graphs.lines().skip(1).collect();

        let (dsa, module) = manager.analysis::<TdDsa>();
        let bodies: Vec<_> = module.bodies().collect();
        let all =
            clipo_ir::parallel::map(bodies.iter().zip(graphs), 1, |(&(function, body), graph)| {
                let code = module.definition_text(function).unwrap_or_default();
                (function, Self { code, graph: abridge(graph), ..Self::of(function, body, dsa) })
            });
        let mut all = BTreeMap::from_iter(all);

        let name = |symbol| module.symbols().name(symbol).to_string();
        for &(caller, _) in &bodies {
            let callees = all.get_mut(&caller).map(|s| std::mem::take(&mut s.callees));
            for (callee, is_indirect) in callees.unwrap_or_default() {
                all.entry(caller).and_modify(|s| s.callee_names.push((name(callee), is_indirect)));
                all.entry(callee).and_modify(|s| s.caller_names.push((name(caller), is_indirect)));
            }
        }
        all
    }

    fn of(function: Symbol, body: &Body, dsa: &TdDsa) -> Self {
        let mut snapshot = Self { size: body.insts().count(), ..Self::default() };
        for call in body.insts().filter_map(|inst| body.call(inst)) {
            match call.callee {
                Callee::Direct(callee) => _ = snapshot.callees.insert((callee, false)),
                Callee::Indirect(address) => {
                    let callees = dsa.callees(function, address);
                    snapshot.calls_unknown |= !callees.is_complete;
                    snapshot.callees.extend(callees.known.iter().map(|&callee| (callee, true)));
                }
            }
        }
        snapshot
    }

    pub(super) fn into_json(self) -> Value {
        json!({
            "code": self.code,
            "callees": self.callee_names,
            "callers": self.caller_names,
            "callsUnknown": self.calls_unknown,
            "graph": self.graph,
        })
    }
}

/// Cuts one function's line of the report of `td-dsa` down to what can be drawn.
fn abridge(line: &str) -> Value {
    let graph: Value = serde_json::from_str(line.trim_end_matches(',')).unwrap_or_default();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let nodes = graph["nodes"].as_array().map_or(&[][..], Vec::as_slice);
    let node = |node: &Value| {
        let [fields, symbols, values] =
            ["fields", "symbols", "values"].map(|key| items(&node[key]));
        let field = |field: &Value| {
            let link = &field["link"];
            json!([field["offset"], field["size"], field["types"], link["node"], link["offset"]])
        };
        let value = |value: &Value| json!([value["name"], value["offset"]]);
        json!({
            "flags": node["flags"],
            "stride": node["stride"],
            "counts": [fields.len(), node["symbol_count"], values.len()],
            "fields": fields.iter().take(MAX_ROWS).map(field).collect::<Value>(),
            "symbols": symbols[..symbols.len().min(MAX_ROWS / 4)],
            "values": values.iter().take(MAX_ROWS).map(value).collect::<Value>(),
        })
    };
    json!({ "count": nodes.len(), "nodes": nodes.iter().take(MAX_NODES).map(node).collect::<Value>() })
}
