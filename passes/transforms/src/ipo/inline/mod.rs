//! `inline`: calls are replaced by the bodies that they call, from the leaves of the call graph up.
//!
//! ```text
//! function %twice(v0): return v0 + v0
//!                                       =>
//! v2 = call %twice(v1)                       v2 = iadd v1, v1
//! ```
//!
//! Each function takes in its callees, is simplified, and only then is weighed for its own callers.
//! Cycles are cut beforehand, so the members of a large SCC run in parallel too.
//! The calls that an inlined body brings are weighed once more, as they may now be in a loop or have
//! constant arguments.

mod import;
mod legality;
mod order;
mod policy;
mod slots;
mod splice;
mod summary;

use std::cell::LazyCell;
use std::sync::OnceLock;

use clipo_analysis::{
    Cfg, Changes, Frequencies, Hoisting, ModuleConstraints, Pressure, cold_blocks,
    drop_all_regions, drop_unused_slots, has_foreign_regions,
};
use clipo_ir::{Body, FunctionAttribute, FunctionEditor, Symbol, Symbols};
use clipo_manager::{
    CallGraph, Finished, FrameLimits, Notes, Options, PassContext, Transform, migrating_functions,
    within_frame, within_limits,
};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::Inst;

use self::order::Order;
use self::policy::{Budget, CallContext, Choice, Heat};
use self::slots::{InlinedSlots, has_bulky_calls, has_objects_in_frame};
use self::summary::{Extent, Summary, returns_without_call};
use crate::memory::{Width, expand_small_copies, promote_and_simplify, promote_quickly};
use crate::scalar::merge_blocks;

/// A round for the function's own calls, and one for those that came with their callees.
const ROUNDS: usize = 2;
/// A function of fewer instructions may be inlined in its turn, so it is simplified with more care.
const SMALL_CALLER: usize = 600;
/// A function of fewer instructions is simplified before each round, and a larger one only at the end.
const CHEAP_TO_TIDY: usize = 150;
/// A call in a loop is taken to run on at least this share of its iterations.
const LEAST_SHARE_OF_ITERATIONS: f32 = 0.25;
/// How many inlined functions are searched for the callee of a call that came with one of them.
const MAX_SOURCES: usize = 64;
/// The largest callee of each attempt, where the one before made a recursive frame too large.
const ATTEMPTS: [u32; 3] = [u32::MAX, 12, 0];

/// Inlines calls where a cost model says that it pays.
#[derive(Clone, Copy, Debug)]
pub struct Inline(policy::Options);

impl Inline {
    /// The options that [`new`](Self::new) reads.
    pub const OPTIONS: &[&str] = &["threshold=N", "loop-free=N", "no-partial", "quick"];

    /// An inliner with the options of a pipeline.
    pub fn new(options: &Options) -> Self {
        let number = |name| options.number(name).map(|n| n.min(u16::MAX.into()) as u32);
        let threshold = number("threshold").unwrap_or(policy::THRESHOLD);
        Self(policy::Options {
            threshold,
            loop_free: number("loop-free").unwrap_or(threshold),
            is_partial: !options.has("no-partial"),
            is_quick: options.has("quick"),
        })
    }
}

impl Transform for Inline {
    fn run(&self, cx: &mut PassContext<'_>) {
        let call_graph = cx.analysis::<CallGraph>();
        let constraints = cx.constraints();
        let may_grow = (cx.module().bodies())
            .any(|(_, body)| has_objects_in_frame(body.func()) || has_bulky_calls(body.func()));
        let frames = may_grow.then(|| FrameLimits::new(cx.module(), &call_graph));
        let migrating = migrating_functions(cx.module(), &call_graph);
        let order = Order::new(cx.module(), &call_graph);
        let summaries: Vec<_> =
            (0..cx.module().symbols().capacity()).map(|_| OnceLock::new()).collect();
        cx.edit_bottom_up(&order.tasks, |_, editors, finished, notes| {
            let inliner = Inliner {
                options: self.0,
                constraints: &constraints,
                frames: frames.as_ref(),
                migrating: &migrating,
                order: &order,
                summaries: &summaries,
                finished,
            };
            for editor in editors {
                let summary = inliner.visit(editor, notes);
                summaries[editor.symbol().index()].get_or_init(|| summary);
            }
        });
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::FRAME | Changes::VALUES | Changes::ACCESSES
    }
}

