//! Replaces loads by values that are already at hand, and moves loads out of loops.
//!
//! Both are one rewrite. In a loop, a load of an unchanging address may be put on the edge that enters
//! it, as one more provider. If the loop also stores there, a block parameter carries the value round.

use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, ValueDef,
};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::events::{Action, Event, Memory, Transfer};
use super::search::{Query, Searcher, Source, Supply};
use crate::shared::{Cfg, Dominators, Edge, Loop, Loops, edges_of, is_pure, split_edge};

/// How many instructions of an address are moved out of a loop with their load.
const MAX_ADDRESS_INSTS: usize = 12;
/// Each new block parameter competes for a register.
const MAX_MERGES: usize = 4;
/// How many blocks from a loop's header are examined for being certain to run.
const MAX_CERTAIN_BLOCKS: usize = 32;
/// A function with no more events than this is taken to have registers to spare.
const SMALL_FUNCTION: usize = 32;
/// How many loops one load may leave.
const MAX_HOISTS: usize = 4;

/// Rewrites the loads of a function, and gives its control flow as it then is.
pub(super) fn forward(
    editor: &mut FunctionEditor<'_>,
    notes: &mut Notes,
    memory: &mut Memory<'_>,
) -> (Cfg, bool) {
    let mut first = Sweep::new(editor.func(), memory);
    first.run(editor, notes, memory);
    if first.entrances_to_split.is_empty() {
        return (first.cfg, first.is_changed);
    }
    first.entrances_to_split.sort_unstable_by_key(|edge| (edge.from, edge.index));
    first.entrances_to_split.dedup();
    for edge in first.entrances_to_split {
        let describe = || "made a block before a loop, for its loads".to_owned();
        if notes.rewrite("preheaders", editor.symbol(), Some(edge.branch), describe) {
            split_edge(editor, edge);
        }
    }
    let mut second = Sweep::new(editor.func(), memory);
    second.run(editor, notes, memory);
    (second.cfg, true)
}

/// One pass over the loads, which leaves the control flow as it is.
struct Sweep {
    cfg: Cfg,
    nest: Option<Nest>,
    searcher: Searcher,
    /// Edges that a load would go on, but whose branch has other ways to go.
    entrances_to_split: Vec<Edge>,
    is_small: bool,
    is_changed: bool,
}

impl Sweep {
    fn new(func: &Function, memory: &Memory<'_>) -> Self {
        let cfg = Cfg::new(func);
        let has_cycle = cfg.order().iter().any(|&block| cfg.starts_cycle(block));
        let nest = has_cycle.then(|| Nest::new(func, &cfg, memory));
        let searcher = Searcher::default();
        let is_small = memory.events.values().map(Vec::len).sum::<usize>() <= SMALL_FUNCTION;
        Self { cfg, nest, searcher, is_small, entrances_to_split: Vec::new(), is_changed: false }
    }

    fn run(&mut self, editor: &mut FunctionEditor<'_>, notes: &mut Notes, memory: &mut Memory<'_>) {
        let mut accessed = FxHashSet::default();
        for position in 0..self.cfg.order().len() {
            let block = self.cfg.order()[position];
            for index in 0..memory.events[block].len() {
                let (Action::Load(transfer) | Action::Known(transfer) | Action::Store(transfer)) =
                    &mut memory.events[block][index].action
                else {
                    continue;
                };
                transfer.refresh(editor.symbols(), editor.body());
                let mut is_repeat = !accessed.insert(transfer.address);
                let mut place = Some((block, index));
                for _ in 0..MAX_HOISTS {
                    let Some(at) = place else { break };
                    place = self.improve(editor, notes, memory, at, is_repeat);
                    is_repeat = true;
                }
            }
        }
    }

