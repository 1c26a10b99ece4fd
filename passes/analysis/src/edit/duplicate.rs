//! Copies of blocks, for some of the edges that enter them.
//!
//! A copy has its own parameters and results. Until [`Duplicates::finish`], uses in other blocks still
//! name the original's values, which then stand for whichever of the two ran last.

use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{SsaBuilder, remove_unreachable_blocks};
use crate::control::{Cfg, Edge, destinations};
use crate::operands::{defining_block, for_each_resolved_operand, map_operands};

/// Smaller functions cannot make the repair of SSA form slow, whatever their shape.
const FEW_BLOCKS: usize = 4096;

/// A value of a block that was copied.
#[derive(Debug)]
struct Variable {
    /// The original and then each copy, with their blocks.
    versions: SmallVec<[(Block, Value); 3]>,
    /// The other blocks that use it.
    users: SmallVec<[Block; 4]>,
}

/// A batch of copies in one function, which must have no hidden edges.
#[derive(Debug, Default)]
pub struct Duplicates {
    variables: Vec<Variable>,
    variable_of: SecondaryMap<Value, Option<u32>>,
}

impl Duplicates {
    /// Whether a batch would take time in proportion to the function.
    pub fn are_cheap(cfg: &Cfg) -> bool {
        cfg.order().len() < FEW_BLOCKS || SsaBuilder::if_cheap(cfg).is_some()
    }

    /// Whether `block` has at most `limit` instructions before its terminator, and all may be copied.
    pub fn can_copy(func: &Function, block: Block, limit: usize) -> bool {
        func.layout.block_insts(block).enumerate().all(|(position, inst)| {
            let opcode = func.dfg.insts[inst].opcode();
            position <= limit && !opcode.is_call() && opcode != Opcode::SequencePoint
        })
    }

    /// Sends `edges` to a new copy of `block`. With `taken`, which a `br_table` needs, the copy
    /// jumps along that edge of the original. Gives the copy.
    pub fn copy(
        &mut self,
        editor: &mut FunctionEditor<'_>,
        block: Block,
        edges: &[Edge],
        taken: Option<u32>,
    ) -> Block {
        let func = editor.func_mut();
        debug_assert!(edges.iter().all(|edge| edge.to(func) == block));
        let copy = func.dfg.make_block();
        func.layout.insert_block_after(copy, edges[0].from);
        if func.layout.is_cold(block) {
            func.layout.set_cold(copy);
        }
        let mut pairs = SmallVec::<[(Value, Value); 16]>::new();
        for param in SmallVec::<[Value; 8]>::from_slice(func.dfg.block_params(block)) {
            let ty = func.dfg.value_type(param);
            pairs.push((param, func.dfg.append_block_param(copy, ty)));
        }
        self.record(block, copy, &pairs);
        for inst in func.layout.block_insts(block).collect::<SmallVec<[Inst; 16]>>() {
            let new = editor.copy_inst(inst);
            let func = editor.func_mut();
            if let Some(index) = taken.filter(|_| func.dfg.insts[inst].opcode().is_terminator()) {
                let edge = destinations(func, inst)[index as usize];
                let destination = edge.deep_clone(&mut func.dfg.value_lists);
                func.dfg.insts[new] = InstructionData::Jump { opcode: Opcode::Jump, destination };
            }
            func.layout.append_inst(new, copy);
            map_operands(func, new, |value| self.version_in(copy, value));
            let start = pairs.len();
            let [old, new] = [inst, new].map(|inst| func.dfg.inst_results(inst).iter().copied());
            pairs.extend(old.zip(new));
            self.record(block, copy, &pairs[start..]);
        }
        let func = editor.func_mut();
        edges.iter().for_each(|edge| edge.redirect(func, copy, &edge.args(func)));
        pairs.into_iter().for_each(|(old, new)| editor.copy_value(old, new));
        copy
    }

    /// Says that `version`, in code that stands for the original's, is what `original` would have been.
    pub fn add_version(
        &mut self,
        editor: &mut FunctionEditor<'_>,
        original: Value,
        version: Value,
    ) {
        let [block, copy] = [original, version].map(|value| defining_block(editor.func(), value));
        self.record(block, copy, &[(original, version)]);
        editor.copy_value(original, version);
    }

    fn record(&mut self, block: Block, copy: Block, pairs: &[(Value, Value)]) {
        for &(old, new) in pairs {
            let index = *self.variable_of[old].get_or_insert_with(|| {
                let versions = SmallVec::from_slice(&[(block, old)]);
                self.variables.push(Variable { versions, users: SmallVec::new() });
                self.variables.len() as u32 - 1
            });
            self.variables[index as usize].versions.push((copy, new));
        }
    }

    /// What stands for `value` in the newest copy.
    fn version_in(&self, copy: Block, value: Value) -> Value {
        let newest =
            self.variable_of[value].and_then(|i| self.variables[i as usize].versions.last());
        newest.filter(|&&(block, _)| block == copy).map_or(value, |&(_, version)| version)
    }

    /// Restores SSA form, and deletes the blocks that are no longer reached.
    pub fn finish(mut self, editor: &mut FunctionEditor<'_>) {
        let cfg = Cfg::of(editor.body());
        let uses = self.find_uses(editor.func(), &cfg);
        if !uses.is_empty() {
            let mut ssa = SsaBuilder::new(&cfg);
            let mut reaching = FxHashMap::default();
            for variable in self.variables.iter().filter(|variable| !variable.users.is_empty()) {
                let original = variable.versions[0].1;
                ssa.start(variable.versions.iter().copied());
                for &user in &variable.users {
                    let value = ssa.value_before(editor.func_mut(), user, original);
                    reaching.insert((user, original), value);
                }
                for param in ssa.finish(editor.func_mut(), original) {
                    editor.copy_value(original, param);
                }
            }
            for (block, inst) in uses {
                let reach = |value| reaching.get(&(block, value)).copied().unwrap_or(value);
                map_operands(editor.func_mut(), inst, reach);
            }
        }
        remove_unreachable_blocks(editor, &cfg);
    }

    /// The instructions that use a copied value outside its block.
    fn find_uses(&mut self, func: &Function, cfg: &Cfg) -> Vec<(Block, Inst)> {
        let mut uses = Vec::new();
        for &block in cfg.order() {
            for inst in func.layout.block_insts(block) {
                for_each_resolved_operand(func, inst, |value| {
                    let Some(index) = self.variable_of[value] else { return };
                    let variable = &mut self.variables[index as usize];
                    if variable.versions[0].0 == block {
                        return;
                    }
                    if variable.users.last() != Some(&block) {
                        variable.users.push(block);
                    }
                    if uses.last() != Some(&(block, inst)) {
                        uses.push((block, inst));
                    }
                });
            }
        }
        uses
    }
}
