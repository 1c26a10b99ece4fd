//! What one function's own code says of its values: which can carry an address at all, and what
//! each may add to one.
//!
//! This is not [`IntRange`](crate::IntRange), which has no strides but powers of two, and needs a solver.

mod counters;

use std::sync::{Arc, OnceLock};

use clipo_ir::{Assumption, Body, Derived, Symbol, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, Opcode, Type, Value};

use crate::{Access, Base, Cfg, Pointer, StridedInterval, int_constant};

/// How often values are followed round loops before every block parameter is taken to carry.
const MAX_ROUNDS: usize = 6;
/// No machine maps the first page.
const LOWEST_ADDRESS: u64 = 1 << 12;
/// The size of each half of a 64-bit address space.
const ADDRESS_SPACE: u64 = 1 << 56;
/// The bits of an address that no tag uses.
const UNTAGGED: u64 = (1 << 47) - 1;

/// What a value may be made of, from the least to the most like an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    /// Constants that are no addresses, and comparisons.
    #[default]
    Number,
    /// A constant that could be an outside address.
    Literal,
    /// A constant that looks like an outside address.
    Address,
}

impl Origin {
    /// What a constant of pointer width may be.
    pub fn of_constant(value: i64, pointer: Type) -> Self {
        // Hosts place code and heaps from here up, and what is below is far more often a size or a mask.
        let likely = if pointer.bits() < 64 { 1 << 22 } else { 1 << 32 };
        match value.unsigned_abs() {
            // Under a tag in the high bits, as in a boxed NaN, there may be an address.
            ADDRESS_SPACE.. if value as u64 & UNTAGGED > likely => Self::Literal,
            ..LOWEST_ADDRESS | ADDRESS_SPACE.. => Self::Number,
            magnitude if magnitude <= likely => Self::Literal,
            _ => Self::Address,
        }
    }
}

/// One argument that a branch passes to a block parameter.
#[derive(Clone, Copy, Debug)]
struct Incoming {
    arg: BlockArg,
    branch: Inst,
    /// The position of the same parameter's previous argument, counted from 1.
    previous: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Facts {
    interval: StridedInterval,
    origin: Origin,
    carries: bool,
    last_incoming: u32,
}

/// Facts about the values of one function's reachable blocks. Values must not be aliases.
#[derive(Debug)]
pub struct Arithmetic {
    cfg: Arc<Cfg>,
    facts: SecondaryMap<Value, Facts>,
    incoming: Vec<Incoming>,
    rules: Rules,
}

/// All that the facts depend on, besides the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rules {
    pointer: Type,
    /// The first parameter of `main`, which counts its arguments.
    argc: Option<Value>,
    no_index_wrap: bool,
    whole_pointers: bool,
}

impl Rules {
    /// Whether `value` is wide enough for an address, as far as that matters.
    fn can_carry(self, func: &Function, value: Value) -> bool {
        let size = || {
            let load = func.dfg.value_def(value).inst().and_then(|inst| Access::of(func, inst));
            load.map_or(func.dfg.value_type(value), |load| load.ty)
        };
        !self.whole_pointers || size().is_dynamic_vector() || size().bytes() >= self.pointer.bytes()
    }
}

/// The place for the facts of one revision of a body.
#[derive(Default)]
struct Cached(OnceLock<Arc<Arithmetic>>);

impl Derived for Cached {
    fn derive(_: &Body) -> Self {
        Self::default()
    }
}

impl Arithmetic {
    /// The facts of `body`, which defines `function`, as it stands.
    pub fn of(symbols: &Symbols, function: Symbol, body: &Body) -> Arc<Self> {
        let pointer = symbols.target().pointer_type();
        let types = body.func().signature.params.iter().map(|param| param.value_type);
        let is_c_main = symbols.is_main(function)
            && symbols.is_visible_outside(function)
            && types.take(2).eq([I32, pointer]);
        let rules = Rules {
            pointer,
            argc: is_c_main.then(|| body.params()[0]),
            no_index_wrap: symbols.assumes(Assumption::NoIndexWrap),
            whole_pointers: symbols.assumes(Assumption::WholePointers),
        };
        let make = || Arc::new(Self::new(body, rules, &[]));
        let cached = body.derived::<Cached>().0.get_or_init(make).clone();
        if cached.rules == rules { cached } else { make() }
    }

