//! `specialize`: a function is copied for the constant arguments of some of its calls.
//!
//! ```text
//! function %sort(v0, v1):          function %sort__7(v0, v9):
//!     call_indirect v1(...)   =>       v1 = func_addr %less; call_indirect v1(...)
//! call %sort(v2, %less)            call %sort__7(v2, %less)
//! ```
//!
//! A copy keeps its signature and ignores the arguments that it knows; `ipsccp` then folds them in, and
//! `deadargs` drops them. Calls with the same constants share one copy. A new copy's own calls are
//! looked at in the next round, so that a constant follows a chain of calls and recursion stays in the copy.

mod gains;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clipo_analysis::{Frequencies, call_directly, import_callee, int_constant};
use clipo_ir::{Body, Callee, Editor, FunctionEditor, Module, Symbol};
use clipo_manager::{Notes, Options, PassContext, Transform, map_bodies};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{GlobalValueData, Inst, InstBuilder, InstructionData, Opcode, Value};

use self::gains::{Gains, Params};

/// How far a constant is followed down a chain of calls.
const MAX_ROUNDS: usize = 6;
/// A copy may have this many instructions for each one that a call of it saves.
const SIZE_PER_GAIN: usize = 2;
/// The growth, in instructions, that even the smallest module is allowed.
const BASE_BUDGET: usize = 1000;

/// The pass `specialize`.
#[derive(Clone, Copy, Debug)]
pub struct Specialize {
    growth_percent: usize,
}

impl Specialize {
    /// The pass with the option `growth=N`: by how many per cent the module may grow.
    pub fn new(options: &Options) -> Self {
        Self { growth_percent: options.number("growth").map_or(5, |percent| percent as usize) }
    }
}

/// An argument that another function can produce again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Constant {
    Int(i64),
    Function { symbol: Symbol, colocated: bool },
    Data { symbol: Symbol, offset: i64, colocated: bool },
}

/// A function with constants for some of its parameters, by position.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Variant {
    original: Symbol,
    constants: Vec<(usize, Constant)>,
}

/// The calls that would go to one variant, and what each of them would save.
#[derive(Default)]
struct Demand {
    gain: u32,
    calls: Vec<(Symbol, Inst)>,
}

impl Transform for Specialize {
    fn run(&self, cx: &mut PassContext<'_>) {
        let (mut editor, notes) = cx.edit();
        let gains = Gains::of_module(editor.module());
        let size: usize = gains.values().map(|gains| gains.size).sum();
        let mut copies = Copies {
            budget: BASE_BUDGET + size.saturating_mul(self.growth_percent) / 100,
            made: BTreeMap::new(),
            gains: &gains,
        };
        let mut callers: Vec<_> = editor.module().symbols().functions().collect();
        for _ in 0..MAX_ROUNDS {
            let demands = demands(editor.module(), &gains, &callers);
            callers = copies.meet(&mut editor, notes, demands);
        }
    }
}