    /// Tries to replace the load at a place, and gives the place of the new load if it made one.
    /// Unless an earlier access has its address (`is_repeat`), only hoisting can succeed.
    fn improve(
        &mut self,
        editor: &mut FunctionEditor<'_>,
        notes: &mut Notes,
        memory: &mut Memory<'_>,
        (block, index): (Block, usize),
        is_repeat: bool,
    ) -> Option<(Block, usize)> {
        let event = memory.events[block][index];
        let Action::Load(load) = event.action else { return None };
        let hoist =
            self.nest.as_ref().and_then(|nest| nest.hoist(editor.func(), block, index, &load));
        if hoist.is_none() && !is_repeat {
            return None;
        }
        let query =
            Query { block, index, load: &load, entrance: hoist.as_ref().map(|h| h.entrance) };
        let supply =
            self.searcher.search(editor.symbols(), editor.body(), memory, &self.cfg, query);
        let supply = supply?;
        if let Some(reason) = self.why_unprofitable(editor.func(), memory, &load, &supply) {
            notes.missed(editor.symbol(), Some(event.inst), || format!("the load stays: {reason}"));
            return None;
        }
        let hoist = hoist.filter(|_| supply.uses_entrance);
        let (counter, message) = match &hoist {
            Some(hoist)
                if editor.func().dfg.insts[hoist.entrance.branch].opcode() != Opcode::Jump =>
            {
                self.entrances_to_split.push(hoist.entrance);
                return None;
            }
            Some(_) => ("loads hoisted", "moved a load out of its loop"),
            None => ("loads forwarded", "replaced a load by the value that it would read"),
        };
        if !notes.rewrite(counter, editor.symbol(), Some(event.inst), || message.to_owned()) {
            return None;
        }
        self.is_changed = true;
        let hoisted = hoist.as_ref().map(|hoist| hoist.apply(editor, event.inst));
        let hoisted_value = hoisted.map(|inst| editor.func().dfg.first_result(inst));
        replace(editor, event.inst, &load, supply, hoisted_value);
        memory.events[block][index].retire(Action::Known(load));

        let (preheader, inst, value) = (hoist?.entrance.from, hoisted?, hoisted_value?);
        let events = &mut memory.events[preheader];
        events.push(Event { inst, action: Action::Load(Transfer { value, ..load }), ..event });
        Some((preheader, events.len() - 1))
    }

    /// Few registers survive a call, and a spill costs more than the load did. A constant needs no
    /// register, and forwarding from private memory lets its store go.
    fn why_unprofitable(
        &self,
        func: &Function,
        memory: &Memory<'_>,
        load: &Transfer,
        supply: &Supply,
    ) -> Option<&'static str> {
        let is_constant = matches!(supply.source, Source::Value(value) if func.dfg.value_def(value).inst().is_some_and(|inst| is_pure(func, inst) && func.dfg.inst_args(inst).is_empty()));
        if supply.merges.len() > MAX_MERGES {
            Some("its value would need too many block parameters")
        } else if supply.crosses_call && !self.is_small && !is_constant && memory.is_shared(load) {
            Some("its value would likely be spilled across a call")
        } else {
            None
        }
    }
}

/// Deletes `inst`, and gives its uses the value from `supply`.
fn replace(
    editor: &mut FunctionEditor<'_>,
    inst: Inst,
    load: &Transfer,
    supply: Supply,
    hoisted: Option<Value>,
) {
    let dfg = &mut editor.func_mut().dfg;
    let params: SmallVec<[(Block, Value); MAX_MERGES]> = supply
        .merges
        .iter()
        .map(|&(block, _)| (block, dfg.append_block_param(block, supply.ty)))
        .collect();
    let value_of = |source| {
        let value = match source {
            Source::Value(value) => Some(value),
            Source::Hoisted => hoisted,
            Source::Merge(block) => {
                params.iter().find(|param| param.0 == block).map(|param| param.1)
            }
        };
        value.expect("every source has been made")
    };
    for (edge, source) in supply.merges.into_iter().flat_map(|(_, arguments)| arguments) {
        edge.push_arg(editor.func_mut(), value_of(source));
    }
    let provided = value_of(supply.source);
    let value = convert(editor, inst, provided, load.ty);
    let merged = params.iter().map(|&(_, param)| param).filter(|_| value == provided);
    for new in merged.chain(hoisted).chain((value != provided).then_some(value)) {
        editor.copy_value(load.value, new);
    }
    editor.replace_inst_with(inst, &[value]);
}

/// What `load` would give, from a value whose low bits are the bytes of type `ty` that it reads.
fn convert(editor: &mut FunctionEditor<'_>, load: Inst, mut value: Value, ty: Type) -> Value {
    let dfg = &editor.func().dfg;
    let (have, want) = (dfg.value_type(value), dfg.value_type(dfg.first_result(load)));
    let opcode = dfg.insts[load].opcode();
    let mut cursor = editor.before(load);
    if have.bytes() > ty.bytes() {
        value = cursor.ins().ireduce(ty, value);
    } else if have != ty {
        value = cursor.ins().bitcast(ty, MemFlagsData::new(), value);
    }
    match opcode {
        _ if want == ty => value,
        Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32 => cursor.ins().sextend(want, value),
        _ => cursor.ins().uextend(want, value),
    }
}

/// The loops of a function, with what it takes to move a load out of one.
struct Nest {
    loops: Loops,
    dominators: Dominators,
    /// The one edge into each loop that has only one, and a block that each full trip passes last.
    gates: SecondaryMap<Loop, Option<(Edge, Block)>>,
    /// How many of a block's first events are certain to run once its innermost loop is entered.
    certain: SecondaryMap<Block, usize>,
}

