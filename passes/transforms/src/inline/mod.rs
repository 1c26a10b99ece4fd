//! `inline`: calls are replaced by the bodies that they call, from the leaves of the call graph up.
//!
//! Each function takes in its callees, is simplified, and only then is weighed for its own callers.
//! Cycles are cut beforehand, so the members of a large SCC run in parallel too.
//! The calls that an inlined body brings are weighed once more, as they may now be in a loop or have
//! constant arguments.

mod import;
mod legality;
mod order;
mod policy;
mod splice;
mod summary;

use std::sync::OnceLock;

use clipo_ir::{Body, Callee, FunctionEditor, Symbol};
use clipo_manager::{CallGraph, Finished, Notes, Options, PassContext, Transform};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::Inst;

use self::order::Order;
use self::policy::{Budget, Choice, Extent, Site};
use self::summary::Summary;
use crate::copies::{Width, expand_small_copies};
use crate::shared::{Cfg, Dominators, Loops, Setjmp, cold_blocks, drop_own_regions};
use crate::sroa::promote_and_simplify;

/// A round for the function's own calls, and one for those that came with their callees.
const ROUNDS: usize = 2;
/// A function of fewer instructions may be inlined in its turn, so it is simplified with more care.
const SMALL_CALLER: usize = 600;
/// A function of fewer instructions is simplified before each round, and a larger one only at the end.
const CHEAP_TO_TIDY: usize = 150;
/// How many inlined functions are searched for the callee of a call that came with one of them.
const MAX_SOURCES: usize = 64;

/// Inlines calls where a cost model says that it pays.
#[derive(Clone, Copy, Debug)]
pub struct Inline {
    threshold: u32,
    is_partial: bool,
}

impl Inline {
    /// The options that [`new`](Self::new) reads.
    pub const OPTIONS: &[&str] = &["threshold=N", "no-partial"];

    /// An inliner with the options of a pipeline.
    pub fn new(options: &Options) -> Self {
        let threshold = options.number("threshold").map(|n| n.min(u16::MAX.into()) as u32);
        Self {
            threshold: threshold.unwrap_or(policy::THRESHOLD),
            is_partial: !options.has("no-partial"),
        }
    }
}

impl Transform for Inline {
    fn run(&self, cx: &mut PassContext<'_>) {
        let call_graph = cx.analysis::<CallGraph>();
        let setjmp = Setjmp::in_module(cx.module());
        let order = Order::new(cx.module(), &call_graph);
        let summaries: Vec<_> =
            (0..cx.module().symbols().capacity()).map(|_| OnceLock::new()).collect();
        cx.edit_bottom_up(&order.tasks, |_, editors, finished, notes| {
            let inliner =
                Inliner { options: *self, setjmp, order: &order, summaries: &summaries, finished };
            for editor in editors {
                let summary = inliner.visit(editor, notes);
                summaries[editor.symbol().index()].get_or_init(|| summary);
            }
        });
    }

    fn may_use(&self, analysis: &str) -> bool {
        matches!(analysis, "callgraph" | "call-edges")
    }
}

struct Inliner<'a, 'm> {
    options: Inline,
    setjmp: Setjmp,
    order: &'a Order,
    summaries: &'a [OnceLock<Summary>],
    finished: &'a Finished<'m>,
}

/// A call that is worth inlining.
struct Candidate<'a> {
    call: Inst,
    callee: Symbol,
    body: &'a Body,
    summary: &'a Summary,
    choice: Choice,
}

/// The state of one caller, from round to round.
struct Caller {
    budget: Budget,
    /// Calls that are older than this instruction have been weighed.
    first_new: usize,
    /// The functions whose code it now holds, itself first. Their callees are certainly finished.
    sources: Vec<Symbol>,
    /// The longest chain of calls that was flattened.
    height: u32,
}

