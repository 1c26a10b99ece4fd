//! The code that writes the counters to a file, in CLIF that needs only the C library.
//!
//! The first entry into the module registers the writer with `__cxa_atexit`. If that entry was `main`,
//! its return runs the writer at once by `__cxa_finalize`, which also takes it off the list: a JIT may
//! free the code long before the process exits.

use clipo_ir::{Body, DataObject, Editor, FunctionEditor, Linkage, Module, Name, Symbol};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    AbiParam, Block, Function, Inst, InstBuilder, MemFlagsData, Signature, StackSlotData,
    StackSlotKind, Type, Value, types,
};
use cranelift_codegen::isa::CallConv;

use crate::format::{Hash, WORD};
use crate::instrument::{count_flags, instrument};

const LIBRARY: [&str; 5] = ["__cxa_atexit", "__cxa_finalize", "fopen", "fwrite", "fclose"];
const OWN: [&str; 5] = ["counters", "state", "start", "finish", "write"];

/// A module cannot be instrumented, because it defines a name that the added code needs.
#[derive(Clone, Debug, thiserror::Error)]
#[error("it defines {0}, and the code that writes a profile needs that name")]
pub struct NameTaken(Name);

/// Makes `module` count, and write the profile to `path` when `main` or the function of a run line
/// returns, or else when the process exits. A relative path starts from where the program is then.
pub fn instrument_for_file(module: &mut Module, path: &[u8]) -> Result<(), NameTaken> {
    let own = OWN.map(|name| Name::text(&format!("__clipo_profile_{name}")));
    let library = LIBRARY.map(Name::text);
    let symbols = module.symbols();
    let is_taken = |name: &&Name| symbols.find(name).is_some_and(|it| !symbols.is_import(it));
    if let Some(name) = own.iter().chain(&library).find(is_taken) {
        return Err(NameTaken(name.clone()));
    }
    let has_run_line = |function| module.run_lines().iter().any(|line| line.function == function);
    let entries = symbols.functions().map(|it| (it, symbols.is_main(it) || has_run_line(it)));
    let mut entries: Vec<_> =
        entries.filter(|&(it, is_main)| is_main || symbols.is_visible_outside(it)).collect();
    // Such a function writes before its tail call, and the callee must not register the writer anew.
    if entries.iter().any(|&(it, is_main)| is_main && module.body(it).is_some_and(has_tail_call)) {
        entries.retain(|&(_, is_main)| is_main);
    }
    let convention = symbols.target().triple().map_or(CallConv::SystemV, CallConv::triple_default);
    let pointer = symbols.target().pointer_type();

    let own = own.map(|name| module.edit().declare(name));
    let [counters, state, start, finish, write] = own;
    instrument(module, counters);
    let size = module.symbols().data(counters).map_or(0, |data| data.size);
    let mut editor = module.edit();
    let [atexit, finalize, fopen, fwrite, fclose] = library.map(|name| editor.declare(name));
    let text = [&[0; MODE as usize][..], b"wb\0", path, b"\0"].concat();
    let mut data = DataObject::zeroed(text.len() as u64, 1);
    data.set_bytes(0, &text);
    editor.define_data(state, data);

    let abi = Abi { pointer, convention };
    abi.define(&mut editor, start, &[], &[types::I8], |code| code.start(state, write, atexit));
    abi.define(&mut editor, finish, &[types::I8], &[], |code| code.finish(state, finalize));
    abi.define(&mut editor, write, &[pointer], &[], |code| {
        code.write(counters, size, [fopen, fwrite, fclose])
    });
    own.into_iter().for_each(|symbol| editor.set_linkage(symbol, Linkage::Local));
    for (function, is_main) in entries {
        if let Some(editor) = editor.function(function) {
            abi.enter(editor, start, is_main.then_some(finish));
        }
    }
    Ok(())
}

fn has_tail_call(body: &Body) -> bool {
    let mut opcodes = body.insts().map(|inst| body.func().dfg.insts[inst].opcode());
    opcodes.any(|opcode| opcode.is_call() && opcode.is_return())
}

// The object `state` holds a byte that is set while the writer is registered, and then two strings.
const MODE: i64 = 1;
const PATH: i64 = MODE + 3;

#[derive(Clone, Copy)]
struct Abi {
    pointer: Type,
    convention: CallConv,
}

impl Abi {
    fn signature(self, params: &[Type], results: &[Type]) -> Signature {
        let [params, returns] =
            [params, results].map(|types| types.iter().copied().map(AbiParam::new).collect());
        Signature { params, returns, call_conv: self.convention }
    }

    fn define(
        self,
        editor: &mut Editor<'_>,
        symbol: Symbol,
        params: &[Type],
        results: &[Type],
        build: impl FnOnce(&mut Code<'_>),
    ) {
        editor.define_function(
            symbol,
            Function::with_name_signature(Default::default(), self.signature(params, results)),
        );
        let mut editor = editor.function(symbol).expect("it has just been defined");
        let block = new_block(editor.func_mut(), params);
        build(&mut Code { editor, abi: self, block });
    }

    /// Makes a function call `start` first, and hand its result to `finish` before it returns.
    fn enter(self, mut editor: FunctionEditor<'_>, start: Symbol, finish: Option<Symbol>) {
        let insts: Vec<Inst> = editor.body().insts().collect();
        let start = editor.import_function(start, &self.signature(&[], &[types::I8]));
        let call = editor.before(insts[0]).ins().call(start, &[]);
        let is_first = editor.func().dfg.first_result(call);
        let Some(finish) = finish else { return };
        let finish = editor.import_function(finish, &self.signature(&[types::I8], &[]));
        for inst in insts {
            if editor.func().dfg.insts[inst].opcode().is_return() {
                editor.before(inst).ins().call(finish, &[is_first]);
            }
        }
    }
}

fn new_block(func: &mut Function, params: &[Type]) -> Block {
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    params.iter().for_each(|&ty| _ = func.dfg.append_block_param(block, ty));
    block
}

/// A function that is being written, at the end of `block`.
struct Code<'m> {
    editor: FunctionEditor<'m>,
    abi: Abi,
    block: Block,
}

