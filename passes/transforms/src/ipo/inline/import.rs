//! The translation of a callee's entities into the caller's.

use clipo_analysis::{Args, VECTOR_SHIFT, plain_flags, slots_aligned_by_place};
use clipo_ir::{Body, FunctionEditor};
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::instructions::InstructionMapper;
use cranelift_codegen::ir::{
    Block, BlockCall, Constant, DynamicStackSlot, ExceptionTable, ExceptionTableData,
    ExceptionTableItem, FuncRef, GlobalValue, GlobalValueData, Immediate, JumpTable, JumpTableData,
    MemFlags, SigRef, StackSlot, Value, ValueList,
};
use smallvec::SmallVec;

/// Maps what one inlined body names, and declares it in the caller when it is first met.
pub(super) struct Importer<'a, 'm> {
    pub(super) editor: &'a mut FunctionEditor<'m>,
    pub(super) callee: &'a Body,
    pub(super) values: SecondaryMap<Value, PackedOption<Value>>,
    pub(super) blocks: SecondaryMap<Block, PackedOption<Block>>,
    /// Where edges to the blocks that are not inlined go.
    pub(super) fallback: Option<Block>,
    slots: SecondaryMap<StackSlot, PackedOption<StackSlot>>,
    aligned_by_place: EntitySet<StackSlot>,
    functions: SecondaryMap<FuncRef, PackedOption<FuncRef>>,
}

impl<'a, 'm> Importer<'a, 'm> {
    pub(super) fn new(
        editor: &'a mut FunctionEditor<'m>,
        callee: &'a Body,
        fallback: Option<Block>,
    ) -> Self {
        let (mut values, mut blocks) = (SecondaryMap::new(), SecondaryMap::new());
        values.resize(callee.func().dfg.num_values());
        blocks.resize(callee.func().dfg.num_blocks());
        let (slots, functions) = Default::default();
        let aligned_by_place = slots_aligned_by_place(callee.func(), editor.symbols().target());
        Self { editor, callee, values, blocks, fallback, slots, aligned_by_place, functions }
    }
}

impl InstructionMapper for Importer<'_, '_> {
    fn map_value(&mut self, value: Value) -> Value {
        let value = self.callee.func().dfg.resolve_aliases(value);
        self.values[value].expect("in reverse postorder a definition comes before its uses")
    }

    fn map_value_list(&mut self, list: ValueList) -> ValueList {
        let values = list.as_slice(&self.callee.func().dfg.value_lists).iter();
        let values: SmallVec<[Value; 8]> = values.map(|&value| self.map_value(value)).collect();
        ValueList::from_slice(&values, &mut self.editor.func_mut().dfg.value_lists)
    }

    fn map_global_value(&mut self, global: GlobalValue) -> GlobalValue {
        match (self.callee.global_symbol(global), &self.callee.func().global_values[global]) {
            (Some(symbol), &GlobalValueData::Symbol { offset, colocated, tls, .. }) => {
                self.editor.import_symbol_as(symbol, offset.bits(), colocated, tls)
            }
            _ => unreachable!("a function that uses any other global value is not inlined"),
        }
    }

    fn map_jump_table(&mut self, table: JumpTable) -> JumpTable {
        let calls = self.callee.func().dfg.jump_tables[table].all_branches().iter();
        let calls: Vec<_> = calls.map(|&call| self.map_block_call(call)).collect();
        self.editor.func_mut().create_jump_table(JumpTableData::new(calls[0], &calls[1..]))
    }

    fn map_exception_table(&mut self, table: ExceptionTable) -> ExceptionTable {
        let table = &self.callee.func().dfg.exception_tables[table];
        let signature = self.map_sig_ref(table.signature());
        let normal = self.map_block_call(*table.normal_return());
        let items = table.items().map(|item| match item {
            ExceptionTableItem::Tag(tag, call) => {
                ExceptionTableItem::Tag(tag, self.map_block_call(call))
            }
            ExceptionTableItem::Default(call) => {
                ExceptionTableItem::Default(self.map_block_call(call))
            }
            ExceptionTableItem::Context(value) => {
                ExceptionTableItem::Context(self.map_value(value))
            }
        });
        let table = ExceptionTableData::new(signature, normal, items);
        self.editor.func_mut().dfg.exception_tables.push(table)
    }

    fn map_block_call(&mut self, call: BlockCall) -> BlockCall {
        let pool = &self.callee.func().dfg.value_lists;
        let (block, args): (_, Args) = match self.blocks[call.block(pool)].expand() {
            Some(block) => {
                (block, call.args(pool).map(|arg| arg.map_value(|it| self.map_value(it))).collect())
            }
            None => (self.fallback.expect("only a fast path has edges that leave it"), Args::new()),
        };
        BlockCall::new(block, args, &mut self.editor.func_mut().dfg.value_lists)
    }

    fn map_block(&mut self, _: Block) -> Block {
        unreachable!("a function that takes a block's address is not inlined")
    }

    fn map_func_ref(&mut self, func_ref: FuncRef) -> FuncRef {
        self.functions[func_ref].expand().unwrap_or_else(|| {
            let data = &self.callee.func().dfg.ext_funcs[func_ref];
            let (symbol, signature) =
                (self.callee.callee_symbol(func_ref), self.map_sig_ref(data.signature));
            let imported =
                self.editor.import_function_as(symbol, signature, data.colocated, data.patchable);
            self.functions[func_ref] = imported.into();
            imported
        })
    }

    fn map_sig_ref(&mut self, signature: SigRef) -> SigRef {
        self.editor.import_signature(&self.callee.func().dfg.signatures[signature])
    }

    fn map_stack_slot(&mut self, slot: StackSlot) -> StackSlot {
        self.slots[slot].expand().unwrap_or_else(|| {
            let mut data = self.callee.func().sized_stack_slots[slot].clone();
            if self.aligned_by_place.contains(slot) {
                data.align_shift = VECTOR_SHIFT;
            }
            let imported = self.editor.func_mut().create_sized_stack_slot(data);
            self.slots[slot] = imported.into();
            imported
        })
    }

    fn map_dynamic_stack_slot(&mut self, _: DynamicStackSlot) -> DynamicStackSlot {
        unreachable!("a function with dynamic vectors is not inlined")
    }

    fn map_constant(&mut self, constant: Constant) -> Constant {
        let data = self.callee.func().dfg.constants.get(constant).clone();
        self.editor.func_mut().dfg.constants.insert(data)
    }

    fn map_immediate(&mut self, immediate: Immediate) -> Immediate {
        let data = self.callee.func().dfg.immediates[immediate].clone();
        self.editor.func_mut().dfg.immediates.push(data)
    }

    /// `readonly` and `can_move` are promises about one call of the callee, so they are dropped.
    fn map_mem_flags(&mut self, flags: MemFlags) -> MemFlags {
        let (from, to) = (&self.callee.func().dfg, &mut self.editor.func_mut().dfg);
        let old = from.mem_flags[flags];
        let region = old
            .alias_region()
            .map(|region| to.alias_regions.insert(from.alias_regions[region].clone()));
        to.mem_flags.insert_unchecked(plain_flags(old).with_alias_region(region))
    }
}
