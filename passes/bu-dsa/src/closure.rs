//! Cloning callees into a graph and resolving its indirect calls, until nothing more follows.

use clipo_analysis::{StridedInterval, is_standalone, model_despite_signature, model_of};
use clipo_dsgraph::{
    AccessTypes, CallId, Cell, Embedding, Flags, Graph, IndirectCall, Interface, Join, Node,
};
use clipo_ir::{Symbol, Symbols};
use clipo_local_dsa::{Argument, ModelledCall, signatures_agree};
use cranelift_codegen::ir::AbiParam;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::incomplete::IncompleteNodes;
use crate::limits::{Limit, Rounds};
use crate::summary::Summary;

/// A call with more targets than this shares one clone of each with the graph's other such calls.
const FEW_TARGETS: usize = 4;
/// So does a call that this many resolved calls have brought in, which ends recursion through pointers.
const MAX_DEPTH: u8 = 3;
/// So does every call, once clones have added this many nodes for each that the code has, and some more.
const CLONED_PER_NODE: usize = 32;
const CLONED_ANYWAY: usize = 1 << 13;

/// How many copies of one indirect call a graph keeps apart, so that their number cannot multiply.
const MAX_COPIES: usize = 24;

/// One clone of a callee's summary.
#[derive(Clone, Debug)]
pub struct Instance {
    /// The callee.
    pub callee: Symbol,
    /// Each node of the summary that was cloned, with the cell that its origin became.
    pub images: Vec<(Node, Cell)>,
}

/// What some indirect calls were found to call, in one graph.
#[derive(Clone, Debug)]
pub struct Resolution {
    /// The instructions.
    pub sites: SmallVec<[CallId; 1]>,
    /// The known targets, in order.
    pub callees: Vec<Symbol>,
    /// There may be others, from outside.
    pub is_open: bool,
    /// Unknown code, a handler or a collector may run.
    pub runs_outside: bool,
    /// A target may set `errno`.
    pub sets_errno: bool,
    /// It is not the instructions that call the targets, but the library functions that they call.
    pub is_callback: bool,
}

/// A graph with its callees cloned in.
#[derive(Debug)]
pub struct Closed {
    /// The graph, which is tidy.
    pub graph: Graph,
    /// The clones.
    pub instances: Vec<Instance>,
    /// The indirect calls that were resolved here.
    pub resolutions: Vec<Resolution>,
    /// The bounds that were reached.
    pub limits: Vec<Limit>,
    pub(crate) direct_calls: usize,
}

/// An indirect call, and what has been done about it.
#[derive(Clone)]
struct Pending {
    call: IndirectCall,
    found: Resolution,
    depth: u8,
    is_abandoned: bool,
}

/// What a closure finds its callees in.
#[derive(Clone, Copy)]
pub(crate) struct Callees<'a> {
    pub(crate) symbols: &'a Symbols,
    pub(crate) summary_of: &'a dyn Fn(Symbol) -> &'a Summary,
}

#[derive(Clone)]
pub(crate) struct Closure {
    pub(crate) graph: Graph,
    pub(crate) joins: Vec<Join>,
    calls: Vec<Pending>,
    pub(crate) calls_unknown: bool,
    limits: Vec<Limit>,
    max_nodes: usize,
    rounds_of_calls: Rounds,
    rounds_of_sums: Rounds,
    /// The functions whose calls here all share one interface, with the clone unless they are members.
    merged: FxHashMap<Symbol, (Interface, Option<u32>)>,
    /// The copies of each indirect call.
    copies: FxHashMap<CallId, SmallVec<[IndirectCall; 1]>>,
    instances: Vec<Instance>,
    resolutions: Vec<Resolution>,
    direct_calls: usize,
    /// An indirect call goes to a member, whose effects cannot be told from those of the others.
    calls_member_indirectly: bool,
    embedding: Embedding,
}

