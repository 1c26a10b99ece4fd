//! A fast path in scalars: the body without its checks, extensions and fixed loads, perhaps unrolled.
//!
//! Nor does it load what the last iteration stored. Everything else keeps its order, so the body may hold any branch, exit, trap or access.

use clipo_analysis::{Access, Duplicates, Edge, edges_of, int_constant, terminator};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::exit::leave;
use crate::emitter::{Emitter, args};
use crate::forward::{Forwarding, Next};
use crate::payoff::{is_long, waits_for_last_iteration};
use crate::stage::{Progress, Stage, needs_no_cursor};
use crate::survey::{Step, Surroundings, Survey};

/// The size that unrolling may give a body.
const MAX_UNROLLED_SIZE: u32 = 24;
const MAX_UNROLLING: u32 = 4;
/// The instructions that count an iteration and go round.
const OVERHEAD: u32 = 3;
/// With more cursors, some would be spilled.
const MAX_CURSORS: usize = 4;
/// How many instructions run while one slow one does.
const HIDDEN_BY_WAITING: u32 = 16;

/// What a load of a recent store costs, with its wait.
const FORWARDED_LOAD: u32 = 4;
/// A loop with a step of this many bytes waits for memory. Unrolled, it also misleads the prefetcher,
/// which follows each instruction's own stride.
const FAR_STEP: u64 = 256;

pub(super) struct ScalarLoop {
    /// The streams that store a total, and that run only once, after the loop.
    final_stores: Vec<usize>,
    size: u32,
    unrolling: u32,
    /// The instructions that each iteration saves, in quarters.
    saving: u32,
}

impl ScalarLoop {
    /// `None` if it would gain less than a fifth.
    pub(super) fn of(
        cx: &Surroundings<'_>,
        survey: &Survey,
        forwarding: &Forwarding,
        unrolls: bool,
    ) -> Option<Self> {
        let func = cx.code.func();
        let is_vector = |&value: &Value| func.dfg.value_type(value).is_vector();
        let work = survey.work(func);
        let operands = work.iter().flat_map(|&inst| func.dfg.inst_args(inst));
        let moving = operands.clone().filter_map(|&operand| survey.recurrence(func, operand));
        let cursors: FxHashSet<_> = moving
            .filter(|it| !needs_no_cursor(&it.step, cx.symbols.target().architecture()))
            .map(|it| (it.start.without_offset(), it.step))
            .collect();
        if cursors.len() > MAX_CURSORS {
            return None;
        }
        let size = survey.work_size(func).max(1);
        // Copies of a branch take much code, and each must be predicted on its own.
        let branches = work.iter().any(|&inst| func.dfg.insts[inst].opcode() == Opcode::Brif);
        // Each copy of an iteration that may stop would need its own exit. A loop in vectors is already unrolled.
        let may_unroll = unrolls
            && (!branches || is_long(cx.code, survey.body()))
            && !survey.may_poll
            && !survey
                .streams
                .iter()
                .any(|it| it.step().is_some_and(|it| it.unsigned_abs() >= FAR_STEP))
            && !survey.may_stop_early
            && !operands.clone().any(is_vector);
        let settled = settled_cost(func, survey);
        // Iterations that are left over run in the loop as it was, so there must be few if that is much more expensive.
        let most = if settled >= size { MAX_UNROLLING / 2 } else { MAX_UNROLLING };
        let waits = waits_for_last_iteration(func, survey);
        let unrolling = match may_unroll && !waits {
            true => 1 << (MAX_UNROLLED_SIZE / size).clamp(1, most).ilog2(),
            false => 1,
        };
        let before = size + OVERHEAD + settled;
        let after = 4 * size + 4 * (OVERHEAD + cursors.len() as u32) / unrolling;
        let saving = (4 * before).saturating_sub(after);
        let is_hidden = waits && before <= HIDDEN_BY_WAITING;
        // A load that waits for a store holds up every iteration, however large those are.
        let forwarded = 4 * FORWARDED_LOAD * forwarding.len() as u32;
        (forwarded > 0 || !is_hidden && 5 * saving >= 4 * before).then(|| Self {
            final_stores: forwarding.final_stores(cx, survey),
            size,
            unrolling,
            saving: saving + forwarded,
        })
    }

    /// Roughly how many instructions it adds to its function.
    pub(super) fn size(&self) -> u32 {
        2 * self.size * self.unrolling
    }

    /// The fewest iterations that pay for a guard of this `cost`.
    pub(super) fn min_iterations(&self, cost: u32) -> u64 {
        (4 * (cost + 6)).div_ceil(self.saving).next_multiple_of(self.unrolling).into()
    }

