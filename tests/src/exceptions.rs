//! Exceptions and traps without an unwinder or signals, for the checker and for hosts other than Linux.
//!
//! A throw sets a flag and returns. After every call, a function that finds the flag set either
//! clears it and goes to a handler, or returns in its turn. A trap is a throw that no handler takes.

use clipo::ir::{Callee, Module, Name};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Endianness, ExceptionTableItem, GlobalValue, Inst, InstBuilder,
    InstructionData, MemFlagsData, Opcode, TrapCode, Type, Value,
};

/// The import that unwinds to the nearest `try_call` with a handler for a tag: `(tag, payload)`.
pub(crate) const THROW: &str = "host_throw";

/// The function that gives what ended the last call, or zero, and forgets it.
pub(crate) const TAKE_TRAP: &str = "take_trap";

/// The tag of a trap is this plus its code.
const TRAP: i64 = 1000;

/// An access below this address traps, unless it is `notrap`.
pub(crate) const NULL_PAGE: i64 = 4096;

/// `%exception` holds the tag in flight plus one, or zero, and then the payload.
pub(crate) const RUNTIME: &str = "
;! data %exception size=16 align=8
function %host_throw(i64, i64) tail {
    gv0 = symbol %exception
block0(v0: i64, v1: i64):
    v2 = symbol_value.i64 gv0
    v3 = iconst.i64 1
    v4 = iadd v0, v3
    store v4, v2
    store v1, v2+8
    return
}
function %take_trap() -> i64 system_v {
    gv0 = symbol %exception
block0:
    v0 = symbol_value.i64 gv0
    v1 = load.i64 notrap v0
    v2 = iconst.i64 0
    store notrap v2, v0
    return v1
}
";

/// Rewrites the traps and calls of a module that has the [`RUNTIME`], except calls of `exempt`.
pub(crate) fn lower(module: &mut Module, exempt: &[&str]) {
    let Some(exception) = module.symbols().find(&Name::text("exception")) else { return };
    let exempt = exempt.iter().filter_map(|name| module.symbols().find(&Name::text(name)));
    let exempt: Vec<_> = exempt.map(Callee::Direct).collect();
    for mut editor in module.edit().functions() {
        let body = editor.body();
        let may_throw = |&inst: &Inst| {
            body.call(inst).is_some_and(|call| !exempt.contains(&call.callee))
                && !body.func().dfg.insts[inst].opcode().is_return()
        };
        let (calls, others): (Vec<_>, Vec<_>) = body.insts().partition(may_throw);
        let exception = editor.import_symbol(exception);
        let mut cursor = FuncCursor::new(editor.func_mut());
        let unwind = unwinding_block(&mut cursor);
        let mut lowering = Lowering { cursor: &mut cursor, exception, unwind };
        calls.into_iter().for_each(|call| lowering.call(call));
        others.into_iter().for_each(|inst| lowering.trap(inst));
    }
}

/// A block that returns values which nobody will read.
fn unwinding_block(cursor: &mut FuncCursor<'_>) -> Block {
    let block = cursor.func.dfg.make_block();
    cursor.insert_block(block);
    let zero = cursor.ins().iconst(I64, 0);
    let zero = cursor.ins().iconcat(zero, zero);
    let little = MemFlagsData::new().with_endianness(Endianness::Little);
    let results: Vec<_> = (cursor.func.signature.returns.clone().iter())
        .map(|result| {
            let ty = result.value_type;
            let bits = match Type::int(ty.bits() as u16) {
                Some(narrow) if ty.bits() < 128 => cursor.ins().ireduce(narrow, zero),
                _ => zero,
            };
            if ty.is_int() { bits } else { cursor.ins().bitcast(ty, little, bits) }
        })
        .collect();
    cursor.ins().return_(&results);
    block
}

struct Lowering<'a, 'f> {
    cursor: &'a mut FuncCursor<'f>,
    exception: GlobalValue,
    unwind: Block,
}

