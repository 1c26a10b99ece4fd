//! Which parameters and results some effect depends on, across the whole module.
//!
//! Everything starts dead, so a value that only goes round a cycle of calls stays dead. Each function
//! first marks what its own effects need, in parallel. What that says of other functions then spreads
//! through one worklist, which visits each value once.

use clipo_analysis::may_drop;
use clipo_ir::{Body, Module, Symbol, Symbols};
use clipo_manager::map_bodies;
use clipo_trouts::Trouts;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, BlockArg, Inst, InstructionData, Opcode, Signature, Value, ValueDef,
};

/// A parameter or a result of a function, by position.
#[derive(Clone, Copy)]
enum Port {
    Param(Symbol, usize),
    Result(Symbol, usize),
}

/// For each parameter and result of a function, whether it is needed.
#[derive(Clone, Default)]
pub(super) struct Needed {
    pub(super) params: Vec<bool>,
    pub(super) results: Vec<bool>,
}

impl Needed {
    pub(super) fn is_all(&self) -> bool {
        self.params.iter().chain(&self.results).all(|&is_needed| is_needed)
    }
}

pub(super) struct Liveness<'m> {
    trouts: &'m Trouts,
    module: &'m Module,
    functions: Vec<Option<FunctionLiveness<'m>>>,
    /// Empty for a function whose signature must stay.
    needed: SecondaryMap<Symbol, Needed>,
}

impl<'m> Liveness<'m> {
    /// Solves for the functions in `changeable`, all of whose uses are regular direct calls.
    pub(super) fn new(
        module: &'m Module,
        trouts: &'m Trouts,
        changeable: &'m EntitySet<Symbol>,
    ) -> Self {
        let is_involved = |&function: &Symbol| {
            changeable.contains(function)
                || trouts.symbols_used_by(function).any(|used| changeable.contains(used))
        };
        let involved = module.symbols().functions().filter(is_involved);
        let mut functions: Vec<_> = (0..module.symbols().capacity()).map(|_| None).collect();
        let start =
            |function, body| FunctionLiveness::new(module.symbols(), function, body, changeable);
        for (function, liveness) in map_bodies(module, involved, start) {
            functions[function.index()] = Some(liveness);
        }
        let mut this = Self { trouts, module, functions, needed: SecondaryMap::new() };
        let mut pending = Vec::new();
        for (function, body) in module.bodies().filter(|&(f, _)| changeable.contains(f)) {
            let signature = &body.func().signature;
            this.needed[function] = Needed {
                params: vec![false; signature.params.len()],
                results: vec![false; signature.returns.len()],
            };
            let is_special = |param: &AbiParam| param.purpose != ArgumentPurpose::Normal;
            pending.extend(ports(function, signature, is_special));
        }
        pending.extend(this.functions.iter_mut().flatten().flat_map(|f| f.found.drain(..)));
        this.spread(pending);
        this
    }

    pub(super) fn needed(&self, function: Symbol) -> &Needed {
        &self.needed[function]
    }

    pub(super) fn into_needed(self) -> SecondaryMap<Symbol, Needed> {
        self.needed
    }

    /// Keeps the whole signature of `function`, with all that it then needs.
    pub(super) fn keep(&mut self, function: Symbol) {
        let signature = self.module.symbols().signature(function);
        self.spread(signature.into_iter().flat_map(|s| ports(function, s, |_| true)).collect());
    }

    fn spread(&mut self, mut pending: Vec<Port>) {
        while let Some(port) = pending.pop() {
            let (function, flag) = match port {
                Port::Param(f, position) => (f, self.needed[f].params.get_mut(position)),
                Port::Result(f, position) => (f, self.needed[f].results.get_mut(position)),
            };
            if flag.is_none_or(|flag| std::mem::replace(flag, true)) {
                continue;
            }
            for call in self.trouts.users(function).accesses() {
                let Some(caller) = &mut self.functions[call.function.index()] else { continue };
                let dfg = &caller.body.func().dfg;
                match port {
                    Port::Param(_, position) => caller.mark(dfg.inst_args(call.inst)[position]),
                    // The two ends of a tail call must have the same results.
                    Port::Result(_, position) if dfg.insts[call.inst].opcode().is_return() => {
                        pending.push(Port::Result(call.function, position));
                    }
                    Port::Result(..) => {}
                }
                pending.append(&mut caller.found);
            }
            if let (Port::Result(_, position), Some(own)) =
                (port, &mut self.functions[function.index()])
            {
                own.mark_result(position);
                pending.append(&mut own.found);
            }
        }
    }
}

fn ports(
    function: Symbol,
    signature: &Signature,
    is_chosen: impl Fn(&AbiParam) -> bool + Copy,
) -> impl Iterator<Item = Port> {
    let params = signature.params.iter().enumerate().filter(move |(_, param)| is_chosen(param));
    let results = signature.returns.iter().enumerate().filter(move |(_, param)| is_chosen(param));
    (params.map(move |(position, _)| Port::Param(function, position)))
        .chain(results.map(move |(position, _)| Port::Result(function, position)))
}

