//! Which of its front end's promises a run has broken.
//!
//! Tags, regions, `nonnull` and `dereferenceable` are held to the run directly. Any other promise is
//! broken if an answer that the run refutes is no longer given once that promise is withdrawn.

use std::fmt;

use clipo::ir::{Assumption, Attributes, Module, Position, Symbol};
use clipo::manager::PassManager;
use clipo::memory::Access;
use clipo::td_dsa::TdDsa;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::dsa::Answers;
use super::{Claim, SiteId, Trace};

/// A promise, and what showed it to be false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokenPromise {
    /// The promise, as in `tags int and float` or `noalias of parameter 0 of %f`.
    pub promise: String,
    /// The claim that the run refuted, with its places.
    pub evidence: String,
}

impl fmt::Display for BrokenPromise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken promise: {}, since {}", self.promise, self.evidence)
    }
}

type TakeBack = fn(&mut Attributes);

/// The attributes that only answers rest on, each with the way to take it back.
const ATTRIBUTES: [(&str, TakeBack); 3] = [
    ("readonly", |attributes| attributes.readonly = false),
    ("nocapture", |attributes| attributes.nocapture = false),
    ("noalias", |attributes| attributes.noalias = false),
];

impl Trace {
    /// The promises of `module`, which is the one that ran, that the run shows to be false.
    pub fn broken_promises(&self, module: &Module) -> Vec<BrokenPromise> {
        let report = |promise, claim: Claim| BrokenPromise {
            promise,
            evidence: claim.describe(self, module),
        };
        let direct = |&claim: &Claim| Some(report(self.plainly_breaks(module, claim)?, claim));
        let mut broken: Vec<_> = self.refuted.iter().filter_map(direct).collect();

        let wrong = self.made_of(module.clone(), &self.refuted);
        let mut blame = |promise: String, withdrawn: Module| {
            let still_made = self.made_of(withdrawn, &wrong);
            let gone = wrong.iter().find(|claim| !still_made.contains(claim));
            broken.extend(gone.map(|&claim| report(promise, claim)));
        };
        let symbols = module.symbols();
        for assumption in Assumption::all().filter(|&it| !wrong.is_empty() && symbols.assumes(it)) {
            let mut withdrawn = module.clone();
            withdrawn.edit().withdraw(assumption);
            blame(format!("assume {assumption}"), withdrawn);
        }
        // Each costs a run of the analysis, so only those near a wrong answer are tried.
        let mut suspects: Vec<Symbol> =
            symbols.iter().filter(|&it| symbols.is_import(it)).collect();
        suspects.extend(
            wrong.iter().flat_map(|claim| claim.sites()).map(|site| self.site(site).function),
        );
        suspects.sort_unstable();
        suspects.dedup();
        for function in suspects.into_iter().filter(|_| !wrong.is_empty()) {
            for &(position, all) in &symbols[function].attributes {
                for (name, take_back) in ATTRIBUTES {
                    let mut rest = all;
                    take_back(&mut rest);
                    if rest != all {
                        let mut withdrawn = module.clone();
                        withdrawn.edit().set_attributes(function, position, rest);
                        let place = match position {
                            Position::Param(index) => format!("parameter {index}"),
                            Position::Result(index) => format!("result {index}"),
                        };
                        blame(
                            format!("{name} of {place} of {}", symbols.name(function)),
                            withdrawn,
                        );
                    }
                }
            }
        }
        broken
    }

    /// Those of `claims` that `td-dsa` makes of `module`.
    fn made_of(&self, module: Module, claims: &[Claim]) -> Vec<Claim> {
        let mut manager = PassManager::new(module);
        let (analysis, module) = manager.analysis::<TdDsa>();
        let refined = analysis.refined(module);
        let answers = Answers::new(self, module, &refined);
        claims.iter().copied().filter(|&claim| answers.make(claim)).collect()
    }

    fn plainly_breaks(&self, module: &Module, claim: Claim) -> Option<String> {
        let sites = match claim {
            Claim::NonNull(_) | Claim::Dereferenceable(_) => return Some(claim.kind().into()),
            Claim::NoAliasAcrossLoops(a, b) => [a, b].map(|site| self.site(site)),
            _ => return None,
        };
        let body = module.body(sites[0].function)?;
        let accesses = [sites[0].inst?, sites[1].inst?];
        if let [Some(a), Some(b)] = accesses.map(|inst| body.type_tag(inst))
            && !a.may_alias(b)
        {
            return Some(format!("tags {a} and {b}"));
        }
        let [a, b] = accesses.map(|inst| Access::of(body.func(), inst)?.flags.alias_region());
        a.zip(b).filter(|(a, b)| a != b).map(|(a, b)| format!("regions {a} and {b}"))
    }

    /// Gives the accesses of `module` type tags that this run, if it was followed in full, bears out:
    /// those that ever share an object have one tag.
    pub fn add_true_tags(&self, module: &mut Module) {
        let index = |site: SiteId| site.as_u32() as usize;
        let mut groups = UnionFind::<usize>::new(self.sites.len());
        let mut first_in_data = FxHashMap::default();
        let mut seen = Vec::new();
        for &claim in &self.refuted {
            let (site, peer) = match claim {
                Claim::NeverApartBy(first, site, _) => (site, first),
                Claim::NeverInData(site, data, _) => {
                    (site, *first_in_data.entry(data).or_insert(site))
                }
                _ => continue,
            };
            groups.union(index(site), index(peer));
            seen.push(site);
        }
        let mut editor = module.edit();
        for id in seen.into_iter().filter(|site| !self.strays.contains(site)) {
            let site = self.site(id);
            let tag = format!("type{}", groups.find(index(id))).parse().expect("it is a name");
            editor.set_type_tag(site.function, site.inst.expect("it is an access"), tag);
        }
    }
}
