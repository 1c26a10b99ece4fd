//! The accesses of one iteration, element by element: each is loaded at most once, and stored once.
//!
//! A store in only some arms takes one of three forms, from the cheapest:
//!
//! | if | then |
//! | --- | --- |
//! | every path stores to the element | one store of a select |
//! | the element exists, and nobody else can see it | the other lanes store back what was there |
//! | otherwise | a store under a mask, for which the kernel branches |

use clipo_analysis::{Atom, Base, Pointer, Visibility, slot_size};
use cranelift_codegen::ir::Block;

use super::control::{cover_all_paths, may_follow};
use super::graph::{Expr, Graph, Node};
use crate::Obstacle;
use crate::stream::Stream;
use crate::survey::{Surroundings, Survey};

/// A load or a store, for all lanes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Effect {
    /// One of the streams that it stands for.
    pub(super) stream: usize,
    /// The first and the last of them.
    pub(super) span: [usize; 2],
    /// The load and the store of one element have the same number.
    pub(super) element: usize,
    /// What is loaded or stored.
    pub(super) node: Node,
    /// The lanes that store, unless all do.
    pub(super) mask: Option<Node>,
}

pub(super) struct Accesses {
    /// Those of the survey, and then the loads that were added.
    pub(super) streams: Vec<Stream>,
    /// In the order in which they begin.
    pub(super) effects: Vec<Effect>,
    /// For how many iterations all that is loaded on a guess is sure to exist.
    pub(super) most_iterations: u64,
}

#[derive(Default)]
struct Element {
    streams: Vec<usize>,
    load: Option<Effect>,
    store: Option<Effect>,
}

pub(super) struct Elements<'a> {
    cx: &'a Surroundings<'a>,
    survey: &'a Survey,
    streams: Vec<Stream>,
    elements: Vec<Element>,
    most_iterations: u64,
}

impl<'a> Elements<'a> {
    pub(super) fn new(cx: &'a Surroundings<'a>, survey: &'a Survey) -> Self {
        Self {
            cx,
            survey,
            streams: survey.streams.clone(),
            elements: Vec::new(),
            most_iterations: u64::MAX,
        }
    }

    /// What the stream `index` loads.
    pub(super) fn load(&mut self, graph: &mut Graph, index: usize) -> Node {
        let element = self.element_of(index);
        let body = self.survey.body();
        let block = self.survey.streams[index].block;
        let stores = self.storing_blocks(element);
        let is_stored = stores.iter().any(|&it| may_follow(self.cx.code.func(), body, it, block));
        let Some(store) = self.elements[element].store.as_mut().filter(|_| is_stored) else {
            return self.in_memory(graph, element, index);
        };
        // No other store may come between the two.
        store.span[1] = index;
        let Effect { node, mask, .. } = *store;
        let is_sure = stores.iter().any(|&it| body.cfg.dominators().dominates(it, block));
        match mask.filter(|_| !is_sure) {
            None => node,
            Some(mask) => {
                let old = self.in_memory(graph, element, index);
                graph.select(mask, node, old)
            }
        }
    }

    /// The stream `index` stores `node` in the lanes of `mask`.
    pub(super) fn store(
        &mut self,
        graph: &mut Graph,
        index: usize,
        node: Node,
        mask: Option<Node>,
    ) {
        let element = self.element_of(index);
        let mut new = Effect { stream: index, span: [index; 2], element, node, mask };
        if let Some(old) = self.elements[element].store {
            new.span[0] = old.span[0];
            if let Some(mask) = mask {
                new.node = graph.select(mask, node, old.node);
                new.mask = old.mask.map(|earlier| graph.either(earlier, mask));
            }
        }
        self.elements[element].store = Some(new);
    }

    pub(super) fn finish(mut self, graph: &mut Graph) -> Result<Accesses, Obstacle> {
        for element in 0..self.elements.len() {
            let room = self.existence(element);
            if let Some(mut store) = self.elements[element].store
                && let Some(mask) = store.mask
            {
                let stores = self.storing_blocks(element);
                if cover_all_paths(self.cx.code.func(), self.survey.body(), &stores) {
                    store.mask = None;
                } else if room.is_some() && self.may_add_store(&self.survey.streams[store.stream]) {
                    let old = self.before_store(graph, &store);
                    store =
                        Effect { node: graph.select(mask, store.node, old), mask: None, ..store };
                }
                self.elements[element].store = Some(store);
            }
            if self.elements[element].load.is_some() {
                let room = room.ok_or(
                    "only some iterations load an element, which for the others may not exist",
                )?;
                self.most_iterations = self.most_iterations.min(room);
            }
        }
        let mut effects: Vec<_> =
            self.elements.iter().flat_map(|it| [it.load, it.store]).flatten().collect();
        effects.sort_by_key(|effect| effect.span[0]);
        Ok(Accesses { streams: self.streams, effects, most_iterations: self.most_iterations })
    }

