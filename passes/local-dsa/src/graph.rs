//! One function's graph.

use std::sync::Arc;

use clipo_analysis::StridedInterval;
use clipo_dsgraph::{Cell, Extent, Extraction, Flags, Graph, IndirectCall, Interface, Join};
use clipo_ir::Symbol;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AbiParam, Inst, Signature, StackSlot, Value};
use rustc_hash::FxHashMap;

use crate::IndexedCell;

/// A direct call of a function whose body is known.
#[derive(Clone, Debug, PartialEq)]
pub struct DirectCall {
    /// The function.
    pub callee: Symbol,
    /// The arguments and results.
    pub operands: Interface,
    /// The call's signature is the function's.
    pub fits: bool,
}

/// What is known of one call instruction without looking at any other body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallSite {
    /// The callee, if it is direct and defined.
    pub direct: Option<DirectCall>,
    /// What a model says that the call reads, writes and frees.
    pub touches: Vec<(Cell, Flags)>,
    /// It calls through a pointer, or its callee calls back.
    pub is_indirect: bool,
    /// Unknown code or a collector may run during it.
    pub runs_outside: bool,
    /// It may exit or unwind, and so run any handlers that unknown code has set up.
    pub runs_handlers: bool,
    /// It may set `errno` if memory runs out.
    pub sets_errno: bool,
    /// It is like `setjmp`.
    pub returns_twice: bool,
}

/// A function's graph with its loose ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// The graph.
    pub graph: Graph,
    /// The parameters and results, as a caller sees them.
    pub interface: Interface,
    /// Each call instruction.
    pub sites: Vec<CallSite>,
    /// The calls through pointers.
    pub calls: Vec<IndirectCall>,
    /// The sums that are not settled.
    pub joins: Vec<Join>,
    /// Something other than a call, such as an atomic, lets the effects of unknown code show.
    pub synchronizes: bool,
    /// It calls unknown code directly.
    pub calls_unknown: bool,
}

/// A function's shape, and where its values point in it.
#[derive(Debug)]
pub struct LocalGraph {
    pub(crate) shape: Arc<Shape>,
    pub(crate) cells: SecondaryMap<Value, Option<Cell>>,
    /// For the few values that have a variable index, what it adds.
    pub(crate) spreads: FxHashMap<Value, StridedInterval>,
    pub(crate) slots: SecondaryMap<StackSlot, Option<Cell>>,
    /// The position of each call instruction among the shape's sites, sorted.
    pub(crate) sites: Vec<(Inst, u32)>,
}

/// A function's shape alone, which is the same as before after most edits.
#[derive(Debug)]
pub struct SharedShape(pub Arc<Shape>);

/// Whether arguments and results land where the other side expects them.
pub fn signatures_agree(a: &Signature, b: &Signature) -> bool {
    let agree = |a: &[AbiParam], b: &[AbiParam]| {
        let passing = |param: &AbiParam| (param.value_type, param.purpose);
        a.iter().map(passing).eq(b.iter().map(passing))
    };
    a.call_conv == b.call_conv && agree(&a.params, &b.params) && agree(&a.returns, &b.returns)
}

impl LocalGraph {
    /// The graph and its loose ends.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The cell of `value`. Plain numbers, and values that are only compared, have none.
    pub fn cell(&self, value: Value) -> Option<Cell> {
        self.cells[value]
    }

    /// Where `value` points.
    pub fn place(&self, value: Value) -> Option<IndexedCell> {
        let spread = self.spreads.get(&value).copied().unwrap_or(StridedInterval::ZERO);
        Some(IndexedCell { cell: self.cell(value)?, spread })
    }

    /// The values that have cells, with those.
    pub fn cells(&self) -> impl Iterator<Item = (Value, Cell)> {
        self.cells.iter().filter_map(|(value, cell)| Some((value, (*cell)?)))
    }

    /// The start of a stack slot whose address is taken.
    pub fn slot(&self, slot: StackSlot) -> Option<Cell> {
        self.slots[slot]
    }

    /// The position of a call instruction among the shape's sites.
    pub fn site(&self, call: Inst) -> Option<u32> {
        self.sites.binary_search_by_key(&call, |&(inst, _)| inst).ok().map(|at| self.sites[at].1)
    }

    /// Drops the nodes that nothing reaches, and numbers the rest in a fixed order.
    pub(crate) fn compacted(
        mut shape: Shape,
        mut cells: SecondaryMap<Value, Option<Cell>>,
        spreads: FxHashMap<Value, StridedInterval>,
        mut slots: SecondaryMap<StackSlot, Option<Cell>>,
        mut sites: Vec<(Inst, u32)>,
    ) -> Self {
        Join::settle(&mut shape.joins, &mut shape.graph);
        shape.graph.tidy();
        let mut live = Extraction::new(&shape.graph);
        shape.interface = shape.interface.map(|cell| live.keep(cell));
        for site in &mut shape.sites {
            site.touches.iter_mut().for_each(|(cell, _)| *cell = live.keep(*cell));
            if let Some(call) = &mut site.direct {
                call.operands = call.operands.map(|cell| live.keep(cell));
            }
        }
        shape.calls.iter_mut().for_each(|call| *call = call.map(|cell| live.keep(cell)));
        shape.joins.iter_mut().for_each(|join| *join = join.map(|cell| live.keep(cell)));
        // Data, and functions that escape, matter to other functions even if no value here has them.
        let has_effects =
            |&node: &_| shape.graph.flags(node).intersects(Flags::SHARED | Flags::EXPOSED);
        shape.graph.nodes().filter(has_effects).for_each(|node| _ = live.keep(node.into()));
        for cell in slots.values_mut().chain(cells.values_mut()).flatten() {
            *cell = live.keep(*cell);
        }
        shape.graph = live.finish(Extent::Whole).0;
        sites.sort_unstable();
        Self { shape: Arc::new(shape), cells, spreads, slots, sites }
    }
}

impl Shape {
    /// The graph, with all that a caller, a callee or the globals graph may know more of marked.
    pub(crate) fn with_incomplete_marks(&self) -> Graph {
        let direct = self.sites.iter().filter_map(|site| site.direct.as_ref());
        let operands =
            direct.map(|call| &call.operands).chain(self.calls.iter().map(|call| &call.operands));
        let loose_ends = (operands.chain([&self.interface]).flat_map(Interface::cells))
            .chain(self.joins.iter().map(|join| join.to))
            .chain(self.graph.labels().iter().map(|&(cell, _)| cell));
        let mut graph = self.graph.clone();
        self.graph.walk(loose_ends, |node| {
            let is_new = !graph.flags(node).contains(Flags::INCOMPLETE);
            graph.mark(node.into(), Flags::INCOMPLETE);
            is_new
        });
        graph
    }
}
