//! Both sides of a call: a function's own parameters and results, and its call instructions.

use std::sync::Arc;

use clipo_analysis::{Base, StridedInterval, call_returns_twice, model_of_call};
use clipo_dsgraph::{AccessTypes, CallId, Cell, Flags, IndirectCall, Interface};
use clipo_ir::{Call, Callee, Contents, Effect, Model, Position, Symbol};
use cranelift_codegen::ir::{ArgumentPurpose, Inst, Value};
use smallvec::{SmallVec, smallvec};

use super::Builder;
use crate::demand::contexts;
use crate::format::constant_string;
use crate::library::{allocation_flags, copy, uses_argument};
use crate::{Argument, CallSite, DirectCall, ModelledCall, signatures_agree};

impl Builder<'_> {
    /// Makes the cells of the parameters and results.
    pub(super) fn enter(&mut self) {
        let signature = &self.func.signature;
        for (&param, abi) in self.body.params().iter().zip(&signature.params) {
            let own =
                self.demand.is_needed(param).then(|| self.define_fresh(param, Flags::empty()));
            let seen = match (own, abi.purpose) {
                (Some(own), ArgumentPurpose::StructArgument(size)) => {
                    let graph = &mut self.shape.graph;
                    let original = graph.add_node(Flags::READ);
                    graph.mark(own, Flags::STACK | Flags::MEMORY | Flags::OVERWRITTEN);
                    copy(
                        graph,
                        own.into(),
                        original.into(),
                        StridedInterval::constant(size.into()),
                    );
                    Some(original)
                }
                _ => own,
            };
            self.shape.interface.inputs.push(seen);
        }
        self.returns =
            signature.returns.iter().map(|_| self.shape.graph.add_node(Flags::empty())).collect();
        self.shape.interface.outputs = self.returns.iter().copied().map(Some).collect();
        // A new block is taken to be apart from the pool that it came from. It does hold what the pool
        // held, and the pool later what the block did, so the call keeps their accesses in order.
        let model = self.symbols[self.function].model.as_ref();
        if self.symbols.attributes(self.function, Position::Result(0)).noalias
            || model.is_some_and(|model| model.allocates().is_some())
        {
            self.returns.first().inspect(|&&pool| self.shape.graph.mark(pool, Flags::ACCESSED));
        }
        if let Some(model) = model {
            self.hide_pool(model);
        }
    }

    /// Shows the callers of a declared allocator only new and freed objects. The body sees its blocks
    /// leave for unknown code and come back from it.
    fn hide_pool(&mut self, model: &Model) {
        let graph = &mut self.shape.graph;
        let Interface { inputs, outputs } = &mut self.shape.interface;
        let mut block = None;
        for effect in model.effects() {
            if let Effect::Frees(index) | Effect::Reallocates(index) = effect
                && let Some(input) = inputs.get_mut(usize::from(*index))
            {
                let freed = graph.add_node(Flags::EFFECTS);
                input
                    .replace(freed)
                    .inspect(|&own| graph.mark(own, Flags::FROM_OUTSIDE | Flags::ESCAPED));
                if matches!(effect, Effect::Reallocates(_)) {
                    graph.mark(freed, allocation_flags(Contents::Uninitialized));
                    block = Some(freed);
                }
            }
        }
        let block = block.or_else(|| Some(graph.add_node(allocation_flags(model.allocates()?))));
        if let (Some(block), Some(output)) = (block, outputs.first_mut()) {
            output.replace(block).inspect(|&own| graph.mark(own, Flags::ESCAPED));
        }
    }

    pub(super) fn call(&mut self, inst: Inst, call: Call<'_>) {
        let dfg = &self.func.dfg;
        let site = CallId { function: self.function, index: self.shape.sites.len() as u32 };
        self.sites.push((inst, site.index));
        let outputs = self.call_results(inst, call);
        let mut facts = match (model_of_call(self.symbols, self.body, inst), call.callee) {
            (Some(model), _) => self.modelled_call(inst, site, model, call, outputs),
            (None, Callee::Direct(callee))
                if self.symbols.signature(callee).is_some() && self.symbols.is_exact(callee) =>
            {
                let operands = self.operands(call, outputs);
                self.direct_call(site, callee, call, operands)
            }
            (None, Callee::Direct(callee)) => self.unknown_call(callee, call, &outputs),
            (None, Callee::Indirect(target)) => {
                let target = self.address(target).cell;
                let operands = self.operands(call, outputs);
                self.indirect_call(site, target, call, operands)
            }
        };
        facts.returns_twice = call_returns_twice(self.symbols, self.body, inst);
        // At a safepoint a collector runs.
        facts.runs_outside |= dfg.user_stack_map_entries(inst).is_some_and(|map| !map.is_empty());
        if let Some(table) = dfg.insts[inst].exception_table() {
            contexts(&dfg.exception_tables[table]).for_each(|context| self.escape(context));
        }
        self.shape.sites.push(facts);
    }

    /// A call of unknown code, less what the attributes of `callee` promise.
    fn unknown_call(
        &mut self,
        callee: Symbol,
        call: Call<'_>,
        outputs: &[Option<Cell>],
    ) -> CallSite {
        let mut site = CallSite { runs_outside: true, ..CallSite::default() };
        self.shape.calls_unknown = true;
        for (index, &arg) in (0..).zip(call.args) {
            let attributes = self.symbols.attributes(callee, Position::Param(index));
            if !attributes.nocapture || call.is_patchable {
                self.escape(arg);
                continue;
            }
            // The object stays the program's, but what any part of it holds does not.
            let lent = self.place(arg).cell;
            let graph = &mut self.shape.graph;
            let written = Flags::EFFECTS | Flags::OVERWRITTEN | Flags::HOLDS_UNKNOWN;
            let effects = if attributes.readonly { Flags::READ } else { written };
            graph.mark(lent, effects | Flags::FOLDED);
            let held = graph.link(lent, 1, AccessTypes::NONE, None);
            graph.mark(held, Flags::ESCAPED);
            site.touches.push((lent, effects & Flags::EFFECTS));
        }
        for (index, output) in (0..).zip(outputs) {
            let is_new = self.symbols.attributes(callee, Position::Result(index)).noalias;
            let flags =
                if is_new { allocation_flags(Contents::Unknown) } else { Flags::FROM_OUTSIDE };
            output.inspect(|&cell| self.shape.graph.mark(cell, flags));
        }
        site
    }

    fn call_results(&mut self, inst: Inst, call: Call<'_>) -> SmallVec<[Option<Cell>; 1]> {
        let data = &self.func.dfg.insts[inst];
        if data.opcode().is_return() {
            return self.returns.iter().copied().map(Some).collect();
        }
        if data.exception_table().is_none() {
            let results = self.func.dfg.inst_results(inst).iter();
            return results
                .map(|&r| self.demand.is_needed(r).then(|| self.define_fresh(r, Flags::empty())))
                .collect();
        }
        let results = call.signature.returns.iter();
        let outputs: SmallVec<_> =
            results.map(|_| Some(self.shape.graph.add_node(Flags::empty()))).collect();
        self.try_results
            .insert(inst, Interface { inputs: SmallVec::new(), outputs: outputs.clone() });
        outputs
    }

    fn operands(&mut self, call: Call<'_>, outputs: SmallVec<[Option<Cell>; 1]>) -> Interface {
        let dfg = &self.func.dfg;
        let input = |&arg: &Value| {
            // A narrow parameter is taken for a number anyway.
            let is_narrow = dfg.value_type(arg).bytes() < self.pointer.bytes();
            (!is_narrow || self.arithmetic.may_carry(dfg.resolve_aliases(arg)))
                .then(|| self.operand(arg))
        };
        Interface { inputs: call.args.iter().map(input).collect(), outputs }
    }

    fn direct_call(
        &mut self,
        site: CallId,
        callee: Symbol,
        call: Call<'_>,
        operands: Interface,
    ) -> CallSite {
        if self.calls_are_indirect {
            let target = self.shape.graph.add_node(Flags::empty());
            self.shape.graph.add_function(target, callee);
            return self.indirect_call(site, target, call, operands);
        }
        let fits =
            self.symbols.signature(callee).is_some_and(|own| signatures_agree(own, call.signature));
        // One side may think that a struct is passed, and copy it.
        let touches = operands.cells().filter(|_| !fits).map(|cell| (cell, Flags::READ)).collect();
        CallSite {
            direct: Some(DirectCall { callee, operands, fits }),
            touches,
            ..CallSite::default()
        }
    }

    fn indirect_call(
        &mut self,
        site: CallId,
        target: Cell,
        call: Call<'_>,
        operands: Interface,
    ) -> CallSite {
        let signature = Some(Arc::new(call.signature.clone()));
        self.shape.calls.push(IndirectCall { sites: smallvec![site], target, operands, signature });
        CallSite { is_indirect: true, ..CallSite::default() }
    }

    fn modelled_call(
        &mut self,
        inst: Inst,
        site: CallId,
        model: &Model,
        call: Call<'_>,
        outputs: SmallVec<[Option<Cell>; 1]>,
    ) -> CallSite {
        let argument = |(index, &arg): (usize, &Value)| {
            let arg = self.func.dfg.resolve_aliases(arg);
            Argument {
                place: uses_argument(model, index).then(|| self.place(arg)),
                value: self.arithmetic.interval(arg),
                may_carry: self.arithmetic.may_carry(arg),
                ty: self.func.dfg.value_type(arg),
            }
        };
        let args: SmallVec<[_; 4]> = call.args.iter().enumerate().map(argument).collect();
        let format = model.effects().iter().find_map(|effect| match effect {
            Effect::Formats(format, _) => {
                constant_string(self.symbols, self.body, call.args[usize::from(*format)])
            }
            _ => None,
        });
        let modelled = ModelledCall {
            sites: &[site],
            args: &args,
            results: &outputs,
            format: format.as_deref(),
            is_written_first: (self.func.dfg.inst_results(inst).first())
                .is_some_and(|&block| self.written_first.contains(&Base::Value(block))),
        };
        modelled.apply(model, &mut self.shape.graph, &mut self.shape.calls)
    }
}