impl Inliner<'_, '_> {
    fn visit(&self, editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Summary {
        let (symbol, quirks) =
            (editor.symbol(), self.setjmp.quirks(editor.symbols(), editor.body()));
        if quirks.depends_on_frame() {
            notes
                .missed(symbol, None, || format!("nothing is inlined here: the function {quirks}"));
            return Summary::of(editor, quirks, 0);
        }
        let mut is_tidy = tidy_if_cheap(editor, 1, notes);
        let budget = Budget::new(editor.body(), self.order.is_recursive(symbol));
        let mut caller = Caller { budget, first_new: 0, sources: vec![symbol], height: 0 };
        for _ in 0..ROUNDS {
            if !self.inline_calls(editor, &mut caller, None, notes) {
                break;
            }
            is_tidy = tidy_if_cheap(editor, 2, notes);
        }
        if !is_tidy {
            let is_small = editor.func().dfg.num_insts() < SMALL_CALLER;
            tidy(editor, if is_small { 2 } else { 1 }, notes);
        }
        let summary = Summary::of(editor, quirks, caller.height);
        if summary.is_small_and_recursive() {
            let own = editor.body().clone();
            caller.first_new = 0;
            if self.inline_calls(editor, &mut caller, Some((&own, &summary)), notes) {
                tidy(editor, 2, notes);
                return Summary::of(editor, quirks, caller.height);
            }
        }
        summary
    }

    /// Inlines calls of finished functions, or with `own` of the function itself, and says whether it did.
    fn inline_calls(
        &self,
        editor: &mut FunctionEditor<'_>,
        caller: &mut Caller,
        own: Option<(&Body, &Summary)>,
        notes: &mut Notes,
    ) -> bool {
        let (symbols, symbol) = (editor.symbols(), editor.symbol());
        let mut chosen = self.choose(editor, caller, own, notes);
        chosen.retain(|Candidate { call, callee, choice, .. }| {
            let (counter, what) = match choice.extent {
                Extent::Whole => ("calls inlined", ""),
                Extent::FastPath => ("fast paths inlined", "the fast path of "),
            };
            notes.rewrite(counter, symbol, Some(*call), || {
                format!("inlined {what}{}", symbols.name(*callee))
            })
        });
        if chosen.is_empty() {
            return false;
        }
        caller.first_new = editor.func().dfg.num_insts();
        let keeps_regions =
            legality::regions_can_merge(editor.body(), chosen.iter().map(|it| it.body));
        // From last to first, splitting a block moves each of its instructions once.
        for Candidate { call, callee, body, summary, choice } in chosen.iter().rev() {
            splice::splice(editor, *call, body, summary.blocks(choice.extent), choice.extent);
            caller.height = caller.height.max(summary.height + 1);
            if caller.sources.len() < MAX_SOURCES && !caller.sources.contains(callee) {
                caller.sources.push(*callee);
            }
        }
        drop_own_regions(editor);
        if !keeps_regions {
            splice::drop_regions(editor);
        }
        true
    }

    /// The calls to inline, in the order in which their blocks hold them.
    fn choose<'a>(
        &'a self,
        editor: &FunctionEditor<'_>,
        caller: &mut Caller,
        own: Option<(&'a Body, &'a Summary)>,
        notes: &mut Notes,
    ) -> Vec<Candidate<'a>> {
        let (symbols, func) = (editor.symbols(), editor.func());
        let direct = |inst| match editor.body().call(inst)?.callee {
            Callee::Direct(callee) if !symbols.is_import(callee) => Some((inst, callee)),
            _ => None,
        };
        let is_in_turn = |&(_, callee): &(Inst, Symbol)| own.is_none() || callee == editor.symbol();
        let new = editor.body().insts().filter(|inst| inst.index() >= caller.first_new);
        let calls: Vec<_> = new.filter_map(direct).filter(is_in_turn).collect();
        if calls.is_empty() {
            return Vec::new();
        }
        let cfg = Cfg::new(func);
        let (loops, cold) = (Loops::new(&cfg, &Dominators::new(&cfg)), cold_blocks(func, &cfg));
        let is_copied = caller.first_new > 0;
        let mut weigh = |(call, callee)| {
            let block = func.layout.inst_block(call).filter(|&block| cfg.reaches(block))?;
            let site = Site {
                func,
                call,
                depth: loops.depth(block),
                is_cold: cold.contains(block),
                is_only_use: !is_copied && own.is_none() && self.order.has_one_use(callee),
                is_recursive: own.is_some(),
                is_copied,
            };
            let verdict =
                own.or_else(|| self.finished(caller, callee)).ok_or("it closes a cycle of calls");
            let verdict = verdict.and_then(|(body, summary)| {
                legality::check(editor, call, callee, body, summary)?;
                Ok(Candidate {
                    call,
                    callee,
                    body,
                    summary,
                    choice: site.weigh(summary, self.options)?,
                })
            });
            verdict.map_err(|reason| refuse(editor, call, callee, reason, notes)).ok()
        };
        let mut candidates: Vec<_> = calls.into_iter().filter_map(&mut weigh).enumerate().collect();
        candidates.sort_by_key(|(_, candidate)| candidate.choice.rank);
        candidates.retain(|(_, Candidate { call, callee, choice, .. })| {
            caller
                .budget
                .spend(choice)
                .map_err(|reason| refuse(editor, *call, *callee, reason, notes))
                .is_ok()
        });
        candidates.sort_unstable_by_key(|&(position, _)| position);
        candidates.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn finished(&self, caller: &Caller, callee: Symbol) -> Option<(&Body, &Summary)> {
        caller.sources.iter().find(|&&source| self.order.waits_for(source, callee))?;
        self.finished.body(callee).zip(self.summaries[callee.index()].get())
    }
}

/// Says whether it did.
fn tidy_if_cheap(editor: &mut FunctionEditor<'_>, rounds: usize, notes: &mut Notes) -> bool {
    let is_cheap = editor.func().dfg.num_insts() < CHEAP_TO_TIDY;
    if is_cheap {
        tidy(editor, rounds, notes);
    }
    is_cheap
}

fn tidy(editor: &mut FunctionEditor<'_>, rounds: usize, notes: &mut Notes) {
    promote_and_simplify(editor, rounds, notes);
    expand_small_copies(editor, Width::Scalars, notes);
}

fn refuse(
    editor: &FunctionEditor<'_>,
    call: Inst,
    callee: Symbol,
    reason: &str,
    notes: &mut Notes,
) {
    let name = editor.symbols().name(callee);
    notes.missed(editor.symbol(), Some(call), || format!("{name} is not inlined: {reason}"));
}
