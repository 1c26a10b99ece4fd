//! Removal of what cannot run, and of what nothing needs.

use clipo_ir::{Body, FunctionEditor, Symbols, for_each_operand};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Value, ValueDef};
use smallvec::SmallVec;

use crate::control::Cfg;
use crate::effects::{Effects, may_drop};

/// Deletes the blocks that `cfg` does not reach. The function must not take a block's address.
pub fn remove_unreachable_blocks(editor: &mut FunctionEditor<'_>, cfg: &Cfg) {
    let blocks = editor.func().layout.blocks();
    let unreachable: Vec<_> = blocks.filter(|&block| !cfg.reaches(block)).collect();
    unreachable.into_iter().for_each(|block| editor.remove_block(block));
}

/// Deletes unreachable blocks, and the instructions and block parameters that no effect depends on,
/// cycles included. It leaves a function that takes a block's address alone.
pub fn remove_dead_code(editor: &mut FunctionEditor<'_>) {
    let cfg = Cfg::of(editor.body());
    DeadCode::find(editor.symbols(), editor.body(), &cfg).remove(editor, &cfg);
}

/// What [`remove_dead_code`] would delete.
#[derive(Debug)]
pub struct DeadCode {
    live: Live,
    insts: Vec<Inst>,
    blocks_with_dead_params: Vec<Block>,
    has_unreachable: bool,
}

/// The values that something needs, and those of them whose own needs are yet to be marked.
#[derive(Debug)]
struct Live {
    is_marked: Vec<bool>,
    pending: Vec<Value>,
}

impl Live {
    fn contains(&self, value: Value) -> bool {
        self.is_marked[value.index()]
    }

    fn mark(&mut self, value: Value) {
        if !std::mem::replace(&mut self.is_marked[value.index()], true) {
            self.pending.push(value);
        }
    }
}

impl DeadCode {
    /// Finds it. `cfg` is the graph of `body`.
    pub fn find(symbols: &Symbols, body: &Body, cfg: &Cfg) -> Self {
        let func = body.func();
        // Asking for the class of every load would be slow, and nearly all are used.
        let mut loads = Vec::new();
        let dfg = &func.dfg;
        let count = dfg.num_values();
        let mut live = Live { is_marked: vec![false; count], pending: Vec::with_capacity(count) };
        let mut insts = Vec::with_capacity(dfg.num_insts());
        let mut has_unreachable = false;
        for block in func.layout.blocks() {
            has_unreachable |= !cfg.reaches(block);
            for inst in func.layout.block_insts(block) {
                if dfg.insts[inst].opcode() == Opcode::GetExceptionHandlerAddress {
                    live.is_marked.fill(true);
                    return Self {
                        live,
                        insts: vec![],
                        blocks_with_dead_params: vec![],
                        has_unreachable: false,
                    };
                } else if !cfg.reaches(block) {
                } else if let effects = Effects::of(func, inst)
                    && (Effects::READS | Effects::PINNED).contains(effects)
                {
                    insts.push(inst);
                    loads.extend((effects == Effects::READS).then_some(inst));
                } else {
                    match dfg.insts[inst] {
                        // What an edge passes is needed only if its parameter is.
                        InstructionData::Jump { .. } => {}
                        InstructionData::Brif { arg, .. }
                        | InstructionData::BranchTable { arg, .. } => live.mark(arg),
                        _ => for_each_operand(func, inst, |value| live.mark(value)),
                    }
                }
            }
        }
        // The arguments of a block's edges, one row an edge, decoded when a parameter first needs them.
        let mut rows = vec![None; cfg.order().len()];
        let mut args = Vec::new();
        loop {
            let Some(value) = live.pending.pop() else {
                let Some(load) = loads.pop() else { break };
                let result = dfg.first_result(load);
                if !live.contains(result) && !may_drop(symbols, body, load) {
                    live.mark(result);
                }
                continue;
            };
            if dfg.value_is_alias(value) {
                live.mark(dfg.resolve_aliases(value));
                continue;
            }
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => for_each_operand(func, inst, |it| live.mark(it)),
                ValueDef::Param(block, position) => {
                    let preds = cfg.preds(block);
                    let width = dfg.num_block_params(block);
                    let start = *rows[cfg.rank(block) as usize].get_or_insert_with(|| {
                        preds.iter().for_each(|edge| args.extend(edge.each_arg(func)));
                        args.len() - preds.len() * width
                    });
                    let column = (0..preds.len()).map(|row| args[start + row * width + position]);
                    column.filter_map(|arg| arg.as_value()).for_each(|arg| live.mark(arg));
                }
                ValueDef::Union(..) => unreachable!("only Cranelift's own optimizer makes unions"),
            }
        }
        insts.retain(|&inst| !dfg.inst_results(inst).iter().any(|&result| live.contains(result)));
        let has_dead_param =
            |block: &Block| dfg.block_params(*block).iter().any(|&param| !live.contains(param));
        let blocks_with_dead_params: Vec<_> =
            cfg.order().iter().skip(1).copied().filter(has_dead_param).collect();
        Self { live, insts, blocks_with_dead_params, has_unreachable }
    }

    /// Whether there is nothing to delete.
    pub fn is_empty(&self) -> bool {
        !self.has_unreachable && self.insts.is_empty() && self.blocks_with_dead_params.is_empty()
    }

    /// How many instructions of reachable blocks are dead.
    pub fn inst_count(&self) -> usize {
        self.insts.len()
    }

    /// Whether some effect depends on `value`.
    pub fn is_live(&self, value: Value) -> bool {
        self.live.contains(value)
    }

    /// Deletes it. `cfg` stays true.
    pub fn remove(&self, editor: &mut FunctionEditor<'_>, cfg: &Cfg) {
        if self.has_unreachable {
            remove_unreachable_blocks(editor, cfg);
        }
        self.insts.iter().for_each(|&inst| editor.remove_inst(inst));
        for &block in &self.blocks_with_dead_params {
            retain_params(editor, cfg, block, |param| self.live.contains(param));
        }
    }
}

/// Detaches the parameters of `block` that `keep` refuses, along with their arguments.
pub fn retain_params(
    editor: &mut FunctionEditor<'_>,
    cfg: &Cfg,
    block: Block,
    keep: impl Fn(Value) -> bool,
) {
    let params = SmallVec::<[Value; 8]>::from_slice(editor.func().dfg.block_params(block));
    let kept: SmallVec<[bool; 8]> = params.iter().map(|&param| keep(param)).collect();
    editor.func_mut().dfg.detach_block_params(block);
    for (&param, &is_kept) in params.iter().zip(&kept) {
        match is_kept {
            true => editor.func_mut().dfg.attach_block_param(block, param),
            false => editor.delete_value(param),
        }
    }
    cfg.preds(block).iter().for_each(|edge| edge.retain_args(editor.func_mut(), &kept));
}

/// Replaces each parameter of `block` for which `replacement` gives a value, and drops its arguments.
pub fn replace_params(
    editor: &mut FunctionEditor<'_>,
    cfg: &Cfg,
    block: Block,
    replacement: impl Fn(Value) -> Option<Value>,
) {
    let params = editor.func().dfg.block_params(block).iter();
    let pairs: SmallVec<[_; 8]> =
        params.filter_map(|&param| Some((param, replacement(param)?))).collect();
    if !pairs.is_empty() {
        retain_params(editor, cfg, block, |param| replacement(param).is_none());
        let dfg = &mut editor.func_mut().dfg;
        pairs.into_iter().for_each(|(param, value)| dfg.change_to_alias(param, value));
    }
}