impl Closure {
    pub(crate) fn new(graph: Graph) -> Self {
        Self {
            limits: Vec::new(),
            max_nodes: CLONED_ANYWAY + graph.capacity(),
            rounds_of_calls: Rounds::default(),
            rounds_of_sums: Rounds::default(),
            graph,
            joins: Vec::new(),
            calls: Vec::new(),
            calls_unknown: false,
            merged: FxHashMap::default(),
            copies: FxHashMap::default(),
            instances: Vec::new(),
            resolutions: Vec::new(),
            direct_calls: 0,
            calls_member_indirectly: false,
            embedding: Embedding::default(),
        }
    }

    /// Adds a graph with its loose ends, and gives the amount by which its node numbers grow.
    pub(crate) fn append(&mut self, graph: &Graph, joins: &[Join], calls: &[IndirectCall]) -> u32 {
        let base = self.graph.append(graph);
        self.max_nodes += CLONED_PER_NODE * graph.capacity();
        self.joins.extend(joins.iter().map(|join| join.map(|cell| cell.renumbered(base))));
        calls.iter().for_each(|call| self.add_call(call.map(|cell| cell.renumbered(base)), 0));
        base
    }

    /// Records that `limit` has made the answer coarser.
    pub(crate) fn reach(&mut self, limit: Limit) {
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }

    /// How much one round over the graph visits.
    pub(crate) fn size(&self) -> usize {
        self.graph.capacity() + self.graph.functions().len() + self.joins.len() + self.calls.len()
    }

    /// Says that the body of `function` is part of the graph.
    pub(crate) fn add_member(&mut self, function: Symbol, interface: Interface) {
        self.merged.insert(function, (interface, None));
    }

    /// Adds an indirect call, unless it can be one with a copy that has the same target.
    fn add_call(&mut self, call: IndirectCall, depth: u8) {
        let graph = &mut self.graph;
        let copies = self.copies.entry(call.sites[0]).or_default();
        let target = graph.root(call.target.node);
        let is_full = copies.len() >= MAX_COPIES;
        let is_alike = |copy: &&IndirectCall| {
            let has_cell = |cell: Option<Cell>| cell.is_some();
            (is_full || graph.root(copy.target.node) == target)
                && (&copy.sites, &copy.signature) == (&call.sites, &call.signature)
                && copy
                    .operands
                    .positions()
                    .map(has_cell)
                    .eq(call.operands.positions().map(has_cell))
        };
        if let Some(copy) = copies.iter().rfind(is_alike) {
            graph.unify(copy.target, call.target);
            return copy
                .operands
                .cells()
                .zip(call.operands.cells())
                .for_each(|(a, b)| graph.unify(a, b));
        }
        copies.push(call.clone());
        let found = Resolution {
            sites: SmallVec::new(),
            callees: Vec::new(),
            is_open: false,
            runs_outside: false,
            sets_errno: false,
            is_callback: call.signature.is_none(),
        };
        self.calls.push(Pending { call, found, depth, is_abandoned: false });
    }

    /// Adds a direct call, and gives the position of its clone unless the callee is a member.
    pub(crate) fn call_directly(
        &mut self,
        callees: Callees<'_>,
        callee: Symbol,
        operands: &Interface,
        fits: bool,
    ) -> Option<u32> {
        self.direct_calls += 1;
        self.max_nodes += CLONED_PER_NODE;
        self.call_function(callees, callee, operands, fits, 0)
    }

    /// Adds a call by unknown code.
    pub(crate) fn call_from_outside(&mut self, callees: Callees<'_>, function: Symbol) {
        let (interface, _) = self.clone_summary(callees, function, &Interface::default(), true, 0);
        interface
            .inputs
            .iter()
            .flatten()
            .for_each(|&cell| self.graph.mark(cell, Flags::FROM_OUTSIDE));
        interface.outputs.iter().flatten().for_each(|&cell| self.graph.mark(cell, Flags::ESCAPED));
    }

