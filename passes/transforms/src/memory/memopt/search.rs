//! Where the value that a load will read comes from.
//!
//! A search walks back from the load along every path, until each meets an access of the same address,
//! which *provides* the value. It fails at anything that may write there, and at the function's entry.
//! A path that passes a definition of the address's values leads on to the entry, so a search that
//! succeeds has compared addresses only as they stand at one moment.

use clipo_analysis::{Cfg, Edge, Effects};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Endianness, Function, Inst, Type, Value};
use smallvec::SmallVec;

use super::events::{Action, Memory, PlainAccess};

/// How many events and edges one search may pass.
const MAX_STEPS: usize = 256;

/// What the memory holds at some point.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Value(Value),
    /// What a new load on this edge will give.
    Loaded(Edge),
    /// A new parameter of this block.
    Merge(Block),
}

/// A load, by its place among the events.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub(super) block: Block,
    pub(super) index: usize,
    pub(super) load: &'a PlainAccess,
    /// The edges on which a new load may be put.
    pub(super) edges: &'a [Edge],
}

/// A block that needs a parameter, with its argument on each edge.
pub(super) type Merge = (Block, Vec<(Edge, Source)>);

/// The result of a search.
pub(super) struct Supply {
    pub(super) source: Source,
    /// The type of all the sources. Their low bits are the bytes in memory.
    pub(super) ty: Type,
    pub(super) merges: Vec<Merge>,
    /// The edges that need a new load.
    pub(super) edges: SmallVec<[Edge; 2]>,
    /// The events that the value must outlive.
    pub(super) passed: SmallVec<[Inst; 16]>,
    pub(super) crosses_call: bool,
    /// A loop or a recursion may run between a source and the load, here or in a callee.
    pub(super) crosses_loop: bool,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    /// The number of the last search that scanned the block from its end.
    search: u32,
    provided: Option<Value>,
    at_start: Option<Source>,
}

/// Storage that the searches in one function share, so that each costs only what it visits.
#[derive(Default)]
pub(super) struct Searcher {
    count: u32,
    marks: SecondaryMap<Block, Mark>,
    /// The blocks at whose start the value is needed.
    open: Vec<Block>,
}

struct Scanner<'a, 'v> {
    symbols: &'a Symbols,
    body: &'a Body,
    memory: &'a Memory<'v>,
    query: Query<'a>,
    steps: usize,
    passed: SmallVec<[Inst; 16]>,
    has_passed_call: bool,
    has_passed_loop: bool,
    has_passed_looping_call: bool,
    has_met_store: bool,
    ty: Option<Type>,
}

impl Searcher {
    pub(super) fn search(
        &mut self,
        symbols: &Symbols,
        body: &Body,
        memory: &Memory<'_>,
        cfg: &Cfg,
        query: Query<'_>,
    ) -> Option<Supply> {
        let mut scanner = Scanner {
            symbols,
            body,
            memory,
            query,
            steps: 0,
            passed: SmallVec::new(),
            has_passed_call: false,
            has_passed_loop: false,
            has_passed_looping_call: false,
            has_met_store: false,
            ty: None,
        };
        if let Some(value) = scanner.scan(query.block, query.index)? {
            return scanner.supply(Source::Value(value), Vec::new(), SmallVec::new());
        }
        self.count += 1;
        self.marks[query.block] = Mark::default();
        self.open.clear();
        self.open.push(query.block);
        let mut next = 0;
        let mut loading = SmallVec::new();
        while let Some(&block) = self.open.get(next) {
            next += 1;
            let edges = Some(cfg.preds(block)).filter(|edges| !edges.is_empty())?;
            for &edge in edges {
                scanner.step()?;
                scanner.has_passed_loop |= cfg.rank(edge.from) >= cfg.rank(block);
                if query.edges.contains(&edge) {
                    scanner.agree_on(body.func().dfg.value_type(query.load.value))?;
                    loading.push(edge);
                } else if self.marks[edge.from].search != self.count {
                    let provided = scanner.scan(edge.from, memory.events[edge.from].len())?;
                    self.marks[edge.from] = Mark { search: self.count, provided, at_start: None };
                    if provided.is_none() && edge.from != query.block {
                        self.open.push(edge.from);
                    }
                }
            }
        }
        let merges = self.place_merges(cfg, query.edges)?;
        scanner.supply(self.marks[query.block].at_start?, merges, loading)
    }

    fn source_on(&self, edge: Edge, loading: &[Edge]) -> Option<Source> {
        let mark = self.marks[edge.from];
        match loading.contains(&edge) {
            true => Some(Source::Loaded(edge)),
            false => mark.provided.map(Source::Value).or(mark.at_start),
        }
    }

