//! Bodies for imports. A *stand-in* is a function that does what some import does, for passes to
//! inline and to analyse. It is never compiled.
//!
//! While passes run, calls of the import go to the stand-in, so no pass needs to know of them. Those
//! that are left afterwards go back to the import:
//!
//! ```text
//! call %add(v0, v1)    <=>    call %add_body(v0, v1)
//! ```

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Inst, InstructionData};

use crate::{Editor, FunctionEditor, Module, Symbol, Symbols};

impl Symbols {
    /// Each stand-in, with the import that it stands for.
    pub fn stand_ins(&self) -> impl Iterator<Item = (Symbol, Symbol)> {
        self.iter().filter_map(|symbol| Some((symbol, self[symbol].stands_for?)))
    }
}

impl Module {
    /// The stand-ins and all that they lead to.
    fn used_by_stand_ins(&self) -> EntitySet<Symbol> {
        let mut pending: Vec<_> = self.symbols.stand_ins().map(|(function, _)| function).collect();
        let mut found = EntitySet::new();
        while let Some(user) = pending.pop() {
            if found.insert(user) {
                pending.extend(self.body(user).into_iter().flat_map(|it| it.declared_symbols()));
                let relocs = self.symbols.data(user).into_iter().flat_map(|data| data.relocs());
                pending.extend(relocs.map(|reloc| reloc.target));
            }
        }
        found
    }

    /// A stand-in that some instruction or relocation names, which none may outside a pipeline.
    #[cfg(feature = "text")]
    pub(crate) fn named_stand_in(&self) -> Option<Symbol> {
        self.symbols.stand_ins().next()?;
        let in_code = (self.bodies())
            .flat_map(|(_, body)| body.insts().filter_map(|inst| body.symbol_named_by(inst)));
        let relocs = self.symbols.data_objects().flat_map(|(_, data)| data.relocs());
        let mut named = in_code.chain(relocs.map(|reloc| reloc.target));
        named.find(|&symbol| self.symbols[symbol].stands_for.is_some())
    }
}

impl Editor<'_> {
    /// Sends the calls of each import to its stand-in. Such code cannot be compiled until
    /// [`restore_import_calls`](Self::restore_import_calls).
    pub fn call_stand_ins(&mut self) {
        let symbols = self.module().symbols();
        let mut stand_ins = SecondaryMap::new();
        let mut attributes = Vec::new();
        for (function, import) in symbols.stand_ins().filter(|it| symbols.is_import(it.1)) {
            stand_ins[import] = Some(function);
            attributes.extend(symbols[import].function_attributes.iter().map(|it| (function, it)));
        }
        for (function, attribute) in attributes {
            self.set_attribute(function, attribute);
        }
        // A slow path calls the import itself. Were that a call of the stand-in, passes would take
        // the fast path for all that the import ever does.
        let excluded = self.module().used_by_stand_ins();
        for mut editor in self.functions().into_iter().filter(|it| !excluded.contains(it.symbol()))
        {
            let (symbols, body) = (editor.symbols(), editor.body());
            let stand_in = |inst| {
                let function = stand_ins[body.direct_callee(inst)?]?;
                let call = body.call(inst).filter(|call| !call.is_patchable)?;
                (symbols.signature(function) == Some(call.signature)).then_some((inst, function))
            };
            for (call, callee) in body.insts().filter_map(stand_in).collect::<Vec<_>>() {
                redirect(&mut editor, call, callee);
            }
        }
    }

    /// Undoes [`call_stand_ins`](Self::call_stand_ins).
    pub fn restore_import_calls(&mut self) {
        for mut editor in self.functions() {
            let (symbols, body) = (editor.symbols(), editor.body());
            let import = |inst| Some((inst, symbols[body.direct_callee(inst)?].stands_for?));
            for (call, callee) in body.insts().filter_map(import).collect::<Vec<_>>() {
                redirect(&mut editor, call, callee);
            }
        }
    }
}

fn redirect(editor: &mut FunctionEditor<'_>, call: Inst, callee: Symbol) {
    let signature = editor.func().dfg.call_signature(call).expect("it is a call");
    let new = editor.import_function_as(callee, signature, true, false);
    if let InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } =
        &mut editor.func_mut().dfg.insts[call]
    {
        *func_ref = new;
    }
}