    /// The facts of `body`, if its parameters are always among `params`.
    pub fn given_params(&self, body: &Body, params: &[StridedInterval]) -> Self {
        Self::new(body, self.rules, params)
    }

    fn new(body: &Body, rules: Rules, params: &[StridedInterval]) -> Self {
        let func = body.func();
        let cfg = Cfg::of(body);
        let mut facts = SecondaryMap::new();
        facts.resize(func.dfg.num_values());
        let mut this = Self { cfg: cfg.clone(), facts, incoming: Vec::new(), rules };
        this.gather_arguments(func);
        for &param in body.params() {
            this.facts[param].carries = rules.argc != Some(param) && rules.can_carry(func, param);
        }
        for (&param, &interval) in body.params().iter().zip(params) {
            this.facts[param].interval = interval;
        }
        for round in 0.. {
            this.sweep(body, round == 0);
            let mut changed = false;
            for &block in cfg.order() {
                for &param in func.dfg.block_params(block) {
                    changed |= this.join_origins(func, param);
                    this.facts[param].carries |=
                        round == MAX_ROUNDS && rules.can_carry(func, param);
                }
            }
            if round > MAX_ROUNDS || !changed && round != MAX_ROUNDS {
                break;
            }
        }
        this
    }

    /// The reachable blocks, each after those that dominate it.
    pub fn blocks(&self) -> &[Block] {
        self.cfg.order()
    }

    /// Whether `value` may be computed from the address of an object.
    pub fn may_carry(&self, value: Value) -> bool {
        self.facts[value].carries
    }

    /// For a value that cannot carry, how much like an address the constants are that it is made from.
    pub fn origin(&self, value: Value) -> Origin {
        self.facts[value].origin
    }

    /// The integers that `value` may be, give or take the wrapping of a type narrower than an address.
    pub fn interval(&self, value: Value) -> StridedInterval {
        self.facts[value].interval
    }

    /// What the branches of reachable blocks pass to a block parameter.
    pub fn arguments(&self, param: Value) -> impl Iterator<Item = (BlockArg, Inst)> {
        let at = |position: u32| self.incoming.get((position as usize).wrapping_sub(1));
        std::iter::successors(at(self.facts[param].last_incoming), move |edge| at(edge.previous))
            .map(|edge| (edge.arg, edge.branch))
    }

    /// The operands whose bits may reach a result of `inst`, if it only computes. A comparison
    /// has none, and neither is the condition of a `select` one.
    pub fn sources(func: &Function, inst: Inst) -> Option<&[Value]> {
        let opcode = func.dfg.insts[inst].opcode();
        let args = func.dfg.inst_args(inst);
        match opcode {
            Opcode::Icmp | Opcode::Fcmp | Opcode::Iconst | Opcode::Vconst => Some(&[]),
            Opcode::F16const | Opcode::F32const | Opcode::F64const | Opcode::F128const => Some(&[]),
            Opcode::Select | Opcode::SelectSpectreGuard => Some(&args[1..]),
            _ if args.is_empty() || opcode.is_call() || opcode.can_load() || opcode.can_store() => {
                None
            }
            // These have a side effect only in that they may trap.
            Opcode::UaddOverflowTrap => Some(args),
            _ => (!opcode.other_side_effects()).then_some(args),
        }
    }

    fn gather_arguments(&mut self, func: &Function) {
        let dfg = &func.dfg;
        for branch in self.cfg.order().iter().filter_map(|&block| func.layout.last_inst(block)) {
            for edge in
                dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
            {
                let params = dfg.block_params(edge.block(&dfg.value_lists));
                for (&param, arg) in params.iter().zip(edge.args(&dfg.value_lists)) {
                    let arg = arg.map_value(|value| dfg.resolve_aliases(value));
                    self.incoming.push(Incoming {
                        arg,
                        branch,
                        previous: self.facts[param].last_incoming,
                    });
                    self.facts[param].last_incoming = self.incoming.len() as u32;
                }
            }
        }
    }

