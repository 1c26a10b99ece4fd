//! The constraints of data objects and of instructions.

use clipo_analysis::{
    Access, Arithmetic, FrameConstraints, ModuleConstraints, Origin, StridedInterval, has_model,
    is_standalone, observed_slots, set_of,
};
use clipo_bu_dsa::Closed;
use clipo_dsgraph::Flags;
use clipo_ir::{Assumption, Body, Callee, Module, Symbol, Symbols};
use clipo_local_dsa::{contexts, literal_words};
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{ArgumentPurpose, BlockArg, Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use super::arguments::parameter_intervals;
use super::calls::{Call, Interface, Linker};
use super::sets::Object;
use super::solver::{Extent, Kind, Solver, Use, Var};
use super::wrappers::values_in_use;
use crate::program::{Program, Scope};

/// A table with more relocations than this is taken to have any of them at any of their offsets.
const RELOCS_KEPT_APART: usize = 64;

/// The constraints of a module.
pub(super) struct Constraints<'m> {
    pub(super) linker: Linker<'m>,
    /// The variable of each function's value 0, and how many values it has.
    pub(super) values: SecondaryMap<Symbol, (u32, u32)>,
    symbols: &'m Symbols,
    /// A symbol without one is outside memory.
    objects: SecondaryMap<Symbol, Option<Object>>,
    /// A large constant may be a host's address.
    has_literals: bool,
    /// The imports that may be a host's variables, though named like functions of the library.
    variables: EntitySet<Symbol>,
}

/// Those whose node is read or written. In a standalone program they are functions even so.
fn accessed_imports(symbols: &Symbols, program: &Program) -> EntitySet<Symbol> {
    let graphs = program.graphs.closed().filter(|_| !is_standalone(symbols));
    let accessed = graphs.flat_map(|Closed { graph, .. }| {
        graph.functions().iter().filter(|it| graph.flags(it.0).intersects(Flags::ACCESSED))
    });
    set_of(accessed.map(|it| it.1).filter(|&function| symbols.is_import(function)))
}

impl<'m> Constraints<'m> {
    pub(super) fn of(module: &'m Module, program: &'m Program) -> Self {
        let symbols = module.symbols();
        let word = symbols.target().pointer_type().bytes();
        let solver = Solver::new(word, symbols.assumes(Assumption::WholePointers));
        let mut this = Self {
            linker: Linker::new(symbols, solver),
            values: SecondaryMap::new(),
            symbols,
            objects: SecondaryMap::new(),
            variables: accessed_imports(symbols, program),
            has_literals: !is_standalone(symbols)
                && !symbols.assumes(Assumption::NoConstantAddresses),
        };
        symbols.iter().for_each(|symbol| this.declare(module, symbol));
        for symbol in symbols.iter() {
            this.initialize(symbol);
            if let Some(object) =
                this.objects[symbol].filter(|_| symbols.is_visible_outside(symbol))
            {
                this.linker.solver.pool(object);
            }
        }
        let frames = ModuleConstraints::of(module);
        let params = parameter_intervals(module, program);
        for (function, body) in module.bodies() {
            let scope = program.scope(function).expect("the graphs are those of this module");
            let arithmetic =
                Arithmetic::of(symbols, function, body).given_params(body, &params[function]);
            FunctionWalk::run(&mut this, scope, body, &arithmetic, frames.of_function(body));
        }
        this
    }

    fn declare(&mut self, module: &Module, symbol: Symbol) {
        let symbols = self.symbols;
        let solver = &mut self.linker.solver;
        let kind = match symbols.data(symbol) {
            Some(data) => Some(if data.readonly { Kind::Readonly } else { Kind::Writable }),
            None => (!symbols.is_import(symbol) || has_model(symbols, symbol))
                .then_some(Kind::Function(symbol)),
        };
        self.objects[symbol] = kind.map(|kind| solver.object(kind));
        if let Some(func) = module.body(symbol).map(Body::func) {
            let params = func.signature.params.iter().map(|_| solver.var()).collect();
            let results = func.signature.returns.iter().map(|_| solver.var()).collect();
            self.linker.interfaces[symbol] = Interface { params, results };
            let first = solver.var().as_u32();
            (1..func.dfg.num_values()).for_each(|_| _ = solver.var());
            self.values[symbol] = (first, func.dfg.num_values() as u32);
        }
    }

