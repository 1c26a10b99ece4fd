//! Where each value is live, as spans of points in the order of the blocks.

use std::ops::Range;

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{
    Block, ExceptionTableItem, Function, Inst, InstructionData, Opcode, Value, ValueDef,
};

use super::{Cfg, edges_of};
use crate::memory::Access;
use crate::operands::definition;

/// A function in which more values are live at once, on average, is not analysed.
const MAX_MEAN_LIVE: usize = 192;

/// The moment at which an instruction takes its operands, or the time during a call.
pub type Point = u32;

/// The part of one block in which a value is live.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The value.
    pub value: Value,
    /// The block.
    pub block: Block,
    /// The first point.
    pub from: Point,
    /// The last point.
    pub to: Point,
}

/// The live ranges of a function's values. Constants have none, since they are made where they are used.
#[derive(Debug, Default)]
pub struct Liveness {
    /// The instruction of each point. A call has two.
    insts: Vec<Inst>,
    /// For each point, how many of those before it are in calls.
    calls_before: Vec<u32>,
    bounds: SecondaryMap<Block, (Point, Point)>,
    /// The points at which values are operands, in order of value and then of point.
    uses: Vec<Point>,
    spans: Vec<Span>,
    of_value: SecondaryMap<Value, (Range<u32>, Range<u32>)>,
}

/// A use, as an operand or by an edge.
#[derive(Clone, Copy)]
struct Use {
    value: Value,
    point: Point,
    block: Block,
    is_operand: bool,
}

/// A counting sort, which keeps the uses of each value in the order of their points.
fn sorted_by_value(uses: &[Use], value_count: usize) -> Vec<Use> {
    let mut places = vec![0_u32; value_count + 1];
    uses.iter().for_each(|it| places[it.value.index() + 1] += 1);
    (1..places.len()).for_each(|index| places[index] += places[index - 1]);
    let mut sorted = uses.to_vec();
    for &it in uses {
        let place = &mut places[it.value.index()];
        sorted[*place as usize] = it;
        *place += 1;
    }
    sorted
}

impl Liveness {
    /// That of `func`, unless its size would be out of proportion.
    pub fn new(func: &Function, cfg: &Cfg) -> Option<Self> {
        let mut this = Self::default();
        this.of_value.resize(func.dfg.num_values());
        let (uses, births) = this.number_points(func, cfg);
        let mut budget = MAX_MEAN_LIVE * this.insts.len();
        // For each block, the last value that was found to be live in it, and its span there.
        let mut seen = SecondaryMap::<Block, Option<(Value, usize)>>::new();
        let mut pending = Vec::new();
        for group in uses.chunk_by(|a, b| a.value == b.value) {
            let value = group[0].value;
            if is_constant(func, value) {
                continue;
            }
            let (home, birth) = births[value.index()];
            let first_span = this.spans.len();
            let first_use = this.uses.len() as u32;
            this.uses.extend(group.iter().filter(|it| it.is_operand).map(|it| it.point));
            pending.extend(group.iter().map(|it| (it.block, it.point)));
            while let Some((block, to)) = pending.pop() {
                if let Some((_, span)) = seen[block].filter(|&(last, _)| last == value) {
                    this.spans[span].to = this.spans[span].to.max(to);
                    continue;
                }
                seen[block] = Some((value, this.spans.len()));
                let from = if block == home { birth } else { this.start(block) };
                this.spans.push(Span { value, block, from, to });
                if block != home {
                    pending.extend(cfg.preds(block).iter().map(|it| (it.from, this.end(it.from))));
                }
            }
            let spans = &mut this.spans[first_span..];
            spans.sort_unstable_by_key(|span| span.from);
            budget =
                budget.checked_sub(spans.iter().map(|it| (it.to - it.from) as usize + 1).sum())?;
            this.of_value[value] =
                (first_span as u32..this.spans.len() as u32, first_use..this.uses.len() as u32);
        }
        Some(this)
    }