    fn sweep(&mut self, body: &Body, is_first: bool) {
        let func = body.func();
        for (index, &block) in self.cfg.clone().order().iter().enumerate() {
            for &param in func.dfg.block_params(block) {
                self.join_origins(func, param);
                if is_first && index != 0 {
                    self.facts[param].interval = self.param_interval(body, param);
                }
            }
            for inst in func.layout.block_insts(block) {
                let results = func.dfg.inst_results(inst);
                if let ([result], true) = (results, is_first) {
                    self.facts[*result].interval = self.result_interval(func, inst, *result);
                }
                for &result in results {
                    (self.facts[result].carries, self.facts[result].origin) =
                        self.result_origin(func, inst, result);
                }
            }
        }
    }

    fn join_origins(&mut self, func: &Function, param: Value) -> bool {
        let old = (self.may_carry(param), self.origin(param));
        let new = self.arguments(param).fold(old, |(carries, origin), (arg, _)| match arg {
            BlockArg::Value(value) => {
                (carries || self.may_carry(value), origin.max(self.origin(value)))
            }
            _ => (self.rules.can_carry(func, param), origin),
        });
        let new = if new.0 { (true, Origin::Number) } else { new };
        (self.facts[param].carries, self.facts[param].origin) = new;
        new != old
    }

    fn result_origin(&self, func: &Function, inst: Inst, result: Value) -> (bool, Origin) {
        let pointer = self.rules.pointer;
        if !self.rules.can_carry(func, result) {
            return (false, Origin::Number);
        }
        let Some(sources) = Self::sources(func, inst) else { return (true, Origin::Number) };
        let sources = sources.iter().map(|&source| func.dfg.resolve_aliases(source));
        let carries = sources.clone().any(|source| self.may_carry(source));
        // A value that carries has a node, which remembers the constants that went into it.
        if carries || func.dfg.value_type(result).bits() < pointer.bits() {
            return (carries, Origin::Number);
        }
        if let Some(constant) = self.interval(result).as_constant() {
            return (carries, Origin::of_constant(constant, pointer));
        }
        // Factors, divisors and masks are not addresses, whatever their size.
        let is_scale = |source: &Value| {
            use Opcode::{Band, Imul, Sdiv, Smulhi, Srem, Udiv, Umulhi, Urem};
            matches!(
                func.dfg.insts[inst].opcode(),
                Band | Imul | Umulhi | Smulhi | Udiv | Sdiv | Urem | Srem
            ) && self.interval(*source).as_constant().is_some()
        };
        let origins = sources.filter(|source| !is_scale(source)).map(|source| self.origin(source));
        (carries, origins.max().unwrap_or_default())
    }

    /// Knows a choice between earlier values, and a counter that goes up or down by constants.
    fn param_interval(&self, body: &Body, param: Value) -> StridedInterval {
        if !body.func().dfg.value_type(param).is_int() {
            return StridedInterval::ANY;
        }
        let mut starts = None::<StridedInterval>;
        let mut moves = StridedInterval::ZERO;
        for (arg, _) in self.arguments(param) {
            let BlockArg::Value(value) = arg else { return StridedInterval::ANY };
            match Pointer::of(body, value) {
                Pointer { base: Base::Value(base), offset } if base == param => {
                    moves = moves.plus(StridedInterval::ANY.times(offset));
                }
                // A value of a later block still counts as any integer here.
                _ => {
                    starts =
                        Some(starts.map_or(self.interval(value), |s| s.union(self.interval(value))))
                }
            }
        }
        let starts = starts.unwrap_or_default();
        if moves != StridedInterval::ZERO
            && let Some(range) =
                counters::bounded(body, &self.cfg, param, starts, |v| self.interval(v))
        {
            return range;
        }
        let interval = starts.plus(moves);
        // No program runs long enough for small steps to wrap 64 bits.
        let ty = body.func().dfg.value_type(param);
        let is_slow = ty.bits() == 64 && moves.stride < 1 << 16;
        if is_slow { interval } else { self.after_wrapping(interval, ty) }
    }

