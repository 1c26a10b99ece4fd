//! What one call, or one function, may do to a target.

use clipo_analysis::ModRef;
use clipo_dsgraph::{CallId, Cell, Flags};
use cranelift_codegen::entity::EntityRef;

use crate::effects::{EXPOSED_BIT, Footprint, UNKNOWN_BIT, runs_outside};
use crate::program::Scope;
use crate::target::{Homes, Region, Target};

/// What these flags of a node say that a call does to it.
pub(crate) fn modref_of(effects: Flags) -> ModRef {
    ModRef { modifies: effects.contains(Flags::MODIFIED), reads: effects.contains(Flags::READ) }
}

/// All that one call instruction may do.
pub(crate) struct CallEffects<'a> {
    scope: Scope<'a>,
    index: usize,
    footprint: Footprint,
    /// It calls a member of the caller's own SCC, whose effects are those of the whole graph.
    is_recursive: bool,
    pub(crate) returns_twice: bool,
}

impl<'a> Scope<'a> {
    /// What a call of this function may do to `target`.
    pub(crate) fn own_effects_on(&self, target: &Target<'_>) -> Flags {
        let direct =
            if matches!(target.region, Region::Global(_)) { Flags::empty() } else { target.flags };
        possible_on(target, direct) | self.shared_effects_on(target)
    }

    /// What it may do to `target`, which may be another function's, through data and unknown code.
    pub(crate) fn shared_effects_on(&self, target: &Target<'_>) -> Flags {
        let mut footprint = self.program.effects().footprints[self.scc.index()];
        footprint |= &self.through_parameters().0;
        if self.program.replaceable.contains(self.member.function) {
            footprint |= self.program.effects().unknown_code();
        }
        possible_on(target, self.footprint_on(&footprint, target))
    }

    /// The call at position `index` among the function's calls.
    pub(crate) fn call(&self, index: u32) -> CallEffects<'a> {
        let effects = self.program.effects();
        let site = &self.local.shape().sites[index as usize];
        let mut footprint = Footprint {
            calls_indirectly: site.is_indirect,
            sets_errno: site.sets_errno,
            ..Footprint::default()
        };
        let callee = site
            .direct
            .as_ref()
            .and_then(|call| self.program.graphs.sccs.condensation().scc_of(call.callee));
        let resolutions = effects.indirect.get(&CallId { function: self.member.function, index });
        let vertices = resolutions.into_iter().flatten().map(|&vertex| vertex as usize);
        vertices
            .chain(callee.map(|scc| scc.index()))
            .for_each(|vertex| footprint |= &effects.footprints[vertex]);
        if runs_outside(&self.program.graphs, site) {
            footprint |= effects.unknown_code();
        }
        let is_recursive = callee == Some(self.scc);
        if is_recursive {
            footprint |= &self.through_parameters().0;
        }
        if site.returns_twice {
            footprint = Footprint::EVERYTHING;
        }
        CallEffects {
            scope: *self,
            index: index as usize,
            footprint,
            is_recursive,
            returns_twice: site.returns_twice,
        }
    }

    fn through_parameters(&self) -> &'a (Footprint, Flags) {
        let effects = self.program.effects();
        let facts = self.facts();
        effects.through_parameters[self.scc.index()].get_or_init(|| {
            let mut footprint = Footprint::default();
            let mut all = Flags::empty();
            for target in facts.passed.nodes().map(|node| facts.passed_target(node.into())) {
                if target.flags.intersects(Flags::EFFECTS) {
                    effects.add(&mut footprint, &target, target.flags);
                    all |= target.flags & Flags::EFFECTS;
                }
            }
            (footprint, all)
        })
    }

    fn footprint_on(&self, footprint: &Footprint, target: &Target<'_>) -> Flags {
        let effects = self.program.effects();
        let mut found: Flags = match target.homes {
            Homes::Anywhere => footprint.any(),
            homes => effects
                .bits(homes.cells().unwrap_or_default())
                .map(|bit| footprint.get(bit))
                .collect(),
        };
        let exposure = |footprint: &Footprint| match target.flags.intersects(Flags::EXPOSED) {
            true => footprint.get(if target.is_unknown() { EXPOSED_BIT } else { UNKNOWN_BIT }),
            false => Flags::empty(),
        };
        found |= exposure(footprint);
        // The address of `errno` may come from any unknown code.
        if footprint.sets_errno && target.flags.intersects(Flags::LIBRARY | Flags::UNKNOWN) {
            found |= Flags::MODIFIED;
        }
        if footprint.calls_indirectly {
            // A target has the flags of its homes, so this is what any indirect call does to it.
            found |= target.flags.indirect_effects();
            found |= exposure(&effects.behind_indirect_calls);
        }
        found
    }
}

/// Nothing writes or frees read-only memory.
fn possible_on(target: &Target<'_>, effects: Flags) -> Flags {
    let is_read_only = target.flags & Flags::MEMORY == Flags::OBJECT;
    effects & if is_read_only { Flags::READ } else { Flags::EFFECTS }
}

impl CallEffects<'_> {
    /// What the callee does to the nodes of the caller's graph, by its model or its summary.
    fn touches(&self) -> impl Iterator<Item = (Cell, Flags)> {
        let scope = &self.scope;
        let sccs = &self.scope.program.graphs.sccs;
        let modelled = scope.local.shape().sites[self.index].touches.iter();
        let instance = scope.member.instances[self.index]
            .map(|at| &scope.graph().closed.instances[at as usize]);
        let cloned = instance
            .and_then(|instance| Some((instance, sccs.of_function(instance.callee)?.summary())));
        let cloned = cloned.into_iter().flat_map(|(instance, summary)| {
            instance
                .images
                .iter()
                .map(|&(node, image)| (image, summary.flags(node) & Flags::EFFECTS))
        });
        modelled.map(|&(cell, effects)| (cell.renumbered(scope.member.base), effects)).chain(cloned)
    }

    /// What the call may do to `target`.
    pub(crate) fn on(&self, target: &Target<'_>) -> Flags {
        if self.returns_twice {
            return Flags::EFFECTS;
        }
        let mut found = self.scope.footprint_on(&self.footprint, target);
        if self.is_recursive && matches!(target.region, Region::Passed(_)) {
            found |= target.flags;
        }
        for (cell, effects) in self.touches() {
            if !found.contains(effects) && self.scope.target(cell).may_share(target) {
                found |= effects;
            }
        }
        possible_on(target, found)
    }

    /// What the call may do to memory of which nothing is known.
    pub(crate) fn on_anything(&self) -> Flags {
        let errno = if self.footprint.sets_errno { Flags::MODIFIED } else { Flags::empty() };
        self.anywhere() | errno
    }

    /// What the call may do to any memory, unless it runs out.
    pub(crate) fn anywhere(&self) -> Flags {
        if self.footprint.calls_indirectly {
            return Flags::EFFECTS;
        }
        let recursive =
            if self.is_recursive { self.scope.through_parameters().1 } else { Flags::empty() };
        self.footprint.any()
            | recursive
            | self.touches().map(|(_, effects)| effects).collect::<Flags>()
    }
}
