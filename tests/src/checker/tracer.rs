//! Turns what the probes report into refuted claims.

use std::hash::BuildHasher;
use std::ops::Range;

use clipo::ir::{Symbol, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::probes::{Probe, Sites, is_foreign};
use super::sampler::{Coverage, Sampler};
use super::shadow::{Mark, ObjectId, Shadow, Time, Visit, words};
use super::{Claim, SiteId, Touch, Trace};
use crate::exceptions::NULL_PAGE;

/// How many earlier visits, accesses or calls an event is compared with.
const MEMORY: usize = 24;

/// How many of a site's first runs are used to refute `must`.
const MUST_SAMPLES: u32 = 200;

/// An activation.
#[derive(Default)]
struct Frame {
    entry: Option<SiteId>,
    is_foreign: bool,
    /// It made a tail call, and stays only so that the call can be charged with what follows.
    has_left: bool,
    start: Time,
    /// When control last passed each loop header.
    headers: Vec<Time>,
    slots: Vec<ObjectId>,
    /// The call under way: its site, its callee, and when it began.
    call: Option<(SiteId, Option<Symbol>, Time)>,
    /// The objects that the call under way may use but not keep.
    lent: Vec<ObjectId>,
    /// The latest finished calls, with the time that each took up.
    calls: Vec<(SiteId, Range<Time>)>,
    /// The latest sampled accesses, with their addresses.
    accesses: Vec<(SiteId, u64, Time)>,
}

/// Who touches memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Actor {
    Site(SiteId),
    /// The C library, for the call under way.
    Library,
}

/// The claims that were refuted, with the activations that they are judged in.
struct Record {
    sites: Sites,
    frames: Vec<Frame>,
    refuted: FxHashSet<Claim>,
}

pub(super) struct Tracer {
    record: Record,
    shadow: Shadow,
    now: Time,
    symbols: FxHashMap<u64, Symbol>,
    runs: SecondaryMap<SiteId, u32>,
    /// The least and greatest distance of an access from an object's first one, or from a data object's start.
    distances: FxHashMap<(SiteId, Result<SiteId, Symbol>), [i64; 2]>,
    strays: FxHashSet<SiteId>,
    sampler: Sampler,
}

impl Record {
    fn refute(&mut self, claim: Claim) {
        self.refuted.insert(claim);
    }

    fn is_running(&self, visit: &Visit) -> bool {
        self.frames.get(usize::from(visit.depth)).is_some_and(|frame| frame.start <= visit.time)
    }

    /// Whether the values that `site` saw at `time`, in the activation at `depth`, still stand.
    fn still_stands(&self, site: SiteId, depth: usize, time: Time) -> bool {
        let mut headers = std::iter::successors(self.sites[site].header, |&h| self.sites[h].header);
        headers.all(|header| match self.sites[header].probe {
            Probe::Header { index } => self.frames[depth].headers[index as usize] < time,
            _ => true,
        })
    }

    fn refute_if_it_stands(&mut self, claim: Claim, site: SiteId, depth: usize, time: Time) {
        if !self.refuted.contains(&claim) && self.still_stands(site, depth, time) {
            self.refute(claim);
        }
    }
}

fn remember<T>(list: &mut Vec<T>, item: T) {
    if list.len() == MEMORY {
        list.drain(..MEMORY / 2);
    }
    list.push(item);
}

impl Tracer {
    /// `own` are the symbols of the module under test, and `linked` those that run.
    pub(super) fn new(
        sites: Sites,
        own: &Symbols,
        linked: &Symbols,
        at: &[(u64, Symbol)],
        coverage: Coverage,
    ) -> Self {
        let mut shadow = Shadow::default();
        for &(address, symbol) in at {
            let is_own = !is_foreign(own, symbol);
            if let Some(data) = if is_own { own.data(symbol) } else { linked.data(symbol) } {
                let id = shadow.create(address..address + data.size, 0, address);
                shadow.objects[id].data = is_own.then_some(symbol);
                if !is_own {
                    shadow.objects[id].marks = vec![Claim::NoEscape, Claim::OnlyStoresWrite];
                }
            }
        }
        Self {
            record: Record { sites, frames: Vec::new(), refuted: FxHashSet::default() },
            shadow,
            now: 0,
            symbols: at.iter().copied().collect(),
            runs: SecondaryMap::new(),
            distances: FxHashMap::default(),
            strays: FxHashSet::default(),
            sampler: Sampler::new(coverage),
        }
    }

