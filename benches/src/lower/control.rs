//! The instructions that end a block.

use anyhow::{Context, Result, bail};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, InstBuilder, JumpTableData, TrapCode, Value,
};

use super::function::{ENTRY, Lowering};
use super::operand::Base;
use super::tokens::Tokens;

/// A `switch` becomes a table if it has this many cases, and fills this part of their range.
const MIN_CASES: usize = 4;
const MAX_ENTRIES_PER_CASE: i128 = 4;

impl<'t> Lowering<'_, 't> {
    pub(super) fn terminator(&mut self, opcode: &str, tokens: &mut Tokens<'t>) -> Result<()> {
        match opcode {
            "ret" if tokens.eat("void") => drop(self.cursor.ins().return_(&[])),
            "ret" => {
                let (_, result) = self.next_typed(tokens)?;
                self.cursor.ins().return_(&[result]);
            }
            "br" if tokens.peek() == "label" => self.jump(label(tokens)?)?,
            "br" => {
                let (_, condition) = self.next_typed(tokens)?;
                let (then, then_args) = self.edge(label(tokens)?)?;
                let (otherwise, otherwise_args) = self.edge(label(tokens)?)?;
                self.cursor.ins().brif(condition, then, &then_args, otherwise, &otherwise_args);
            }
            "switch" => self.switch(tokens)?,
            _ => drop(self.cursor.ins().trap(TrapCode::unwrap_user(1))),
        }
        Ok(())
    }

    fn jump(&mut self, label: &'t str) -> Result<()> {
        let (block, args) = self.edge(label)?;
        self.cursor.ins().jump(block, &args);
        Ok(())
    }

    /// The block of `label`, and what its phis get from the current block.
    fn edge(&mut self, label: &'t str) -> Result<(Block, Vec<BlockArg>)> {
        let target = self.sources.get_mut(label).with_context(|| format!("no block {label}"))?;
        if !std::mem::replace(&mut target.is_reached, true) {
            self.waiting.push(label);
        }
        let target = &self.sources[label];
        let operands = target.phis.iter().map(|(ty, incoming)| {
            let operand = match self.label {
                ENTRY => incoming.iter().find(|(from, _)| !self.sources.contains_key(*from)),
                here => incoming.get_key_value(here),
            };
            Some((*ty, *operand?.1))
        });
        let operands = operands.collect::<Option<Vec<_>>>().context("a phi lacks this edge")?;
        let block = target.block;
        let args = operands.into_iter().map(|(ty, operand)| Ok(self.value(ty, operand)?.into()));
        Ok((block, args.collect::<Result<_>>()?))
    }

    fn switch(&mut self, tokens: &mut Tokens<'t>) -> Result<()> {
        let (_, value) = self.next_typed(tokens)?;
        let default = label(tokens)?;
        tokens.expect("[")?;
        let mut cases = Vec::new();
        while !tokens.eat("]") {
            let Base::Bits(key) = self.program.typed_operand(tokens)?.1.base else {
                bail!("a case is not a number");
            };
            cases.push((key, label(tokens)?));
        }
        cases.sort_unstable();
        match cases.as_slice() {
            [(low, _), .., (high, _)]
                if cases.len() >= MIN_CASES
                    && high.saturating_sub(*low) < MAX_ENTRIES_PER_CASE * cases.len() as i128 =>
            {
                let mut labels = vec![default; (high - low + 1) as usize];
                cases.iter().for_each(|&(key, label)| labels[(key - low) as usize] = label);
                self.table(value, *low, &labels, default)
            }
            _ => self.comparisons(value, &cases, default),
        }
    }

    fn table(
        &mut self,
        value: Value,
        low: i128,
        labels: &[&'t str],
        default: &'t str,
    ) -> Result<()> {
        let ty = self.cursor.func.dfg.value_type(value);
        let mut index = value;
        if low != 0 {
            let low = self.constant(ty, low);
            index = self.cursor.ins().isub(value, low);
        }
        if ty.bits() < 32 {
            index = self.cursor.ins().uextend(I32, index);
        } else if ty.bits() > 32 {
            let beyond = self.constant(ty, labels.len() as i128);
            index = self.cursor.ins().umin(index, beyond);
            index = self.cursor.ins().ireduce(I32, index);
        }
        let mut calls = Vec::new();
        for &label in [default].iter().chain(labels) {
            let (block, args) = self.edge(label)?;
            calls.push(BlockCall::new(block, args, &mut self.cursor.func.dfg.value_lists));
        }
        let table = self.cursor.func.create_jump_table(JumpTableData::new(calls[0], &calls[1..]));
        self.cursor.ins().br_table(index, table);
        Ok(())
    }

    fn comparisons(
        &mut self,
        value: Value,
        cases: &[(i128, &'t str)],
        default: &'t str,
    ) -> Result<()> {
        for &(key, label) in cases {
            let key = self.constant(self.cursor.func.dfg.value_type(value), key);
            let is_equal = self.cursor.ins().icmp(IntCC::Equal, value, key);
            let (block, args) = self.edge(label)?;
            let here = self.cursor.current_block().context("no block")?;
            let next = self.cursor.func.dfg.make_block();
            self.cursor.func.layout.insert_block_after(next, here);
            self.cursor.ins().brif(is_equal, block, &args, next, &[]);
            self.cursor.goto_bottom(next);
        }
        self.jump(default)
    }
}

/// Reads `label %NAME`, after any comma.
fn label<'t>(tokens: &mut Tokens<'t>) -> Result<&'t str> {
    tokens.eat(",");
    tokens.expect("label")?;
    Ok(tokens.next().trim_start_matches('%'))
}