    /// Gives a parameter to each open block whose edges disagree, assuming at first that none do.
    fn place_merges(&mut self, cfg: &Cfg, loading: &[Edge]) -> Option<Vec<Merge>> {
        self.open.sort_unstable_by_key(|&block| cfg.rank(block));
        let mut is_changed = true;
        while std::mem::take(&mut is_changed) {
            for &block in &self.open {
                let old = self.marks[block].at_start;
                let merge = Source::Merge(block);
                let sources = cfg.preds(block).iter().filter_map(|&e| self.source_on(e, loading));
                let new = sources.reduce(|a, b| if a == b { a } else { merge });
                if old != Some(merge) && new != old {
                    self.marks[block].at_start = new;
                    is_changed = true;
                }
            }
        }
        let is_merge = |&&block: &&Block| self.marks[block].at_start == Some(Source::Merge(block));
        let arguments = |&block: &Block| {
            let each = |&edge: &Edge| Some((edge, self.source_on(edge, loading)?));
            Some((block, cfg.preds(block).iter().map(each).collect::<Option<_>>()?))
        };
        self.open.iter().filter(is_merge).map(arguments).collect()
    }
}

impl Scanner<'_, '_> {
    fn supply(
        self,
        source: Source,
        merges: Vec<Merge>,
        edges: SmallVec<[Edge; 2]>,
    ) -> Option<Supply> {
        let (crosses_call, crosses_loop) = (self.has_passed_call, self.may_have_waited());
        let (ty, passed) = (self.ty?, self.passed);
        Some(Supply { source, ty, merges, edges, passed, crosses_call, crosses_loop })
    }

    fn step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps <= MAX_STEPS).then_some(())
    }

    /// Whether the program may have given another thread time to write. With no thread of its own,
    /// only a loop of this function, or a flag that it clears before a long call, shows that it waits.
    fn may_have_waited(&self) -> bool {
        self.has_passed_loop
            || self.has_passed_looping_call && (self.has_met_store || !self.memory.starts_no_thread)
    }

    fn agree_on(&mut self, ty: Type) -> Option<()> {
        (*self.ty.get_or_insert(ty) == ty).then_some(())
    }

    /// Walks back over the first `count` events of `block`. `None` ends the search, and `Some(None)`
    /// says that they leave the memory alone.
    fn scan(&mut self, block: Block, count: usize) -> Option<Option<Value>> {
        let func = self.body.func();
        let memory = self.memory;
        let load = self.query.load;
        let is_mutable = !load.at.address.is_readonly(self.symbols);
        for (index, event) in memory.events[block][..count].iter().enumerate().rev() {
            self.step()?;
            let may_write = match event.action {
                _ if (block, index) == (self.query.block, self.query.index) => false,
                Action::Load(mut other) | Action::Known(mut other) | Action::Store(mut other) => {
                    other.at.refresh(self.symbols, self.body);
                    if provides(func, self.symbols.target().endianness(), &other, load) {
                        self.agree_on(func.dfg.value_type(other.value))?;
                        self.has_met_store |= matches!(event.action, Action::Store(_));
                        return Some(Some(func.dfg.resolve_aliases(other.value)));
                    }
                    matches!(event.action, Action::Store(_))
                        && memory.aliasing.may_overlap(&load.at, &other.at)
                }
                Action::Call => {
                    self.has_passed_call = true;
                    self.has_passed_looping_call |= event.effects.contains(Effects::LOOPS);
                    // After an atomic in the callee, another thread's writes may show.
                    (event.synchronizes() && memory.is_shared(load))
                        || memory.aliasing.modref(event.inst, load.at.location).modifies
                }
                Action::Other => event.synchronizes(),
            };
            if may_write && is_mutable {
                return None;
            }
            self.passed.push(event.inst);
        }
        Some(None)
    }
}

/// Whether the value of `earlier` can be converted to that of `load` in registers.
fn provides(
    func: &Function,
    native: Endianness,
    earlier: &PlainAccess,
    load: &PlainAccess,
) -> bool {
    let order = load.at.flags.endianness(native);
    if earlier.at.address.distance_to(load.at.address) != Some(0)
        || earlier.at.flags.endianness(native) != order
    {
        return false;
    }
    let have = earlier.ty;
    let want = load.ty;
    if have.is_int() && want.is_int() {
        return have == want || (have.bytes() > want.bytes() && order == Endianness::Little);
    }
    let is_plain = |access: &PlainAccess| func.dfg.value_type(access.value) == access.ty;
    let is_castable = |ty: Type| !ty.is_vector() && matches!(ty.bytes(), 4 | 8);
    is_plain(earlier)
        && is_plain(load)
        && (have == want
            || (is_castable(have) && is_castable(want) && have.bytes() == want.bytes()))
}
