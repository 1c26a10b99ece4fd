//! Graphs as text, JSON and DOT.

use std::fmt::{self, Write};

use clipo_ir::{Symbol, Symbols};
use clipo_manager::{Format, dot_escape};
use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;
#[cfg(feature = "json")]
use serde_json::json;

use crate::{Cell, Field, Flags, Graph, Node, TO_THE_END};

const SHOWN_FLAGS: [(Flags, &str); 12] = [
    (Flags::STACK, "stack"),
    (Flags::HEAP, "heap"),
    (Flags::GLOBAL, "global"),
    (Flags::CODE, "code"),
    (Flags::LIBRARY, "library"),
    (Flags::UNKNOWN, "unknown"),
    (Flags::MODIFIED, "modified"),
    (Flags::READ, "read"),
    (Flags::INCOMPLETE, "incomplete"),
    (Flags::ESCAPED, "escaped"),
    (Flags::SHARED, "shared"),
    (Flags::FOLDED, "folded"),
];

/// How many names a box lists before it gives a count instead.
const NAMES_IN_A_BOX: usize = 12;
/// How many of a node's symbols are named. One class can have thousands, and be in every function.
const MAX_SYMBOLS: usize = 64;

#[derive(Debug)]
struct ShownNode {
    flags: Vec<&'static str>,
    stride: u32,
    symbols: Vec<String>,
    symbol_count: usize,
    values: Vec<(Value, i32)>,
    /// Each field, and the node and offset of its link unless that is only a number.
    fields: Vec<(Field, Option<(usize, i32)>)>,
}

/// The part of a graph that one function's values reach, without the nodes of mere numbers.
#[derive(Debug)]
pub struct Picture {
    function: String,
    nodes: Vec<ShownNode>,
}

impl Picture {
    /// Describes what `values` point to in the tidy `graph`.
    ///
    /// `more_symbols` gives the members of a node that only another graph knows of.
    pub fn new(
        function: Symbol,
        graph: &Graph,
        values: impl Iterator<Item = (Value, Cell)>,
        more_symbols: impl Fn(Node) -> Vec<Symbol>,
        symbols: &Symbols,
    ) -> Self {
        let is_shown = |node| {
            let flags = graph.flags(node);
            let is_used = flags.intersects(Flags::ACCESSED | Flags::CODE);
            is_used
                || !flags.contains(Flags::NUMBER)
                || flags.intersects(Flags::STACK | Flags::HEAP | Flags::GLOBAL)
        };
        let values: Vec<_> = values.map(|(value, cell)| (value, graph.resolve(cell))).collect();
        let mut order = Vec::<Node>::new();
        let mut numbers = FxHashMap::default();
        graph.walk(values.iter().rev().map(|&(_, cell)| cell), |node| {
            let is_new = is_shown(node) && !numbers.contains_key(&node);
            if is_new {
                numbers.insert(node, order.len());
                order.push(node);
            }
            is_new
        });
        let locate = |cell: Cell| {
            let cell = graph.resolve(cell);
            let stride = graph.stride(cell.node) as i32;
            Some((
                *numbers.get(&cell.node)?,
                cell.offset.checked_rem_euclid(stride).unwrap_or(cell.offset),
            ))
        };
        let describe = |&node: &Node| {
            let mut members: Vec<_> = graph.symbols_of(node).chain(more_symbols(node)).collect();
            members.sort_unstable();
            members.dedup();
            let shown = SHOWN_FLAGS.iter().filter(|(flag, _)| graph.flags(node).contains(*flag));
            ShownNode {
                flags: shown.map(|&(_, name)| name).collect(),
                stride: graph.stride(node),
                symbols: members
                    .iter()
                    .take(MAX_SYMBOLS)
                    .map(|&s| symbols.name(s).to_string())
                    .collect(),
                symbol_count: members.len(),
                values: Vec::new(),
                fields: graph
                    .fields(node)
                    .iter()
                    .map(|field| (*field, locate(field.link)))
                    .collect(),
            }
        };
        let mut nodes: Vec<_> = order.iter().map(describe).collect();
        for (value, cell) in values {
            if let Some((number, offset)) = locate(cell) {
                nodes[number].values.push((value, offset));
            }
        }
        Self { function: symbols.name(function).to_string(), nodes }
    }

    /// One document that shows all of `pictures`.
    pub fn render(pictures: impl Iterator<Item = Self>, format: Format) -> Option<String> {
        let mut out = String::new();
        match format {
            Format::Text => {
                pictures.into_iter().try_for_each(|picture| picture.write_text(&mut out)).ok()?
            }
            #[cfg(feature = "json")]
            Format::Json => {
                let functions: Vec<_> =
                    pictures.map(|picture| picture.to_json().to_string()).collect();
                writeln!(out, "{{\"functions\":[\n{}\n]}}", functions.join(",\n")).ok()?;
            }
            Format::Dot => {
                out.push_str("digraph dsa {\n  fontname=monospace;\n");
                out.push_str("  node [shape=record, fontname=monospace, fontsize=10];\n");
                out.push_str("  edge [fontname=monospace, fontsize=9];\n");
                for (number, picture) in pictures.enumerate() {
                    picture.write_dot(number, &mut out).ok()?;
                }
                out.push_str("}\n");
            }
            _ => return None,
        }
        Some(out)
    }

