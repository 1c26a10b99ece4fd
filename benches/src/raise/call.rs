//! Calls and returns. Several results travel as one record.

use anyhow::{Result, ensure};
use clipo::analysis::{LibraryCall, model_of_call, returns_twice};
use clipo::ir::Callee;
use cranelift_codegen::ir::{ArgumentExtension, ArgumentPurpose, Inst, Signature, Value};
use cranelift_codegen::isa::CallConv;

use super::function::Writer;
use super::{Typed, global, list, type_name};

pub(super) fn convention(signature: &Signature) -> &'static str {
    match signature.call_conv {
        CallConv::Tail => "tailcc ",
        CallConv::WindowsFastcall => "win64cc ",
        _ => "",
    }
}

pub(super) fn result_type(signature: &Signature) -> String {
    let mut types = signature.returns.iter().map(|result| type_name(result.value_type));
    match types.len() {
        0 | 1 => types.next().unwrap_or_else(|| "void".into()),
        _ => format!("{{{}}}", list(types)),
    }
}

impl Writer<'_> {
    /// Writes a call of any form, and gives its results.
    pub(super) fn call(&mut self, inst: Inst) -> Result<Vec<Typed>> {
        let dfg = &self.func.dfg;
        let results = match self.copy_or_fill(inst) {
            Some(to) => {
                let count = self.body.call(inst).map_or(0, |call| call.signature.returns.len());
                vec![self.value(to); count]
            }
            None => self.plain_call(inst)?,
        };
        if let Some(table) = dfg.insts[inst].exception_table() {
            // Only the host's unwinder could come to a handler, and it cannot read LLVM's tables.
            let (normal, handlers) =
                dfg.exception_tables[table].all_branches().split_last().expect("there is a return");
            self.jump(*normal, &results);
            handlers.iter().for_each(|&handler| self.dead_edge(handler));
        }
        Ok(results)
    }

    /// LLVM knows `memmove` and `memset` only with operands that are pointers. Gives the destination.
    fn copy_or_fill(&mut self, inst: Inst) -> Option<Value> {
        let is_tail = self.func.dfg.insts[inst].opcode().is_return();
        let (name, to, source, length) = match LibraryCall::of(self.symbols, self.body, inst)
            .filter(|_| !is_tail)?
        {
            LibraryCall::Copy { to, from, length } => ("memmove", to, self.pointer(from), length),
            LibraryCall::Fill { to, byte, length } => {
                ("memset", to, self.cast("trunc", &self.value(byte), "i8"), length)
            }
            _ => return None,
        };
        let args = [self.pointer(to), source, self.value(length)];
        self.line(format!("call void @llvm.{name}({}, i1 false)", list(args)));
        Some(to)
    }

    fn plain_call(&mut self, inst: Inst) -> Result<Vec<Typed>> {
        let call = self.body.call(inst).expect("it is a call");
        let signature = call.signature;
        let mut args = Vec::new();
        for (&arg, param) in call.args.iter().zip(&signature.params) {
            let is_copied = matches!(param.purpose, ArgumentPurpose::StructArgument(_));
            ensure!(!is_copied, "an `sarg` argument has no translation");
            let extension = match param.extension {
                ArgumentExtension::None => "",
                ArgumentExtension::Uext => "zeroext ",
                ArgumentExtension::Sext => "signext ",
            };
            let Typed { ty, text } = self.value(arg);
            args.push(format!("{ty} {extension}{text}"));
        }
        let is_pure = model_of_call(self.symbols, self.body, inst)
            .is_some_and(|model| model.effects().is_empty());
        let (callee, attributes) = match call.callee {
            Callee::Indirect(address) => (self.pointer(address).text, ""),
            Callee::Direct(callee) if returns_twice(self.symbols, callee) => {
                (global(self.symbols, callee), " returns_twice")
            }
            Callee::Direct(callee) if is_pure => {
                (global(self.symbols, callee), " memory(none) nounwind willreturn")
            }
            Callee::Direct(callee) => (global(self.symbols, callee), ""),
        };
        let is_tail = self.func.dfg.insts[inst].opcode().is_return();
        let ty = result_type(signature);
        let text = format!(
            "{}call {}{ty} {callee}({}){attributes}",
            if is_tail { "musttail " } else { "" },
            convention(signature),
            list(args)
        );
        let whole = if signature.returns.is_empty() {
            self.line(text);
            Typed::new(ty, "")
        } else {
            self.emit(&ty, text)
        };
        if is_tail {
            self.line(format!("ret {whole}"));
            return Ok(Vec::new());
        }
        Ok(match &signature.returns[..] {
            [_] => vec![whole],
            all => (all.iter().enumerate())
                .map(|(index, result)| self.field(&whole, index, &type_name(result.value_type)))
                .collect(),
        })
    }

    pub(super) fn field(&mut self, record: &Typed, index: usize, ty: &str) -> Typed {
        self.emit(ty, format!("extractvalue {record}, {index}"))
    }

    pub(super) fn return_values(&mut self, values: &[Typed]) {
        let ty = result_type(&self.func.signature);
        let whole = match values {
            [] => Typed::new(ty, ""),
            [one] => one.clone(),
            _ => (values.iter().enumerate()).fold(
                Typed::new(&ty, "poison"),
                |record, (index, value)| {
                    self.emit(&ty, format!("insertvalue {record}, {value}, {index}"))
                },
            ),
        };
        self.line(format!("ret {whole}"));
    }
}
