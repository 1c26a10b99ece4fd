//! What an answer of `td-dsa` costs after an edit to one function, against computing it from scratch.

use std::fmt;
use std::time::{Duration, Instant};

use clipo::ir::{DataObject, Linkage, Module, Name, Symbol};
use clipo::manager::{CallGraph, PassManager};
use clipo::td_dsa::TdDsa;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    ExternalName, Function, GlobalValueData, InstBuilder, MemFlagsData, StackSlotData,
    StackSlotKind, Type,
};

/// A data object that only the edits use.
const COUNTER: &str = "edited_counter";

/// How far the effect of an edit reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A new constant: the local graph is the same.
    Code,
    /// A store to a new stack slot: the local graph differs, but callers see the same summary.
    LocalGraph,
    /// A store to a global that nothing else touches: the summary differs.
    Summary,
}

/// Where the edited functions are in the graph of direct calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// Outside the largest SCC.
    Outside,
    /// Inside it.
    Inside,
}

/// A module whose `td-dsa` result is up to date.
#[derive(Debug)]
pub struct Session {
    manager: PassManager,
    outside: Vec<Symbol>,
    inside: Vec<Symbol>,
}

impl Session {
    /// Analyses `module`, and picks up to `sample` evenly spaced functions at each site.
    pub fn new(mut module: Module, sample: usize) -> Self {
        let mut editor = module.edit();
        let counter = editor.declare(Name::text(COUNTER));
        editor.define_data(counter, DataObject::zeroed(8, 8));
        editor.set_linkage(counter, Linkage::Local);

        let mut manager = PassManager::new(module);
        let (graph, module) = manager.analysis::<CallGraph>();
        let sccs = graph.call_sccs();
        let largest = sccs.iter().max_by_key(|&scc| sccs.members(scc).len());
        let (inside, outside): (Vec<_>, Vec<_>) =
            module.symbols().functions().partition(|&function| sccs.scc_of(function) == largest);
        let [inside, outside] = [inside, outside].map(|functions| {
            let count = sample.min(functions.len());
            (0..count).map(|nth| functions[nth * functions.len() / count]).collect()
        });
        manager.exact_analysis::<TdDsa>();
        Self { manager, outside, inside }
    }

    /// Every kind of edit at every site that has functions.
    pub fn cases(&self) -> Vec<(Change, Site)> {
        let sites = [Site::Outside, Site::Inside].into_iter();
        (sites.filter(|&site| !self.functions(site).is_empty()))
            .flat_map(|site| [Change::Code, Change::LocalGraph, Change::Summary].map(|c| (c, site)))
            .collect()
    }

    /// The time of `td-dsa` with nothing cached.
    pub fn time_from_scratch(&self) -> Duration {
        let mut manager = PassManager::new(self.manager.module().clone());
        let start = Instant::now();
        manager.exact_analysis::<TdDsa>();
        start.elapsed()
    }

    /// The median, over the functions of `site`, of the time to replace one and be ready to answer
    /// alias queries on it.
    pub fn median_time(&mut self, change: Change, site: Site) -> Duration {
        let pointer = self.manager.module().symbols().target().pointer_type();
        let mut times = Vec::new();
        for function in self.functions(site).to_vec() {
            let body = self.manager.module().body(function).expect("it is a defined function");
            let original = body.func().clone();
            times.push(self.replace(function, change.apply(original.clone(), pointer)));
            self.replace(function, original);
        }
        times.sort_unstable();
        times.get(times.len() / 2).copied().unwrap_or_default()
    }

    fn functions(&self, site: Site) -> &[Symbol] {
        match site {
            Site::Outside => &self.outside,
            Site::Inside => &self.inside,
        }
    }

    fn replace(&mut self, function: Symbol, func: Function) -> Duration {
        let start = Instant::now();
        self.manager.edit(|editor| editor.define_function(function, func));
        let (analysis, module) = self.manager.exact_analysis::<TdDsa>();
        let body = module.body(function).expect("it is a defined function");
        std::hint::black_box(analysis.function(module.symbols(), function, body));
        start.elapsed()
    }
}

impl Change {
    /// `func` with this change at its start.
    pub fn apply(self, mut func: Function, pointer: Type) -> Function {
        let entry = func.layout.entry_block().expect("a defined function has a block");
        let mut cursor = FuncCursor::new(&mut func).at_first_insertion_point(entry);
        let one = cursor.ins().iconst(pointer, 1);
        let address = match self {
            Self::Code => return func,
            Self::LocalGraph => {
                let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3);
                let slot = cursor.func.create_sized_stack_slot(slot);
                cursor.ins().stack_addr(pointer, slot, 0)
            }
            Self::Summary => {
                let name = ExternalName::testcase(COUNTER);
                let data =
                    GlobalValueData::Symbol { name, offset: 0.into(), colocated: true, tls: false };
                let counter = cursor.func.create_global_value(data);
                cursor.ins().symbol_value(pointer, counter)
            }
        };
        cursor.ins().store(MemFlagsData::trusted(), one, address, 0);
        func
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Code => "same local graph",
            Self::LocalGraph => "same summary",
            Self::Summary => "new summary",
        })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Outside => "outside the largest SCC",
            Self::Inside => "inside the largest SCC",
        })
    }
}