    fn write_text(&self, out: &mut String) -> fmt::Result {
        writeln!(out, "function {}", self.function)?;
        for (number, node) in self.nodes.iter().enumerate() {
            writeln!(out, "  {}", node.title(number))?;
            for (heading, names, count) in node.lists() {
                writeln!(out, "    {heading}: {}", abridged(&names, usize::MAX, count).join(" "))?;
            }
            for (field, link) in &node.fields {
                let arrow = link.map(|(node, offset)| format!(" -> n{node}{}", signed(offset)));
                writeln!(out, "    {}{}", field_title(field), arrow.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    #[cfg(feature = "json")]
    fn to_json(&self) -> serde_json::Value {
        let field = |(field, link): &(Field, Option<(usize, i32)>)| {
            json!({
                "offset": field.start,
                "size": (field.end != TO_THE_END).then(|| field.size()),
                "types": field.types.iter().map(|ty| ty.to_string()).collect::<Vec<_>>(),
                "link": link.map(|(node, offset)| json!({ "node": node, "offset": offset })),
            })
        };
        let value =
            |(value, offset): &(Value, i32)| json!({ "name": value.to_string(), "offset": offset });
        let node = |(id, node): (usize, &ShownNode)| {
            json!({
                "id": id,
                "flags": node.flags,
                "stride": node.stride,
                "symbols": node.symbols,
            "symbol_count": node.symbol_count,
                "values": node.values.iter().map(value).collect::<Vec<_>>(),
                "fields": node.fields.iter().map(field).collect::<Vec<_>>(),
            })
        };
        json!({ "name": self.function, "nodes": self.nodes.iter().enumerate().map(node).collect::<Vec<_>>() })
    }

    fn write_dot(&self, cluster: usize, out: &mut String) -> fmt::Result {
        writeln!(
            out,
            "  subgraph cluster{cluster} {{\n    label=\"{}\";",
            dot_escape(&self.function)
        )?;
        for (number, node) in self.nodes.iter().enumerate() {
            let mut rows = vec![dot_escape(&node.title(number))];
            rows.extend(node.lists().map(|(_, names, count)| {
                let names = abridged(&names, NAMES_IN_A_BOX, count);
                names
                    .chunks(6)
                    .map(|line| dot_escape(&line.join(" ")))
                    .collect::<Vec<_>>()
                    .join("\\n")
            }));
            let ports: Vec<_> = (node.fields.iter().enumerate())
                .map(|(port, (field, _))| format!("<p{port}>{}", field_title(field)))
                .collect();
            rows.extend((!ports.is_empty()).then(|| format!("{{{}}}", ports.join("|"))));
            writeln!(out, "    f{cluster}n{number} [label=\"{{{}}}\"];", rows.join("|"))?;
            for (port, (_, link)) in node.fields.iter().enumerate() {
                if let Some((to, offset)) = link {
                    let label = signed(*offset);
                    writeln!(
                        out,
                        "    f{cluster}n{number}:p{port} -> f{cluster}n{to} [label=\"{label}\"];"
                    )?;
                }
            }
        }
        writeln!(out, "  }}")
    }
}

impl ShownNode {
    fn title(&self, number: usize) -> String {
        let stride = (self.stride > 1).then(|| format!("stride={}", self.stride));
        let words = self.flags.iter().copied().chain(stride.as_deref());
        words.fold(format!("n{number}:"), |title, word| title + " " + word)
    }

    /// The lists of names that are not empty, each with its heading and its full length.
    fn lists(&self) -> impl Iterator<Item = (&'static str, Vec<String>, usize)> {
        let values =
            self.values.iter().map(|&(value, offset)| format!("{value}{}", signed(offset)));
        let lists = [
            ("symbols", self.symbols.clone(), self.symbol_count),
            ("values", values.collect(), self.values.len()),
        ];
        lists.into_iter().filter(|&(_, _, count)| count != 0)
    }
}

fn signed(offset: i32) -> String {
    if offset == 0 { String::new() } else { format!("{offset:+}") }
}

fn field_title(field: &Field) -> String {
    let end = if field.end == TO_THE_END { String::new() } else { field.end.to_string() };
    field.types.iter().fold(format!("{}..{end}", field.start), |title, ty| format!("{title} {ty}"))
}

/// At most `limit` of `names`, and how many of `count` that leaves out.
fn abridged(names: &[String], limit: usize, count: usize) -> Vec<String> {
    let shown = &names[..names.len().min(limit)];
    let rest = (count > shown.len()).then(|| format!("and {} more", count - shown.len()));
    shown.iter().cloned().chain(rest).collect()
}