impl Lowering<'_, '_> {
    /// Unwinds before `inst`, where that would trap.
    fn trap(&mut self, inst: Inst) {
        let cursor = &mut *self.cursor;
        cursor.goto_inst(inst);
        let data = cursor.func.dfg.insts[inst];
        let (operand, code) = match (data, data.opcode()) {
            (InstructionData::Trap { code, .. }, _) => (cursor.ins().iconst(I64, 0), code),
            (InstructionData::CondTrap { arg, code, .. }, _) => (arg, code),
            (
                InstructionData::Binary { args, .. },
                Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem,
            ) => (args[1], TrapCode::INTEGER_DIVISION_BY_ZERO),
            (InstructionData::Load { arg, flags, .. }, _)
                if let Some(code) = cursor.func.dfg.mem_flags[flags].trap_code() =>
            {
                let page = cursor.ins().iconst(I64, -NULL_PAGE);
                (cursor.ins().band(arg, page), code)
            }
            _ => return,
        };
        let [rest, trap] = [(); 2].map(|()| cursor.func.dfg.make_block());
        let [if_set, if_zero] =
            if data.opcode() == Opcode::Trapnz { [trap, rest] } else { [rest, trap] };
        let branch = cursor.ins().brif(operand, if_set, &[], if_zero, &[]);
        cursor.func.layout.split_block(rest, inst);
        cursor.goto_bottom(cursor.func.layout.inst_block(branch).expect("it was just inserted"));
        cursor.insert_block(trap);
        let address = cursor.ins().symbol_value(I64, self.exception);
        let tag = cursor.ins().iconst(I64, TRAP + i64::from(code.as_raw().get()));
        cursor.ins().store(MemFlagsData::new(), tag, address, 0);
        cursor.ins().jump(self.unwind, &[]);
    }

    fn call(&mut self, inst: Inst) {
        let (cursor, flags) = (&mut *self.cursor, MemFlagsData::new());
        let Some(table) = cursor.func.dfg.insts[inst].exception_table() else {
            let rest = cursor.func.dfg.make_block();
            let next = cursor.func.layout.next_inst(inst).expect("a call does not end a block");
            cursor.func.layout.split_block(rest, next);
            cursor.goto_after_inst(inst);
            let address = cursor.ins().symbol_value(I64, self.exception);
            let tag = cursor.ins().load(I64, flags, address, 0);
            cursor.ins().brif(tag, self.unwind, &[], rest, &[]);
            return;
        };
        let table = cursor.func.dfg.exception_tables[table].clone();
        let args = cursor.func.dfg.inst_args(inst).to_vec();
        cursor.goto_inst(inst);
        let call = match cursor.func.dfg.insts[inst] {
            InstructionData::TryCall { opcode: Opcode::TryCall, func_ref, .. } => {
                cursor.ins().call(func_ref, &args)
            }
            _ => cursor.ins().call_indirect(table.signature(), args[0], &args[1..]),
        };
        cursor.remove_inst();
        let results = cursor.func.dfg.inst_results(call).to_vec();
        let address = cursor.ins().symbol_value(I64, self.exception);
        let tag = cursor.ins().load(I64, flags, address, 0);
        let payload = cursor.ins().load(I64, flags, address, 8);
        let zero = cursor.ins().iconst(I64, 0);
        cursor.ins().store(flags, zero, address, 0);

        self.branch_if(tag, Some(0), *table.normal_return(), &results);
        for item in table.items() {
            match item {
                ExceptionTableItem::Tag(caught, to) => {
                    self.branch_if(tag, Some(caught.as_u32() + 1), to, &[payload, zero]);
                }
                ExceptionTableItem::Default(to) => self.branch_if(tag, None, to, &[payload, zero]),
                ExceptionTableItem::Context(_) => {}
            }
        }
        self.cursor.ins().store(flags, tag, address, 0);
        self.cursor.ins().jump(self.unwind, &[]);
    }

    /// Goes to `target` if `tag` is the one `wanted`, or any. The call `produced` these values for it.
    fn branch_if(
        &mut self,
        tag: Value,
        wanted: Option<u32>,
        target: BlockCall,
        produced: &[Value],
    ) {
        let cursor = &mut *self.cursor;
        let pool = &cursor.func.dfg.value_lists;
        let resolve = |arg| match arg {
            BlockArg::TryCallRet(index) | BlockArg::TryCallExn(index) => {
                produced[index as usize].into()
            }
            value => value,
        };
        let (block, args): (_, Vec<_>) =
            (target.block(pool), target.args(pool).map(resolve).collect());
        let wanted = wanted.map_or(tag, |wanted| cursor.ins().iconst(I64, i64::from(wanted)));
        let (matches, next) =
            (cursor.ins().icmp(IntCC::Equal, tag, wanted), cursor.func.dfg.make_block());
        cursor.ins().brif(matches, block, &args, next, &[]);
        cursor.insert_block(next);
    }
}
