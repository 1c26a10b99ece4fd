//! One function: its blocks, its values, and its accesses to memory.
//!
//! Blocks are laid out in the order written and filled from the entry outward, so that a value is
//! defined before its uses. A phi is a block parameter.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use clipo::ir::TypeTag;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I64, I128};
use cranelift_codegen::ir::{
    Block, DataFlowGraph, ExternalName, FuncRef, Function, GlobalValue, GlobalValueData, Inst,
    InstBuilder, MemFlagsData, SigRef, Signature, StackSlot, StackSlotData, StackSlotKind, Type,
    Value,
};

use super::call::Header;
use super::operand::{Base, Operand};
use super::tokens::Tokens;
use super::types::Ty;
use super::{Program, Statement};

/// A block of the input.
pub(super) struct Source<'t> {
    pub(super) block: Block,
    /// For each phi, its type and its value from each predecessor.
    pub(super) phis: Vec<(Type, HashMap<&'t str, Operand<'t>>)>,
    pub(super) is_reached: bool,
    statements: Vec<Statement<'t>>,
}

pub(super) struct Lowering<'a, 't> {
    pub(super) program: &'a Program<'t>,
    pub(super) cursor: FuncCursor<'a>,
    pub(super) sources: HashMap<&'t str, Source<'t>>,
    /// The label of the block being filled.
    pub(super) label: &'t str,
    /// Blocks that a branch has reached, and that are still empty.
    pub(super) waiting: Vec<&'t str>,
    pub(super) va_area: Option<Value>,
    pub(super) signatures: HashMap<Signature, SigRef>,
    pub(super) callees: HashMap<(&'t str, SigRef), FuncRef>,
    data: HashMap<&'t str, GlobalValue>,
    locals: HashMap<&'t str, Operand<'t>>,
    tags: Vec<(Inst, TypeTag)>,
}

pub(super) fn lower<'t>(
    program: &Program<'t>,
    header: &Header<'t>,
    body: &[Statement<'t>],
) -> Result<(Function, Vec<(Inst, TypeTag)>)> {
    let mut func = Function::new();
    let mut lowering = Lowering {
        program,
        cursor: FuncCursor::new(&mut func),
        sources: HashMap::new(),
        label: "",
        waiting: Vec::new(),
        va_area: None,
        signatures: HashMap::new(),
        callees: HashMap::new(),
        data: HashMap::new(),
        locals: HashMap::new(),
        tags: Vec::new(),
    };
    lowering.enter(header);
    lowering.split_into_blocks(body)?;
    lowering.fill_blocks()?;
    let tags = lowering.tags;
    Ok((func, tags))
}

/// Stands for the label of the entry block, which is seldom written. Phis call it by a name that no
/// other block has.
pub(super) const ENTRY: &str = "";

impl<'t> Lowering<'_, 't> {
    fn enter(&mut self, header: &Header<'t>) {
        let entry = self.start_block(ENTRY);
        self.cursor.func.signature = header.signature.clone();
        for (param, &name) in header.signature.params.iter().zip(&header.params) {
            let value = self.cursor.func.dfg.append_block_param(entry, param.value_type);
            match name {
                "..." => self.va_area = Some(value),
                _ => drop(self.locals.insert(name, Base::Value(value).into())),
            }
        }
    }

    fn start_block(&mut self, label: &'t str) -> Block {
        let block = self.cursor.func.dfg.make_block();
        self.cursor.func.layout.append_block(block);
        let source = Source { block, phis: Vec::new(), is_reached: false, statements: Vec::new() };
        self.sources.insert(label, source);
        self.label = label;
        block
    }

