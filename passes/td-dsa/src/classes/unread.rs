//! The fields that nothing reads, in any object of their class.

use std::ops::Range;

use clipo_analysis::{Access, model_of_call};
use clipo_dsgraph::{Cell, Flags, Node};
use clipo_ir::{Body, Module, Symbol, TypeTag};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{ArgumentPurpose, Inst, Signature};
use rustc_hash::FxHashMap;

use super::ObjectClasses;
use crate::program::{Anchor, Scope};

/// A class that is loaded under more tags than this may be loaded under any.
const MAX_TAGS: usize = 64;

/// What the loads of one class read.
#[derive(Default)]
struct Reads<'m> {
    /// In order of their starts, each with the greatest end so far.
    ranges: Vec<Range<i128>>,
    /// With `None` for a load that has no tag.
    tags: Vec<Option<&'m TypeTag>>,
}

impl<'m> Reads<'m> {
    fn add(&mut self, range: Range<i128>, tag: Option<&'m TypeTag>) {
        self.ranges.push(range);
        let tag = tag.filter(|_| self.tags.len() < MAX_TAGS);
        if !self.tags.contains(&tag) {
            self.tags.push(tag);
        }
    }

    fn finish(&mut self) {
        self.ranges.sort_unstable_by_key(|range| range.start);
        for index in 1..self.ranges.len() {
            self.ranges[index].end = self.ranges[index].end.max(self.ranges[index - 1].end);
        }
    }

    fn may_see(&self, stored: &Range<i128>, tag: Option<&TypeTag>) -> bool {
        let earlier = &self.ranges[..self.ranges.partition_point(|range| range.start < stored.end)];
        earlier.last().is_some_and(|range| range.end > stored.start)
            && self.tags.iter().any(|own| own.zip(tag).is_none_or(|(a, b)| a.may_alias(b)))
    }
}

fn copies_a_struct(signature: &Signature) -> bool {
    signature.params.iter().any(|param| matches!(param.purpose, ArgumentPurpose::StructArgument(_)))
}

impl ObjectClasses {
    /// The plain stores whose bytes nothing in the program can read, by their offsets or by their type
    /// tags. They are in the order of the module.
    pub fn unread_stores(&self, module: &Module) -> Vec<(Symbol, Inst)> {
        let Some(copied) = self.read_by_calls(module).filter(|_| !self.has_lost_loads) else {
            return Vec::new();
        };
        let mut reads = FxHashMap::<Node, Reads<'_>>::default();
        let mut stores = Vec::new();
        for (function, body) in module.bodies() {
            for inst in body.insts() {
                let Some(access) = Access::of(body.func(), inst) else { continue };
                let Some((class, range)) = self.bytes_of(function, access) else { continue };
                if access.reads() {
                    reads.entry(class).or_default().add(range, body.type_tag(inst));
                } else if !access.is_atomic && !copied.contains(class) {
                    stores.push((function, inst, class, range, body.type_tag(inst)));
                }
            }
        }
        reads.values_mut().for_each(Reads::finish);
        stores.retain(|(.., class, range, tag)| {
            reads.get(class).is_none_or(|it| !it.may_see(range, *tag))
        });
        stores.into_iter().map(|(function, inst, ..)| (function, inst)).collect()
    }

    /// The closed class of an access, and the bytes of it that the access lies within.
    fn bytes_of(&self, function: Symbol, access: Access) -> Option<(Node, Range<i128>)> {
        let (class, base, slack) = self.place(function, access.address)?;
        let stride = i128::from(self.closed(class)?.stride);
        let start = i128::from(base) + i128::from(access.offset);
        let start = start.checked_rem_euclid(stride).unwrap_or(start);
        let end = start + i128::from(slack) + i128::from(access.size);
        // What runs into the next element may be any bytes of one.
        Some((
            Node::from_u32(class.0),
            if stride != 0 && end > stride { 0..stride } else { start..end },
        ))
    }

    /// The classes that are read other than by loads, unless a rewrite has made a call that may read any.
    fn read_by_calls(&self, module: &Module) -> Option<EntitySet<Node>> {
        let symbols = module.symbols();
        let mut read = EntitySet::new();
        // The graphs do not tell what the target of an indirect call loads from what it copies.
        let mut targets =
            self.analysis.program.graphs.resolutions().flat_map(|found| &found.callees);
        let mut copies_indirectly = targets.any(|&callee| symbols.is_import(callee));
        for (function, body) in module.bodies() {
            let scope = self.analysis.scope(function)?;
            let shape = scope.local.shape();
            let touches = shape.sites.iter().flat_map(|site| &site.touches);
            let mut cells: Vec<_> =
                touches.filter(|it| it.1.contains(Flags::READ)).map(|it| it.0).collect();
            // A declared allocator reads its blocks under another name.
            if copies_a_struct(&body.func().signature) || symbols[function].model.is_some() {
                cells.extend(shape.interface.cells());
            }
            read.extend(cells.into_iter().filter_map(|cell| self.class_of(&scope, cell)));
            copies_indirectly |= shape
                .calls
                .iter()
                .any(|call| call.signature.as_deref().is_some_and(copies_a_struct));
            if self.analysis.rewritten.contains(function) && has_new_reader(module, &scope, body) {
                return None;
            }
        }
        let is_read = |&node: &Node| self.nodes.graph.flags(node).contains(Flags::READ_INDIRECTLY);
        read.extend(self.nodes.graph.nodes().filter(|_| copies_indirectly).filter(is_read));
        Some(read)
    }

    fn class_of(&self, scope: &Scope<'_>, cell: Cell) -> Option<Node> {
        Some(self.nodes.anchored(scope, Anchor::Local(cell))?.node)
    }
}

/// Whether `body` has a call that the graphs have not seen, and that may read by itself.
fn has_new_reader(module: &Module, scope: &Scope<'_>, body: &Body) -> bool {
    body.insts().any(|inst| {
        body.call(inst).is_some_and(|call| {
            scope.local.site(inst).is_none()
                && (model_of_call(module.symbols(), body, inst).is_some()
                    || copies_a_struct(call.signature))
        })
    })
}
