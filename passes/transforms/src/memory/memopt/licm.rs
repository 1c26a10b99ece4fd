//! Loop-invariant code motion (LICM) for loads: which may leave their loop, and by which edge.

use std::sync::Arc;

use clipo_analysis::{Cfg, Edge, Effects, Loop, edges_of, is_pure};
use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Value, ValueDef};
use smallvec::SmallVec;

use super::events::{Memory, PlainAccess};

/// How many instructions of an address are moved out of a loop with their load.
const MAX_ADDRESS_INSTS: usize = 12;
/// How many blocks from a loop's header are examined for being certain to run.
const MAX_CERTAIN_BLOCKS: usize = 32;

/// The loops of a function, with what it takes to move a load out of one.
pub(super) struct Nest {
    cfg: Arc<Cfg>,
    /// The one edge into each loop that has only one, and a block that each full iteration passes last.
    gates: SecondaryMap<Loop, Option<(Edge, Block)>>,
    /// How many of a block's first events are certain to run once its innermost loop is entered.
    certain: SecondaryMap<Block, usize>,
}

/// A way to put a load before its loop.
pub(super) struct Hoist {
    pub(super) entrance: Edge,
    /// The instructions in the loop that compute its address, operands first.
    address: SmallVec<[Inst; MAX_ADDRESS_INSTS]>,
}

impl Nest {
    pub(super) fn new(func: &Function, cfg: Arc<Cfg>, memory: &Memory<'_>) -> Self {
        let mut this =
            Self { cfg: cfg.clone(), gates: SecondaryMap::new(), certain: SecondaryMap::new() };
        for id in cfg.loops().iter() {
            let header = cfg.loops().header(id);
            let Some(entrance) = cfg.only_entrance(header) else { continue };
            let latch = match *cfg.preds(header) {
                [first, second] => {
                    if first == entrance {
                        second.from
                    } else {
                        first.from
                    }
                }
                _ => header,
            };
            this.gates[id] = Some((entrance, latch));
            this.find_certain(func, &cfg, memory, id);
        }
        this
    }

    /// Follows all paths from the header together, until one may stop, leave or go back. A block at which
    /// they have all met is certain.
    fn find_certain(&mut self, func: &Function, cfg: &Cfg, memory: &Memory<'_>, id: Loop) {
        let mut frontier = vec![self.cfg.loops().header(id)];
        for _ in 0..MAX_CERTAIN_BLOCKS {
            let Some(block) = frontier.pop().filter(|&b| self.cfg.loops().innermost(b) == Some(id))
            else {
                return;
            };
            let stop = memory.events[block].iter().position(|event| event.may_stop());
            if frontier.is_empty() {
                self.certain[block] = stop.unwrap_or(usize::MAX);
            }
            frontier.extend(edges_of(func, block).map(|edge| edge.to(func)));
            let goes_on =
                |&to: &Block| cfg.rank(to) > cfg.rank(block) && self.cfg.loops().contains(id, to);
            if stop.is_some() || !frontier.iter().all(goes_on) {
                return;
            }
            frontier.sort_unstable_by_key(|&block| std::cmp::Reverse(cfg.rank(block)));
            frontier.dedup();
        }
    }

    /// The way out of its innermost loop for the load at `index` of `block`. It must be one that the loop
    /// is certain to run, or one that cannot fault and that each full iteration runs.
    pub(super) fn hoist(
        &self,
        func: &Function,
        block: Block,
        index: usize,
        load: &PlainAccess,
    ) -> Option<Hoist> {
        let id = self.cfg.loops().innermost(block)?;
        let (entrance, latch) = self.gates[id]?;
        let is_safe = index < self.certain[block]
            || (load.at.object.is_some() && self.cfg.dominators().dominates(block, latch));
        let mut hoist = Hoist { entrance, address: SmallVec::new() };
        let mut room = MAX_ADDRESS_INSTS;
        (is_safe
            && load.at.flags.notrap()
            && self.is_invariant(func, id, load.at.location.address, &mut hoist, &mut room))
        .then_some(hoist)
    }

    /// Whether `value` is the same on every iteration. `room` bounds the recursion.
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
            other => return !self.cfg.loops().contains(id, other.unwrap_block()),
        };
        let is_inside =
            func.layout.inst_block(inst).is_none_or(|home| self.cfg.loops().contains(id, home));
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
    pub(super) fn apply(&self, editor: &mut FunctionEditor<'_>, load: Inst) -> Inst {
        let func = editor.func_mut();
        for &inst in &self.address {
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, self.entrance.branch);
        }
        debug_assert!(Effects::of(func, load) == Effects::READS, "a trap stays in its loop");
        let copy = editor.copy_inst(load);
        editor.func_mut().layout.insert_inst(copy, self.entrance.branch);
        copy
    }
}
