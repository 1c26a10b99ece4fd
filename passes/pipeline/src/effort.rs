//! How much of a level is worth running on one small function.
//!
//! Each pass costs something even where it finds nothing, and all together cost several times what
//! Cranelift spends on a line of a REPL. So a look at the function decides.

use clipo_analysis::{Access, Cfg, has_model};
use clipo_ir::{Callee, Module, Symbol};
use clipo_manager::{Pipeline, Registry};

/// The passes that need memory, calls of unknown code, or definitions that are private.
const WHOLE_PROGRAM: [&str; 12] = [
    "globaldce",
    "sroa",
    "globalopt",
    "td-dsa",
    "ipsccp",
    "devirt",
    "specialize",
    "deadargs",
    "heap2stack",
    "memopt",
    "unbox",
    "widen-loads",
];

/// A function of more instructions is no line of a REPL, and its accesses are worth the passes.
const MAX_SHORT: usize = 400;

/// What there is to gain, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    /// Cranelift does all that can be done.
    Nothing,
    /// It has no loop, but slots.
    Slots,
    /// It has no loop, but calls that may be inlined.
    Calls,
    /// It has a loop, and works on registers alone.
    Loops,
    Full,
}

impl Effort {
    /// For a module in which only `function` is new, and all definitions may be used from outside.
    pub(crate) fn of(module: &Module, function: Symbol) -> Self {
        let symbols = module.symbols();
        if symbols.stand_ins().next().is_some() {
            return Self::Full;
        }
        let mut has_loop = false;
        let mut uses_memory = false;
        let mut effort = Self::Nothing;
        for (symbol, body) in module.bodies() {
            has_loop |= Cfg::of(body).has_cycle();
            for inst in body.insts() {
                uses_memory |= Access::of(body.func(), inst).is_some();
                match body.call(inst).map(|call| call.callee) {
                    // A recursion is as good as a loop.
                    Some(Callee::Direct(callee)) if callee == function => return Self::Full,
                    Some(Callee::Direct(callee)) if has_model(symbols, callee) => {
                        return Self::Full;
                    }
                    Some(Callee::Direct(callee)) if symbols.is_exact(callee) => {
                        effort = Self::Calls
                    }
                    Some(_) => uses_memory = true,
                    None => {}
                }
            }
            if symbol == function && !body.func().sized_stack_slots.is_empty() {
                effort = effort.max(Self::Slots);
            }
        }
        let has_facts = symbols.data_objects().any(|(_, data)| data.readonly)
            || symbols.iter().any(|symbol| symbols[symbol].model.is_some());
        let is_long = module.body(function).is_some_and(|it| it.func().dfg.num_insts() > MAX_SHORT);
        match (has_loop, uses_memory) {
            (_, true) if has_loop || has_facts || is_long => Self::Full,
            (true, _) => Self::Loops,
            (false, _) => effort,
        }
    }
}

/// The part of a level that is worth running for each [`Effort`].
#[derive(Clone, Debug)]
pub(crate) struct Shortcuts {
    slots: Pipeline,
    calls: Pipeline,
    loops: Pipeline,
    full: Pipeline,
}

impl Shortcuts {
    pub(crate) fn new(level: &Pipeline, registry: &Registry) -> Self {
        let parse = |text| Pipeline::parse(text, registry).expect("these passes are known");
        let mut full = level.clone();
        // A third round is for callees that are still to be optimized.
        full.remove("repeat");
        let [calls, loops] = [parse("O1"), full.clone()].map(|mut pipeline| {
            WHOLE_PROGRAM.iter().for_each(|pass| pipeline.remove(pass));
            pipeline
        });
        Self { slots: parse("sroa"), calls, loops, full }
    }

    pub(crate) fn remove(&mut self, pass: &str) {
        let Self { slots, calls, loops, full } = self;
        [slots, calls, loops, full].into_iter().for_each(|pipeline| pipeline.remove(pass));
    }

    pub(crate) fn get(&self, effort: Effort) -> Option<&Pipeline> {
        match effort {
            Effort::Nothing => None,
            Effort::Slots => Some(&self.slots),
            Effort::Calls => Some(&self.calls),
            Effort::Loops => Some(&self.loops),
            Effort::Full => Some(&self.full),
        }
    }
}
