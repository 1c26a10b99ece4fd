//! The order in which functions are visited, and what is known of them beforehand.
//!
//! A caller waits for its callees, so each cycle must be cut somewhere, and the call at the cut cannot
//! be inlined. Cuts are made at calls of large functions where possible, which would stay anyway.

use clipo_analysis::BodySummary;
use clipo_ir::{FunctionAttribute, Module, Symbol};
use clipo_manager::{CallGraph, Condensation};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};

/// A function of more instructions than this is seldom inlined at several calls.
const LARGE: usize = 120;

pub(super) struct Order {
    /// One function each, with no cycles.
    pub(super) tasks: Condensation,
    /// How many calls or other references each function has. One from outside counts as several.
    uses: SecondaryMap<Symbol, u32>,
}

impl Order {
    pub(super) fn new(module: &Module, call_graph: &CallGraph) -> Self {
        let (uses, sizes) = count_uses_and_sizes(module);
        let sccs = call_graph.reference_sccs();
        let named = |function| {
            call_graph.callees(function).iter().chain(call_graph.references(function)).copied()
        };
        let mut rank = SecondaryMap::<Symbol, Option<u32>>::new();
        let mut next_rank = 0;
        let mut seen = EntitySet::new();
        for scc in sccs.iter() {
            let mut members = sccs.members(scc).to_vec();
            let is_likely = |callee: Symbol| {
                let is_forced =
                    module.symbols().has_attribute(callee, FunctionAttribute::AlwaysInline);
                (is_forced || sizes[callee] <= LARGE || uses[callee] == 1)
                    && module.symbols().is_exact(callee)
            };
            members.sort_by_key(|&member| !is_likely(member));
            let mut stack = Vec::new();
            for root in members {
                stack.extend(seen.insert(root).then(|| (root, named(root))));
                while let Some((function, callees)) = stack.last_mut() {
                    let is_new = |&callee: &Symbol| {
                        sccs.scc_of(callee) == Some(scc) && is_likely(callee) && seen.insert(callee)
                    };
                    if let Some(callee) = callees.find(is_new) {
                        stack.push((callee, named(callee)));
                    } else {
                        rank[*function] = Some(next_rank);
                        next_rank += 1;
                        stack.pop();
                    }
                }
            }
        }
        let rank = &rank;
        let earlier =
            |function| named(function).filter(move |&callee| rank[callee] < rank[function]);
        Self { tasks: Condensation::new(module.symbols().functions(), earlier), uses }
    }

    /// Whether `callee` is certainly finished when `caller` is visited.
    pub(super) fn waits_for(&self, caller: Symbol, callee: Symbol) -> bool {
        let tasks = self.tasks.scc_of(caller).zip(self.tasks.scc_of(callee));
        tasks
            .is_some_and(|(caller, callee)| self.tasks.below(caller).binary_search(&callee).is_ok())
    }

    /// Whether `function` is dead once its only call is inlined.
    pub(super) fn has_one_use(&self, function: Symbol) -> bool {
        self.uses[function] == 1
    }
}

fn count_uses_and_sizes(
    module: &Module,
) -> (SecondaryMap<Symbol, u32>, SecondaryMap<Symbol, usize>) {
    const SEVERAL: u32 = 2;
    let (mut uses, mut sizes) = (SecondaryMap::<Symbol, u32>::new(), SecondaryMap::new());
    let symbols = module.symbols();
    let relocated =
        symbols.data_objects().flat_map(|(_, data)| data.relocs()).map(|reloc| reloc.target);
    for symbol in symbols.functions().filter(|&it| symbols.is_visible_outside(it)).chain(relocated)
    {
        uses[symbol] = SEVERAL;
    }
    for (function, body) in module.bodies() {
        let named = BodySummary::of(body);
        sizes[function] = named.inst_count;
        named.callees.iter().for_each(|&callee| uses[callee] += 1);
        named.addresses.iter().for_each(|&symbol| uses[symbol] += SEVERAL);
    }
    (uses, sizes)
}
