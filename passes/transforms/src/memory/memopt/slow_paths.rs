//! Partial redundancy: a load that is needed only because of a slow path moves to the end of that path.
//!
//! ```text
//!     v1 = load.i64 v0                  v1 = load.i64 v0
//!     brif v9, block2, block1           brif v9, block2(v1), block1
//! block1 cold:                      block1 cold:
//!     call %slow()             =>       call %slow()
//!     jump block2                       v3 = load.i64 v0
//! block2:                               jump block2(v3)
//!     v2 = load.i64 v0              block2(v2):
//! ```

use clipo_analysis::{Cfg, Edge, Frequencies, defining_block, edges_of};
use clipo_ir::{Body, FunctionEditor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst};
use smallvec::{SmallVec, smallvec};

use super::events::{Event, Memory, PlainAccess};

/// How many blocks a load may move up.
const MAX_BLOCKS: usize = 8;

/// The blocks of a function that rarely run.
pub(super) struct SlowPaths(EntitySet<Block>);

impl SlowPaths {
    pub(super) fn new(body: &Body, cfg: &Cfg) -> Self {
        let frequencies = Frequencies::of(body);
        let rare = cfg.order().iter().filter(|&&block| frequencies.is_rare(body, block));
        Self(clipo_analysis::set_of(rare.copied()))
    }

    /// The edges from slow paths on which the load at `index` of `block` could be made instead.
    ///
    /// The load must be certain to follow such an edge, since the slow path may have freed the memory.
    pub(super) fn rejoining(
        &self,
        func: &Function,
        cfg: &Cfg,
        memory: &Memory<'_>,
        (block, index): (Block, usize),
        load: &PlainAccess,
    ) -> SmallVec<[Edge; 4]> {
        let mut edges = SmallVec::new();
        let may_stop = |events: &[Event]| events.iter().any(Event::may_stop);
        // A trap must come after the same stores as before.
        if self.0.contains(block)
            || !load.at.flags.notrap()
            || may_stop(&memory.events[block][..index])
        {
            return edges;
        }
        // Above its definition an address is missing, or is that of an earlier iteration.
        let home = defining_block(func, func.dfg.resolve_aliases(load.at.location.address));
        let mut certain: SmallVec<[Block; MAX_BLOCKS]> = smallvec![block];
        let mut next = 0;
        while let Some(&join) = certain.get(next).filter(|&&join| join != home) {
            next += 1;
            for &edge in cfg.preds(join) {
                let leads_on =
                    |to: Block| certain.contains(&to) && cfg.rank(to) > cfg.rank(edge.from);
                if self.0.contains(edge.from) {
                    edges.push(edge);
                } else if certain.len() < MAX_BLOCKS
                    && !certain.contains(&edge.from)
                    && edges_of(func, edge.from).all(|it| leads_on(it.to(func)))
                    && !may_stop(&memory.events[edge.from])
                {
                    certain.push(edge.from);
                }
            }
        }
        edges
    }
}

/// Puts a copy of `load` before the jump of `edge`.
pub(super) fn reload(editor: &mut FunctionEditor<'_>, load: Inst, edge: Edge) -> Inst {
    debug_assert!(edge.is_jump(editor.func()), "no other path may get the load");
    let copy = editor.copy_inst(load);
    editor.func_mut().layout.insert_inst(copy, edge.branch);
    copy
}
