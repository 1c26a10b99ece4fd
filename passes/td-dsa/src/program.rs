//! The finished analysis, and one function's part of it.

use std::sync::{Arc, OnceLock};

use clipo_analysis::{Base, Pointer, StridedInterval};
use clipo_bu_dsa::{Graphs, Member, SccGraph};
use clipo_dsgraph::{Cell, Flags, Graph, Label, Node};
use clipo_ir::{Body, Symbol};
use clipo_local_dsa::{Ancestry, LocalGraph};
use clipo_manager::{Context, Scc};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Value;

use crate::bounds::ParameterBounds;
use crate::callers::{CallerFacts, TopDown};
use crate::effects::Effects;
use crate::target::{Region, Target};
use crate::visibility::possible_handlers;

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) graphs: Arc<Graphs>,
    top_down: TopDown,
    effects: OnceLock<Effects>,
    pub(crate) bounds: ParameterBounds,
    pub(crate) callbacks: EntitySet<Symbol>,
    /// The functions whose bodies the linker may replace.
    pub(crate) replaceable: EntitySet<Symbol>,
    /// Unknown code may call something other than `main`, and so from two threads or a signal handler.
    pub(crate) is_reentered: bool,
    pub(crate) handlers: Vec<Symbol>,
    address_taken: OnceLock<Arc<[Symbol]>>,
}

/// One analysed function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope<'a> {
    pub(crate) program: &'a Program,
    pub(crate) scc: Scc,
    pub(crate) member: &'a Member,
    pub(crate) local: &'a LocalGraph,
}

impl Program {
    /// With `is_lazy`, what most questions do not need waits for one that does.
    pub(crate) fn new(cx: &Context<'_>, graphs: Arc<Graphs>, is_lazy: bool) -> Self {
        let top_down = TopDown::new(&graphs);
        let effects = OnceLock::new();
        let find_bounds = || ParameterBounds::new(cx, &graphs);
        let bounds = if is_lazy {
            find_bounds()
        } else {
            let rest = || {
                effects.get_or_init(|| Effects::new(&graphs));
                find_bounds()
            };
            cx.join(|| top_down.finish(cx, &graphs), rest).1
        };
        let mut callbacks = EntitySet::new();
        for found in graphs.resolutions().filter(|found| found.is_callback) {
            callbacks.extend(found.callees.iter().copied());
        }
        let symbols = cx.symbols();
        let mut replaceable = EntitySet::new();
        replaceable.extend(symbols.functions().filter(|&function| !symbols.is_exact(function)));
        let is_entry = |&function: &Symbol| graphs.globals.entry_points.contains(function);
        let is_reentered = symbols.functions().filter(is_entry).any(|f| !symbols.is_main(f));
        Self {
            handlers: possible_handlers(symbols, &graphs),
            graphs,
            top_down,
            effects,
            bounds,
            callbacks,
            replaceable,
            is_reentered,
            address_taken: OnceLock::new(),
        }
    }

    pub(crate) fn effects(&self) -> &Effects {
        self.effects.get_or_init(|| Effects::new(&self.graphs))
    }

    pub(crate) fn globals(&self) -> &Graph {
        &self.graphs.globals.closed.graph
    }

    /// Every function that some node has, in order.
    pub(crate) fn address_taken(&self) -> &Arc<[Symbol]> {
        self.address_taken.get_or_init(|| {
            let held = self.graphs.closed().flat_map(|closed| closed.graph.functions());
            let mut all = EntitySet::new();
            all.extend(held.map(|&(_, function)| function));
            all.iter().collect()
        })
    }

    pub(crate) fn scope(&self, function: Symbol) -> Option<Scope<'_>> {
        let scc = self.graphs.sccs.condensation().scc_of(function)?;
        let member = self.graphs.sccs[scc].member(function);
        let local = self.graphs.locals.get(function)?;
        Some(Scope { program: self, scc, member, local })
    }

    /// The start of a data object in the globals graph.
    pub(crate) fn data_cell(&self, data: Symbol) -> Option<Cell> {
        Some(self.globals().resolve(self.globals().labelled(Label::Data(data))?))
    }

    pub(crate) fn data_target(&self, data: Symbol) -> Option<Target<'_>> {
        Some(Target::global(self.globals(), self.data_cell(data)?))
    }
}

