//! Calls through constant addresses that have models.
//!
//! While passes run, each is a direct call of an import, so no pass needs to know of them:
//!
//! ```text
//! v1 = iconst.i64 0x7f001000
//! call_indirect sig0, v1(v0)    <=>    call fn0(v0)
//! ```

use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode};

use crate::{Body, Callee, Editor, FunctionEditor, Name, Symbol};

/// Each indirect opcode, with its direct form.
const FORMS: [(Opcode, Opcode); 2] =
    [(Opcode::CallIndirect, Opcode::Call), (Opcode::ReturnCallIndirect, Opcode::ReturnCall)];

impl Body {
    /// The address that `inst` calls, if it is an indirect call of a constant.
    pub fn called_address(&self, inst: Inst) -> Option<u64> {
        let Callee::Indirect(address) = self.call(inst)?.callee else { return None };
        let dfg = &self.func().dfg;
        match dfg.insts[dfg.value_def(address).inst()?] {
            InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64),
            _ => None,
        }
    }
}

impl Editor<'_> {
    /// Makes a direct call of each call of a [`Name::Address`]. Such code cannot be compiled until
    /// [`restore_address_calls`](Self::restore_address_calls).
    pub fn name_address_calls(&mut self) {
        for mut editor in self.functions() {
            let named = |inst| {
                let name = Name::Address(editor.body().called_address(inst)?);
                Some((inst, editor.symbols().find(&name)?))
            };
            for (call, callee) in editor.body().insts().filter_map(named).collect::<Vec<_>>() {
                make_direct(&mut editor, call, callee);
            }
        }
    }

    /// Undoes [`name_address_calls`](Self::name_address_calls).
    pub fn restore_address_calls(&mut self) {
        for mut editor in self.functions() {
            let symbols = editor.symbols();
            let named = |inst| match symbols.name(editor.body().symbol_named_by(inst)?) {
                &Name::Address(address) => Some((inst, address)),
                _ => None,
            };
            for (call, address) in editor.body().insts().filter_map(named).collect::<Vec<_>>() {
                make_indirect(&mut editor, call, address);
            }
        }
    }
}

fn make_direct(editor: &mut FunctionEditor<'_>, call: Inst, callee: Symbol) {
    let signature = editor.func().dfg.call_signature(call).expect("it is a call");
    let func_ref = editor.import_function_as(callee, signature, false, false);
    let dfg = &mut editor.func_mut().stencil.dfg;
    dfg.insts[call] = match dfg.insts[call] {
        InstructionData::CallIndirect { opcode, mut args, .. } => {
            args.remove(0, &mut dfg.value_lists);
            let (_, opcode) = *FORMS.iter().find(|form| form.0 == opcode).expect("it is listed");
            InstructionData::Call { opcode, args, func_ref }
        }
        InstructionData::TryCallIndirect { mut args, exception, .. } => {
            args.remove(0, &mut dfg.value_lists);
            InstructionData::TryCall { opcode: Opcode::TryCall, args, func_ref, exception }
        }
        _ => unreachable!("these are the forms of indirect call"),
    };
}

fn make_indirect(editor: &mut FunctionEditor<'_>, call: Inst, address: u64) {
    let pointer_type = editor.symbols().target().pointer_type();
    let address = editor.before(call).ins().iconst(pointer_type, address as i64);
    let dfg = &mut editor.func_mut().stencil.dfg;
    dfg.insts[call] = match dfg.insts[call] {
        InstructionData::Call { opcode, mut args, func_ref } => {
            args.insert(0, address, &mut dfg.value_lists);
            let (opcode, _) = *FORMS.iter().find(|form| form.1 == opcode).expect("it is listed");
            InstructionData::CallIndirect {
                opcode,
                args,
                sig_ref: dfg.ext_funcs[func_ref].signature,
            }
        }
        InstructionData::TryCall { mut args, exception, .. } => {
            args.insert(0, address, &mut dfg.value_lists);
            InstructionData::TryCallIndirect { opcode: Opcode::TryCallIndirect, args, exception }
        }
        _ => unreachable!("nothing takes the address of such a name"),
    };
}