    /// What is left of `interval`, once arithmetic of type `ty` has had the chance to wrap.
    fn after_wrapping(&self, interval: StridedInterval, ty: Type) -> StridedInterval {
        let fits = interval.span.is_some_and(|span| ty.bits() >= 64 || span >> ty.bits() == 0);
        if fits || self.rules.no_index_wrap && ty == self.rules.pointer {
            interval
        } else {
            interval.wrapped()
        }
    }

    fn result_interval(&self, func: &Function, inst: Inst, result: Value) -> StridedInterval {
        let dfg = &func.dfg;
        let ty = func.dfg.value_type(result);
        if !ty.is_int() || ty.bits() > 64 {
            return StridedInterval::ANY;
        }
        let args = dfg.inst_args(inst);
        let arg = |index: usize| self.interval(dfg.resolve_aliases(args[index]));
        let bits = ty.bits();
        let unsigned = |index| arg(index).extended(bits, false);
        let constant = |index| arg(index).extended(bits, true).as_constant();
        let amount = || arg(1).as_constant().map(|amount| amount as u32 & (bits - 1));
        let at_most = |last: Option<u64>| last.map(|last| StridedInterval::up_to(last, 1));
        let interval = match dfg.insts[inst].opcode() {
            Opcode::Iconst => int_constant(func, result).map(StridedInterval::constant),
            Opcode::Iadd => Some(arg(0).plus(arg(1))),
            Opcode::Isub => Some(arg(0).plus(arg(1).times(-1))),
            Opcode::Ineg => Some(arg(0).times(-1)),
            Opcode::Imul => {
                let scaling =
                    constant(1).map(|k| (arg(0), k)).or_else(|| Some((arg(1), constant(0)?)));
                // A large factor is no element size: it hashes or divides, and means to wrap.
                scaling.map(|(interval, k)| {
                    if k.unsigned_abs() < 1 << 24 {
                        self.after_wrapping(interval.times(k), ty)
                    } else {
                        interval.times(k).wrapped()
                    }
                })
            }
            Opcode::Ishl => amount().map(|amount| arg(0).times(1 << amount)),
            Opcode::Ushr => amount().map(|amount| match unsigned(0).as_constant() {
                Some(value) => StridedInterval::constant((value as u64 >> amount) as i64),
                None => StridedInterval::up_to(
                    unsigned(0).unsigned_max().unwrap_or(u64::MAX) >> amount,
                    1,
                ),
            }),
            Opcode::Band => match (constant(0), constant(1)) {
                (Some(a), Some(b)) => Some(StridedInterval::constant(a & b)),
                (Some(0), _) | (_, Some(0)) => Some(StridedInterval::ZERO),
                (Some(mask), None) | (None, Some(mask)) => {
                    Some(StridedInterval::up_to(mask as u64, 1 << mask.trailing_zeros().min(32)))
                }
                (None, None) => at_most(
                    unsigned(0).unsigned_max().into_iter().chain(unsigned(1).unsigned_max()).min(),
                ),
            },
            Opcode::Urem => {
                at_most(unsigned(1).unsigned_max().map(|divisor| divisor.saturating_sub(1)))
            }
            Opcode::Umin => at_most(
                unsigned(0).unsigned_max().into_iter().chain(unsigned(1).unsigned_max()).min(),
            ),
            Opcode::Icmp | Opcode::Fcmp => at_most(Some(1)),
            Opcode::Select | Opcode::SelectSpectreGuard => Some(arg(1).union(arg(2))),
            Opcode::Ireduce => Some(if arg(0).span.is_some() { arg(0) } else { arg(0).wrapped() }),
            Opcode::Uextend => Some(arg(0).extended(dfg.value_type(args[0]).bits(), false)),
            Opcode::Sextend => Some(arg(0).extended(dfg.value_type(args[0]).bits(), true)),
            Opcode::Uload8 => at_most(Some(u8::MAX.into())),
            Opcode::Uload16 => at_most(Some(u16::MAX.into())),
            Opcode::Uload32 => at_most(Some(u32::MAX.into())),
            _ => None,
        };
        interval.unwrap_or_default()
    }
}
