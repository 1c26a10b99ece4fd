//! If-conversion: the blocks of a loop become one graph, in which a branch is a mask and a parameter a select.

use clipo_analysis::{Edge, edges_of, is_word, literal, local_range, terminator};
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};
use rustc_hash::FxHashMap;

use super::graph::{Expr, Graph, Node};
use crate::Obstacle;
use crate::stream::Stream;
use crate::survey::Survey;

const NO_VECTOR_FORM: Obstacle = "one of its instructions has no vector form";

/// A load or a store that every iteration makes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Effect {
    pub(super) stream: usize,
    /// What is loaded or stored.
    pub(super) node: Node,
}

pub(super) struct Flattened {
    pub(super) graph: Graph,
    /// In the order in which they must happen.
    pub(super) effects: Vec<Effect>,
    /// The next value of each carried parameter.
    pub(super) nexts: Vec<Node>,
}

struct Flattener<'a> {
    func: &'a Function,
    survey: &'a Survey,
    graph: Graph,
    effects: Vec<Effect>,
    nodes: FxHashMap<Value, Node>,
    /// The lanes that come to each block, unless all do.
    masks: FxHashMap<Block, Option<Node>>,
    /// Stores to one element in blocks that only some iterations come to, until they cover all iterations.
    partial_stores: Vec<(usize, Node)>,
}

impl Flattened {
    pub(super) fn of(func: &Function, survey: &Survey) -> Result<Self, Obstacle> {
        let moving = survey.streams.iter().filter(|stream| stream.step() != Some(0));
        let carried = survey.carried(func);
        let types =
            moving.map(|it| it.access.ty).chain(carried.iter().map(|it| func.dfg.value_type(it.1)));
        let min_bits = types
            .map(|ty| lane_type(ty).map(|ty| ty.bits()))
            .try_fold(64, |a, b| b.map(|b| b.min(a)))?;
        let mut this = Flattener {
            func,
            survey,
            graph: Graph::new(min_bits),
            effects: Vec::new(),
            nodes: FxHashMap::default(),
            masks: FxHashMap::default(),
            partial_stores: Vec::new(),
        };
        for (index, stream) in survey.streams.iter().enumerate() {
            this.access(index, stream)?;
        }
        if !this.partial_stores.is_empty() {
            return Err("only some iterations store");
        }
        let nexts =
            carried.iter().map(|&(position, _)| this.merge(&survey.body().back_edges, position));
        let nexts = nexts.collect::<Result<_, _>>()?;
        Ok(Self { graph: this.graph, effects: this.effects, nexts })
    }

    /// Takes out the stores of an unchanging address. Gives each with the carried value that it saves.
    pub(super) fn take_final_stores(
        &mut self,
        streams: &[Stream],
    ) -> Result<Vec<(usize, usize)>, Obstacle> {
        let saved = |Effect { stream, node }| {
            let carried = self.nexts.iter().position(|&next| next == node);
            let is_whole = streams[stream].access.ty == self.graph[node].ty;
            Ok((
                stream,
                carried.filter(|_| is_whole).ok_or("each iteration stores to the same address")?,
            ))
        };
        self.effects.extract_if(.., |it| streams[it.stream].step() == Some(0)).map(saved).collect()
    }
}

fn lane_type(ty: Type) -> Result<Type, Obstacle> {
    if is_word(ty) || ty == F32 || ty == F64 {
        Ok(ty)
    } else {
        Err("it has vectors or 128-bit numbers")
    }
}

/// Whether two streams are the same bytes, read or written in the same way.
fn is_same_element(a: &Stream, b: &Stream) -> bool {
    let parts = |it: &'_ Stream| it.address.clone().map(|address| (address.start, address.step));
    parts(a) == parts(b)
        && a.access.ty == b.access.ty
        && a.access.flags.explicit_endianness() == b.access.flags.explicit_endianness()
}

/// Whether one access can stand for both, which it cannot if what is promised of them differs.
fn can_merge(a: &Stream, b: &Stream) -> bool {
    let flags = |it: &Stream| (it.access.flags.alias_region(), it.access.flags.trap_code());
    is_same_element(a, b) && flags(a) == flags(b) && a.tag == b.tag
}