/// The live values of one function. They include all that `remove_dead_code` would keep.
struct FunctionLiveness<'m> {
    function: Symbol,
    body: &'m Body,
    live: EntitySet<Value>,
    /// Each block parameter with an argument that it gets and the branch that passes it, sorted.
    incoming: Vec<(Value, BlockArg, Inst)>,
    /// The returns and tail calls.
    exits: Vec<Inst>,
    pending: Vec<Value>,
    /// Ports that were found to be needed, and that the module's worklist has yet to take.
    found: Vec<Port>,
}

impl<'m> FunctionLiveness<'m> {
    fn new(
        symbols: &Symbols,
        function: Symbol,
        body: &'m Body,
        changeable: &EntitySet<Symbol>,
    ) -> Self {
        let dfg = &body.func().dfg;
        let mut this = Self {
            function,
            body,
            live: EntitySet::with_capacity(dfg.num_values()),
            incoming: Vec::new(),
            exits: Vec::new(),
            pending: Vec::new(),
            found: Vec::new(),
        };
        let mut keeps_all_code = false;
        for inst in body.insts().filter(|&inst| {
            keeps_all_code |= dfg.insts[inst].opcode() == Opcode::GetExceptionHandlerAddress;
            !may_drop(symbols, body, inst)
        }) {
            this.note_effect(inst, changeable);
        }
        if keeps_all_code {
            for inst in body.insts() {
                this.pending
                    .extend(dfg.inst_values(inst).chain(dfg.inst_results(inst).iter().copied()));
            }
            this.pending.extend(this.incoming.iter().map(|&(param, ..)| param));
        }
        this.incoming.sort_unstable_by_key(|&(param, ..)| param);
        this.drain();
        if !changeable.contains(function) {
            (0..body.func().signature.returns.len())
                .for_each(|position| this.mark_result(position));
        }
        this
    }

    fn note_effect(&mut self, inst: Inst, changeable: &EntitySet<Symbol>) {
        let func = self.body.func();
        let dfg = &self.body.func().dfg;
        let data = &dfg.insts[inst];
        let operands = dfg.inst_args(inst);
        let calls_changeable =
            self.body.direct_callee(inst).is_some_and(|f| changeable.contains(f));
        if !calls_changeable && data.opcode() != Opcode::Return {
            self.pending.extend_from_slice(operands);
        }
        if data.opcode().is_return() {
            self.exits.push(inst);
            if data.opcode().is_call() && !calls_changeable {
                let positions = 0..func.signature.returns.len();
                self.found.extend(positions.map(|position| Port::Result(self.function, position)));
            }
        }
        if data.exception_table().is_some() {
            self.pending.extend(dfg.inst_values(inst).skip(operands.len()));
        }
        for edge in data.branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            let pairs = params.iter().zip(edge.args(&dfg.value_lists));
            self.incoming.extend(pairs.map(|(&param, arg)| (param, arg, inst)));
        }
    }

    fn mark(&mut self, value: Value) {
        self.pending.push(value);
        self.drain();
    }

    fn mark_result(&mut self, position: usize) {
        let dfg = &self.body.func().dfg;
        for &exit in &self.exits {
            match dfg.insts[exit] {
                InstructionData::MultiAry { .. } => {
                    self.pending.push(dfg.inst_args(exit)[position])
                }
                _ => self
                    .found
                    .extend(self.body.direct_callee(exit).map(|f| Port::Result(f, position))),
            }
        }
        self.drain();
    }

    fn drain(&mut self) {
        let func = self.body.func();
        let dfg = &self.body.func().dfg;
        while let Some(value) = self.pending.pop() {
            let value = dfg.resolve_aliases(value);
            if !self.live.insert(value) {
                continue;
            }
            match dfg.value_def(value) {
                ValueDef::Result(inst, position) => match self.body.direct_callee(inst) {
                    Some(callee) => self.found.push(Port::Result(callee, position)),
                    None => self.pending.extend_from_slice(dfg.inst_args(inst)),
                },
                ValueDef::Param(block, position) if Some(block) == func.layout.entry_block() => {
                    self.found.push(Port::Param(self.function, position));
                }
                _ => self.follow_edges(value),
            }
        }
    }

    fn follow_edges(&mut self, param: Value) {
        let first = self.incoming.partition_point(|&(other, ..)| other < param);
        for &(_, arg, branch) in self.incoming[first..].iter().take_while(|edge| edge.0 == param) {
            match arg {
                BlockArg::Value(value) => self.pending.push(value),
                BlockArg::TryCallRet(position) => {
                    let callee = self.body.direct_callee(branch);
                    self.found.extend(callee.map(|callee| Port::Result(callee, position as usize)));
                }
                BlockArg::TryCallExn(_) => {}
            }
        }
    }
}
