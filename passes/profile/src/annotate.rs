//! `profile-use`: gives each function its [`Counts`], and marks the blocks that never ran as cold.

use std::cmp::Reverse;

use clipo_analysis::{Cfg, Edge, set_of};
use clipo_ir::{Body, Counts, FunctionEditor, Module, Symbol, Symbols};
use clipo_manager::{Notes, PassContext, Transform};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::profile::{Call, Profile, Record};
use crate::sites::{Sites, key, shape};

/// An edge that was never taken is cold only if its branch ran this often.
const LEAST_RUNS: u64 = 16;

/// A profile that fits no more than one function in this many was probably made of other code.
const MISFIT_ONE_IN: usize = 10;

/// A profile fits almost none of a module's functions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the profile fits {fitting} of the {functions} functions; it was made of another program, \
     of an older version of this one, or of its optimized text"
)]
#[non_exhaustive]
pub struct Misfit {
    /// How many it has counts for.
    pub fitting: usize,
    /// How many the module defines.
    pub functions: usize,
}

/// The pass that hands a profile to those after it.
#[derive(Clone, Debug)]
pub struct ProfileUse(pub Profile);

impl ProfileUse {
    /// Its name in remarks and statistics.
    pub const NAME: &str = "profile-use";
}

impl Transform for ProfileUse {
    fn run(&self, cx: &mut PassContext<'_>) {
        let total = self.0.total();
        let symbols = cx.module().symbols();
        let functions: FxHashMap<_, _> =
            symbols.functions().map(|it| (key(symbols, it), it)).collect();
        cx.edit_functions(|editor, notes| {
            let function = editor.symbol();
            let sites = Sites::of(editor.body());
            let record = match total {
                0 => Err("the profile is empty"),
                _ => self.0.record(editor.symbols(), function, editor.body(), &sites),
            };
            match record {
                Ok(record) => {
                    if notes.rewrite("functions profiled", function, None, || {
                        format!("was entered {} times", record.entries)
                    }) {
                        *editor.counts_mut() = counts(record, &sites, total, &functions);
                        mark_cold(editor, notes);
                    }
                }
                Err(reason) => notes
                    .missed(function, None, || format!("its frequencies are estimated: {reason}")),
            }
        });
    }
}

impl Profile {
    /// Checks that the profile says something of `module`, which no pass may have changed yet.
    pub fn check_fit(&self, module: &Module) -> Result<(), Misfit> {
        let fits = |&(function, body): &(Symbol, &Body)| {
            self.record(module.symbols(), function, body, &Sites::of(body)).is_ok()
        };
        let (fitting, functions) = (module.bodies().filter(fits).count(), module.bodies().count());
        let is_misfit = functions > 0 && fitting * MISFIT_ONE_IN <= functions;
        if is_misfit { Err(Misfit { fitting, functions }) } else { Ok(()) }
    }

    fn record(
        &self,
        symbols: &Symbols,
        function: Symbol,
        body: &Body,
        sites: &Sites,
    ) -> Result<&Record, &'static str> {
        let key = key(symbols, function);
        let fits = |it: &&Record| {
            it.edges.len() == sites.edge_count() && it.calls.len() == sites.calls.len()
        };
        self.records.get(&(key, shape(body))).filter(fits).ok_or_else(|| {
            match self.records.range((key, 0)..=(key, u64::MAX)).next() {
                Some(_) => "it has changed since the profile was made",
                None => "it is not in the profile",
            }
        })
    }
}

fn counts(
    record: &Record,
    sites: &Sites,
    total: u64,
    functions: &FxHashMap<u64, Symbol>,
) -> Counts {
    let mut counts = Counts::default();
    counts.entries = Some(record.entries as f32 / total as f32);
    let mut rest = record.edges.iter().copied();
    counts.edges.extend(
        sites.branches.iter().map(|&(branch, edges)| (branch, rest.by_ref().take(edges).collect())),
    );
    let shares = |call: &Call| {
        let mut targets: SmallVec<[_; 4]> = call.targets.iter().collect();
        targets.sort_by_key(|&(_, &count)| Reverse(count));
        let share = |(key, &count): (_, &u64)| {
            Some((*functions.get(key)?, count as f32 / call.count.max(count) as f32))
        };
        targets.into_iter().filter_map(share).collect()
    };
    counts.callees.extend(
        sites.calls.iter().zip(&record.calls).map(|(&(inst, _), call)| (inst, shares(call))),
    );
    counts
}

fn mark_cold(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let cfg = Cfg::of(editor.body());
    let edges = editor.body().counts().edges.iter();
    let busy = edges.filter(|(_, counts)| counts.iter().any(|&count| count >= LEAST_RUNS));
    let busy = set_of(busy.map(|(&branch, _)| branch));
    for &block in &cfg.order()[1..] {
        let is_shunned = |edge: &Edge| {
            busy.contains(edge.branch)
                && editor.body().counts().edges[&edge.branch][edge.index as usize] == 0
        };
        if cfg.preds(block).iter().all(is_shunned) {
            notes.count("blocks marked cold", 1);
            editor.func_mut().layout.set_cold(block);
        }
    }
}
