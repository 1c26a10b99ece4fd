//! `spill`: where more values are live than there are registers, the least used go to memory.
//!
//! ```text
//! block1(v1):                               store v0, ss0
//!     brif v1, block2, block3           block1(v1):
//! block2:                                   brif v1, block2, block3
//!     call %report()               =>   block2:
//!     v2 = iadd v0, v1                      call %report()
//!                                           v9 = load.i64 ss0
//!                                           v2 = iadd v9, v1
//! ```
//!
//! Cranelift's allocator knows loop depth and no frequencies. It splits a live range twice, and after
//! that loads the value again at every use. Given a function that already fits, it does well.

mod isolate;
mod payoff;
mod plan;
mod rewrite;
mod schedule;
mod select;
mod webs;

use clipo_analysis::{
    BodySummary, Cfg, Changes, Duplicates, Features, Frequencies, Liveness, RegisterClass,
    Registers, remove_dead_code,
};
use clipo_ir::{Assumption, FunctionEditor};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, Options, PassContext};
use cranelift_codegen::ir::Block;

use self::plan::Planner;
use self::webs::Webs;
use super::hoist::hoist_invariants;
use super::layout::sink_arguments;

/// Each spilled value may need a parameter in every loop round it.
const MAX_DEPTH: u32 = 32;

/// More loads and stores than this are added only to a function of twice as many instructions.
const FEW_ACCESSES: usize = 1000;

/// The pass `spill`.
#[derive(Clone, Copy, Debug)]
pub struct Spill {
    registers: Option<u8>,
    takes_all_loops: bool,
}

impl Spill {
    /// The pass with its options. `registers=N` stands in for the target's number, and `all-loops`
    /// takes every function that has a loop, whatever it is likely to gain.
    pub fn new(options: &Options) -> Self {
        let registers = options.number("registers").map(|count| count.clamp(1, 64) as u8);
        Self { registers, takes_all_loops: options.has("all-loops") }
    }

    fn registers(&self, editor: &FunctionEditor<'_>, class: RegisterClass) -> Option<Registers> {
        let own =
            Registers::of(editor.symbols().target(), editor.func().signature.call_conv, class);
        // Constants and the temporaries of instructions need one.
        let own = own.map(|it| Registers { total: it.total - 1, ..it });
        self.registers.map(|total| Registers { total, preserved: total / 2 }).or(own)
    }

    /// It is the most expensive pass, so it is for code that runs many times.
    fn may_pay(&self, editor: &FunctionEditor<'_>, registers: [Registers; 2]) -> bool {
        let body = editor.body();
        // A front end that promises has asked for speed.
        let wants_speed = editor.symbols().assumes(Assumption::NoVolatile);
        let cfg = Cfg::of(body);
        let is_hot = |&block: &Block| !Frequencies::of(body).is_rare(body, block);
        match body.counts().entries {
            _ if cfg.order().iter().any(|&block| cfg.loops().depth(block) > MAX_DEPTH) => false,
            _ if self.registers.is_some() => true,
            // A debugger could not find a variable in our slot.
            _ if body.func().dfg.values_labels.is_some() => false,
            Some(_) => cfg.order().iter().any(is_hot),
            None if cfg.has_cycle() => {
                self.takes_all_loops || wants_speed || payoff::loops_may_gain(body, &cfg, registers)
            }
            // The loop is then the host's.
            None => {
                wants_speed
                    && editor.symbols().is_visible_outside(editor.symbol())
                    && BodySummary::of(body).inst_count > payoff::SMALL
            }
        }
    }

    fn spill(&self, editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
        let function = editor.symbol();
        let classes = [RegisterClass::Int, RegisterClass::Float];
        let [Some(int), Some(float)] = classes.map(|class| self.registers(editor, class)) else {
            return;
        };
        if !self.may_pay(editor, [int, float]) {
            return;
        }
        let describe = || "placed its instructions as Cranelift will".to_owned();
        if !notes.rewrite("functions scheduled", function, None, describe) {
            return;
        }
        sink_arguments(editor, notes);
        schedule::sink_to_uses(editor);
        hoist_invariants(editor, notes);
        schedule::copy_folded_operands(editor);
        remove_dead_code(editor);

        let cfg = Cfg::of(editor.body());
        let Some(live) = Liveness::new(editor.func(), &cfg).filter(|_| Duplicates::are_cheap(&cfg))
        else {
            return notes.missed(function, None, || "too many values are live for too long".into());
        };
        let frequencies = Frequencies::of(editor.body());
        let webs = Webs::new(editor, &cfg, &frequencies, &live);
        let planner = Planner {
            func: editor.func(),
            cfg: &cfg,
            frequencies: &frequencies,
            live: &live,
            webs: &webs,
        };
        let mut spilled = select::select(&planner, RegisterClass::Int, int);
        spilled.extend(select::select(&planner, RegisterClass::Float, float));
        let added: usize =
            spilled.iter().map(|it| it.plan.loads.len() + it.plan.stores.len()).sum();
        if added > FEW_ACCESSES && 2 * added > live.point_count() {
            return notes
                .missed(function, None, || "its spills would take too long to compile".into());
        }
        let describe =
            || format!("kept {} values in memory where registers are short", spilled.len());
        if !spilled.is_empty() && notes.rewrite("functions with spills", function, None, describe) {
            notes.count("values spilled", spilled.len() as u64);
            rewrite::apply(editor, &live, &spilled);
            isolate::isolate(editor, None, notes);
        } else {
            isolate::isolate(editor, Some((live, webs)), notes);
        }
    }
}

impl FunctionPass for Spill {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let this = *self;
        Some(Box::new(move |editor, notes| this.spill(editor, notes)))
    }

    fn needs(&self) -> Features {
        Features::empty()
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::FRAME | Changes::VALUES
    }
}