    pub(super) fn finish(self) -> Trace {
        let Record { sites, mut refuted, .. } = self.record;
        for ((site, origin), distances) in self.distances {
            refuted.extend(distances.map(|distance| match origin {
                Ok(anchor) => Claim::NeverApartBy(anchor, site, distance),
                Err(data) => Claim::NeverInData(site, data, distance),
            }));
        }
        let is_own = |claim: &Claim| claim.sites().all(|site| !sites[site].is_foreign);
        let mut refuted: Vec<_> = refuted.into_iter().filter(is_own).collect();
        refuted.sort_unstable();
        let strays = self.strays.into_iter().collect();
        Trace {
            sites,
            refuted,
            accesses: self.sampler.seen,
            followed: self.sampler.followed,
            strays,
            results: Vec::new(),
        }
    }

    /// Handles one probe, and gives the depth of its activation.
    pub(super) fn probe(&mut self, site: SiteId, depth: usize, operand: u64) -> usize {
        self.now += 1;
        let probe = self.record.sites[site].probe;
        let now = self.now;
        match probe {
            Probe::Enter { headers } => return self.enter(site, headers),
            Probe::ByValue { .. } | Probe::Lent | Probe::Leave { is_tail_call: true } => {}
            _ => self.resume(depth),
        }
        let frame = &mut self.record.frames[depth];
        match probe {
            Probe::Enter { .. } => {}
            Probe::Slot { size, is_copy } => {
                frame.slots.push(self.shadow.create(operand..operand + u64::from(size), now, 0));
                if !is_copy {
                    self.mark(operand, Claim::BornInitialized);
                }
            }
            Probe::Header { index } => frame.headers[index as usize] = now,
            Probe::Call { callee: Some(callee) } => frame.call = Some((site, Some(callee), now)),
            Probe::Call { callee: None } => {
                let callee = self.symbols.get(&operand).copied();
                frame.call = Some((site, callee, now));
                self.record.refute(Claim::NotCallee(site, callee));
            }
            Probe::ByValue { size } => {
                self.touch(Actor::Library, operand, size.into(), Touch::Read)
            }
            Probe::Lent => frame.lent.extend(self.shadow.object_at(operand)),
            Probe::Promised(attributes) => {
                if attributes.nonnull && operand == 0 {
                    self.record.refute(Claim::NonNull(site));
                }
                // Memory that is no object of the program may be the library's.
                let end =
                    self.shadow.object_at(operand).map(|id| self.shadow.objects[id].extent.end);
                let size = u64::from(attributes.dereferenceable);
                if size > 0 && (operand == 0 || end.is_some_and(|end| end - operand < size)) {
                    self.record.refute(Claim::Dereferenceable(site));
                }
            }
            Probe::Parameter | Probe::Result => self.hold(site, operand),
            Probe::Access { reads, writes, is_loaded } => {
                self.access(
                    site,
                    operand,
                    [(reads, Touch::Read), (writes, Touch::Write)],
                    is_loaded,
                );
            }
            Probe::Leave { is_tail_call } => {
                frame.has_left = true;
                frame.slots.drain(..).for_each(|slot| self.shadow.destroy(slot));
                while !is_tail_call && self.record.frames.pop_if(|frame| frame.has_left).is_some() {
                }
            }
        }
        depth
    }

    fn enter(&mut self, site: SiteId, headers: u32) -> usize {
        let super::Site { function, is_foreign, .. } = self.record.sites[site];
        match self.record.frames.last().filter(|_| !is_foreign) {
            Some(Frame { call: Some((_, callee, _)), .. }) if *callee != Some(function) => {
                self.record.refute(Claim::NoCallback(function));
            }
            Some(Frame { is_foreign: true, .. }) => {
                self.record.refute(Claim::NoSymbolEscape(function))
            }
            _ => {}
        }
        let entry = Some(site);
        let start = self.now;
        let headers = vec![0; headers as usize];
        self.record.frames.push(Frame { entry, is_foreign, start, headers, ..Frame::default() });
        self.record.frames.len() - 1
    }

    /// Ends the activations that a trap left behind.
    pub(super) fn return_to_host(&mut self) {
        self.unwind_to(0);
    }

    fn unwind_to(&mut self, frames: usize) {
        while self.record.frames.len() > frames
            && let Some(frame) = self.record.frames.pop()
        {
            frame.slots.into_iter().for_each(|slot| self.shadow.destroy(slot));
        }
    }

    /// The activation at `depth` runs again, so its call is over, however it ended.
    fn resume(&mut self, depth: usize) {
        self.unwind_to(depth + 1);
        let frame = &mut self.record.frames[depth];
        frame.lent.clear();
        if let Some((site, _, start)) = frame.call.take() {
            remember(&mut frame.calls, (site, start..self.now));
        }
    }

    /// A parameter or a result, which counts only where it is plainly the start or the inside of an object.
    fn hold(&mut self, site: SiteId, address: u64) {
        let Some(id) = self.shadow.object_at(address) else { return };
        if self.shadow.object_at(address - 1).is_none_or(|before| before == id) {
            self.visit_object(site, id);
        }
    }