    /// Gives the sorted uses, and for each value its block and its first point.
    fn number_points(&mut self, func: &Function, cfg: &Cfg) -> (Vec<Use>, Vec<(Block, Point)>) {
        let dfg = &func.dfg;
        let mut uses = Vec::with_capacity(2 * dfg.num_insts());
        let mut calls = 0;
        let mut births = vec![(Block::new(0), 0); dfg.num_values()];
        for &block in cfg.order() {
            let start = self.insts.len() as Point;
            dfg.block_params(block).iter().for_each(|param| births[param.index()] = (block, start));
            let mut add = |mut value, point, is_operand| {
                if dfg.value_is_alias(value) {
                    value = dfg.resolve_aliases(value);
                }
                uses.push(Use { value, point, block, is_operand });
            };
            for inst in func.layout.block_insts(block) {
                let point = self.insts.len() as Point;
                let args = dfg.inst_args(inst);
                // The address is the last operand of a plain access, and a slot's is part of the instruction.
                let in_slot = !func.sized_stack_slots.is_empty()
                    && Access::of(func, inst).is_some_and(|access| {
                        !access.is_atomic
                            && matches!(
                                definition(func, access.address),
                                Some(InstructionData::StackAddr { .. })
                            )
                    });
                args[..args.len() - usize::from(in_slot)]
                    .iter()
                    .for_each(|&arg| add(arg, point, true));
                let handlers =
                    dfg.insts[inst].exception_table().map(|it| &dfg.exception_tables[it]);
                for item in handlers.iter().flat_map(|table| table.items()) {
                    if let ExceptionTableItem::Context(context) = item {
                        add(context, point, true);
                    }
                }
                self.insts.push(inst);
                self.calls_before.push(calls);
                if dfg.insts[inst].opcode().is_safepoint() {
                    self.insts.push(inst);
                    self.calls_before.push(calls);
                    calls += 1;
                }
                let next = self.insts.len() as Point;
                dfg.inst_results(inst)
                    .iter()
                    .for_each(|result| births[result.index()] = (block, next));
            }
            let end = self.insts.len() as Point - 1;
            for edge in edges_of(func, block) {
                edge.each_arg(func)
                    .filter_map(|arg| arg.as_value())
                    .for_each(|arg| add(arg, end, false));
            }
            self.bounds[block] = (start, end);
        }
        self.calls_before.push(calls);
        (sorted_by_value(&uses, dfg.num_values()), births)
    }

    /// How many points there are.
    pub fn point_count(&self) -> usize {
        self.insts.len()
    }

    /// The instruction of `point`.
    pub fn inst(&self, point: Point) -> Inst {
        self.insts[point as usize]
    }

    /// Whether `point` is the time during a call, in which only what outlives the call is live.
    pub fn is_in_call(&self, point: Point) -> bool {
        point > 0 && self.inst(point - 1) == self.inst(point)
    }

    /// Whether any point of `span` is the time during a call.
    pub fn has_call(&self, span: &Span) -> bool {
        self.calls_before[span.to as usize + 1] > self.calls_before[span.from as usize]
    }

    /// The first point of `block`.
    pub fn start(&self, block: Block) -> Point {
        self.bounds[block].0
    }

    /// Its last point, at which its edges take their arguments.
    pub fn end(&self, block: Block) -> Point {
        self.bounds[block].1
    }

    /// The spans of `value`, in order.
    pub fn spans(&self, value: Value) -> &[Span] {
        let Range { start, end } = self.of_value[value].0;
        &self.spans[start as usize..end as usize]
    }

    /// The points at which it is an operand, in order.
    pub fn uses(&self, value: Value) -> &[Point] {
        let Range { start, end } = self.of_value[value].1;
        &self.uses[start as usize..end as usize]
    }

    /// The values that are live anywhere.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.spans.chunk_by(|a, b| a.value == b.value).map(|spans| spans[0].value)
    }
}

fn is_constant(func: &Function, value: Value) -> bool {
    use Opcode::{F32const, F64const, Iconst};
    matches!(func.dfg.value_def(value), ValueDef::Result(inst, _)
        if matches!(func.dfg.insts[inst].opcode(), Iconst | F32const | F64const))
}
