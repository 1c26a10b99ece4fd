//! How precise the alias answers are: all pairs of accesses in each function, counted.

use std::fmt::{self, Write};

use clipo_analysis::Access;
use clipo_ir::{Body, Callee, Module, Symbol, Symbols};
use clipo_local_dsa::signatures_agree;
use clipo_manager::{Context, Format, ModuleAnalysis, ReportRequest};
#[cfg(feature = "json")]
use serde_json::json;

use crate::TdDsa;

/// The answers for every load-store and store-store pair of instructions within each function.
#[derive(Debug)]
pub struct AliasEval {
    pairs: Vec<(Symbol, Tally)>,
    /// The indirect calls: all, those whose targets are all known, and of those the ones that at most two fit.
    calls: [u64; 3],
}

/// How many pairs got each answer, in the order of [`Alias`].
#[derive(Clone, Copy, Debug, Default)]
struct Tally([u64; 3]);

impl Tally {
    fn of(analysis: &TdDsa, symbols: &Symbols, function: Symbol, body: &Body) -> Self {
        let view = analysis.function(symbols, function, body);
        let accesses = body.insts().filter_map(|inst| Access::of(body.func(), inst));
        let (stores, loads): (Vec<_>, Vec<_>) = accesses.partition(Access::writes);
        let mut tally = Self::default();
        for (position, &store) in stores.iter().enumerate() {
            for &other in loads.iter().chain(&stores[..position]) {
                tally.0[view.alias(store.into(), other.into()) as usize] += 1;
            }
        }
        tally
    }

    #[cfg(feature = "json")]
    fn to_json(self) -> serde_json::Value {
        json!({ "no": self.0[crate::Alias::No as usize], "may": self.0[crate::Alias::May as usize], "must": self.0[crate::Alias::Must as usize] })
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [no, may, must] = self.0;
        write!(f, "no={no} may={may} must={must}")
    }
}

impl AliasEval {
    fn total(&self, request: &ReportRequest) -> Tally {
        let shown = self.pairs.iter().filter(|&&(function, _)| request.includes(function));
        Tally([0, 1, 2].map(|answer| shown.clone().map(|(_, tally)| tally.0[answer]).sum()))
    }
}

impl ModuleAnalysis for AliasEval {
    const NAME: &'static str = "alias-eval";

    fn compute(cx: &Context<'_>) -> Self {
        let module = cx.module();
        let analysis = cx.analysis::<TdDsa>().refined(module);
        let bodies: Vec<_> = module.bodies().collect();
        let tally = |&(function, body): &_| {
            (function, Tally::of(&analysis, module.symbols(), function, body))
        };
        let mut calls = [0; 3];
        for &(function, body) in &bodies {
            for call in body.insts().filter_map(|inst| body.call(inst)) {
                let Callee::Indirect(target) = call.callee else { continue };
                let callees = analysis.callees(function, target);
                let fits = |&&callee: &&Symbol| {
                    module
                        .symbols()
                        .signature(callee)
                        .is_none_or(|own| signatures_agree(own, call.signature))
                };
                calls[0] += 1;
                calls[1] += u64::from(callees.is_complete);
                calls[2] += u64::from(
                    callees.is_complete && callees.known.iter().filter(fits).nth(2).is_none(),
                );
            }
        }
        Self { pairs: clipo_ir::parallel::map(&bodies, 1, tally), calls }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let pairs = ["no", "may", "must"].into_iter().zip(self.total(&ReportRequest::default()).0);
        let calls = [
            "indirect calls",
            "complete indirect calls",
            "indirect calls with at most two targets",
        ];
        pairs.chain(calls.into_iter().zip(self.calls)).collect()
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        let shown = self
            .pairs
            .iter()
            .filter(|&&(function, tally)| request.includes(function) && tally.0 != [0; 3]);
        let rows = shown.map(|&(function, tally)| (module.symbols().name(function), tally));
        let mut out = String::new();
        match request.format {
            Format::Text => {
                rows.into_iter()
                    .try_for_each(|(name, tally)| writeln!(out, "{name}: {tally}"))
                    .ok()?;
                writeln!(out, "{}", self.total(request)).ok()?;
            }
            #[cfg(feature = "json")]
            Format::Json => {
                let rows: Vec<_> = rows.map(|(name, tally)| json!({ "name": name.to_string(), "pairs": tally.to_json() })).collect();
                writeln!(
                    out,
                    "{:#}",
                    json!({ "functions": rows, "pairs": self.total(request).to_json() })
                )
                .ok()?;
            }
            _ => return None,
        }
        Some(out)
    }
}