    fn access(&mut self, site: SiteId, base: u64, touches: [(bool, Touch); 2], is_loaded: bool) {
        let location = self.record.sites[site].location.expect("an access has a location");
        let address = base.wrapping_add_signed(location.offset);
        let size = u64::from(location.size);
        if address < NULL_PAGE as u64 {
            return;
        }
        let object = self.shadow.object_at(address);
        if !self.sampler.follows(site, object.map_or(0, |id| self.shadow.objects[id].origin)) {
            return;
        }
        match object.filter(|&id| address + size <= self.shadow.objects[id].extent.end) {
            Some(id) => {
                self.visit_object(site, id);
                self.measure(site, id, address);
                if is_loaded {
                    self.mark(address, Claim::NeverStored);
                }
            }
            None => _ = self.strays.insert(site),
        }
        self.runs[site] = self.runs[site].saturating_add(1);
        if self.runs[site] <= MUST_SAMPLES {
            self.refute_must(site, address);
        }
        for (_, touch) in touches.into_iter().filter(|&(happens, _)| happens) {
            self.touch(Actor::Site(site), address, size, touch);
        }
    }

    fn refute_must(&mut self, site: SiteId, address: u64) {
        let depth = self.record.frames.len() - 1;
        let mut accesses = std::mem::take(&mut self.record.frames[depth].accesses);
        for (other, elsewhere, time) in &accesses {
            if *elsewhere != address {
                self.record.refute_if_it_stands(
                    Claim::MustAlias(*other, site),
                    *other,
                    depth,
                    *time,
                );
            }
        }
        remember(&mut accesses, (site, address, self.now));
        self.record.frames[depth].accesses = accesses;
    }

    /// Notes where an access lies in its object.
    fn measure(&mut self, site: SiteId, id: ObjectId, address: u64) {
        if self.record.sites[site].is_foreign {
            return;
        }
        let object = &mut self.shadow.objects[id];
        let (anchor, start) = *object.anchor.get_or_insert((site, address));
        let (origin, start) =
            object.data.map_or((Ok(anchor), start), |data| (Err(data), object.extent.start));
        let distance = address.wrapping_sub(start) as i64;
        let [least, greatest] = self.distances.entry((site, origin)).or_insert([distance; 2]);
        *least = distance.min(*least);
        *greatest = distance.max(*greatest);
    }

    /// Drops the visits of finished activations, whose objects are evidently still in use.
    fn outlive(&mut self, id: ObjectId) {
        let visits = &mut self.shadow.objects[id].visits;
        while let Some(visit) = visits.pop_if(|visit| !self.record.is_running(visit)) {
            self.record.refute(Claim::StaysInFrame(visit.site));
        }
    }

    /// `site`, of the innermost activation, points into an object.
    fn visit_object(&mut self, site: SiteId, id: ObjectId) {
        self.outlive(id);
        let record = &mut self.record;
        let object = &mut self.shadow.objects[id];
        let depth = record.frames.len() - 1;
        let peers =
            object.visits.iter().rev().take_while(|visit| usize::from(visit.depth) == depth);
        if peers.clone().enumerate().any(|(seen, visit)| visit.site == site || seen == MEMORY) {
            return;
        }
        peers.for_each(|peer| record.refute(Claim::DistinctObjects(peer.site, site)));
        object.visits.push(Visit { site, depth: depth as u16, bytes: 0, time: self.now });
        if object.born < record.frames[depth].start {
            record.refute(Claim::StaysInFrame(site));
        }
        if !object.users.contains(&site) {
            object.marks.iter().for_each(|mark| record.refute(mark(site)));
            if object.users.len() < 4 * MEMORY {
                object.users.push(site);
            }
        }
    }

    /// Refutes `mark` of all who have pointed, or will point, into the object at `address`.
    pub(super) fn mark(&mut self, address: u64, mark: Mark) {
        let Some(id) = self.shadow.object_at(address) else { return };
        let object = &mut self.shadow.objects[id];
        let any = SiteId::from_u32(0);
        if !object.marks.iter().any(|known| known(any) == mark(any)) {
            object.marks.push(mark);
            object.users.iter().for_each(|&user| self.record.refute(mark(user)));
        }
    }

    pub(super) fn touch(&mut self, actor: Actor, address: u64, size: u64, touch: Touch) {
        self.now += 1;
        if let Some(id) = self.shadow.object_at(address).filter(|_| size > 0) {
            self.touch_object(id, touch);
        }
        for (word, bytes) in words(address..address + size) {
            self.touch_word(actor, word, bytes, touch);
        }
    }