    fn call_function(
        &mut self,
        callees: Callees<'_>,
        callee: Symbol,
        operands: &Interface,
        fits: bool,
        depth: u8,
    ) -> Option<u32> {
        let is_member = matches!(self.merged.get(&callee), Some((_, None)));
        self.calls_member_indirectly |= is_member && depth != 0;
        let has_room = self.graph.capacity() < self.max_nodes;
        if !has_room {
            self.reach(Limit::Clones);
        }
        if fits && !is_member && depth <= MAX_DEPTH && has_room {
            let (_, instance) = self.clone_summary(callees, callee, operands, false, depth);
            if depth != 0 {
                self.mark_as_indirect(callees, instance);
            }
            return Some(instance);
        }
        if !self.merged.contains_key(&callee) {
            let (interface, instance) =
                self.clone_summary(callees, callee, &Interface::default(), true, depth);
            self.merged.insert(callee, (interface, Some(instance)));
            self.mark_as_indirect(callees, instance);
        }
        let (interface, instance) = &self.merged[&callee];
        if fits {
            let pairs = interface
                .inputs
                .iter()
                .zip(&operands.inputs)
                .chain(interface.outputs.iter().zip(&operands.outputs));
            pairs
                .filter_map(|(own, given)| own.zip(*given))
                .for_each(|(own, given)| self.graph.unify(own, given));
        } else {
            mix(&mut self.graph, interface.cells().chain(operands.cells()));
        }
        *instance
    }

    /// Records the effects of a clone as those of an indirect call, whose site may be in any callee.
    fn mark_as_indirect(&mut self, callees: Callees<'_>, instance: u32) {
        let Instance { callee, images } = &self.instances[instance as usize];
        let summary = &(callees.summary_of)(*callee).graph;
        for &(node, image) in images {
            self.graph.mark(image, summary.flags(node).done_indirectly());
        }
    }

    /// Clones what the parameters of `callee` reach, and the results that are given or, if `whole`, all.
    fn clone_summary(
        &mut self,
        callees: Callees<'_>,
        callee: Symbol,
        operands: &Interface,
        whole: bool,
        depth: u8,
    ) -> (Interface, u32) {
        let summary = (callees.summary_of)(callee);
        let graph = &mut self.graph;
        let embedding = &mut self.embedding;
        let own = summary.interface(callee);
        let mut interface = Interface::default();
        for (position, cell) in own.inputs.iter().enumerate() {
            let given = operands.inputs.get(position).copied().flatten();
            interface.inputs.push(cell.map(|cell| embedding.bind(graph, cell, given)));
        }
        for (position, cell) in own.outputs.iter().enumerate() {
            let given = operands.outputs.get(position).copied().flatten();
            let cell = cell.filter(|_| whole || given.is_some());
            interface.outputs.push(cell.map(|cell| embedding.bind(graph, cell, given)));
        }
        let mut image = |cell| embedding.bind(graph, cell, None);
        self.joins.extend(summary.loose_ends.joins.iter().map(|join| join.map(&mut image)));
        let calls: Vec<_> =
            summary.loose_ends.calls.iter().map(|call| call.map(&mut image)).collect();
        // The callee's frame is not the caller's.
        let images = embedding.finish(graph, &summary.graph, Flags::STACK);
        calls.into_iter().for_each(|call| self.add_call(call, depth));
        self.instances.push(Instance { callee, images });
        (interface, self.instances.len() as u32 - 1)
    }

    /// Settles all that does not depend on the open nodes, and says which those are.
    /// They are those that `roots` reach, and the shared ones. The globals graph has no roots.
    pub(crate) fn close(
        &mut self,
        callees: Callees<'_>,
        roots: Option<&[Cell]>,
    ) -> IncompleteNodes {
        loop {
            Join::settle(&mut self.joins, &mut self.graph);
            let open = roots.map_or_else(IncompleteNodes::default, |roots| {
                let calls = self.calls.iter().map(|pending| &pending.call).collect();
                IncompleteNodes::new(&self.graph, calls, &self.joins, roots.iter().copied())
            });
            let size = self.size();
            if self.limits.contains(&Limit::Calls) && self.abandon_calls(&open) {
                continue;
            }
            if self.resolve_calls(callees, &open) {
                if self.rounds_of_calls.run_out(size) {
                    self.reach(Limit::Calls);
                }
            } else if !self.assume_the_worst(callees, &open) {
                return open;
            } else if self.rounds_of_sums.run_out(size) && !self.joins.is_empty() {
                self.reach(Limit::Sums);
                Join::fire_all(std::mem::take(&mut self.joins), &mut self.graph);
            }
        }
    }

