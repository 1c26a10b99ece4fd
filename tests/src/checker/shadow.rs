//! What the tracer remembers of memory: of each word, and of each live object.
//!
//! Activations nest, so a list of visits stays sorted by depth if those of finished activations are
//! dropped from its end before each use.

use std::ops::Range;

use clipo::ir::Symbol;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::{Claim, SiteId};

/// The number of probes that have fired so far.
pub(super) type Time = u64;

const WORDS_IN_PAGE: u64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ObjectId(u32);
entity_impl!(ObjectId);

/// One site's latest use of a word or an object, in one activation.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) site: SiteId,
    pub(super) depth: u16,
    /// One bit for each byte of a word.
    pub(super) bytes: u8,
    pub(super) time: Time,
}

/// Eight aligned bytes.
#[derive(Default)]
pub(super) struct Word {
    pub(super) object: Option<ObjectId>,
    /// For each `Touch`, when it last happened and to which bytes.
    pub(super) last: [(Time, u8); 2],
    /// In each activation, the latest comes last.
    pub(super) visits: Vec<Visit>,
}

/// Something that has happened to an object, as the claim that it refutes of each user.
pub(super) type Mark = fn(SiteId) -> Claim;

#[derive(Default)]
pub(super) struct Object {
    pub(super) extent: Range<u64>,
    pub(super) born: Time,
    /// The same for objects that were made alike, such as by one chain of calls.
    pub(super) origin: u64,
    pub(super) data: Option<Symbol>,
    /// For each `Touch`, when it last happened. Both start at birth.
    pub(super) last: [Time; 2],
    /// The first visit of each site, in each activation that is still running.
    pub(super) visits: Vec<Visit>,
    /// Sites that have ever pointed into it.
    pub(super) users: Vec<SiteId>,
    pub(super) marks: Vec<Mark>,
    /// Its first access, with the address.
    pub(super) anchor: Option<(SiteId, u64)>,
}

#[derive(Default)]
pub(super) struct Shadow {
    pages: FxHashMap<u64, Box<[Word]>>,
    pub(super) objects: PrimaryMap<ObjectId, Object>,
    dead: Vec<ObjectId>,
}

/// The words that `extent` overlaps, each as an address and the bytes within it.
pub(super) fn words(extent: Range<u64>) -> impl Iterator<Item = (u64, u8)> {
    let first = if extent.is_empty() { extent.end } else { extent.start & !7 };
    (first..extent.end).step_by(8).map(move |word| {
        let from = extent.start.max(word) - word;
        let to = extent.end.min(word + 8) - word;
        (word, ((1u16 << to) - (1 << from)) as u8)
    })
}

impl Shadow {
    pub(super) fn word(&mut self, address: u64) -> &mut Word {
        let blank = || (0..WORDS_IN_PAGE).map(|_| Word::default()).collect();
        let page = self.pages.entry(address / 8 / WORDS_IN_PAGE).or_insert_with(blank);
        &mut page[(address / 8 % WORDS_IN_PAGE) as usize]
    }

    /// The live object that has the byte at `address`, which may be any number.
    pub(super) fn object_at(&self, address: u64) -> Option<ObjectId> {
        let page = self.pages.get(&(address / 8 / WORDS_IN_PAGE))?;
        let object = page[(address / 8 % WORDS_IN_PAGE) as usize].object?;
        self.objects[object].extent.contains(&address).then_some(object)
    }

    pub(super) fn create(&mut self, extent: Range<u64>, born: Time, origin: u64) -> ObjectId {
        let id = self.dead.pop().unwrap_or_else(|| self.objects.push(Object::default()));
        self.reset(extent.clone(), Some(id));
        self.objects[id] = Object { extent, born, origin, last: [born; 2], ..Object::default() };
        id
    }

    pub(super) fn destroy(&mut self, id: ObjectId) {
        self.reset(self.objects[id].extent.clone(), None);
        self.dead.push(id);
    }

    fn reset(&mut self, extent: Range<u64>, object: Option<ObjectId>) {
        for (address, _) in words(extent) {
            let word = self.word(address);
            word.object = object;
            word.last = Default::default();
            word.visits.clear();
        }
    }
}