struct Inliner<'a, 'm> {
    options: policy::Options,
    constraints: &'a ModuleConstraints,
    /// Absent if no function has anything to bring to a frame.
    frames: Option<&'a FrameLimits>,
    migrating: &'a EntitySet<Symbol>,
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
    /// The size of the largest callee that it takes in.
    largest: u32,
    /// Calls that are older than this instruction have been weighed.
    first_new: usize,
    /// The functions whose code it now holds, itself first. Their callees are certainly finished.
    sources: Vec<Symbol>,
    /// The longest chain of calls that was flattened.
    height: u32,
    slots: InlinedSlots,
}

impl Inliner<'_, '_> {
    fn visit(&self, editor: &mut FunctionEditor<'_>, notes: &mut Notes) -> Summary {
        let mut height = 0;
        // The quick levels have no `anchor`, and leave hoisting to Cranelift.
        let hoisting = if self.options.is_quick { Hoisting::All } else { Hoisting::AsWritten };
        ATTEMPTS.into_iter().any(|largest| {
            within_frame(editor, notes, hoisting, |editor, notes| {
                within_limits(editor, notes, |editor, notes| {
                    height = match self.options.is_quick {
                        true => self.take_in_quickly(editor, largest, notes),
                        false => self.take_in_callees(editor, largest, notes),
                    };
                })
            })
        });
        let summary = Summary::of(
            editor.symbols(),
            editor.symbol(),
            editor.body(),
            height,
            self.options.is_partial,
        );
        if self.options.is_quick || !summary.is_small_and_recursive() {
            return summary;
        }
        let own = editor.body().clone();
        let mut caller = Caller { height, ..self.caller(editor, u32::MAX) };
        within_frame(editor, notes, hoisting, |editor, notes| {
            if self.inline_calls(editor, &mut caller, Some((&own, &summary)), notes) {
                tidy(editor, 2, notes);
            }
        });
        Summary::of(
            editor.symbols(),
            editor.symbol(),
            editor.body(),
            caller.height,
            self.options.is_partial,
        )
    }

    fn caller(&self, editor: &FunctionEditor<'_>, largest: u32) -> Caller {
        Caller {
            largest,
            budget: Budget::new(editor.body(), self.frames.map_or(0, |it| it.room(editor))),
            first_new: 0,
            sources: vec![editor.symbol()],
            height: 0,
            slots: InlinedSlots::default(),
        }
    }

    /// Inlines and simplifies in turn, and gives the longest chain of calls that was flattened.
    fn take_in_callees(
        &self,
        editor: &mut FunctionEditor<'_>,
        largest: u32,
        notes: &mut Notes,
    ) -> u32 {
        let mut is_tidy = tidy_if_cheap(editor, 1, notes);
        let mut caller = self.caller(editor, largest);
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
        caller.slots.share(editor);
        drop_unused_slots(editor);
        caller.height
    }

    /// Inlines in one round and promotes slots. Folding is left to Cranelift where no slot has gone.
    fn take_in_quickly(
        &self,
        editor: &mut FunctionEditor<'_>,
        largest: u32,
        notes: &mut Notes,
    ) -> u32 {
        let mut caller = self.caller(editor, largest);
        if self.inline_calls(editor, &mut caller, None, notes) {
            merge_blocks(editor, notes);
        }
        promote_quickly(editor, notes);
        caller.slots.share(editor);
        drop_unused_slots(editor);
        caller.height
    }

