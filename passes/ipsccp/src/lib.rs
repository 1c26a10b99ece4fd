//! Interprocedural sparse conditional constant propagation for Cranelift.
//!
//! ```text
//! local function %f(v0):             local function %f(v0):
//!     brif v0, block1, block2   =>       jump block1
//! ... call %f(1)                     ... call %f(1)
//! ```
//!
//! The analysis is optimistic: it starts from the functions that outside code can call, and believes
//! of each value only what some path from there has shown. It has three stages, each parallel.
//!
//! 1. `flow` turns each function into steps over facts of the `lattice`.
//! 2. `solve` runs the steps to a fixpoint, with `transfer` for the arithmetic. Functions
//!    talk through `cells`: arguments, results, taken addresses and `fields` of memory.
//! 3. `rewrite` writes the constants, and deletes what control never reaches.
//!
//! [`Sccp`] is the same with no cells. No trap is ever folded away, and no call is deleted unless
//! control never reaches it.

mod cells;
mod contents;
mod fields;
mod flow;
mod lattice;
mod obstacles;
mod ranges;
mod report;
mod rewrite;
mod solve;
mod transfer;
mod uses;

use clipo_analysis::{Changes, Features, pin_guarded_loads};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, Options, PassContext, Transform};
use clipo_td_dsa::TdDsa;
use clipo_trouts::Trouts;

pub use ranges::Ranges;
pub use report::Findings;

use flow::Flow;
use rewrite::Demand;
use solve::{Solution, Solver};

/// The pass `ipsccp`. With pointer analysis on, it also sees through memory and function pointers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ipsccp {
    assumes_written: bool,
}

impl Ipsccp {
    /// The pass with its options. `written-first` promises that the program writes each field of a slot
    /// or allocation before it relies on it, which lets ranges flow through such fields.
    pub fn new(options: &Options) -> Self {
        Self { assumes_written: options.has("written-first") }
    }
}

impl Transform for Ipsccp {
    fn run(&self, cx: &mut PassContext<'_>) {
        let trouts = cx.analysis::<Trouts>();
        let dsa = TdDsa::is_on(cx).then(|| cx.analysis::<TdDsa>());
        let mut solution = Solution::of(cx.module(), &trouts, dsa.as_deref(), self.assumes_written);
        let demand = Demand::new(cx.module().symbols(), &trouts);
        let (editor, notes) = cx.edit();
        obstacles::explain(editor.module(), &trouts, &solution, notes);
        // Results that nobody else holds follow the edits without being copied.
        drop((trouts, dsa));
        cx.edit_functions(|editor, notes| match solution.flow(editor.symbol()) {
            Some(flow) if solution.is_called(editor.symbol()) => {
                rewrite::apply(editor, notes, flow, Some((&solution, &demand)));
            }
            _ => rewrite::make_unreachable(editor, notes),
        });
        solution.discard_flows();
        cx.edit_functions(|editor, notes| demand.drop_unused_results(editor, notes));
    }

    fn changes(&self) -> Changes {
        Changes::VALUES
    }
}

/// The pass `sccp`, which is [`sccp`] on every function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sccp;

impl FunctionPass for Sccp {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(sccp))
    }

    fn needs(&self) -> Features {
        Features::empty()
    }

    fn changes(&self) -> Changes {
        Changes::VALUES
    }
}

/// Propagates constants within one function, and deletes its dead blocks and instructions.
///
/// Of the rest of the module it uses only `readonly` data and the models of imports.
pub fn sccp(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    // A pass of another name may call this without having declared it.
    pin_guarded_loads(editor);
    let symbols = editor.symbols();
    let flow = Solver::alone(Flow::of(symbols, editor.symbol(), editor.body(), None), symbols);
    rewrite::apply(editor, notes, &flow, None);
}
