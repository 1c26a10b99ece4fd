//! Puts each instruction where Cranelift will, so that live ranges can be read off the function.

use clipo_analysis::{Cfg, constant_bits, copy_srcloc, definition, hide_subnormals};
use clipo_ir::{FunctionEditor, Target};
use clipo_manager::Notes;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};
use cranelift_codegen::settings::{self, Configurable, Flags};

use crate::backend::anchor::hide_loop;
use crate::scalar::bypass_blocks;

/// How many instructions deep an address is folded into its access.
const MAX_FOLDED: u32 = 3;

/// Cranelift's own optimizer, less its hoisting, which is left to `anchor`.
pub(super) struct Scheduler {
    flags: Flags,
    /// Some releases have no setting against that.
    hoists: bool,
}

impl Scheduler {
    pub(super) fn new(target: &Target) -> Self {
        let mut builder = settings::builder();
        target.apply_settings(&mut builder);
        builder.set("enable_verifier", "false").expect("Cranelift has this setting");
        let hoists = builder.set("enable_licm", "false").is_err();
        Self { flags: Flags::new(builder), hoists }
    }

    /// Forwards loads, and sinks each pure instruction to its uses. When Cranelift optimizes the
    /// function again, little will move.
    pub(super) fn elaborate(&self, editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
        hide_subnormals(editor);
        if self.hoists {
            let cfg = Cfg::of(editor.body());
            cfg.loops().iter().for_each(|id| hide_loop(editor, &cfg, id, notes));
        }
        optimize(editor, &self.flags);
        if self.hoists {
            bypass_blocks(editor, notes);
        }
    }
}

fn optimize(editor: &mut FunctionEditor<'_>, flags: &Flags) {
    editor.settle_labels();
    let func = editor.func_mut();
    let mut context = Context::for_function(std::mem::replace(func, Function::new()));
    context.flowgraph();
    let outcome = context.eliminate_unreachable_code(flags).and_then(|()| {
        context.remove_constant_phis(flags)?;
        context.func.dfg.resolve_all_aliases();
        context.egraph_pass(flags, &mut ControlPlane::default())
    });
    outcome.expect("only the verifier can fail these passes");
    *func = context.func;
    // A branch that was folded shares its arguments with the jump that took its place, and Cranelift
    // reads even the instructions that are not in the layout.
    for inst in (0..func.dfg.num_insts()).map(Inst::new) {
        if func.dfg.insts[inst].opcode().is_branch() && func.layout.inst_block(inst).is_none() {
            func.dfg.insts[inst] = InstructionData::NullAry { opcode: Opcode::Nop };
        }
    }
}

/// Instruction selection does an address or a comparison again at each use, so its operands stay live
/// until then. This makes that plain, with a copy at each use that has to reach back for it.
pub(super) fn copy_folded_operands(editor: &mut FunctionEditor<'_>) {
    use Opcode::{Brif, Select, Trapnz, Trapz};
    for inst in editor.body().insts().collect::<Vec<_>>() {
        let func = editor.func_mut();
        let (position, folds): (_, fn(&Function, &InstructionData) -> bool) = match func.dfg.insts
            [inst]
        {
            InstructionData::Load { .. } => (0, is_address_part),
            InstructionData::Store { .. } => (1, is_address_part),
            data if matches!(data.opcode(), Brif | Select | Trapz | Trapnz) => (0, is_comparison),
            _ => continue,
        };
        let operand = func.dfg.inst_args(inst)[position];
        func.dfg.inst_args_mut(inst)[position] =
            copy_before(func, operand, inst, folds, MAX_FOLDED);
    }
}

/// An `ireduce` is no instruction, so its result is in its operand's register. This makes that plain too.
pub(super) fn copy_reductions(editor: &mut FunctionEditor<'_>) {
    let is_reduction = |_: &Function, data: &InstructionData| data.opcode() == Opcode::Ireduce;
    for inst in editor.body().insts().collect::<Vec<_>>() {
        let func = editor.func_mut();
        for position in 0..func.dfg.inst_args(inst).len() {
            let operand = func.dfg.inst_args(inst)[position];
            func.dfg.inst_args_mut(inst)[position] =
                copy_before(func, operand, inst, is_reduction, 1);
        }
    }
}

fn is_comparison(_: &Function, data: &InstructionData) -> bool {
    matches!(data.opcode(), Opcode::Icmp | Opcode::Fcmp)
}

fn is_address_part(func: &Function, data: &InstructionData) -> bool {
    match *data {
        InstructionData::Binary { opcode: Opcode::Ishl, args: [_, amount] } => {
            constant_bits(func, amount).is_some_and(|amount| amount <= 3)
        }
        _ => data.opcode() == Opcode::Iadd,
    }
}

fn copy_before(
    func: &mut Function,
    value: Value,
    user: Inst,
    folds: fn(&Function, &InstructionData) -> bool,
    depth: u32,
) -> Value {
    let maker = func
        .dfg
        .value_def(value)
        .inst()
        .filter(|&it| depth > 0 && folds(func, &func.dfg.insts[it]));
    let Some(maker) = maker else { return value };
    let inst =
        if func.layout.next_inst(maker) == Some(user) { maker } else { func.dfg.clone_inst(maker) };
    if inst != maker {
        func.layout.insert_inst(inst, user);
        copy_srcloc(func.srcloc(maker), func, inst);
    }
    // One addition of two variables fits in an address, with a shift and a constant.
    let args = func.dfg.inst_args(inst);
    let has_constant = args.iter().any(|&arg| constant_bits(func, arg).is_some());
    for position in (0..args.len())
        .filter(|_| func.dfg.insts[inst].opcode() == Opcode::Iadd)
        .collect::<Vec<_>>()
    {
        let operand = func.dfg.inst_args(inst)[position];
        let is_second_sum = !has_constant
            && matches!(definition(func, operand), Some(&InstructionData::Binary { opcode: Opcode::Iadd, args })
                if args.iter().all(|&arg| constant_bits(func, arg).is_none()));
        if !is_second_sum {
            func.dfg.inst_args_mut(inst)[position] =
                copy_before(func, operand, inst, folds, depth - 1);
        }
    }
    func.dfg.first_result(inst)
}
