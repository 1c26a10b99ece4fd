//! What each function would gain from knowing its arguments.
//!
//! A value *needs* a set of parameters if it is constant once they are. An indirect call, a branch or a
//! division whose operand has such a set is a gain, which counts for more inside loops and recursion.
//! These are estimates: a wrong one costs code size and nothing else.

use std::ops::BitOr;

use clipo_analysis::{Access, Cfg, Changes, ModuleConstraints, int_constant, is_pure};
use clipo_ir::{Body, Callee, Module, Symbol};
use clipo_manager::map_bodies;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{ArgumentPurpose, Block, Inst, Opcode, Value};

// What it saves to know an operand, in instructions. A direct call can then be inlined.
const INDIRECT_CALL: u32 = 100;
const DIVISION: u32 = 8;
const BRANCH: u32 = 2;
/// How often a loop is taken to go round. Only two levels count.
const TRIPS: u32 = 6;
/// A function keeps no more gains than this, which bounds the work for each call of it.
const MAX_GAINS: usize = 16;

/// Sets of the first 64 parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Params {
    pub(super) constant: u64,
    /// Those that are also addresses of `readonly` data with relocations.
    pub(super) tables: u64,
    /// Those that are also functions.
    pub(super) functions: u64,
}

impl Params {
    /// The one parameter at `position`.
    pub(super) fn one(position: usize, is_table: bool, is_function: bool) -> Self {
        let [constant, tables, functions] =
            [true, is_table, is_function].map(|is| u64::from(is) << position);
        Self { constant, tables, functions }
    }

    fn includes(self, other: Self) -> bool {
        self | other == self
    }
}

impl BitOr for Params {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            constant: self.constant | other.constant,
            tables: self.tables | other.tables,
            functions: self.functions | other.functions,
        }
    }
}

#[derive(Clone, Copy)]
struct Gain {
    needs: Params,
    amount: u32,
}

/// A parameter that a function hands to another as it is.
#[derive(Clone, Copy)]
struct Handover {
    from: usize,
    callee: Symbol,
    to: usize,
}

/// The gains of one function. One that must not be copied has none.
#[derive(Clone, Default)]
pub(super) struct Gains {
    pub(super) size: usize,
    gains: Vec<Gain>,
    handovers: Vec<Handover>,
    /// The parameters worth knowing: not special, and not changed by a call of the function itself.
    usable: u64,
}

impl Gains {
    pub(super) fn of_module(module: &Module) -> SecondaryMap<Symbol, Self> {
        let functions = module.symbols().functions();
        let constraints = ModuleConstraints::of(module);
        let each = map_bodies(module, functions, |f, body| Self::of(module, &constraints, f, body));
        let mut all = SecondaryMap::with_capacity(module.symbols().capacity());
        for (function, gains) in each {
            all[function] = gains;
        }
        credit_handovers(&mut all);
        all
    }

    pub(super) fn is_empty(&self) -> bool {
        self.gains.is_empty()
    }

    /// What it saves to know `known`, and which of those parameters count towards that.
    pub(super) fn given(&self, known: Params) -> (u32, u64) {
        let met = self.gains.iter().filter(|gain| known.includes(gain.needs));
        met.fold((0, 0), |(sum, used), gain| {
            (gain.amount.saturating_add(sum), used | gain.needs.constant)
        })
    }

    fn add(&mut self, needs: Params, amount: u32) -> bool {
        if needs.constant & !self.usable != 0 {
            return false;
        }
        match self.gains.iter().position(|gain| gain.needs == needs) {
            Some(index) => {
                self.gains[index].amount = self.gains[index].amount.saturating_add(amount)
            }
            None if self.gains.len() < MAX_GAINS => self.gains.push(Gain { needs, amount }),
            None => return false,
        }
        true
    }

    fn of(module: &Module, constraints: &ModuleConstraints, function: Symbol, body: &Body) -> Self {
        let symbols = module.symbols();
        let func = body.func();
        let mut scan = Scan {
            function,
            body,
            needs: vec![None; func.dfg.num_values()],
            found: Vec::new(),
            is_recursive: false,
            result: Self::default(),
        };
        for (position, &param) in body.params().iter().enumerate().take(64) {
            if func.signature.params[position].purpose == ArgumentPurpose::Normal {
                scan.needs[param.index()] = Some(Params::one(position, false, false));
                scan.result.usable |= 1 << position;
            }
        }
        for block in func.layout.blocks() {
            func.layout.block_insts(block).for_each(|inst| scan.inst(block, inst));
        }
        let Scan { found, is_recursive, mut result, .. } = scan;
        let is_copyable = || {
            symbols.is_exact(function)
                && symbols[function].model.is_none()
                && symbols[function].stands_for.is_none()
                && constraints.obstacle(body, Changes::FRAME).is_none()
        };
        if (found.is_empty() && result.handovers.is_empty()) || !is_copyable() {
            return Self { size: result.size, ..Self::default() };
        }
        if !found.is_empty() {
            let cfg = Cfg::of(body);
            for (block, gain) in found.into_iter().filter(|&(block, _)| !func.layout.is_cold(block))
            {
                let depth = (cfg.loops().depth(block) + u32::from(is_recursive)).min(2);
                result.add(gain.needs, gain.amount * TRIPS.pow(depth));
            }
        }
        result
    }
}

