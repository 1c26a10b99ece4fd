//! Folds branches and conditional traps, ends blocks where control stops, and deletes what that cuts off.

use clipo_analysis::{Cfg, destinations, remove_unreachable_blocks};
use clipo_ir::FunctionEditor;
use clipo_manager::{MAX_BLOCKS, Notes};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    BlockCall, Inst, InstBuilder, InstructionData, JumpTableData, Opcode, TrapCode,
};

use super::Rewriter;
use crate::flow::{Action, Step};

/// The code of a trap that no execution reaches.
const UNREACHABLE: TrapCode = TrapCode::unwrap_user(1);

/// Replaces the body of a function that is never called with a trap.
pub(crate) fn make_unreachable(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let Some(first) = editor.body().insts().next() else { return };
    let describe = || "nothing calls it, so its body is now a trap".to_owned();
    if editor.func().dfg.insts[first].opcode() != Opcode::Trap
        && notes.rewrite("functions never called", editor.symbol(), None, describe)
    {
        end_before(editor, first, UNREACHABLE);
        remove_unreachable_blocks(editor, &Cfg::of(editor.body()));
    }
}

/// Puts a trap in place of `inst` and the rest of its block.
fn end_before(editor: &mut FunctionEditor<'_>, inst: Inst, code: TrapCode) {
    let trap = editor.before(inst).ins().trap(code);
    while let Some(next) = editor.func().layout.next_inst(trap) {
        editor.remove_inst(next);
    }
}

impl Rewriter<'_, '_> {
    pub(super) fn rewrite_control(&mut self) {
        let steps = self.flow.steps.values().as_slice();
        let mut has_cut = false;
        let mut groups = steps.chunk_by(|a, b| a.inst == b.inst).peekable();
        while let Some(group) = groups.next() {
            let first = &group[0];
            let last = &group[group.len() - 1];
            let is_passed = last.is_live && groups.peek().is_some_and(|next| next[0].is_live);
            match (first.action, last.action) {
                _ if !first.is_live => {}
                (_, Action::Goto { .. }) if group.iter().all(|step| step.is_live) => {}
                (_, Action::Goto { .. }) => has_cut |= self.fold_branch(group),
                _ if !self.is_present(first.inst) || self.opcode(first.inst).is_terminator() => {}
                _ if !is_passed => has_cut |= self.stop_at(group),
                _ => self.fold_trap(group),
            }
        }
        let layout = &self.editor.func().layout;
        if !has_cut && layout.blocks().count() == self.flow.block_count {
            return;
        }
        // After a cut the dead blocks may use deleted values, so bisection cannot keep them.
        let cfg = Cfg::of(self.editor.body());
        let dead = layout.blocks().count() - cfg.order().len();
        let describe = || format!("{dead} blocks have no path from the entry");
        if has_cut
            || self.notes.rewrite("unreachable regions", self.editor.symbol(), None, describe)
        {
            self.has_changed_uses = true;
            self.notes.count("blocks deleted", dead as u64);
            remove_unreachable_blocks(self.editor, &cfg);
        }
    }

    /// Whether the conditional trap of these steps fires, if it is one and that is settled.
    fn fires(&self, group: &[Step]) -> Option<bool> {
        group.iter().find_map(|step| match step.action {
            Action::Require(truth) => Some(self.flow.fact(step.operands[0]).truth()? != truth),
            _ => None,
        })
    }

    fn fold_trap(&mut self, group: &[Step]) {
        let inst = group[0].inst;
        if self.fires(group) == Some(false)
            && self.may("traps folded", inst, || "this never traps".to_owned())
        {
            self.editor.remove_inst(inst);
        }
    }

    /// Ends the block at an instruction that control does not pass.
    fn stop_at(&mut self, group: &[Step]) -> bool {
        let inst = group[0].inst;
        let func = self.editor.func();
        let (cut, code) = match (func.dfg.insts[inst], func.layout.next_inst(inst)) {
            (InstructionData::CondTrap { code, .. }, _) if self.fires(group) == Some(true) => {
                (inst, code)
            }
            (_, Some(next)) if self.opcode(next) != Opcode::Trap => (next, UNREACHABLE),
            _ => return false,
        };
        let may_cut = self.may("dead ends", inst, || "control never passes this".to_owned());
        if may_cut {
            end_before(self.editor, cut, code);
        }
        may_cut
    }

    /// Rewrites a terminator of which some edge is never taken.
    fn fold_branch(&mut self, group: &[Step]) -> bool {
        let inst = group[0].inst;
        let func = self.editor.func();
        if !self.is_present(inst) {
            return false;
        }
        let edges = destinations(func, inst).to_vec();
        let mut is_taken = vec![false; edges.len()];
        for step in group {
            if let Action::Goto { edge, .. } = step.action {
                is_taken[edge as usize] = step.is_live;
            }
        }
        if self.opcode(inst).is_call() {
            return self.close_normal_return(inst, edges[edges.len() - 1]);
        }
        let pool = &func.dfg.value_lists;
        let same = |a: BlockCall, b: BlockCall| {
            a.block(pool) == b.block(pool) && a.args(pool).eq(b.args(pool))
        };
        let having = |wanted| edges.iter().zip(&is_taken).filter(move |(_, is)| **is == wanted);
        let Some((&kept, _)) = having(true).next_back() else {
            let may_cut = self.may("dead ends", inst, || "control never gets here".to_owned());
            if may_cut {
                end_before(self.editor, inst, UNREACHABLE);
            }
            return may_cut;
        };
        let target = kept.block(pool);
        if having(true).all(|(&edge, _)| same(edge, kept)) {
            if !self.may("branches folded", inst, || format!("this always goes to {target}")) {
                return false;
            }
            let dfg = &mut self.editor.func_mut().dfg;
            let destination = kept.deep_clone(&mut dfg.value_lists);
            dfg.insts[inst] = InstructionData::Jump { opcode: Opcode::Jump, destination };
            return true;
        }
        if having(false).all(|(&edge, _)| same(edge, kept))
            || !self.may("tables pruned", inst, || "some cases are never chosen".to_owned())
        {
            return false;
        }
        // Another instruction may share the table, so this one gets a new one.
        let dfg = &mut self.editor.func_mut().dfg;
        let chosen = edges.iter().zip(is_taken).map(|(&edge, is)| if is { edge } else { kept });
        let calls: Vec<_> = chosen.map(|edge| edge.deep_clone(&mut dfg.value_lists)).collect();
        let new = dfg.jump_tables.push(JumpTableData::new(calls[0], &calls[1..]));
        if let InstructionData::BranchTable { table, .. } = &mut dfg.insts[inst] {
            *table = new;
        }
        true
    }

    /// Sends the normal edge of a `try_call` that never returns to a trap.
    fn close_normal_return(&mut self, inst: Inst, edge: BlockCall) -> bool {
        let func = self.editor.func();
        let first = func.layout.first_inst(edge.block(&func.dfg.value_lists));
        let (Some(table), Some(first)) = (func.dfg.insts[inst].exception_table(), first) else {
            return false;
        };
        if self.opcode(first) == Opcode::Trap
            || func.dfg.num_blocks() >= MAX_BLOCKS
            || !self.may("dead ends", inst, || "this call never returns".to_owned())
        {
            return false;
        }
        let func = self.editor.func_mut();
        let end = func.dfg.make_block();
        func.layout.append_block(end);
        func.layout.set_cold(end);
        FuncCursor::new(func).at_bottom(end).ins().trap(UNREACHABLE);
        *func.dfg.exception_tables[table].normal_return_mut() = func.dfg.block_call(end, &[]);
        true
    }
}
