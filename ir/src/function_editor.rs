//! Changes to one function.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    Block, ExtFuncData, FuncRef, Function, GlobalValue, GlobalValueData, Inst, InstructionData,
    SigRef, Signature, Value,
};
use smallvec::SmallVec;

use crate::finder::Finder;
use crate::riders::Riders;
use crate::{Body, Counts, Edit, Item, Name, Provenance, Symbol, Symbols, labels};

/// Rewrites one function, and logs what it does.
///
/// A rewrite keeps what the function does, and a value that remains keeps its meaning: analyses
/// that are kept across the pass go on trusting what they knew of it.
#[derive(Debug)]
pub struct FunctionEditor<'m> {
    symbol: Symbol,
    body: &'m mut Body,
    symbols: &'m Symbols,
    finders: Finders,
}

#[derive(Debug, Default)]
struct Finders {
    signatures: Finder,
    callees: Finder,
    globals: Finder,
}

impl<'m> FunctionEditor<'m> {
    pub(crate) fn new(symbol: Symbol, body: &'m mut Body, symbols: &'m Symbols) -> Self {
        Self { symbol, body, symbols, finders: Finders::default() }
    }

    /// The function's symbol.
    pub fn symbol(&self) -> Symbol {
        self.symbol
    }

    /// The module's symbols.
    pub fn symbols(&self) -> &'m Symbols {
        self.symbols
    }

    /// The body as it stands.
    pub fn body(&self) -> &Body {
        self.body
    }

    /// The function as it stands.
    pub fn func(&self) -> &Function {
        &self.body.func
    }

    /// Ends the editing, so that other threads may read the body.
    pub fn finish(self) -> &'m Body {
        self.body
    }

    /// The function, for adding and moving code and for changing operands. It is logged as rewritten.
    ///
    /// Deleting values and declaring callees or global values need the other methods.
    pub fn func_mut(&mut self) -> &mut Function {
        self.body.is_rewritten = true;
        self.body.is_as_read = false;
        self.body.revision += 1;
        &mut self.body.func
    }

    /// The counts of a profile, which a pass that copies or turns a branch should keep in step.
    pub fn counts_mut(&mut self) -> &mut Counts {
        self.body.revision += 1;
        &mut self.body.counts
    }

    /// Runs `edit`, and takes it back unless `is_kept` accepts the outcome. It costs a copy of the body.
    pub fn attempt(
        &mut self,
        edit: impl FnOnce(&mut Self),
        is_kept: impl FnOnce(&Body) -> bool,
    ) -> bool {
        self.attempt_against(edit, |_, after| is_kept(after))
    }

    /// The same, where `is_kept` gets the body from before the edit and then the one from after it.
    pub fn attempt_against(
        &mut self,
        edit: impl FnOnce(&mut Self),
        is_kept: impl FnOnce(&Body, &Body) -> bool,
    ) -> bool {
        let before = self.body.clone();
        edit(self);
        let is_kept = is_kept(&before, self.body);
        if !is_kept {
            *self.body = before;
            self.finders = Finders::default();
        }
        is_kept
    }

    /// A cursor that inserts before `inst`, with its source location.
    pub fn before(&mut self, inst: Inst) -> FuncCursor<'_> {
        let srcloc = self.func().srcloc(inst);
        FuncCursor::new(self.func_mut()).with_srcloc(srcloc).at_inst(inst)
    }

    /// Makes a copy of `original` that [stands in](Self::stand_in) for it. The pass must put the
    /// copy in the layout, and may change its operands.
    pub fn copy_inst(&mut self, original: Inst) -> Inst {
        let copy = self.func_mut().dfg.clone_inst(original);
        let dfg = &mut self.body.func.stencil.dfg;
        // Cranelift's copy would share its handlers with the original.
        if let InstructionData::TryCall { exception, .. }
        | InstructionData::TryCallIndirect { exception, .. } = &mut dfg.insts[copy]
        {
            let handlers = dfg.exception_tables[*exception].deep_clone(&mut dfg.value_lists);
            *exception = dfg.exception_tables.push(handlers);
        }
        self.stand_in(copy, original);
        copy
    }

    /// Says that the instruction `new` does the work of `original`, and gives it all that rides on
    /// that: the source location and line, the class and type tag of an access, the stack map and
    /// debug tags of a call, and the counts of a profile.
    pub fn stand_in(&mut self, new: Inst, original: Inst) {
        let riders = Riders::of(self.body, original);
        self.func_mut();
        riders.give_to(self.body, new);
    }

    /// The same for an instruction of a `callee` that is being inlined. What names a place or a
    /// slot of the callee is left to the inliner, and the type tag goes only if it `keeps_tag`.
    pub fn stand_in_for_callee(
        &mut self,
        new: Inst,
        callee: &Body,
        original: Inst,
        keeps_tag: bool,
    ) {
        self.func_mut();
        Riders::portable(callee, original, keeps_tag).give_to(self.body, new);
    }

    /// Logs that the new value `to` only ever holds what `from` could hold.
    pub fn copy_value(&mut self, from: Value, to: Value) {
        labels::note_copy(&mut self.body.func, from, to);
        let [from, to] = [from, to].map(|value| Item::Value(self.symbol, value));
        self.log(Edit::CopyValue { from, to });
    }

    /// Moves value labels off aliases. A pass must, before Cranelift's `resolve_all_aliases` drops those.
    pub fn settle_labels(&mut self) {
        labels::settle(&mut self.body.func, self.body.given_values);
    }

    /// Deletes `inst`, whose results have no uses that will remain.
    pub fn remove_inst(&mut self, inst: Inst) {
        for index in 0..self.func().dfg.inst_results(inst).len() {
            self.delete_value(self.func().dfg.inst_results(inst)[index]);
        }
        self.func_mut().layout.remove_inst(inst);
    }

    /// Deletes `inst`, and makes its results aliases of `values`.
    pub fn replace_inst_with(&mut self, inst: Inst, values: &[Value]) {
        self.remove_inst(inst);
        let dfg = &mut self.func_mut().dfg;
        let results = SmallVec::<[Value; 4]>::from_slice(dfg.inst_results(inst));
        dfg.detach_inst_results(inst);
        for (result, &value) in results.into_iter().zip(values) {
            dfg.change_to_alias(result, value);
        }
    }

    /// Deletes a block that nothing reaches, with its parameters and instructions.
    pub fn remove_block(&mut self, block: Block) {
        for index in 0..self.func().dfg.num_block_params(block) {
            self.delete_value(self.func().dfg.block_params(block)[index]);
        }
        while let Some(inst) = self.func().layout.first_inst(block) {
            self.remove_inst(inst);
        }
        self.func_mut().layout.remove_block(block);
    }

    /// Deletes a block parameter, whose uses go to `replacement`. The pass must mend the branches.
    pub fn remove_block_param(&mut self, param: Value, replacement: Option<Value>) {
        self.delete_value(param);
        let dfg = &mut self.func_mut().dfg;
        dfg.remove_block_param(param);
        if let Some(value) = replacement {
            dfg.change_to_alias(param, value);
        }
    }

    /// Logs that `value` is gone, where the pass detached it by other means.
    pub fn delete_value(&mut self, value: Value) {
        self.log(Edit::DeleteValue(Item::Value(self.symbol, value)));
    }

    /// Forgets the type tags.
    pub fn drop_type_tags(&mut self) {
        if self.body.has_type_tags() {
            self.func_mut();
            self.body.type_tags.clear();
        }
    }

    /// A reference to `signature`, which is declared if need be.
    pub fn import_signature(&mut self, signature: &Signature) -> SigRef {
        let known = &self.body.func.dfg.signatures;
        let found = self.finders.signatures.find(known.len(), |sig_ref| &known[sig_ref], signature);
        found.unwrap_or_else(|| self.func_mut().import_signature(signature.clone()))
    }

    /// A plain reference to `callee` with `signature`, which is declared if need be.
    pub fn import_function(&mut self, callee: Symbol, signature: &Signature) -> FuncRef {
        let signature = self.import_signature(signature);
        self.import_function_as(callee, signature, self.symbols.is_exact(callee), false)
    }

    /// A reference to `callee` with these attributes, which is declared if need be. It is `colocated`
    /// only if the callee [is near](Symbols::is_near).
    pub fn import_function_as(
        &mut self,
        callee: Symbol,
        signature: SigRef,
        colocated: bool,
        patchable: bool,
    ) -> FuncRef {
        let colocated = colocated && self.symbols.is_near(callee);
        let Body { callees, func, .. } = &*self.body;
        let key_of = |func_ref: FuncRef| {
            let data = &func.dfg.ext_funcs[func_ref];
            (callees[func_ref], data.signature, data.colocated, data.patchable)
        };
        let key = (callee, signature, colocated, patchable);
        if let Some(func_ref) = self.finders.callees.find(callees.len(), key_of, key) {
            return func_ref;
        }
        let name = self.name(callee).to_external(self.func_mut());
        self.body.callees.push(callee);
        self.func_mut().import_function(ExtFuncData { name, signature, colocated, patchable })
    }

    /// A global value for the address of `symbol`, which is declared if need be.
    pub fn import_symbol(&mut self, symbol: Symbol) -> GlobalValue {
        let tls = self.symbols.data(symbol).is_some_and(|data| data.tls);
        self.import_symbol_as(symbol, 0, self.symbols.is_exact(symbol), tls)
    }

    /// A global value for `symbol + offset` with these attributes, which is declared if need be. It is
    /// `colocated` only if the symbol [is near](Symbols::is_near).
    pub fn import_symbol_as(
        &mut self,
        symbol: Symbol,
        offset: i64,
        colocated: bool,
        tls: bool,
    ) -> GlobalValue {
        let name = self.name(symbol).to_external(self.func_mut());
        let colocated = colocated && self.symbols.is_near(symbol);
        let data = GlobalValueData::Symbol { name, offset: offset.into(), colocated, tls };
        let known = &self.body.func.global_values;
        if let Some(global) = self.finders.globals.find(known.len(), |gv| &known[gv], &data) {
            return global;
        }
        self.body.globals.push(symbol.into());
        self.func_mut().create_global_value(data)
    }

    /// Declares a global value that names no symbol, or one whose name is lost.
    pub fn create_global_value(&mut self, data: GlobalValueData) -> GlobalValue {
        if let GlobalValueData::Symbol { name, .. } = &data {
            debug_assert!(Name::of_external(self.func(), name).is_none(), "use import_symbol");
        }
        self.body.globals.push(None.into());
        self.func_mut().create_global_value(data)
    }

    pub(crate) fn provenance_mut(&mut self) -> Option<&mut Provenance> {
        self.body.provenance.as_deref_mut()
    }

    fn name(&self, symbol: Symbol) -> &'m Name {
        self.symbols.name(symbol)
    }

    fn log(&mut self, edit: Edit) {
        self.body.is_rewritten = true;
        self.body.log.push(edit);
    }
}