/// A way to put a load before its loop.
struct Hoist {
    entrance: Edge,
    /// The instructions in the loop that compute its address, operands first.
    address: SmallVec<[Inst; MAX_ADDRESS_INSTS]>,
}

impl Nest {
    fn new(func: &Function, cfg: &Cfg, memory: &Memory<'_>) -> Self {
        let dominators = Dominators::new(cfg);
        let loops = Loops::new(cfg, &dominators);
        let mut this =
            Self { loops, dominators, gates: SecondaryMap::new(), certain: SecondaryMap::new() };
        for id in this.loops.iter() {
            let edges = cfg.preds(this.loops.header(id)).iter().copied();
            let (back, entering): (SmallVec<[Edge; 2]>, SmallVec<[Edge; 2]>) =
                edges.partition(|edge| this.loops.contains(id, edge.from));
            if let [entrance] = *entering {
                let latch = if let [only] = *back { only.from } else { this.loops.header(id) };
                this.gates[id] = Some((entrance, latch));
                this.find_certain(func, cfg, memory, id);
            }
        }
        this
    }

    /// Follows all paths from the header together, until one may stop, leave or go back. A block at which
    /// they have all met is certain.
    fn find_certain(&mut self, func: &Function, cfg: &Cfg, memory: &Memory<'_>, id: Loop) {
        let mut frontier = vec![self.loops.header(id)];
        for _ in 0..MAX_CERTAIN_BLOCKS {
            let Some(block) = frontier.pop().filter(|&b| self.loops.innermost(b) == Some(id))
            else {
                return;
            };
            let stop = memory.events[block].iter().position(|event| event.behaviour.may_stop);
            if frontier.is_empty() {
                self.certain[block] = stop.unwrap_or(usize::MAX);
            }
            frontier.extend(edges_of(func, block).map(|edge| edge.to(func)));
            let goes_on =
                |&to: &Block| cfg.rank(to) > cfg.rank(block) && self.loops.contains(id, to);
            if stop.is_some() || !frontier.iter().all(goes_on) {
                return;
            }
            frontier.sort_unstable_by_key(|&block| std::cmp::Reverse(cfg.rank(block)));
            frontier.dedup();
        }
    }

    /// The way out of its innermost loop for the load at `index` of `block`. It must be one that the loop
    /// is certain to run, or one that cannot fault and that each full trip runs.
    fn hoist(&self, func: &Function, block: Block, index: usize, load: &Transfer) -> Option<Hoist> {
        let id = self.loops.innermost(block)?;
        let (entrance, latch) = self.gates[id]?;
        let is_safe = index < self.certain[block]
            || (load.object.is_some() && self.dominators.dominates(block, latch));
        let mut hoist = Hoist { entrance, address: SmallVec::new() };
        let mut room = MAX_ADDRESS_INSTS;
        (is_safe
            && load.flags.notrap()
            && self.is_invariant(func, id, load.location.address, &mut hoist, &mut room))
        .then_some(hoist)
    }

    /// Whether `value` is the same on every trip. `room` bounds the recursion.
    fn is_invariant(
        &self,
        func: &Function,
        id: Loop,
        value: Value,
        hoist: &mut Hoist,
        room: &mut usize,
    ) -> bool {
        let inst = match func.dfg.value_def(value) {
            ValueDef::Result(inst, _) => inst,
            other => return !self.loops.contains(id, other.unwrap_block()),
        };
        let is_inside =
            func.layout.inst_block(inst).is_none_or(|home| self.loops.contains(id, home));
        if !is_inside || hoist.address.contains(&inst) {
            return true;
        }
        if *room == 0 || !is_pure(func, inst) {
            return false;
        }
        *room -= 1;
        let mut operands = func.dfg.inst_args(inst).iter();
        let is_invariant =
            operands.all(|&operand| self.is_invariant(func, id, operand, hoist, room));
        hoist.address.push(inst);
        is_invariant
    }
}

impl Hoist {
    /// Moves the address before the entrance's jump, and adds a copy of `load` there.
    fn apply(&self, editor: &mut FunctionEditor<'_>, load: Inst) -> Inst {
        let func = editor.func_mut();
        for &inst in &self.address {
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, self.entrance.branch);
        }
        let copy = func.dfg.clone_inst(load);
        func.layout.insert_inst(copy, self.entrance.branch);
        let srcloc = func.srcloc(load);
        if !srcloc.is_default() {
            func.set_srcloc(copy, srcloc);
        }
        copy
    }
}