impl Code<'_> {
    /// `start() -> i8` registers the writer unless it is registered, and says whether it did.
    fn start(&mut self, state: Symbol, write: Symbol, atexit: Symbol) {
        let pointer = self.abi.pointer;
        let state = self.address(state);
        let is_registered = self.at().ins().load(types::I8, MemFlagsData::trusted(), state, 0);
        let [no, yes] = [0, 1].map(|it| self.at().ins().iconst(types::I8, it));
        let is_first = self.at().ins().icmp(IntCC::Equal, is_registered, no);
        self.return_unless(is_first, &[no]);
        self.at().ins().store(MemFlagsData::trusted(), yes, state, 0);
        let write = self.editor.import_function(write, &self.abi.signature(&[pointer], &[]));
        let write = self.at().ins().func_addr(pointer, write);
        self.call(atexit, &[write, state, state], &[types::I32]);
        self.at().ins().return_(&[yes]);
    }

    /// `finish(is_first)` runs the writer, if this entry has registered it.
    fn finish(&mut self, state: Symbol, finalize: Symbol) {
        self.return_unless(self.editor.body().params()[0], &[]);
        let state = self.address(state);
        self.call(finalize, &[state], &[]);
        let no = self.at().ins().iconst(types::I8, 0);
        self.at().ins().store(MemFlagsData::trusted(), no, state, 0);
        self.at().ins().return_(&[]);
    }

    /// `write(state)` goes word by word, so that the checksum holds even if other threads still count.
    fn write(&mut self, counters: Symbol, size: u64, [fopen, fwrite, fclose]: [Symbol; 3]) {
        let pointer = self.abi.pointer;
        let state = self.editor.body().params()[0];
        let args = [PATH, MODE].map(|offset| self.offset(state, offset));
        let file = self.call(fopen, &args, &[pointer]).expect("it has a result");
        self.return_unless(file, &[]);
        let first = self.address(counters);
        let end = self.offset(first, size as i64);
        let [seed, prime] =
            [Hash::START.0, Hash::PRIME].map(|it| self.at().ins().iconst(types::I64, it as i64));
        let body = new_block(self.editor.func_mut(), &[pointer, types::I64]);
        let done = new_block(self.editor.func_mut(), &[]);
        self.at().ins().jump(body, &[first.into(), seed.into()]);

        self.block = body;
        let [place, hash] =
            [0, 1].map(|position| self.editor.func().dfg.block_params(body)[position]);
        let word = self.at().ins().load(types::I64, count_flags(), place, 0);
        self.put(word, file, fwrite);
        let hash = self.at().ins().bxor(hash, word);
        let hash = self.at().ins().imul(hash, prime);
        let next = self.offset(place, WORD as i64);
        let has_more = self.at().ins().icmp(IntCC::NotEqual, next, end);
        self.at().ins().brif(has_more, body, &[next.into(), hash.into()], done, &[]);

        self.block = done;
        self.put(hash, file, fwrite);
        self.call(fclose, &[file], &[types::I32]);
        self.at().ins().return_(&[]);
    }

    fn put(&mut self, word: Value, file: Value, fwrite: Symbol) {
        let pointer = self.abi.pointer;
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, WORD as u32, 3);
        let slot = self.editor.func_mut().create_sized_stack_slot(slot);
        let buffer = self.at().ins().stack_addr(pointer, slot, 0);
        self.at().ins().store(count_flags(), word, buffer, 0);
        let [size, count] = [WORD as i64, 1].map(|it| self.at().ins().iconst(pointer, it));
        self.call(fwrite, &[buffer, size, count, file], &[pointer]);
    }

    fn at(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(self.editor.func_mut()).at_bottom(self.block)
    }

    fn address(&mut self, data: Symbol) -> Value {
        let pointer = self.abi.pointer;
        let global = self.editor.import_symbol(data);
        self.at().ins().symbol_value(pointer, global)
    }

    fn offset(&mut self, address: Value, bytes: i64) -> Value {
        let pointer = self.abi.pointer;
        let bytes = self.at().ins().iconst(pointer, bytes);
        self.at().ins().iadd(address, bytes)
    }

    fn call(&mut self, callee: Symbol, args: &[Value], results: &[Type]) -> Option<Value> {
        let params: Vec<_> =
            args.iter().map(|&arg| self.editor.func().dfg.value_type(arg)).collect();
        let callee = self.editor.import_function(callee, &self.abi.signature(&params, results));
        let call = self.at().ins().call(callee, args);
        self.editor.func().dfg.inst_results(call).first().copied()
    }

    fn return_unless(&mut self, condition: Value, results: &[Value]) {
        let [exit, rest] = [(); 2].map(|()| new_block(self.editor.func_mut(), &[]));
        self.at().ins().brif(condition, rest, &[], exit, &[]);
        self.block = exit;
        self.at().ins().return_(results);
        self.block = rest;
    }
}