    pub(super) fn describe(&self) -> String {
        match self.unrolling {
            1 => "made a lighter copy of the loop".into(),
            times => format!("unrolled the loop {times} times"),
        }
    }

    pub(super) fn emit(
        &self,
        emitter: &mut Emitter<'_, '_>,
        duplicates: &mut Duplicates,
        (survey, forwarding): (&Survey, &Forwarding),
        iterations: Value,
    ) -> Progress {
        let iterations = emitter.rounded_down(iterations, self.unrolling);
        let variables = forwarding.variables(emitter.func(), survey);
        let positions: Vec<_> = survey.carried(emitter.func()).into_iter().map(|it| it.0).collect();
        let left_out =
            |&index: &usize| forwarding.replaces(index) || self.final_stores.contains(&index);
        let left_out: Vec<_> =
            (0..survey.streams.len()).filter(left_out).map(|it| survey.streams[it].inst).collect();
        let firsts: Vec<_> = variables.iter().map(|it| emitter.invariant(it.value)).collect();
        let zero = emitter.constant(I64, 0);
        let (mut stage, mut carried) =
            Stage::open(emitter, [zero, iterations], self.unrolling, &firsts);
        for ahead in 0..self.unrolling {
            let mut iteration = Iteration {
                survey,
                stage: &mut stage,
                ahead,
                positions: &positions,
                left_out: &left_out,
                values: variables.iter().map(|it| it.value).zip(carried).collect(),
                blocks: FxHashMap::default(),
            };
            carried = iteration.emit(emitter, duplicates);
            for variable in &variables {
                if let Next::Value(next) = variable.next {
                    carried.push(iteration.value(emitter, next));
                }
            }
        }
        stage.close(emitter, &carried);
        for store in self.final_stores.iter().map(|&it| &survey.streams[it]) {
            let is_stored =
                |next| matches!(next, Next::Value(it) if Some(it) == store.access.stored);
            let total =
                variables.iter().position(|it| is_stored(it.next)).expect("it is forwarded");
            let address = emitter.linear(&store.first_operand());
            emitter.copy(store.inst, &[carried[total], address]);
        }
        Progress { iterations, carried: variables.iter().map(|it| it.value).zip(carried).collect() }
    }
}

/// The instructions of an iteration that a guard makes needless, apart from those of [`OVERHEAD`] and those
/// that would be folded into an address.
fn settled_cost(func: &Function, survey: &Survey) -> u32 {
    let moves = |inst| survey.recurrence(func, func.dfg.first_result(inst)).is_some();
    let cost = |(_, inst)| match func.dfg.insts[inst] {
        InstructionData::Unary { opcode: Opcode::Sextend, .. } => u32::from(moves(inst)),
        InstructionData::Binary { opcode: Opcode::Imul, args: [_, factor] } => {
            let is_scale = matches!(int_constant(func, factor), Some(2 | 4 | 8));
            2 * u32::from(!is_scale && moves(inst))
        }
        _ => 0,
    };
    let loads = survey.steps.iter().filter(|step| matches!(step, Step::Load(_))).count();
    let counters = func.dfg.block_params(survey.body().header).iter();
    let counters = counters.filter(|&&it| survey.recurrence(func, it).is_some());
    let others = 2 * (survey.decided.len() - 1) + loads + counters.count().saturating_sub(1);
    survey.body().insts(func).map(cost).sum::<u32>() + others as u32
}

/// One copy of the body.
struct Iteration<'a> {
    survey: &'a Survey,
    stage: &'a mut Stage,
    /// How many iterations it comes after the stage's index.
    ahead: u32,
    /// Those of the header's parameters that are carried.
    positions: &'a [usize],
    /// The accesses that variables stand for.
    left_out: &'a [Inst],
    values: FxHashMap<Value, Value>,
    /// Where the copy of each block goes, and what its parameters are. The header stands for the next iteration.
    blocks: FxHashMap<Block, (Block, Vec<Value>)>,
}

