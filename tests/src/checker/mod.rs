//! The execution checker: runs a program, and holds an analysis to what happened.
//!
//! The module gets a probe at each access, call, loop header, entry and return, and runs natively.
//! The tracer follows activations and the lives of objects, and collects each [`Claim`] that the run
//! *refutes*. Nothing up to there knows of any analysis. Only then is an analysis asked whether it
//! makes one of those claims.
//!
//! Every refutation is real. To keep the cost of an access bounded, the tracer compares it with a
//! limited number of earlier ones, so a long run may leave some true refutations out.

mod claim;
mod dsa;
mod library;
mod probes;
mod promises;
mod sampler;
mod shadow;
mod tracer;

use std::collections::BTreeMap;
use std::ffi::CString;

use clipo::ir::{Module, Name};
use clipo::td_dsa::TdDsa;
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;

pub use claim::{Claim, Site, SiteId, Touch};
pub use promises::BrokenPromise;
pub use sampler::Coverage;

use crate::exceptions;
use crate::machine::{Fallible, call_main, link};
use probes::{PROBE, Sites};
use tracer::Tracer;

/// What one run of a module showed.
#[derive(Debug)]
pub struct Trace {
    sites: Sites,
    refuted: Vec<Claim>,
    /// How many loads, stores and atomics ran.
    pub accesses: u64,
    /// How many of them were followed.
    pub followed: u64,
    /// Accesses to no live object of the program. Only memory of the C library explains one.
    pub strays: Vec<SiteId>,
    /// What `%main` returned.
    pub results: Vec<DataValue>,
}

impl Trace {
    /// Runs a module whose `%main` is like a generated one, with its imports defined in `outside`.
    pub fn of_generated(module: &Module, outside: &str) -> Fallible<Self> {
        Self::record(module, outside, Coverage::Full, |module, jit| {
            call_main(module, jit, library::return_to_host)
        })
    }

    /// Runs a C program with one argument. What it prints goes to this process's standard output.
    pub fn of_command(module: &Module, argument: &str, coverage: Coverage) -> Fallible<Self> {
        let words = [CString::new("program")?, CString::new(argument)?];
        let argv = [words[0].as_ptr(), words[1].as_ptr(), std::ptr::null()];
        Self::record(module, "", coverage, |module, jit| {
            let main = module.symbols().find(&Name::text("main")).ok_or("there is no %main")?;
            Ok(jit.call(main, &[DataValue::I32(2), DataValue::I64(argv.as_ptr() as i64)])?)
        })
    }

    fn record(
        module: &Module,
        outside: &str,
        coverage: Coverage,
        run: impl FnOnce(&Module, &mut Jit<'_>) -> Fallible<Vec<DataValue>>,
    ) -> Fallible<Self> {
        let mut probed = link(module, outside)?;
        let (sites, table) = probes::insert(&mut probed, module.symbols());
        exceptions::lower(&mut probed, &[PROBE, "_setjmp"]);
        let mut jit = Jit::with_imports(&probed, &library::imports())?;
        let addresses = library::read_table(&jit, &table);
        let tracer = Tracer::new(sites, module.symbols(), probed.symbols(), &addresses, coverage);
        let (tracer, results) = library::while_tracing(tracer, || run(&probed, &mut jit));
        Ok(Self { results: results?, ..tracer.finish() })
    }

    /// The claims that the run refuted, in a fixed order.
    pub fn refuted(&self) -> &[Claim] {
        &self.refuted
    }

    /// The instruction or value that `site` stands for.
    pub fn site(&self, site: SiteId) -> &Site {
        &self.sites[site]
    }

    /// How many claims of each kind the run refuted.
    pub fn census(&self) -> BTreeMap<&'static str, u64> {
        let mut census = BTreeMap::new();
        self.refuted.iter().for_each(|claim| *census.entry(claim.kind()).or_default() += 1);
        census
    }

    /// The refuted claims that an analysis `makes`, in words.
    pub fn judge(&self, module: &Module, mut makes: impl FnMut(Claim) -> bool) -> Vec<String> {
        let wrong = self.refuted.iter().filter(|&&claim| makes(claim));
        wrong.map(|claim| claim.describe(self, module)).collect()
    }

    /// The refuted claims that `analysis` makes of `module`, in words.
    pub fn judge_dsa(&self, module: &Module, analysis: &TdDsa) -> Vec<String> {
        let refined = analysis.refined(module);
        let answers = dsa::Answers::new(self, module, &refined);
        self.judge(module, |claim| answers.make(claim))
    }
}