    /// Takes every call whose target is complete for one of unknown code, and says whether there were
    /// any. Its targets escape, so unknown code may call them, and none has to be followed from here.
    fn abandon_calls(&mut self, open: &IncompleteNodes) -> bool {
        let is_left = |&position: &usize| {
            let Pending { call, is_abandoned, .. } = &self.calls[position];
            !is_abandoned && !open.contains(&self.graph, call.target)
        };
        let left: Vec<_> = (0..self.calls.len()).filter(is_left).collect();
        for &position in &left {
            let pending = &mut self.calls[position];
            self.graph.mark(pending.call.target, Flags::FROM_OUTSIDE | Flags::ESCAPED);
            pending.is_abandoned = true;
            pending.found.is_open = true;
            self.call_unknown(position);
        }
        !left.is_empty()
    }

    /// Acts on what complete nodes turn out to lack, and says whether there was any such.
    fn assume_the_worst(&mut self, callees: Callees<'_>, open: &IncompleteNodes) -> bool {
        let graph = &self.graph;
        let is_complete = |cell: Cell| !open.contains(graph, cell);
        // A rival that is never set decides nothing. Nor does one in a sum of two sure addresses, such as
        // a midpoint is made from.
        let is_forced = |join: &mut Join| {
            let [from, rival] = [join.from, join.rival].map(|cell| graph.flags(cell.node));
            let is_tied = !from.can_be_outweighed()
                && graph.root(join.to.node) != graph.root(join.rival.node);
            let is_unset = !rival.intersects(Flags::OBJECT | Flags::NUMBER);
            from.contains(Flags::OBJECT)
                && is_complete(join.rival)
                && (is_unset || is_tied && is_complete(join.from))
        };
        let forced: Vec<_> = self.joins.extract_if(.., is_forced).collect();
        let accessed = graph.nodes().filter(|&node| graph.flags(node).intersects(Flags::ACCESSED));
        let used =
            accessed.map(Cell::from).chain(self.calls.iter().map(|pending| pending.call.target));
        // No address is known before a standalone program is loaded, so its constants are numbers. Only
        // one that can be nothing but an address is still taken for one.
        let has_host = !is_standalone(callees.symbols);
        let is_literal = |cell: &Cell| {
            let flags = graph.flags(cell.node);
            let may_be_address =
                flags.has_literal_address() || has_host && flags.may_hide_literal_address();
            may_be_address && !flags.contains(Flags::UNKNOWN) && is_complete(*cell)
        };
        // Code in data is unknown code: a symbol in a text section, or memory that was made executable.
        let may_run_data = |target: &Cell| {
            let flags = graph.flags(target.node);
            let is_code = flags.contains(Flags::GLOBAL) && !flags.contains(Flags::CODE)
                || flags.contains(Flags::ESCAPED)
                    && flags.intersects(Flags::GLOBAL | Flags::HEAP | Flags::STACK);
            is_code && !flags.contains(Flags::UNKNOWN) && is_complete(*target)
        };
        let targets = self.calls.iter().map(|pending| pending.call.target);
        let mut outside: Vec<_> =
            used.filter(is_literal).chain(targets.filter(may_run_data)).collect();
        // An import that is read or written is a host's variable, whatever function it is named like.
        let imports =
            graph.functions().iter().filter(|it| has_host && callees.symbols.is_import(it.1));
        outside.extend(imports.map(|&(node, _)| Cell::from(node)).filter(|&cell| {
            let flags = graph.flags(cell.node);
            flags.intersects(Flags::ACCESSED)
                && !flags.contains(Flags::UNKNOWN)
                && is_complete(cell)
        }));
        // What unknown code is lent, it may call. Such a node is folded, and what it holds has escaped.
        let is_lent = |node| {
            let flags = graph.flags(node);
            flags.contains(Flags::READ | Flags::FOLDED)
                && !flags.contains(Flags::ESCAPED)
                && graph
                    .fields(node)
                    .iter()
                    .any(|it| graph.flags(it.link.node).contains(Flags::ESCAPED))
        };
        let lent: Vec<_> =
            graph.functions().iter().map(|it| it.0).filter(|&it| is_lent(it)).collect();
        lent.iter().for_each(|&node| self.graph.mark(node.into(), Flags::ESCAPED));
        let has_forced = !forced.is_empty();
        Join::fire_all(forced, &mut self.graph);
        outside.iter().for_each(|&cell| self.graph.mark(cell, Flags::FROM_OUTSIDE));
        has_forced || !outside.is_empty() || !lent.is_empty()
    }

