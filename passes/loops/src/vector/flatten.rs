//! If-conversion: the blocks of a loop become one graph, in which a branch is a mask and a parameter a select.

use clipo_analysis::{Edge, is_word, literal, local_range, terminator};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::types::{F32, F64};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};
use rustc_hash::FxHashMap;

use super::elements::{Accesses, Effect, Elements};
use super::graph::{Expr, Graph, Node};
use super::operations::{self, NO_VECTOR_FORM};
use crate::Obstacle;
use crate::forward::{Forwarding, Next, Variable};
use crate::stream::Stream;
use crate::survey::{Surroundings, Survey};

pub(super) const NEEDS_LAST: Obstacle =
    "an iteration needs a value that the one before it computes";

pub(super) struct Flattened {
    pub(super) graph: Graph,
    pub(super) accesses: Accesses,
    /// The variables that depend on themselves, each with its next value.
    pub(super) totals: Vec<(Value, Node)>,
    /// The others.
    pub(super) delayed: Vec<(Value, Node)>,
}

struct Flattener<'a> {
    func: &'a Function,
    survey: &'a Survey,
    graph: Graph,
    elements: Elements<'a>,
    nodes: FxHashMap<Value, Node>,
    /// The lanes that come to each block, unless all do.
    masks: FxHashMap<Block, Option<Node>>,
}

impl Flattened {
    pub(super) fn of(
        cx: &Surroundings<'_>,
        survey: &Survey,
        forwarding: &Forwarding,
    ) -> Result<Self, Obstacle> {
        let variables = forwarding.variables(cx.code.func(), survey);
        let first = Self::with_delayed(cx, survey, forwarding, &variables, &[])?;
        // A total is narrowed in another way than other values are, so the graph must be made again.
        let delayed = first.independent_of_themselves();
        if delayed.is_empty() {
            return Ok(first);
        }
        let second = Self::with_delayed(cx, survey, forwarding, &variables, &delayed)?;
        if second.independent_of_themselves().len() == delayed.len() {
            Ok(second)
        } else {
            Err(NEEDS_LAST)
        }
    }

    fn with_delayed(
        cx: &Surroundings<'_>,
        survey: &Survey,
        forwarding: &Forwarding,
        variables: &[Variable],
        delayed: &[Value],
    ) -> Result<Self, Obstacle> {
        let func = cx.code.func();
        let moving = survey.streams.iter().filter(|stream| stream.step() != Some(0));
        let types = moving
            .map(|it| it.access.ty)
            .chain(variables.iter().map(|it| func.dfg.value_type(it.value)));
        let min_bits = types
            .map(|ty| lane_type(ty).map(|ty| ty.bits()))
            .try_fold(64, |a, b| b.map(|b| b.min(a)))?;
        let mut this = Flattener {
            func,
            survey,
            graph: Graph::new(min_bits),
            elements: Elements::new(cx, survey),
            nodes: FxHashMap::default(),
            masks: FxHashMap::default(),
        };
        for &Variable { value, .. } in variables {
            let expr =
                if delayed.contains(&value) { Expr::Previous(value) } else { Expr::Carried(value) };
            let node = this.graph.add(expr, func.dfg.value_type(value));
            this.nodes.insert(value, node);
        }
        for (index, stream) in survey.streams.iter().enumerate() {
            if !forwarding.replaces(index) {
                this.access(index, stream)?;
            }
        }
        let next = |variable: &Variable| {
            let next = match variable.next {
                Next::Argument(position) => this.merge(&survey.body().back_edges, position),
                Next::Value(value) => this.node(value),
            };
            Ok((variable.value, next?))
        };
        let nexts: Vec<_> = variables.iter().map(next).collect::<Result<_, Obstacle>>()?;
        let (delayed, totals) = nexts.into_iter().partition(|it| delayed.contains(&it.0));
        let accesses = this.elements.finish(&mut this.graph)?;
        Ok(Self { graph: this.graph, accesses, totals, delayed })
    }

    /// The variables whose next values are made of no variables but earlier ones of this list.
    fn independent_of_themselves(&self) -> Vec<Value> {
        let inputs = |&(variable, next): &(Value, Node)| {
            let nodes = self.graph.nodes_under([next], |_| None);
            let inputs = nodes.iter().filter_map(|node| match self.graph[node].expr {
                Expr::Carried(input) | Expr::Previous(input) => Some(input),
                _ => None,
            });
            (variable, inputs.collect::<Vec<_>>())
        };
        let mut waiting: Vec<_> = self.totals.iter().chain(&self.delayed).map(inputs).collect();
        let mut found = Vec::new();
        while let Some(at) =
            waiting.iter().position(|it| it.1.iter().all(|input| found.contains(input)))
        {
            found.push(waiting.swap_remove(at).0);
        }
        found
    }

    /// What a delayed variable is on the next iteration.
    pub(super) fn source_of(&self, variable: Value) -> Option<Node> {
        self.delayed.iter().find(|it| it.0 == variable).map(|it| it.1)
    }

    /// `roots`, and all that a round needs for them.
    pub(super) fn nodes_under(&self, roots: impl IntoIterator<Item = Node>) -> EntitySet<Node> {
        self.graph.nodes_under(roots, |variable| self.source_of(variable))
    }

    /// Takes out the stores of an unchanging address. Gives each with the variable that it saves.
    pub(super) fn take_final_stores(&mut self) -> Result<Vec<(usize, Value)>, Obstacle> {
        let Accesses { streams, effects, .. } = &mut self.accesses;
        let saved = |Effect { stream, node, mask, .. }| {
            let saved =
                self.totals.iter().chain(&self.delayed).find(|it| it.1 == node && mask.is_none());
            let is_whole = streams[stream].access.ty == self.graph[node].ty;
            Ok((
                stream,
                saved.filter(|_| is_whole).ok_or("each iteration stores to the same address")?.0,
            ))
        };
        let is_fixed = |it: &Stream| it.step() == Some(0) && it.access.writes();
        effects.extract_if(.., |it| is_fixed(&streams[it.stream])).map(saved).collect()
    }
}

fn lane_type(ty: Type) -> Result<Type, Obstacle> {
    if is_word(ty) || ty == F32 || ty == F64 {
        Ok(ty)
    } else {
        Err("it has vectors or 128-bit numbers")
    }
}

impl Flattener<'_> {
    fn access(&mut self, index: usize, stream: &Stream) -> Result<(), Obstacle> {
        let bits = lane_type(stream.access.ty)?.bits();
        if let Some(stored) = stream.access.stored {
            let value = self.node(stored)?;
            let node = self.graph.resize(value, bits, false);
            let mask = self.mask(stream.block)?;
            self.elements.store(&mut self.graph, index, node, mask);
        } else if let Some(loaded) = stream.access.loaded {
            let node = self.elements.load(&mut self.graph, index);
            let opcode = self.func.dfg.insts[stream.inst].opcode();
            let is_signed = matches!(opcode, Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32);
            let bits = lane_type(self.func.dfg.value_type(loaded))?.bits();
            self.nodes.insert(loaded, self.graph.resize(node, bits, is_signed));
        }
        Ok(())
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
                return Err("a counter's step is no constant");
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
                return operations::unary(&mut self.graph, opcode, a, ty);
            }
            InstructionData::Binary { opcode, args: [a, b] } => {
                let [a, b] = [self.node(a)?, self.node(b)?];
                return operations::binary(&mut self.graph, opcode, [a, b], ty);
            }
            _ => return Err(NO_VECTOR_FORM),
        };
        Ok(self.graph.boolean(mask))
    }
}