    fn point_to(&mut self, var: Var, symbol: Symbol, offset: i64) {
        let solver = &mut self.linker.solver;
        self.objects[symbol]
            .inspect(|&to| solver.add_member(var, to, StridedInterval::constant(offset)));
        let is_library = self.symbols.is_import(symbol) && !self.variables.contains(symbol);
        if self.objects[symbol].is_none() || !self.symbols.is_exact(symbol) && !is_library {
            solver.add_pool(var);
        }
    }

    fn initialize(&mut self, symbol: Symbol) {
        let symbols = self.symbols;
        let Some((data, object)) = symbols.data(symbol).zip(self.objects[symbol]) else { return };
        let size = symbols.target().pointer_type().bytes().into();
        let words = |offsets: &mut dyn Iterator<Item = u64>| {
            let offsets = offsets.map(|offset| StridedInterval::constant(offset as i64));
            Some(Extent { offsets: offsets.reduce(StridedInterval::union)?, size, tag: None })
        };
        let count = data.relocs().len();
        for group in data.relocs().chunks(if count > RELOCS_KEPT_APART { count } else { 1 }) {
            let held = self.linker.solver.var();
            group.iter().for_each(|reloc| self.point_to(held, reloc.target, reloc.addend));
            let extent = words(&mut group.iter().map(|reloc| reloc.offset));
            extent.inspect(|&extent| self.linker.solver.initialize(object, extent, held));
        }
        if self.has_literals
            && let Some(extent) = words(&mut literal_words(data, symbols))
        {
            self.linker.solver.initialize(object, extent, self.linker.outside);
        }
    }
}

/// The pass over one function.
struct FunctionWalk<'a, 'm> {
    module: &'a mut Constraints<'m>,
    scope: Scope<'m>,
    body: &'m Body,
    arithmetic: &'a Arithmetic,
    in_use: EntitySet<Value>,
    /// The sized slots in order, then one for all dynamic slots.
    slots: Vec<Object>,
    /// The results of each `try_call`.
    try_results: FxHashMap<Inst, Vec<Var>>,
}