impl Constant {
    fn of(module: &Module, body: &Body, value: Value) -> Option<Self> {
        let func = body.func();
        if let Some(int) = int_constant(func, value) {
            return Some(Self::Int(int));
        }
        let inst = func.dfg.value_def(value).inst()?;
        let (symbol, offset) = body.address_taken(inst)?;
        match func.dfg.insts[inst] {
            InstructionData::FuncAddr { func_ref, .. } => {
                let colocated = func.dfg.ext_funcs[func_ref].colocated;
                module.body(symbol).map(|_| Self::Function { symbol, colocated })
            }
            InstructionData::UnaryGlobalValue { opcode: Opcode::SymbolValue, global_value } => {
                match func.global_values[global_value] {
                    GlobalValueData::Symbol { colocated, tls: false, .. } => {
                        Some(Self::Data { symbol, offset, colocated })
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// The variant that `inst` could call, and what that would save.
fn variant_for(
    module: &Module,
    gains: &SecondaryMap<Symbol, Gains>,
    body: &Body,
    inst: Inst,
) -> Option<(Variant, u32)> {
    let symbols = module.symbols();
    let call = body.call(inst)?;
    let Callee::Direct(original) = call.callee else { return None };
    if gains[original].is_empty()
        || call.is_patchable
        || symbols.signature(original) != Some(call.signature)
        || Frequencies::of(body).is_rare(body, body.func().layout.inst_block(inst)?)
    {
        return None;
    }
    let mut constants: Vec<_> = (call.args.iter().enumerate().take(64))
        .filter_map(|(position, &arg)| Some((position, Constant::of(module, body, arg)?)))
        .collect();
    let mut known = Params::default();
    for &(position, constant) in &constants {
        let is_table = matches!(constant, Constant::Data { symbol, .. }
            if symbols.data(symbol).is_some_and(|data| data.readonly && !data.relocs().is_empty()));
        known =
            known | Params::one(position, is_table, matches!(constant, Constant::Function { .. }));
    }
    let (gain, used) = gains[original].given(known);
    constants.retain(|&(position, _)| used & (1 << position) != 0);
    (gain > 0).then_some((Variant { original, constants }, gain))
}

/// The variants that the calls in `callers` could use, with the best return on size first.
fn demands(
    module: &Module,
    gains: &SecondaryMap<Symbol, Gains>,
    callers: &[Symbol],
) -> Vec<(Variant, Demand)> {
    let calls = map_bodies(module, callers.iter().copied(), |caller, body| {
        let found = |inst| Some((variant_for(module, gains, body, inst)?, (caller, inst)));
        body.insts().filter_map(found).collect::<Vec<_>>()
    });
    let mut demands = BTreeMap::<Variant, Demand>::new();
    for ((variant, gain), call) in calls.into_iter().flat_map(|(_, calls)| calls) {
        let demand = demands.entry(variant).or_default();
        demand.gain = gain;
        demand.calls.push(call);
    }
    let mut demands: Vec<_> = demands.into_iter().collect();
    demands.sort_by_key(|(variant, demand)| {
        Reverse(u64::from(demand.gain) * 1024 / gains[variant.original].size as u64)
    });
    demands
}

struct Copies<'a> {
    /// How many more instructions may be added.
    budget: usize,
    made: BTreeMap<Variant, Symbol>,
    gains: &'a SecondaryMap<Symbol, Gains>,
}

impl Copies<'_> {
    /// Sends calls to their variants where that pays, and gives the new copies.
    fn meet(
        &mut self,
        editor: &mut Editor<'_>,
        notes: &mut Notes,
        demands: Vec<(Variant, Demand)>,
    ) -> Vec<Symbol> {
        let mut new_copies = Vec::new();
        let mut redirections = Vec::new();
        for (variant, demand) in demands {
            let (caller, call) = demand.calls[0];
            let size = self.gains[variant.original].size;
            let gain = demand.gain as usize;
            let name = || variant.describe(editor.module());
            let copy = if let Some(&copy) = self.made.get(&variant) {
                copy
            } else if size > gain.saturating_mul(SIZE_PER_GAIN) || size > self.budget {
                let cause = if size > self.budget { "is over the budget" } else { "would not pay" };
                notes.missed(caller, Some(call), || {
                    format!("a copy of {} {cause}: {size} instructions to save {gain}", name())
                });
                continue;
            } else if notes.rewrite("copies", caller, Some(call), || format!("copied {}", name())) {
                let copy = variant.instantiate(editor);
                self.budget -= size;
                self.made.insert(variant, copy);
                new_copies.push(copy);
                copy
            } else {
                break;
            };
            redirections
                .extend(demand.calls.into_iter().map(|(caller, call)| (caller, call, copy)));
        }
        for (caller, call, copy) in redirections {
            let Some(mut editor) = editor.function(caller) else { continue };
            let describe = || format!("calls the copy {}", editor.symbols().name(copy));
            if notes.rewrite("calls redirected", caller, Some(call), describe) {
                let func_ref = import_callee(&mut editor, call, copy);
                call_directly(editor.func_mut(), call, func_ref);
            }
        }
        new_copies
    }
}

impl Variant {
    fn describe(&self, module: &Module) -> String {
        let symbols = module.symbols();
        let constants = self.constants.iter().map(|&(position, constant)| match constant {
            Constant::Int(int) => format!("argument {position} = {int}"),
            Constant::Function { symbol, .. } | Constant::Data { symbol, .. } => {
                format!("argument {position} = {}", symbols.name(symbol))
            }
        });
        format!("{} for {}", symbols.name(self.original), constants.collect::<Vec<_>>().join(", "))
    }

    fn instantiate(&self, editor: &mut Editor<'_>) -> Symbol {
        let copy = editor.copy(self.original);
        if let Some(mut editor) = editor.function(copy) {
            self.constants.iter().for_each(|&(position, value)| bind(&mut editor, position, value));
        }
        copy
    }
}

/// Defines the value of a parameter as `constant`, and puts an unused parameter in its place.
fn bind(editor: &mut FunctionEditor<'_>, position: usize, constant: Constant) {
    let param = editor.body().params()[position];
    let ty = editor.func().dfg.value_type(param);
    let unused = editor.func_mut().dfg.replace_block_param(param, ty);
    editor.copy_value(param, unused);
    let first = editor.body().insts().next().expect("a function has instructions");
    match constant {
        Constant::Int(int) => editor.before(first).ins().with_result(param).iconst(ty, int),
        Constant::Function { symbol, colocated } => {
            let signature = editor.symbols().signature(symbol).expect("it is a defined function");
            let signature = editor.import_signature(signature);
            let func_ref = editor.import_function_as(symbol, signature, colocated, false);
            editor.before(first).ins().with_result(param).func_addr(ty, func_ref)
        }
        Constant::Data { symbol, offset, colocated } => {
            let global = editor.import_symbol_as(symbol, offset, colocated, false);
            editor.before(first).ins().with_result(param).symbol_value(ty, global)
        }
    };
}