    /// Charges the touch to each activation and call that began since the last one like it.
    fn touch_object(&mut self, id: ObjectId, touch: Touch) {
        self.outlive(id);
        let Record { sites, frames, refuted } = &mut self.record;
        let object = &mut self.shadow.objects[id];
        let last = std::mem::replace(&mut object.last[touch as usize], self.now);
        for frame in frames.iter().rev() {
            refuted.extend(
                frame.call.filter(|call| call.2 > last).map(|call| Claim::NoEffect(call.0, touch)),
            );
            if frame.start < last {
                break;
            }
            if let (Some(entry), Some(data), false) = (frame.entry, object.data, frame.is_foreign) {
                refuted.insert(Claim::SparesData(sites[entry].function, data, touch));
            }
        }
        let new = object.visits.iter().rev().take_while(|visit| visit.time > last);
        let of_older = new.filter(|visit| object.born < frames[usize::from(visit.depth)].start);
        refuted.extend(of_older.map(|visit| Claim::SparesPointee(visit.site, touch)));

        if frames.last().is_some_and(|frame| frame.is_foreign) {
            let start = object.extent.start;
            if !frames.iter().any(|frame| frame.lent.contains(&id)) {
                refuted.extend(object.data.map(Claim::NoSymbolEscape));
                self.mark(start, Claim::NoEscape);
            }
            if touch == Touch::Write {
                self.mark(start, Claim::OnlyStoresWrite);
            }
        }
    }

    fn touch_word(&mut self, actor: Actor, address: u64, bytes: u8, touch: Touch) {
        let record = &mut self.record;
        let word = self.shadow.word(address);
        while word.visits.pop_if(|visit| !record.is_running(visit)).is_some() {}
        let depth = record.frames.len() - usize::from(actor != Actor::Library);
        let own = word.visits.partition_point(|visit| usize::from(visit.depth) < depth);

        // Accesses further up the stack, whose calls do this.
        let (last, last_bytes) = word.last[touch as usize];
        for visit in word.visits[..own].iter().rev().take(MEMORY) {
            let depth = usize::from(visit.depth);
            let Some((call, _, start)) = record.frames[depth].call else { continue };
            if start < last && bytes & !last_bytes == 0 {
                break;
            }
            if visit.bytes & bytes != 0 {
                let claim = Claim::CallSpares(call, visit.site, touch);
                record.refute_if_it_stands(claim, visit.site, depth, visit.time);
            }
        }
        if let Actor::Site(site) = actor {
            // Finished calls of this activation that were the last to touch these bytes.
            for earlier in [Touch::Read, Touch::Write] {
                let (time, touched) = word.last[earlier as usize];
                let calls =
                    record.frames[depth].calls.iter().rev().take_while(|(_, span)| span.end > time);
                if let Some((call, span)) =
                    calls.last().filter(|(_, span)| span.start < time).cloned()
                    && touched & bytes != 0
                {
                    record.refute_if_it_stands(
                        Claim::CallSpares(call, site, earlier),
                        call,
                        depth,
                        span.start,
                    );
                }
            }
            // Its other accesses. Those before this site's last visit were compared then.
            let visits = &word.visits[own..];
            let previous =
                visits.iter().rposition(|visit| (visit.site, visit.bytes) == (site, bytes));
            let since = previous.map_or(0, |at| (at + 1).max(visits.len().saturating_sub(MEMORY)));
            for other in visits[since..].iter().filter(|other| other.bytes & bytes != 0) {
                if previous.is_none() {
                    record.refute(Claim::NoAliasAcrossLoops(other.site, site));
                }
                record.refute_if_it_stands(
                    Claim::NoAlias(other.site, site),
                    other.site,
                    depth,
                    other.time,
                );
            }
            if let Some(at) = previous {
                word.visits.remove(own + at);
            }
            word.visits.push(Visit { site, depth: depth as u16, bytes, time: self.now });
        }
        word.last[touch as usize] = (self.now, bytes);
    }

    pub(super) fn allocate(&mut self, address: u64, size: u64) {
        self.now += 1;
        if address != 0 && size > 0 {
            let calls = self.record.frames.iter().rev().take(6).filter_map(|frame| frame.call);
            let origin = calls.fold(0, |hash, (site, ..)| FxBuildHasher.hash_one((hash, site)));
            self.shadow.create(address..address + size, self.now, origin);
        }
    }

    /// Ends the heap object at `address`, after `touches` of all its bytes.
    pub(super) fn free(&mut self, address: u64, touches: &[Touch]) {
        let Some(id) = self.shadow.object_at(address) else { return };
        let size = self.shadow.objects[id].extent.end - address;
        touches.iter().for_each(|&touch| self.touch(Actor::Library, address, size, touch));
        for visit in &self.shadow.objects[id].visits {
            if let Some((call, ..)) = self.record.frames[usize::from(visit.depth)].call {
                self.record.refute(Claim::NeverFrees(call, visit.site));
            }
        }
        self.shadow.destroy(id);
    }
}