impl Iteration<'_> {
    /// Gives what the next iteration carries, in the block where that starts.
    fn emit(&mut self, emitter: &mut Emitter<'_, '_>, duplicates: &mut Duplicates) -> Vec<Value> {
        let body = self.survey.body();
        for &block in &body.blocks {
            if block != body.header {
                let (copy, params) = &self.blocks[&block];
                emitter.block = *copy;
                let originals = emitter.func().dfg.block_params(block).iter().copied();
                self.values.extend(originals.zip(params.iter().copied()));
            }
            let mut insts: Vec<_> = emitter.func().layout.block_insts(block).collect();
            insts.pop();
            insts.retain(|&inst| {
                !self.survey.is_settled(emitter.func(), inst) && !self.left_out.contains(&inst)
            });
            insts.into_iter().for_each(|inst| self.copy(emitter, inst));
            self.copy_branch(emitter, duplicates, block);
        }
        let (next, carried) = self.blocks.remove(&body.header).expect("a loop has a back edge");
        emitter.block = next;
        carried
    }

    fn value(&mut self, emitter: &mut Emitter<'_, '_>, value: Value) -> Value {
        let value = self.survey.evolution.resolve(emitter.func(), value);
        match self.survey.recurrence(emitter.func(), value) {
            Some(recurrence) => self.stage.value(emitter, &recurrence, self.ahead),
            None => self.values.get(&value).copied().unwrap_or_else(|| emitter.invariant(value)),
        }
    }

    fn copy(&mut self, emitter: &mut Emitter<'_, '_>, inst: Inst) {
        let copy = if let Some(access) = Access::of(emitter.func(), inst)
            && let Some(address) = self.survey.recurrence(emitter.func(), access.address)
        {
            let stored = access.stored.map(|it| self.value(emitter, it));
            let address = self.stage.address(emitter, &address, self.ahead, access.offset);
            emitter.copy_access(inst, stored, address)
        } else {
            let operands = emitter.func().dfg.inst_args(inst).to_vec();
            let operands: Vec<_> = operands.into_iter().map(|it| self.value(emitter, it)).collect();
            emitter.copy(inst, &operands)
        };
        self.values.extend(emitter.result_pairs(inst, copy));
    }

    fn copy_branch(
        &mut self,
        emitter: &mut Emitter<'_, '_>,
        duplicates: &mut Duplicates,
        block: Block,
    ) {
        let body = self.survey.body();
        let branch = terminator(emitter.func(), block);
        let exit = self.survey.decided.get(&branch).and_then(|check| check.exit);
        let edges: Vec<_> =
            edges_of(emitter.func(), block).filter(|&edge| Some(edge) != exit).collect();
        if let [edge] = edges[..] {
            let to = edge.to(emitter.func());
            let entrances = if to == body.header { &body.back_edges } else { body.cfg.preds(to) };
            if entrances.len() == 1 {
                // Straight-line code stays in one block, where Cranelift can fold loads into their users.
                let values = self.edge_values(emitter, edge);
                self.blocks.insert(to, (emitter.block, values));
            } else {
                let (to, values) = self.destination(emitter, duplicates, edge);
                emitter.jump(to, &values);
            }
            return;
        }
        let tested = emitter.func().dfg.inst_args(branch)[0];
        let tested = self.value(emitter, tested);
        let [first, second] =
            [0, 1].map(|index| self.destination(emitter, duplicates, edges[index]));
        let copy = emitter.cursor().ins().brif(
            tested,
            first.0,
            &args(&first.1),
            second.0,
            &args(&second.1),
        );
        emitter.editor.counts_mut().copy(branch, copy);
    }

    /// The arguments of an edge inside the loop. Of a back edge's, only those that are carried.
    fn edge_values(&mut self, emitter: &mut Emitter<'_, '_>, edge: Edge) -> Vec<Value> {
        let goes_round = edge.to(emitter.func()) == self.survey.body().header;
        let positions = self.positions;
        let all =
            edge.args(emitter.func()).into_iter().filter_map(|arg| arg.as_value()).enumerate();
        let wanted = all.filter(|(position, _)| !goes_round || positions.contains(position));
        wanted.map(|(_, value)| self.value(emitter, value)).collect()
    }

    fn destination(
        &mut self,
        emitter: &mut Emitter<'_, '_>,
        duplicates: &mut Duplicates,
        edge: Edge,
    ) -> (Block, Vec<Value>) {
        let survey = self.survey;
        let to = edge.to(emitter.func());
        if !survey.body().contains(to) {
            // A cursor would cost something on every iteration, for the sake of one exit.
            let value = &mut |emitter: &mut Emitter<'_, '_>, value| match survey
                .recurrence(emitter.func(), value)
            {
                Some(recurrence) => {
                    let iteration =
                        emitter.with_constant(Opcode::Iadd, self.stage.index, self.ahead.into());
                    emitter.on_iteration(&recurrence, iteration)
                }
                None => self.value(emitter, value),
            };
            return (leave(emitter, duplicates, survey, edge, value), Vec::new());
        }
        let values = self.edge_values(emitter, edge);
        let copy = self.blocks.entry(to).or_insert_with(|| emitter.new_block(&values)).0;
        if emitter.func().layout.is_cold(to) {
            emitter.editor.func_mut().layout.set_cold(copy);
        }
        (copy, values)
    }
}
