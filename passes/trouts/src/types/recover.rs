//! Reads types off one function's local DS graph.
//!
//! Each offset of a node that something points to starts a *part*. The lowest part is the whole object,
//! and an array if the node has a stride. Any other is embedded in it, and ends where the next begins.

use clipo_analysis::{int_constant, model_of};
use clipo_dsgraph::{Cell, Field, Flags, Graph};
use clipo_ir::{Body, Callee, Effect, Symbol, Symbols};
use clipo_local_dsa::LocalGraph;
use clipo_manager::{Context, FunctionAnalysis};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};

use super::sites::{Allocation, Cast, Direction};

/// A layout without the types that it is made of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Value(Type),
    Pointer,
    Array(u32),
    Record(Vec<i64>),
    Opaque,
}

/// A kind, with the indices of the nodes that it is made of.
type Node = (Kind, Vec<usize>);

/// The types of one function, not yet interned, and their users by index.
#[derive(Default)]
pub(super) struct FunctionTypes {
    pub(super) nodes: Vec<Node>,
    pub(super) allocations: Vec<(usize, Allocation)>,
    pub(super) casts: Vec<(usize, Cast)>,
}

impl FunctionAnalysis for FunctionTypes {
    const NAME: &'static str = "function-types";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        let body = cx.body(function);
        let local = cx.function::<LocalGraph>(function);
        let mut recovery = Recovery::new(cx.symbols(), function, body, &local);
        for index in 0..recovery.parts.len() {
            recovery.found.nodes[index] = recovery.part(index);
        }
        for slot in body.func().sized_stack_slots.keys() {
            recovery.allocation(local.slot(slot), Allocation::Slot(function, slot));
        }
        body.insts().for_each(|inst| recovery.inst(inst));
        recovery.found
    }
}

struct Recovery<'a> {
    symbols: &'a Symbols,
    function: Symbol,
    body: &'a Body,
    local: &'a LocalGraph,
    graph: &'a Graph,
    /// Where each part starts, in order. The first nodes of `found` are theirs.
    parts: Vec<Cell>,
    found: FunctionTypes,
}

/// Whether `cell` is seen to be an address, and not a number.
fn is_address(graph: &Graph, cell: Cell) -> bool {
    let objects = Flags::STACK | Flags::HEAP | Flags::GLOBAL | Flags::CODE;
    !graph.fields(cell.node).is_empty() || graph.flags(cell.node).intersects(objects)
}

impl<'a> Recovery<'a> {
    fn new(symbols: &'a Symbols, function: Symbol, body: &'a Body, local: &'a LocalGraph) -> Self {
        let graph = &local.shape().graph;
        let links = graph.nodes().flat_map(|node| graph.fields(node)).map(|field| field.link);
        let slots = body.func().sized_stack_slots.keys().filter_map(|slot| local.slot(slot));
        let cells = local.cells().map(|(_, cell)| cell).chain(links).chain(slots);
        let mut parts: Vec<_> =
            cells.map(|cell| graph.resolve(cell)).filter(|&cell| is_address(graph, cell)).collect();
        parts.sort_unstable();
        parts.dedup();
        let nodes = vec![(Kind::Opaque, Vec::new()); parts.len()];
        let found = FunctionTypes { nodes, ..FunctionTypes::default() };
        Self { symbols, function, body, local, graph, parts, found }
    }

    fn part_at(&self, cell: Option<Cell>) -> Option<usize> {
        self.parts.binary_search(&self.graph.resolve(cell?)).ok()
    }

    fn add(&mut self, node: Node) -> usize {
        self.found.nodes.push(node);
        self.found.nodes.len() - 1
    }

    fn array(&mut self, stride: u32, element: Node) -> Node {
        (Kind::Array(stride), vec![self.add(element)])
    }

    fn part(&mut self, index: usize) -> Node {
        let Cell { node, offset, .. } = self.parts[index];
        let mut fields = self.graph.fields(node);
        let stride = self.graph.stride(node);
        let is_whole = index == 0 || self.parts[index - 1].node != node;
        if !is_whole {
            let next = self.parts.get(index + 1).filter(|next| next.node == node);
            let position = |at: i32| fields.partition_point(|field| field.start < at);
            fields =
                &fields[position(offset)..next.map_or(fields.len(), |next| position(next.offset))];
        }
        let layout = match fields {
            [] => return (Kind::Opaque, Vec::new()),
            [only] if only.start == offset => self.field(only),
            _ => {
                let offsets = fields.iter().map(|field| i64::from(field.start) - i64::from(offset));
                let children = fields.iter().map(|field| {
                    let child = self.field(field);
                    self.add(child)
                });
                (Kind::Record(offsets.collect()), children.collect())
            }
        };
        if is_whole && stride != 0 && layout.0 != Kind::Opaque {
            self.array(stride, layout)
        } else {
            layout
        }
    }

