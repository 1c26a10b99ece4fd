//! One instruction.

use cranelift_codegen::ir::{ExceptionTable, Inst, InstructionData, Type};

use super::printer::{List, Piece, Printer, Shown, put};

/// The column at which the code of a function with source locations starts, as in Cranelift.
pub(super) const WIDE_INDENT: usize = 36;

/// Writes `inst` up to the end of its line, with the controlling type after its opcode if one is given.
pub(super) fn write(p: &mut Printer, inst: Inst, indent: usize, suffix: Option<Type>) {
    let func = p.func;
    let start = p.out.len();
    if indent == WIDE_INDENT {
        if func.debug_tags.has(inst) {
            put!(p, "<", List(func.debug_tags.get(inst).iter().cloned()), "> ");
        }
        if !func.srcloc(inst).is_default() {
            put!(p, Shown(func.srcloc(inst)), " ");
        }
    }
    let padding = indent.saturating_sub(p.out.len() - start);
    p.out.extend(std::iter::repeat_n(' ', padding));

    if let results @ [_, ..] = func.dfg.inst_results(inst) {
        put!(p, List(results), " = ");
    }
    put!(p, Shown(func.dfg.insts[inst].opcode()));
    if let Some(ty) = suffix {
        put!(p, ".", ty);
    }
    operands(p, inst);
    if let Some(entries) = func.dfg.user_stack_map_entries(inst) {
        put!(p, ", stack_map=[", List(entries.iter().cloned()), "]");
    }
}

fn operands(p: &mut Printer, inst: Inst) {
    use InstructionData as I;
    let dfg = &p.func.dfg;
    let args = dfg.inst_args(inst);
    match dfg.insts[inst] {
        I::NullAry { .. } => {}
        I::MultiAry { .. } if args.is_empty() => {}
        I::Unary { .. } | I::Binary { .. } | I::Ternary { .. } | I::MultiAry { .. } => {
            put!(p, " ", List(args));
        }
        I::UnaryImm { imm, .. } => {
            let imm = imm.sign_extend_from_width(dfg.ctrl_typevar(inst).bits());
            match imm.bits() {
                small @ 0..10_000 => put!(p, " ", small as usize),
                _ => put!(p, " ", Shown(imm)),
            }
        }
        I::UnaryIeee16 { imm, .. } => put!(p, " ", Shown(imm)),
        I::UnaryIeee32 { imm, .. } => put!(p, " ", Shown(imm)),
        I::UnaryIeee64 { imm, .. } => put!(p, " ", Shown(imm)),
        I::UnaryConst { constant_handle, .. } => put!(p, " ", Shown(constant_handle)),
        I::UnaryGlobalValue { global_value, .. } => put!(p, " ", global_value),
        I::BinaryImm8 { imm, .. } | I::TernaryImm8 { imm, .. } => {
            put!(p, " ", List(args), ", ", usize::from(imm));
        }
        I::Shuffle { imm, .. } => put!(p, " ", List(args), ", ", Shown(&dfg.immediates[imm])),
        I::IntCompare { cond, .. } => put!(p, " ", cond.to_static_str(), " ", List(args)),
        I::FloatCompare { cond, .. } => put!(p, " ", Shown(cond), " ", List(args)),
        I::Trap { code, .. } => put!(p, " ", Shown(code)),
        I::CondTrap { code, .. } | I::IntAddTrap { code, .. } => {
            put!(p, " ", List(args), ", ", Shown(code));
        }
        I::Load { flags, offset, .. } | I::Store { flags, offset, .. } => {
            put!(p, flags, " ", List(args), offset);
        }
        I::LoadNoOffset { flags, .. }
        | I::StoreNoOffset { flags, .. }
        | I::AtomicCas { flags, .. } => put!(p, flags, " ", List(args)),
        I::AtomicRmw { flags, op, .. } => put!(p, flags, " ", Shown(op), " ", List(args)),
        I::StackAddr { stack_slot, offset, .. } => put!(p, " ", stack_slot, offset),
        I::DynamicStackAddr { dynamic_stack_slot, .. } => put!(p, " ", Shown(dynamic_stack_slot)),
        I::FuncAddr { func_ref, .. } => put!(p, " ", func_ref),
        I::Jump { destination, .. } => put!(p, " ", destination),
        I::Brif { arg, blocks, .. } => put!(p, " ", arg, ", ", List(blocks)),
        I::BranchTable { arg, table, .. } => {
            let table = &dfg.jump_tables[table];
            put!(p, " ", arg, ", ", table.default_block(), ", [", List(table.as_slice()), "]");
        }
        I::Call { func_ref, .. } => put!(p, " ", func_ref, "(", List(args), ")"),
        I::CallIndirect { sig_ref, .. } => {
            put!(p, " ", sig_ref, ", ", args[0], "(", List(&args[1..]), ")");
        }
        I::TryCall { func_ref, exception, .. } => {
            put!(p, " ", func_ref, "(", List(args), "), ", exception);
        }
        I::TryCallIndirect { exception, .. } => {
            put!(p, " ", args[0], "(", List(&args[1..]), "), ", exception);
        }
        I::ExceptionHandlerAddress { block, imm, .. } => put!(p, " ", block, ", ", Shown(imm)),
    }
}

impl Piece for ExceptionTable {
    fn put(self, p: &mut Printer) {
        let table = &p.func.dfg.exception_tables[self];
        put!(p, table.signature(), ", ", table.normal_return(), ", [");
        if table.items().next().is_some() {
            put!(p, " ", List(table.items()), " ");
        }
        put!(p, "]");
    }
}
