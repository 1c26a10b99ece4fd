//! What a transform says of its work: counters and remarks, and the gate that bisection closes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clipo_ir::{Body, Module, Name, Place, Symbol};
use cranelift_codegen::ir::{Inst, SourceLoc};

/// What a remark reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemarkKind {
    /// The pass made this rewrite.
    Applied,
    /// The pass could not make a rewrite.
    Missed,
    /// The bisection limit held this rewrite back. Only the first is reported.
    Skipped,
}

/// What a pass did or could not do, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remark {
    /// The pass.
    pub pass: &'static str,
    /// What is reported.
    pub kind: RemarkKind,
    /// The function or data object.
    pub symbol: Name,
    /// The line of the input.
    pub place: Option<Place>,
    /// The source location that the front end gave the instruction.
    pub location: Option<SourceLoc>,
    /// The instruction, as the function was numbered when the pass ran.
    pub inst: Option<Inst>,
    /// The counter of the statistics that a rewrite goes under.
    pub counter: Option<&'static str>,
    /// The rewrite's number, when bisecting.
    pub number: Option<u64>,
    /// What happened, and why.
    pub message: String,
}

impl fmt::Display for RemarkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Applied => "applied",
            Self::Missed => "missed",
            Self::Skipped => "skipped",
        })
    }
}

/// One line, without its end.
impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.place, self.location) {
            (Some(place), _) => write!(f, "{place}: ")?,
            (None, Some(location)) => write!(f, "{location}: ")?,
            (None, None) => {}
        }
        write!(f, "{} {}", self.pass, self.kind)?;
        if let Some(number) = self.number {
            write!(f, " rewrite {number}")?;
        }
        write!(f, " in {}: {}", self.symbol, self.message)
    }
}

/// What all the notes of one manager share.
#[derive(Debug)]
pub(crate) struct Gate {
    pub(crate) wants_remarks: bool,
    pub(crate) bisect_limit: Option<u64>,
    pub(crate) rewrites: AtomicU64,
}

#[derive(Debug)]
struct Note {
    kind: RemarkKind,
    symbol: Symbol,
    inst: Option<Inst>,
    counter: Option<&'static str>,
    number: Option<u64>,
    message: String,
}

/// One thread's record of a transform's work.
#[derive(Debug)]
pub struct Notes {
    gate: Arc<Gate>,
    notes: Vec<Note>,
    counters: Vec<(&'static str, u64)>,
}

impl Notes {
    pub(crate) fn new(gate: Arc<Gate>) -> Self {
        Self { gate, notes: Vec::new(), counters: Vec::new() }
    }

    /// Asks the bisection gate for one rewrite, and on `true` counts it under `counter` and remarks on it.
    ///
    /// On `false` the pass must skip the rewrite and still leave a correct program. Once one is
    /// refused, so is every later one.
    #[must_use]
    pub fn rewrite(
        &mut self,
        counter: &'static str,
        symbol: Symbol,
        inst: Option<Inst>,
        describe: impl FnOnce() -> String,
    ) -> bool {
        let limit = self.gate.bisect_limit;
        let number = limit.map(|_| self.gate.rewrites.fetch_add(1, Relaxed) + 1);
        let is_allowed = number <= limit;
        if is_allowed {
            self.count(counter, 1);
        }
        let is_at_limit = number.zip(limit).is_some_and(|(n, limit)| n == limit || n - 1 == limit);
        if is_at_limit || (is_allowed && self.gate.wants_remarks) {
            let kind = if is_allowed { RemarkKind::Applied } else { RemarkKind::Skipped };
            let counter = Some(counter);
            self.notes.push(Note { kind, symbol, inst, counter, number, message: describe() });
        }
        is_allowed
    }

    /// Remarks on a rewrite that could not be made.
    pub fn missed(&mut self, symbol: Symbol, inst: Option<Inst>, reason: impl FnOnce() -> String) {
        if self.gate.wants_remarks {
            let kind = RemarkKind::Missed;
            self.notes.push(Note {
                kind,
                symbol,
                inst,
                counter: None,
                number: None,
                message: reason(),
            });
        }
    }

    /// Whether anyone will read remarks, for a pass that must work to find its reasons.
    pub fn wants_remarks(&self) -> bool {
        self.gate.wants_remarks
    }

    /// Adds to a counter of the statistics.
    pub fn count(&mut self, counter: &'static str, amount: u64) {
        match self.counters.iter_mut().find(|(name, _)| *name == counter) {
            Some((_, total)) => *total += amount,
            None => self.counters.push((counter, amount)),
        }
    }

    pub(crate) fn fork(&self) -> Self {
        Self::new(self.gate.clone())
    }

    /// Rewrites are numbered in the order asked, so bisecting allows only one thread.
    pub(crate) fn is_bisecting(&self) -> bool {
        self.gate.bisect_limit.is_some()
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.notes.extend(other.notes);
        for (counter, amount) in other.counters {
            self.count(counter, amount);
        }
    }

    pub(crate) fn finish(
        self,
        pass: &'static str,
        module: &Module,
        remarks: &mut Vec<Remark>,
    ) -> Vec<(&'static str, u64)> {
        remarks.extend(self.notes.into_iter().map(|note| Remark {
            pass,
            kind: note.kind,
            symbol: module.symbols().name(note.symbol).clone(),
            place: module.body(note.symbol).and_then(|body| body.place(note.inst)),
            location: module.body(note.symbol).zip(note.inst).and_then(location_of),
            inst: note.inst,
            counter: note.counter,
            number: note.number,
            message: note.message,
        }));
        self.counters
    }
}

fn location_of((body, inst): (&Body, Inst)) -> Option<SourceLoc> {
    let location = body.func().srcloc(inst);
    let traced = body.provenance().and_then(|table| table.frames(location).next());
    Some(traced.map_or(location, |frame| frame.location)).filter(|it| !it.is_default())
}