    /// The element that the stream `index` joins. Accesses that a device may count share one only if
    /// they are of one kind, and no iteration makes two of them.
    fn element_of(&mut self, index: usize) -> usize {
        let streams = &self.survey.streams;
        let new = &streams[index];
        let may_join = |old: &Stream| {
            let is_alternative = || {
                old.access.writes() == new.access.writes()
                    && !may_follow(self.cx.code.func(), self.survey.body(), old.block, new.block)
            };
            old.is_same_element(new)
                && old.has_same_flags(new)
                && old.tag == new.tag
                && (!new.is_counted() || is_alternative())
        };
        let known = self
            .elements
            .iter()
            .rposition(|it| it.streams.iter().all(|&old| may_join(&streams[old])));
        let element = known.unwrap_or_else(|| {
            self.elements.push(Element::default());
            self.elements.len() - 1
        });
        self.elements[element].streams.push(index);
        element
    }

    /// What `element` holds when the iteration starts, for the sake of the stream `index`.
    fn in_memory(&mut self, graph: &mut Graph, element: usize, index: usize) -> Node {
        let load = self.elements[element].load.get_or_insert_with(|| {
            let node = graph.add(Expr::Load(index), self.survey.streams[index].access.ty);
            Effect { stream: index, span: [index; 2], element, node, mask: None }
        });
        load.span[1] = index;
        load.node
    }

    /// The same for a store that puts it back, so that nothing may change it until then.
    fn before_store(&mut self, graph: &mut Graph, store: &Effect) -> Node {
        let load = self.elements[store.element].load.get_or_insert_with(|| {
            let mut stream = self.streams[store.stream].clone();
            std::mem::swap(&mut stream.access.loaded, &mut stream.access.stored);
            let node = graph.add(Expr::Load(self.streams.len()), stream.access.ty);
            self.streams.push(stream);
            Effect { stream: self.streams.len() - 1, node, mask: None, ..*store }
        });
        load.span = [load.span[0].min(store.span[0]), load.span[1].max(store.span[1])];
        load.node
    }

    fn storing_blocks(&self, element: usize) -> Vec<Block> {
        let streams = self.elements[element].streams.iter().map(|&it| &self.survey.streams[it]);
        streams.filter(|it| it.access.writes()).map(|it| it.block).collect()
    }

    /// For how many iterations `element` may be loaded, whichever path they take.
    fn existence(&self, element: usize) -> Option<u64> {
        let members = &self.elements[element].streams;
        let own = &self.survey.streams[members[0]];
        // The load of a lane that does not want it is an added access, unless it stands for another.
        let vouches = |(index, other): &(usize, &Stream)| match own.is_counted() {
            true => members.contains(index),
            // It must not be the first to fault, with no code for its trap.
            false => other.is_same_element(own) && (own.may_trap || !other.may_trap),
        };
        let others = self.survey.streams.iter().enumerate().filter(vouches);
        let blocks: Vec<_> = others.map(|(_, other)| other.block).collect();
        if cover_all_paths(self.cx.code.func(), self.survey.body(), &blocks) {
            return Some(u64::MAX);
        }
        let (pointer, size) = self.object_of(own).filter(|_| !own.is_counted())?;
        let before = u64::try_from(pointer.offset).ok()?;
        let after = size.checked_sub(before.checked_add(own.access.size.into())?)?;
        let step = own.step()?;
        let room = if step < 0 { before } else { after };
        Some(room.checked_div(step.unsigned_abs()).map_or(u64::MAX, |last| last + 1))
    }

    /// Where in a slot or a data object `stream` starts, and the size of that object.
    fn object_of(&self, stream: &Stream) -> Option<(Pointer, u64)> {
        let symbols = self.cx.symbols;
        let start = &stream.address.as_ref()?.start;
        let [(&Atom::Value(base), 1)] = start.terms().collect::<Vec<_>>()[..] else { return None };
        let pointer = Pointer::of(self.cx.code, base).plus(start.offset());
        let size = match pointer.base {
            Base::Slot(slot) => slot_size(self.cx.code.func(), slot, symbols.target()),
            Base::Symbol(symbol) if symbols.is_exact(symbol) => symbols.data(symbol)?.size,
            _ => return None,
        };
        Some((pointer, size))
    }

    /// To store back what was there could undo another thread's store, or fault on read-only data.
    fn may_add_store(&self, store: &Stream) -> bool {
        let address = store.access.address;
        let is_writable = match self.object_of(store).map(|(pointer, _)| pointer.base) {
            Some(Base::Symbol(data)) => self.cx.symbols.data(data).is_some_and(|it| !it.readonly),
            _ => self.cx.aliasing.get().is_allocated(address),
        };
        store.footprint.visibility == Visibility::Private
            && !self.cx.aliasing.get().is_concurrent(address)
            && is_writable
    }
}
