//! What functions do to shared and outside memory, with all that they call.
//!
//! What a callee does to nodes of its summary is on the clone at the call. What it does to shared and
//! outside memory is a [`Footprint`], closed here over the resolved call graph.

use std::ops::BitOrAssign;
use std::sync::OnceLock;

use clipo_bu_dsa::Graphs;
use clipo_dsgraph::{CallId, Cell, Flags, Node};
use clipo_ir::Symbol;
use clipo_local_dsa::CallSite;
use clipo_manager::{Condensation, Scc};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::target::Target;

const KINDS: [Flags; 3] = [Flags::READ, Flags::MODIFIED, Flags::FREED];
/// The bit for an access through a value from outside.
pub(crate) const UNKNOWN_BIT: u16 = 0;
/// The bit for an access to any memory that such a value may point to.
pub(crate) const EXPOSED_BIT: u16 = 1;
/// The bits for nodes that something writes, and for those that are only read.
const WRITTEN_BITS: std::ops::Range<u16> = 2..256;
const READ_ONLY_BITS: std::ops::Range<u16> = 256..384;

/// Which nodes of the globals graph are read, written and freed. Its size is fixed, so in a large
/// program several nodes share a bit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) bits: [[u64; 6]; 3],
    /// There are indirect calls, whose effects on their arguments are not among the bits.
    pub(crate) calls_indirectly: bool,
    /// It may set `errno` if memory runs out, which is no reason to keep the call.
    pub(crate) sets_errno: bool,
}

impl Footprint {
    pub(crate) const EVERYTHING: Self =
        Self { bits: [[u64::MAX; 6]; 3], calls_indirectly: true, sets_errno: true };

    fn set(&mut self, bit: u16, effects: Flags) {
        for (bits, kind) in self.bits.iter_mut().zip(KINDS) {
            bits[usize::from(bit / 64)] |= u64::from(effects.contains(kind)) << (bit % 64);
        }
    }

    fn kinds(&self, is_hit: impl Fn(&[u64; 6]) -> bool) -> Flags {
        self.bits.iter().zip(KINDS).filter(|(bits, _)| is_hit(bits)).map(|(_, kind)| kind).collect()
    }

    pub(crate) fn get(&self, bit: u16) -> Flags {
        self.kinds(|bits| bits[usize::from(bit / 64)] >> (bit % 64) & 1 == 1)
    }

    pub(crate) fn any(&self) -> Flags {
        self.kinds(|bits| *bits != [0; 6])
    }
}

impl BitOrAssign<&Self> for Footprint {
    fn bitor_assign(&mut self, other: &Self) {
        let words = self.bits.as_flattened_mut().iter_mut().zip(other.bits.as_flattened());
        words.for_each(|(own, other)| *own |= other);
        self.calls_indirectly |= other.calls_indirectly;
        self.sets_errno |= other.sets_errno;
    }
}

/// What each SCC, each indirect call and unknown code may do, with all that they call.
#[derive(Debug)]
pub(crate) struct Effects {
    /// 0 for a node that nothing accesses.
    bit_of: SecondaryMap<Node, u16>,
    /// For each SCC in order, then for unknown code, then for each resolution.
    pub(crate) footprints: Vec<Footprint>,
    pub(crate) indirect: FxHashMap<CallId, Vec<u32>>,
    /// What the targets of indirect calls do to exposed memory through their arguments.
    pub(crate) behind_indirect_calls: Footprint,
    /// What each SCC does through its parameters, given its callers.
    pub(crate) through_parameters: Vec<OnceLock<(Footprint, Flags)>>,
}