    fn split_into_blocks(&mut self, body: &[Statement<'t>]) -> Result<()> {
        let named_entry = body.first().filter(|first| !first.is_indented());
        for statement in &body[usize::from(named_entry.is_some())..] {
            if statement.is_indented() {
                statement.read(|tokens| self.add_to_block(*statement, tokens))?;
            } else {
                self.start_block(Tokens::new(statement.text).next());
            }
        }
        Ok(())
    }

    fn add_to_block(&mut self, statement: Statement<'t>, tokens: &mut Tokens<'t>) -> Result<()> {
        let source = self.sources.get_mut(self.label).context("no block")?;
        let result = tokens.next();
        if !(tokens.eat("=") && tokens.eat("phi")) {
            source.statements.push(statement);
            return Ok(());
        }
        let ty = self.program.types.parse(tokens)?;
        let mut incoming = HashMap::new();
        while tokens.eat("[") {
            let operand = self.program.operand(tokens, &ty)?;
            tokens.expect(",")?;
            incoming.insert(tokens.next().trim_start_matches('%'), operand);
            tokens.expect("]")?;
            tokens.eat(",");
        }
        source.phis.push((ty.clif()?, incoming));
        let param = self.cursor.func.dfg.append_block_param(source.block, ty.clif()?);
        self.locals.insert(result, Base::Value(param).into());
        Ok(())
    }

    fn fill_blocks(&mut self) -> Result<()> {
        self.waiting.push(ENTRY);
        while let Some(label) = self.waiting.pop() {
            let source = self.sources.get_mut(label).context("no block")?;
            self.label = label;
            source.is_reached = true;
            self.cursor.goto_bottom(source.block);
            for statement in std::mem::take(&mut source.statements) {
                statement.read(|tokens| self.instruction(tokens))?;
            }
        }
        for source in self.sources.values().filter(|source| !source.is_reached) {
            self.cursor.func.layout.remove_block(source.block);
        }
        Ok(())
    }

    fn instruction(&mut self, tokens: &mut Tokens<'t>) -> Result<()> {
        let result = tokens.peek().starts_with('%').then(|| tokens.next());
        tokens.eat("=");
        tokens.skip_hints();
        let opcode = tokens.next();
        tokens.skip_hints();
        let value = |value: Value| Some(Base::Value(value).into());
        let operand = match opcode {
            "alloca" => Some(self.alloca(tokens)?),
            "getelementptr" => Some(self.element(tokens)?),
            "load" | "store" => self.access(opcode, tokens)?.and_then(value),
            "call" => self.call(tokens)?.and_then(value),
            "ret" | "br" | "switch" | "unreachable" => {
                self.terminator(opcode, tokens).map(|()| None)?
            }
            _ => value(self.arithmetic(opcode, tokens)?),
        };
        if let Some(name) = result {
            self.locals.insert(name, operand.context("there is no result to name")?);
        }
        Ok(())
    }

    fn alloca(&mut self, tokens: &mut Tokens<'t>) -> Result<Operand<'t>> {
        ensure!(self.label == ENTRY, "an `alloca` outside the entry block is not supported");
        let ty = self.program.types.parse(tokens)?;
        let align = tokens.final_alignment()?.max(ty.align());
        Ok(Base::Slot(self.slot(ty.size(), align)?).into())
    }

    pub(super) fn slot(&mut self, size: u64, align: u64) -> Result<StackSlot> {
        let data =
            StackSlotData::new(StackSlotKind::ExplicitSlot, size.try_into()?, align.ilog2() as u8);
        Ok(self.cursor.func.create_sized_stack_slot(data))
    }

    fn element(&mut self, tokens: &mut Tokens<'t>) -> Result<Operand<'t>> {
        let (address, indices) = self.program.element_address(tokens)?;
        let mut address = self.resolve(address)?;
        for scaled in indices {
            let base = self.value(I64, address.base.into())?;
            let mut index = self.value(scaled.ty.clif()?, scaled.index)?;
            if scaled.ty != Ty::Scalar(I64) {
                index = self.cursor.ins().sextend(I64, index);
            }
            if scaled.stride != 1 {
                index = self.cursor.ins().imul_imm_s(index, scaled.stride as i64);
            }
            address.base = Base::Value(self.cursor.ins().iadd(base, index));
        }
        Ok(address)
    }

    fn access(&mut self, opcode: &str, tokens: &mut Tokens<'t>) -> Result<Option<Value>> {
        let is_atomic = tokens.eat("atomic");
        let flags = MemFlagsData::new();
        let flags = if tokens.eat("volatile") { flags } else { flags.with_notrap() };
        let ty = self.program.types.parse(tokens)?;
        let stored = (opcode == "store").then(|| self.next_value(tokens, &ty)).transpose()?;
        tokens.expect(",")?;
        let address = self.resolve(self.program.typed_operand(tokens)?.1)?;
        let (address, offset) = match i32::try_from(address.offset) {
            Ok(offset) if !is_atomic => (self.value(I64, address.base.into())?, offset),
            _ => (self.value(I64, address)?, 0),
        };
        let ins = self.cursor.ins();
        let loaded = |value, dfg: &DataFlowGraph| dfg.value_def(value).unwrap_inst();
        let inst = match (stored, is_atomic) {
            (None, false) => {
                loaded(ins.load(ty.clif()?, flags, address, offset), &self.cursor.func.dfg)
            }
            (None, true) => {
                loaded(ins.atomic_load(ty.clif()?, flags, address), &self.cursor.func.dfg)
            }
            (Some(value), false) => ins.store(flags, value, address, offset),
            (Some(value), true) => ins.atomic_store(flags, value, address),
        };
        self.tags.extend(self.program.metadata.type_tag(tokens)?.map(|tag| (inst, tag)));
        Ok(self.cursor.func.dfg.inst_results(inst).first().copied())
    }

    /// Reads an operand of type `ty`, and computes it.
    pub(super) fn next_value(&mut self, tokens: &mut Tokens<'t>, ty: &Ty) -> Result<Value> {
        self.value(ty.clif()?, self.program.operand(tokens, ty)?)
    }

    /// Reads a type and an operand, and computes it.
    pub(super) fn next_typed(&mut self, tokens: &mut Tokens<'t>) -> Result<(Ty, Value)> {
        let ty = self.program.types.parse(tokens)?;
        let value = self.next_value(tokens, &ty)?;
        Ok((ty, value))
    }

    fn resolve(&self, operand: Operand<'t>) -> Result<Operand<'t>> {
        let Base::Local(name) = operand.base else { return Ok(operand) };
        let known = self.locals.get(name).with_context(|| format!("{name} is not defined"))?;
        Ok(Operand { base: known.base, offset: known.offset.wrapping_add(operand.offset) })
    }

    pub(super) fn value(&mut self, ty: Type, operand: Operand<'t>) -> Result<Value> {
        let Operand { base, offset } = self.resolve(operand)?;
        let base = match base {
            Base::Bits(bits) => return Ok(self.constant(ty, bits + i128::from(offset))),
            Base::Slot(slot) => {
                let size = self.cursor.func.sized_stack_slots[slot].size;
                if (0..size.into()).contains(&offset) {
                    return Ok(self.cursor.ins().stack_addr(I64, slot, offset as i32));
                }
                self.cursor.ins().stack_addr(I64, slot, 0)
            }
            Base::Global(name) => self.address_of(name)?,
            Base::Value(value) => value,
            Base::Local(name) => bail!("{name} is not defined"),
        };
        Ok(if offset == 0 { base } else { self.cursor.ins().iadd_imm_s(base, offset) })
    }

    pub(super) fn constant(&mut self, ty: Type, bits: i128) -> Value {
        match ty {
            F32 => self.cursor.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.cursor.ins().f64const(Ieee64::with_bits(bits as u64)),
            I128 => {
                let [low, high] = [bits, bits >> 64].map(|half| self.constant(I64, half));
                self.cursor.ins().iconcat(low, high)
            }
            _ => self.cursor.ins().iconst(ty, (bits & ((1 << ty.bits()) - 1)) as i64),
        }
    }

    fn address_of(&mut self, name: &'t str) -> Result<Value> {
        let global = self.program.global(name)?;
        if global.is_function {
            let signature =
                global.declaration.read(|tokens| self.program.header(tokens))?.signature;
            let callee = self.callee(name, signature);
            return Ok(self.cursor.ins().func_addr(I64, callee));
        }
        let data = *self.data.entry(name).or_insert_with(|| {
            self.cursor.func.create_global_value(GlobalValueData::Symbol {
                name: ExternalName::testcase(name),
                offset: 0.into(),
                colocated: global.is_defined,
                tls: false,
            })
        });
        Ok(self.cursor.ins().symbol_value(I64, data))
    }
}