    /// Follows each call whose target is complete to its new callees, and says whether there were any.
    fn resolve_calls(&mut self, callees: Callees<'_>, open: &IncompleteNodes) -> bool {
        if self.calls.is_empty() || self.limits.contains(&Limit::Calls) {
            return false;
        }
        self.graph.sort_functions();
        if self.merge_calls(open) {
            return true;
        }
        let mut news = Vec::new();
        for (position, pending) in self.calls.iter().enumerate() {
            let target = self.graph.root(pending.call.target.node);
            let opens = !pending.found.is_open && self.graph.flags(target).contains(Flags::UNKNOWN);
            let targets = self.graph.functions_of(target);
            if !open.contains(&self.graph, pending.call.target)
                && (opens || targets.len() > pending.found.callees.len())
            {
                news.push((position, opens, targets.collect::<Vec<_>>()));
            }
        }
        let has_news = !news.is_empty();
        for (position, opens, targets) in news {
            let Pending { call, found, depth, .. } = &mut self.calls[position];
            let depth = if targets.len() > FEW_TARGETS { u8::MAX } else { depth.saturating_add(1) };
            let call = call.clone();
            let done = std::mem::replace(&mut found.callees, targets.clone());
            found.is_open |= opens;
            if opens {
                self.call_unknown(position);
            }
            for &callee in targets.iter().filter(|callee| done.binary_search(callee).is_err()) {
                self.follow(callees, position, &call, callee, depth);
            }
        }
        has_news
    }

    /// Makes one call of those with the same signature and the same large set of targets, and says
    /// whether there were any.
    fn merge_calls(&mut self, open: &IncompleteNodes) -> bool {
        let mut leaders = FxHashMap::default();
        let mut followers = Vec::new();
        for (position, Pending { call, .. }) in self.calls.iter().enumerate() {
            let target = self.graph.root(call.target.node);
            if self.graph.functions_of(target).len() > FEW_TARGETS
                && !open.contains(&self.graph, call.target)
            {
                let key = (target, call.signature.as_deref(), call.operands.inputs.len());
                let leader = *leaders.entry(key).or_insert(position);
                followers.extend((leader != position).then_some((leader, position)));
            }
        }
        for &(leader, follower) in followers.iter().rev() {
            let Pending { call, .. } = self.calls.swap_remove(follower);
            let Pending { call: kept, found, .. } = &mut self.calls[leader];
            kept.sites.extend(call.sites);
            let Interface { inputs, outputs } = &mut kept.operands;
            for (kept, cell) in inputs.iter_mut().chain(outputs).zip(call.operands.positions()) {
                match (*kept, cell) {
                    (Some(kept), Some(cell)) => self.graph.unify(kept, cell),
                    // The callees have not seen this cell yet.
                    (None, Some(_)) => {
                        (*kept, found.callees, found.is_open) = (cell, Vec::new(), false)
                    }
                    _ => {}
                }
            }
        }
        !followers.is_empty()
    }

    /// Lets the call at `position` go to unknown code.
    fn call_unknown(&mut self, position: usize) {
        let Pending { call, found, .. } = &mut self.calls[position];
        call.operands.call_outside(&mut self.graph);
        found.runs_outside = true;
        self.calls_unknown = true;
    }

