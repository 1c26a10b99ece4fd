//! What a campaign does with one seed. It runs in a worker process, which may crash or hang.

use std::collections::BTreeSet;

use clipo::ir::Module;
use clipo::manager::{PassKind, PassManager, Pipeline, Settings};
use clipo::profile::{Profile, ProfileUse};
use clipo::td_dsa::TdDsa;
use cranelift_codegen::data_value::DataValue;
use rayon::ThreadPoolBuilder;

use crate::campaign::{Campaign, Event, Job};
use crate::checker::Trace;
use crate::generate::Program;
use crate::machine::{Fallible, Machine};
use crate::training::{profile_of, train};

/// A random order of all the passes, some with options and some twice, so that each meets
/// analyses that are fresh, kept by hooks, or off.
pub fn random_pipeline(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(!seed);
    let mut steps = Vec::new();
    for pass in clipo::registry().passes().filter(|pass| pass.kind != PassKind::Pipeline) {
        for _ in 0..rng.usize(..5).div_ceil(3).max(1) {
            let option = rng.choice(pass.options).filter(|_| rng.u8(..6) == 0);
            let number = format!("={}", 1 << rng.u8(..9));
            steps.push(match option {
                Some(option) => format!("{}<{}>", pass.name, option.replace("=N", &number)),
                None => pass.name.to_owned(),
            });
        }
    }
    rng.shuffle(&mut steps);
    if rng.bool() {
        steps.insert(0, "td-dsa".to_owned());
    }
    steps.join(",")
}

/// The pipelines that a campaign's word stands for at `seed`.
fn expand(word: &str, seed: u64) -> Vec<String> {
    let analysis = if seed.is_multiple_of(3) { "" } else { "td-dsa," };
    match word {
        "random" => vec![random_pipeline(seed)],
        "each" => (clipo::registry().passes())
            .filter(|pass| pass.kind == PassKind::Transform)
            .map(|pass| format!("{analysis}{}", pass.name))
            .collect(),
        _ => vec![word.to_owned()],
    }
}

pub(crate) struct Trial<'a> {
    pub(crate) campaign: &'a Campaign,
    pub(crate) machine: &'a Machine,
    pub(crate) seed: u64,
    pub(crate) tell: &'a dyn Fn(Event),
}

