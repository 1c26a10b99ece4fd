//! The source locations and value labels of a body that is being inlined.

use cranelift_codegen::ir::{Inst, SourceLoc, Value};
use rustc_hash::FxHashMap;

use crate::provenance::row_of;
use crate::{Body, FunctionEditor, labels};

/// Translates what a debugger needs from one inlined body to its caller.
#[derive(Debug)]
pub struct InlinedCall<'c> {
    callee: &'c Body,
    site: SourceLoc,
    /// The caller's row for each of the callee's. Only those in use are made, or the table of a
    /// function would grow with all the code that was ever folded away below it.
    rows: FxHashMap<u32, u32>,
}

impl<'c> InlinedCall<'c> {
    /// For `callee`, inlined at a call with the location `site`.
    pub fn new(callee: &'c Body, site: SourceLoc) -> Self {
        Self { callee, site, rows: FxHashMap::default() }
    }

    /// The location for the caller's copy of the callee's `inst`.
    pub fn location(&mut self, caller: &mut FunctionEditor<'_>, inst: Inst) -> SourceLoc {
        let own = self.callee.func().srcloc(inst);
        match self.import(caller, own) {
            Some(row) => SourceLoc::new(row),
            None if own.is_default() => self.site,
            None => own,
        }
    }

    /// Labels the caller's copy of each labelled value. Without tracing they are dropped, since a
    /// label of the callee would pass for a variable of the caller.
    pub fn copy_labels(
        &mut self,
        caller: &mut FunctionEditor<'_>,
        copy_of: impl Fn(Value) -> Option<Value>,
    ) {
        let Some(theirs) = self.callee.provenance() else { return };
        let mut numbers = FxHashMap::default();
        for (value, own) in labels::by_value(self.callee.func()) {
            let Some(copy) = copy_of(value) else { continue };
            for label in own {
                let number = numbers.entry(label).or_insert_with(|| {
                    let variable = theirs.variable(label)?;
                    let scope = self.import(caller, variable.scope)?;
                    Some(caller.provenance_mut()?.add_variable(variable.label, scope))
                });
                if let Some(number) = *number {
                    labels::add(caller.func_mut(), copy, number);
                }
            }
        }
    }

    /// The caller's row for a location of the callee, if both are traced.
    fn import(&mut self, caller: &mut FunctionEditor<'_>, location: SourceLoc) -> Option<u32> {
        let theirs = self.callee.provenance()?;
        let ours = caller.provenance_mut()?;
        Some(ours.import_place(theirs, row_of(location), row_of(self.site), &mut self.rows))
    }
}