    /// Adds one callee of `call`, which is the one at `position`.
    fn follow(
        &mut self,
        callees: Callees<'_>,
        position: usize,
        call: &IndirectCall,
        callee: Symbol,
        depth: u8,
    ) {
        let symbols = callees.symbols;
        if let Some(own) = symbols.signature(callee).filter(|_| symbols.is_exact(callee)) {
            let fits = match &call.signature {
                Some(signature) => signatures_agree(own, signature),
                None => {
                    let pointer = AbiParam::new(symbols.target().pointer_type());
                    own.params.len() == call.operands.inputs.len()
                        && own.params.iter().all(|&param| param == pointer)
                }
            };
            self.call_function(callees, callee, &call.operands, fits, depth);
            return;
        }
        let argument = |cell: Option<Cell>, ty, graph: &mut Graph| Argument {
            place: Some(cell.unwrap_or_else(|| graph.add_node(Flags::TORN)).into()),
            value: StridedInterval::ANY,
            may_carry: cell.is_some(),
            ty,
        };
        let signature = call.signature.as_deref().filter(|_| symbols.is_import(callee));
        let fitting = signature.and_then(|s| Some((model_of(symbols, callee, s)?, s)));
        let (model, args): (_, Vec<_>) = if let Some((model, signature)) = fitting {
            let args = call.operands.inputs.iter().zip(&signature.params);
            (model, args.map(|(&cell, p)| argument(cell, p.value_type, &mut self.graph)).collect())
        } else if let Some(model) = model_despite_signature(symbols, callee) {
            // It does what it always does, to whichever operands it finds. One more stands for the
            // variadic ones.
            let mixed = self.graph.add_node(Flags::empty());
            mix(&mut self.graph, call.operands.cells().chain([mixed]));
            let any = argument(Some(mixed), symbols.target().pointer_type(), &mut self.graph);
            (model, vec![any; model.arity() + 1])
        } else {
            return self.call_unknown(position);
        };
        let modelled = ModelledCall {
            sites: &call.sites,
            args: &args,
            results: &call.operands.outputs,
            format: None,
            is_written_first: false,
        };
        let mut callbacks = Vec::new();
        let site = modelled.apply(model, &mut self.graph, &mut callbacks);
        callbacks.into_iter().for_each(|callback| self.add_call(callback, depth));
        site.touches
            .iter()
            .for_each(|&(cell, effects)| self.graph.mark(cell, effects.done_indirectly()));
        let found = &mut self.calls[position].found;
        found.runs_outside |= site.runs_outside || site.runs_handlers;
        found.sets_errno |= site.sets_errno;
    }

    /// Records what was found of the calls, and gives those for which `is_live` says that there is more.
    pub(crate) fn take_calls(
        &mut self,
        is_live: impl Fn(&Graph, &IndirectCall) -> bool,
    ) -> Vec<IndirectCall> {
        let mut live = Vec::new();
        for Pending { call, found, .. } in std::mem::take(&mut self.calls) {
            if found.is_open || !found.callees.is_empty() {
                self.resolutions.push(Resolution { sites: call.sites.clone(), ..found });
            }
            live.extend(is_live(&self.graph, &call).then_some(call));
        }
        live
    }

    pub(crate) fn finish(mut self) -> Closed {
        self.take_calls(|_, _| false);
        if self.calls_member_indirectly {
            for node in self.graph.nodes().collect::<Vec<_>>() {
                self.graph.mark(node.into(), self.graph.flags(node).done_indirectly());
            }
        }
        self.graph.tidy();
        let Self { graph, instances, resolutions, limits, direct_calls, .. } = self;
        Closed { graph, instances, resolutions, limits, direct_calls }
    }
}

/// Assumes the worst of a call that does not fit its callee: any argument may land in any parameter
/// or result, whole or in part, and so may what a struct argument points to.
fn mix(graph: &mut Graph, mut cells: impl Iterator<Item = Cell>) {
    let Some(first) = cells.next() else { return };
    graph.mark(first, Flags::TORN | Flags::READ | Flags::READ_INDIRECTLY);
    graph.link(first, 1, AccessTypes::NONE, Some(first));
    cells.for_each(|cell| graph.unify(first, cell));
}
