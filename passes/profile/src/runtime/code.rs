//! Writes the small functions of the runtime, a statement at a time.

use clipo_ir::{Editor, FunctionEditor, Symbol};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, Function, Inst, InstBuilder, MemFlagsData, Signature, StackSlotData,
    StackSlotKind, Type, Value, types,
};
use cranelift_codegen::isa::CallConv;

use crate::format::WORD;

#[derive(Clone, Copy)]
pub(super) struct Abi {
    pub(super) pointer: Type,
    pub(super) convention: CallConv,
}

impl Abi {
    pub(super) fn signature(self, params: &[Type], results: &[Type]) -> Signature {
        // Some conventions have the caller extend an `int`.
        let param = |&ty: &Type| match ty {
            types::I32 if ty != self.pointer => AbiParam::new(ty).sext(),
            _ => AbiParam::new(ty),
        };
        let [params, returns] = [params, results].map(|types| types.iter().map(param).collect());
        Signature { params, returns, call_conv: self.convention }
    }

    pub(super) fn define(
        self,
        editor: &mut Editor<'_>,
        symbol: Symbol,
        params: &[Type],
        results: &[Type],
        build: impl FnOnce(&mut Code<'_>),
    ) {
        let signature = self.signature(params, results);
        editor
            .define_function(symbol, Function::with_name_signature(Default::default(), signature));
        let mut editor = editor.function(symbol).expect("it has just been defined");
        let block = new_block(editor.func_mut(), params);
        build(&mut Code { editor, abi: self, block });
    }
}

fn new_block(func: &mut Function, params: &[Type]) -> Block {
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    params.iter().for_each(|&ty| _ = func.dfg.append_block_param(block, ty));
    block
}

/// A function that is being written, at the end of `block`.
pub(super) struct Code<'m> {
    editor: FunctionEditor<'m>,
    abi: Abi,
    block: Block,
}

impl Code<'_> {
    pub(super) fn at(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(self.editor.func_mut()).at_bottom(self.block)
    }

    pub(super) fn pointer(&self) -> Type {
        self.abi.pointer
    }

    /// The function's first parameter.
    pub(super) fn param(&self) -> Value {
        self.editor.body().params()[0]
    }

    pub(super) fn int(&mut self, ty: Type, number: i64) -> Value {
        let mask = u64::MAX >> (64 - ty.bits());
        self.at().ins().iconst(ty, number & mask as i64)
    }

    pub(super) fn address(&mut self, data: Symbol) -> Value {
        let (pointer, global) = (self.pointer(), self.editor.import_symbol(data));
        self.at().ins().symbol_value(pointer, global)
    }

    pub(super) fn function_address(&mut self, function: Symbol, params: &[Type]) -> Value {
        let pointer = self.pointer();
        let function = self.editor.import_function(function, &self.abi.signature(params, &[]));
        self.at().ins().func_addr(pointer, function)
    }

    /// The address of a new slot of one word.
    pub(super) fn slot(&mut self) -> Value {
        let pointer = self.pointer();
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, WORD as u32, 3);
        let slot = self.editor.func_mut().create_sized_stack_slot(slot);
        self.at().ins().stack_addr(pointer, slot, 0)
    }

    pub(super) fn plus(&mut self, value: Value, number: i64) -> Value {
        let number = self.int(self.type_of(value), number);
        self.at().ins().iadd(value, number)
    }

    pub(super) fn equals(&mut self, value: Value, number: i64) -> Value {
        let number = self.int(self.type_of(value), number);
        self.at().ins().icmp(IntCC::Equal, value, number)
    }

    /// `value`, cut off or extended with zeros to `ty`.
    pub(super) fn resize(&mut self, value: Value, ty: Type) -> Value {
        match self.type_of(value).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Less => self.at().ins().uextend(ty, value),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.at().ins().ireduce(ty, value),
        }
    }

    /// Sets the byte at `offset` in `object`, and says whether it was clear.
    pub(super) fn raise_flag(&mut self, object: Value, offset: i32) -> Value {
        let old = self.at().ins().load(types::I8, MemFlagsData::trusted(), object, offset);
        let was_clear = self.equals(old, 0);
        self.when(was_clear, |code| {
            code.at().ins().store(MemFlagsData::trusted(), was_clear, object, offset);
        });
        was_clear
    }

    /// Calls a function that has one result.
    pub(super) fn call(&mut self, callee: Symbol, args: &[Value], result: Type) -> Value {
        let call = self.call_with_results(callee, args, &[result]);
        self.editor.func().dfg.first_result(call)
    }

    /// Calls a function that has none.
    pub(super) fn run(&mut self, callee: Symbol, args: &[Value]) {
        self.call_with_results(callee, args, &[]);
    }

    fn call_with_results(&mut self, callee: Symbol, args: &[Value], results: &[Type]) -> Inst {
        let params: Vec<_> = args.iter().map(|&arg| self.type_of(arg)).collect();
        let callee = self.editor.import_function(callee, &self.abi.signature(&params, results));
        self.at().ins().call(callee, args)
    }

    pub(super) fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let rest = self.branch(condition);
        then(self);
        self.at().ins().jump(rest, &[]);
        self.block = rest;
    }

    /// If `condition` is zero, does `last` and returns `results`.
    pub(super) fn leave_unless(
        &mut self,
        condition: Value,
        results: &[Value],
        last: impl FnOnce(&mut Self),
    ) {
        let exit = self.branch(condition);
        let rest = std::mem::replace(&mut self.block, exit);
        last(self);
        self.at().ins().return_(results);
        self.block = rest;
    }

    pub(super) fn return_unless(&mut self, condition: Value, results: &[Value]) {
        self.leave_unless(condition, results, |_| {});
    }

    /// A loop over some variables, which ends when the first is `end`. `step` gives their next values,
    /// and the result is their last.
    pub(super) fn until<const N: usize>(
        &mut self,
        end: Value,
        first: [Value; N],
        step: impl FnOnce(&mut Self, [Value; N]) -> [Value; N],
    ) -> [Value; N] {
        let types = first.map(|value| self.type_of(value));
        let header = new_block(self.editor.func_mut(), &types);
        self.at().ins().jump(header, &first.map(BlockArg::from));
        self.block = header;
        let variables: [Value; N] =
            std::array::from_fn(|position| self.editor.func().dfg.block_params(header)[position]);
        let goes_on = self.at().ins().icmp(IntCC::NotEqual, variables[0], end);
        let exit = self.branch(goes_on);
        let next = step(self, variables);
        self.at().ins().jump(header, &next.map(BlockArg::from));
        self.block = exit;
        variables
    }

    /// Goes on where `condition` holds, and gives the block for where it does not.
    fn branch(&mut self, condition: Value) -> Block {
        let [then, otherwise] = [(); 2].map(|()| new_block(self.editor.func_mut(), &[]));
        self.at().ins().brif(condition, then, &[], otherwise, &[]);
        self.block = then;
        otherwise
    }

    fn type_of(&self, value: Value) -> Type {
        self.editor.func().dfg.value_type(value)
    }
}