impl Trial<'_> {
    pub(crate) fn run(&self) -> Fallible<()> {
        self.enter("");
        let program = self.campaign.source.program(self.seed);
        let module = Module::parse(&format!("seed-{}.clif", self.seed), &program.module)?;
        (self.tell)(Event::Count("programs".into(), 1));
        (self.tell)(Event::Count("instructions".into(), module.inst_count() as u64));
        let (expected, bounds) = match self.campaign.source.device {
            true => {
                self.machine.bounds(&module).map(|(results, bounds)| (results, Some(bounds)))?
            }
            false => (self.machine.checksums(&module, &program.outside)?, None),
        };
        if let Some(bounds) = &bounds {
            (self.tell)(Event::Count("accesses".into(), bounds.most.len() as u64));
        }
        let mut texts = BTreeSet::from([module.to_text()]);

        for pipeline in self.campaign.pipelines.iter().flat_map(|word| expand(word, self.seed)) {
            self.enter(&pipeline);
            let verdict = self.optimize(&module, &pipeline).and_then(|mut manager| {
                self.count_rewrites(&manager);
                let text = manager.module().to_text();
                match self.campaign.job {
                    Job::Compare if texts.insert(text.clone()) => {
                        let output = Module::parse("output", &text)?;
                        let found = match &bounds {
                            Some(bounds) => {
                                let run = self.machine.watch(&output)?;
                                bounds.check(&run.accesses).map(|()| run.results)?
                            }
                            None => self.machine.checksums(&output, &program.outside)?,
                        };
                        let complaint = || format!("it gives {found:?}, not {expected:?}").into();
                        (found == expected).then_some(()).ok_or_else(complaint)
                    }
                    Job::Compare => Ok(()),
                    Job::Check => self.check(&mut manager, &program, &expected),
                    Job::Threads => self.compare_threads(&module, &pipeline, &text),
                }
            });
            if let Err(cause) = verdict {
                (self.tell)(Event::Fail(cause.to_string()));
            }
        }
        Ok(())
    }

    fn enter(&self, pipeline: &str) {
        (self.tell)(Event::Enter(self.seed, pipeline.into()));
    }

    fn optimize(&self, module: &Module, pipeline: &str) -> Fallible<PassManager> {
        let mut settings = Settings::default();
        settings.verify_each = true;
        settings.verify_analyses = self.seed.is_multiple_of(4);
        settings.bisect_limit = self.campaign.limit;
        let mut manager = PassManager::with_settings(module.clone(), settings);
        let (profile, passes) = pipeline.split_once(':').unzip();
        let mut pipeline = Pipeline::parse(passes.unwrap_or(pipeline), &clipo::registry())?;
        if let Some(kind) = profile {
            pipeline.prepend(ProfileUse::NAME, ProfileUse(self.profile(module, kind)?));
        }
        manager.run(&pipeline)?;
        Ok(manager)
    }

    fn profile(&self, module: &Module, kind: &str) -> Fallible<Profile> {
        if self.campaign.source.device {
            return Err("a program that drives a device cannot be trained".into());
        }
        let outside = self.campaign.source.program(self.seed).outside;
        let (results, counters) = train(module, &outside)?;
        if results != Machine::Jit.checksums(module, &outside)? {
            return Err("counting changes the results".into());
        }
        profile_of(kind, counters, self.seed)
    }

    /// Counts each pass that changed the module, and each kind of rewrite, once.
    fn count_rewrites(&self, manager: &PassManager) {
        let mut names = BTreeSet::new();
        for pass in manager.stats().passes.into_iter().filter(|pass| pass.changed > 0) {
            names.insert(pass.name.to_owned());
            let fired = pass.counters.iter().filter(|&&(_, count)| count > 0);
            names.extend(fired.map(|(counter, _)| format!("{}: {counter}", pass.name)));
        }
        names.into_iter().for_each(|name| (self.tell)(Event::Count(name, 1)));
    }

    fn check(
        &self,
        manager: &mut PassManager,
        program: &Program,
        expected: &[DataValue],
    ) -> Fallible<()> {
        let (analysis, module) = manager.analysis::<TdDsa>();
        let trace = Trace::of_generated(module, &program.outside)?;
        (self.tell)(Event::Count("accesses".into(), trace.accesses));
        for (kind, count) in trace.census() {
            (self.tell)(Event::Count(format!("refuted: {kind}"), count));
        }
        if let Some(&stray) = trace.strays.first() {
            return Err(
                format!("no live object is at {}", trace.site(stray).describe(module)).into()
            );
        }
        // Probes move every slot and data object, so this also shows that addresses do not matter.
        if trace.results != expected {
            return Err(
                format!("with probes it gives {:?}, not {expected:?}", trace.results).into()
            );
        }
        let wrong = trace.judge_dsa(module, analysis);
        wrong.first().map_or(Ok(()), |first| Err(format!("({} wrong) {first}", wrong.len()).into()))
    }

    fn compare_threads(&self, module: &Module, pipeline: &str, expected: &str) -> Fallible<()> {
        let Self { campaign, machine, seed, .. } = *self;
        for threads in [2, 7] {
            let text = ThreadPoolBuilder::new().num_threads(threads).build()?.install(|| {
                let manager =
                    Trial { campaign, machine, seed, tell: &drop }.optimize(module, pipeline);
                manager.map(|manager| manager.module().to_text()).map_err(|e| e.to_string())
            })?;
            if text != expected {
                return Err(format!("the output differs at 1 and {threads} threads").into());
            }
        }
        Ok(())
    }
}