/// Where a value's facts are kept.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Anchor {
    Local(Cell),
    Global(Cell),
}

impl<'a> Scope<'a> {
    pub(crate) fn graph(&self) -> &'a SccGraph {
        &self.program.graphs.sccs[self.scc]
    }

    pub(crate) fn facts(&self) -> &'a CallerFacts {
        self.program.top_down.facts(&self.program.graphs, self.scc)
    }

    /// The target for a cell of the SCC's graph.
    pub(crate) fn target(&self, cell: Cell) -> Target<'a> {
        self.facts().target(&self.program.graphs, self.scc, cell)
    }

    /// The target for a cell of the function's local graph.
    pub(crate) fn local_target(&self, cell: Cell) -> Target<'a> {
        self.target(cell.renumbered(self.member.base))
    }

    pub(crate) fn value_target(&self, value: Value) -> Option<Target<'a>> {
        self.local.place(value).map(|place| self.local_target(place.cell).plus(place.spread))
    }

    pub(crate) fn anchored(&self, anchor: Anchor) -> Target<'a> {
        match anchor {
            Anchor::Local(cell) => self.local_target(cell),
            Anchor::Global(cell) => Target::global(self.program.globals(), cell),
        }
    }

    /// The cell of `value` in `body`, which may have been rewritten, and the distances from it. A value
    /// without a cell is still placed if it is a constant distance from something that has one.
    pub(crate) fn locate(
        &self,
        ancestry: &Ancestry,
        function: Symbol,
        body: &Body,
        value: Value,
    ) -> Option<(Anchor, StridedInterval)> {
        self.locate_copy(ancestry, |value| ancestry.value(function, value), body, value)
    }

    /// The same, where `original` gives the value that the graphs know in place of a copy.
    pub(crate) fn locate_copy(
        &self,
        ancestry: &Ancestry,
        original: impl Fn(Value) -> Value,
        body: &Body,
        value: Value,
    ) -> Option<(Anchor, StridedInterval)> {
        let known = |value| {
            let place = self.local.place(original(value))?;
            Some((Anchor::Local(place.cell), place.spread))
        };
        known(value).or_else(|| {
            let Pointer { base, offset } = Pointer::of(body, value);
            let (anchor, spread) = match base {
                Base::Value(base) => known(base)?,
                // A rewrite may have renumbered the slots since the graph was made.
                Base::Slot(_) => return None,
                Base::Symbol(data) => (
                    Anchor::Global(self.program.data_cell(ancestry.symbol(data)?)?),
                    StridedInterval::ZERO,
                ),
            };
            Some((anchor, spread.plus(StridedInterval::constant(offset))))
        })
    }

    /// The functions of `target` that are not those of its homes.
    fn own_functions(&self, target: &Target<'_>) -> impl Iterator<Item = Symbol> + use<'a> {
        let place = match target.region {
            Region::Private(node) => Some((&self.graph().closed.graph, node)),
            Region::Passed(node) => Some((&self.facts().passed, node)),
            Region::Global(_) => None,
        };
        place.into_iter().flat_map(|(graph, node)| graph.functions_of(node))
    }

    /// The node of the globals graph whose functions are exactly those of `target`, if there is one.
    pub(crate) fn only_home_of_functions(&self, target: &Target<'_>) -> Option<Node> {
        match target.homes.cells().filter(|_| !target.flags.contains(Flags::ANY_CODE))? {
            [home] if self.own_functions(target).next().is_none() => Some(home.node),
            _ => None,
        }
    }

    /// The functions that `target` may be, in order.
    pub(crate) fn functions(&self, target: &Target<'_>) -> Vec<Symbol> {
        if !target.flags.contains(Flags::CODE) {
            return Vec::new();
        }
        if target.flags.contains(Flags::ANY_CODE) {
            return self.program.address_taken().to_vec();
        }
        let globals = self.program.globals();
        let mut functions: Vec<_> = self.own_functions(target).collect();
        match target.homes.cells() {
            Some(homes) => {
                functions.extend(homes.iter().flat_map(|home| globals.functions_of(home.node)))
            }
            None => functions.extend(globals.functions().iter().map(|&(_, function)| function)),
        }
        functions.sort_unstable();
        functions.dedup();
        functions
    }
}