impl<'m> FunctionWalk<'_, 'm> {
    fn run(
        module: &mut Constraints<'m>,
        scope: Scope<'m>,
        body: &'m Body,
        arithmetic: &Arithmetic,
        frame: FrameConstraints,
    ) {
        let func = body.func();
        let solver = &mut module.linker.solver;
        let slots: Vec<_> =
            (0..=func.sized_stack_slots.len()).map(|_| solver.object(Kind::Writable)).collect();
        observed_slots(body).iter().for_each(|slot| solver.pool(slots[slot.index()]));
        if frame.reads_frame {
            slots.iter().for_each(|&slot| solver.pool(slot));
        }
        let in_use = values_in_use(module.symbols, body, arithmetic);
        let mut walk = FunctionWalk {
            module,
            scope,
            body,
            arithmetic,
            in_use,
            slots,
            try_results: FxHashMap::default(),
        };
        walk.enter(frame);
        for &block in arithmetic.blocks() {
            func.layout.block_insts(block).for_each(|inst| walk.visit(inst));
        }
        for &param in arithmetic.blocks().iter().flat_map(|&block| func.dfg.block_params(block)) {
            walk.receive_arguments(param);
        }
    }

    fn solver(&mut self) -> &mut Solver<'m> {
        &mut self.module.linker.solver
    }

    fn interface(&self) -> &Interface {
        &self.module.linker.interfaces[self.scope.member.function]
    }

    fn own_var(&self, value: Value) -> Var {
        Var::from_u32(self.module.values[self.scope.member.function].0 + value.as_u32())
    }

    /// The variable of an operand, unless it is a plain number.
    fn var(&self, value: Value) -> Option<Var> {
        let value = self.body.func().dfg.resolve_aliases(value);
        match self.arithmetic.may_carry(value) {
            true => Some(self.own_var(value)),
            false => (self.module.has_literals && self.arithmetic.origin(value) != Origin::Number)
                .then_some(self.module.linker.outside),
        }
    }

    /// The variable of an operand that is used as an address.
    fn address(&self, value: Value) -> Var {
        self.var(value).unwrap_or(self.module.linker.outside)
    }

    /// Whether the graphs let `value` be from outside. They know where a constant is an address.
    fn may_be_outside(&self, value: Value) -> bool {
        self.scope.value_target(value).is_none_or(|target| target.is_unknown())
    }

    fn flow(&mut self, from: Value, to: Var, shift: StridedInterval) {
        if let Some(from) = self.var(from) {
            self.solver().add_use(from, Use::Flow(to, shift));
        }
    }

    fn escape(&mut self, value: Value) {
        self.var(value).inspect(|&var| self.solver().escape(var));
    }

    fn enter(&mut self, frame: FrameConstraints) {
        let given = self.interface().params.clone();
        let params = self.body.params().iter().zip(&self.body.func().signature.params);
        for ((&param, abi), given) in params.zip(given) {
            let own = self.own_var(param);
            if let ArgumentPurpose::StructArgument(size) = abi.purpose {
                let copy = self.solver().object(Kind::Writable);
                self.solver().add_member(own, copy, StridedInterval::ZERO);
                self.module.linker.copy(own, given, StridedInterval::constant(size.into()));
            } else {
                self.solver().connect(given, own, false);
            }
            if frame.reads_frame {
                self.solver().escape(own);
            }
        }
    }

    fn receive_arguments(&mut self, param: Value) {
        let to = self.own_var(param);
        for (arg, branch) in self.arithmetic.arguments(param) {
            match arg {
                BlockArg::Value(value) => self.flow(value, to, StridedInterval::ZERO),
                BlockArg::TryCallRet(index) => {
                    let result = self.try_results[&branch][index as usize];
                    self.solver().connect(result, to, false);
                }
                _ => self.solver().add_pool(to),
            }
        }
    }

    fn visit(&mut self, inst: Inst) {
        let func = self.body.func();
        let data = &func.dfg.insts[inst];
        let results = func.dfg.inst_results(inst);
        if let Some(access) = Access::of(func, inst) {
            self.access(inst, access);
        } else if let Some(call) = self.body.call(inst) {
            self.call(inst, call);
        } else if data.opcode() == Opcode::Return {
            for (&value, to) in
                func.dfg.inst_args(inst).iter().zip(self.interface().results.clone())
            {
                self.flow(value, to, StridedInterval::ZERO);
            }
        } else if let Some(sources) = Arithmetic::sources(func, inst) {
            for &result in results.iter().filter(|&&result| self.arithmetic.may_carry(result)) {
                self.compute(data.opcode(), sources, result);
            }
        } else if let Some((symbol, offset)) = self.body.address_taken(inst) {
            self.module.point_to(self.own_var(results[0]), symbol, offset);
        } else if let Some((slot, offsets)) = self.slot_address(data) {
            let var = self.own_var(results[0]);
            self.solver().add_member(var, slot, offsets);
        } else {
            func.dfg.inst_args(inst).iter().for_each(|&arg| self.escape(arg));
            for &result in results {
                let var = self.own_var(result);
                self.solver().add_pool(var);
            }
        }
    }

    fn slot_address(&self, data: &InstructionData) -> Option<(Object, StridedInterval)> {
        match *data {
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                Some((self.slots[stack_slot.index()], StridedInterval::constant(offset.into())))
            }
            InstructionData::DynamicStackAddr { .. } => {
                Some((*self.slots.last()?, StridedInterval::ANY))
            }
            _ => None,
        }
    }

    fn compute(&mut self, opcode: Opcode, sources: &[Value], result: Value) {
        let dfg = &self.body.func().dfg;
        let is_wide = |value| dfg.value_type(value) == self.module.symbols.target().pointer_type();
        let is_sum = matches!(opcode, Opcode::Iadd | Opcode::Isub) && is_wide(result);
        let interval = |index: usize| self.arithmetic.interval(dfg.resolve_aliases(sources[index]));
        let shifts = match opcode {
            Opcode::Iadd if is_sum => [interval(1), interval(0)],
            Opcode::Isub if is_sum => [interval(1).times(-1), StridedInterval::ANY],
            Opcode::Select | Opcode::SelectSpectreGuard => [StridedInterval::ZERO; 2],
            _ => [StridedInterval::ANY; 2],
        };
        let target = self.scope.value_target(result);
        for (position, &source) in sources.iter().enumerate() {
            let source = dfg.resolve_aliases(source);
            let reaches = match self.scope.value_target(source).zip(target) {
                _ if !self.arithmetic.may_carry(source) => self.may_be_outside(result),
                // The graphs know which operand of a sum is its base.
                Some((own, target)) if is_sum => own.may_share(&target),
                _ => true,
            };
            if reaches {
                self.flow(source, self.own_var(result), shifts[position.min(1)]);
            }
        }
    }

    fn access(&mut self, inst: Inst, access: Access) {
        let symbols = self.module.symbols;
        let pointer = symbols.target().pointer_type();
        if access.size < pointer.bytes() && symbols.assumes(Assumption::WholePointers) {
            return;
        }
        let address = self.address(access.address);
        let is_displaced = Origin::of_constant(access.offset, pointer) != Origin::Number;
        if is_displaced && self.module.has_literals && self.may_be_outside(access.address) {
            self.solver().add_pool(address);
        }
        let offsets = StridedInterval::constant(access.offset);
        let extent = Extent { offsets, size: access.size.into(), tag: self.body.type_tag(inst) };
        let order = access.flags.explicit_endianness();
        let is_disguised = order.is_some_and(|order| order != symbols.target().endianness())
            || access.ty != pointer
            || access.reads() && access.writes();
        let shift = if is_disguised { StridedInterval::ANY } else { StridedInterval::ZERO };
        let loaded = access.loaded.map(|value| self.own_var(value));
        if let Some(to) = loaded {
            self.solver().add_use(address, Use::Load(to, extent));
            if is_disguised {
                self.solver().connect(to, to, true);
            }
        }
        if let Some(value) = access.stored {
            let stored = self.solver().var();
            self.flow(value, stored, shift);
            // An atomic update stores what it makes of the old value.
            loaded.inspect(|&old| self.solver().connect(old, stored, true));
            self.solver().add_use(address, Use::Store(Some(stored), extent));
        }
    }

    fn call(&mut self, inst: Inst, call: clipo_ir::Call<'m>) {
        let dfg = &self.body.func().dfg;
        let mut results: Vec<_> = dfg.inst_results(inst).iter().map(|&v| self.own_var(v)).collect();
        let is_handed_on = matches!(dfg.inst_results(inst), [only] if !self.in_use.contains(*only));
        let is_tail_call = dfg.insts[inst].opcode().is_return();
        if results.is_empty() {
            results = call.signature.returns.iter().map(|_| self.solver().var()).collect();
        }
        if !(is_handed_on || is_tail_call && results.len() == 1) {
            results.iter().for_each(|&result| self.solver().name_fresh_blocks(result));
        }
        if is_tail_call {
            for (&from, to) in results.iter().zip(self.interface().results.clone()) {
                self.solver().connect(from, to, false);
            }
        }
        if let Some(table) = dfg.insts[inst].exception_table() {
            contexts(&dfg.exception_tables[table]).for_each(|context| self.escape(context));
            self.try_results.insert(inst, results.clone());
        }
        let argument =
            |&arg: &Value| (self.var(arg), self.arithmetic.interval(dfg.resolve_aliases(arg)));
        let mut made = Call {
            args: call.args.iter().map(argument).collect(),
            results: results.into(),
            signature: Some(call.signature),
            is_open: true,
        };
        match call.callee {
            // What is patched in need not be what the model describes.
            Callee::Direct(callee)
                if call.is_patchable && self.module.symbols.is_import(callee) =>
            {
                self.module.linker.call_through(self.module.linker.outside, made);
            }
            Callee::Direct(callee) => self.module.linker.call(&made, callee),
            Callee::Indirect(target) => {
                made.is_open = self.may_be_outside(target);
                let target = self.address(target);
                self.module.linker.call_through(target, made);
            }
        }
    }
}