    /// Inlines calls of finished functions, or with `own` of the function itself, and says whether it did.
    fn inline_calls(
        &self,
        editor: &mut FunctionEditor<'_>,
        caller: &mut Caller,
        own: Option<(&Body, &Summary)>,
        notes: &mut Notes,
    ) -> bool {
        let symbols = editor.symbols();
        let symbol = editor.symbol();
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
            legality::regions_can_merge(symbols, editor.body(), chosen.iter().map(|it| it.body));
        // From last to first, splitting a block moves each of its instructions once.
        for Candidate { call, callee, body, summary, choice } in chosen.iter().rev() {
            let first_slot = editor.func().sized_stack_slots.len();
            splice::splice(
                editor,
                *call,
                body,
                &summary.region(choice.extent).blocks,
                choice.extent,
            );
            caller
                .slots
                .add_call(caller.first_new, first_slot..editor.func().sized_stack_slots.len());
            caller.height = caller.height.max(summary.height + 1);
            if caller.sources.len() < MAX_SOURCES && !caller.sources.contains(callee) {
                caller.sources.push(*callee);
            }
        }
        if !keeps_regions {
            drop_all_regions(editor);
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
        let symbols = editor.symbols();
        let func = editor.func();
        let direct = |inst| {
            let callee = editor.body().direct_callee(inst)?;
            (!symbols.is_import(callee)).then_some((inst, callee))
        };
        let is_in_turn = |&(_, callee): &(Inst, Symbol)| own.is_none() || callee == editor.symbol();
        let new = editor.body().insts().filter(|inst| inst.index() >= caller.first_new);
        let calls: Vec<_> = new.filter_map(direct).filter(is_in_turn).collect();
        if calls.is_empty() {
            return Vec::new();
        }
        let cfg = Cfg::of(editor.body());
        let cold = cold_blocks(func, &cfg);
        let frequencies = LazyCell::new(|| Frequencies::of(editor.body()));
        let has_fast_path = LazyCell::new(|| returns_without_call(editor.body(), &cfg));
        let is_copied = caller.first_new > 0;
        let mut weigh = |(call, callee)| {
            let block = func.layout.inst_block(call).filter(|&block| cfg.reaches(block))?;
            let heat = match editor.body().counts().entries {
                Some(entries) => Heat::Measured(entries * frequencies.block(block)),
                // An interpreter's every arm is rare, and yet they are all that runs.
                None => Heat::Estimated(cfg.loops().innermost(block).map_or(1.0, |id| {
                    let iterations = frequencies.block(cfg.loops().header(id));
                    frequencies.block(block).max(iterations * LEAST_SHARE_OF_ITERATIONS)
                })),
            };
            let is_only_use = !is_copied && own.is_none() && self.order.has_one_use(callee);
            let site = CallContext {
                func,
                call,
                heat,
                is_cold: cold.contains(block)
                    || editor.body().counts().never_ran()
                    || symbols.has_attribute(callee, FunctionAttribute::Cold),
                is_forced: symbols.has_attribute(callee, FunctionAttribute::AlwaysInline),
                is_only_use,
                is_slow_path: is_only_use && *has_fast_path,
                is_recursive: own.is_some(),
                is_copied,
            };
            let verdict = match own {
                _ if symbols.has_attribute(callee, FunctionAttribute::LeaveAlone) => {
                    Err("it is left alone")
                }
                Some(own) => Ok(own),
                None => self.finished(symbols, caller, callee),
            };
            let verdict = verdict.and_then(|(body, summary)| {
                legality::check(editor, call, callee, body, summary)?;
                if summary.has_tls_value && self.migrating.contains(editor.symbol()) {
                    return Err("its thread-local address would outlast a move to another thread");
                }
                let choice = site.weigh(body, summary, self.options)?;
                if summary.region(choice.extent).size > caller.largest
                    || choice.extent == Extent::Whole && outgrows_frame(editor, call, body)
                {
                    return Err(
                        "the caller is in a cycle of calls, and its frame would grow too large",
                    );
                }
                Ok(Candidate { call, callee, body, summary, choice })
            });
            verdict.map_err(|reason| refuse(editor, call, callee, reason, notes)).ok()
        };
        let mut candidates: Vec<_> = calls.into_iter().filter_map(&mut weigh).enumerate().collect();
        candidates.sort_by_key(|(_, candidate)| candidate.choice.rank);
        caller.budget.start_round();
        candidates.retain(|(_, Candidate { call, callee, choice, summary, .. })| {
            caller
                .budget
                .spend(choice, &summary.region(choice.extent).frame)
                .map_err(|reason| refuse(editor, *call, *callee, reason, notes))
                .is_ok()
        });
        candidates.sort_unstable_by_key(|&(position, _)| position);
        candidates.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn finished(
        &self,
        symbols: &Symbols,
        caller: &Caller,
        callee: Symbol,
    ) -> Result<(&Body, &Summary), &'static str> {
        let is_awaited = caller.sources.iter().any(|&source| self.order.waits_for(source, callee));
        let body = is_awaited.then(|| self.finished.body(callee)).flatten();
        let body = body.ok_or("it closes a cycle of calls")?;
        // Only a function that this pass did not get has no summary yet.
        let summary = &self.summaries[callee.index()];
        if summary.get().is_none()
            && let Some(obstacle) = self.constraints.obstacle(body, Changes::FRAME)
        {
            return Err(obstacle);
        }
        Ok((
            body,
            summary.get_or_init(|| Summary::of(symbols, callee, body, 0, self.options.is_partial)),
        ))
    }
}

/// Whether the values of `callee`, with those that outlive `call`, would pass the caller's limit.
fn outgrows_frame(editor: &FunctionEditor<'_>, call: Inst, callee: &Body) -> bool {
    editor.body().hazards().frame_limit.is_some_and(|limit| {
        let target = editor.symbols().target();
        let [own, other] = [editor.body(), callee].map(|it| Pressure::of(it, Hoisting::AsWritten));
        own.frame_with(target, call, &other) > limit.max(own.frame(target))
    })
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
    if !has_foreign_regions(editor.func()) {
        expand_small_copies(editor, Width::Scalars, notes);
    }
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
