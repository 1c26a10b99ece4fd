//! Calls whose signature is not their callee's, in ways that every System V convention bears.

use cranelift_codegen::ir::types::{F64, I64};
use cranelift_codegen::ir::{Type, Value};

use super::builder::{Builder, list};
use super::calls::{param_types, result_types};
use super::types::{Life, SignatureId};
use super::world::Role;

impl Builder<'_> {
    /// Gives `None`, and writes nothing, unless all values of the signature travel in one register.
    pub(super) fn misfit_call(&mut self, id: SignatureId, depth: Option<Value>) -> Option<()> {
        let signature = self.world.types.signatures[id].clone();
        let params = param_types(&signature);
        let mut results = result_types(&signature);
        let is_simple = params.iter().chain(&results).all(|ty| ty.bits() <= 64);
        if !is_simple || signature.is_tail || signature.by_value.is_some() || results.len() > 2 {
            return None;
        }
        let mut args: Vec<_> =
            self.arguments(id, depth, Life::Extent).into_iter().zip(params).collect();
        match self.dice().below(4) {
            0 => args.push((self.sum, I64)),
            1 => results.truncate(results.len().saturating_sub(1)),
            2 => args.iter_mut().for_each(|arg| *arg = self.with_high_bits(arg.0, arg.1)),
            _ => {
                // Floats and integers have registers of their own.
                args.push((self.constant(F64, 3), F64));
                args.sort_by_key(|(_, ty)| !ty.is_float());
            }
        }
        let (args, params): (Vec<_>, Vec<_>) = args.into_iter().unzip();
        let arrow = if results.is_empty() { "" } else { " -> " };
        let spelled = format!("({}){arrow}{} system_v", list(&params), list(&results));
        let call = if self.dice().chance(50) {
            let name = self.world.function(Role::Ordinary(id), self.home(), false);
            format!("call {}", self.function_ref(&name, &spelled))
        } else {
            let callee = self.function_pointer(id, false);
            format!("call_indirect {}, {callee}", self.entity("sig", spelled))
        };
        let call = format!("{call}({}){}", list(&args), self.stack_map());
        let results = self.define_many(results.len(), &call);
        self.receive_results(&signature, &results);
        Some(())
    }

    /// A narrow integer as a whole word, with rubbish above it.
    fn with_high_bits(&mut self, value: Value, ty: Type) -> (Value, Type) {
        if ty.is_float() || ty == I64 {
            return (value, ty);
        }
        let bits = self.word(ty.bits());
        let high = op!(self, "ishl {}, {bits}", self.sum);
        (op!(self, "bor {high}, {}", op!(self, "uextend.i64 {value}")), I64)
    }
}
