//! `widen-loads`: a load whose result is extended becomes an extending load.
//!
//! ```text
//! v1 = load.i8 v0       =>   v2 = uload8.i32 v0
//! v2 = uextend.i32 v1        v1 = ireduce.i8 v2
//! ```
//!
//! Cranelift joins the two only if the extension is the load's one use and nothing lies between them.
//! Other uses take the low bits of the wide result, which costs nothing.

use clipo_analysis::Features;
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value, types,
};

/// Joins loads with the extensions of their results.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct WidenLoads;

impl FunctionPass for WidenLoads {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(widen_loads))
    }

    fn needs(&self) -> Features {
        Features::ACCESS | Features::EXTENSION
    }
}

/// An extension of what a load gives.
struct Extension {
    load: Inst,
    /// The load that would do both.
    opcode: Opcode,
    inst: Inst,
    ty: Type,
}

impl Extension {
    fn of(func: &Function, inst: Inst, word: Type) -> Option<Self> {
        let InstructionData::Unary { opcode, arg } = func.dfg.insts[inst] else { return None };
        let opcode = match (opcode, func.dfg.value_type(arg)) {
            (Opcode::Uextend, types::I8) => Opcode::Uload8,
            (Opcode::Sextend, types::I8) => Opcode::Sload8,
            (Opcode::Uextend, types::I16) => Opcode::Uload16,
            (Opcode::Sextend, types::I16) => Opcode::Sload16,
            (Opcode::Uextend, types::I32) => Opcode::Uload32,
            (Opcode::Sextend, types::I32) => Opcode::Sload32,
            _ => return None,
        };
        let load = func.dfg.value_def(arg).inst()?;
        let ty = func.dfg.value_type(func.dfg.first_result(inst));
        let InstructionData::Load { opcode: Opcode::Load, flags, .. } = func.dfg.insts[load] else {
            return None;
        };
        // Cranelift moves and shares only plain loads.
        (ty.bits() <= word.bits() && !func.dfg.mem_flags[flags].can_move()).then_some(Self {
            load,
            opcode,
            inst,
            ty,
        })
    }
}

fn widen_loads(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let word = editor.symbols().target().pointer_type();
    let extension = |inst| Extension::of(editor.func(), inst, word);
    let mut extensions: Vec<_> = editor.body().insts().filter_map(extension).collect();
    extensions.sort_by_key(|it| (it.load, std::cmp::Reverse(it.ty.bits())));
    for group in extensions.chunk_by(|a, b| a.load == b.load) {
        let Extension { load, opcode, ty, .. } = group[0];
        if !notes.rewrite("loads widened", editor.symbol(), Some(load), || {
            format!("made the load {opcode}")
        }) {
            return;
        }
        let narrow = editor.func().dfg.first_result(load);
        let wide = widen(editor, load, opcode, ty);
        editor.copy_value(narrow, wide);
        for extension in group.iter().filter(|it| it.opcode == opcode) {
            if extension.ty == ty {
                editor.replace_inst_with(extension.inst, &[wide]);
            } else {
                editor.func_mut().replace(extension.inst).ireduce(extension.ty, wide);
            }
        }
    }
}

/// Puts an extending load before `load`, which becomes a cut of its result.
fn widen(editor: &mut FunctionEditor<'_>, load: Inst, opcode: Opcode, ty: Type) -> Value {
    let InstructionData::Load { arg, flags, offset, .. } = editor.func().dfg.insts[load] else {
        unreachable!("an extension is of a load")
    };
    let mut cursor = editor.before(load);
    let narrow = cursor.func.dfg.ctrl_typevar(load);
    // The 32-bit forms have one result type, and take the address's as their variable.
    let variable = if narrow == types::I32 { cursor.func.dfg.value_type(arg) } else { ty };
    let (inst, dfg) = cursor.ins().Load(opcode, variable, flags, offset, arg);
    let wide = dfg.first_result(inst);
    editor.stand_in(inst, load);
    editor.func_mut().replace(load).ireduce(narrow, wide);
    wide
}