impl Effects {
    pub(crate) fn new(graphs: &Graphs) -> Self {
        let sccs = graphs.sccs.condensation();
        let globals = &graphs.globals.closed.graph;
        let mut this = Self {
            bit_of: SecondaryMap::new(),
            footprints: Vec::new(),
            indirect: FxHashMap::default(),
            behind_indirect_calls: Footprint::default(),
            through_parameters: sccs.iter().map(|_| OnceLock::new()).collect(),
        };
        let mut written = WRITTEN_BITS.cycle();
        let mut read_only = READ_ONLY_BITS.cycle();
        for node in globals.nodes().filter(|&node| globals.flags(node).intersects(Flags::EFFECTS)) {
            let bits = if globals.flags(node).contains(Flags::MODIFIED) {
                &mut written
            } else {
                &mut read_only
            };
            this.bit_of[node] = bits.next().unwrap_or_default();
        }

        for graph in graphs.closed().map(|closed| &closed.graph) {
            for flags in graph.nodes().map(|node| graph.flags(node)) {
                add_exposure(&mut this.behind_indirect_calls, flags, flags.indirect_effects());
            }
        }

        let outside = sccs.len() as u32;
        let vertex_of = |function: Symbol| sccs.scc_of(function).map(|scc| scc.as_u32());
        let mut callees: Vec<Vec<u32>> = Vec::new();
        for (scc, graph) in graphs.sccs.iter() {
            let mut footprint = this.own_footprint(graphs, scc);
            let mut called: Vec<_> =
                graph.closed.instances.iter().filter_map(|clone| vertex_of(clone.callee)).collect();
            for shape in graph
                .members
                .iter()
                .filter_map(|member| Some(graphs.locals.get(member.function)?.shape()))
            {
                footprint.calls_indirectly |= !shape.calls.is_empty();
                footprint.sets_errno |= shape.sites.iter().any(|site| site.sets_errno);
                let sees_outside =
                    shape.synchronizes || shape.sites.iter().any(|site| runs_outside(graphs, site));
                called.extend(sees_outside.then_some(outside));
            }
            this.footprints.push(footprint);
            callees.push(called);
        }
        let mut unknown_code = Footprint::default();
        [UNKNOWN_BIT, EXPOSED_BIT]
            .into_iter()
            .for_each(|bit| unknown_code.set(bit, Flags::EFFECTS));
        this.footprints.push(unknown_code);
        callees.push(graphs.globals.entry_points.iter().filter_map(vertex_of).collect());
        for found in graphs.resolutions() {
            let vertex = callees.len() as u32;
            for &site in &found.sites {
                this.indirect.entry(site).or_default().push(vertex);
                vertex_of(site.function).inspect(|&caller| callees[caller as usize].push(vertex));
            }
            let targets = found.callees.iter().filter_map(|&callee| vertex_of(callee));
            callees.push(targets.chain(found.runs_outside.then_some(outside)).collect());
            this.footprints.push(Footprint {
                calls_indirectly: true,
                sets_errno: found.sets_errno,
                ..Footprint::default()
            });
        }
        this.close_over(&mut callees);
        this
    }

    fn own_footprint(&self, graphs: &Graphs, scc: Scc) -> Footprint {
        let graph = &graphs.sccs[scc].closed.graph;
        let globals = &graphs.globals.closed.graph;
        let mut footprint = Footprint::default();
        for (node, home) in
            graphs.homes(scc).filter(|&(node, _)| graph.flags(node).intersects(Flags::EFFECTS))
        {
            self.add(&mut footprint, &Target::global(globals, home), graph.flags(node));
        }
        for flags in graph
            .nodes()
            .map(|node| graph.flags(node))
            .filter(|flags| flags.intersects(Flags::EXPOSED))
        {
            add_exposure(&mut footprint, flags, flags);
        }
        footprint
    }

    fn close_over(&mut self, callees: &mut [Vec<u32>]) {
        for called in callees.iter_mut() {
            called.sort_unstable();
            called.dedup();
        }
        // The vertices pose as symbols, which are no more than numbers to a condensation.
        let successors =
            |vertex: Symbol| callees[vertex.index()].iter().map(|&callee| Symbol::from_u32(callee));
        let cycles = Condensation::new((0..callees.len()).map(Symbol::new), successors);
        for cycle in cycles.iter() {
            let members = cycles.members(cycle);
            let below = cycles.below(cycle).iter().map(|&below| &cycles.members(below)[0]);
            let mut total = Footprint::default();
            members
                .iter()
                .chain(below)
                .for_each(|vertex| total |= &self.footprints[vertex.index()]);
            members.iter().for_each(|vertex| self.footprints[vertex.index()] = total);
        }
    }

    pub(crate) fn add(&self, footprint: &mut Footprint, target: &Target<'_>, effects: Flags) {
        add_exposure(footprint, target.flags, effects);
        match target.homes.cells() {
            Some(homes) => self.bits(homes).for_each(|bit| footprint.set(bit, effects)),
            None => {
                (WRITTEN_BITS.start..READ_ONLY_BITS.end).for_each(|bit| footprint.set(bit, effects))
            }
        }
    }

    pub(crate) fn bits(&self, homes: &[Cell]) -> impl Iterator<Item = u16> {
        homes.iter().map(|home| self.bit_of[home.node]).filter(|&bit| bit != 0)
    }

    pub(crate) fn unknown_code(&self) -> &Footprint {
        &self.footprints[self.through_parameters.len()]
    }
}

pub(crate) fn runs_outside(graphs: &Graphs, site: &CallSite) -> bool {
    site.runs_outside || site.runs_handlers && graphs.globals.has_unknown_code
}

fn add_exposure(footprint: &mut Footprint, flags: Flags, effects: Flags) {
    if flags.intersects(Flags::EXPOSED) {
        footprint.set(EXPOSED_BIT, effects);
    }
    if flags.contains(Flags::UNKNOWN) {
        footprint.set(UNKNOWN_BIT, effects);
    }
}
