//! Block parameters that only pass one value round a cycle, among themselves.
//!
//! Each parameter is first taken to equal anything, and is then revised in reverse postorder until
//! nothing changes (Simpson's optimistic numbering). Only that fixpoint is trusted.

use clipo_analysis::{Cfg, replace_params};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockArg, Function, Value};

/// A sweep for each level of loops is enough.
const MAX_SWEEPS: usize = 12;

/// What a value is known to equal.
#[derive(Clone, Copy, Default, PartialEq)]
enum Equals {
    #[default]
    Itself,
    Anything,
    Other(Value),
}

pub(super) fn remove_redundant(editor: &mut FunctionEditor<'_>, cfg: &Cfg, notes: &mut Notes) {
    // Without a cycle, numbering the values finds the same.
    if !cfg.has_cycle() {
        return;
    }
    let has_params = |block: &Block| editor.func().dfg.num_block_params(*block) > 0;
    let joins: Vec<_> = cfg.order().iter().skip(1).copied().filter(has_params).collect();
    let Some(equals) = solve(editor.func(), cfg, &joins) else { return };
    let replacement = |value| match equals[value] {
        Equals::Other(other) => Some(other),
        _ => None,
    };
    let describe = || "replaced block parameters that have one value".into();
    if equals.keys().any(|value| replacement(value).is_some())
        && notes.rewrite("parameter sweeps", editor.symbol(), None, describe)
    {
        joins.into_iter().for_each(|block| replace_params(editor, cfg, block, replacement));
    }
}

fn solve(func: &Function, cfg: &Cfg, joins: &[Block]) -> Option<SecondaryMap<Value, Equals>> {
    let mut equals = SecondaryMap::new();
    equals.resize(func.dfg.num_values());
    // Each parameter with the end of its run in `args`.
    let mut params = Vec::new();
    let mut args = Vec::new();
    let mut rows = Vec::new();
    for &block in joins {
        rows.clear();
        cfg.preds(block).iter().for_each(|edge| rows.extend(edge.each_arg(func)));
        let own = func.dfg.block_params(block);
        for (position, &param) in own.iter().enumerate() {
            let column = rows[position..].iter().step_by(own.len());
            if column.clone().all(|arg| matches!(arg, BlockArg::Value(_))) {
                args.extend(
                    column.filter_map(|arg| Some(func.dfg.resolve_aliases(arg.as_value()?))),
                );
                params.push((param, args.len()));
                equals[param] = Equals::Anything;
            }
        }
    }
    for _ in 0..MAX_SWEEPS {
        let mut start = 0;
        let mut is_stable = true;
        for &(param, end) in &params {
            let mut sources = args[start..end].iter().filter_map(|&arg| match equals[arg] {
                Equals::Itself => Some(arg),
                Equals::Anything => None,
                Equals::Other(other) => Some(other),
            });
            let new = match sources.find(|&source| source != param) {
                None => Equals::Anything,
                Some(one) if sources.all(|other| other == one || other == param) => {
                    Equals::Other(one)
                }
                Some(_) => Equals::Itself,
            };
            is_stable &= std::mem::replace(&mut equals[param], new) == new;
            start = end;
        }
        if is_stable {
            return Some(equals);
        }
    }
    None
}
