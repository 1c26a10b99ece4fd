//! `hot-paths`: the common path through a large loop gets its own latch, and so becomes an inner loop.
//!
//! ```text
//!                                      block9(v8):
//!                                          jump block1(v8)
//! block1(v1):                          block1(v1):
//!     brif v2, block2, block3     =>       brif v2, block2, block4
//! block2: ...; jump block3             block2: ...; jump block3
//! block3: ...; jump block1(v3)         block3: ...; jump block9(v3)
//!                                      block4: ...; jump block1(v4)
//! ```
//!
//! What only the rare paths change is then invariant, and the allocator, which weighs uses by the
//! depth of loops, gives the registers to the common path.

use clipo_analysis::{
    Cfg, Changes, Duplicates, Edge, Features, Frequencies, Loop, block_before, edges_of, terminator,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Opcode};

use crate::scalar::simplify;

/// The least share of the iterations that must take the path.
const LEAST_SHARE: f32 = 0.6;
/// The most instructions on the path.
const MAX_PATH: usize = 48;
/// The loop must be this many times as large as the path.
const LEAST_RATIO: usize = 3;

/// Separates the common path of a loop from the rest.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HotPaths;

impl FunctionPass for HotPaths {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(|editor, notes| {
            if separate_paths(editor, notes) {
                simplify(editor, 1, notes);
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::LOOP
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

fn separate_paths(editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> bool {
    let cfg = Cfg::of(editor.body());
    if !cfg.has_cycle() || editor.body().counts().never_ran() {
        return false;
    }
    let frequencies = Frequencies::of(editor.body());
    let sizes = loop_sizes(editor.func(), &cfg);
    let path_of = |id| common_path(editor.func(), &cfg, &frequencies, id, sizes[id] / LEAST_RATIO);
    let mut paths: Vec<_> = cfg.loops().iter().filter_map(path_of).collect();
    if paths.is_empty() || !Duplicates::are_cheap(&cfg) {
        return false;
    }
    paths.retain(|path| {
        let describe = || format!("gave the common path from {} its own latch", path[0].from);
        notes.rewrite("paths separated", editor.symbol(), Some(path[0].branch), describe)
    });
    // The new headers come first, so that the copies' other edges back lead to them.
    for path in &paths {
        add_outer_header(editor, &cfg, path[0].from);
    }
    let mut duplicates = Duplicates::default();
    for path in &paths {
        let mut latest = path[0];
        let mut is_joined = false;
        for &edge in &path[1..] {
            is_joined |= cfg.preds(edge.from).len() > 1;
            let from = if is_joined {
                duplicates.copy(editor, edge.from, &[latest], None)
            } else {
                edge.from
            };
            latest = Edge { from, branch: terminator(editor.func(), from), index: edge.index };
        }
        let func = editor.func_mut();
        latest.redirect(func, path[0].from, &latest.args(func));
    }
    duplicates.finish(editor);
    !paths.is_empty()
}

/// The instructions of each loop, with those of the loops inside it.
fn loop_sizes(func: &Function, cfg: &Cfg) -> SecondaryMap<Loop, usize> {
    let mut sizes = SecondaryMap::new();
    for &block in cfg.order() {
        if let Some(id) = cfg.loops().innermost(block) {
            sizes[id] += func.layout.block_insts(block).count();
        }
    }
    for (id, parent) in cfg.loops().iter().filter_map(|id| Some((id, cfg.loops().parent(id)?))) {
        sizes[parent] += sizes[id];
    }
    sizes
}

/// The likeliest edges from the header of a loop back to it, if they are short and most iterations take them.
fn common_path(
    func: &Function,
    cfg: &Cfg,
    frequencies: &Frequencies,
    id: Loop,
    limit: usize,
) -> Option<Vec<Edge>> {
    let header = cfg.loops().header(id);
    let mut room = limit.min(MAX_PATH);
    let mut share = 1.0;
    let mut path = Vec::new();
    let mut block = header;
    loop {
        let opcode = func.dfg.insts[terminator(func, block)].opcode();
        if !matches!(opcode, Opcode::Jump | Opcode::Brif)
            || !Duplicates::can_copy(func, block, room)
        {
            return None;
        }
        room = room.checked_sub(func.layout.block_insts(block).count())?;
        let likelier = |a: &Edge, b: &Edge| {
            frequencies.probability(*a).total_cmp(&frequencies.probability(*b))
        };
        let edge = edges_of(func, block).max_by(likelier)?;
        share *= frequencies.probability(edge);
        path.push(edge);
        block = edge.to(func);
        if share < LEAST_SHARE || cfg.loops().innermost(block) != Some(id) {
            return None;
        } else if block == header {
            return Some(path);
        }
    }
}

/// Sends all the edges into `header` through a new block.
fn add_outer_header(editor: &mut FunctionEditor<'_>, cfg: &Cfg, header: Block) {
    let outer = block_before(editor, header);
    let func = editor.func_mut();
    cfg.preds(header).iter().for_each(|edge| edge.redirect(func, outer, &edge.args(func)));
}