struct Scan<'a> {
    function: Symbol,
    body: &'a Body,
    needs: Vec<Option<Params>>,
    found: Vec<(Block, Gain)>,
    is_recursive: bool,
    result: Gains,
}

impl Scan<'_> {
    fn needs(&self, value: Value) -> Option<Params> {
        self.needs[self.body.func().dfg.resolve_aliases(value).index()]
    }

    fn inst(&mut self, block: Block, inst: Inst) {
        let func = self.body.func();
        let dfg = &self.body.func().dfg;
        self.result.size += 1;
        let operands = dfg.inst_args(inst);
        let (operand, amount) = match dfg.insts[inst].opcode() {
            Opcode::Brif | Opcode::BrTable => (operands[0], BRANCH),
            Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem => (operands[1], DIVISION),
            opcode if opcode.is_call() => match self.body.call(inst).map(|call| call.callee) {
                Some(Callee::Indirect(address)) => (address, INDIRECT_CALL),
                Some(Callee::Direct(callee)) => return self.direct_call(callee, operands),
                None => return,
            },
            _ => {
                let join = |all: Params, &operand: &Value| Some(all | self.needs(operand)?);
                let Some(mut needs) = operands.iter().try_fold(Params::default(), join) else {
                    return;
                };
                if Access::of(func, inst).is_some_and(|access| !access.writes()) {
                    // A load of a constant address is folded, or not, whatever the arguments.
                    if needs.constant == 0 {
                        return;
                    }
                    needs.tables = needs.constant;
                } else if !is_pure(func, inst) {
                    return;
                }
                return dfg
                    .inst_results(inst)
                    .iter()
                    .for_each(|v| self.needs[v.index()] = Some(needs));
            }
        };
        if let Some(mut needs) = self.needs(operand).filter(|needs| needs.constant != 0) {
            // A null or other marker in the place of a function makes no call direct.
            if amount == INDIRECT_CALL && needs.tables == 0 {
                needs.functions = needs.constant;
            }
            self.found.push((block, Gain { needs, amount }));
        }
    }

    fn direct_call(&mut self, callee: Symbol, args: &[Value]) {
        let func = self.body.func();
        self.is_recursive |= callee == self.function;
        for (to, &arg) in args.iter().enumerate().take(64) {
            let arg = func.dfg.resolve_aliases(arg);
            let from = self.needs(arg).map(|needs| needs.constant.trailing_zeros() as usize);
            let from = from.filter(|&from| self.body.params().get(from) == Some(&arg));
            if callee != self.function {
                self.result.handovers.extend(from.map(|from| Handover { from, callee, to }));
            } else if from != Some(to) && int_constant(func, arg).is_none() {
                self.result.usable &= !(1 << to);
            }
        }
    }
}

/// Gives a function a gain for each parameter that it hands down, however far, to an indirect call.
fn credit_handovers(all: &mut SecondaryMap<Symbol, Gains>) {
    let mut handovers = Vec::new();
    let mut pending = Vec::new();
    for (function, gains) in all.iter() {
        handovers.extend(gains.handovers.iter().map(|h| ((h.callee, h.to), (function, h.from))));
        let calls = gains.gains.iter().filter(|gain| {
            gain.amount >= INDIRECT_CALL && gain.needs.tables | gain.needs.functions != 0
        });
        let calls = calls.filter(|gain| gain.needs.constant.is_power_of_two());
        pending.extend(calls.map(|gain| (function, gain.needs)));
    }
    handovers.sort_unstable();
    handovers.dedup();
    while let Some((callee, needs)) = pending.pop() {
        let param = (callee, needs.constant.trailing_zeros() as usize);
        let first = handovers.partition_point(|&(to, _)| to < param);
        for &(_, (caller, from)) in handovers[first..].iter().take_while(|(to, _)| *to == param) {
            let needs = Params::one(from, needs.tables != 0, needs.functions != 0);
            if all[caller].given(needs).0 < INDIRECT_CALL && all[caller].add(needs, INDIRECT_CALL) {
                pending.push((caller, needs));
            }
        }
    }
}