    fn field(&mut self, field: &Field) -> Node {
        let mut used = field.types.iter();
        let (Some(ty), None) = (used.next(), used.next()) else {
            return (Kind::Opaque, Vec::new());
        };
        let pointee =
            self.part_at(Some(field.link)).filter(|_| ty == self.symbols.target().pointer_type());
        let scalar =
            pointee.map_or((Kind::Value(ty), Vec::new()), |part| (Kind::Pointer, vec![part]));
        // DSA counts all vectors as one type, whose size may not be the field's.
        match i64::from(field.size()).cmp(&ty.bytes().into()) {
            std::cmp::Ordering::Greater if ty != types::I8X16 => self.array(ty.bytes(), scalar),
            std::cmp::Ordering::Equal => scalar,
            _ => (Kind::Opaque, Vec::new()),
        }
    }

    fn allocation(&mut self, cell: Option<Cell>, allocation: Allocation) {
        self.found.allocations.extend(self.part_at(cell).map(|part| (part, allocation)));
    }

    fn cast(&mut self, produced: usize, inst: Inst, direction: Direction) {
        self.found.casts.push((produced, Cast { function: self.function, inst, direction }));
    }

    fn inst(&mut self, inst: Inst) {
        let func = self.body.func();
        let Some(&result) = func.dfg.inst_results(inst).first() else { return };
        let opcode = func.dfg.insts[inst].opcode();
        let cell = self.local.cell(result);
        let constant = |value| int_constant(func, value);
        match func.dfg.insts[inst] {
            InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] } => {
                match (constant(a), constant(b)) {
                    (_, Some(distance)) => self.step(inst, self.cell(a), cell, distance),
                    (Some(distance), _) => self.step(inst, self.cell(b), cell, distance),
                    _ => {}
                }
            }
            InstructionData::Binary { opcode: Opcode::Isub, args: [a, b] } => {
                self.step(inst, self.cell(a), cell, constant(b).map_or(0, i64::wrapping_neg));
            }
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                self.step(inst, self.local.slot(stack_slot), cell, offset.into());
            }
            _ if is_conversion(opcode) => {
                let [from, to] =
                    [func.dfg.inst_args(inst)[0], result].map(|v| func.dfg.value_type(v));
                let direction = match to.lane_bits().cmp(&from.lane_bits()) {
                    _ if opcode == Opcode::Bitcast => Direction::Across,
                    std::cmp::Ordering::Greater => Direction::Up,
                    std::cmp::Ordering::Less => Direction::Down,
                    std::cmp::Ordering::Equal => Direction::Across,
                };
                let produced = self.add((Kind::Value(to), Vec::new()));
                self.cast(produced, inst, direction);
            }
            _ if self.allocates(inst) => {
                self.allocation(cell, Allocation::Call(self.function, inst))
            }
            _ => {
                if let Some((data, 0)) = self.body.address_taken(inst)
                    && self.symbols.data(data).is_some()
                {
                    self.allocation(cell, Allocation::Data(data));
                }
            }
        }
    }

    fn cell(&self, value: Value) -> Option<Cell> {
        self.local.cell(self.body.func().dfg.resolve_aliases(value))
    }

    /// Notes a constant step from one part of an object to another. One to the next element is none.
    fn step(&mut self, inst: Inst, from: Option<Cell>, to: Option<Cell>, distance: i64) {
        if let (Some(from), Some(to)) = (self.part_at(from), self.part_at(to))
            && from != to
            && distance != 0
            && self.parts[from].node == self.parts[to].node
        {
            self.cast(to, inst, if distance > 0 { Direction::Up } else { Direction::Down });
        }
    }

    fn allocates(&self, inst: Inst) -> bool {
        let model = self.body.call(inst).and_then(|call| match call.callee {
            Callee::Direct(callee) => model_of(self.symbols, callee, call.signature),
            Callee::Indirect(_) => None,
        });
        let allocates =
            |effect: &Effect| matches!(effect, Effect::Allocates(_) | Effect::Reallocates(_));
        model.is_some_and(|model| model.effects().iter().any(allocates))
    }
}

fn is_conversion(opcode: Opcode) -> bool {
    use Opcode::*;
    let integer = [Uextend, Sextend, Ireduce, Bitcast];
    let vector = [SwidenLow, SwidenHigh, UwidenLow, UwidenHigh, Snarrow, Unarrow, Uunarrow];
    let float = [Fpromote, Fdemote, FvpromoteLow, Fvdemote];
    let mixed = [FcvtFromSint, FcvtFromUint, FcvtToSint, FcvtToUint, FcvtToSintSat, FcvtToUintSat];
    [&integer[..], &vector, &float, &mixed].iter().any(|group| group.contains(&opcode))
}