impl Flattener<'_> {
    fn access(&mut self, index: usize, stream: &Stream) -> Result<(), Obstacle> {
        let is_certain = |stream: &Stream| self.survey.body().is_on_every_iteration(stream.block);
        let is_final_store =
            stream.step() == Some(0) && stream.access.writes() && is_certain(stream);
        if !stream.is_consecutive() && !is_final_store {
            return Err("an access does not go from one element to the next");
        }
        let Some(loaded) = stream.access.loaded else { return self.store(index, stream) };
        // A lane may be loaded for an iteration that does not want it, if that iteration is sure to touch it anyway.
        let streams = &self.survey.streams;
        if !streams.iter().any(|other| is_certain(other) && is_same_element(other, stream)) {
            return Err("only some iterations load an element, which for the others may not exist");
        }
        let ty = stream.access.ty;
        let recent = self.effects.iter().rev().take_while(|it| streams[it.stream].access.reads());
        let earlier = recent.copied().find(|it| can_merge(&streams[it.stream], stream));
        let node = earlier.map_or_else(|| self.graph.add(Expr::Load(index), ty), |it| it.node);
        if earlier.is_none() {
            self.effects.push(Effect { stream: index, node });
        }
        let opcode = self.func.dfg.insts[stream.inst].opcode();
        let is_signed = matches!(opcode, Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32);
        let node =
            self.graph.resize(node, lane_type(self.func.dfg.value_type(loaded))?.bits(), is_signed);
        self.nodes.insert(loaded, node);
        Ok(())
    }

    /// No target can store under a mask, and to write back what was there could undo another thread's
    /// store. So stores in the arms of a branch must add up to one that every iteration makes.
    fn store(&mut self, index: usize, stream: &Stream) -> Result<(), Obstacle> {
        let body = self.survey.body();
        let streams = &self.survey.streams;
        let value = self.node(stream.access.stored.expect("it is no load"))?;
        let mut node = self.graph.resize(value, stream.access.ty.bits(), false);
        if self
            .partial_stores
            .first()
            .is_some_and(|&(first, _)| !can_merge(&streams[first], stream))
        {
            return Err("only some iterations store");
        }
        self.partial_stores.push((index, node));
        let storing: Vec<_> =
            self.partial_stores.iter().map(|&(it, _)| streams[it].block).collect();
        if self.reaches(body.header, &storing, |to| to == body.header) {
            return Ok(());
        }
        // The one store takes the place of the last, so no iteration may access anything after its own.
        self.partial_stores.pop();
        for (earlier, value) in std::mem::take(&mut self.partial_stores) {
            let block = streams[earlier].block;
            let is_later = |to| streams[earlier + 1..=index].iter().any(|it| it.block == to);
            if is_later(block) || self.reaches(block, &[], |to| to != body.header && is_later(to)) {
                return Err("only some iterations store");
            }
            let mask = self.mask(block)?.expect("not every iteration comes to it");
            node = self.graph.select(mask, value, node);
        }
        self.effects.push(Effect { stream: index, node });
        Ok(())
    }

    /// Whether an iteration can go from `from` along an edge to a block that `is_goal`, and pass none of `avoided`.
    fn reaches(&self, from: Block, avoided: &[Block], is_goal: impl Fn(Block) -> bool) -> bool {
        let mut reached = vec![from];
        for &block in self.survey.body().blocks.iter().filter(|block| !avoided.contains(block)) {
            if reached.contains(&block) {
                let targets = edges_of(self.func, block).map(|edge| edge.to(self.func));
                if targets.inspect(|&to| reached.push(to)).any(&is_goal) {
                    return true;
                }
            }
        }
        false
    }

    fn mask(&mut self, block: Block) -> Result<Option<Node>, Obstacle> {
        let body = self.survey.body();
        if body.is_on_every_iteration(block) {
            return Ok(None);
        } else if let Some(&known) = self.masks.get(&block) {
            return Ok(known);
        }
        let mask = self.mask_of_any(body.cfg.preds(block))?;
        self.masks.insert(block, mask);
        Ok(mask)
    }

    fn mask_of_any(&mut self, edges: &[Edge]) -> Result<Option<Node>, Obstacle> {
        let masks: Result<Option<Vec<_>>, _> =
            edges.iter().map(|&edge| self.edge_mask(edge)).collect();
        Ok(masks?.and_then(|masks| masks.into_iter().reduce(|a, b| self.graph.either(a, b))))
    }

    fn edge_mask(&mut self, edge: Edge) -> Result<Option<Node>, Obstacle> {
        let arriving = self.mask(edge.from)?;
        let branch = terminator(self.func, edge.from);
        let InstructionData::Brif { arg, .. } = self.func.dfg.insts[branch] else {
            return Ok(arriving);
        };
        if self.survey.decided.contains_key(&branch) {
            return Ok(arriving);
        }
        let taken = self.condition(arg)?;
        let taken = if edge.index == 0 { taken } else { self.graph.not(taken) };
        Ok(Some(arriving.map_or(taken, |arriving| self.graph.both(arriving, taken))))
    }

    fn condition(&mut self, tested: Value) -> Result<Node, Obstacle> {
        if self.survey.evolution.is_invariant(self.func, tested) {
            lane_type(self.func.dfg.value_type(tested))?;
            return Ok(self.graph.uniform(tested));
        }
        let node = self.node(tested)?;
        Ok(self.graph.is_set(node))
    }

    /// What `edges` pass at `position`. The value that comes by the most paths needs no mask.
    fn merge(&mut self, edges: &[Edge], position: usize) -> Result<Node, Obstacle> {
        let mut choices: Vec<(Node, Vec<Edge>)> = Vec::new();
        for &edge in edges {
            let node =
                self.node(edge.arg(self.func, position).as_value().expect("there is no call"))?;
            match choices.iter_mut().find(|choice| choice.0 == node) {
                Some(choice) => choice.1.push(edge),
                None => choices.push((node, vec![edge])),
            }
        }
        let cfg = &self.survey.body().cfg;
        let paths =
            |edge: &Edge| if cfg.starts_cycle(edge.from) { 1 } else { cfg.preds(edge.from).len() };
        choices.sort_by_key(|(_, edges)| edges.iter().map(paths).sum::<usize>());
        let mut merged = choices.pop().expect("a block has an edge into it").0;
        for (node, edges) in choices {
            merged = self
                .mask_of_any(&edges)?
                .map_or(node, |mask| self.graph.select(mask, node, merged));
        }
        Ok(merged)
    }

    fn node(&mut self, value: Value) -> Result<Node, Obstacle> {
        let func = self.func;
        let value = self.survey.evolution.resolve(func, value);
        if let Some(&known) = self.nodes.get(&value) {
            return Ok(known);
        }
        let ty = lane_type(func.dfg.value_type(value))?;
        let definition = func.dfg.value_def(value);
        let is_ramp =
            self.survey.recurrence(func, value).is_some_and(|it| it.step.as_signed().is_some());
        let node = match definition {
            ValueDef::Result(inst, _) if let Some(bits) = literal(func, inst) => {
                self.graph.constant(bits as i64, ty)
            }
            _ if self.survey.evolution.is_invariant(func, value) => match ty.is_int() {
                true => self.graph.add_within(Expr::Invariant(value), ty, local_range(func, value)),
                false => self.graph.add(Expr::Invariant(value), ty),
            },
            _ if is_ramp => self.graph.add(Expr::Ramp(value), ty),
            ValueDef::Param(block, _) if block == self.survey.body().header => {
                if self.survey.is_predictable(func, value) {
                    return Err("a counter's step is no constant");
                }
                self.graph.add(Expr::Carried(value), ty)
            }
            ValueDef::Param(block, position) => {
                self.merge(self.survey.body().cfg.preds(block), position)?
            }
            ValueDef::Result(inst, 0) => self.operation(inst, ty)?,
            _ => return Err(NO_VECTOR_FORM),
        };
        self.nodes.insert(value, node);
        Ok(node)
    }

    fn operation(&mut self, inst: Inst, ty: Type) -> Result<Node, Obstacle> {
        let mask = match self.func.dfg.insts[inst] {
            InstructionData::IntCompare { cond, args: [a, b], .. } => {
                let [a, b] = [self.node(a)?, self.node(b)?];
                self.graph.int_compare(cond, a, b)
            }
            InstructionData::FloatCompare { cond, args: [a, b], .. } => {
                let [a, b] = [self.node(a)?, self.node(b)?];
                self.graph.float_compare(cond, a, b)
            }
            InstructionData::Ternary { opcode: Opcode::Select, args: [tested, a, b] } => {
                let [mask, a, b] = [self.condition(tested)?, self.node(a)?, self.node(b)?];
                return Ok(self.graph.select(mask, a, b));
            }
            InstructionData::Ternary { opcode: Opcode::Fma, args: [a, b, c] } => {
                let expr = Expr::Fma(self.node(a)?, self.node(b)?, self.node(c)?);
                return Ok(self.graph.add(expr, ty));
            }
            InstructionData::Unary { opcode, arg }
            | InstructionData::LoadNoOffset { opcode: opcode @ Opcode::Bitcast, arg, .. } => {
                let a = self.node(arg)?;
                return self.unary(opcode, a, ty);
            }
            InstructionData::Binary { opcode, args: [a, b] } => {
                let [a, b] = [self.node(a)?, self.node(b)?];
                return self.binary(opcode, a, b, ty);
            }
            _ => return Err(NO_VECTOR_FORM),
        };
        Ok(self.graph.boolean(mask))
    }

    fn unary(&mut self, opcode: Opcode, a: Node, ty: Type) -> Result<Node, Obstacle> {
        use Opcode::*;
        let graph = &mut self.graph;
        Ok(match opcode {
            Uextend | Sextend | Ireduce => graph.resize(a, ty.bits(), opcode == Sextend),
            Ineg => {
                let zero = graph.constant(0, ty);
                graph.binary(Isub, zero, a)
            }
            Bnot if ty.is_int() => {
                let ones = graph.constant(-1, ty);
                graph.binary(Bxor, a, ones)
            }
            Iabs => graph.absolute(a),
            Bitcast if graph[a].ty == ty => a,
            FcvtFromSint | FcvtFromUint => {
                // From 32 bits, signed, is the one conversion that every target has.
                let is_signed = opcode == FcvtFromSint;
                let range = graph[a].range;
                let is_int =
                    super::graph::fits(&range, 32, true) && (is_signed || range.is_non_negative());
                let (opcode, from) = match is_int || !is_signed && graph.bits(a) < 32 {
                    true => (FcvtFromSint, I32),
                    false if graph.bits(a) <= ty.bits() => (opcode, ty.as_int()),
                    false => return Err(NO_VECTOR_FORM),
                };
                let a = graph.resize(a, from.bits(), is_signed);
                graph.add(Expr::Unary(opcode, a), ty)
            }
            FcvtToSintSat | FcvtToUintSat
                if [(F32, I32), (F64, I64)].contains(&(graph[a].ty, ty)) =>
            {
                graph.add(Expr::Unary(opcode, a), ty)
            }
            Popcnt if ty == I8 => graph.add(Expr::Unary(opcode, a), ty),
            Bitcast | Fneg | Fabs | Sqrt | Ceil | Floor | Trunc | Nearest | Fpromote | Fdemote => {
                graph.add(Expr::Unary(opcode, a), ty)
            }
            _ => return Err(NO_VECTOR_FORM),
        })
    }

    fn binary(&mut self, opcode: Opcode, a: Node, b: Node, ty: Type) -> Result<Node, Obstacle> {
        use Opcode::*;
        let graph = &mut self.graph;
        let number = graph.constant_of(b);
        let power =
            number.filter(|it| it.is_power_of_two() && it.ilog2() < ty.bits() - 1).map(u64::ilog2);
        let constant = |graph: &mut Graph, number: u32| graph.constant(number.into(), ty);
        let masks = [a, b].map(|it| graph.mask_behind(it).filter(|_| ty.is_int()));
        let mask = match (opcode, masks) {
            (Band, [Some(a), Some(b)]) => Some(graph.both(a, b)),
            (Bor, [Some(a), Some(b)]) => Some(graph.either(a, b)),
            (Band, [Some(a), _]) if number == Some(1) => Some(a),
            (Bxor, [Some(a), _]) if number == Some(1) => Some(graph.not(a)),
            _ => None,
        };
        Ok(match opcode {
            _ if let Some(mask) = mask => {
                let boolean = graph.boolean(mask);
                graph.resize(boolean, ty.bits(), false)
            }
            Imul | Udiv if let Some(power) = power => {
                let by = constant(graph, power);
                graph.shift(if opcode == Imul { Ishl } else { Ushr }, a, by)
            }
            Urem if let Some(power) = power => {
                let low = graph.constant((1 << power) - 1, ty);
                graph.binary(Band, a, low)
            }
            Sdiv if let Some(power) = power => {
                // A negative dividend is raised by the divisor less one, to round toward zero.
                let [top, by] = [ty.bits() - 1, power].map(|it| constant(graph, it));
                let low = graph.constant((1 << power) - 1, ty);
                let sign = graph.shift(Sshr, a, top);
                let bias = graph.binary(Band, sign, low);
                let raised =
                    if graph[a].range.is_non_negative() { a } else { graph.binary(Iadd, a, bias) };
                graph.shift(Sshr, raised, by)
            }
            Rotl | Rotr if let Some(number) = number => {
                let amount = (number % u64::from(ty.bits())) as u32;
                let left = if opcode == Rotl { amount } else { ty.bits() - amount };
                let [left, right] = [left, ty.bits() - left].map(|it| constant(graph, it));
                let [high, low] = [graph.shift(Ishl, a, left), graph.shift(Ushr, a, right)];
                graph.binary(Bor, high, low)
            }
            Ishl | Ushr | Sshr => match graph[b].expr {
                Expr::Invariant(_) => graph.shift(opcode, a, b),
                Expr::Constant(number) => {
                    let by = constant(graph, (number % u64::from(ty.bits())) as u32);
                    graph.shift(opcode, a, by)
                }
                _ => return Err("the amount of a shift varies"),
            },
            Iadd | Isub | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax if ty.is_int() => {
                graph.binary(opcode, a, b)
            }
            Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => graph.binary(opcode, a, b),
            _ => return Err(NO_VECTOR_FORM),
        })
    }
}
